"""Indexing functions, and `view[key]` wherever that takes more than NumPy on a small array."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core, classifier, strided
from pkport._core import DeviceArray, as_result
from pkport.array import operands
from pkport.array.api import creation, searching, sorting, statistics
from pkport.array.api.manipulation import flatten
from pkport.array.kernels import gathering, scanning
from pkport.array.kernels.compaction import Marks, fill
from pkport.array.kernels.gathering import Selection, require_index
from pkport.array.kernels.mapping import copy_into, copy_of, map_into, moved
from pkport.array.operands import as_data, dtype_of
from pkport.backends.interface import HOST, device_of
from pkport.dtypes import int64
from pkport.runtime import recording, transfers
from pkport.runtime.recording import overridable, planned
from pkport.strided import DATA_TYPES, Data
from pkport.view_fields import is_atomic
from pkport.views import pool, small, storage
from pkport.views.view import View, share

_EVERYTHING = slice(None)
_LONG_ROW = 32


def as_entry(value: Any) -> Any:
    """One entry of a key as an int, a slice, None, an ellipsis or an array of ints or bools."""
    if value is None or value is ... or type(value) in (int, slice):
        return value
    if not isinstance(value, bool | list | tuple | range) and not hasattr(value, "shape"):
        if hasattr(value, "__index__"):
            return operator.index(value)
        raise IndexError(f"a View is indexed by integers, slices and arrays, not by {value!r:.60}")
    array = as_data(value)
    if isinstance(value, list | tuple | range) and not array.size:
        return as_data(np.empty(array.shape, np.int64))
    if array.dtype.kind not in "biu":
        raise IndexError(f"an array of indexes holds integers or bools, not {array.dtype}")
    if isinstance(array, np.ndarray) and array.dtype == np.uint64 and array.size:
        if (greatest := int(array.max())) >= 2**63:  # NumPy would take it for a negative one
            raise IndexError(f"index {greatest} is out of bounds for any axis")
    is_number = not array.ndim and array.dtype.kind != "b" and not strided.is_traced(array)
    return int(as_result(array)) if is_number else array


def _entries(key: Any) -> tuple[Any, ...]:
    return tuple(map(as_entry, key if isinstance(key, tuple) else (key,)))


def _arrays(entries: tuple[Any, ...]) -> list[Any]:
    return [entry for entry in entries if isinstance(entry, DATA_TYPES)]


def _on_host(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(moved(x, HOST) if isinstance(x, DeviceArray) else x for x in entries)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, DATA_TYPES) and entry.dtype.kind == "b"


def axes_indexed_by(entry: Any) -> int:
    return entry.ndim if _is_mask(entry) else int(entry is not None and entry is not ...)


def _is_cheap(data: Data, entries: tuple[Any, ...]) -> bool:
    """Whether `data[entries]` is on the host and surely small enough to leave to NumPy."""
    sizes = [index.size for index in _arrays(entries) if not _is_mask(index)]
    return isinstance(data, np.ndarray) and data.size * math.prod(sizes) < small.limit


def require_mask(mask: Data, data: Data, axis: int) -> None:
    """Raise unless `mask` fits the axes from `axis` on. By the standard, an empty axis fits any."""
    extents = data.shape[axis : axis + mask.ndim]
    if len(extents) < mask.ndim or any(
        m not in (n, 0) for m, n in zip(mask.shape, extents, strict=True)
    ):
        raise IndexError(
            f"a mask of shape {mask.shape} does not fit shape {data.shape} at axis {axis}"
        )


def selection_of(data: Data, entries: tuple[Any, ...]) -> Selection:
    """The elements that a key with arrays in it picks, by NumPy's rules."""
    device, skipped = device_of(data), data.ndim - sum(map(axes_indexed_by, entries))
    if skipped < 0 or sum(entry is ... for entry in entries) > 1:
        raise IndexError(f"there are too many indexes or ellipses for shape {data.shape}")
    plain: list[Any] = []  # the key, with a whole slice for each axis that an array indexes
    indexes: dict[int, Data] = {}
    axes, places, axis = [], [], 0
    for place, entry in enumerate(entries):
        if entry is None or entry is ... or isinstance(entry, slice):
            plain += [_EVERYTHING] * skipped if entry is ... else [entry]
            axis += skipped if entry is ... else axes_indexed_by(entry)
            continue
        places.append(place)
        if isinstance(entry, int):
            require_index(entry, axis, data.shape[axis])
            arrays: Sequence[Data] = [np.asarray(entry)]
        elif _is_mask(entry):
            require_mask(entry, data, axis)
            arrays = searching.nonzero_indexes(entry if entry.ndim else flatten(entry))
        else:
            arrays = [entry]
        for k, index in enumerate(arrays):
            indexes[len(plain)] = moved(index, device) if index.ndim else index
            axes.append(axis + k)
            plain.append(_EVERYTHING if axes_indexed_by(entry) else None)
        axis += axes_indexed_by(entry)
    table = strided.indexed(data, tuple(plain))
    try:
        picked = operands.common_shape("indexing", [index.shape for index in indexes.values()])
    except ValueError as error:
        raise IndexError(str(error)) from None
    rest = [k for k in range(table.ndim) if k not in indexes]
    # Adjacent arrays put their axes in their own place in the result, and others put them first.
    at = min(indexes) if places[-1] - places[0] == len(places) - 1 else 0
    extents, steps = [table.shape[k] for k in rest], [table.strides[k] for k in rest]
    shape = storage.as_shape((*extents[:at], *picked, *extents[at:]))
    trailing = (..., *[None] * (len(rest) - at))
    indexes = {k: strided.indexed(index, trailing) for k, index in indexes.items()}
    steps[at:at] = [0] * len(picked)
    return Selection(table, shape, indexes, tuple(steps), tuple(axes))


def _require_within(selection: Selection) -> None:
    """Raise for an index out of bounds. While a graph records, only the kernel can check."""
    for name, (axis, index) in zip(selection.axes, selection.indexes.items(), strict=True):
        for extreme in () if recording.current() else (statistics.min, statistics.max):
            require_index(int(extreme(index)), name, selection.table.shape[axis])


def _gather(selection: Selection) -> Any:
    # No kernel checks the indexes of an empty result.
    if 0 in selection.shape and all(index.size for index in selection.indexes.values()):
        _require_within(selection)
    return selection.gather()


def _take(data: Data, index: Data, axis: int) -> Any:
    if not data.size or not index.ndim:
        return _gather(selection_of(data, (*[_EVERYTHING] * axis, index)))
    return gathering.take(data, moved(index, device_of(data)), axis)


def pick(data: Data, mask: Data) -> Any:
    """`data[mask]`, for a mask of the same rank."""
    require_mask(mask, data, 0)
    mask = moved(mask, device_of(data))
    if isinstance(data, np.ndarray):
        if small.is_small(mask):
            return data[mask]
        if data.flags.c_contiguous or data.ndim == 1:
            return Marks(mask).pick(data.reshape(-1))
    count = int(searching.count_nonzero(mask))
    out = storage.allocate((count,), dtype_of(data), device_of(data))
    if count:
        scanning.pick_elements(out, mask, data)
    return out


def select(view: Any, key: Any) -> View:
    """`view[key]`."""
    data, entries = as_data(view), _entries(key)
    if not _arrays(entries):
        part = strided.indexed(data, entries)
        if len(entries) == data.ndim and all(isinstance(entry, int) for entry in entries):
            return as_result(copy_of(part) if recording.current() else share(part).data[()])
        return share(part, is_atomic(view))
    *before, last = entries
    if isinstance(last, DATA_TYPES) and all(type(x) is slice and x == _EVERYTHING for x in before):
        if not _is_mask(last) and len(before) < data.ndim:
            return as_result(_take(data, last, len(before)))
        if not before and last.ndim == data.ndim:
            return as_result(pick(data, last))
        if last.ndim == 1 and last.shape == data.shape[len(before) : len(entries)]:
            return as_result(_take(data, searching.nonzero_indexes(last)[0], len(before)))
    if _is_cheap(data, entries):
        return as_result(data[_on_host(entries)])
    selection = selection_of(data, entries)
    if isinstance(data, np.ndarray) and small.is_few(math.prod(selection.shape), small.COSTLY):
        return as_result(data[_on_host(entries)])
    return as_result(_gather(selection))


@pool.reclaiming
def _as_source(value: Any, data: Data) -> Any:
    """The value to assign to `data`, as an array. As in NumPy, numbers must fit the dtype."""
    source = classifier.adapt(value)
    if classifier.is_usable(source) and (
        source.ndim or isinstance(source, DeviceArray) or recording.current()
    ):
        operands.require_castable("assignment", source.dtype, data.dtype)
        return as_data(source)
    operands.require_castable("assignment", np.asarray(source).dtype, data.dtype)
    converted = np.empty(np.shape(source), data.dtype)
    converted[...] = source[()] if isinstance(source, np.ndarray) else source
    return as_data(converted) if converted.ndim else converted


def _is_choice(view: View, key: Any, value: Any) -> bool:
    """Whether `view[key] = value` is `where(key, value, view)`, which can be queued."""
    is_mask = isinstance(key, View) and key.dtype.kind == "b" and key.device == view.device
    is_number = type(value) in (int, float) and view.dtype.kind == "f"
    return is_mask and is_number and key.shape == view.shape != ()


def _are_alike_and_flat(*arrays: Data) -> bool:
    """Whether they are host arrays of one shape, which NumPy flattens without a copy."""
    return all(
        type(x) is np.ndarray
        and x.shape == arrays[0].shape
        and (x.ndim == 1 or x.flags.c_contiguous)
        for x in arrays
    )


def assign(view: View, key: Any, value: Any) -> None:
    """`view[key] = value`."""
    if _core.is_recording() and not recording.current() and _is_choice(view, key, value):
        view[...] = searching.where(key, value, view)
        return
    data, entries = as_data(view), _entries(key)
    if _arrays(entries):
        strided.require_writeable(data)
    if isinstance(value, list | tuple) and [*map(type, entries)] == [int] * data.ndim:
        np.empty(1, data.dtype)[0] = value  # raises as NumPy does for a sequence in one element
    source = _as_source(value, data)
    if strided.is_managed(data) and isinstance(source, np.ndarray):
        data = transfers.on_host(data)
    if not _arrays(entries):
        copy_into(strided.indexed(data, entries), source, "assign")
    elif (
        len(entries) == 1
        and _is_mask(mask := entries[0])
        and mask.size
        and source.size == 1
        and not small.is_small(data)
    ):
        require_mask(mask, data, 0)
        if (
            _are_alike_and_flat(data, mask)
            and not strided.may_overlap(data, mask)
            and type(source) is np.ndarray
        ):
            fill(
                data.reshape(-1), mask.reshape(-1), small.quietly(source.astype, data.dtype).flat[0]
            )
            return
        mask = strided.indexed(mask, (..., *[None] * (data.ndim - mask.ndim)))
        number = storage.allocate((), dtype_of(data), device := device_of(data))
        copy_into(number, source)
        map_into(data, "where", moved(mask, device), number, data, label="assign")
    elif isinstance(data, np.ndarray):
        entries, source = _on_host(entries), moved(source, HOST)
        if not _scatter_on_host(data, entries, source):
            _core.note_write(data)
            small.quietly(pool.call, data.__setitem__, entries, source)
    else:
        _scatter(selection_of(data, entries), source)


def _scatter_on_host(data: NDArray[Any], entries: tuple[Any, ...], source: NDArray[Any]) -> bool:
    """`data[entries] = source` by a kernel, in the large cases for which NumPy is slow."""
    arrays = _arrays(entries)
    # NumPy has quick loops for indexes into a vector, and for long rows.
    if (
        len(entries) == 1
        and not _is_mask(arrays[0])
        and (data.ndim < 2 or data.shape[-1] > _LONG_ROW)
    ):
        return False
    if small.is_few(max(source.size, *(index.size for index in arrays)), small.COSTLY):
        return False
    if source.dtype != data.dtype or any(strided.may_overlap(data, x) for x in (source, *arrays)):
        return False
    if any(map(_is_mask, arrays)):
        if len(entries) > 1 or small.is_small(data) or not _are_alike_and_flat(data, arrays[0]):
            return False
        if is_fit := source.shape == ((marks := Marks(arrays[0])).count,):
            marks.put(data.reshape(-1), source)
        return is_fit
    selection = selection_of(data, entries)
    if source.ndim > len(selection.shape) or 0 in selection.shape:
        return False
    strided.require_broadcast(source.shape, selection.shape)
    _require_within(selection)
    selection.scatter(strided.broadcast(source, selection.shape))
    return True


def _scatter(selection: Selection, source: Data) -> None:
    table, device = selection.table, device_of(selection.table)
    while source.ndim > len(selection.shape) and source.shape[0] == 1:
        source = strided.along(source, 0, 0)
    strided.require_broadcast(source.shape, selection.shape)
    if not math.prod(selection.shape):
        return
    # Nothing is written before every index is known to be good, nor read after it is overwritten.
    flat: Any = creation.zeros((1,) * len(selection.shape), dtype=int64, device=device)
    indexes = {}
    _require_within(selection)
    for axis, index in selection.indexes.items():
        indexes[axis] = copy_of(index, int64)
        flat = flat * table.shape[axis] + as_result(indexes[axis]) % table.shape[axis]
    source = moved(source, device) if device_of(source) is not device else copy_of(source)
    if source.size > 1 and flat.size > 1:
        source = _last_writes(flat, strided.broadcast(source, selection.shape))
    dataclasses.replace(selection, indexes=indexes).scatter(source)


def _last_writes(targets: View, values: Data) -> Any:
    """`values`, where all that have the same target are replaced by the last of them."""
    line = flatten(as_data(targets))
    order = as_result(sorting.order_of(line))
    last = order[searching.searchsorted(as_result(line)[order], line, side="right") - 1]
    indexes = {}
    for axis in reversed([k for k, n in enumerate(targets.shape) if n > 1]):
        last, index = divmod(last, targets.shape[axis])
        indexes[axis] = strided.viewed(as_data(index), np.ndarray.reshape, targets.shape)
    return Selection.along(values, values.shape, indexes).gather()


def as_indices(name: str, indices: Any) -> Any:
    data = as_entry(indices) if isinstance(indices, list | tuple) else as_data(indices)
    if data.dtype == np.uint64:
        as_entry(data)  # raises for an index of 2**63 or more
    if data.dtype.kind not in "iu":
        raise TypeError(f"{name}: the indices are integers, not {data.dtype}")
    return data


def _suit_numpy(data: Data, indices: Data, picked: int) -> bool:
    """NumPy would take a uint64 of 2**64 - 1 for -1, and checks no index of an empty result."""
    is_on_host = type(data) is type(indices) is np.ndarray and indices.dtype != np.uint64
    return is_on_host and picked > 0 and small.is_few(picked, small.COSTLY)


@overridable
@planned
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> View:
    """A copy of the slices of `x` at `indices` along `axis`.

    >>> pk.take(pk.asarray([5, 6, 7]), pk.asarray([2, -3]))
    View([7, 5], int64)
    """
    data, chosen = as_data(x), as_indices("take", indices)
    if axis is None and data.ndim > 1:
        raise ValueError(f"take needs an axis for an array of shape {data.shape}")
    before = [_EVERYTHING] * operands.one_axis("take", 0 if axis is None else axis, data.shape)
    if not chosen.ndim and not strided.is_traced(chosen):
        return as_result(copy_of(strided.indexed(data, (*before, as_entry(chosen)))))
    if _suit_numpy(data, chosen, data.size * chosen.size // (data.shape[len(before)] or 1)):
        if data.flags.c_contiguous:  # NumPy would first copy any other array
            return small.call(np.ndarray.take, data, chosen, len(before))
    return as_result(_take(data, chosen, len(before)))


@overridable
@planned
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> View:
    """From each line of `x` along `axis`, the elements that the same line of `indices` names.

    >>> pk.take_along_axis(pk.asarray([[5, 6], [7, 8]]), pk.asarray([[1], [0]])).tolist()
    [[6], [7]]
    """
    data, chosen = as_data(x), as_indices("take_along_axis", indices)
    axis = operands.one_axis("take_along_axis", axis, data.shape)
    pairs = [*zip(data.shape, chosen.shape, strict=False)]
    if chosen.ndim != data.ndim or any(
        n != m and 1 not in (n, m) and k != axis for k, (n, m) in enumerate(pairs)
    ):
        raise ValueError(
            f"take_along_axis: indices of shape {chosen.shape} do not fit shape {data.shape}"
        )
    shape = tuple(m if k == axis or n == 1 else n for k, (n, m) in enumerate(pairs))
    if _suit_numpy(data, chosen, math.prod(shape)) and small.is_small(data, small.COSTLY):
        places = np.indices(data.shape, sparse=True)
        before, after = places[:axis], places[axis + 1 :]
        return small.call(lambda data, chosen: data[*before, chosen, *after], data, chosen)
    if isinstance(data, np.ndarray) and small.is_few(math.prod(shape), small.COSTLY):
        return as_result(np.take_along_axis(data, moved(chosen, HOST), axis))
    return as_result(_gather(Selection.along(data, shape, {axis: moved(chosen, device_of(data))})))
