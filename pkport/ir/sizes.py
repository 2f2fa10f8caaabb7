"""Sizes in a Program: integers, symbols that each run binds, and arithmetic on those."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "max": max,
    "min": min,
}


@dataclass(frozen=True)
class Symbol:
    """A size that is not known until a run. Transforms optimise for its `hint`."""

    name: str
    hint: int

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class SizeExpr:
    op: str
    left: Size
    right: Size

    def __str__(self) -> str:
        if self.op.isalpha():
            return f"{self.op}({self.left}, {self.right})"
        left, right = (
            f"({side})" if isinstance(side, SizeExpr) and not side.op.isalpha() else side
            for side in (self.left, self.right)
        )
        return f"{left} {self.op} {right}"


Size = int | Symbol | SizeExpr


def combine(op: str, left: Size, right: Size) -> Size:
    if isinstance(left, int) and isinstance(right, int):
        return int(OPERATIONS[op](left, right))
    return SizeExpr(op, left, right)


def ceil_divide(dividend: Size, divisor: Size) -> Size:
    return combine("//", combine("+", dividend, combine("-", divisor, 1)), divisor)


def evaluate(size: Size, bindings: Mapping[Symbol, Any] | None = None) -> Any:
    """Without `bindings`, each symbol has its hint. Values may be PyTorch's symbolic integers."""
    if isinstance(size, SizeExpr):
        return OPERATIONS[size.op](evaluate(size.left, bindings), evaluate(size.right, bindings))
    if isinstance(size, Symbol):
        return size.hint if bindings is None else bindings[size]
    return size


def expected_points(extents: Iterable[Size]) -> int:
    """The number of points in a box at the hinted sizes. An empty axis counts as one."""
    return math.prod([max(evaluate(extent), 1) for extent in extents])
