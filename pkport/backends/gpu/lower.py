"""From a kernel to what each thread of a GPU will run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from pkport.analysis.cost import cost, has_loops, item_nanoseconds
from pkport.analysis.guard import GuardBuilder, GuardOp
from pkport.analysis.symbolic import summarise
from pkport.backends.gpu import resolve_schedule
from pkport.backends.gpu.hoist_loads import (
    SHORT_BODY,
    EarlyLoads,
    Pack,
    packable,
    with_early_loads,
    with_packs,
    with_passes_in_groups,
)
from pkport.backends.gpu.launch_shape import LaunchShape, default_shape
from pkport.backends.gpu.shared_bins import SharedBins, with_shared_bins
from pkport.backends.gpu.teams import GpuTeam, lower_team
from pkport.backends.lowered_kernel import ItemLoop, LoweredKernel
from pkport.backends.scheduling.resolved import default_schedule
from pkport.dtypes import int64
from pkport.ir import layout, walk
from pkport.ir.build import ONE, const
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import (
    Array,
    Atomic,
    Body,
    For,
    Kernel,
    Loop,
    Pattern,
    Poll,
    Statement,
    Store,
    Var,
)
from pkport.ir.schedule import Schedule
from pkport.transforms.hoist_index_checks import hoist_index_checks
from pkport.transforms.inner_loops import add_polls, check_before_loops
from pkport.transforms.prepare import prepare
from pkport.transforms.private_bins import Bins, private_bins
from pkport.transforms.races.remedies import USUAL, Caution
from pkport.transforms.simplify import simplify

_WIDEST_ACCESS = 16  # bytes
_MOST_PACKED = 8  # items a thread; each is another copy of the body
_PASSES_A_POLL = 4


@dataclass(frozen=True)
class GpuLoop(ItemLoop):
    items: int = 1
    packs: tuple[Pack, ...] = ()
    early: EarlyLoads = dataclasses.field(default_factory=EarlyLoads)
    bins: SharedBins | None = None
    team: GpuTeam | None = None


@dataclass(frozen=True, kw_only=True)
class LoweredGpuKernel(LoweredKernel):
    """A thread's items come in rounds, each of as many neighbours as the schedule's width."""

    run: GpuLoop
    sum: GpuLoop | None
    shape: LaunchShape

    @property
    def rounds(self) -> int:
        return max(self.shape.items // self.schedule.width, 1)

    def _grouping(self, loop: ItemLoop) -> str:
        return f"{self.run.items} a thread"


@deep_trees()
def lower_for_gpu(
    kernel: Kernel,
    *,
    guarded: bool = True,
    caution: Caution = USUAL,
    requested: Schedule | None = None,
) -> LoweredGpuKernel:
    """The checked code keeps the width and the shape, so that it adds up in the same order."""
    kernel, first, in_order, races = prepare(kernel, in_order=False, on_gpu=True, caution=caution)
    keep, keeps_order = kernel.totals, bool(kernel.accumulator and kernel.accumulator.keeps_order)
    is_scan = kernel.pattern is Pattern.SCAN
    is_grid = not (is_scan or keeps_order or kernel.team)
    # Neighbouring threads should read neighbouring elements, in a reduction too.
    schedule = default_schedule(kernel, in_order=is_scan or keeps_order)
    requested = requested or Schedule()
    schedule = resolve_schedule.ordered(kernel, schedule, requested)
    guard = GuardBuilder()
    hoisted = [
        simplify(hoist_index_checks(kernel, body, guard), keep)
        for body in (kernel.body, first or ())
    ]
    bins = private_bins(kernel) if is_grid else []
    is_short = _is_short(hoisted[0], bins)
    may_pack = is_short and not (in_order or keeps_order or kernel.team)
    to_pack = packable(kernel, hoisted[0]) if may_pack else []
    width = min(
        _WIDEST_ACCESS // max((a.dtype.itemsize for a in to_pack), default=16), _MOST_PACKED
    )
    width = resolve_schedule.neighbours(kernel, width, requested)
    streams = is_grid and is_short and bool(with_early_loads(kernel, hoisted[0])[1].values)
    shape = default_shape(
        kernel, hoisted[0], schedule, width=width, streams=streams, has_bins=bool(bins)
    )
    shape = resolve_schedule.shaped(kernel, shape, width, requested, in_order=in_order)
    bins = [] if requested.bins == "never" else bins
    items = max(shape.items // width, 1) * width

    # A pack is read before the item's own checks, which may be what keeps its index in range.
    offsets = layout.word_offsets(kernel)
    for array in to_pack:
        extent = guard.leaf(GuardOp.ARGUMENT, layout.extent_word(offsets[array], 0))
        guard.combine(GuardOp.WITHIN, guard.leaf(GuardOp.AXIS, 0), extent)

    def thread_loop(item: Body, allowed: list[Array]) -> GpuLoop:
        body, packs = with_packs(kernel, item, [a for a in packable(kernel, item) if a in allowed])
        body, early = with_early_loads(kernel, body) if is_grid else (body, EarlyLoads())
        body, shared = with_shared_bins(body, bins) if bins else (body, None)
        body, team = lower_team(kernel, body) if kernel.team else (body, None)
        body = check_before_loops(body, keep)
        if kernel.team:
            body = add_polls(body)
        else:
            body = add_polls(with_passes_in_groups(kernel, body, shape.passes))
            body = walk.rewrite(body, _with_fewer_polls)
        return GpuLoop(item, body, items=items, packs=packs, early=early, bins=shared, team=team)

    bodies = hoisted if guarded else (kernel.body, first or ())
    run = thread_loop(bodies[0], to_pack if guarded and width > 1 else [])
    # A scan's two passes share what a thread has loaded.
    loaded = [pack.array for pack in run.packs if pack.is_read]
    return LoweredGpuKernel(
        kernel=kernel,
        schedule=dataclasses.replace(schedule, width=width),
        in_order=in_order,
        run=run,
        sum=None if first is None else thread_loop(bodies[1], loaded),
        guard=guard.steps(),
        item_nanoseconds=item_nanoseconds(kernel.body),
        shape=shape,
        races=races,
    )


def _is_short(body: Body, bins: list[Bins]) -> bool:
    """An update of a private bin costs next to nothing."""
    binned = {each.array for each in bins}
    rest = walk.rewrite(body, lambda e: [] if isinstance(e, Atomic) and e.array in binned else [e])
    return cost(rest) <= SHORT_BODY


def _with_fewer_polls(loop: Statement) -> Iterable[Statement]:
    """A poll is a branch at which a warp regroups, which costs as much as a short pass."""
    match loop:
        case Loop((Poll(), *rest)) if not has_loops(body := tuple(rest)):
            if cost(body) <= SHORT_BODY:
                count = const(_PASSES_A_POLL)
                passes = For(Var("step", int64), const(0), count, ONE, body)
                return [dataclasses.replace(loop, body=(Poll(count), passes))]
    return [loop]


def overwritten_axes(kernel: Kernel) -> dict[Array, tuple[int, ...]]:
    """Arrays that every item writes its own element of, before anything reads them.

    For each of the array's axes, the result gives the axis of the range that indexes it.
    """
    summary, overwritten = summarise(kernel), {}
    for array, accesses in summary.by_array().items():
        if all(isinstance(access.statement, Store) for access in accesses):
            for access in accesses:
                axes = tuple(axis for axis in summary.item_axes(access) if axis is not None)
                if not access.conditions and len(set(axes)) == array.rank:
                    overwritten[array] = axes
    return overwritten
