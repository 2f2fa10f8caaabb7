"""Which rank has which cells. This is arithmetic alone, and the same on every rank."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

MOST_SPLIT_AXES = 3
Box = tuple[range, ...]  # of global indexes


class Piece(NamedTuple):
    """Ghosts of one rank, and the cells of `owner` that they mirror."""

    owner: int
    ghosts: Box
    cells: Box


@dataclass(frozen=True)
class Split:
    """A grid of blocks, numbered in C's order. Along an axis, the longer blocks come first."""

    shape: tuple[int, ...]
    ranks: tuple[int, ...]
    ghosts: tuple[int, ...] = ()  # their width along each axis
    periodic: tuple[bool, ...] = ()

    def start(self, axis: int, place: int) -> int:
        length, longer = divmod(self.shape[axis], self.ranks[axis])
        return place * length + min(place, longer)

    def places(self, rank: int) -> list[int]:
        return [rank // math.prod(self.ranks[k + 1 :]) % n for k, n in enumerate(self.ranks)]

    def block(self, rank: int) -> Box:
        return tuple(
            range(self.start(axis, place), self.start(axis, place + 1))
            for axis, place in enumerate(self.places(rank))
        )

    def items(self, rank: int, whole: Box) -> Box:
        """The rank's share of a launch. What lies beyond an edge goes to the block at that edge."""
        items = list(whole)
        for axis, (place, span, launch) in enumerate(
            zip(self.places(rank), self.block(rank), whole, strict=False)
        ):
            last = max(min(self.ranks[axis], self.shape[axis]) - 1, 0)
            start = max(span.start, launch.start) if place else launch.start
            stop = min(span.stop, launch.stop) if place != last else launch.stop
            items[axis] = range(start, max(start, stop))
        return tuple(items)

    def padded(self, rank: int) -> Box:
        """The block and its ghosts. A non-periodic edge has none, nor has an empty block."""
        if not all(block := self.block(rank)):
            return block
        axes = zip(block, self.ghosts, self.periodic, self.shape, strict=True)
        return tuple(
            range(span.start - width, span.stop + width)
            if wraps
            else range(max(span.start - width, 0), min(span.stop + width, size))
            for span, width, wraps, size in axes
        )

    def interior(self, rank: int) -> Box:
        """The cells that lie further from any other rank's cells than the ghosts are wide."""
        interior = []
        axes = zip(self.block(rank), self.padded(rank), self.ghosts, self.ranks, strict=True)
        for span, padded, ghosts, count in axes:
            width = ghosts if count > 1 else 0
            start = span.start + (width if padded.start < span.start else 0)
            interior.append(range(start, span.stop - (width if padded.stop > span.stop else 0)))
        return tuple(interior)

    def pieces(self, rank: int) -> Iterator[Piece]:
        """The rank's ghosts, with corners. Wide ones span several blocks, or several periods."""
        block = self.block(rank)
        runs = itertools.starmap(self._runs, enumerate(self.padded(rank)))
        for crossing in itertools.product(*runs):
            places, mirrors, cells = zip(*crossing, strict=True)
            if mirrors != block:
                owner = sum(
                    place * math.prod(self.ranks[k + 1 :]) for k, place in enumerate(places)
                )
                yield Piece(owner, mirrors, cells)

    def _runs(self, axis: int, indexes: range) -> Iterator[tuple[int, range, range]]:
        """Cut `indexes` at blocks' edges. Gives each run's block, the run, and its real cells."""
        start, at = functools.partial(self.start, axis), indexes.start
        while at < indexes.stop:
            cell = at % self.shape[axis]
            place = bisect.bisect_right(range(self.ranks[axis]), cell, key=start) - 1
            length = min(start(place + 1) - cell, indexes.stop - at)
            yield place, range(at, at + length), range(cell, cell + length)
            at += length


@functools.lru_cache(256)
def choose(shape: tuple[int, ...], size: int, ranks: tuple[int | None, ...]) -> Split:
    """The grid whose largest block, with a layer of ghosts, is smallest. Early axes win ties."""
    divisors = [k for k in range(size, 0, -1) if size % k == 0]
    options = [[count] if count else divisors for count in ranks]
    grids = [grid for grid in itertools.product(*options) if math.prod(grid) == size]
    if not grids:
        raise ValueError(f"ranks={ranks} cannot be filled in to make a grid of {size} rank(s)")

    def cost(grid: tuple[int, ...]) -> int:
        return math.prod(-(-n // k) + 2 * (k > 1) for n, k in zip(shape, grid, strict=True))

    return Split(shape, min(grids, key=cost))


def within(box: Box, outer: Box) -> tuple[slice, ...]:
    """The key for `box`, in an array that holds `outer`."""
    return tuple(
        slice(span.start - around.start, span.stop - around.start)
        for span, around in zip(box, outer, strict=True)
    )


def peel(box: Box, inner: Box) -> tuple[Box, list[Box]]:
    """The part of `box` that is inside `inner`, and the slabs around that."""
    core, rim = list(box), []
    for axis, (span, kept) in enumerate(zip(box, inner, strict=False)):
        start = min(max(kept.start, span.start), span.stop)
        stop = min(max(kept.stop, start), span.stop)
        for side in range(span.start, start), range(stop, span.stop):
            rim.append((*core[:axis], side, *core[axis + 1 :]))
        core[axis] = range(start, stop)
    return tuple(core), [slab for slab in rim if all(slab)]
