"""Packing: a tile first copies what its inner loops read of an array, in the order they read it.

A group of items then finds its elements side by side, whatever the array's strides.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pkport.analysis.effects import written_arrays
from pkport.analysis.variables import formulas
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
        return [each for each in self.around if isinstance(each, For)]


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
    """Those that every item reaches, so that the guard covers whatever the copy reads."""
    if kernel.overlap:
        return []
    known, written = formulas(kernel, body), written_arrays(body)
    fixed = {*kernel.spans, *(each for each in kernel.parameters if isinstance(each, Var))}
    found: list[Packable] = []

    def packable(load: Load, around: tuple[For | If, ...]) -> Iterator[Packable]:
        index = tuple(walk.substitute(each, known) for each in load.index)
        counters = {each.target for each in around if isinstance(each, For)}
        moving = walk.variables(*index) - fixed
        others = moving - counters
        if len(others) == 1 and others <= set(kernel.indexes) and moving & counters:
            yield Packable(load, index, kernel.indexes.index(others.pop()), around)

    def visit(statements: Body, around: tuple[For | If, ...]) -> None:
        for each in statements:
            if isinstance(each, Load) and each.array.storage is Storage.PARAMETER:
                if each.array not in written and not each.array.is_atomic:
                    found.extend(packable(each, around))
            may_stop = any(isinstance(other, Check | Exit) for other in walk.statements((each,)))
            if isinstance(each, If) or (isinstance(each, For) and each.step == ONE):
                head = walk.map_bodies(each, lambda _: ())
                head = walk.map_operands(head, lambda expr: walk.substitute(expr, known))
                if walk.reads(head) <= fixed and not may_stop and _keeps_counter(each):
                    visit(each.body, (*around, head))
            if may_stop:
                return

    visit(body, ())
    return found


def _keeps_counter(statement: For | If) -> bool:
    return walk.target(statement) not in walk.assigned(statement.body)


def with_packs(
    kernel: Kernel, body: Body, loads: Sequence[Packable], group: Sequence[int], corners: Corners
) -> tuple[Body, tuple[Pack, ...]]:
    replaced: dict[Statement, Statement] = {}
    packs = []
    for each in loads:
        source, axis = each.load.array, each.axis
        array = Array(f"{source.name}_packed", source.dtype, 1, 0, Storage.PACK)
        lengths = tuple(call("range_length", loop.start, loop.stop, ONE) for loop in each.loops)
        place = _place(each, lengths, group[axis], corners, kernel.indexes[axis])
        replaced[each.load] = dataclasses.replace(each.load, array=array, index=(place,))
        store = Store(array, (place,), Var(source.name, source.dtype))
        copy = _copy(each, store, group[axis], corners, kernel.indexes[axis])
        packs.append(Pack(array, axis, lengths, copy))
    return walk.rewrite(body, lambda each: [replaced.get(each, each)]), tuple(packs)


def _place(load: Packable, lengths: Sequence[Expr], size: int, corners: Corners, item: Var) -> Expr:
    """Group after group; within one, pass after pass; within one, item after item."""
    first = corners.first[load.axis]
    place: Expr = call("subtract", first, corners.begin[load.axis])
    for loop, length in zip(load.loops, lengths, strict=True):
        passed = call("multiply", call("subtract", loop.target, loop.start), const(size))
        place = call("add", call("multiply", place, length), passed)
    return call("add", call("subtract", place, first), item)


def _copy(load: Packable, store: Store, size: int, corners: Corners, item: Var) -> Body:
    """The loops are ordered so as to read along the array's unit axis. Zeros pad the last group."""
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

    left, steps = (
        call("subtract", end, first),
        (Load(store.value, load.load.array, load.index), store),
    )
    padding = dataclasses.replace(store, value=const(0, store.value.dtype))
    partial = members(const(0), left, *steps), members(left, const(size), padding)
    whole = members(const(0), const(size), *steps)
    core: Body = (If(compare("less", left, const(size)), partial, (whole,)),)
    return functools.reduce(_inside, reversed(nest), core)


def _inside(body: Body, head: For | If) -> Body:
    if isinstance(head, For):
        head = dataclasses.replace(head, is_brief=True)
    return (dataclasses.replace(head, body=body),)
