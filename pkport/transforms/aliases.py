"""Refuses `new[i] = old[i - 1]` where `new` and `old` are the same memory.

A variant knows only that some of its arrays overlap, so the launch compares their addresses.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pkport.dtypes import int64
from pkport.errors import DataRaceError
from pkport.ir import build
from pkport.ir.build import call, compare, const
from pkport.ir.messages import fault
from pkport.ir.nodes import (
    Address,
    Array,
    Check,
    Expr,
    Kernel,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)

Parts = tuple[tuple[Expr | None, int], ...]  # of each index: what it is made from, and a shift
_MOST_PLACES = 4  # in one array; a stencil's first few include a neighbour along an axis
_MOST_PAIRS = 64


class _Walk(NamedTuple):
    """How an access moves through memory, in bytes."""

    base: Var
    start: Var  # for the item whose indexes are all 0
    steps: list[Expr]


def refuse_aliases(
    kernel: Kernel, split: Callable[[Expr], tuple[Expr | None, int]], is_empty: Expr
) -> Iterator[Statement]:
    """Checks for the stores and loads that every item makes. They can stand before the launch."""
    places: dict[type, defaultdict[Array, dict[Parts, Statement]]] = {
        kind: defaultdict(dict) for kind in (Store, Load)
    }
    given = {None, *kernel.parameters}
    for each in kernel.body:
        if isinstance(each, Load | Store) and each.array.storage is Storage.PARAMETER:
            parts, known = tuple(map(split, each.index)), places[type(each)][each.array]
            moving = [base for base, _ in parts if base not in given]
            is_plain = len(moving) == len(kernel.indexes) and {*moving} == {*kernel.indexes}
            if is_plain and len(known) < _MOST_PLACES and not each.array.is_atomic:
                known.setdefault(parts, each)
    pairs = (
        ((new, own), (old, other), store)
        for (new, stores), (old, loads) in itertools.product(*(x.items() for x in places.values()))
        if new is not old and new.dtype is old.dtype
        for (own, store), other in itertools.product(stores.items(), loads)
    )
    steps: list[Statement] = []
    walk_of = functools.cache(functools.partial(_walk, kernel, steps))
    for written, read, store in itertools.islice(pairs, _MOST_PAIRS):
        # A negative index counts from the end, which is elsewhere unless the arrays are one.
        may_wrap = any(shift < 0 for _, shift in (*written[1], *read[1]))
        races = _meet(kernel, walk_of(*written), walk_of(*read), may_wrap=may_wrap)
        text = (
            f"'{written[0].name}' and '{read[0].name}' are the same memory, so one item writes an "
            "element that another reads, and items run in any order. Pass a copy as one of them, "
            "or use the Serial space."
        )
        is_safe = build.either(build.invert(races), is_empty)
        steps.append(Check(is_safe, fault(DataRaceError, text), position=store.position))
    return iter(steps)


def _walk(kernel: Kernel, steps: list[Statement], array: Array, parts: Parts) -> _Walk:
    def address(*index: Expr) -> Var:
        steps.append(Address(var := Var("address", int64), array, index))
        return var

    def at(moved: Var | None) -> Var:
        return address(
            *(
                const(shift + (base is moved is not None))
                if base is None or base in kernel.indexes
                else call("add", base, const(shift))
                for base, shift in parts
            )
        )

    base, start = address(*[const(0)] * array.rank), at(None)
    return _Walk(base, start, [call("subtract", at(index), start) for index in kernel.indexes])


def _meet(kernel: Kernel, one: _Walk, other: _Walk, *, may_wrap: bool) -> Expr:
    """Whether two items that differ along one axis touch the same element."""
    gap = call("absolute", call("subtract", one.start, other.start))
    along = (
        build.both(
            compare("equal", call("remainder", gap, size), const(0)),
            build.both(
                compare("greater", size, const(0)),
                compare("less", call("floor_divide", gap, size), span),
            ),
        )
        for size, span in zip((call("absolute", x) for x in one.steps), kernel.spans, strict=True)
    )
    tests = [
        compare("greater", gap, const(0)),
        *map(functools.partial(compare, "equal"), one.steps, other.steps),
        *[compare("equal", one.base, other.base)] * may_wrap,
        functools.reduce(build.either, along),
    ]
    return functools.reduce(build.both, tests)
