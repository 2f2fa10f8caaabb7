"""The GPU's passes, in order: from a kernel to what each thread of a GPU will run."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from pkport.analysis.accesses import Access
from pkport.analysis.cost import cost, has_loops, item_nanoseconds
from pkport.analysis.effects import written_arrays
from pkport.analysis.guard import GuardBuilder, GuardOp
from pkport.analysis.symbolic import summarise
from pkport.backends.gpu.batch_iterations import batch_iterations
from pkport.backends.gpu.hoist_loads import (
    SHORT_BODY,
    EarlyLoads,
    VectorAccess,
    contiguous_accesses,
    hoist_loads,
    vectorize_accesses,
)
from pkport.backends.gpu.resolve_schedule import (
    GpuSchedule,
    GpuTarget,
    LaunchShape,
    is_grid,
    resolve_schedule,
)
from pkport.backends.gpu.shared_bins import SharedBins, use_shared_bins
from pkport.backends.gpu.teams import GpuTeam, lower_team
from pkport.backends.lowered_kernel import ItemLoop, LoweredKernel
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, const
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Array, Body, Extent, For, Kernel, Loop, Poll, Statement, Store, Var
from pkport.ir.schedule import Schedule
from pkport.transforms.add_polls import add_polls
from pkport.transforms.hoist_index_checks import hoist_index_checks
from pkport.transforms.prepare import prepare
from pkport.transforms.races.remedies import USUAL, Caution
from pkport.transforms.version_loops import version_checked_loops

_TRIPS_A_POLL = 4
WarpPass = Callable[[Kernel, Body, GpuSchedule], Body]


@dataclass(frozen=True)
class GpuLoop(ItemLoop):
    items: int  # how many a thread runs
    packs: tuple[VectorAccess, ...]
    early: EarlyLoads
    bins: SharedBins | None
    team: GpuTeam | None


@dataclass(frozen=True, kw_only=True)
class LoweredGpuKernel(LoweredKernel):
    """A thread's items come in rounds, each of `schedule.width` neighbouring items."""

    run: GpuLoop
    sum: GpuLoop | None
    shape: LaunchShape
    target: GpuTarget

    @property
    def rounds(self) -> int:
        return max(self.shape.items // self.schedule.width, 1)

    @functools.cached_property
    def written(self) -> Collection[Array]:
        return written_arrays(self.kernel.body + self.kernel.finish)

    @functools.cached_property
    def overwritten(self) -> dict[Array, tuple[int, ...]]:
        """Arrays that every item writes its own element of, before anything reads them.

        For each of the array's axes, the result gives the axis of the range that indexes it.
        """
        summary, overwritten = summarise(self.kernel), {}
        for array, accesses in summary.by_array().items():
            if all(isinstance(access.statement, Store) for access in accesses):
                for access in accesses:
                    axes = tuple(axis for axis in summary.item_axes(access) if axis is not None)
                    if not access.conditions and len(set(axes)) == array.rank:
                        overwritten[array] = axes
        return overwritten

    def _grouping(self, loop: ItemLoop) -> str:
        return f"{self.run.items} a thread"


@deep_trees()
def lower_for_gpu(
    kernel: Kernel,
    target: GpuTarget,
    *,
    guarded: bool = True,
    caution: Caution = USUAL,
    requested: Schedule | None = None,
    warp_pass: WarpPass | None = None,
) -> LoweredGpuKernel:
    """Without `guarded`, every index is checked where it is used: the code for a failed guard.

    That code has the same width and shape, so that it adds up in the same order. A `warp_pass`
    is a back end's own, and may add statements that only its printer knows.
    """
    kernel, sum_body, in_order, races = prepare(
        kernel, in_order=False, on_gpu=True, caution=caution
    )
    guard = GuardBuilder(kernel)
    body = hoist_index_checks(kernel, kernel.body, guard)
    hoisted_sum = sum_body and hoist_index_checks(kernel, sum_body, guard)
    choices = resolve_schedule(kernel, body, target, requested or Schedule(), in_order=in_order)
    # A vector is read before the item's own checks, which may be what keeps its index in range.
    for array in choices.contiguous:
        extent = guard.argument(Extent(array, 0))
        guard.combine(GuardOp.WITHIN, guard.leaf(GuardOp.AXIS, 0), extent)

    body, sum_body = (body, hoisted_sum) if guarded else (kernel.body, sum_body)
    as_vectors = choices.contiguous if guarded and choices.schedule.width > 1 else {}
    run, summing = _lower_loop(kernel, body, choices, as_vectors, warp_pass), None
    if sum_body is not None:
        # A scan's two loops share what a thread has loaded.
        loaded = {pack.array for pack in run.packs if pack.is_read}
        in_sum = contiguous_accesses(kernel, sum_body) if loaded else {}
        as_vectors = {array: in_sum[array] for array in in_sum if array in loaded}
        summing = _lower_loop(kernel, sum_body, choices, as_vectors)
    return LoweredGpuKernel(
        kernel=kernel,
        schedule=choices.schedule,
        in_order=in_order,
        run=run,
        sum=summing,
        guard=guard.instructions(),
        item_nanoseconds=item_nanoseconds(kernel.body),
        shape=choices.shape,
        target=target,
        races=races,
    )


def _lower_loop(
    kernel: Kernel,
    item: Body,
    choices: GpuSchedule,
    as_vectors: dict[Array, list[Access]],
    warp_pass: WarpPass | None = None,
) -> GpuLoop:
    body = warp_pass(kernel, item, choices) if warp_pass else item
    body, packs = vectorize_accesses(body, as_vectors)
    body, early = hoist_loads(kernel, body) if is_grid(kernel) else (body, EarlyLoads())
    body, bins = use_shared_bins(body, choices.bins) if choices.bins else (body, None)
    body, team = lower_team(kernel, body, choices.target) if kernel.team else (body, None)
    body = version_checked_loops(body, kernel.totals)
    if kernel.team:
        body = add_polls(body)
    else:
        body = batch_iterations(kernel, add_polls(body), choices.shape.passes)
        body = walk.rewrite_kind(body, Loop, _poll_less_often)
    width = choices.schedule.width
    items = max(choices.shape.items // width, 1) * width
    return GpuLoop(item, body, items, packs, early, bins, team)


def _poll_less_often(loop: Loop) -> Iterable[Statement]:
    """A poll is a branch at which a warp regroups, which costs as much as a short iteration."""
    match loop:
        case Loop((Poll(), *rest)) if not has_loops(body := tuple(rest)):
            if cost(body) <= SHORT_BODY:
                count = const(_TRIPS_A_POLL)
                batch = For(Var("step", int64), const(0), count, ONE, body)
                return [dataclasses.replace(loop, body=(Poll(count), batch))]
    return [loop]
