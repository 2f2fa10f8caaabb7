"""Runs the transforms in order, from a kernel to the loops that a CPU will run.

A schedule is settled here field by field: each comes from the user's `Schedule` or from a rule, and
is refused at that point if it is illegal. The core cuts the tiles. Generated code runs a tile's
whole groups, jammed and packed, and hands what is left to the plain loops.
"""

from __future__ import annotations

import dataclasses
import math

from pkport.analysis.cost import HEAVY_ITEM, cost, has_loops, item_nanoseconds
from pkport.analysis.guard import GuardBuilder
from pkport.analysis.races import Remedy
from pkport.backends.cpu.loops import partition_loops, register_tiling
from pkport.backends.cpu.loops.eliminate_redundancy import keep_in_registers, remove_repeats
from pkport.backends.cpu.loops.partition_bounds import stretch_of
from pkport.backends.cpu.loops.teams import lower_team
from pkport.backends.cpu.loops.unroll_and_jam import jam_items, jam_vectors
from pkport.backends.cpu.lowered_kernel import CpuLoop, LoweredCpuKernel
from pkport.backends.cpu.memory import streaming
from pkport.backends.cpu.memory.packing import Corners, Packable, with_packs
from pkport.backends.cpu.memory.pipeline_atomics import with_late_updates
from pkport.backends.cpu.memory.version_atomic_loops import with_own_loops
from pkport.backends.cpu.resolve_schedule import arrange_loops
from pkport.backends.cpu.vectorize.cost_model import lane_count, lanes_pay, possible_widths
from pkport.backends.cpu.vectorize.newton_sqrt import relieve_divider
from pkport.backends.cpu.vectorize.vectorize_inner_loops import passes_in_lanes
from pkport.backends.cpu.vectorize.vectorize_items import (
    NoLanesError,
    WideBody,
    first_lanes_only,
    run_in_lanes,
)
from pkport.backends.vector_target import VectorTarget
from pkport.dtypes import as_dtype, bool_
from pkport.errors import ScheduleError
from pkport.ir import walk
from pkport.ir.build import call
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Atomic, Body, Index, Kernel, Pattern, Statement, Var
from pkport.ir.schedule import Schedule, When
from pkport.transforms.hoist_index_checks import hoist_index_checks
from pkport.transforms.inner_loops import add_polls, check_before_loops, unrolled
from pkport.transforms.prepare import PreparedKernel, prepare
from pkport.transforms.private_bins import Ownable, implied_atomics, private_bins
from pkport.transforms.races.remedies import USUAL, Caution
from pkport.transforms.simplify import simplify

_SHORT_ITEM = 12  # statements
_MOST_BINS = 32  # arrays; the core has a bit for each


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
    start = prepare(kernel, in_order=in_order, on_gpu=False, caution=caution)
    return _Lowering(start, target, requested or Schedule(), guarded).plan(start.summing_pass)


class _Lowering:
    """Each step settles some fields of `schedule`, or says why it cannot do what is `requested`."""

    def __init__(
        self, start: PreparedKernel, target: VectorTarget, requested: Schedule, guarded: bool
    ) -> None:
        self.kernel, _, self.in_order, self.races = start
        self.target = target
        self.requested = requested
        self.guarded = guarded
        self.schedule = arrange_loops(self.kernel, requested, in_order=self.in_order)
        self.guard = GuardBuilder()

    def plan(self, first: Body | None) -> LoweredCpuKernel:
        kernel = self.kernel
        body, self.ownable = self._with_bins(kernel.body)
        run = self._tidied(body)
        summing = None if first is None else self._tidied(first)
        group = None
        if summing:
            run = dataclasses.replace(run, why_scalar="it carries a running total")
            summing, group = self._grouped(summing)
        else:
            run, group = self._grouped(run)
        run, summing = self._streamed(run, summing, group)
        if group:
            group = dataclasses.replace(group, body=self._finished(group.body, group.width))
        return LoweredCpuKernel(
            kernel=kernel,
            schedule=self.schedule,
            in_order=self.in_order,
            run=self._finished_pass(run),
            sum=summing and self._finished_pass(summing),
            guard=self.guard.steps(),
            item_nanoseconds=math.inf if kernel.team else item_nanoseconds(kernel.body),
            group=group,
            ownable=self.ownable,
            races=self.races,
        )

    def _settle(self, **fields: object) -> None:
        self.schedule = dataclasses.replace(self.schedule, **fields)  # type: ignore[arg-type]

    def _settle_when(self, name: str, obstacle: str, *, pays: bool = True) -> bool:
        asked: When = getattr(self.requested, name) or ("auto" if pays else "never")
        if obstacle and asked == "always":
            raise ScheduleError(f"'{self.kernel.name}' cannot take {name}='always': {obstacle}")
        self._settle(**{name: "never" if obstacle else asked})
        return not obstacle and asked != "never"

    def _obstacle(self, *, in_interior: bool = False) -> str:
        """Why items cannot run side by side, whatever they compute."""
        total = self.kernel.accumulator
        if self.in_order:
            return "its items must run in order"
        if self.kernel.team:
            return "each item is a team"
        if total and total.keeps_order:
            return "its combiner needs the items in order"
        return "" if self.guarded or in_interior else "its indexes are checked one by one"

    def _with_bins(self, body: Body) -> tuple[Body, tuple[Ownable, ...]]:
        kernel = self.kernel
        binned = {
            bins.array: bins for bins in private_bins(kernel) if bins.array.dtype is not bool_
        }
        obstacle = "" if binned else "no array is touched only by one atomic whose result is unused"
        if self.in_order or kernel.pattern is Pattern.SCAN:
            obstacle = "its items follow each other in order"
        binned = binned if self._settle_when("bins", obstacle) else {}
        implied = implied_atomics(kernel) if kernel.pattern is not Pattern.SCAN else []
        ownable = tuple(
            Ownable(array, Var(f"owns_{array.name}", bool_), array in implied, binned.get(array))
            for array in [*dict.fromkeys([*binned, *implied])][:_MOST_BINS]
        )
        if not ownable:
            return body, ()
        flags = {entry.array: entry.is_own for entry in ownable}

        def change(each: Statement) -> list[Statement]:
            if isinstance(each, Atomic) and each.array in flags:
                return [dataclasses.replace(each, is_own=flags[each.array])]
            return [each]

        return walk.rewrite(body, change), ownable

    def _tidied(self, body: Body) -> CpuLoop:
        kernel = self.kernel
        if self.guarded:
            body = simplify(hoist_index_checks(kernel, body, self.guard), kernel.totals)
        body = keep_in_registers(kernel, remove_repeats(kernel, body))
        if kernel.team:
            racy = self.races.arrays(Remedy.NO_LANES) if self.races else []
            body = lower_team(
                kernel, body, self.target, racy, in_order=self.in_order, with_lanes=self.guarded
            )
        return CpuLoop(body, check_before_loops(body, kernel.totals, prefetch=True))

    def _in_lanes(self, run: CpuLoop, asked: int | None) -> CpuLoop:
        """With as many lanes as `asked` or, if it cannot have so many, as it can."""
        if why := self._obstacle() or ("the schedule has none" if asked == 1 else ""):
            return dataclasses.replace(run, why_scalar=why)
        return self._widened(run, run.item, asked)

    def _in_interior_lanes(self, run: CpuLoop) -> CpuLoop | None:
        kernel, requested = self.kernel, self.requested
        is_grouped = math.prod(requested.jam or ()) > 1 or kernel.pattern is Pattern.SCAN
        if self._obstacle(in_interior=True) or requested.width == 1 or is_grouped:
            return None
        index, are_masks_dear = self._inner_index(), self.target.vector_bytes < 64
        if not (
            body := partition_loops.specialised(kernel, run.item, index, for_tests=are_masks_dear)
        ):
            return None
        run = self._widened(run, body, requested.width)
        if not run.wide or requested.width not in (None, run.width):
            return None
        return dataclasses.replace(run, has_edges=True)

    def _inner_index(self) -> Var:
        return self.kernel.indexes[self.schedule.order[-1]]

    def _widened(self, run: CpuLoop, body: Body, asked: int | None) -> CpuLoop:
        target, index = self.target, self._inner_index()
        try:
            wide = run_in_lanes(body, index, self.kernel.totals)
        except NoLanesError as error:
            return dataclasses.replace(run, why_scalar=str(error))
        most = lane_count(wide.body, target)
        each = wide.body if body is run.item else stretch_of(self.kernel, wide, index).each
        if asked is None and not self._lanes_pay(run.item, each, most):
            return dataclasses.replace(run, why_scalar="they would be no faster")
        width = asked if asked in possible_widths(wide.body, target) else None
        size = target.vector_bytes // most
        return dataclasses.replace(run, wide=wide, width=width or most, lane_bytes=size)

    def _lanes_pay(self, item: Body, wide: Body, width: int) -> bool:
        kernel = self.kernel
        # Gathers gain nothing, but only whole vectors can be streamed.
        if len(kernel.indexes) > 1 and kernel.pattern is Pattern.FOR and not has_loops(item):
            if streaming.is_mere_copy(wide) and self.requested.stream != "never":
                if streaming.streamed_vectors(kernel, wide, width, may_store=True).leader:
                    return True
        return lanes_pay(passes_in_lanes(kernel, item, self.target), wide, width, self.target)

    def _check_width(self, run: CpuLoop) -> None:
        if (asked := self.requested.width) not in (None, run.width):
            widths = possible_widths(run.wide.body, self.target) if run.wide else []
            why = run.why_scalar or f"on this processor its types allow {[1, *widths]}"
            raise ScheduleError(f"'{self.kernel.name}' cannot take width={asked}: {why}")

    def _unroll(self, run: CpuLoop) -> int:
        """A compiler neither vectorises nor unrolls a loop with a check, however short its body."""
        kernel, inside = self.kernel, list(walk.statements(run.item))
        is_plain = self.guarded and kernel.pattern is Pattern.FOR and not (run.wide or kernel.team)
        is_short = len(inside) <= _SHORT_ITEM and not has_loops(run.item)
        return 4 if is_plain and is_short and any(isinstance(x, Index) for x in inside) else 1

    def _grouped(self, run: CpuLoop) -> tuple[CpuLoop, register_tiling.RegisterTile | None]:
        """Settles the lanes, the jam and the packs."""
        kernel, requested, rank = self.kernel, self.requested, len(self.kernel.indexes)
        obstacle, corners = self._obstacle(), Corners.of(kernel)
        loads = register_tiling.chosen_packs(
            kernel, run.item, self.schedule, requested, may_group=not obstacle
        )
        if not loads and (inside := self._in_interior_lanes(run)):
            self._settle(width=inside.width, unroll=requested.unroll or 1)
            return inside, None
        run = trial = self._in_lanes(run, requested.width)
        if loads:
            # Packed loads are never gathers, which may change how many lanes fit and pay.
            packed, _ = with_packs(kernel, run.item, loads, (1,) * rank, corners)
            trial = self._in_lanes(CpuLoop(packed, packed), requested.width)
            if requested.pack is None and not trial.wide:
                loads, trial = [], run
            elif trial.wide and not run.wide:
                run = self._in_lanes(dataclasses.replace(run, why_scalar=""), trial.width)
        self._check_width(trial)
        names = tuple(sorted({each.load.array.name for each in loads}))
        self._settle(width=trial.width, pack=names, unroll=requested.unroll or self._unroll(trial))
        jam = requested.jam or self.schedule.jam
        if requested.jam is None and trial.wide:
            jam = register_tiling.default_jam(kernel, trial.wide.body, self.schedule, self.target)
        elif requested.jam is None and not (obstacle or kernel.accumulator or requested.width):
            jam = register_tiling.default_scalar_jam(kernel, run.item, self.schedule)
        self._settle(jam=jam)
        register_tiling.check_jam(kernel, run.item, self.schedule, obstacle)
        if kernel.accumulator:
            wide = run.wide and jam_vectors(run.wide, math.prod(jam), run.width)
            return dataclasses.replace(run, wide=wide), None
        if not loads and math.prod(jam) == 1:
            return run, None
        if requested.tile is None:
            self.schedule = register_tiling.tile_for_groups(self.schedule)
        return run, self._group(run.item, trial, loads, corners)

    def _group(
        self, item: Body, trial: CpuLoop, loads: list[Packable], corners: Corners
    ) -> register_tiling.RegisterTile:
        """In the lanes of `trial`, if that has any."""
        kernel, jam, (*outer, inner) = self.kernel, self.schedule.jam, self.schedule.order
        body, packs = with_packs(kernel, item, loads, self.schedule.group, corners)
        is_masked = False
        if trial.wide:
            body = run_in_lanes(body, kernel.indexes[inner], ()).body
            if is_masked := register_tiling.masks_pay(body, self.schedule, self.target):
                left = call("subtract", corners.end[inner], kernel.indexes[inner])
                body = first_lanes_only(body, left, as_dtype(f"i{trial.lane_bytes}"))
            body = jam_vectors(WideBody(body, ()), jam[inner], trial.width).body
        for axis in reversed(outer if trial.wide else self.schedule.order):
            body = jam_items(body, kernel.indexes[axis], jam[axis], overlap=kernel.overlap)
        if not trial.wide:
            body = check_before_loops(body, ())
        packs = tuple(dataclasses.replace(each, copy=add_polls(each.copy)) for each in packs)
        return register_tiling.RegisterTile(
            body, trial.width, trial.lane_bytes, packs, corners, is_masked
        )

    def _streamed(
        self, run: CpuLoop, summing: CpuLoop | None, group: register_tiling.RegisterTile | None
    ) -> tuple[CpuLoop, CpuLoop | None]:
        kernel, changed = self.kernel, run
        obstacle = "no array is read or written item by item in lanes, outside inner loops"
        if group:
            obstacle = "its items run in groups"
        elif summing and not self._obstacle():
            if (body := streaming.streamed_scan(kernel, run.scalar)) is not run.scalar:
                changed = dataclasses.replace(run, scalar=body)
        elif run.wide and self.guarded:
            is_for = kernel.pattern is Pattern.FOR
            found = streaming.streamed_vectors(kernel, run.wide.body, run.width, may_store=is_for)
            if found.body is not run.wide.body:
                wide = dataclasses.replace(run.wide, body=found.body)
                changed = dataclasses.replace(run, wide=wide, leader=found.leader)
        pays = cost(run.item) < HEAVY_ITEM
        if not self._settle_when("stream", obstacle if changed is run else "", pays=pays):
            return run, summing
        if changed.wide and changed.leader and self.requested.tile is None:
            self.schedule = streaming.tile_for_streams(self.schedule, changed.wide.body)
        return changed, summing

    def _finished(self, body: Body, width: int = 1) -> Body:
        if width > 1 and self.target.has_slow_roots:
            body = relieve_divider(body, width)
        if width == 1:
            body = with_own_loops(body, self.kernel.totals)
        return unrolled(add_polls(body), self.schedule.unroll)

    def _finished_pass(self, run: CpuLoop) -> CpuLoop:
        wide = run.wide
        if not wide and self.guarded and not self.kernel.team:
            item = passes_in_lanes(self.kernel, run.item, self.target)
            if item is not run.item:
                scalar = check_before_loops(item, self.kernel.totals, prefetch=True)
                run = dataclasses.replace(run, item=item, scalar=scalar)
        if wide and run.has_edges:
            found = stretch_of(self.kernel, wide, self._inner_index())
            run = dataclasses.replace(run, stretch=found.start)
            wide = dataclasses.replace(wide, body=found.each)
        if wide:
            body, late = with_late_updates(
                wide.body, {entry.array for entry in self.ownable if entry.bins}
            )
            run = dataclasses.replace(run, late=late)
            wide = dataclasses.replace(wide, body=self._finished(body, run.width))
        # What a vector leaves over is not worth the time to unroll.
        scalar = add_polls(run.scalar) if wide else self._finished(run.scalar)
        item = unrolled(run.item, self.schedule.unroll) if has_loops(run.item) else run.item
        return dataclasses.replace(run, item=item, scalar=scalar, wide=wide)
