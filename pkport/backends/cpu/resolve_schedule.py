"""Chooses a CPU schedule's open fields, and refuses what would change a kernel's results."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from pkport.analysis.cost import cost
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.scheduling.resolved import (
    ResolvedSchedule,
    check_shape,
    default_schedule,
    refuse,
    why_fixed,
)
from pkport.errors import ScheduleError
from pkport.ir.nodes import Kernel, Var
from pkport.ir.schedule import Schedule

_LONGEST_TILE = 2**31  # additions between two looks for Ctrl-C
_COSTLIEST_UNPOLLED = 20_000


@dataclasses.dataclass
class Scheduler:
    """What the CPU's passes share: the kernel, the target, and the schedule as chosen so far.

    Each pass sets the fields that it implements, from `requested` or else by its own rule, and
    raises ScheduleError if it cannot do what is requested.
    """

    kernel: Kernel
    target: VectorTarget
    requested: Schedule
    in_order: bool
    guarded: bool  # whether index checks may be hoisted into a guard

    def __post_init__(self) -> None:
        self.schedule = _arrange_loops(self.kernel, self.requested, in_order=self.in_order)

    @property
    def inner_index(self) -> Var:
        return self.kernel.indexes[self.schedule.order[-1]]

    def choose(self, **fields: Any) -> None:
        self.schedule = dataclasses.replace(self.schedule, **fields)

    def choose_when(self, name: str, obstacle: str, *, pays: bool = True) -> bool:
        """Sets a field that is "always", "auto" or "never". Returns whether its pass applies."""
        when = getattr(self.requested, name) or ("auto" if pays else "never")
        if obstacle and when == "always":
            refuse(self.kernel, name, when, obstacle)
        self.choose(**{name: "never" if obstacle else when})
        return not obstacle and when != "never"

    def obstacle(self, *, with_checks: bool = False) -> str:
        """Why items cannot run side by side, whatever they compute, or else an empty string."""
        if self.in_order:
            return "its items must run in order"
        if self.kernel.team:
            return "each item is a team"
        if self.kernel.keeps_order:
            return "its combiner needs the items in order"
        return "" if self.guarded or with_checks else "its indexes are checked one by one"


def _arrange_loops(kernel: Kernel, requested: Schedule, *, in_order: bool) -> ResolvedSchedule:
    """Chooses the order, threads, tiles and splits."""
    check_shape(kernel, requested)
    for name in "block", "items":
        if getattr(requested, name) is not None:
            raise ScheduleError(f"{name} is for a GPU, and this launch runs on a CPU")
    reason = why_fixed(kernel, in_order=in_order)
    chosen = default_schedule(kernel, in_order=bool(reason))
    tile = tuple(0 if axis == chosen.order[-1] else size for axis, size in enumerate(chosen.tile))
    chosen = dataclasses.replace(chosen, tile=tile, threads=() if in_order else chosen.threads)
    if requested.order is not None and requested.order != chosen.order and not reason:
        chosen = dataclasses.replace(chosen, tile=(0,) * len(chosen.tile))
    for name in "order", "threads", "tile", "split":
        value = getattr(requested, name)
        if value is None or value == getattr(chosen, name):
            continue
        if reason and not (name == "threads" and value == ()):
            refuse(kernel, name, value, reason)
        chosen = dataclasses.replace(chosen, **{name: value})
    work = cost(kernel.body)
    most = _LONGEST_TILE // int(1 + min(work, _COSTLIEST_UNPOLLED) if work < math.inf else 256)
    if math.prod(filter(None, chosen.tile)) > most:
        raise ScheduleError(
            f"tile={chosen.tile} would keep Ctrl-C waiting: a tile of '{kernel.name}' may have "
            f"at most {most} items"
        )
    return chosen
