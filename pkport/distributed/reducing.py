"""A reduction over all ranks. Each gathers all partial results, and joins them in one order."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core
from pkport.distributed import stages
from pkport.distributed.placement import bounds_of
from pkport.distributed.shares import Share
from pkport.distributed.world import mpi, wait
from pkport.ir.nodes import Accumulator
from pkport.parallel.request import STAGE

_FIELD = 16  # bytes; kernels need strides that are whole numbers of any element


@functools.lru_cache(256)
def _record(total: Accumulator) -> np.dtype[Any]:
    """Whether the rank failed, its sum of ranges, and then the accumulator's numbers."""
    names = ["failed", "ranges", *map(stages.partial_name, range(len(total.variables)))]
    formats = [np.dtype(bool), np.dtype(np.int64), *(var.dtype.dtype for var in total.variables)]
    size = _FIELD * len(names)
    offsets = [*range(0, size, _FIELD)]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def _rows(share: Share, rank: int, depth: int) -> list[tuple[int, ...]]:
    """A rank's items in runs that no other rank's interrupt, if `depth` axes come before those."""
    items = share.placement.items_of(rank)
    return [
        bounds_of((*(range(k, k + 1) for k in row), *items[depth:]))
        for row in itertools.product(*items[:depth])
    ]


def _last_split_axis(share: Share) -> int:
    boxes = [box for box in map(share.placement.items_of, range(share.channel.size)) if all(box)]
    columns = enumerate(zip(*boxes, strict=True))
    return max((axis for axis, column in columns if len(set(column)) > 1), default=0)


def _partials(share: Share, total: Accumulator) -> NDArray[Any]:
    channel, record = share.channel, _record(total)
    # A combiner need not be commutative, and blocks that lie side by side take turns row by row.
    depth = 0
    if total.keeps_order and len(share.bounds) > 2:
        depth = channel.agreed("parallel_reduce", lambda: _last_split_axis(share))
    own = _rows(share, channel.rank, depth) if depth else [share.placement.own_bounds]
    channel.steps.count += 1
    failure, ranges = None, channel.steps.ranges % 2**63
    try:
        share.start()
        # With no rows, it still moves the random pools on.
        parts = share.policies(own or [share.placement.own_bounds])
        found = share.run_late(parts)[: len(own)]
        mine = np.array([(False, ranges, *numbers) for numbers in found], record)
    except Exception as error:
        failure, mine = error, np.ones(len(own), record)
        mine["ranges"] = ranges
    if depth:
        rows = [_rows(share, rank, depth) for rank in range(channel.size)]
        counts, starts = [*map(len, rows)], [each[::2] for own in rows for each in own]
        everyone = np.empty(len(starts), record)
        sizes = [count * record.itemsize for count in counts]
        wait([channel.comm.Iallgatherv((mine, mpi().BYTE), (everyone, sizes, mpi().BYTE))])
        everyone = everyone[sorted(range(len(starts)), key=starts.__getitem__)]
    else:
        everyone = np.empty(channel.size, record)
        wait([channel.comm.Iallgather((mine, mpi().BYTE), (everyone, mpi().BYTE))])
        channel.steps.require_same(everyone["ranges"].tolist())
    if np.count_nonzero(everyone["failed"]):
        failures = enumerate(channel.everyones(failure))
        number, first = next((k, each) for k, each in failures if each is not None)
        raise failure or channel.from_rank(number, first)
    if failure:
        raise failure
    return everyone


def reduce(share: Share) -> Any:
    partials = _partials(share, share.executable.translation.kernel.accumulator)
    columns = {name: partials[name] for name in (partials.dtype.names or ())[2:]}
    keywords = share.keywords | columns | {STAGE: stages.join}
    one_item = share.compiled_policy((0, 1) * (len(share.bounds) // 2))
    return _core.parallel_reduce("join ranks", one_item, *share.work, **keywords)
