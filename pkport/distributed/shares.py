"""Plans this rank's share of a distributed launch, which bindings/share.cpp then runs."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pkport import _core, strided
from pkport.distributed import stages, steps
from pkport.distributed.accesses import Access, accesses
from pkport.distributed.placement import Block, Bounds, bounds_of, place
from pkport.distributed.split import Box
from pkport.distributed.view import View, living
from pkport.distributed.world import Channel, channel_of
from pkport.ir.nodes import Accumulator
from pkport.ir.schedule import Schedule
from pkport.parallel.request import STAGE
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import ExecutionSpace
from pkport.strided import Data

_accesses: weakref.WeakKeyDictionary[Executable, list[Access]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Plan:
    """It holds no View's memory."""

    channel: Channel
    space: ExecutionSpace  # that the kernel is compiled for
    accumulator: Accumulator | None
    bounds: Bounds
    add_step: Callable[[], None]
    exchanged: tuple[int, ...]  # by their places among the kernel's distributed Views
    written: tuple[int, ...]
    parts: Sequence[Bounds]  # each is a launch
    is_interior_first: bool  # so the first part needs no messages
    rows: list[list[Bounds]] | None  # each rank's parts, if ranks take turns in a reduction


def _rows(boxes: Sequence[Box]) -> list[list[Bounds]] | None:
    """Each rank's items, in runs that no other rank's interrupt. None if each has one."""
    columns = enumerate(zip(*filter(all, boxes), strict=True))
    if not (depth := max((axis for axis, each in columns if len(set(each)) > 1), default=0)):
        return None
    return [
        [
            bounds_of((*(range(k, k + 1) for k in row), *box[depth:]))
            for row in itertools.product(*box[:depth])
        ]
        for box in boxes
    ]


@functools.lru_cache(1024)
def _planned(executable: Executable, bounds: Bounds, *blocks: Block) -> Plan:
    kernel = executable.translation.kernel
    if (found := _accesses.get(executable)) is None:
        found = _accesses[executable] = accesses(kernel)
    channel = blocks[found[0].number].channel if blocks else channel_of()
    placed, total, rows = place(channel, found, blocks, bounds), kernel.accumulator, None
    parts: Sequence[Bounds] = () if total else placed.interior_first
    is_interior_first = bool(parts)
    # A combiner need not be commutative, and blocks that lie side by side take turns row by row.
    if total and total.keeps_order and len(bounds) > 2:
        if rows := _rows([*map(placed.items_of, range(channel.size))]):
            parts = rows[channel.rank]
    tags = sorted(blocks[number].tag for number in placed.exchanged)
    return Plan(
        channel,
        executable.space,
        total,
        bounds,
        functools.partial(channel.steps.add, steps.hash_of((bounds, tags))),
        placed.exchanged,
        placed.written,
        parts or [placed.own_bounds],  # with no rows, it still moves the random pools on
        is_interior_first,
        rows,
    )


def _plan(executable: Executable, bounds: Bounds, views: list[View], arrays: list[Data]) -> Plan:
    if not views and any(strided.is_same(each, view._own) for view in living for each in arrays):
        raise TypeError(
            "a distributed launch has global indexes, and `.local` starts at 0 on every "
            "rank. Pass the distributed View itself, or launch with pk.parallel_for."
        )
    return _planned(executable, bounds, *(view._block for view in views))


def install() -> None:
    one_thread = sys.intern(Schedule(threads=()).to_json())
    _core.set_share_hooks(_plan, STAGE, stages.items, one_thread)
