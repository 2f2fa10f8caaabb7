"""Extents, as formulas of the sizes that an operator's inputs name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

LARGEST = 2**62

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
class Formula:
    op: str
    left: Size
    right: Size

    def __str__(self) -> str:
        if self.op.isalpha():
            return f"{self.op}({self.left}, {self.right})"
        left, right = (
            f"({each})" if isinstance(each, Formula) and not each.op.isalpha() else each
            for each in (self.left, self.right)
        )
        return f"{left} {self.op} {right}"


Size = int | str | Formula


def combine(op: str, left: Size, right: Size) -> Size:
    if isinstance(left, int) and isinstance(right, int):
        return int(OPERATIONS[op](left, right))
    return Formula(op, left, right)


def ceiling(top: Size, bottom: Size) -> Size:
    return combine("//", combine("+", top, combine("-", bottom, 1)), bottom)


def value_of(size: Size, named: Mapping[str, Any]) -> Any:
    """The named sizes may be PyTorch's symbolic integers."""
    if isinstance(size, Formula):
        return OPERATIONS[size.op](value_of(size.left, named), value_of(size.right, named))
    return named[size] if isinstance(size, str) else size
