"""Vectorises the loop in which an item of a reduction sweeps several rows, as for a residual.

The launch's accumulator may add in any fixed order, so lanes can lie along the rows. Lanes across
items would have to transpose every one of them.

    for j in range(n):               ->      for j in range(0, n, 8):
        acc += a[i, j] * b[i, j]                 sums[0:8] += a[i, j:j + 8] * b[i, j:j + 8]
                                             acc += sum(sums)
"""

from __future__ import annotations

from pkport.analysis.cost import is_innermost_unit_loop, trip_count
from pkport.analysis.privatization import private_variables
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import closed_forms, count_readers, temporaries
from pkport.backends.cpu.loops.interleave_sums import interleave_sums, vectorize_with_sums
from pkport.backends.cpu.loops.loop_indexes import LoopIndexes
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.vectorize.vectorize_inner_loops import is_independent
from pkport.backends.cpu.vectorize.vectorize_items import is_too_long
from pkport.ir import walk
from pkport.ir.nodes import Body, For, Pattern

_FEWEST_ROWS = 2
_FEWEST_TRIPS = 32


def reduce_along_rows(scheduler: Scheduler, body: Body) -> Body:
    """The choice decides the rounding, so neither the processor nor the schedule enters it."""
    kernel, total = scheduler.kernel, scheduler.kernel.accumulator
    if kernel.pattern is not Pattern.REDUCE or scheduler.obstacle() or kernel.overlap:
        return body
    if not total or total.is_free or total.mantissas or is_too_long(body):
        return body
    local, forms = temporaries(body, kernel.totals), closed_forms(kernel, body)
    readers, by_item = count_readers(body), divergence(body, kernel.indexes)

    def change(loop: For) -> Body:
        if not is_innermost_unit_loop(loop) or trip_count(loop) < _FEWEST_TRIPS:
            return (loop,)
        if walk.exits(loop.body) or walk.assigned(loop.body).isdisjoint(kernel.totals):
            return (loop,)
        indexes = LoopIndexes(loop, local)
        moving = [e for e in walk.accesses(loop.body) if set(indexes.strides(e) or [None]) != {0}]
        rows = [e for e in moving if e.array.rank > 1 and by_item.varies(*e.index[:-1])]
        private = {*local, *kernel.totals, *private_variables(loop, readers)}
        if (
            len(rows) < _FEWEST_ROWS
            or any(indexes.moving_axis(e) != (e.array.unit_axis or 0) for e in moving)
            or not (loop.target in local and is_independent(loop, private, forms))
        ):
            return (loop,)
        return interleave_sums(
            loop, [total], vectorize_with_sums(scheduler.kernel, loop, [total], scheduler.target)
        )

    changed = walk.rewrite_kind(body, For, change)
    return body if walk.length(changed) == walk.length(body) else changed
