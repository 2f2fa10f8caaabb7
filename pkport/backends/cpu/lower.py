"""The CPU's passes, in order: from a kernel to the loops that a CPU will run.

The core cuts the range into tiles. Generated code runs a tile's whole groups of items, jammed and
packed, and hands what is left to the plain loops.
"""

from __future__ import annotations

import dataclasses
import math

from pkport.analysis.cost import has_loops, item_nanoseconds
from pkport.analysis.guard import GuardBuilder
from pkport.analysis.races import Remedy
from pkport.backends.cpu.loops.carry_best_element import carry_best_elements
from pkport.backends.cpu.loops.collapse_axes import keep_lanes_off_short_axis
from pkport.backends.cpu.loops.count_bits import replace_bit_counts
from pkport.backends.cpu.loops.eliminate_redundancy import (
    eliminate_redundancy,
    promote_to_registers,
)
from pkport.backends.cpu.loops.narrow_sums import narrow_sums
from pkport.backends.cpu.loops.partition_loops import hoist_partition_bounds
from pkport.backends.cpu.loops.reduce_along_rows import reduce_along_rows
from pkport.backends.cpu.lowered_kernel import CpuLoop, LoweredCpuKernel
from pkport.backends.cpu.memory.pipeline_writes import pipeline_writes
from pkport.backends.cpu.memory.privatize_atomics import privatize_atomics, version_atomic_loops
from pkport.backends.cpu.memory.streaming import stream_memory
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.teams.lower_teams import lower_team
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.canonicalize import reshape_loops
from pkport.backends.cpu.vectorize.moves.dense_columns import move_dense_columns
from pkport.backends.cpu.vectorize.moves.gathers import unmask_rows
from pkport.backends.cpu.vectorize.moves.transpose_rows import transpose_rows
from pkport.backends.cpu.vectorize.moves.transpose_strips import transpose_strips
from pkport.backends.cpu.vectorize.newton_sqrt import use_newton_sqrt
from pkport.backends.cpu.vectorize.partial.vectorize_partially import vectorize_partially
from pkport.backends.cpu.vectorize.private_lists import flatten_lists
from pkport.backends.cpu.vectorize.vectorize_and_jam import vectorize_and_jam
from pkport.backends.cpu.vectorize.vectorize_inner_loops import vectorize_inner_loops
from pkport.ir import walk
from pkport.ir.build import TRUE
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Body, For, Kernel, Var
from pkport.ir.schedule import Schedule
from pkport.transforms.add_polls import add_polls
from pkport.transforms.forward_stores import forward_stores
from pkport.transforms.hoist_index_checks import hoist_index_checks
from pkport.transforms.prepare import prepare
from pkport.transforms.private_bins import Ownable
from pkport.transforms.races.remedies import USUAL, Caution, RacePlan
from pkport.transforms.version_loops import version_checked_loops


@deep_trees()
def lower_for_cpu(
    kernel: Kernel,
    target: VectorTarget,
    *,
    in_order: bool,
    guarded: bool = True,
    caution: Caution = USUAL,
    requested: Schedule | None = None,
) -> LoweredCpuKernel:
    """Without `guarded`, every index is checked where it is used: the code for a failed guard."""
    kernel, sum_body, in_order, races = prepare(
        kernel, in_order=in_order, on_gpu=False, caution=caution
    )
    scheduler = Scheduler(kernel, target, requested or Schedule(), in_order, guarded)
    guard = GuardBuilder(kernel)

    body, ownable = privatize_atomics(scheduler)
    run, summing = _optimize_scalar(scheduler, body, guard, races), None
    if sum_body is None:
        run, group = vectorize_and_jam(scheduler, run)
    else:  # a parallel scan, of which only the first loop can be vectorised
        run = dataclasses.replace(run, why_scalar="it carries a running total")
        summing = _optimize_scalar(scheduler, sum_body, guard, races)
        summing, group = vectorize_and_jam(scheduler, summing)
    run = stream_memory(scheduler, run, is_scan=bool(summing), is_grouped=bool(group))
    if group:
        group = dataclasses.replace(group, body=_finish_body(scheduler, group.body, group.width))
    return LoweredCpuKernel(
        kernel=kernel,
        schedule=scheduler.schedule,
        in_order=in_order,
        run=_finish_loop(scheduler, run, ownable),
        sum=summing and _finish_loop(scheduler, summing, ownable),
        guard=guard.instructions(),
        item_nanoseconds=math.inf if kernel.team else item_nanoseconds(kernel.body),
        group=group,
        ownable=ownable,
        races=races,
    )


def _optimize_scalar(
    scheduler: Scheduler, body: Body, guard: GuardBuilder, races: RacePlan | None
) -> CpuLoop:
    """The passes that come before the items are vectorised."""
    kernel = scheduler.kernel
    if scheduler.guarded:
        body = hoist_index_checks(kernel, body, guard)
    body = replace_bit_counts(body, kernel.totals)
    body = carry_best_elements(kernel, body)
    body = reduce_along_rows(scheduler, body)
    keep_lanes_off_short_axis(scheduler, body)
    reshaped = body if scheduler.obstacle() else reshape_loops(kernel, body, scheduler.inner_index)
    for_lanes = () if reshaped is body else _optimize_accesses(kernel, reshaped)
    body = _optimize_accesses(kernel, body)
    if kernel.team:
        body = lower_team(scheduler, body, races.arrays(Remedy.NO_LANES) if races else [])
    scalar = version_checked_loops(body, kernel.totals, prefetch=True)
    return CpuLoop(body, scalar, for_lanes=for_lanes or body)


def _optimize_accesses(kernel: Kernel, body: Body) -> Body:
    body = eliminate_redundancy(kernel, body)
    body = forward_stores(kernel, body)
    return promote_to_registers(kernel, body)


def _finish_loop(scheduler: Scheduler, loop: CpuLoop, ownable: tuple[Ownable, ...]) -> CpuLoop:
    """The passes that come after the items are vectorised, or have turned out not to be."""
    kernel, item, scalar, wide = scheduler.kernel, loop.item, loop.scalar, loop.wide
    if wide:
        body = wide.body
        if loop.has_edges:
            stretch, body = hoist_partition_bounds(kernel, wide, scheduler.inner_index)
            loop = dataclasses.replace(loop, stretch=stretch)
        binned = {entry.array for entry in ownable if entry.bins}
        body, late = pipeline_writes(body, binned, overlap=kernel.overlap)
        wide = dataclasses.replace(
            wide, body=_finish_body(scheduler, body, loop.width, wide.totals)
        )
        loop = dataclasses.replace(loop, wide=wide, late=late)
    if wide and loop.fits_lanes == TRUE:
        scalar = add_polls(scalar)  # what a vector leaves over is not worth the time to unroll
    else:
        if scheduler.guarded and not kernel.team:
            item = vectorize_inner_loops(kernel, item, scheduler.target)
        if scheduler.guarded:
            item = narrow_sums(item, kernel.totals)
            item = vectorize_partially(kernel, item, scheduler.target)
        if item is not loop.item:
            scalar = version_checked_loops(item, kernel.totals, prefetch=True)
        scalar = _finish_body(scheduler, scalar)
    return dataclasses.replace(loop, item=_unroll(item, scheduler.schedule.unroll), scalar=scalar)


def _finish_body(
    scheduler: Scheduler, body: Body, width: int = 1, keep: tuple[Var, ...] = ()
) -> Body:
    if width == 1:
        body = version_atomic_loops(body, scheduler.kernel.totals)
    else:
        body = flatten_lists(body, scheduler.schedule.group[scheduler.schedule.order[-1]])
        body = transpose_rows(scheduler.kernel, unmask_rows(scheduler.kernel, body), width)
        body = transpose_strips(scheduler.kernel, body, keep, width)
        body = move_dense_columns(scheduler.kernel, body, width, scheduler.target)
        if scheduler.target.has_slow_roots:
            body = use_newton_sqrt(body, width)
    return _unroll(add_polls(body), scheduler.schedule.unroll)


def _unroll(body: Body, factor: int) -> Body:
    """Marks the innermost loops for the C++ compiler to unroll."""

    def mark(loop: For) -> list[For]:
        return [loop if has_loops(loop.body) else dataclasses.replace(loop, unroll=factor)]

    return walk.rewrite_kind(body, For, mark) if factor > 1 else body
