"""Settles a schedule's open fields for one kernel, and refuses what would change its results."""

from __future__ import annotations

import dataclasses
import math

from pkport.analysis.cost import cost
from pkport.backends.scheduling.resolved import (
    ResolvedSchedule,
    check_shape,
    default_schedule,
    why_fixed,
)
from pkport.errors import ScheduleError
from pkport.ir.nodes import Kernel
from pkport.ir.schedule import Schedule

_LONGEST_TILE = 2**31  # additions between two looks for Ctrl-C
_COSTLIEST_UNPOLLED = 20_000


def arrange_loops(kernel: Kernel, requested: Schedule, *, in_order: bool) -> ResolvedSchedule:
    """The order, threads, tiles and splits on a CPU."""
    check_shape(kernel, requested)
    for name in "block", "items":
        if getattr(requested, name) is not None:
            raise ScheduleError(f"{name} is for the Cuda space, and this launch runs on a CPU")
    reason = why_fixed(kernel, in_order=in_order)
    chosen = default_schedule(kernel, in_order=bool(reason))
    tile = tuple(0 if axis == chosen.order[-1] else size for axis, size in enumerate(chosen.tile))
    chosen = dataclasses.replace(chosen, tile=tile, threads=() if in_order else chosen.threads)
    if requested.order is not None and requested.order != chosen.order and not reason:
        chosen = dataclasses.replace(chosen, tile=(0,) * len(chosen.tile))
    for name in "order", "threads", "tile", "split":
        given = getattr(requested, name)
        if given is None or given == getattr(chosen, name):
            continue
        if reason and not (name == "threads" and given == ()):
            raise ScheduleError(f"'{kernel.name}' cannot take {name}={given}: {reason}")
        chosen = dataclasses.replace(chosen, **{name: given})
    work = cost(kernel.body)
    most = _LONGEST_TILE // int(1 + min(work, _COSTLIEST_UNPOLLED) if work < math.inf else 256)
    if math.prod(filter(None, chosen.tile)) > most:
        raise ScheduleError(
            f"tile={chosen.tile} would keep Ctrl-C waiting: a tile of '{kernel.name}' may have "
            f"at most {most} items"
        )
    return chosen
