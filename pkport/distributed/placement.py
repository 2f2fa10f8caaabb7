"""Which items of a launch are this rank's, and which Views need their ghosts for them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from pkport.distributed.accesses import Access
from pkport.distributed.split import MOST_SPLIT_AXES, Box, Split, choose, peeled
from pkport.distributed.world import Channel

Bounds = tuple[int, ...]  # each axis's start and stop in turn


@dataclass(frozen=True, eq=False)
class Block:
    """How one View lies on this rank. No two Views share one."""

    channel: Channel
    tag: int  # of its messages
    split: Split
    ghosts: tuple[int, ...]
    interior: Box
    has_neighbours: bool


@dataclass(frozen=True)
class Placement:
    items_of: Callable[[int], Box]  # a rank
    own_bounds: Bounds
    written: tuple[int, ...]  # by the numbers of their accesses
    exchanged: tuple[int, ...]
    interior_first: tuple[Bounds, ...]  # and then the rim, if there is a wait to hide


def bounds_of(box: Box) -> Bounds:
    return tuple(end for each in box for end in (each.start, each.stop))


def place(
    channel: Channel, accesses: Sequence[Access], blocks: Sequence[Block], bounds: Bounds
) -> Placement:
    """The View of the first access decides."""
    split = None
    exchanged: dict[Block, int] = {}
    interiors = []
    for access in accesses:
        block = blocks[access.number]
        if split is None:
            split = _along(block.split, access.axes)
            if math.prod(split.ranks) < channel.size:
                _refuse_split(block, access)
        if block.channel is not channel:
            raise ValueError(
                f"'{access.name}' and '{accesses[0].name}' are on different communicators"
            )
        if access.is_read and _needs_ghosts(block, access, split, bounds):
            exchanged.setdefault(block, access.number)
            interiors.append(block.interior[access.axes[0] : access.axes[-1] + 1])
    written = [access.number for access in accesses if access.is_written]
    items_of = functools.partial(_items, split, channel.size, bounds)
    own = items_of(channel.rank)
    # Where one is written too, the search for races must see the whole range.
    may_overlap = any(block.has_neighbours for block in exchanged) and not any(
        blocks[number] in exchanged for number in written
    )
    parts = _interior_first(own, interiors) if may_overlap else ()
    return Placement(items_of, bounds_of(own), tuple(written), tuple(exchanged.values()), parts)


@functools.lru_cache(1024)
def _items(split: Split | None, size: int, bounds: Bounds, rank: int) -> Box:
    whole = tuple(map(range, bounds[::2], bounds[1::2]))
    if split:
        return split.items(rank, whole)
    wanted = tuple(None if axis < MOST_SPLIT_AXES else 1 for axis in range(len(whole)))
    block = choose(tuple(map(len, whole)), size, wanted).block(rank)
    return tuple(all_[own.start : own.stop] for all_, own in zip(whole, block, strict=True))


def _interior_first(items: Box, interiors: Sequence[Box]) -> tuple[Bounds, ...]:
    core, rim = items, []
    for each in interiors:
        core, slabs = peeled(core, each)
        rim += slabs
    return tuple(map(bounds_of, (core, *rim))) if all(core) else ()


def _along(split: Split, axes: tuple[int, ...]) -> Split:
    """If no other axis is split, it numbers its blocks alike."""
    return Split(*(tuple(each[axis] for axis in axes) for each in (split.shape, split.ranks)))


def _needs_ghosts(block: Block, access: Access, split: Split, bounds: Bounds) -> bool:
    ghosts, shape = block.ghosts, block.split.shape
    if _along(block.split, access.axes) != split:
        return any(ghosts)
    if any(ghosts[axis] for axis in access.strays):
        return True
    ends = zip(access.axes, bounds[::2], bounds[1::2], strict=False)
    return any(ghosts[k] and (low < 0 or high > shape[k]) for k, low, high in ends)


def _refuse_split(block: Block, access: Access) -> NoReturn:
    rank = len(block.ghosts)
    ranks = tuple(None if axis in access.axes else 1 for axis in range(rank))
    raise ValueError(
        f"the range has {len(access.axes)} of the {rank} axes of '{access.name}', which is split "
        f"along another. Use an MDRangePolicy with them all, or make it with ranks={ranks}."
    )
