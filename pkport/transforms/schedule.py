"""How a kernel's items are arranged, and the rule that picks an arrangement."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pkport.ir import walk
from pkport.ir.analysis import cost, divergence, trip_count
from pkport.ir.nodes import Body, Call, Check, For, Index, Kernel, Load, Loop, Statement, Store

LOGICAL_LANES = 16  # a reduction's partial sums in one tile, whatever the vector width
_CROSSED_TILE = 32
_TYPICAL_TRIPS = 32


@dataclass(frozen=True)
class Target:
    """What the transforms and the printer need to know of a CPU."""

    vector_bytes: int
    vector_routine: Callable[[str, int, int], str | None]  # from (name, arity, itemsize)


@dataclass(frozen=True)
class Schedule:
    order: tuple[int, ...]  # the range's axes, outermost first
    tile: tuple[int, ...]  # a tile's least extent along each axis
    width: int = 1  # items of the innermost axis that run together in SIMD lanes


def default_schedule(kernel: Kernel, *, in_order: bool) -> Schedule:
    """Put innermost the axis that walks through memory. If two do, tile them both."""
    axes = tuple(range(len(kernel.indexes)))
    if in_order or len(axes) == 1:
        return Schedule(axes, (1,) * len(axes))
    votes: Counter[int] = Counter()
    for axis, index in enumerate(kernel.indexes):
        found = divergence(kernel.body, [index])
        for access in walk.statements(kernel.body):
            if isinstance(access, Load | Store) and access.array.unit_axis is not None:
                along = access.array.unit_axis
                # A rank-1 array is small beside the range, so it stays in the cache either way.
                if found.varies(access.index[along]) and access.array.rank > 1:
                    votes[axis] += 3 if isinstance(access, Store) else 2
    order = tuple(sorted(axes, key=lambda axis: votes[axis]))
    crossed = order[-2:] if votes[order[-2]] else ()
    return Schedule(order, tuple(_CROSSED_TILE if axis in crossed else 1 for axis in axes))


def lane_count(wide: Body, target: Target) -> int:
    """As many as fill a register with the widest type."""
    sizes = [4]
    for statement in walk.statements(wide):
        exprs = [*walk.subexpressions(*walk.operands(statement)), walk.target(statement)]
        sizes += (expr.dtype.itemsize for expr in exprs if expr and expr.wide)
    return target.vector_bytes // max(sizes)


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
        and is_widened
        and all(each.dtype.kind != "f" for each in exprs)
    )


def lanes_pay(scalar: Body, wide: Body, width: int, target: Target) -> bool:
    if _is_narrow_integer_work(scalar):
        return False
    return _cost(wide, width, target) < 0.75 * width * _cost(scalar, width, target)


def _cost(body: Body, width: int, target: Target) -> float:
    total = 0.0
    for statement in body:
        total += _own_cost(statement, width, target)
        trips = trip_count(statement) if isinstance(statement, For) else _TYPICAL_TRIPS
        passes = min(trips, _TYPICAL_TRIPS) if isinstance(statement, For | Loop) else 1
        total += passes * sum(_cost(inner, width, target) for inner in walk.bodies(statement))
    return total


def _own_cost(statement: Statement, width: int, target: Target) -> float:
    total = 0.0
    if isinstance(statement, Load | Store):
        total += 2 * width if any(index.wide for index in statement.index) else 1
    for expr in walk.subexpressions(*walk.operands(statement)):
        if not isinstance(expr, Call) or expr.op.name == "splat":
            continue
        op, dtype = expr.op, expr.args[0].dtype
        has_routine = op.vector_routine and dtype.kind == "f"
        if not expr.wide or (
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
