"""Index-set splitting for the loops over a team's threads, which are then vectorised.

A test that lets only some ranks in becomes the loop's bounds. Other tests of the rank, and its
division into a row and a column, cut the loop into stretches, within each of which the tests have
one outcome and the column counts up.

    for rank in range(size):                  first = 0
        if rank < h:                          while first < min(size, h):
            row, k = divmod(rank, n)    ->        row, k0 = divmod(first, n)
            work(row, k)                          end = min(size, h, first + n - k0)
                                                  for rank in range(first, end):
                                                      work(row, k0 + rank - first)
                                                  first = end
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pkport.analysis.affine import OPPOSITES, Strides
from pkport.analysis.aliasing import Aliasing
from pkport.analysis.variables import definitions, temporaries
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.teams.vectorize_threads import assuming, vectorize_threads
from pkport.dtypes import bool_, int64, uint64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.build import ONE, call, cast, compare, const
from pkport.ir.primitives import PRIMITIVES
from pkport.transforms.rename_variables import renamed
from pkport.transforms.simplify import simplify

_SHORTEST_ROW = 8  # of a literal length; shorter ones would leave no whole vector
_MOST_CUTS = 16
_AFTER_OVERFLOW = const(-(2**63))
_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_MIRRORED |= {b: a for a, b in _MIRRORED.items()} | {"equal": "equal", "not_equal": "not_equal"}


def lower_thread_loops(scheduler: Scheduler, body: ir.Body) -> ir.Body:
    """`body` has been split at its barriers."""
    kernel, team = scheduler.kernel, scheduler.kernel.team
    assert team
    local, aliasing = temporaries(body, kernel.totals), Aliasing(kernel, body)

    def lower(loop: ir.For) -> Iterable[ir.Statement]:
        if loop.target is not team.rank:
            return [loop]
        (own,) = renamed((loop,), {team.rank: dataclasses.replace(team.rank)})
        assert isinstance(own, ir.For)
        stretches = _Stretches(_narrow(own, local), local)
        inner = vectorize_threads(scheduler, stretches.loop, stretches.if_long, aliasing, local)
        return *stretches.around(inner), ir.Poll(team.size)

    return simplify(walk.rewrite_kind(body, ir.For, lower), kernel.totals)


def split_into_rows(
    loop: ir.For, local: set[ir.Var], lower: Callable[[ir.For], ir.Body]
) -> ir.Body:
    """Lowers a range over a box, which divides its counter, one row at a time."""
    stretches = _Stretches(loop, local)
    return stretches.around(lower(stretches.loop)) if stretches.divisions else lower(loop)


def _conjuncts(test: ir.Expr) -> Iterator[ir.Expr]:
    match test:
        case ir.Call(op, parts) if op.name == "and":
            for part in parts:
                yield from _conjuncts(part)
        case ir.Call(op, (ir.Call(inner, parts),)) if op.name == "invert" and (
            inner.name in OPPOSITES and parts[0].dtype is int64
        ):
            yield compare(OPPOSITES[inner.name], *parts)
        case _:
            yield test


class _Comparison(NamedTuple):
    name: str
    moving: ir.Expr
    limit: ir.Expr  # invariant


def _comparison(test: ir.Expr, changing: set[ir.Var]) -> _Comparison | None:
    if isinstance(test, ir.Call) and test.op.name in _MIRRORED and test.args[0].dtype is int64:
        left, right = test.args
        if changing.isdisjoint(walk.variables(right)):
            return _Comparison(test.op.name, left, right)
        if changing.isdisjoint(walk.variables(left)):
            return _Comparison(_MIRRORED[test.op.name], right, left)
    return None


def _narrow(loop: ir.For, local: set[ir.Var]) -> ir.For:
    """Where all the body's work lies in branches, runs only the ranks that may take one."""
    changing, values = walk.assigned((loop,)), definitions(loop.body, local)
    tests: dict[ir.Statement, list[ir.Expr]] = {}
    for step in loop.body:
        if isinstance(step, ir.If) and not step.orelse:
            tests[step] = [*_conjuncts(walk.substitute(step.condition, values))]
        elif not (isinstance(step, ir.Assign) and step.target in local):
            return loop
    first, *others = tests.values() or [[]]
    common = [test for test in first if all(test in other for other in others)]
    bounds = {test: bound for test in common if (bound := _comparison(test, changing))}
    narrowed, left = loop, {}  # what remains of the tests that the loop's bounds make
    for test, bound in bounds.items():
        if bound.moving is loop.target and bound.name != "not_equal":
            narrowed, left[test] = _bounded(narrowed, bound, loop.stop), build.TRUE
        elif bound.name == "less" and Strides(loop.target, changing).of(bound.moving) != 1:
            if _degree(bound.moving, loop.target, changing) == 1:
                narrowed = _bounded_by_multiple(narrowed, bound)
    for test, bound in bounds.items():
        if narrowed.step == ONE and _is_periodic(bound, loop.target, changing):
            narrowed, left[test] = _strided(narrowed, bound)

    def simplified(step: ir.Statement) -> ir.Body:
        if not (isinstance(step, ir.If) and left):
            return (step,)
        test = build.join_tests(build.both, [left.get(part, part) for part in tests[step]])
        return step.body if test == build.TRUE else (dataclasses.replace(step, condition=test),)

    return dataclasses.replace(narrowed, body=sum(map(simplified, loop.body), ()))


def _degree(expr: ir.Expr, rank: ir.Var, changing: set[ir.Var]) -> float:
    """The degree of `expr` as a polynomial in the rank."""
    if changing.isdisjoint(walk.variables(expr)):
        return 0
    if isinstance(expr, ir.Call) and expr.op.name in ("add", "subtract", "multiply"):
        degrees = [_degree(arg, rank, changing) for arg in expr.args]
        return sum(degrees) if expr.op.name == "multiply" else max(degrees)
    return 1 if expr is rank else math.inf


def _bounded_by_multiple(loop: ir.For, bound: _Comparison) -> ir.For:
    """Stops where `a * rank + b < c` has turned false, unless the numbers might overflow."""
    at_0, at_1 = (walk.substitute(bound.moving, {loop.target: const(rank)}) for rank in (0, 1))
    slope = call("subtract", at_1, at_0)
    small = (cast(value, uint64) for value in (at_0, call("subtract", slope, ONE)))
    is_regular = compare("less", call("max", *small), const(2**48, uint64))
    count = call("range_length", at_0, bound.limit, slope)
    stop = build.select(is_regular, call("min", loop.stop, count), loop.stop)
    return dataclasses.replace(loop, stop=stop)


def _bounded(loop: ir.For, bound: _Comparison, size: ir.Expr) -> ir.For:
    start, stop, name = loop.start, loop.stop, bound.name
    at = call("min", bound.limit, size)  # so that the next rank cannot overflow
    after = call("add", at, ONE)
    if name in ("greater", "greater_equal", "equal"):
        start = call("max", start, after if name == "greater" else at)
    if name in ("less", "less_equal", "equal"):
        stop = call("min", stop, bound.limit if name == "less" else after)
    suits_lanes = loop.suits_lanes and name != "equal"
    return dataclasses.replace(loop, start=start, stop=stop, suits_lanes=suits_lanes)


def _is_periodic(test: _Comparison, rank: ir.Var, changing: set[ir.Var]) -> bool:
    """Whether it has the form `(rank + a) % b == c`."""
    match test:
        case "equal", ir.Call(op, (dividend, period)), _ if op.name == "remainder":
            is_fixed = changing.isdisjoint(walk.variables(period))
            return is_fixed and Strides(rank, changing).of(dividend) == 1
    return False


def _strided(loop: ir.For, periodic: _Comparison) -> tuple[ir.For, ir.Expr]:
    """Steps from one rank that passes to the next. The test that is left is for unusual values."""
    assert isinstance(periodic.moving, ir.Call)
    (dividend, period), rest = periodic.moving.args, periodic.limit
    at_start = walk.substitute(dividend, {loop.target: loop.start})
    bounds = (rest, period), (period, const(2**62)), (at_start, const(2**62))
    tests = [compare("less", cast(low, uint64), cast(high, uint64)) for low, high in bounds]
    is_regular = build.join_tests(build.both, tests)
    skipped = call("remainder", call("subtract", rest, at_start), period)
    start = call("add", loop.start, build.select(is_regular, skipped, const(0)))
    step = build.select(is_regular, period, ONE)
    test = build.either(is_regular, compare("equal", periodic.moving, rest))
    return dataclasses.replace(loop, start=start, step=step, suits_lanes=False), test


class _Stretches:
    """`loop` runs one stretch, and `around` puts its code into a loop over the stretches."""

    def __init__(self, whole: ir.For, local: set[ir.Var]) -> None:
        self.whole, self.local, self.rank = whole, local, whole.target
        self.first, self.end = ir.Var("first_rank", int64), ir.Var("end_rank", int64)
        self.changing = walk.assigned((whole,))
        self.strides = Strides(self.rank, self.changing)
        self.head: list[ir.Statement] = []  # runs at the start of each stretch
        self.names: dict[ir.Expr, ir.Expr] = {}  # of the values that the head computes
        self.at_first: dict[ir.Var, ir.Expr] = {self.rank: self.first}  # for linear variables
        self.counts: list[ir.Expr] = []  # unsigned limits on the stretch's length; 0 means 1
        self.setup: list[ir.Statement] = []  # runs before the first stretch
        self.divisions: dict[tuple[ir.Expr, ir.Expr], tuple[ir.Var, ir.Var]] = {}
        self.if_long: dict[ir.Expr, ir.Expr] = {}  # outcomes in any stretch of several threads
        self.loop = whole
        if (whole.suits_lanes or whole.level) and not walk.contains(whole.body, ir.Lanes):
            body = self._body(whole.body)
            if self.counts:
                self.loop = dataclasses.replace(whole, start=self.first, stop=self.end, body=body)

    def around(self, inner: ir.Body) -> ir.Body:
        if not self.counts:
            return inner
        stop, done = ir.Var("last_end", int64), ir.Label("stretches_done")
        count = build.fold("min", [_distance(self.first, stop), *dict.fromkeys(self.counts)])
        stretch = (
            ir.If(compare("greater_equal", self.first, stop), (ir.Exit(done),)),
            *self.head,
            ir.Assign(self.end, call("add", self.first, call("max", cast(count, int64), ONE))),
            *inner,
            ir.Assign(self.first, self.end),
        )
        return (
            *self.setup,
            ir.Assign(self.first, self.whole.start),
            ir.Assign(stop, self.whole.stop),
            ir.Block(done, (ir.Loop(stretch),)),
        )

    def _name(self, value: ir.Expr, name: str = "at_first") -> ir.Expr:
        if isinstance(value, ir.Call) and value not in self.names:
            self.names[value] = var = ir.Var(name, value.dtype)
            self.head.append(ir.Assign(var, value))
        return self.names.get(value, value)

    def _is_invariant(self, expr: ir.Expr) -> bool:
        return self.changing.isdisjoint(walk.variables(expr))

    def _body(self, body: ir.Body) -> ir.Body:
        result = []
        for old in body:
            new = walk.map_operands(old, self._expression)
            if isinstance(new, ir.Assign) and new.target in self.local:
                if self._is_invariant(new.value):
                    self.changing.discard(new.target)
                    self.head.append(new)
                    if not self.if_long.keys().isdisjoint(walk.reads(new)):
                        self.if_long[new.target] = assuming(new.value, self.if_long)
                    continue
                if (stride := self.strides.of(new.value)) is not None:
                    self.strides.follow(new.target, stride)
                    self.at_first[new.target] = self._name(self._first_value(new.value))
            result.append(walk.map_bodies(new, self._body))
        return tuple(result)

    def _first_value(self, expr: ir.Expr) -> ir.Expr:
        return walk.substitute(expr, self.at_first)

    def _expression(self, expr: ir.Expr) -> ir.Expr:
        if not isinstance(expr, ir.Call) or self._is_invariant(expr):
            return expr
        expr = dataclasses.replace(expr, args=tuple(map(self._expression, expr.args)))
        if len(self.counts) >= _MOST_CUTS:
            return expr
        if (test := _comparison(expr, self.changing)) and self.strides.of(test.moving) == 1:
            return self._outcome(test.name, self._first_value(test.moving), test.limit)
        if (period := _period(expr)) and self._is_invariant(period):
            if self.strides.of(expr.args[0]) == 1:
                return self._row_or_column(expr, period)
        return expr

    def _outcome(self, name: str, first: ir.Expr, limit: ir.Expr) -> ir.Expr:
        """The outcome of comparing a value that counts up from `first` with `limit`."""
        holds = self._name(compare(name, first, limit), "holds")
        if name in ("equal", "not_equal"):
            self.counts.append(_distance(first, limit))
            self.if_long[holds] = const(name == "not_equal", bool_)
        else:
            turn = limit if name in ("less", "greater_equal") else call("add", limit, ONE)
            change = build.select(compare("less", first, turn), turn, _AFTER_OVERFLOW)
            self.counts.append(_distance(first, change))
        return holds

    def _row_or_column(self, division: ir.Call, period: ir.Expr) -> ir.Expr:
        first = self._first_value(division.args[0])
        if (first, period) not in self.divisions:
            self.divisions[first, period] = row, column = self._divide(first, period)
            is_positive = compare("greater", period, const(0))
            self.counts.append(_distance(column, build.select(is_positive, period, column)))
            if first is not self.first:
                self.counts.append(_distance(first, _AFTER_OVERFLOW))
        row, column = self.divisions[first, period]
        if division.op.name in ("remainder", "bitwise_and"):
            return call("add", self.rank, self._name(call("subtract", column, self.first), "shift"))
        return row

    def _divide(self, first: ir.Expr, period: ir.Expr) -> tuple[ir.Var, ir.Var]:
        """Has the head find a quotient and a remainder, where it can from the last stretch's."""
        row, column = ir.Var("row", int64), ir.Var("first_column", int64)
        steps: ir.Body = tuple(
            ir.Assign(var, build.apply(PRIMITIVES[name], (first, period), int64))
            for var, name in ((row, "floor_divide"), (column, "remainder"))
        )
        if first is self.first and not isinstance(period, ir.Const):
            start = ir.Var("row_start", int64)
            self.setup += ir.Assign(row, const(0)), ir.Assign(start, const(0))
            ahead = call("subtract", first, start)
            next_row = ir.Assign(row, call("add", row, ONE)), ir.Assign(column, const(0))
            is_same = compare("less", cast(ahead, uint64), cast(period, uint64))
            beyond = ir.If(compare("equal", ahead, period), next_row, steps)
            carried = ir.If(is_same, (ir.Assign(column, ahead),), (beyond,))
            steps = (
                ir.If(compare("greater", period, const(0)), (carried,), steps),
                ir.Assign(start, call("subtract", first, column)),
            )
        self.head += steps
        return row, column


def _period(division: ir.Call) -> ir.Expr | None:
    """The divisor of a quotient or remainder, however it is spelt."""
    if division.dtype is not int64:
        return None
    match division.op.name, division.args[-1]:
        case "floor_divide" | "remainder", ir.Const(int(size)):
            pass
        case "floor_divide" | "remainder", period:
            return period
        case "shift_down", ir.Const(int(bits)) if bits < 62:
            size = 1 << bits
        case "bitwise_and", ir.Const(int(mask)) if (mask + 1).bit_count() == 1:
            size = mask + 1
        case _:
            return None
    return const(size) if _SHORTEST_ROW <= size < 2**62 else None


def _distance(start: ir.Expr, end: ir.Expr) -> ir.Expr:
    return cast(call("subtract", end, start), uint64)
