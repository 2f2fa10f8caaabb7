"""The integers of a vector body that change by one amount from each lane to the next.

Such a value stays a scalar, the first lane's, so an index like `i * m + j` makes no gather.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from pkport.analysis.affine import Strides
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, call, const
from pkport.ir.nodes import Call, Const, Expr, Var

_DEEPEST = 8


class LinearValues:
    """`changing` holds the variables that are no temporaries, so that a later value may differ."""

    def __init__(self, index: Var, varying: Collection[Var], changing: Collection[Var]) -> None:
        self._strides = Strides(index, varying)
        self._varying, self._changing = varying, changing
        self._steps: dict[Expr, Expr] = {index: ONE}
        self._definitions: dict[Expr, Expr] = {}

    def follow(self, var: Var, value: Expr) -> bool:
        """Notes a temporary's value. Returns whether it is linear."""
        step = self.step(value)
        if step is None or any(var in self._changing for var in walk.variables(step)):
            return False
        self._steps[var] = step
        if isinstance(step, Const):
            self._strides.follow(var, int(step.value.real))
        inlined = walk.substitute(value, self._definitions)
        is_fixed = not any(var in self._changing for var in walk.variables(inlined))
        if is_fixed and getattr(inlined, "depth", 0) < _DEEPEST:
            self._definitions[var] = inlined
        return True

    def step(self, expr: Expr) -> Expr | None:
        """What each lane's value exceeds the previous lane's by, if that is the same for all."""
        if expr.dtype is not int64:
            return None
        if not any(var in self._varying for var in walk.variables(expr)):
            return const(0)
        if (stride := self._strides.of(expr)) is not None:
            return const(stride)
        if not isinstance(expr, Call):
            return self._steps.get(expr)
        if expr.size > 2 * _DEEPEST or expr.op.name not in ("add", "subtract", "multiply"):
            return None
        (a, b), (of_a, of_b) = expr.args, map(self.step, expr.args)
        if of_a is None or of_b is None:
            return None
        if expr.op.name != "multiply":
            return call(expr.op.name, of_a, of_b)
        if not any(var in self._varying for var in walk.variables(b)):
            return call("multiply", of_a, b)
        is_uniform = not any(var in self._varying for var in walk.variables(a))
        return call("multiply", a, of_b) if is_uniform else None

    def vector(self, expr: Expr) -> Expr | None:
        """All the lanes' values, if they are linear. A constant term is kept outermost."""
        if (step := self.step(expr)) is None:
            return None
        if step == ONE:
            return dataclasses.replace(call("count_from", expr), wide=True)
        first = walk.substitute(expr, self._definitions)
        return dataclasses.replace(call("count_by", first, step), wide=True)


def split_constant(expr: Expr) -> tuple[Expr, int]:
    """`expr` as the sum of a rest and a constant."""
    match expr:
        case Const(int(value)):
            return const(0), value
        case Call(op, (rest, Const(int(value)))) if op.name in ("add", "subtract"):
            rest, inner = split_constant(rest)
            return rest, inner + (value if op.name == "add" else -value)
        case Call(op, (Const(int(value)), rest)) if op.name == "add":
            rest, inner = split_constant(rest)
            return rest, inner + value
    return expr, 0
