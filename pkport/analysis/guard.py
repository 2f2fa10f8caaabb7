"""Builds guards: programs of interval arithmetic that the core runs before a launch.

See bindings/dispatch/guard.hpp for what each instruction computes.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from pkport.analysis.variables import reachable
from pkport.ir import layout
from pkport.ir.nodes import Array, Extent, Kernel, Var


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
    """The number of the instruction that bounds a value, and on which sides it does."""

    number: int
    has_low: bool = True
    has_high: bool = True

    @property
    def is_bounded(self) -> bool:
        return self.has_low and self.has_high


class GuardBuilder:
    def __init__(self, kernel: Kernel) -> None:
        self.offsets = layout.word_offsets(kernel)
        self._numbers: dict[GuardInstruction, int] = {}
        self.anything = Interval(self._add(GuardInstruction(GuardOp.ANYTHING)), False, False)

    def _add(self, instruction: GuardInstruction) -> int:
        return self._numbers.setdefault(instruction, len(self._numbers))

    def leaf(self, op: GuardOp, value: int) -> Interval:
        return Interval(self._add(GuardInstruction(op, value)))

    def constant(self, value: int) -> Interval:
        return self.leaf(GuardOp.CONSTANT, value)

    def argument(self, name: Array | Var | Extent, word: int = 0) -> Interval:
        """An extent, or one word of a parameter, as the launch gives it."""
        if isinstance(name, Extent):
            word = layout.extent_word(self.offsets[name.array], name.axis)
            return self.leaf(GuardOp.ARGUMENT, word)
        return self.leaf(GuardOp.ARGUMENT, self.offsets[name] + word)

    def below(self, stop: Interval) -> Interval:
        """The values of `range(stop)`."""
        return self.combine(GuardOp.RANGE, self.constant(0), stop, self.constant(1))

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
            case GuardOp.EITHER if a == b:
                return a
            case GuardOp.EITHER:
                sides = a.has_low and b.has_low, a.has_high and b.has_high
            case GuardOp.REMAINDER:
                sides = (b.is_bounded,) * 2
            case GuardOp.BITWISE_AND:
                sides = (a.is_bounded or b.is_bounded,) * 2
            case _:
                sides = (a.is_bounded and b.is_bounded,) * 2
        if not any(sides):
            return self.anything
        instruction = GuardInstruction(op, a.number, b.number, c.number if c else 0)
        return Interval(self._add(instruction), *sides)

    def instructions(self) -> list[GuardInstruction]:
        """The program, without the instructions that no test needs."""
        program = list(self._numbers)

        def inputs(number: int) -> tuple[int, ...]:
            return program[number][1:] if program[number].op > GuardOp.ANYTHING else ()

        tests = (k for k, instruction in enumerate(program) if instruction.op >= GuardOp.WITHIN)
        used = {old: new for new, old in enumerate(sorted(reachable(tests, inputs)))}
        operands = {k: [used[old] for old in inputs(k)] or program[k][1:] for k in used}
        return [GuardInstruction(program[k].op, *operands[k]) for k in used]
