"""Which items of a launch are this rank's, and which Views need their ghosts for them."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from pkport.analysis.affine import AffineForm, leaf_bit
from pkport.analysis.symbolic import summarise
from pkport.distributed.split import MOST_SPLIT_AXES, Box, Split, choose, peel
from pkport.distributed.world import Channel
from pkport.ir.nodes import Array, Kernel
from pkport.transforms.simplify import simplify

Bounds = tuple[int, ...]  # each axis's start and stop in turn


class ViewUse(NamedTuple):
    number: int  # among the kernel's distributed Views
    name: str
    is_written: bool
    is_read: bool
    axes: tuple[int, ...]  # for each axis of the launch's range, the View's axis that it indexes
    offset_axes: frozenset[int]  # along these, an item may read at an index other than its own


def view_uses(kernel: Kernel) -> list[ViewUse]:
    """How the kernel uses each of its distributed Views. Those that it writes come first."""
    summary = summarise(kernel, simplify(kernel.body, kernel.totals))
    by_array = summary.by_array()

    def use_of(number: int, array: Array) -> ViewUse:
        accesses = by_array.get(array, [])
        axes = _axes_of_range(array.rank, [access.index for access in accesses], summary.items)
        loads = [access for access in accesses if not access.writes]
        offset_axes = frozenset(
            axis
            for load in loads
            for axis, item_axis in enumerate(summary.item_axes(load))
            if axis not in axes or item_axis != axes.index(axis)
        )
        return ViewUse(
            number, array.name, len(loads) < len(accesses), bool(loads), axes, offset_axes
        )

    arrays = [x for x in kernel.parameters if isinstance(x, Array) and x.windows]
    uses = [use_of(number, array) for number, array in enumerate(arrays)]
    return sorted(uses, key=lambda view: (not view.is_written, not view.is_read))


def _axes_of_range(
    rank: int, indexes: list[tuple[AffineForm, ...]], items: tuple[AffineForm, ...]
) -> tuple[int, ...]:
    """The consecutive axes of an array that the range's axes index most often.

    For `f[q, x, y]` over a range of `x` and `y`, they are the last two. A tie goes to the first.
    """
    count = min(len(items), rank)
    votes = Counter(
        (item_axis, axis)
        for index in indexes
        for axis, form in enumerate(index)
        for item_axis, item in enumerate(items)
        if form.depends & leaf_bit(item)
    )
    runs = (tuple(range(first, first + count)) for first in range(rank - count + 1))
    return max(runs, key=lambda run: sum(votes[pair] for pair in enumerate(run)))


@dataclass(frozen=True, eq=False)
class Subdomain:
    """This rank's block of one View. No two Views share a Subdomain."""

    channel: Channel
    tag: int  # of its messages
    split: Split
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
            interiors.append(block.split.interior(channel.rank)[use.axes[0] : use.axes[-1] + 1])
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
    return Split(tuple(split.shape[k] for k in axes), tuple(split.ranks[k] for k in axes))


def _needs_ghosts(block: Subdomain, use: ViewUse, split: Split, bounds: Bounds) -> bool:
    ghosts, shape = block.split.ghosts, block.split.shape
    if _along(block.split, use.axes) != split:
        return any(ghosts)
    if any(ghosts[axis] for axis in use.offset_axes):
        return True
    ends = zip(use.axes, bounds[::2], bounds[1::2], strict=False)
    return any(ghosts[k] and (low < 0 or high > shape[k]) for k, low, high in ends)


def _refuse_split(block: Subdomain, use: ViewUse) -> NoReturn:
    rank = len(block.split.ghosts)
    ranks = tuple(None if axis in use.axes else 1 for axis in range(rank))
    raise ValueError(
        f"the range has {len(use.axes)} of the {rank} axes of '{use.name}', which is split "
        f"along another. Use an MDRangePolicy with them all, or make it with ranks={ranks}."
    )
