"""Loop coalescing: the fewest loops that visit the elements of some strided arrays.

    for i in 4: for j in 8:                  for k in 32:
        y[i, j] = x[i, j] * s[0, 0]    ->        y[k] = x[k] * s

Axes are merged where all operands allow it, and each operand keeps just those along which it moves.
So one kernel serves every rank, and a broadcast is a load outside the inner loop.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pkport import strided
from pkport.strided import Data

Axes = tuple[int, ...]


class LoopNest(NamedTuple):
    extents: tuple[int, ...]  # of the loops, outermost first
    sizes: tuple[int, ...]  # how many loops each group of axes became
    operands: list[Any]  # each has only the axes along which it moves, or is a number
    moves: tuple[Axes, ...]  # for each operand, the loop of each of those axes


@functools.lru_cache(1024)
def _coalesce_layouts(
    shape: Axes, groups: tuple[Axes, ...], layouts: tuple[tuple[Axes, Axes], ...]
) -> tuple[Axes, Axes, tuple[Axes, ...], list[tuple[Axes, Axes]]]:
    """The fields of a `LoopNest`, with a shape and strides in place of each operand."""
    strides_by_operand = [
        (0,) * (len(shape) - len(own_shape))
        + tuple(stride * (n > 1) for stride, n in zip(strides, own_shape, strict=True))
        for own_shape, strides in layouts
    ]
    strides_by_axis = [*zip(*strides_by_operand, strict=True)]
    extents: list[int] = []
    strides_by_loop: list[Axes] = []
    sizes = []
    for group in groups:
        start = len(extents)
        for extent, strides in ((shape[k], strides_by_axis[k]) for k in group if shape[k] != 1):
            if len(extents) > start and strides_by_loop[-1] == tuple(s * extent for s in strides):
                extents[-1], strides_by_loop[-1] = extents[-1] * extent, strides
            else:
                extents.append(extent)
                strides_by_loop.append(strides)
        sizes.append(len(extents) - start)
    moves = [
        tuple(loop for loop, strides in enumerate(strides_by_loop) if strides[k])
        for k in range(len(layouts))
    ]
    merged = [
        (tuple(extents[loop] for loop in loops), tuple(strides_by_loop[loop][k] for loop in loops))
        for k, loops in enumerate(moves)
    ]
    return tuple(extents), tuple(sizes), tuple(moves), merged


def coalesce(
    shape: tuple[int, ...],
    groups: Iterable[Iterable[int]],
    arrays: Sequence[Data],
    inputs: Sequence[Data] = (),
) -> LoopNest:
    """Loops over the axes of each group in turn, merged where every operand allows it.

    The operands broadcast to `shape`. One of `inputs` that is a single host element is its number.
    """
    operands = [*arrays, *inputs]
    layouts = tuple([(operand.shape, operand.strides) for operand in operands])
    extents, sizes, moves, merged = _coalesce_layouts(shape, tuple(map(tuple, groups)), layouts)
    for k, operand in enumerate(operands):
        if merged[k] != layouts[k]:
            operands[k] = operand = strided.restrided(operand, *merged[k])
        if k >= len(arrays) and not moves[k] and isinstance(operand, np.ndarray):
            operands[k] = operand[()]
    return LoopNest(extents, sizes, operands, moves)


def rearrange(operands: Sequence[Data], dense: Data, window: Data) -> list[Data] | None:
    """Rearrange `operands`, which broadcast to the shape of `dense`, as `window` rearranges that.

    None if strides cannot express the result.
    """
    if window.dtype != dense.dtype:
        return None
    nest = coalesce(dense.shape, [strided.memory_order(dense)], [dense, *operands])

    def as_indexes(distance: int) -> list[int]:
        """How far each loop moves to go so many bytes through `dense`."""
        indexes, rest = [], abs(distance)
        for stride in nest.operands[0].strides:
            index, rest = divmod(rest, stride)
            indexes.append(index if distance > 0 else -index)
        return indexes

    start = as_indexes(strided.address(window) - strided.address(dense))
    axes = [*zip(window.shape, window.strides, strict=True)]
    steps = [as_indexes(stride * (n > 1)) for n, stride in axes]
    for loop, extent in enumerate(nest.extents):
        reach = [(n - 1) * step[loop] for n, step in zip(window.shape, steps, strict=True)]
        low = start[loop] + sum(min(distance, 0) for distance in reach)
        if low < 0 or low + sum(map(abs, reach)) >= extent:
            return None  # an axis of the window runs on from one of these loops into the next
    rearranged = []
    for operand, merged, loops in zip(operands, nest.operands[1:], nest.moves[1:], strict=True):
        if loops:
            by_loop = [*zip(loops, merged.strides, strict=True)]
            offset, *strides = (sum(by[k] * s for k, s in by_loop) for by in (start, *steps))
            merged = strided.restrided(merged, window.shape, strides, offset)
        rearranged.append(merged if operand.ndim else operand)
    return rearranged
