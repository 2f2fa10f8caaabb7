"""Settles a schedule's open fields for one kernel, and refuses what would change its results."""

from __future__ import annotations

import dataclasses
import math

from pkport.analysis.cost import cost
from pkport.backends.cpu.scheduling.default_schedule import Arrangement, default_schedule
from pkport.errors import ScheduleError
from pkport.ir.nodes import Kernel, Pattern
from pkport.ir.schedule import Schedule

_LONGEST_TILE = 2**31  # additions between two looks for Ctrl-C
_COSTLIEST_UNPOLLED = 20_000


def check_shape(kernel: Kernel, wanted: Schedule) -> None:
    rank = len(kernel.indexes)
    for name in "order", "tile", "split", "jam":
        if (given := getattr(wanted, name)) is not None and len(given) != rank:
            raise ScheduleError(
                f"{name}={given} needs one entry for each axis, and the range has {rank}"
            )
    if wanted.order is not None and sorted(wanted.order) != list(range(rank)):
        raise ScheduleError(f"order={wanted.order} must name each axis from 0 to {rank - 1} once")
    if wanted.threads and max(wanted.threads) >= rank:
        raise ScheduleError(f"threads={wanted.threads} names an axis past the last, {rank - 1}")


def why_fixed(kernel: Kernel, *, in_order: bool) -> str:
    """Why the items must be cut and ordered by the range alone, if they must."""
    total = kernel.accumulator
    if in_order:
        return "its items must run in order"
    if kernel.pattern is Pattern.SCAN:
        return "a scan's items follow each other in order"
    if total and total.keeps_order:
        return "its combiner needs the items in order"
    if total and not total.is_exact:
        return "the reduction would round differently"
    return ""


def arrange_loops(kernel: Kernel, wanted: Schedule, *, in_order: bool) -> Arrangement:
    """The order, threads, tiles and splits on a CPU."""
    check_shape(kernel, wanted)
    for name in "block", "items":
        if getattr(wanted, name) is not None:
            raise ScheduleError(f"{name} is for the Cuda space, and this launch runs on a CPU")
    reason = why_fixed(kernel, in_order=in_order)
    chosen = default_schedule(kernel, in_order=bool(reason))
    tile = tuple(0 if axis == chosen.order[-1] else size for axis, size in enumerate(chosen.tile))
    chosen = dataclasses.replace(chosen, tile=tile, threads=() if in_order else chosen.threads)
    if wanted.order is not None and wanted.order != chosen.order and not reason:
        chosen = dataclasses.replace(chosen, tile=(0,) * len(chosen.tile))
    for name in "order", "threads", "tile", "split":
        given = getattr(wanted, name)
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
