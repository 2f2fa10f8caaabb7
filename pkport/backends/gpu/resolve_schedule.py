"""Applies a schedule on a GPU, and refuses what would change a result or not fit a block."""

from __future__ import annotations

import dataclasses
import math
from typing import NoReturn

from pkport.backends.gpu.launch_shape import LaunchShape
from pkport.backends.scheduling.resolved import ResolvedSchedule, check_shape, why_fixed
from pkport.errors import ScheduleError
from pkport.ir import layout
from pkport.ir.nodes import Kernel, Pattern
from pkport.ir.schedule import Schedule

_FIELDS = "order", "bins", "block", "items"
_SHARED_WORDS = 46 * 1024 // 8


def _refuse(kernel: Kernel, requested: Schedule, name: str, reason: str) -> NoReturn:
    raise ScheduleError(
        f"'{kernel.name}' cannot take {name}={getattr(requested, name)!r}: {reason}"
    )


def _is_exact(kernel: Kernel) -> bool:
    return kernel.accumulator is None or kernel.accumulator.is_exact


def ordered(kernel: Kernel, default: ResolvedSchedule, requested: Schedule) -> ResolvedSchedule:
    for name in requested.to_dict():
        if name not in _FIELDS:
            raise ScheduleError(f"{name} is for a CPU; the Cuda space takes {', '.join(_FIELDS)}")
    check_shape(kernel, requested)
    if requested.bins == "always":
        _refuse(kernel, requested, "bins", "a GPU has private bins only where they fit in a block")
    if requested.order in (None, default.order):
        return default
    if reason := why_fixed(kernel, in_order=False):
        _refuse(kernel, requested, "order", reason)
    return dataclasses.replace(default, order=tuple(requested.order or ()))


def neighbours(kernel: Kernel, most: int, requested: Schedule) -> int:
    """How many of a thread's items lie side by side."""
    return math.gcd(most, requested.items) if requested.items and _is_exact(kernel) else most


def shaped(
    kernel: Kernel, default: LaunchShape, width: int, requested: Schedule, *, in_order: bool
) -> LaunchShape:
    block, items = requested.block or default.threads, requested.items or default.items
    total, is_scan = kernel.accumulator, kernel.pattern is Pattern.SCAN
    changes = {"block": block != default.threads, "items": items != default.items}
    for name in filter(changes.get, changes):
        if kernel.team:
            _refuse(kernel, requested, name, "its TeamPolicy says what a block is")
        if in_order or (total and total.keeps_order and name == "items"):
            _refuse(kernel, requested, name, "its items must run in order")
        if not _is_exact(kernel) and (is_scan or name == "block"):
            _refuse(kernel, requested, name, "its total would round differently")
        words = sum(layout.words(var.dtype.itemsize) for var in kernel.totals)
        if is_scan and words * (block * (items // width) + 64) > _SHARED_WORDS:
            _refuse(kernel, requested, name, "the scan's totals would not fit in shared memory")
    if block.bit_count() != 1:
        _refuse(kernel, requested, "block", "it must be a power of two")
    if changes["items"] and items % width:
        _refuse(
            kernel, requested, "items", f"its total rounds alike only with a multiple of {width}"
        )
    return dataclasses.replace(default, threads=block, items=items)
