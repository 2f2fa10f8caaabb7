"""What lowering hands to a code generator, and the loop tree that shows it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pkport.analysis.cost import has_loops
from pkport.analysis.guard import Step
from pkport.backends.cpu.loops.register_tiling import Group
from pkport.backends.cpu.memory.pipeline_atomics import LateUpdates
from pkport.backends.cpu.scheduling.default_schedule import Arrangement
from pkport.backends.cpu.vectorize.vectorize_items import WideBody
from pkport.ir.nodes import Body, Kernel, Store
from pkport.ir.printer import Printer
from pkport.transforms.private_bins import Ownable
from pkport.transforms.races.plan import RacePlan


@dataclass(frozen=True)
class Pass:
    """One run over a tile's items."""

    item: Body  # as the loop tree shows it
    scalar: Body
    wide: WideBody | None = None
    width: int = 1
    why_scalar: str = ""
    lane_bytes: int = 8  # of the widest type in lanes
    has_edges: bool = False  # where `scalar` runs in place of `wide`
    stretch: Body = ()  # comes before the vectors between two edges
    leader: Store | None = None  # in a large launch, rows are cut where it starts a cache line
    late: LateUpdates | None = None

    def grouping(self) -> str:
        if not self.wide:
            return f"no lanes: {self.why_scalar}"
        return f"{self.width} lanes" + " away from the edges" * self.has_edges


@dataclass(frozen=True)
class Plan:
    kernel: Kernel
    schedule: Arrangement
    in_order: bool
    run: Pass
    sum: Pass | None  # a parallel scan's first pass
    guard: list[Step]
    item_nanoseconds: float
    group: Group | None = None
    ownable: tuple[Ownable, ...] = ()
    races: RacePlan | None = None

    def loop_tree(self) -> str:
        printer, lines = Printer(), []
        for given in (*self.kernel.indexes, *self.kernel.parameters):
            printer.name(given)
        for each in filter(None, (self.sum, self.run)):
            if self.sum:
                lines.append("# each tile's total" if each is self.sum else "# each tile's items")
            for level, axis in enumerate(self.schedule.order):
                head = f"{'  ' * level}for {printer.name(self.kernel.indexes[axis])}:"
                notes = ", ".join(self._notes(axis, each))
                lines.append(f"{head}  # {notes}" if notes else head)
            lines += printer.lines(each.item, "  " * len(self.schedule.order))
        return "\n".join([*lines, *self._remarks()])

    def _remarks(self) -> Iterator[str]:
        schedule, always = self.schedule, {"always": "", "auto": " in a large launch"}
        for name in schedule.pack:
            yield f"# each tile packs {name}"
        if schedule.stream != "never":
            yield f"# memory is streamed{always[schedule.stream]}"
        yield from self.races.remarks() if self.races else ()
        for bins in (entry.bins for entry in self.ownable if entry.bins):
            yield f"# each thread has private bins for {bins.array.name}{always[schedule.bins]}"

    def _notes(self, axis: int, run: Pass) -> Iterator[str]:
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
            yield f"{self.group.width} lanes" if self.group and run.wide else run.grouping()
        if schedule.jam[axis] > 1:
            yield f"{schedule.jam[axis]} jammed"
        if axis == schedule.order[-1] and schedule.unroll > 1 and not has_loops(run.item):
            yield f"unrolled by {schedule.unroll}"
