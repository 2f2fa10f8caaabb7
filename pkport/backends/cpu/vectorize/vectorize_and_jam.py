"""Decides how the loop over items is vectorised, jammed and packed, and runs those passes.

The three are chosen together, because each changes what the others gain. A loop that can be
partitioned is vectorised away from its edges, and is neither jammed nor packed.
"""

from __future__ import annotations

import dataclasses
import math

from pkport.analysis.cost import has_loops, trip_count
from pkport.backends.cpu.loops import register_tiling
from pkport.backends.cpu.loops.partition_loops import hoist_partition_bounds, partition_loop
from pkport.backends.cpu.loops.register_tiling import RegisterTile
from pkport.backends.cpu.loops.unroll_and_jam import jam_items, jam_vectors
from pkport.backends.cpu.lowered_kernel import CpuLoop
from pkport.backends.cpu.memory.packing import Corners, Packable, pack_loads
from pkport.backends.cpu.memory.streaming import is_mere_copy, stream_vectors
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.vectorize.canonicalize import legalize_types
from pkport.backends.cpu.vectorize.cost_model import (
    is_bound_by_strides,
    lane_count,
    possible_widths,
    vectorizing_pays,
)
from pkport.backends.cpu.vectorize.moves.dense_columns import dense_columns
from pkport.backends.cpu.vectorize.moves.row_runs import accesses_in_runs
from pkport.backends.cpu.vectorize.moves.transpose_strips import accesses_in_strips
from pkport.backends.cpu.vectorize.partial.vectorize_partially import suits_inner_lanes
from pkport.backends.cpu.vectorize.private_lists import bound_temporaries, interleaved_lists
from pkport.backends.cpu.vectorize.vectorize_inner_loops import vectorize_inner_loops
from pkport.backends.cpu.vectorize.vectorize_items import (
    NotVectorizableError,
    VectorBody,
    is_too_long,
    mask_tail,
    vectorize_items,
)
from pkport.backends.scheduling.resolved import refuse
from pkport.dtypes import as_dtype
from pkport.ir import walk
from pkport.ir.build import call
from pkport.ir.nodes import Body, Expr, For, Index, Lanes, Pattern
from pkport.transforms.add_polls import add_polls
from pkport.transforms.version_loops import version_checked_loops

_SHORT_ITEM = 12  # statements


def vectorize_and_jam(scheduler: Scheduler, loop: CpuLoop) -> tuple[CpuLoop, RegisterTile | None]:
    """Chooses the schedule's `width`, `pack`, `unroll` and `jam`."""
    kernel, requested, item = scheduler.kernel, scheduler.requested, loop.item
    obstacle, corners = scheduler.obstacle(), Corners.of(kernel)
    loads = register_tiling.choose_packs(scheduler, item)
    if not loads and (partitioned := _vectorize_partitioned(scheduler, loop)):
        scheduler.choose(width=partitioned.width, unroll=requested.unroll or 1)
        return partitioned, None

    if loads:
        loop = dataclasses.replace(loop, for_lanes=item)
    loop = trial = _vectorize_if_legal(scheduler, loop, requested.width)
    if loads:
        # Packed loads are never gathers, which may change how many lanes fit and pay.
        packed, _ = pack_loads(kernel, item, loads, (1,) * len(kernel.indexes), corners)
        trial = _vectorize_if_legal(
            scheduler, CpuLoop(packed, packed, for_lanes=packed), requested.width
        )
        if requested.pack is None and not trial.wide:
            loads, trial = [], loop
        elif trial.wide and not loop.wide:
            loop = _vectorize_if_legal(scheduler, loop, trial.width)
    if requested.width not in (None, trial.width):
        widths = possible_widths(trial.wide.body, scheduler.target) if trial.wide else []
        why = trial.why_scalar or f"on this processor its types allow {[1, *widths]}"
        refuse(kernel, "width", requested.width, why)
    names = tuple(sorted({packable.load.array.name for packable in loads}))
    unroll = requested.unroll or _default_unroll(scheduler, trial)
    scheduler.choose(width=trial.width, pack=names, unroll=unroll)

    order = scheduler.schedule.order
    copies = dict(enumerate(requested.jam or ()))  # by axis
    if requested.jam is None and trial.wide and not obstacle:
        copies = register_tiling.default_jam(scheduler, trial.wide.body)
    elif requested.jam is None and not (obstacle or kernel.accumulator or requested.width):
        copies = register_tiling.default_scalar_jam(kernel, item, order[-1])
    scheduler.choose(jam=(jam := tuple(copies.get(axis, 1) for axis in sorted(order))))
    register_tiling.check_jam(scheduler, item, trial.wide.body if trial.wide else ())
    if kernel.accumulator:
        wide = loop.wide and jam_vectors(loop.wide, math.prod(jam), loop.width)
        return dataclasses.replace(loop, wide=wide), None
    if not loads and math.prod(jam) == 1:
        return loop, None
    if requested.tile is None:
        scheduler.choose(tile=register_tiling.tile_for_groups(scheduler.schedule))
    body = loop.for_lanes if trial.wide else item
    loop = dataclasses.replace(loop, fits_lanes=trial.fits_lanes)
    return loop, _register_tile(scheduler, body, trial, loads, corners)


def _vectorize_if_legal(scheduler: Scheduler, loop: CpuLoop, width: int | None) -> CpuLoop:
    if why := scheduler.obstacle(with_checks=True) or (
        "the schedule has none" if width == 1 else ""
    ):
        return dataclasses.replace(loop, why_scalar=why)
    return _vectorize(scheduler, loop, loop.for_lanes, width)


def _vectorize_partitioned(scheduler: Scheduler, loop: CpuLoop) -> CpuLoop | None:
    kernel, width = scheduler.kernel, scheduler.requested.width
    is_grouped = math.prod(scheduler.requested.jam or ()) > 1 or kernel.pattern is Pattern.SCAN
    if scheduler.obstacle(with_checks=True) or width == 1 or is_grouped:
        return None
    masks_are_slow = scheduler.target.vector_bytes < 64
    if body := partition_loop(kernel, loop.item, scheduler.inner_index, for_tests=masks_are_slow):
        loop = _vectorize(scheduler, loop, body, width)
    is_done = loop.wide and width in (None, loop.width)
    return dataclasses.replace(loop, has_edges=True) if is_done else None


def _vectorize(scheduler: Scheduler, loop: CpuLoop, body: Body, width: int | None) -> CpuLoop:
    """Makes `body` the loop's vector body, with `width` lanes if it can, or else the most."""
    kernel, target, index = scheduler.kernel, scheduler.target, scheduler.inner_index
    try:
        wide, fits = _vector_body(scheduler, body)
    except NotVectorizableError as error:
        return dataclasses.replace(loop, why_scalar=str(error))
    most = lane_count(wide.body, target)
    is_whole = body is loop.for_lanes
    per_vector = wide.body if is_whole else hoist_partition_bounds(kernel, wide, index)[1]
    if width is None and not _pays(scheduler, loop.item, per_vector, most):
        return dataclasses.replace(loop, why_scalar="they would be no faster")
    width = width if width and width in possible_widths(wide.body, target) else most
    size = target.vector_bytes // most
    chosen = dataclasses.replace(loop, wide=wide, width=width, lane_bytes=size, why_scalar="")
    return dataclasses.replace(chosen, fits_lanes=fits)


def _vector_body(scheduler: Scheduler, body: Body) -> tuple[VectorBody, Expr]:
    """Also returns the test of a launch's arguments under which it may run."""
    kernel, index = scheduler.kernel, scheduler.inner_index
    if is_too_long(body):
        raise NotVectorizableError("the body is very long")
    if walk.contains(body, Lanes):
        raise NotVectorizableError("an inner loop has them")
    body, fits = bound_temporaries(kernel, body)
    body = legalize_types(kernel, body, index, scheduler.target)
    return vectorize_items(body, index, kernel.totals, with_own_lists=True), fits


def _pays(scheduler: Scheduler, item: Body, wide: Body, width: int) -> bool:
    kernel, target = scheduler.kernel, scheduler.target
    # Gathers gain nothing, but only whole vectors can be streamed.
    if len(kernel.indexes) > 1 and kernel.pattern is Pattern.FOR and not has_loops(item):
        if is_mere_copy(wide) and scheduler.requested.stream != "never":
            if stream_vectors(kernel, wide, width)[1]:
                return True
    has_partial_sums = any(
        loop.suits_lanes and trip_count(loop) < math.inf and interleaved_lists(wide)
        for loop in walk.of_kind(item, For)
    )
    if has_partial_sums or suits_inner_lanes(kernel, item, target):
        return False
    scalar = vectorize_inner_loops(kernel, item, target)
    transposed = accesses_in_runs(kernel, wide) | accesses_in_strips(kernel, wide, width)
    transposed |= dense_columns(kernel, wide, target)
    if kernel.pattern is Pattern.FOR and is_mere_copy(wide):
        if is_bound_by_strides(wide, transposed):
            return False
    return vectorizing_pays(scalar, wide, width, target, transposed)


def _default_unroll(scheduler: Scheduler, loop: CpuLoop) -> int:
    """A compiler neither vectorises nor unrolls a loop with a check, however short its body."""
    kernel, item = scheduler.kernel, loop.item
    is_plain = kernel.pattern is Pattern.FOR and not (loop.wide or kernel.team)
    is_short = walk.length(item) <= _SHORT_ITEM and not has_loops(item)
    return 4 if scheduler.guarded and is_plain and is_short and walk.contains(item, Index) else 1


def _register_tile(
    scheduler: Scheduler, item: Body, trial: CpuLoop, loads: list[Packable], corners: Corners
) -> RegisterTile:
    """The body for a whole group of items. It is vectorised if `trial` is, and as widely."""
    kernel, schedule = scheduler.kernel, scheduler.schedule
    *outer, inner = schedule.order
    body, packs = pack_loads(kernel, item, loads, schedule.group, corners)
    is_masked = False
    if trial.wide:
        body = _vector_body(scheduler, body)[0].body
        if is_masked := register_tiling.masks_pay(body, schedule, scheduler.target):
            left = call("subtract", corners.end[inner], kernel.indexes[inner])
            body = mask_tail(body, left, as_dtype(f"i{trial.lane_bytes}"))
        body = jam_vectors(VectorBody(body, ()), schedule.jam[inner], trial.width).body
    for axis in reversed(outer if trial.wide else schedule.order):
        body = jam_items(body, kernel.indexes[axis], schedule.jam[axis], overlap=kernel.overlap)
    if not trial.wide:
        body = version_checked_loops(body, ())
    packs = tuple(dataclasses.replace(pack, copy=add_polls(pack.copy)) for pack in packs)
    return RegisterTile(body, trial.width, trial.lane_bytes, packs, corners, is_masked)
