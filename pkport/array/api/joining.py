"""Manipulation functions that copy elements into a new array."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pkport import dtypes, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.api import creation, indexing, statistics
from pkport.array.api.manipulation import flatten, reshape
from pkport.array.kernels import repeating
from pkport.array.kernels.mapping import copy_into, moved
from pkport.array.operands import Axis, as_data
from pkport.backends.interface import device_of
from pkport.classifier import tensor_among
from pkport.runtime.recording import overridable, planned, recordable, traced
from pkport.strided import Data
from pkport.views import small, storage
from pkport.views.view import View, share

_FEW_ROWS = 256  # of copies, which would not keep all threads busy
_Block = tuple[tuple[Any, ...], int, tuple[slice, ...]]


def _common_type(arrays: Sequence[Data]) -> dtypes.DType:
    return dtypes.as_dtype(np.result_type(*{data.dtype for data in arrays}))


def _new(name: str, shape: Sequence[int], arrays: Sequence[Data]) -> Any:
    return storage.allocate(
        tuple(shape), _common_type(arrays), operands.common_device(name, arrays)
    )


def _as_parts(name: str, arrays: Any) -> list[Any]:
    if not (parts := [*map(as_data, arrays)]):
        raise ValueError(f"{name} needs at least one array")
    return parts


def _are_few(parts: Sequence[Data]) -> bool:
    """Whether NumPy would copy each part. It may then as well do the whole call."""
    sizes = [part.size if type(part) is np.ndarray else small.limit for part in parts]
    is_modest = sum(sizes) < 2 * small.limit  # or else the pool pays
    return is_modest and small.is_few(max(sizes), small.COSTLY)


def _assemble(
    name: str, shape: tuple[int, ...], parts: Sequence[Data], blocks: Sequence[_Block]
) -> View:
    """A new array, with `out[to] = parts[k][origin]` for each block `to, k, origin`."""
    if _are_few(parts):
        extents, dtype, copies = storage.as_shape(shape), _common_type(parts).dtype, tuple(blocks)

        def with_numpy(*parts: Any) -> Any:
            out = np.empty(extents, dtype)
            for to, k, origin in copies:
                out[to] = parts[k][origin] if origin else parts[k]
            return out

        return small.call(with_numpy, *parts)
    out = _new(name, shape, parts)
    for to, k, origin in blocks:
        copy_into(strided.indexed(out, to), strided.indexed(parts[k], origin), name)
    return as_result(out)


@recordable
def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> View:
    """The arrays end to end along `axis`; for None, all their elements in one vector.

    >>> pk.concat([pk.arange(2), pk.arange(3)])
    View([0, 1, 0, 1, 2], int64)
    """
    if (tensor := tensor_among(*(arrays := [*arrays]))) is not None:
        return cast(View, tensor.__pkport_override__("concat")(arrays, axis=axis))
    parts = _as_parts("concat", arrays)
    if _are_few(parts):
        with contextlib.suppress(ValueError, TypeError):  # the checks below give better messages
            return small.call(lambda *parts: np.concatenate(parts, axis), *parts)
    first = parts[0].shape
    if axis is None:
        place, lengths, before, after = 0, [part.size for part in parts], (), ()
    else:
        place = operands.one_axis("concat", axis, first)
        before, after = first[:place], first[place + 1 :]
        for shape in (part.shape for part in parts):
            if (len(shape), shape[:place], shape[place + 1 :]) != (len(first), before, after):
                raise ValueError(f"concat: shapes {first} and {shape} differ beyond axis {axis}")
        lengths = [part.shape[place] for part in parts]
    out = _new("concat", (*before, sum(lengths), *after), parts)
    for part, length, end in zip(parts, lengths, itertools.accumulate(lengths), strict=True):
        target = strided.along(out, place, slice(end - length, end))
        if axis is None:
            target = strided.viewed(target, np.ndarray.reshape, part.shape)
        copy_into(target, part, "concat")
    return as_result(out)


@recordable
def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> View:
    """Arrays of one shape, side by side along a new axis.

    >>> pk.stack([pk.zeros((3,)), pk.ones((3,))], axis=1).shape
    (3, 2)
    """
    if (tensor := tensor_among(*(arrays := [*arrays]))) is not None:
        return cast(View, tensor.__pkport_override__("stack")(arrays, axis=axis))
    parts = _as_parts("stack", arrays)
    first = parts[0].shape
    for part in parts:
        if part.shape != first:
            raise ValueError(f"stack takes arrays of one shape, not {first} and {part.shape}")
    axis = operands.one_axis("stack", axis, (*first, len(parts)))
    before = (slice(None),) * axis
    blocks = [((*before, k), k, ()) for k in range(len(parts))]
    return _assemble("stack", (*first[:axis], len(parts), *first[axis:]), parts, blocks)


def _copy_nest(name: str, out: Data, data: Data, loops: Sequence[tuple[int, int, int]]) -> None:
    """Copy by a nest of loops. Each is its extent, its stride in `out` and that in `data`."""
    loops = [loop for loop in loops if loop[0] != 1]
    if len(loops) > strided.MOST_AXES:
        (extent, out_step, step), *rest = sorted(loops)
        for k in range(extent):
            starts = (
                strided.restrided(out, (), (), k * out_step),
                strided.restrided(data, (), (), k * step),
            )
            _copy_nest(name, *starts, rest)
    elif out.size:
        shape, out_steps, steps = ([loop[k] for loop in loops] for k in range(3))
        copy_into(
            strided.restrided(out, shape, out_steps), strided.restrided(data, shape, steps), name
        )


def _numpy_tile(data: Any, shape: Any, split: Any, spread: Any) -> Any:
    out = np.empty(shape, data.dtype)
    out.reshape(split)[...] = data.reshape(spread)
    return out


@recordable
def tile(x: Any, repetitions: Sequence[int], /) -> View:
    """`x` laid out this many times along each axis, counted from the last.

    >>> pk.tile(pk.arange(2), (2,))
    View([0, 1, 0, 1], int64)
    """
    data, counts = as_data(x), storage.as_shape(repetitions)
    extents = (1,) * (len(counts) - data.ndim) + data.shape
    counts = (1,) * (data.ndim - len(counts)) + counts
    shape = tuple(map(operator.mul, counts, extents))
    if type(data) is np.ndarray and data.size and small.is_few(math.prod(shape), small.COSTLY):
        split = tuple(itertools.chain(*zip(counts, extents, strict=True)))
        spread = tuple(n for extent in extents for n in (1, extent))
        return small.call(_numpy_tile, data, shape, split, spread)
    data = strided.broadcast(data, extents)
    out = _new("tile", shape, [data])
    loops: list[tuple[int, int, int]] = []
    for count, n, out_step, step in zip(counts, data.shape, out.strides, data.strides, strict=True):
        loops += (count, n * out_step, 0), (n, out_step, step)
    _copy_nest("tile", out, data, loops)
    return as_result(out)


@overridable
@planned
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> View:
    """Each slice along `axis`, or each element, as often as `repeats` says for all or for each.

    >>> pk.repeat(pk.arange(3), pk.asarray([2, 0, 1]))
    View([0, 0, 2], int64)
    """
    data, counts = as_data(x), as_data(repeats)
    if (result := _repeat_few(data, repeats if type(repeats) is int else counts, axis)) is not None:
        return result
    data = flatten(data) if axis is None else data
    axis = operands.one_axis("repeat", 0 if axis is None else axis, data.shape)
    if counts.dtype.kind not in "iu":
        raise TypeError(f"repeat: the counts are integers, not {counts.dtype}")
    if counts.shape not in ((), (1,), (data.shape[axis],)):
        raise ValueError(
            f"repeat: counts of shape {counts.shape} do not fit axis {axis} of shape {data.shape}"
        )
    least = repeats if type(repeats) is int else int(statistics.min(counts)) if counts.size else 0
    if least < 0:
        raise ValueError(f"repeat: a count is negative: {least}")
    if counts.size != 1:
        return _repeat_each(data, moved(counts, device_of(data)), axis)
    return _repeat_evenly(data, least, axis)


def _repeat_few(data: Data, counts: Any, axis: Any) -> View | None:
    """NumPy's result, or None where that would be slow, or an error in its own words."""
    if (
        not small.is_small(data)
        or not data.size
        or not (axis is None or (type(axis) is int and data.ndim))
    ):
        return None
    most = (small.limit - 1) // data.size

    def with_counts(data: Any, counts: Any) -> Any:
        return data.repeat(counts, axis) if counts.item(counts.argmax()) <= most else None

    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if type(counts) is int:
            return small.call(np.ndarray.repeat, data, counts, axis) if counts <= most else None
        if type(counts) is np.ndarray and counts.dtype.kind in "iu":
            return cast("View | None", small.call_general(with_counts, data, counts))
    return None


def _repeat_evenly(data: Data, count: int, axis: int) -> View:
    shape = [n * count if k == axis else n for k, n in enumerate(data.shape)]
    if type(data) is np.ndarray and data.size * count < small.limit:
        return as_result(data.repeat(count, axis))
    if type(data) is np.ndarray and axis == data.ndim - 1 and data.size >= _FEW_ROWS and count:
        line = data if data.ndim == 1 else flatten(data)
        return as_result(repeating.spread(line, count).reshape(shape))
    out = _new("repeat", shape, [data])
    loops = [*zip(data.shape, out.strides, data.strides, strict=True)]
    n, out_step, step = loops[axis]
    loops[axis : axis + 1] = (n, out_step * count, step), (count, out_step, 0)
    _copy_nest("repeat", out, data, loops)
    return as_result(out)


def _repeat_each(data: Data, counts: Data, axis: int) -> View:
    most = int(statistics.max(counts)) if counts.size else 0
    if type(data) is np.ndarray and small.is_few(data.size * (most // 8 + 4)):
        return as_result(data.repeat(np.asarray(counts, np.intp), axis))
    if most * counts.size >= 2**62 and statistics.sum(counts, dtype=dtypes.float64) >= 2.0**62:
        raise MemoryError(f"repeat: the counts for shape {data.shape} add up to more than 2**62")
    ends = as_data(statistics.cumulative_sum(counts, dtype=dtypes.int64))
    total = int(share(ends)[-1]) if most else 0
    if data.ndim == 1:
        return as_result(repeating.expand(data, ends, total))
    places = as_data(creation.arange(counts.size, device=device_of(data)))
    return indexing.take(data, repeating.expand(places, ends, total), axis=axis)


@recordable
def roll(x: Any, /, shift: int | Sequence[int], *, axis: Axis = None) -> View:
    """`x` moved along `axis`, with what falls off one end coming in at the other.

    With no axis, the elements move as in one vector.

    >>> pk.roll(pk.arange(4), 1)
    View([3, 0, 1, 2], int64)
    """
    data = as_data(x)
    if axis is None and data.ndim != 1:
        return reshape(roll(flatten(data), shift, axis=0), data.shape)
    axis = 0 if axis is None else axis
    axes, shifts = (tuple(v) if isinstance(v, tuple | list) else (v,) for v in (axis, shift))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: there are {len(shifts)} shifts for {len(axes)} axes")
    totals = [0] * data.ndim
    count = len(axes) if len(shifts) == 1 else len(shifts)
    for k in range(count):
        rolled = operands.one_axis("roll", axes[k % len(axes)], data.shape)
        totals[rolled] += operator.index(shifts[k % len(shifts)])
    halves = []
    for total, n in zip(totals, data.shape, strict=True):
        by = total % (n or 1)
        wrapped = [(slice(by), slice(n - by, n))] if by else []
        halves.append([(slice(by, n), slice(n - by)), *wrapped])
    blocks = []
    for block in itertools.product(*halves):
        to, origin = (tuple(pair[k] for pair in block) for k in (0, 1))
        blocks.append((to, 0, origin))
    # In a graph too, the fuser must see the blocks as parts of one array.
    return _assemble("roll", data.shape, [traced(data)], blocks)
