"""How a kernel's items are spread over a GPU's blocks and threads, and the rule that picks that."""

from __future__ import annotations

from dataclasses import dataclass

from pkport.analysis.cost import has_loops
from pkport.analysis.effects import loaded_arrays
from pkport.backends.scheduling.resolved import ResolvedSchedule
from pkport.errors import TranslationError
from pkport.ir import layout, walk
from pkport.ir.nodes import Body, Kernel, Load, Loop, Pattern, Store

_MOST_SCAN_WORDS = 8


@dataclass(frozen=True)
class LaunchShape:
    """The templates and the core both read it. Teams ignore it. A short range gets smaller blocks.

    How an inexact reduction rounds follows `threads`, `row_threads` and `blocks`; a scan's follows
    `threads` and `items`. So those must not be tuned where `Accumulator.is_exact` is false.
    """

    threads: int = 256  # in a block: a power of two from 32 to 1024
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


def _scan_rounds(kernel: Kernel, body: Body, width: int) -> int:
    """A thread's rounds in a scan. Each takes shared memory and, if packed, registers."""
    words = sum(layout.words(var.dtype.itemsize) for var in kernel.totals)
    if words > _MOST_SCAN_WORDS:
        raise TranslationError(
            f"a scan on a GPU has at most {_MOST_SCAN_WORDS} numbers in its accumulators"
        )
    kept = loaded_arrays(body) if width > 1 else ()
    return max(8 // max(len(kept), width // 2, 1), 1) if words <= 2 else 1


def _only_computes_in_a_while(body: Body) -> bool:
    loops = walk.of_kind(body, Loop)
    return bool(loops) and not walk.contains(loops, Load | Store)
