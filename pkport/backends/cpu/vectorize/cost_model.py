"""How a kernel's items are arranged, and the rule that picks an arrangement."""

from __future__ import annotations

import math

from pkport.analysis.cost import cost, trip_count
from pkport.backends.vector_target import VectorTarget
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.nodes import (
    Atomic,
    Body,
    Call,
    Check,
    For,
    If,
    Index,
    Lanes,
    Load,
    Loop,
    Statement,
    Store,
)

LOGICAL_LANES = 16  # a reduction's partial sums in one tile, whatever the vector width
_TYPICAL_TRIPS = 32
_WRAPPED = 3  # additions, for a periodic index, which seldom needs its division
_MISPREDICTED = 12  # additions, for a choice in a `while`, which seldom follows a pattern


def _lane_sizes(wide: Body) -> set[int]:
    sizes: set[int] = set()
    for statement in walk.statements(wide):
        exprs = [*walk.subexpressions(*walk.operands(statement)), walk.target(statement)]
        sizes.update(e.dtype.itemsize for e in exprs if e and e.wide and e.dtype.kind != "b")
    return sizes


def lane_count(wide: Body, target: VectorTarget) -> int:
    """As many as fill a register with the widest type."""
    return target.vector_bytes // max({4, *_lane_sizes(wide)})


def possible_widths(wide: Body, target: VectorTarget) -> list[int]:
    """Two narrow numbers are too few for any vector instruction."""
    most, least = lane_count(wide, target), 2 if _lane_sizes(wide) == {8} else 4
    return [width for width in (2, 4, 8, 16) if min(least, most) <= width <= most]


def _is_narrow_integer_work(body: Body) -> bool:
    """Sums of pixels, say. A compiler proves that 16 bits hold them, and takes 32 at a time."""
    inside = list(walk.statements(body))
    sizes = [each.array.dtype.itemsize for each in inside if isinstance(each, Load | Store)]
    exprs = [expr for each in inside for expr in walk.subexpressions(*walk.operands(each))]
    is_plain = cost(body) < math.inf and not any(isinstance(each, Check | Index) for each in inside)
    is_widened = any(isinstance(each, Call) and each.op.name == "convert" for each in exprs)
    return (
        max(sizes, default=4) <= 2
        and is_plain
        and (is_widened or max(sizes) == 1)
        and all(each.dtype.kind != "f" for each in exprs)
    )


def lanes_pay(scalar: Body, wide: Body, width: int, target: VectorTarget) -> bool:
    if _is_narrow_integer_work(scalar):
        return False
    return _cost(wide, width, target) < 0.75 * width * _cost(scalar, width, target)


def _cost(body: Body, width: int, target: VectorTarget) -> float:
    total = 0.0
    for statement in body:
        total += _own_cost(statement, width, target)
        trips = trip_count(statement) if isinstance(statement, For) else _TYPICAL_TRIPS
        passes = min(trips, _TYPICAL_TRIPS) if isinstance(statement, For | Loop) else 1
        if isinstance(statement, For) and statement.body and isinstance(statement.body[0], Lanes):
            passes /= statement.body[0].width
        elif isinstance(statement, For) and statement.is_brief:
            passes = 1  # what such lanes leave over
        if isinstance(statement, Loop):
            total += passes * _MISPREDICTED * sum(map(_is_two_way, statement.body))
        total += passes * sum(_cost(inner, width, target) for inner in walk.bodies(statement))
    return total


def _is_two_way(statement: Statement) -> bool:
    return isinstance(statement, If) and bool(statement.orelse)


def _own_cost(statement: Statement, width: int, target: VectorTarget) -> float:
    total = 0.0
    if isinstance(statement, Load | Store):
        total += 2 * width if any(index.wide for index in statement.index) else 1
    elif isinstance(statement, Atomic):
        total += 3 * width if statement.operands[0].wide else 3
    for expr in walk.subexpressions(*walk.operands(statement)):
        if not isinstance(expr, Call) or expr.op.name == "splat":
            continue
        op, dtype = expr.op, expr.args[0].dtype
        has_routine = op.vector_routine and dtype.kind == "f"
        if not expr.wide and op.name == "remainder" and dtype is int64:
            total += _WRAPPED
        elif not expr.wide or (
            has_routine
            and target.vector_routine(op.vector_routine or "", len(expr.args), dtype.itemsize)
        ):
            total += op.cost
        elif dtype.kind in op.vector_kinds:
            # A core has one divider, however wide its registers are.
            total += op.cost * (width / 2 if op.cost >= 8 else 1)
        else:
            total += width * (op.cost + 2)
    return total
