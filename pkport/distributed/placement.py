"""Which items of a launch are this rank's, and which Views need their ghosts for them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from pkport.distributed.accesses import ViewUse
from pkport.distributed.split import MOST_SPLIT_AXES, Box, Split, choose, peel
from pkport.distributed.world import Channel

Bounds = tuple[int, ...]  # each axis's start and stop in turn


@dataclass(frozen=True, eq=False)
class Subdomain:
    """This rank's block of one View. No two Views share a Subdomain."""

    channel: Channel
    tag: int  # of its messages
    split: Split
    ghosts: tuple[int, ...]
    interior: Box
    has_neighbours: bool


@dataclass(frozen=True)
class Placement:
    items_of: Callable[[int], Box]  # gives a rank's items
    own_bounds: Bounds
    written: tuple[int, ...]  # the Views' numbers, here and below
    exchanged: tuple[int, ...]
    interior_first: tuple[Bounds, ...]  # the interior and then the rim, if there is a wait to hide


def bounds_of(box: Box) -> Bounds:
    return tuple(end for span in box for end in (span.start, span.stop))


def place(
    channel: Channel, uses: Sequence[ViewUse], blocks: Sequence[Subdomain], bounds: Bounds
) -> Placement:
    """Divide a launch among the ranks as the first View in `uses` is divided."""
    split = None
    exchanged: dict[Subdomain, int] = {}
    interiors = []
    for use in uses:
        block = blocks[use.number]
        if split is None:
            split = _along(block.split, use.axes)
            if math.prod(split.ranks) < channel.size:
                _refuse_split(block, use)
        if block.channel is not channel:
            raise ValueError(f"'{use.name}' and '{uses[0].name}' are on different communicators")
        if use.is_read and _needs_ghosts(block, use, split, bounds):
            exchanged.setdefault(block, use.number)
            interiors.append(block.interior[use.axes[0] : use.axes[-1] + 1])
    written = [use.number for use in uses if use.is_written]
    items_of = functools.partial(_items, split, channel.size, bounds)
    items = items_of(channel.rank)
    # If an exchanged View is also written, the test for races must see the range in one piece.
    may_overlap = any(block.has_neighbours for block in exchanged) and not any(
        blocks[number] in exchanged for number in written
    )
    parts = _interior_first(items, interiors) if may_overlap else ()
    return Placement(items_of, bounds_of(items), tuple(written), tuple(exchanged.values()), parts)


@functools.lru_cache(1024)
def _items(split: Split | None, size: int, bounds: Bounds, rank: int) -> Box:
    whole = tuple(map(range, bounds[::2], bounds[1::2]))
    if split:
        return split.items(rank, whole)
    ranks = tuple(None if axis < MOST_SPLIT_AXES else 1 for axis in range(len(whole)))
    block = choose(tuple(map(len, whole)), size, ranks).block(rank)
    return tuple(span[part.start : part.stop] for span, part in zip(whole, block, strict=True))


def _interior_first(items: Box, interiors: Sequence[Box]) -> tuple[Bounds, ...]:
    core, rim = items, []
    for interior in interiors:
        core, slabs = peel(core, interior)
        rim += slabs
    return tuple(map(bounds_of, (core, *rim))) if all(core) else ()


def _along(split: Split, axes: tuple[int, ...]) -> Split:
    """`split` along these axes only. If no other axis is split, the blocks keep their numbers."""
    return Split(*(tuple(values[axis] for axis in axes) for values in (split.shape, split.ranks)))


def _needs_ghosts(block: Subdomain, use: ViewUse, split: Split, bounds: Bounds) -> bool:
    ghosts, shape = block.ghosts, block.split.shape
    if _along(block.split, use.axes) != split:
        return any(ghosts)
    if any(ghosts[axis] for axis in use.offset_axes):
        return True
    ends = zip(use.axes, bounds[::2], bounds[1::2], strict=False)
    return any(ghosts[k] and (low < 0 or high > shape[k]) for k, low, high in ends)


def _refuse_split(block: Subdomain, use: ViewUse) -> NoReturn:
    rank = len(block.ghosts)
    ranks = tuple(None if axis in use.axes else 1 for axis in range(rank))
    raise ValueError(
        f"the range has {len(use.axes)} of the {rank} axes of '{use.name}', which is split "
        f"along another. Use an MDRangePolicy with them all, or make it with ranks={ranks}."
    )
