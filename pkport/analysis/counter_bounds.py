"""Bounds on an index in which loop counters are replaced by their loops' own bounds.

Intervals alone forget that in `for t in range(n - lag)`, the sum `t + lag` is below `n`.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterator

from pkport.analysis.affine import AffineForm, Algebra
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.nodes import Call, Const, Expr, For, Var

_MOST_BOUNDS = 4
_DEEPEST = 6
_TIGHTEST_OF = {1: ("min", "minimum"), -1: ("max", "maximum")}


class CounterBounds:
    """`side` is 1 for upper bounds and -1 for lower ones. No form mentions what is `changing`."""

    def __init__(self, changing: Container[Var]) -> None:
        self._changing = changing
        self._algebra = Algebra()
        self._definitions: dict[Expr, Expr] = {}
        self._loops: list[For] = []

    def define(self, var: Var, value: Expr) -> None:
        """Notes a temporary. One that is not linear stays a leaf, whose interval is known."""
        if var.dtype is int64 and self._is_fixed(value):
            self._definitions[var] = value
            if all(not atom.args for atom, _ in self._algebra.of(value).terms):
                self._algebra.bind(var, self._algebra.of(value))

    @contextlib.contextmanager
    def inside(self, loop: For) -> Iterator[None]:
        outer = self._loops
        is_plain = isinstance(loop.step, Const) and self._is_fixed(loop.target)
        self._loops = [*outer, loop] if is_plain else outer
        yield
        self._loops = outer

    def of(self, index: Expr, side: int) -> tuple[list[AffineForm], list[AffineForm]]:
        """The bounds in which terms have cancelled, and the values that must not wrap for them."""
        if not (self._loops and index.dtype is int64 and self._is_fixed(index)):
            return [], []
        forms, has_cancelled = [self._algebra.of(index)], False
        used: list[AffineForm] = []
        for loop in reversed(self._loops):
            counter, replaced = self._algebra.of(loop.target), []
            for form in forms:
                times = form.stride(counter)
                if not times:
                    replaced.append(form)
                    continue
                rest = form.plus(counter, -times)
                for end in self._ends(loop, side if times > 0 else -side):
                    replaced.append(bound := rest.plus(end, times))
                    has_cancelled |= len(bound.terms) < len(rest.terms) + len(end.terms)
                    used += counter, end
            forms = replaced[:_MOST_BOUNDS]
        return (forms, [*dict.fromkeys(used)]) if has_cancelled else ([], [])

    def _is_fixed(self, expr: Expr) -> bool:
        return not any(var in self._changing for var in walk.variables(expr))

    def _ends(self, loop: For, side: int) -> list[AffineForm]:
        assert isinstance(loop.step, Const)
        is_stop = loop.step.value.real * side > 0
        end = loop.stop if is_stop else loop.start
        bounds = self._bounds(end, side, _DEEPEST) if self._is_fixed(end) else []
        return [bound.minus(side * is_stop) for bound in bounds]

    def _bounds(self, expr: Expr, side: int, depth: int) -> list[AffineForm]:
        """A minimum is at most each of its operands."""
        match self._definitions.get(expr, expr) if depth else None:
            case Call(op, args) if op.name in _TIGHTEST_OF[side]:
                return [form for arg in args for form in self._bounds(arg, side, depth - 1)]
            case Call(op, (a, b)) if op.name in ("add", "subtract"):
                sign = 1 if op.name == "add" else -1
                parts = self._bounds(a, side, depth - 1), self._bounds(b, side * sign, depth - 1)
                return [x.plus(y, sign) for x, y in itertools.product(*parts)][:_MOST_BOUNDS]
        return [self._algebra.of(expr)]
