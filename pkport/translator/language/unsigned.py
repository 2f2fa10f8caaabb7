"""Which Python ints are unsigned. The translator and the Debug space share these rules.

A Python int has 64 bits, and is signed until it meets a literal from 2**63 up, as in
`h & 0xFFFFFFFFFFFFFFFF`. The result is a weak uint64, and so is what is computed from that, except
for results that are surely small or are likely to be negative: `2 * (h & 1) - 1` is signed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_SMALL = 2**31
_BY_A_LITERAL = "bitwise_and", "bitwise_or", "bitwise_xor", "add"


class IntOperand(NamedTuple):
    is_unsigned: bool
    literal: int | None = None
    is_part: bool = False  # unsigned but surely below 2**63, as half of a hash is

    @property
    def is_large(self) -> bool:
        return self.literal is not None and 2**63 <= self.literal < 2**64


def computes_unsigned(name: str, operands: Sequence[IntOperand]) -> bool:
    """Whether this operator on Python ints works on uint64s."""
    if name == "remainder" and operands[1].literal == 2**64:
        return True
    if name in _BY_A_LITERAL and any(operand.is_large for operand in operands):
        return True
    if name in ("left_shift", "right_shift", "power"):
        return operands[0].is_unsigned
    return name != "divide" and any(operand.is_unsigned for operand in operands)


def stays_unsigned(name: str, operands: Sequence[IntOperand]) -> bool:
    """Whether the result of an operator that `computes_unsigned` is unsigned too."""
    right = operands[-1]
    if all(x.is_part or not (x.is_unsigned or x.is_large) for x in operands):
        may_be_negative = any(
            x.literal < 0 if x.literal is not None else not x.is_unsigned for x in operands
        )
        if name == "subtract" or (name in ("add", "multiply") and may_be_negative):
            return False
    match name:
        case "negative" | "invert":
            return False
        case "bitwise_and":
            return not any(x.literal is not None and 0 <= x.literal < _SMALL for x in operands)
        case "right_shift":
            return right.literal is None or right.literal <= 32
        case "remainder":
            return right.is_unsigned if right.literal is None else right.literal > _SMALL
        case "subtract":  # as in `(h >> 32) - 2**31` and `h - 2**64`
            return right.literal is None or right.literal < _SMALL
    return True


def gives_part(name: str, operands: Sequence[IntOperand]) -> bool:
    """Whether the result of an operator that `stays_unsigned` is surely below 2**63."""
    below = [x.is_part or (x.literal is not None and 0 <= x.literal < 2**63) for x in operands]
    match name:
        case "bitwise_and":
            return any(below)
        case "bitwise_or" | "bitwise_xor":
            return all(below)
        case "right_shift" | "floor_divide":
            return below[0] or (operands[1].literal or 0) > (name == "floor_divide")
        case "remainder":
            return below[1] or operands[1].literal == 2**63
    return False
