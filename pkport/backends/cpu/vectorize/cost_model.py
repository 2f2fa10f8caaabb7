"""The vectoriser's cost model: how many lanes a body can have, and whether they pay."""

from __future__ import annotations

import math
from collections.abc import Collection

from pkport.analysis.cost import cost, typical_counts, typical_trips
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.nodes import Atomic, Body, Check, If, Index, Load, Loop, Statement, Store

LOGICAL_LANES = 16  # a reduction's partial sums in one tile, whatever the vector width

_WRAPPED = 3  # additions, for a periodic index, which seldom needs its division
_MISPREDICTED = 12  # additions, for a choice in a `while`, which seldom follows a pattern


def _lane_sizes(wide: Body) -> set[int]:
    sizes: set[int] = set()
    for statement in walk.statements(wide):
        exprs = [*walk.subexpressions(*walk.operands(statement)), walk.target(statement)]
        sizes.update(e.dtype.itemsize for e in exprs if e and e.wide and e.dtype.kind != "b")
    return sizes


def lane_count(wide: Body, target: VectorTarget) -> int:
    """As many lanes as fill a register with the body's widest type."""
    return target.vector_bytes // max({4, *_lane_sizes(wide)})


def possible_widths(wide: Body, target: VectorTarget) -> list[int]:
    """The legal numbers of lanes. Two narrow numbers are too few for any vector instruction."""
    most, least = lane_count(wide, target), 2 if _lane_sizes(wide) == {8} else 4
    return [width for width in (2, 4, 8, 16) if min(least, most) <= width <= most]


def _is_narrow_integer_work(body: Body) -> bool:
    """Whether it is like a sum of pixels, which the C++ compiler vectorises in 16-bit lanes."""
    accesses = (access for access in walk.accesses(body) if not isinstance(access, Atomic))
    widest = max((access.array.dtype.itemsize for access in accesses), default=4)
    if widest > 2 or cost(body) == math.inf or walk.contains(body, Check | Index):
        return False
    operands = (expr for statement in walk.statements(body) for expr in walk.operands(statement))
    is_widened = any(expr.op.name == "convert" for expr in walk.all_calls(body))
    has_floats = any(expr.dtype.kind == "f" for expr in walk.subexpressions(*operands))
    return (is_widened or widest == 1) and not has_floats


def vectorizing_pays(
    scalar: Body,
    wide: Body,
    width: int,
    target: VectorTarget,
    transposed: Collection[Statement] = (),
) -> bool:
    """The `transposed` accesses of `wide` are no gathers: see `transpose_rows`."""
    if _is_narrow_integer_work(scalar):
        return False
    vector_cost = _cost(wide, width, target, transposed)
    return vector_cost < 0.75 * width * _cost(scalar, width, target, ())


def _cost(body: Body, width: int, target: VectorTarget, transposed: Collection[Statement]) -> float:
    total = 0.0
    for statement, times in typical_counts(body):
        total += times * statement_cost(statement, width, target)
        total -= times * 1.5 * width * (statement in transposed)
        if isinstance(statement, Loop):
            choices = sum(isinstance(inner, If) and bool(inner.orelse) for inner in statement.body)
            total += times * typical_trips(statement) * choices * _MISPREDICTED
    return total


def statement_cost(statement: Statement, width: int, target: VectorTarget) -> float:
    total = 0.0
    if isinstance(statement, Load | Store):
        total += 2 * width if any(index.wide for index in statement.index) else 1
    elif isinstance(statement, Atomic):
        total += 3 * width if statement.operands[0].wide else 3
    for expr in walk.calls(statement):
        if expr.op.name == "splat":
            continue
        op, dtype = expr.op, expr.args[0].dtype
        has_routine = op.vector_routine and dtype.kind == "f"
        if not expr.wide and op.name == "remainder" and dtype is int64:
            total += _WRAPPED
        elif not expr.wide or (
            has_routine
            and target.vector_routine(
                op.vector_routine or "", len(expr.args), max(dtype.itemsize, 4)
            )
        ):
            total += op.cost
        elif dtype.kind in op.vector_kinds:
            # A core has one divider, however wide its registers are.
            total += op.cost * (width / 2 if op.cost >= 8 else 1)
        else:
            total += width * (op.cost + 2)
    return total
