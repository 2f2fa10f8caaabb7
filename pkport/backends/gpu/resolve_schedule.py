"""Chooses a GPU's schedule, and refuses what would change a result or not fit a block."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from pkport.analysis.accesses import Access
from pkport.analysis.cost import cost
from pkport.backends.gpu.hoist_loads import SHORT_BODY, contiguous_accesses, hoist_loads
from pkport.backends.gpu.launch_shape import LaunchShape, default_shape
from pkport.backends.scheduling.resolved import (
    ResolvedSchedule,
    check_shape,
    default_schedule,
    refuse,
    why_fixed,
)
from pkport.errors import ScheduleError
from pkport.ir import layout, walk
from pkport.ir.nodes import Array, Atomic, Body, Kernel, Pattern
from pkport.ir.schedule import Schedule
from pkport.transforms.private_bins import Bins, private_bins

_FIELDS = "order", "bins", "block", "items"
_SHARED_WORDS = 46 * 1024 // 8
_WIDEST_ACCESS = 16  # bytes
_WIDEST_ROUND = 8  # items; each is another copy of the body


class GpuSchedule(NamedTuple):
    schedule: ResolvedSchedule
    shape: LaunchShape
    bins: list[Bins]
    contiguous: dict[Array, list[Access]]  # the arrays that a thread may move as vectors


def is_grid(kernel: Kernel) -> bool:
    """Whether the items can be dealt out to threads in any way."""
    return not (_keeps_order(kernel) or kernel.pattern is Pattern.SCAN or kernel.team)


def resolve_schedule(
    kernel: Kernel, body: Body, requested: Schedule, *, in_order: bool
) -> GpuSchedule:
    """`body` is the kernel's, with its index checks hoisted."""
    schedule = _resolve_order(kernel, requested)
    bins = private_bins(kernel) if is_grid(kernel) else []
    # An update of a private bin costs next to nothing.
    updates = {a: () for a in walk.of_kind(body, Atomic) if any(a.array is b.array for b in bins)}
    is_short = cost(walk.replace(body, updates)) <= SHORT_BODY
    may_pack = is_short and not (in_order or _keeps_order(kernel) or kernel.team)
    contiguous = contiguous_accesses(kernel, body) if may_pack else {}
    widest = max((array.dtype.itemsize for array in contiguous), default=_WIDEST_ACCESS)
    width = min(_WIDEST_ACCESS // widest, _WIDEST_ROUND)
    if requested.items and _is_exact(kernel):
        width = math.gcd(width, requested.items)
    streams = is_grid(kernel) and is_short and bool(hoist_loads(kernel, body)[1].values)
    shape = default_shape(kernel, body, schedule, width=width, streams=streams, has_bins=bool(bins))
    shape = _resolve_shape(kernel, shape, width, requested, in_order=in_order)
    bins = [] if requested.bins == "never" else bins
    return GpuSchedule(dataclasses.replace(schedule, width=width), shape, bins, contiguous)


def _keeps_order(kernel: Kernel) -> bool:
    return bool(kernel.accumulator and kernel.accumulator.keeps_order)


def _is_exact(kernel: Kernel) -> bool:
    return kernel.accumulator is None or kernel.accumulator.is_exact


def _resolve_order(kernel: Kernel, requested: Schedule) -> ResolvedSchedule:
    for name in requested.to_dict():
        if name not in _FIELDS:
            raise ScheduleError(f"{name} is for a CPU; the Cuda space takes {', '.join(_FIELDS)}")
    check_shape(kernel, requested)
    if requested.bins == "always":
        refuse(kernel, "bins", "always", "a GPU has private bins only where they fit in a block")
    # Neighbouring threads should read neighbouring elements, in a reduction too.
    is_ordered = kernel.pattern is Pattern.SCAN or _keeps_order(kernel)
    default = default_schedule(kernel, in_order=is_ordered)
    if requested.order in (None, default.order):
        return default
    if reason := why_fixed(kernel, in_order=False):
        refuse(kernel, "order", requested.order, reason)
    return dataclasses.replace(default, order=tuple(requested.order or ()))


def _resolve_shape(
    kernel: Kernel, default: LaunchShape, width: int, requested: Schedule, *, in_order: bool
) -> LaunchShape:
    block, items = requested.block or default.threads, requested.items or default.items
    is_scan = kernel.pattern is Pattern.SCAN
    changes = {"block": block != default.threads, "items": items != default.items}
    for name in filter(changes.get, changes):
        value = getattr(requested, name)
        if kernel.team:
            refuse(kernel, name, value, "its TeamPolicy says what a block is")
        if in_order or (_keeps_order(kernel) and name == "items"):
            refuse(kernel, name, value, "its items must run in order")
        if not _is_exact(kernel) and (is_scan or name == "block"):
            refuse(kernel, name, value, "its total would round differently")
        words = sum(layout.words(var.dtype.itemsize) for var in kernel.totals)
        if is_scan and words * (block * (items // width) + 64) > _SHARED_WORDS:
            refuse(kernel, name, value, "the scan's totals would not fit in shared memory")
    if block.bit_count() != 1:
        refuse(kernel, "block", block, "it must be a power of two")
    if changes["items"] and items % width:
        refuse(kernel, "items", items, f"its total rounds alike only with a multiple of {width}")
    return dataclasses.replace(default, threads=block, items=items)
