"""Divides integers through floats, exactly, since no processor divides vectors of integers.

    q = a // b      ->      q = floor(float(a) / float(b))

That is exact while `a` is an exact float. A larger `a` takes an estimate of the quotient, then a
second from what the first leaves over, and last a correction by one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from pkport.analysis.uniformity import divergence
from pkport.backends.cpu.vectorize.types.integer_ranges import IntegerRanges
from pkport.dtypes import float32, float64, int32, int64
from pkport.ir import build, walk
from pkport.ir.build import call, cast, compare, const
from pkport.ir.nodes import Assign, Body, Call, Const, Exit, Expr, For, Loop, Statement, Var

_DIVISIONS = "floor_divide", "remainder"


def divide_by_floats(
    body: Body, index: Var, keep: Collection[Var], *, has_long_lanes: bool
) -> Body:
    """`has_long_lanes` says that vectors of 64-bit integers can be multiplied and made floats."""
    if not any(map(_is_division, walk.all_calls(body))):
        return body
    return _Divider(body, index, keep, has_long_lanes).body(body)


def _is_division(expr: Call) -> bool:
    return expr.op.name in _DIVISIONS and expr.dtype in (int32, int64)


class _Divider:
    def __init__(self, body: Body, index: Var, keep: Collection[Var], has_long_lanes: bool) -> None:
        self.ranges = IntegerRanges(body, keep)
        self.divergence = divergence(body, [index, *keep], in_step=True)
        self.has_long_lanes = has_long_lanes
        self.output: list[Statement] = []
        # A search for a divisor ends at once for most items, and would leave their lanes idle.
        self.in_searches = {
            step
            for loop in walk.statements(body)
            if isinstance(loop, For | Loop)
            and len(walk.of_kind(loop.body, Exit)) > isinstance(loop, Loop)
            for step in loop.body
            if any(_is_division(e) and not isinstance(e.args[1], Const) for e in walk.calls(step))
        }

    def body(self, body: Body) -> Body:
        return tuple(new for old in body for new in self._statement(old))

    def _statement(self, old: Statement) -> list[Statement]:
        if old in self.in_searches:
            return [old]
        old, self.output = walk.map_bodies(old, self.body), []
        new = walk.map_operands(old, self._expression)
        return [*(dataclasses.replace(step, position=old.position) for step in self.output), new]

    def _named(self, value: Expr) -> Expr:
        if not isinstance(value, Call):
            return value
        self.output.append(Assign(var := Var("t", value.dtype), value))
        return var

    def _expression(self, expr: Expr) -> Expr:
        if not (isinstance(expr, Call) and self.divergence.varies(expr)):
            return expr
        args = tuple(map(self._expression, expr.args))
        if not (_is_division(expr) and (expr.dtype is int32 or self.has_long_lanes)):
            return dataclasses.replace(expr, args=args)
        a, b = map(self._named, args)
        least, most = self.ranges.of(expr.args[1])
        zero = const(0, expr.dtype)
        is_zero = compare("equal", b, zero) if least <= 0 <= most else build.FALSE
        b = self._named(build.select(is_zero, const(1, expr.dtype), b))
        if self.ranges.fits(expr.args[0], 53):
            real = float32 if self.ranges.fits(expr.args[0], 24) else float64
            rounded = call("floor", call("divide", cast(a, real), cast(b, real)))
            quotient: Expr = call("convert", rounded, dtype=expr.dtype)
            rest: Expr = call("subtract", a, call("multiply", quotient, b))
        else:
            quotient, rest = self._in_two_steps(a, b)
        return build.select(is_zero, zero, rest if expr.op.name == "remainder" else quotient)

    def _in_two_steps(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        inverse = self._named(call("divide", const(1, float64), cast(b, float64)))
        estimate = self._named(call("multiply", cast(a, float64), inverse))
        is_in_range = isinstance(b, Const) and abs(b.value) > 1
        first = self._named(
            call("convert", estimate, dtype=int64) if is_in_range else cast(estimate, int64)
        )
        left = self._named(call("subtract", a, call("multiply", first, b)))
        nearest = call("rint", call("multiply", cast(left, float64), inverse))
        second = self._named(call("convert", nearest, dtype=int64))
        rest = self._named(call("subtract", left, call("multiply", second, b)))
        is_opposite = compare("less", call("bitwise_xor", rest, b), const(0))
        is_over = self._named(build.both(compare("not_equal", rest, const(0)), is_opposite))
        quotient = call("subtract", call("add", first, second), cast(is_over, int64))
        return quotient, build.select(is_over, call("add", rest, b), rest)
