"""Fills vectors where a range's last axis is short, best by running two axes as one.

    for i in range(n):                ->      for k in range(3 * n):
        for k in range(3):                        x[0, k] += dt * v[0, k]
            x[i, k] += dt * v[i, k]

That needs no other code: a tile lengthens its first row, if its arrays' rows lie end to end.
"""

from __future__ import annotations

from pkport.analysis.affine import Algebra
from pkport.analysis.variables import closed_forms
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.scheduling.resolved import ResolvedSchedule
from pkport.ir import walk
from pkport.ir.nodes import Array, Body, Kernel, Load, Pattern, Store

_LONGEST_ROW = 4


def collapsible_strides(
    kernel: Kernel, body: Body, schedule: ResolvedSchedule
) -> list[tuple[Array, int]]:
    """The strides that must equal a row's length, by array and axis. Empty if none would do."""
    if len(schedule.order) < 2 or kernel.pattern is not Pattern.FOR:
        return []
    if schedule.shares_rows or any(schedule.split):
        return []
    counters = [kernel.indexes[axis] for axis in schedule.order[-2:]]
    forms, algebra = closed_forms(kernel, body), Algebra()
    strides: dict[tuple[Array, int], None] = {}
    for statement in walk.statements(body):
        if walk.target(statement) in forms:
            continue
        closed = walk.substitute_operands(statement, forms)
        if walk.reads(closed).isdisjoint(counters):
            continue
        if not isinstance(closed, Load | Store) or closed.array.is_packed:
            return []
        if isinstance(closed, Store) and not walk.variables(closed.value).isdisjoint(counters):
            return []
        moves = [[algebra.of(k).stride(algebra.of(by)) for by in counters] for k in closed.index]
        along = closed.array.unit_axis
        if along is None or moves[along] != [0, 1] or [1, 0] not in moves:
            return []
        if moves.count([0, 0]) != len(moves) - 2:
            return []
        strides[closed.array, moves.index([1, 0])] = None
    return [*strides]


def keep_lanes_off_short_axis(scheduler: Scheduler, body: Body) -> None:
    """Swaps the two innermost axes, if the last goes along short rows and cannot be collapsed."""
    kernel, schedule, requested = scheduler.kernel, scheduler.schedule, scheduler.requested
    if len(schedule.order) < 2 or kernel.pattern is not Pattern.FOR or scheduler.obstacle():
        return
    if requested.order is not None or requested.tile is not None:
        return
    *outer, long, short = schedule.order
    lengths = [
        row[-1]
        for store in walk.of_kind(body, Store)
        if (row := dict(kernel.dense_rows).get(store.array))
        and store.index[-1] is kernel.indexes[short]
    ]
    if lengths and max(lengths) <= _LONGEST_ROW and not collapsible_strides(kernel, body, schedule):
        tile = tuple(max(lengths) * (axis == short) for axis in sorted(schedule.order))
        scheduler.choose(order=(*outer, short, long), tile=tile)
