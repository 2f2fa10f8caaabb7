"""Takes loads out of an item, so that a thread can have many in flight and make them wide.

Items are independent, so the skeleton issues the loads of several before it runs any. Only loads
that cannot fault are taken.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from pkport.analysis.cost import cost, has_loops
from pkport.analysis.effects import synchronises, written_arrays
from pkport.analysis.symbolic import summarise
from pkport.analysis.variables import temporaries
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import call, compare, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Check,
    For,
    If,
    Index,
    Kernel,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.ir.walk import exits
from pkport.transforms.simplify import simplify

SHORT_BODY = 48  # additions; a longer one does not wait for memory
_MOST_EARLY_LOADS = 9


@dataclass(frozen=True)
class Pack:
    """A thread's neighbouring elements of an array, moved in one access. `element` is an item's."""

    array: Array
    element: Var
    is_read: bool
    is_written: bool


@dataclass(frozen=True)
class EarlyLoads:
    """`body` sets the `values`. It cannot fault, and may run well before the rest of its item."""

    body: Body = ()
    values: tuple[Var, ...] = ()


def packable(kernel: Kernel, body: Body) -> list[Array]:
    """The contiguous arrays of which every item touches its own element and no other."""
    if kernel.overlap or len(kernel.indexes) > 1 or synchronises(body):
        return []
    summary = summarise(kernel, body)
    return [
        array
        for array, accesses in summary.by_array().items()
        if array.unit_axis == 0
        and _is_plain(array)
        and all(a.index == summary.items and not isinstance(a.statement, Atomic) for a in accesses)
        and not all(access.conditions for access in accesses)
    ]


def _is_plain(array: Array) -> bool:
    return array.storage is Storage.PARAMETER and not array.is_atomic


def with_packs(kernel: Kernel, body: Body, arrays: list[Array]) -> tuple[Body, tuple[Pack, ...]]:
    accesses, packs = summarise(kernel, body).by_array() if arrays else {}, {}
    for array in arrays:
        first = accesses[array][0]
        is_overwritten = first.writes and not first.conditions
        is_written = any(access.writes for access in accesses[array])
        packs[array] = Pack(
            array, Var(f"{array.name}_own", array.dtype), not is_overwritten, is_written
        )

    def change(statement: Statement) -> Iterable[Statement]:
        match statement:
            case Load(target, array) if array in packs:
                return [Assign(target, packs[array].element, position=statement.position)]
            case Store(array, _, value) if array in packs:
                return [Assign(packs[array].element, value, position=statement.position)]
        return [statement]

    return walk.rewrite(body, change), tuple(packs.values())


def with_early_loads(kernel: Kernel, body: Body) -> tuple[Body, EarlyLoads]:
    """Split off the loads that every item makes, from places that need no other load to find."""
    if synchronises(body):
        return body, EarlyLoads()
    numbers = (each for each in kernel.parameters if isinstance(each, Var))
    known = {*kernel.indexes, *kernel.spans, *numbers} - walk.assigned(body)
    return _split(kernel, body, temporaries(body).difference(kernel.totals), known, set())


def with_passes_in_groups(kernel: Kernel, body: Body, count: int) -> Body:
    """Load for `count` passes at once, in the loops where a check keeps the compiler from that."""
    local = temporaries(body).difference(kernel.totals)

    def change(loop: Statement) -> Iterable[Statement]:
        # A brief loop is one whose first and last indexes have been tested.
        if not (isinstance(loop, For) and loop.is_brief and loop.target in local):
            return [loop]
        is_checked = any(isinstance(each, Index) and each.message for each in loop.body)
        if not is_checked or cost(loop.body) > SHORT_BODY or any(map(_may_guard, loop.body)):
            return [loop]
        read = {var for each in loop.body for var in walk.reads(each)}
        known = read - walk.assigned(loop.body)
        rest, early = _split(kernel, loop.body, local, known, written_arrays(loop.body))
        if not early.values:
            return [loop]
        first, loading, running = Var("group", int64), [], []
        for number in range(count):
            counter = Assign(loop.target, call("add", first, const(number)))
            exists = compare("less", counter.value, loop.stop)
            kept = {value: dataclasses.replace(value) for value in early.values}
            keeps = (Assign(own, value) for value, own in kept.items())
            recalls = (Assign(value, own) for value, own in kept.items())
            loading.append(If(exists, (counter, *early.body, *keeps)))
            running.append(If(exists, (counter, *recalls, *rest)))
        group = (*loading, *running)
        return [dataclasses.replace(loop, target=first, step=const(count), body=group)]

    return body if count == 1 or synchronises(body) else walk.rewrite(body, change)


def _split(
    kernel: Kernel, body: Body, local: set[Var], known: set[Var], written: set[Array]
) -> tuple[Body, EarlyLoads]:
    """The `known` variables are set before `body`, which leaves them alone."""
    early: list[Statement] = []
    values: dict[object, Var] = {}
    replaced: dict[Statement, Statement] = {}
    for each in body:
        is_known = walk.reads(each) <= known
        match each:
            case Assign(target) | Index(target, message=None) if is_known and target in local:
                known.add(target)
                early.append(each)
            case Load(target, array, index) if is_known and _is_plain(array):
                is_stale = array in written or (kernel.overlap and written)
                if is_stale or len(values) == _MOST_EARLY_LOADS:
                    continue
                if (array, index) not in values:
                    values[array, index] = Var(f"{array.name}_early", array.dtype)
                    early.append(Load(values[array, index], array, index, position=each.position))
                replaced[each] = Assign(target, values[array, index], position=each.position)
            case _ if _may_guard(each):
                break
        written |= written_arrays((each,))
    loaded = tuple(values.values())
    return tuple(replaced.get(e, e) for e in body), EarlyLoads(
        simplify(tuple(early), loaded), loaded
    )


def _may_guard(statement: Statement) -> bool:
    """Whether a later index may be in range only because of it."""
    alone = (statement,)
    is_check = any(isinstance(each, Check) for each in walk.statements(alone))
    return is_check or has_loops(alone) or bool(exits(alone))
