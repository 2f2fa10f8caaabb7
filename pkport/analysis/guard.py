"""Builds guards: programs of interval arithmetic that the core runs before a launch.

See bindings/guard.hpp for what each step computes.
"""

from __future__ import annotations

import enum
from typing import NamedTuple


class GuardOp(enum.IntEnum):
    CONSTANT = 0
    ARGUMENT = enum.auto()
    AXIS = enum.auto()
    FIRST = enum.auto()
    LAST = enum.auto()
    ANYTHING = enum.auto()
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    REMAINDER = enum.auto()
    BITWISE_AND = enum.auto()
    MINIMUM = enum.auto()
    MAXIMUM = enum.auto()
    EITHER = enum.auto()
    AT_LEAST = enum.auto()
    AT_MOST = enum.auto()
    ABOVE = enum.auto()
    BELOW = enum.auto()
    EXCEPT = enum.auto()
    RANGE = enum.auto()
    WITHIN = enum.auto()
    NOTE = enum.auto()


class GuardInstruction(NamedTuple):
    op: GuardOp
    a: int = 0
    b: int = 0
    c: int = 0


class Interval(NamedTuple):
    """The step that bounds a value, and on which sides it can be expected to."""

    step: int
    has_low: bool = True
    has_high: bool = True

    @property
    def is_bounded(self) -> bool:
        return self.has_low and self.has_high


class GuardBuilder:
    def __init__(self) -> None:
        self._numbers: dict[GuardInstruction, int] = {}
        self.anything = Interval(self._add(GuardInstruction(GuardOp.ANYTHING)), False, False)

    def _add(self, step: GuardInstruction) -> int:
        return self._numbers.setdefault(step, len(self._numbers))

    def leaf(self, op: GuardOp, value: int) -> Interval:
        return Interval(self._add(GuardInstruction(op, value)))

    def combine(self, op: GuardOp, a: Interval, b: Interval, c: Interval | None = None) -> Interval:
        match op:
            case GuardOp.AT_LEAST | GuardOp.ABOVE:
                sides = a.has_low or b.has_low, a.has_high
            case GuardOp.AT_MOST | GuardOp.BELOW:
                sides = a.has_low, a.has_high or b.has_high
            case GuardOp.EXCEPT:
                sides = a.has_low, a.has_high
            case GuardOp.MINIMUM:
                sides = a.has_low and b.has_low, a.has_high or b.has_high
            case GuardOp.MAXIMUM:
                sides = a.has_low or b.has_low, a.has_high and b.has_high
            case GuardOp.EITHER:
                sides = a.has_low and b.has_low, a.has_high and b.has_high
            case GuardOp.REMAINDER:
                sides = (b.is_bounded,) * 2
            case GuardOp.BITWISE_AND:
                sides = (a.is_bounded or b.is_bounded,) * 2
            case _:
                sides = (a.is_bounded and b.is_bounded,) * 2
        if op is GuardOp.EITHER and a == b:
            return a
        if not any(sides):
            return self.anything
        return Interval(self._add(GuardInstruction(op, a.step, b.step, c.step if c else 0)), *sides)

    def steps(self) -> list[GuardInstruction]:
        """The program, without the steps that no test needs."""
        used: set[int] = set()
        for step, number in reversed(self._numbers.items()):
            if step.op >= GuardOp.WITHIN or number in used:
                used.update((number, *step[1:]) if step.op > GuardOp.ANYTHING else (number,))
        renumbered = {old: new for new, old in enumerate(sorted(used))}
        return [
            GuardInstruction(step.op, *(renumbered[each] for each in step[1:]))
            if step.op > GuardOp.ANYTHING
            else step
            for step, number in self._numbers.items()
            if number in used
        ]
