"""Prepares the loops inside an item: index checks move ahead of them, and Ctrl-C gets a look in."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator

from pkport.analysis.cost import cost, has_loops
from pkport.analysis.strides import Strides
from pkport.analysis.variables import temporaries
from pkport.dtypes import int64, uint64
from pkport.ir import build, walk
from pkport.ir.build import ONE, call, compare, const
from pkport.ir.nodes import (
    Assign,
    Block,
    Body,
    Call,
    Const,
    Exit,
    Expr,
    For,
    If,
    Index,
    Label,
    Load,
    Loop,
    Poll,
    Prefetch,
    Statement,
    Store,
    Var,
)

_LONGEST_UNPOLLED = 20_000  # additions
_LONGEST_BRIEF = 2**26
PAGE, _CACHE_LINE = 4096, 64  # bytes
_TYPICAL_ROW = 32  # elements


def check_before_loops(body: Body, keep: Collection[Var], *, prefetch: bool = False) -> Body:
    """Give innermost loops a twin without the checks that a test of both ends makes needless.

    This is for bounds that only the item knows, as in `range(starts[i], starts[i + 1])`.
    """
    local = temporaries(body).difference(keep)

    def version(loop: Statement) -> Iterable[Statement]:
        if not isinstance(loop, For) or loop.step != ONE or has_loops(loop.body):
            return [loop]
        changing = walk.assigned(loop.body)
        strides = Strides(loop.target, changing)
        values: dict[Var, Expr] = {}
        tests: list[Expr] = []
        replaced: dict[Statement, Statement] = {}
        for statement in walk.statements(loop.body):
            if not isinstance(statement, Assign | Index) or statement.value.dtype is not int64:
                continue
            value = walk.substitute(statement.value, values)
            stride = strides.of(value)
            is_index = isinstance(statement, Index)
            if statement.target not in local or stride is None or (is_index and stride != 1):
                continue
            if isinstance(statement, Index) and not changing.isdisjoint(
                walk.variables(statement.extent)
            ):
                continue
            if isinstance(statement, Index):
                ends = (loop.start, call("subtract", loop.stop, ONE))
                first, last = (
                    build.cast(walk.substitute(value, {loop.target: end}), uint64) for end in ends
                )
                tests += (
                    compare("less_equal", first, last),
                    compare("less", last, build.cast(statement.extent, uint64)),
                )
                replaced[statement] = Assign(
                    statement.target, statement.value, position=statement.position
                )
            if not isinstance(value, Call) or value.depth < 8:
                values[statement.target] = value
        if not tests:
            return [loop]
        unchecked = dataclasses.replace(
            loop, body=walk.rewrite(loop.body, lambda each: [replaced.get(each, each)])
        )
        # The same test spares the twin the strips, which cost a short row as much as its work.
        passes = call("subtract", loop.stop, loop.start)
        most = const(_LONGEST_BRIEF // (1 + min(cost(loop.body), _LONGEST_BRIEF)), uint64)
        tests.append(compare("less", build.cast(passes, uint64), most))
        hints = _prefetches(loop, values, strides) if prefetch else ()
        brief = *hints, dataclasses.replace(unchecked, is_brief=True), Poll(passes)
        is_safe = build.joined(build.both, list(dict.fromkeys(tests)))
        return [If(is_safe, renamed(brief, local), (loop,), position=loop.position)]

    return walk.rewrite(body, version)


def _prefetches(loop: For, values: dict[Var, Expr], strides: Strides) -> Iterator[Statement]:
    """Rows of a sparse matrix lie end to end, and a mispredicted row end stalls all loading."""
    if isinstance(loop.start, Const) or loop.level:
        return
    for load in loop.body:
        if isinstance(load, Load) and load.array.rank == 1 and load.array.unit_axis == 0:
            if strides.of(index := walk.substitute(load.index[0], values)) == 1:
                first = walk.substitute(index, {loop.target: loop.start})
                size = load.array.dtype.itemsize
                for ahead in range(PAGE, PAGE + _TYPICAL_ROW * size, _CACHE_LINE):
                    yield Prefetch(load.array, (first,), ahead)


def with_prefetches(wide: Body) -> Body:
    """A processor's own prefetcher stops at each page, and a matrix's row has many."""
    result: list[Statement] = []
    for each in wide:
        if isinstance(each, Load | Store) and each.array.rank > 1:
            is_wide = (each.target if isinstance(each, Load) else each.value).wide
            if is_wide and not any(index.wide for index in each.index):
                result.append(Prefetch(each.array, each.index, PAGE))
        result.append(each)
    return tuple(result)


def renamed(body: Body, local: set[Var]) -> Body:
    fresh: dict[Var, Expr] = {var: dataclasses.replace(var) for var in walk.assigned(body) & local}

    def rename(statement: Statement) -> Iterable[Statement]:
        if (target := walk.target(statement)) in fresh:
            statement = dataclasses.replace(statement, target=fresh[target])  # type: ignore[call-arg]
        return [walk.map_operands(statement, lambda expr: walk.substitute(expr, fresh))]

    return walk.rewrite(body, rename)


def unrolled(body: Body, passes: int) -> Body:
    def change(loop: Statement) -> Iterable[Statement]:
        is_innermost = isinstance(loop, For) and not has_loops(loop.body)
        return [dataclasses.replace(loop, unroll=passes) if is_innermost else loop]  # type: ignore[call-arg]

    return walk.rewrite(body, change) if passes > 1 else body


def add_polls(body: Body) -> Body:
    """Make every long loop interruptible, and every `For` count up by one."""

    def change(loop: Statement) -> Iterable[Statement]:
        if isinstance(loop, Loop):
            return [dataclasses.replace(loop, body=(Poll(ONE), *loop.body))]
        if not isinstance(loop, For):
            return [loop]
        is_short = loop.is_brief or cost((loop,)) < _LONGEST_UNPOLLED
        before, loop = _with_unit_step(loop)
        if is_short:
            return [*before, loop]
        if cost(loop.body) > _LONGEST_UNPOLLED:
            return [*before, dataclasses.replace(loop, body=(Poll(ONE), *loop.body))]
        return [*before, *_in_strips(loop)]

    return walk.rewrite(body, change)


def _with_unit_step(loop: For) -> tuple[Body, For]:
    if loop.step == ONE:
        return (), loop
    count, length = Var("count", int64), Var("length", int64)
    value = Assign(loop.target, call("add", loop.start, call("multiply", count, loop.step)))
    measure = Assign(length, call("range_length", loop.start, loop.stop, loop.step))
    return (measure,), For(
        count, const(0), length, ONE, (value, *loop.body), position=loop.position
    )


def _in_strips(loop: For) -> Body:
    """Polling between strips leaves the loop itself as the compiler likes it."""
    start, stop, done = Var("strip_start", int64), Var("strip_stop", int64), Label("last_strip")
    strip = (
        If(compare("greater_equal", start, loop.stop), (Exit(done),)),
        Assign(stop, call("strip_end", start, loop.stop)),
        dataclasses.replace(loop, start=start, stop=stop),
        Poll(call("subtract", stop, start)),
        Assign(start, stop),
    )
    return Assign(start, loop.start), Block(done, (Loop(strip),))
