"""Windows of a dense array that are boxes of its indexes."""

from __future__ import annotations

from typing import Any

from pkport import strided

Box = tuple[range, ...]


def box_of(window: Any, dense: Any) -> Box | None:
    """The indexes of `dense` that `window` covers. None if it is no box, or runs backwards."""
    if window.dtype != dense.dtype or not window.size:
        return None
    steps = [(stride, n) for stride, n in zip(window.strides, window.shape, strict=True) if n > 1]
    steps = [step for step in steps if step[0]]
    lengths, rest = dict(steps), window.address - dense.address
    box = [range(1)] * dense.ndim
    is_regular = len(lengths) == len(steps) and rest >= 0
    for axis in strided.memory_order(dense):
        if dense.shape[axis] > 1:
            start, rest = divmod(rest, dense.strides[axis])
            box[axis] = range(start, start + lengths.pop(dense.strides[axis], 1))
    is_inside = all(side.stop <= n for side, n in zip(box, dense.shape, strict=True))
    return tuple(box) if is_regular and is_inside and not (lengths or rest) else None


def part_of(array: Any, box: Box) -> Any:
    return strided.indexed(array, tuple(slice(side.start, side.stop) for side in box))


def without(box: Box, hole: Box) -> list[Box]:
    """Disjoint boxes that cover what `hole` leaves of `box`."""
    pairs = zip(box, hole, strict=True)
    common = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    if not all(common):
        return [box]
    return [
        (*common[:axis], side, *box[axis + 1 :])
        for axis, (outer, inner) in enumerate(zip(box, common, strict=True))
        for side in (range(outer.start, inner.start), range(inner.stop, outer.stop))
        if side
    ]
