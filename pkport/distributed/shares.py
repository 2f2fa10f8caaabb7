"""Plans this rank's share of a distributed launch as a list of steps, which the core then runs.

The frame holds the kernel's distributed Views, and then the core's handle to the launch.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from pkport import _core, strided
from pkport.distributed import call_log, kernels
from pkport.distributed.placement import Bounds, Subdomain, ViewUse, bounds_of, place, view_uses
from pkport.distributed.split import Box
from pkport.distributed.view import View, living
from pkport.distributed.world import Channel, channel_of
from pkport.ir.nodes import Accumulator
from pkport.ir.schedule import Schedule
from pkport.parallel.request import REWRITE
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import ExecutionSpace
from pkport.runtime.steps import CallStep, FromSlot, SlotFunction, step_list
from pkport.strided import Data

_uses: weakref.WeakKeyDictionary[Executable, list[ViewUse]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class SharePlan:
    """What this rank does for one kernel, range and set of Views. It holds no View's memory."""

    channel: Channel
    space: ExecutionSpace  # that the kernel is compiled for
    accumulator: Accumulator | None
    bounds: Bounds
    steps: _core.StepList
    rows: list[list[Bounds]] | None  # each rank's parts, if ranks take turns in a reduction


def _rows(boxes: Sequence[Box]) -> list[list[Bounds]] | None:
    """Each rank's items, cut into runs that no other rank's interrupt. None if one run will do."""
    columns = enumerate(zip(*filter(all, boxes), strict=True))
    if not (depth := max((axis for axis, ranges in columns if len(set(ranges)) > 1), default=0)):
        return None
    return [
        [
            bounds_of((*(range(k, k + 1) for k in row), *box[depth:]))
            for row in itertools.product(*box[:depth])
        ]
        for box in boxes
    ]


@functools.lru_cache(1024)
def _plan_for_blocks(executable: Executable, bounds: Bounds, *blocks: Subdomain) -> SharePlan:
    kernel = executable.translation.kernel
    if (uses := _uses.get(executable)) is None:
        uses = _uses[executable] = view_uses(kernel)
    channel = blocks[uses[0].number].channel if blocks else channel_of()
    placed, total, rows = place(channel, uses, blocks, bounds), kernel.accumulator, None
    parts: Sequence[Bounds] = () if total else placed.interior_first
    interior = parts[:1]  # the items that need no messages
    # A combiner need not be commutative, and blocks that lie side by side take turns row by row.
    if kernel.keeps_order and len(bounds) > 2:
        if rows := _rows([*map(placed.items_of, range(channel.size))]):
            parts = rows[channel.rank]
    tags = sorted(blocks[number].tag for number in placed.exchanged)
    rest = parts[1:] if interior else parts or [placed.own_bounds]  # no rows still advance pools

    def on_halos(method: str, views: Sequence[int]) -> list[CallStep]:
        bound = operator.attrgetter(f"_halo.{method}")
        return [CallStep(operator.call, [SlotFunction(number, bound)]) for number in views]

    def launch(boxes: Sequence[Bounds], cells: str) -> CallStep:
        arguments = FromSlot(len(blocks)), tuple(boxes), placed.exchanged, cells
        return CallStep(_core.launch_parts, arguments)

    steps = [
        CallStep(channel.calls.add, [call_log.hash_of((bounds, tags))]),
        *on_halos("start", placed.exchanged),
        *on_halos("note_change", placed.written),
        *([launch(interior, "_early")] if interior else []),
        *on_halos("finish", [k for k in placed.exchanged if blocks[k].has_neighbours]),
        launch(rest, "_padded"),
    ]
    return SharePlan(channel, executable.space, total, bounds, step_list(steps), rows)


def _plan(
    executable: Executable, bounds: Bounds, views: list[View], arrays: list[Data]
) -> SharePlan:
    if not views and any(strided.is_same(data, view._own) for view in living for data in arrays):
        raise TypeError(
            "a distributed launch has global indexes, and `.local` starts at 0 on every "
            "rank. Pass the distributed View itself, or launch with pk.parallel_for."
        )
    return _plan_for_blocks(executable, bounds, *(view._block for view in views))


def install() -> None:
    one_thread = sys.intern(Schedule(threads=()).to_json())
    _core.set_share_hooks(_plan, REWRITE, kernels.run_items, one_thread)
