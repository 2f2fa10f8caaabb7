"""Value ranges that hold in every launch: what an integer's type and operations allow it to be."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection

from pkport.ir import walk
from pkport.ir.nodes import Assign, Body, Call, Const, Expr, For, Statement, Var

Range = tuple[int, int]  # both ends are included

# Their extremes lie at the corners of their operands' ranges.
_MONOTONIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": operator.pos,
    "convert": operator.pos,
    "shift_up": operator.lshift,
    "shift_down": operator.rshift,
    **dict.fromkeys(("min", "minimum"), min),
    **dict.fromkeys(("max", "maximum"), max),
}
_DEEPEST = 100


class IntegerRanges:
    """A variable that depends on its own earlier value may be anything, as may those to `keep`."""

    def __init__(self, body: Body, keep: Collection[Var]) -> None:
        self._assignments: defaultdict[Var | None, list[Statement]] = defaultdict(list)
        self._ranges: dict[Expr, Range] = {v: v.dtype.limits for v in keep if v.dtype.is_integer}
        self._depth = 0
        for statement in walk.statements(body):
            self._assignments[walk.target(statement)].append(statement)
        for var in self._assignments:  # in program order, which keeps the recursion shallow
            if var and var.dtype.is_integer:
                self.of(var)

    def fits(self, expr: Expr, bits: int) -> bool:
        """Whether an integer's magnitude is below 2 ** bits."""
        return all(end.bit_length() <= bits for end in self.of(expr))

    def of(self, expr: Expr) -> Range:
        if isinstance(expr, Const):
            return int(expr.value.real), int(expr.value.real)
        least, most = anything = expr.dtype.limits
        if expr in self._ranges or self._depth > _DEEPEST:
            return self._ranges.get(expr, anything)
        self._ranges[expr] = anything
        self._depth += 1
        ends = self._of_call(expr) if isinstance(expr, Call) else self._of_variable(expr)
        self._depth -= 1
        if ends and least <= min(ends) and max(ends) <= most:  # or else it may wrap around
            self._ranges[expr] = min(ends), max(ends)
        return self._ranges[expr]

    def _of_variable(self, var: Expr) -> list[int]:
        ends = [0]  # what it holds until it is assigned
        for statement in self._assignments.get(var, ()) if isinstance(var, Var) else ():
            if not isinstance(statement, Assign | For):
                return []
            values = walk.operands(statement)[:2]
            ends += (end for value in values for end in self.of(value))
        return ends if len(ends) > 1 else []

    def _of_call(self, call: Call) -> list[int]:
        name = call.op.name
        args = call.args[name == "select" :]
        if not all(arg.dtype.is_integer for arg in args):
            return []
        ranges = [*map(self.of, args)]
        (low, high), (least, most) = ranges[0], ranges[-1]
        match name:
            case _ if name in _MONOTONIC:
                return [*itertools.starmap(_MONOTONIC[name], itertools.product(*ranges))]
            case "select":
                return [low, high, least, most]
            case "absolute":
                return [0, abs(low), abs(high)]
            case "square":
                return [0, low * low, high * high]
            case "floor_divide":
                return (
                    [0, low // least, high // least]
                    if least > 0
                    else [-abs(low) - abs(high), abs(low) + abs(high)]
                )
            case "remainder":
                return [min(least + 1, 0), max(most - 1, 0)]
            case "bitwise_and" if low >= 0 or least >= 0:
                return [0, min(top for bottom, top in ranges if bottom >= 0)]
            case "bitwise_and" | "bitwise_or" | "bitwise_xor":
                bits = max(max(end, ~end).bit_length() for end in (low, high, least, most))
                return [-(2**bits) * (min(low, least) < 0), 2**bits - 1]
        return []
