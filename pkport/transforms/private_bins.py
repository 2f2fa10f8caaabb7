"""Finds the arrays whose atomic updates may be gathered in private copies and merged later.

Each back end does the rewriting itself.

    atomic add(counts[k], 1)      ->      mine[k] += 1, and at the end counts += mine
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from pkport.analysis.cost import cost, typical_counts
from pkport.analysis.effects import arrays
from pkport.dtypes import DType
from pkport.ir import build, walk
from pkport.ir.nodes import Array, Atomic, Body, Const, If, Kernel, Load, Loop, Storage, Store, Var
from pkport.ir.primitives import PRIMITIVES, Primitive

# For each update, the operation that merges a private copy. Differences are merged by adding.
_MERGES = {"subtract": "add"} | {
    name: name
    for name in ("add", "multiply", "min", "max", "bitwise_and", "bitwise_or", "bitwise_xor")
}
_PLAIN_UPDATE, _ATOMIC_UPDATE, _CONTENDED_UPDATE, _COSTLIEST = 6, 30.0, 200, 10_000  # additions
_BRANCH_ODDS = 4  # against taking a branch that appends
_MOST_UPDATES = 16  # that one statement in a loop is taken to make


@dataclass(frozen=True)
class Bins:
    """A copy of `array` starts as `identity` and takes the updates as they are written.

    Each element of the array then becomes `op(element, private element)`.
    """

    array: Array
    op: Primitive
    identity: Const


@dataclass(frozen=True)
class Ownable:
    """An array that a thread may have to itself, so that its atomics can be plain updates."""

    array: Array
    is_own: Var  # the core sets it for each thread
    is_implied: bool  # its atomics were all written as plain updates
    bins: Bins | None  # if threads may have copies of it


def private_bins(kernel: Kernel) -> list[Bins]:
    """The arrays that items touch only through one commutative atomic whose result is unused.

    The body must have been simplified, which is what drops an unused result.
    """
    if kernel.overlap:
        return []
    merges: defaultdict[Array, set[str | None]] = defaultdict(set)
    for access in walk.accesses(kernel.body):
        if isinstance(access, Atomic) and not (access.target or access.is_reversed):
            merges[access.array].add(_MERGES.get(access.op.name))
        else:
            merges[access.array].add(None)
    join = kernel.accumulator.join if kernel.accumulator else ()
    for access in walk.accesses((*kernel.setup, *join, *kernel.finish)):
        merges.pop(access.array, None)

    bins = []
    for array, (name, *others) in merges.items():
        # A private product could overflow where no order of the updates themselves would.
        may_overflow = name == "multiply" and array.dtype.kind in "fc"
        is_suitable = array.storage is Storage.PARAMETER and not (
            array.dtype.is_half or array.is_packed
        )
        if name and is_suitable and not (others or may_overflow):
            op = PRIMITIVES[name]
            bins.append(Bins(array, op, _identity(op, array.dtype)))
    return bins


def implied_atomics(kernel: Kernel) -> list[Array]:
    """The arrays whose atomics were all written as plain updates. One thread needs none."""
    atomics = walk.of_kind(kernel.body, Atomic)
    explicit = {atomic.array for atomic in atomics if not atomic.is_implied}
    return [array for array in arrays(tuple(atomics), Storage.PARAMETER) if array not in explicit]


def may_wait(body: Body) -> bool:
    """Whether an item may be watching for a value that comes from outside the launch."""

    def watches(access: Load | Store | Atomic) -> bool:
        if isinstance(access, Atomic):
            return access.target is not None
        return isinstance(access, Load) and access.array.is_atomic

    only_reads = (
        atomic.op.name != "exchange" and atomic.operands == (build.const(0, atomic.array.dtype),)
        for atomic in walk.of_kind(body, Atomic)
        if atomic.target
    )
    return any(only_reads) or any(map(watches, walk.accesses(walk.of_kind(body, Loop))))


class AtomicLoad(NamedTuple):
    updates: float  # of the array, by a typical item
    slowdown: float  # what really atomic updates add to the item's time, as a multiple of it


def atomic_loads(body: Body) -> dict[Array, AtomicLoad]:
    """An atomic whose result is used hands out places or work, so threads fight over its line."""
    branched = {s for branch in walk.of_kind(body, If) for s in walk.statements([branch])}
    updates: defaultdict[Array, float] = defaultdict(float)
    extra: defaultdict[Array, float] = defaultdict(float)
    rest = 0.0
    for statement, times in typical_counts(body):
        if isinstance(statement, Atomic):
            price = _ATOMIC_UPDATE
            if statement.target and statement.op.name in ("add", "subtract"):
                price = _CONTENDED_UPDATE / (_BRANCH_ODDS if statement in branched else 1)
            updates[statement.array] += min(times, _MOST_UPDATES)
            extra[statement.array] += times * price
            rest += times * _PLAIN_UPDATE
        elif not walk.bodies(statement):
            rest += times * min(cost((statement,)), _COSTLIEST)
    return {array: AtomicLoad(updates[array], extra[array] / rest) for array in updates}


def _identity(op: Primitive, dtype: DType) -> Const:
    if op.name == "add" and dtype.kind in "fc":
        # Adding 0.0 would turn an untouched -0.0 into 0.0.
        return Const(-0.0 if dtype.kind == "f" else complex(-0.0, -0.0), dtype)
    return build.identity(op, dtype)
