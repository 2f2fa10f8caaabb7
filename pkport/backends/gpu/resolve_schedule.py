"""Applies a schedule on a GPU, and refuses what would change a result or not fit a block."""

from __future__ import annotations

import dataclasses
import math
from typing import NoReturn

from pkport.backends.cpu.scheduling.default_schedule import Arrangement
from pkport.backends.cpu.scheduling.resolve_schedule import check_shape, why_fixed
from pkport.backends.gpu.launch_shape import Shape
from pkport.errors import ScheduleError
from pkport.ir import layout
from pkport.ir.nodes import Kernel, Pattern
from pkport.ir.schedule import Schedule

_FIELDS = "order", "bins", "block", "items"
_SHARED_WORDS = 46 * 1024 // 8


def _refuse(kernel: Kernel, wanted: Schedule, name: str, reason: str) -> NoReturn:
    raise ScheduleError(f"'{kernel.name}' cannot take {name}={getattr(wanted, name)!r}: {reason}")


def _is_exact(kernel: Kernel) -> bool:
    return kernel.accumulator is None or kernel.accumulator.is_exact


def ordered(kernel: Kernel, default: Arrangement, wanted: Schedule) -> Arrangement:
    for name in wanted.to_dict():
        if name not in _FIELDS:
            raise ScheduleError(f"{name} is for a CPU; the Cuda space takes {', '.join(_FIELDS)}")
    check_shape(kernel, wanted)
    if wanted.bins == "always":
        _refuse(kernel, wanted, "bins", "a GPU has private bins only where they fit in a block")
    if wanted.order in (None, default.order):
        return default
    if reason := why_fixed(kernel, in_order=False):
        _refuse(kernel, wanted, "order", reason)
    return dataclasses.replace(default, order=tuple(wanted.order or ()))


def neighbours(kernel: Kernel, most: int, wanted: Schedule) -> int:
    """How many of a thread's items lie side by side."""
    return math.gcd(most, wanted.items) if wanted.items and _is_exact(kernel) else most


def shaped(
    kernel: Kernel, default: Shape, width: int, wanted: Schedule, *, in_order: bool
) -> Shape:
    block, items = wanted.block or default.threads, wanted.items or default.items
    total, is_scan = kernel.accumulator, kernel.pattern is Pattern.SCAN
    changes = {"block": block != default.threads, "items": items != default.items}
    for name in filter(changes.get, changes):
        if kernel.team:
            _refuse(kernel, wanted, name, "its TeamPolicy says what a block is")
        if in_order or (total and total.keeps_order and name == "items"):
            _refuse(kernel, wanted, name, "its items must run in order")
        if not _is_exact(kernel) and (is_scan or name == "block"):
            _refuse(kernel, wanted, name, "its total would round differently")
        words = sum(layout.words(var.dtype.itemsize) for var in kernel.totals)
        if is_scan and words * (block * (items // width) + 64) > _SHARED_WORDS:
            _refuse(kernel, wanted, name, "the scan's totals would not fit in shared memory")
    if block.bit_count() != 1:
        _refuse(kernel, wanted, "block", "it must be a power of two")
    if changes["items"] and items % width:
        _refuse(kernel, wanted, "items", f"its total rounds alike only with a multiple of {width}")
    return dataclasses.replace(default, threads=block, items=items)
