"""Elementwise functions composed into one, and the two kinds of step that compute such a formula.

An array call makes a formula of one instruction. Fusion makes longer ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pkport.dtypes import DType
from pkport.ir import build
from pkport.ir.nodes import Assign, Const, Expr, Statement, Var
from pkport.ir.primitives import FUNCTIONS, function_signature
from pkport.ir.reduction_operators import Fold
from pkport.strided import Data

COPY = "copy"

# A constant, the result of instruction k, or for ~k, input k.
Operand = Const | int


class Instruction(NamedTuple):
    name: str  # an elementwise function, or COPY
    operands: tuple[Operand, ...]
    dtype: DType  # that its result is converted to


class Formula(NamedTuple):
    instructions: tuple[Instruction, ...]
    results: tuple[Operand, ...]

    @classmethod
    def of_inputs(cls, count: int) -> Formula:
        return cls((), tuple(~k for k in range(count)))

    def may_fault(self) -> bool:
        return any(
            name != COPY and FUNCTIONS[name].domain_for(dtype)
            for name, _, dtype in self.instructions
        )

    def emit(self, inputs: Sequence[Expr], body: list[Statement]) -> list[Expr]:
        done: list[Expr] = []

        def value(operand: Operand) -> Expr:
            if isinstance(operand, Const):
                return operand
            return done[operand] if operand >= 0 else inputs[~operand]

        def named(name: str, expr: Expr) -> Expr:
            if isinstance(expr, Var | Const):
                return expr
            body.append(Assign(var := Var(f"{name}_value", expr.dtype), expr))
            return var

        for name, operands, dtype in self.instructions:
            result, *_ = values = [*map(value, operands)]
            if name != COPY:
                types, own = function_signature(name, *(each.dtype for each in values))
                args = tuple(map(build.cast, values, types))
                body += build.domain_checks(FUNCTIONS[name], args[-1])
                result = build.apply(FUNCTIONS[name], args, own)
            done.append(named(name, build.cast(named(name, result), dtype)))
        return [*map(value, self.results)]


@dataclass(frozen=True, eq=False)
class Map:
    """`out[...] = formula(*inputs)`. An input that overlaps `out` is the very same elements."""

    label: str
    out: Data
    formula: Formula
    inputs: Sequence[Data]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.out.shape


@dataclass(frozen=True, eq=False)
class Reduction:
    """The fold of `formula(*inputs)` along `axes`, which have an extent of 1 in `out`."""

    label: str
    out: Data
    formula: Formula
    inputs: Sequence[Data]
    fold: Fold
    model: Data  # the loops follow its shape and strides; its elements are not read
    axes: tuple[int, ...]
    divisor: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.model.shape
