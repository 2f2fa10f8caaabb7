"""Computes in 32 bits what provably fits there, which doubles the lanes of integer work.

total = int64(a[i]) + int64(a[i + 1])      ->      total = int32(a[i]) + int32(a[i + 1])
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from pkport.analysis.uniformity import divergence
from pkport.backends.cpu.vectorize.types.integer_ranges import IntegerRanges
from pkport.dtypes import int32, int64
from pkport.ir import build, walk
from pkport.ir.build import call, cast, const
from pkport.ir.nodes import Assign, Body, Call, Expr, Statement, Var
from pkport.ir.primitives import COMPARISONS

# Those that give the same value in either type, if their operands and their result fit.
_SAME_IN_32_BITS = {
    *("add", "subtract", "multiply", "negative", "positive", "square", "absolute", "select"),
    *("min", "max", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("shift_up", "shift_down", "floor_divide", "remainder"),
}


def narrow_integers(body: Body, index: Var, keep: Collection[Var]) -> Body:
    narrower = _Narrower(body, index, keep)
    changed = walk.rewrite(body, narrower.statement)
    return changed if narrower.has_changed else body


class _Narrower:
    def __init__(self, body: Body, index: Var, keep: Collection[Var]) -> None:
        self.ranges = IntegerRanges(body, keep)
        self.divergence = divergence(body, [index, *keep], in_step=True)
        self.has_changed = False
        self.twins: dict[Expr, Var] = {}
        assignments: dict[Var | None, list[Statement]] = {}  # in the order of each one's last
        for statement in walk.statements(body):
            target = walk.target(statement)
            assignments[target] = assignments.pop(target, [])
            assignments[target].append(statement)
        for var, steps in assignments.items():
            if var and var in self.divergence.varying and self._fits(var):
                if all(isinstance(step, Assign) and self._is_narrow(step.value) for step in steps):
                    self.twins[var] = Var(var.name, int32)

    def statement(self, old: Statement) -> list[Statement]:
        if isinstance(old, Assign) and old.target in self.twins:
            self.has_changed = True
            target, value = self.twins[old.target], self._narrow(old.value)
            return [dataclasses.replace(old, target=target, value=value)]
        return [walk.map_operands(old, self._same_type)]

    def _fits(self, expr: Expr) -> bool:
        # With a value to spare at each end, for a bound that is clamped.
        return expr.dtype is int64 and all(-(2**31) < k < 2**31 - 1 for k in self.ranges.of(expr))

    def _is_narrow(self, expr: Expr) -> bool:
        """Whether it can be computed with no 64-bit lane. Truncating one would gain nothing."""
        if expr in self.twins or not self._fits(expr):
            return expr in self.twins
        if not (self.divergence.varies(expr) and isinstance(expr, Call)):
            return not self.divergence.varies(expr)
        name, args = expr.op.name, expr.args[expr.op.name == "select" :]
        if name == "convert":
            return args[0].dtype.itemsize <= 4
        is_long_shift = name.startswith("shift") and not self.ranges.fits(args[1], 5)
        return name in _SAME_IN_32_BITS and not is_long_shift and all(map(self._is_narrow, args))

    def _same_type(self, expr: Expr) -> Expr:
        if not self.divergence.varies(expr):
            return expr
        if self._is_narrow(expr):
            return cast(self._narrow(expr), int64)
        if not isinstance(expr, Call):
            return expr
        name, args = expr.op.name, expr.args
        if name == "convert" and self._is_narrow(args[0]):
            self.has_changed = True
            return cast(self._narrow(args[0]), expr.dtype)
        if name in COMPARISONS and args[0].dtype is int64:
            if all(self._is_narrow(arg) or not self.divergence.varies(arg) for arg in args):
                self.has_changed = True
                return build.compare(name, *map(self._clamped, args))
        return dataclasses.replace(expr, args=tuple(map(self._same_type, args)))

    def _clamped(self, expr: Expr) -> Expr:
        if self._is_narrow(expr):
            return self._narrow(expr)
        least, most = map(const, int32.limits)
        return cast(call("min", call("max", expr, least), most), int32)

    def _narrow(self, expr: Expr) -> Expr:
        if not (isinstance(expr, Call) and self.divergence.varies(expr)):
            return self.twins.get(expr) or cast(expr, int32)
        name = expr.op.name
        test, args = expr.args[: name == "select"], expr.args[name == "select" :]
        if name == "convert":
            return cast(self._same_type(args[0]), int32)
        return call(name, *map(self._same_type, test), *map(self._narrow, args), dtype=int32)
