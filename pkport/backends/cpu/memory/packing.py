"""Packing: a tile first copies what its inner loops read of an array, in the order they read it.

A group of items then finds its elements side by side, whatever the array's strides.

    for k in range(n):                ->      once a tile: packed[k * 8 + j - first] = b[j, k]
        s += a[i, k] * b[j, k]                for k in range(n): s += a[i, k] * packed[k * 8 + ...]
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pkport.analysis.effects import written_arrays
from pkport.analysis.variables import closed_forms
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, call, compare, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Body,
    Check,
    Exit,
    Expr,
    For,
    If,
    Kernel,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)


@dataclass(frozen=True)
class Packable:
    """A load whose `index` follows one `axis` of the range and the loops around it."""

    load: Load
    index: tuple[Expr, ...]
    axis: int
    around: tuple[For | If, ...]  # outermost first, with no bodies; the same for every item

    @property
    def loops(self) -> list[For]:
        """Those that the index follows."""
        used = walk.variables(*self.index)
        return [head for head in self.around if isinstance(head, For) and head.target in used]

    @property
    def repeating(self) -> list[For]:
        """The loops whose iterations all read the same elements."""
        return [head for head in self.around if isinstance(head, For) and head not in self.loops]


@dataclass(frozen=True)
class Pack:
    array: Array
    axis: int
    lengths: tuple[Expr, ...]  # their product is the number of elements for each item
    copy: Body


@dataclass(frozen=True)
class Corners:
    """By axis: where a tile's groups begin and end, and the running group's first item."""

    begin: tuple[Var, ...]
    end: tuple[Var, ...]
    first: tuple[Var, ...]

    @classmethod
    def of(cls, kernel: Kernel) -> Corners:
        ends = "begin", "end", "first"
        return cls(*(tuple(Var(f"{i.name}_{e}", int64) for i in kernel.indexes) for e in ends))


def packable_loads(kernel: Kernel, body: Body) -> list[Packable]:
    """The loads that every item reaches, so that the guard covers whatever a copy reads."""
    if kernel.overlap:
        return []
    forms, written = closed_forms(kernel, body), written_arrays(body)
    fixed = {*kernel.spans, *kernel.parameters}
    loads: list[Packable] = []

    def packable(load: Load, around: tuple[For | If, ...]) -> Iterator[Packable]:
        index = tuple(walk.substitute(index, forms) for index in load.index)
        counters = {head.target for head in around if isinstance(head, For)}
        moving = walk.variables(*index) - fixed
        others = moving - counters
        if len(others) == 1 and others <= set(kernel.indexes) and moving & counters:
            yield Packable(load, index, kernel.indexes.index(others.pop()), around)

    def visit(statements: Body, around: tuple[For | If, ...]) -> None:
        for statement in statements:
            if isinstance(statement, Load) and statement.array.storage is Storage.PARAMETER:
                if statement.array not in written and not statement.array.is_atomic:
                    loads.extend(packable(statement, around))
            may_stop = walk.contains([statement], Check | Exit)
            if isinstance(statement, If) or (isinstance(statement, For) and statement.step == ONE):
                head = walk.map_bodies(statement, lambda _: ())
                head = walk.substitute_operands(head, forms)
                if walk.reads(head) <= fixed and not may_stop and _keeps_counter(statement):
                    visit(statement.body, (*around, head))
            if may_stop:
                return

    visit(body, ())
    return loads


def _keeps_counter(statement: For | If) -> bool:
    return walk.target(statement) not in walk.assigned(statement.body)


def pack_loads(
    kernel: Kernel, body: Body, loads: Sequence[Packable], group: Sequence[int], corners: Corners
) -> tuple[Body, tuple[Pack, ...]]:
    replaced: dict[Statement, Body] = {}
    packs = []
    for packable in loads:
        source, axis = packable.load.array, packable.axis
        array = Array(f"{source.name}_packed", source.dtype, 1, 0, Storage.PACK)
        lengths = tuple(call("range_length", loop.start, loop.stop, ONE) for loop in packable.loops)
        place = _place(packable, lengths, group[axis], corners, kernel.indexes[axis])
        replaced[packable.load] = (dataclasses.replace(packable.load, array=array, index=(place,)),)
        store = Store(array, (place,), Var(source.name, source.dtype))
        copy = _copy(packable, store, group[axis], corners, kernel.indexes[axis])
        packs.append(Pack(array, axis, lengths, copy))
    return walk.replace(body, replaced), tuple(packs)


def _place(load: Packable, lengths: Sequence[Expr], size: int, corners: Corners, item: Var) -> Expr:
    """The index into the packed copy, whose axes are the group, the loops, and the item."""
    first = corners.first[load.axis]
    place: Expr = call("subtract", first, corners.begin[load.axis])
    for loop, length in zip(load.loops, lengths, strict=True):
        passed = call("multiply", call("subtract", loop.target, loop.start), const(size))
        place = call("add", call("multiply", place, length), passed)
    return call("add", call("subtract", place, first), item)


def _copy(load: Packable, store: Store, size: int, corners: Corners, item: Var) -> Body:
    """The loops that fill a pack. They read along the unit axis, and pad with zeros."""
    assert isinstance(store.value, Var)
    first, end, member = corners.first[load.axis], corners.end[load.axis], Var("member", int64)
    groups = For(first, corners.begin[load.axis], end, const(size), ())
    along = load.load.array.unit_axis
    if along is not None and item in walk.variables(load.index[along]):
        nest = *load.around, groups
    else:
        nest = groups, *load.around

    def members(start: Expr, stop: Expr, *steps: Statement) -> For:
        body = Assign(item, call("add", first, member)), *steps
        return For(member, start, stop, ONE, body, is_brief=True)

    left = call("subtract", end, first)
    steps = Load(store.value, load.load.array, load.index), store
    padding = dataclasses.replace(store, value=const(0, store.value.dtype))
    partial = members(const(0), left, *steps), members(left, const(size), padding)
    whole = members(const(0), const(size), *steps)
    core: Body = (If(compare("less", left, const(size)), partial, (whole,)),)
    for head in reversed(nest):
        if isinstance(head, For) and head in load.repeating:
            head = If(compare("less", head.start, head.stop), ())
        head = dataclasses.replace(head, is_brief=True) if isinstance(head, For) else head
        core = (dataclasses.replace(head, body=core),)
    return core
