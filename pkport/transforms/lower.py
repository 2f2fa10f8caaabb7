"""Runs the transforms in order, from a kernel to the loops that a CPU will run."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from pkport.ir.analysis import cost
from pkport.ir.nodes import Body, Kernel, Pattern
from pkport.ir.printer import Printer
from pkport.ir.verify import verify
from pkport.transforms.bounds import hoist_index_checks
from pkport.transforms.cpu_teams import lower_team
from pkport.transforms.guard import Guard, Step
from pkport.transforms.inner_loops import add_polls, check_before_loops
from pkport.transforms.lanes import NoLanesError, WideBody, run_in_lanes
from pkport.transforms.races import refuse_races
from pkport.transforms.redundancy import remove_repeats
from pkport.transforms.scan import summing_pass
from pkport.transforms.schedule import Schedule, Target, default_schedule, lane_count, lanes_pay
from pkport.transforms.simplify import simplify

_NANOSECONDS_AN_ADDITION = 0.15
_HEAVY_ITEM = 1000  # additions; such an item is spread like one with a loop of unknown length


@dataclass(frozen=True)
class Pass:
    """One run over a tile's items."""

    item: Body  # as the loop tree shows it
    scalar: Body
    wide: WideBody | None = None
    width: int = 1
    why_scalar: str = ""

    def grouping(self) -> str:
        return f"{self.width} lanes" if self.wide else f"no lanes: {self.why_scalar}"


@dataclass(frozen=True)
class Plan:
    kernel: Kernel
    schedule: Schedule
    in_order: bool
    run: Pass
    sum: Pass | None  # a parallel scan's first pass
    guard: list[Step]
    item_nanoseconds: float

    def loop_tree(self) -> str:
        printer, lines = Printer(), []
        for given in (*self.kernel.indexes, *self.kernel.parameters):
            printer.name(given)
        for each in filter(None, (self.sum, self.run)):
            if self.sum:
                lines.append("# each tile's total" if each is self.sum else "# each tile's items")
            for level, axis in enumerate(self.schedule.order):
                notes = ["in order" if self.in_order else "threads"] if level == 0 else []
                if self.schedule.tile[axis] > 1:
                    notes.append(f"tiles of {self.schedule.tile[axis]}")
                if axis == self.schedule.order[-1] and not self.in_order:
                    notes.append(each.grouping())
                head = f"{'  ' * level}for {printer.name(self.kernel.indexes[axis])}:"
                lines.append(f"{head}  # {', '.join(notes)}" if notes else head)
            lines += printer.lines(each.item, "  " * len(self.schedule.order))
        return "\n".join(lines)


def analysed(kernel: Kernel, *, in_order: bool) -> tuple[Kernel, Body | None, bool]:
    """For any space: the tidied kernel, a scan's first pass, and whether it must run in order."""
    verify(kernel)
    kernel = dataclasses.replace(kernel, body=simplify(kernel.body, kernel.totals))
    first = None
    if kernel.pattern is Pattern.SCAN and not in_order:
        first = summing_pass(kernel)
        in_order = first is None
    return kernel if in_order else refuse_races(kernel), first, in_order


def item_nanoseconds(body: Body) -> float:
    work = 1 + cost(body)
    return work * _NANOSECONDS_AN_ADDITION if work < _HEAVY_ITEM else math.inf


def lower(kernel: Kernel, target: Target, *, in_order: bool, guarded: bool = True) -> Plan:
    """Without `guarded`, every index is checked where it is used: the code for a failed guard."""
    kernel, first, in_order = analysed(kernel, in_order=in_order)
    keep = kernel.totals
    # A reduction's rounding would follow its order, which must not depend on the layout.
    schedule = default_schedule(kernel, in_order=in_order or kernel.pattern is not Pattern.FOR)
    guard = Guard()

    def prepare(body: Body, obstacle: str) -> Pass:
        if guarded:
            body = simplify(hoist_index_checks(kernel, body, guard), keep)
        body = remove_repeats(kernel, body)
        if kernel.team:
            body = lower_team(kernel, body, target, in_order=in_order, with_lanes=guarded)
            obstacle = "each item is a team"
        elif kernel.accumulator and kernel.accumulator.keeps_order:
            obstacle = "its combiner needs the items in order"
        scalar = Pass(
            body, add_polls(check_before_loops(body, keep, prefetch=True)), why_scalar=obstacle
        )
        if obstacle or in_order or not guarded:
            return scalar
        try:
            wide = run_in_lanes(body, kernel.indexes[schedule.order[-1]], keep)
        except NoLanesError as error:
            return dataclasses.replace(scalar, why_scalar=str(error))
        width = lane_count(wide.body, target)
        if not lanes_pay(body, wide.body, width, target):
            return dataclasses.replace(scalar, why_scalar="they would be no faster")
        wide = dataclasses.replace(wide, body=add_polls(wide.body))
        return dataclasses.replace(scalar, wide=wide, width=width)

    run = prepare(
        kernel.body, "it carries a running total" if kernel.pattern is Pattern.SCAN else ""
    )
    summing = None if first is None else prepare(first, "")
    return Plan(
        kernel=kernel,
        schedule=dataclasses.replace(schedule, width=run.width),
        in_order=in_order,
        run=run,
        sum=summing,
        guard=guard.steps(),
        item_nanoseconds=math.inf if kernel.team else item_nanoseconds(kernel.body),
    )
