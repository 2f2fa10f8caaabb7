"""Chooses a GPU's schedule and launch shape, and refuses what would change a result or not fit."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

from pkport.analysis.accesses import Access
from pkport.analysis.cost import cost, has_loops
from pkport.analysis.effects import loaded_arrays
from pkport.backends.gpu.hoist_loads import SHORT_BODY, contiguous_accesses, hoist_loads
from pkport.backends.scheduling.resolved import (
    ResolvedSchedule,
    check_shape,
    default_schedule,
    refuse,
    why_fixed,
)
from pkport.errors import ScheduleError, TranslationError
from pkport.ir import layout, walk
from pkport.ir.nodes import Array, Atomic, Body, Kernel, Load, Loop, Pattern, Store
from pkport.ir.schedule import Schedule
from pkport.transforms.private_bins import Bins, private_bins

_MOST_SCAN_WORDS = 8
_FIELDS = "order", "bins", "block", "items"
_SHARED_WORDS = 46 * 1024 // 8
_WIDEST_ACCESS = 16  # bytes
_WIDEST_ROUND = 8  # items; each is another copy of the body


@dataclass(frozen=True)
class GpuTarget:
    """What lowering must know of a space's devices."""

    space: str
    least_block: int = 32
    is_cpu: bool = False  # a block is one core's task, and its threads are at best SIMD lanes


@dataclass(frozen=True)
class LaunchShape:
    """How items are spread over blocks and threads. Teams ignore it; a short range shrinks blocks.

    How an inexact reduction rounds follows `threads`, `row_threads` and `blocks`; a scan's follows
    `threads` and `items`. So those must not be tuned where `Accumulator.is_exact` is false.
    """

    threads: int = 256  # in a block: a power of two up to 1024
    items: int = 1  # for each thread, which loads for all of them before it runs any
    row_threads: int = 1024  # the most in a block along the innermost axis, if there are others
    blocks: int = 1024  # the most blocks, if each must hand in a total or private bins
    passes: int = 4  # how many iterations of an inner loop with checks load together
    alignment: int = 1  # in rows of 8 times this or more, warps start at its multiples


def default_shape(
    kernel: Kernel,
    body: Body,
    schedule: ResolvedSchedule,
    *,
    width: int,
    streams: bool,
    has_bins: bool,
) -> LaunchShape:
    """A body that `streams` is short and starts with loads, so that it mostly waits for memory."""
    if kernel.pattern is Pattern.SCAN:
        return LaunchShape(items=width * _scan_rounds(kernel, body, width))
    if streams and has_bins and kernel.pattern is Pattern.FOR:
        # Fewer and larger blocks have fewer copies to merge.
        return LaunchShape(threads=512, items=max(width, 4), blocks=512)
    if len(kernel.indexes) == 1 and width > 1:
        return LaunchShape(items=width)
    items = 4 if streams else 1
    if schedule.tile[schedule.order[-1]] > 1:
        # Some accesses run across the rows, so a warp takes a piece of each of several.
        return LaunchShape(items=items, row_threads=8)
    if len(kernel.indexes) > 1 and _only_computes_in_a_while(body):
        # The items of a compact warp leave it at more nearly the same time than those of a row.
        return LaunchShape(threads=128, row_threads=8)
    is_aligned = kernel.pattern is Pattern.FOR and not has_loops(body)
    return LaunchShape(items=items, row_threads=64, alignment=32 if is_aligned else 1)


def _shape_for_cpu(
    kernel: Kernel, body: Body, schedule: ResolvedSchedule, *, has_bins: bool
) -> LaunchShape:
    """The driver vectorises across a block's threads only if each has one item."""
    if kernel.accumulator or has_bins:
        return LaunchShape(threads=1, blocks=256)
    if schedule.tile[schedule.order[-1]] > 1:
        return LaunchShape(threads=256, row_threads=64)
    return LaunchShape(threads=64 if has_loops(body) else 1024)


def _scan_rounds(kernel: Kernel, body: Body, width: int) -> int:
    """A thread's rounds in a scan. Each takes shared memory and, if packed, registers."""
    words = sum(layout.words(var.dtype.itemsize) for var in kernel.totals)
    if words > _MOST_SCAN_WORDS:
        raise TranslationError(
            f"a scan on a GPU has at most {_MOST_SCAN_WORDS} numbers in its accumulators"
        )
    kept = loaded_arrays(body) if width > 1 else ()
    return max(8 // max(2 * len(kept), width // 2, 1), 1) if words <= 2 else 1


def _only_computes_in_a_while(body: Body) -> bool:
    loops = walk.of_kind(body, Loop)
    return bool(loops) and not walk.contains(loops, Load | Store)


class GpuSchedule(NamedTuple):
    target: GpuTarget
    schedule: ResolvedSchedule
    shape: LaunchShape
    bins: list[Bins]
    contiguous: dict[Array, list[Access]]  # the arrays that a thread may move as vectors


def is_grid(kernel: Kernel) -> bool:
    """Whether the items can be dealt out to threads in any way."""
    return not (kernel.keeps_order or kernel.pattern is Pattern.SCAN or kernel.team)


def resolve_schedule(
    kernel: Kernel, body: Body, target: GpuTarget, requested: Schedule, *, in_order: bool
) -> GpuSchedule:
    """`body` is the kernel's, with its index checks hoisted."""
    schedule = _resolve_order(kernel, target, requested)
    bins = private_bins(kernel) if is_grid(kernel) else []
    # An update of a private bin costs next to nothing.
    updates = {a: () for a in walk.of_kind(body, Atomic) if any(a.array is b.array for b in bins)}
    is_short = cost(walk.replace(body, updates)) <= SHORT_BODY
    may_pack = is_short and not (target.is_cpu or in_order or kernel.keeps_order or kernel.team)
    contiguous = contiguous_accesses(kernel, body) if may_pack else {}
    widest = max((array.dtype.itemsize for array in contiguous), default=_WIDEST_ACCESS)
    width = min(_WIDEST_ACCESS // widest, _WIDEST_ROUND)
    if requested.items and kernel.is_exact:
        width = math.gcd(width, requested.items)
    streams = is_grid(kernel) and is_short and bool(hoist_loads(kernel, body)[1].values)
    if target.is_cpu:
        shape = _shape_for_cpu(kernel, body, schedule, has_bins=bool(bins))
    else:
        shape = default_shape(
            kernel, body, schedule, width=width, streams=streams, has_bins=bool(bins)
        )
    if (requested.block or shape.threads) < target.least_block:
        refuse(kernel, "block", requested.block, f"it must be at least {target.least_block}")
    shape = _resolve_shape(kernel, shape, width, requested, in_order=in_order)
    bins = [] if requested.bins == "never" else bins
    return GpuSchedule(target, dataclasses.replace(schedule, width=width), shape, bins, contiguous)


def _resolve_order(kernel: Kernel, target: GpuTarget, requested: Schedule) -> ResolvedSchedule:
    for name in requested.to_dict():
        if name not in _FIELDS:
            fields = ", ".join(_FIELDS)
            raise ScheduleError(f"{name} is for a CPU; the {target.space} space takes {fields}")
    check_shape(kernel, requested)
    if requested.bins == "always":
        refuse(kernel, "bins", "always", "a GPU has private bins only where they fit in a block")
    # Neighbouring threads should read neighbouring elements, in a reduction too.
    is_ordered = kernel.pattern is Pattern.SCAN or kernel.keeps_order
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
        if in_order or (kernel.keeps_order and name == "items"):
            refuse(kernel, name, value, "its items must run in order")
        if not kernel.is_exact and (is_scan or name == "block"):
            refuse(kernel, name, value, "its total would round differently")
        words = sum(layout.words(var.dtype.itemsize) for var in kernel.totals)
        if is_scan and words * (block * (items // width) + 64) > _SHARED_WORDS:
            refuse(kernel, name, value, "the scan's totals would not fit in shared memory")
    if block.bit_count() != 1:
        refuse(kernel, "block", block, "it must be a power of two")
    if changes["items"] and items % width:
        refuse(kernel, "items", items, f"its total rounds alike only with a multiple of {width}")
    return dataclasses.replace(default, threads=block, items=items)
