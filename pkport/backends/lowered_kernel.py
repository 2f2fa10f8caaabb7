"""What every back end's lowering hands to its code generator, and the loop tree that shows it."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import dataclass

from pkport.analysis.cost import has_loops
from pkport.analysis.guard import GuardInstruction
from pkport.backends.scheduling.resolved import ResolvedSchedule
from pkport.ir.nodes import Body, Kernel
from pkport.ir.printer import Printer
from pkport.transforms.races.remedies import RacePlan

_WHEN = {"always": "", "auto": " in a large launch"}


@dataclass(frozen=True)
class ItemLoop:
    """The body of one loop over the items. A parallel scan has two such loops."""

    item: Body  # as the loop tree shows it
    scalar: Body  # the code for one item, after the last pass


@dataclass(frozen=True, kw_only=True)
class LoweredKernel(abc.ABC):
    kernel: Kernel
    schedule: ResolvedSchedule
    in_order: bool
    run: ItemLoop
    sum: ItemLoop | None  # a parallel scan's first loop, which only adds up each tile
    guard: list[GuardInstruction]  # the index checks that were hoisted out of the launch
    item_nanoseconds: float
    races: RacePlan | None

    @abc.abstractmethod
    def _grouping(self, loop: ItemLoop) -> str:
        """The loop tree's note on how many items of the innermost axis run together."""

    def _binned_arrays(self) -> list[str]:
        """The names of the arrays of which the loop tree says that threads have private bins."""
        return []

    def loop_tree(self) -> str:
        printer, lines = Printer(), []
        for named in (*self.kernel.indexes, *self.kernel.parameters):
            printer.name(named)
        for loop in filter(None, (self.sum, self.run)):
            if self.sum:
                lines.append("# each tile's total" if loop is self.sum else "# each tile's items")
            for level, axis in enumerate(self.schedule.order):
                head = f"{'  ' * level}for {printer.name(self.kernel.indexes[axis])}:"
                notes = ", ".join(self._notes(axis, loop))
                lines.append(f"{head}  # {notes}" if notes else head)
            lines += printer.lines(loop.item, "  " * len(self.schedule.order))
        return "\n".join([*lines, *self._remarks()])

    def _remarks(self) -> Iterator[str]:
        schedule = self.schedule
        for name in schedule.pack:
            yield f"# each tile packs {name}"
        if schedule.stream != "never":
            yield f"# memory is streamed{_WHEN[schedule.stream]}"
        yield from self.races.remarks() if self.races else ()
        for name in self._binned_arrays():
            yield f"# each thread has private bins for {name}{_WHEN[schedule.bins]}"

    def _notes(self, axis: int, loop: ItemLoop) -> Iterator[str]:
        schedule = self.schedule
        if self.in_order and axis == schedule.order[0]:
            yield "in order"
        elif not self.in_order and axis in schedule.threads:
            yield "threads"
        if schedule.tile[axis]:
            yield f"tiles of {schedule.tile[axis]}"
        if schedule.split[axis]:
            yield f"split by {schedule.split[axis]}"
        if axis == schedule.order[-1] and not self.in_order:
            yield self._grouping(loop)
        if schedule.jam[axis] > 1:
            yield f"{schedule.jam[axis]} jammed"
        if axis == schedule.order[-1] and schedule.unroll > 1 and not has_loops(loop.item):
            yield f"unrolled by {schedule.unroll}"
