"""From a kernel to what each thread of a GPU will run."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pkport.ir import layout, walk
from pkport.ir.analysis import cost, synchronises
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Index,
    Kernel,
    Load,
    Pattern,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms.bounds import hoist_index_checks
from pkport.transforms.gpu_teams import GpuTeam, lower_team
from pkport.transforms.guard import Guard, Op
from pkport.transforms.inner_loops import add_polls, check_before_loops
from pkport.transforms.lower import Pass, Plan, analysed, item_nanoseconds
from pkport.transforms.schedule import default_schedule
from pkport.transforms.simplify import simplify

_WIDEST_ACCESS = 16  # bytes
_MOST_PACKED = 8  # items a thread; each is another copy of the body
_SHORT_BODY = 48  # additions; a longer one does not wait for memory


@dataclass(frozen=True)
class Pack:
    """A thread's neighbouring elements of an array, moved in one access. `element` is an item's."""

    array: Array
    element: Var
    is_read: bool
    is_written: bool


@dataclass(frozen=True)
class ThreadPass(Pass):
    packs: tuple[Pack, ...] = ()
    team: GpuTeam | None = None

    def grouping(self) -> str:
        return f"{self.width} a thread"


def lower_for_gpu(kernel: Kernel, *, guarded: bool = True) -> Plan:
    """The schedule's width is the number of neighbouring items that one thread runs."""
    kernel, first, in_order = analysed(kernel, in_order=False)
    keep, keeps_order = kernel.totals, bool(kernel.accumulator and kernel.accumulator.keeps_order)
    # Neighbouring threads should read neighbouring elements, in a reduction too.
    schedule = default_schedule(kernel, in_order=kernel.pattern is Pattern.SCAN or keeps_order)
    guard = Guard()
    hoisted = [
        simplify(hoist_index_checks(kernel, body, guard), keep)
        for body in (kernel.body, first or ())
    ]
    packable = [] if in_order or keeps_order or kernel.team else _packable(kernel, hoisted[0])
    # The checked code keeps the width, so that it adds up in the same order.
    width = min(
        _WIDEST_ACCESS // max((a.dtype.itemsize for a in packable), default=16), _MOST_PACKED
    )

    # A pack is read before the item's own checks, which may be what keeps its index in range.
    offsets = layout.word_offsets(kernel)
    for array in packable:
        extent = guard.leaf(Op.ARGUMENT, layout.extent_word(offsets[array], 0))
        guard.combine(Op.WITHIN, guard.leaf(Op.AXIS, 0), extent)

    def prepare(body: Body) -> ThreadPass:
        arrays = [array for array in _packable(kernel, body) if array in packable]
        packed, packs = _with_packs(body, arrays if guarded and width > 1 else [])
        packed, team = lower_team(kernel, packed) if kernel.team else (packed, None)
        return ThreadPass(
            body, add_polls(check_before_loops(packed, keep)), width=width, packs=packs, team=team
        )

    run, summing = map(prepare, hoisted if guarded else (kernel.body, first or ()))
    return Plan(
        kernel=kernel,
        schedule=dataclasses.replace(schedule, width=width),
        in_order=in_order,
        run=run,
        sum=None if first is None else summing,
        guard=guard.steps(),
        item_nanoseconds=item_nanoseconds(kernel.body),
    )


def _accesses(body: Body) -> dict[Array, list[Load | Store | Atomic]]:
    found: defaultdict[Array, list[Load | Store | Atomic]] = defaultdict(list)
    for statement in walk.statements(body):
        if isinstance(statement, Load | Store | Atomic):
            found[statement.array].append(statement)
    return found


def _packable(kernel: Kernel, body: Body) -> list[Array]:
    """The contiguous arrays of which every item touches its own element and no other."""
    if kernel.overlap or len(kernel.indexes) > 1 or cost(body) > _SHORT_BODY or synchronises(body):
        return []
    return [
        array
        for array, accesses in _accesses(body).items()
        if array.unit_axis == 0
        and array.storage is Storage.PARAMETER
        and not array.is_atomic
        and all(each.index == kernel.indexes and not isinstance(each, Atomic) for each in accesses)
        and any(each in body for each in accesses)
    ]


def _with_packs(body: Body, arrays: list[Array]) -> tuple[Body, tuple[Pack, ...]]:
    accesses, packs = _accesses(body), {}
    for array in arrays:
        first = accesses[array][0]
        is_overwritten = isinstance(first, Store) and first in body
        is_written = any(isinstance(each, Store) for each in accesses[array])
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


def overwritten_axes(kernel: Kernel) -> dict[Array, tuple[int, ...]]:
    """Arrays that every item writes its own element of, before anything reads them.

    For each of the array's axes, the result gives the axis of the range that indexes it.
    """
    indexes: dict[object, int] = {index: axis for axis, index in enumerate(kernel.indexes)}
    accesses, found = _accesses(kernel.body), {}
    for statement in kernel.body:
        if isinstance(statement, Index) and statement.value in indexes:
            indexes[statement.target] = indexes[statement.value]
        elif isinstance(statement, Store) and all(index in indexes for index in statement.index):
            axes = tuple(indexes[index] for index in statement.index)
            is_unread = all(isinstance(each, Store) for each in accesses[statement.array])
            if is_unread and len(set(axes)) == len(axes):
                found[statement.array] = axes
    return found
