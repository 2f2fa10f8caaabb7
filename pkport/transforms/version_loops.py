"""Loop versioning: gives an innermost loop a copy without index checks, chosen by one test.

This is for bounds that only the item knows, so that the launch's guard cannot test them.

    for k in range(lo, hi):       ->      if 0 <= lo and hi <= len(x):
        s += x[checked(k)]                    for k in range(lo, hi): s += x[k]
                                          else: (the loop as it was)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pkport.analysis.affine import Strides
from pkport.analysis.cost import cost, is_innermost_unit_loop
from pkport.analysis.effects import team_barriers
from pkport.analysis.variables import temporaries
from pkport.dtypes import int64, uint64
from pkport.ir import build, walk
from pkport.ir.build import ONE, call, compare, const
from pkport.ir.nodes import (
    Assign,
    Body,
    Call,
    Const,
    Expr,
    For,
    If,
    Index,
    Load,
    Poll,
    Prefetch,
    Statement,
    Var,
)
from pkport.transforms.rename_variables import clone

_LONGEST_BRIEF = 2**26  # additions
PAGE, CACHE_LINE = 4096, 64  # bytes
_TYPICAL_ROW = 32  # elements


@dataclass(frozen=True, eq=False, slots=True)
class Remainder(For):
    """What a vectorised loop leaves undone. It is too little work to be worth a second version."""


class UncheckedLoop(NamedTuple):
    body: Body
    tests: list[Expr]  # under which it does what the loop's own does; false for an empty loop
    values: dict[Var, Expr]  # of its affine indexes, in terms of the counter


def without_affine_checks(loop: For, local: Collection[Var]) -> UncheckedLoop:
    changing = walk.assigned(loop.body)
    strides = Strides(loop.target, changing)
    values: dict[Var, Expr] = {}
    tests: list[Expr] = []
    replaced: dict[Statement, Body] = {}
    for statement in walk.statements(loop.body):
        if not isinstance(statement, Assign | Index) or statement.value.dtype is not int64:
            continue
        value = walk.substitute(statement.value, values)
        if statement.target not in local or (stride := strides.of(value)) is None:
            continue
        if isinstance(statement, Index):
            if stride != 1 or changing & walk.variables(statement.extent):
                continue
            tests += _tests_of_ends(loop, value, statement.extent)
            copy = Assign(statement.target, statement.value, position=statement.position)
            replaced[statement] = (copy,)
        if not isinstance(value, Call) or value.depth < 8:
            values[statement.target] = value
    return UncheckedLoop(walk.replace(loop.body, replaced), tests, values)


def version_checked_loops(body: Body, keep: Collection[Var], *, prefetch: bool = False) -> Body:
    local = temporaries(body, keep)

    def version(loop: For) -> Iterable[Statement]:
        if not is_innermost_unit_loop(loop) or isinstance(loop, Remainder):
            return [loop]
        if team_barriers(loop.body):  # the threads must not part into two copies of one
            return [loop]
        body, tests, values = without_affine_checks(loop, local)
        if not tests:
            return [loop]
        unchecked = dataclasses.replace(loop, body=body, is_brief=True)
        # A short loop needs no strips to poll between, which would cost as much as its work.
        trips = call("subtract", loop.stop, loop.start)
        most = const(_LONGEST_BRIEF // (1 + min(cost(loop.body), _LONGEST_BRIEF)), uint64)
        tests.append(compare("less", build.cast(trips, uint64), most))
        hints = _prefetches(loop, values) if prefetch else ()
        brief = *hints, unchecked, Poll(trips)
        is_safe = build.join_tests(build.both, list(dict.fromkeys(tests)))
        return [If(is_safe, clone(brief, local), (loop,), position=loop.position)]

    return walk.rewrite_kind(body, For, version)


def _tests_of_ends(loop: For, index: Expr, extent: Expr) -> tuple[Expr, Expr]:
    """Tests that `index`, which counts up with the loop, is in range in every iteration."""
    ends = loop.start, call("subtract", loop.stop, ONE)
    first, last = (build.cast(walk.substitute(index, {loop.target: end}), uint64) for end in ends)
    return compare("less_equal", first, last), compare("less", last, build.cast(extent, uint64))


def _prefetches(loop: For, values: dict[Var, Expr]) -> Iterator[Statement]:
    """Prefetches later rows of a sparse matrix, since a mispredicted row end stalls loading."""
    if isinstance(loop.start, Const) or loop.level:
        return
    strides = Strides(loop.target, walk.assigned(loop.body))
    for load in loop.body:
        if isinstance(load, Load) and load.array.rank == 1 and load.array.unit_axis == 0:
            if strides.of(index := walk.substitute(load.index[0], values)) == 1:
                first = walk.substitute(index, {loop.target: loop.start})
                size = load.array.dtype.itemsize
                for ahead in range(PAGE, PAGE + _TYPICAL_ROW * size, CACHE_LINE):
                    yield Prefetch(load.array, (first,), ahead)
