"""Indexing functions, and `view[key]` wherever that takes more than NumPy on a small array."""

from __future__ import annotations

import dataclasses
import math
import operator
from typing import Any

import numpy as np

from pkport import _core, classifier, strided
from pkport._core import DeviceArray, as_result
from pkport.array import operands
from pkport.array.api import creation, searching, sorting, statistics
from pkport.array.api.manipulation import flattened
from pkport.array.kernels import scanning
from pkport.array.kernels.gathering import Selection, out_of_bounds
from pkport.array.kernels.mapping import copy_into, copy_of, map_into, moved
from pkport.array.operands import as_data, dtype_of
from pkport.dtypes import int64
from pkport.runtime import devices, recording, transfers
from pkport.runtime.recording import overridable
from pkport.strided import DATA_TYPES, Data
from pkport.views import pool, small, storage
from pkport.views.view import View, share

_EVERYTHING = slice(None)


def _entry(given: Any) -> Any:
    """An int, a slice, None, an ellipsis, or an array of integers or bools."""
    if given is None or given is ... or type(given) in (int, slice):
        return given
    if not isinstance(given, bool | list | tuple | range) and not hasattr(given, "shape"):
        if hasattr(given, "__index__"):
            return operator.index(given)
        raise IndexError(f"a View is indexed by integers, slices and arrays, not by {given!r:.60}")
    array = as_data(given)
    if isinstance(given, list | tuple | range) and not array.size:
        return as_data(np.empty(array.shape, np.int64))
    if array.dtype.kind not in "biu":
        raise IndexError(f"an array of indexes holds integers or bools, not {array.dtype}")
    if isinstance(array, np.ndarray) and array.dtype == np.uint64 and array.size:
        if (greatest := int(array.max())) >= 2**63:  # NumPy would take it for a negative one
            raise IndexError(f"index {greatest} is out of bounds for any axis")
    is_number = not array.ndim and array.dtype.kind != "b" and not strided.is_traced(array)
    return int(as_result(array)) if is_number else array


def _entries(key: Any) -> tuple[Any, ...]:
    return tuple(map(_entry, key if isinstance(key, tuple) else (key,)))


def _arrays(entries: tuple[Any, ...]) -> list[Any]:
    return [each for each in entries if isinstance(each, DATA_TYPES)]


def _on_host(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(moved(x, None) if isinstance(x, DeviceArray) else x for x in entries)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, DATA_TYPES) and entry.dtype.kind == "b"


def _width(entry: Any) -> int:
    """How many axes it indexes."""
    return entry.ndim if _is_mask(entry) else int(entry is not None and entry is not ...)


def _is_cheap(data: Data, entries: tuple[Any, ...]) -> bool:
    """Whether NumPy would surely do little."""
    sizes = [each.size for each in _arrays(entries) if not _is_mask(each)]
    return isinstance(data, np.ndarray) and data.size * math.prod(sizes) < small.limit


def _require_mask(mask: Data, data: Data, axis: int) -> None:
    """As the standard says, an empty axis of a mask fits any."""
    extents = data.shape[axis : axis + mask.ndim]
    if len(extents) < mask.ndim or any(
        m not in (n, 0) for m, n in zip(mask.shape, extents, strict=True)
    ):
        raise IndexError(
            f"a mask of shape {mask.shape} does not fit shape {data.shape} at axis {axis}"
        )


def _selection(data: Data, entries: tuple[Any, ...]) -> Selection:
    """NumPy's rules for a key that holds arrays."""
    gpu, skipped = strided.gpu_of(data), data.ndim - sum(map(_width, entries))
    if skipped < 0 or sum(each is ... for each in entries) > 1:
        raise IndexError(f"there are too many indexes or ellipses for shape {data.shape}")
    plain: list[Any] = []
    indexes: dict[int, Data] = {}
    names, places, axis = [], [], 0
    for place, entry in enumerate(entries):
        if entry is None or entry is ... or isinstance(entry, slice):
            plain += [_EVERYTHING] * skipped if entry is ... else [entry]
            axis += skipped if entry is ... else _width(entry)
            continue
        places.append(place)
        if isinstance(entry, int):
            _require_index(entry, axis, data.shape[axis])
            found: list[Data] = [np.asarray(entry)]
        elif _is_mask(entry):
            _require_mask(entry, data, axis)
            found = [x._array for x in searching.nonzero(entry if entry.ndim else flattened(entry))]
        else:
            found = [entry]
        for k, each in enumerate(found):
            indexes[len(plain)] = moved(each, gpu) if each.ndim else each
            names.append(axis + k)
            plain.append(_EVERYTHING if _width(entry) else None)
        axis += _width(entry)
    table = strided.indexed(data, tuple(plain))
    try:
        picked = operands.common_shape("indexing", [each.shape for each in indexes.values()])
    except ValueError as error:
        raise IndexError(str(error)) from None
    rest = [k for k in range(table.ndim) if k not in indexes]
    at = min(indexes) if places[-1] - places[0] == len(places) - 1 else 0
    extents, steps = ([each[k] for k in rest] for each in (table.shape, table.strides))
    shape = storage.as_shape((*extents[:at], *picked, *extents[at:]))
    trailing = (..., *[None] * (len(rest) - at))
    indexes = {k: strided.indexed(each, trailing) for k, each in indexes.items()}
    return Selection(
        table, shape, indexes, (*steps[:at], *[0] * len(picked), *steps[at:]), tuple(names)
    )


def _require_index(index: int, axis: int, extent: int) -> None:
    if not -extent <= index < extent:
        raise IndexError("".join(map(str, out_of_bounds(index, axis, extent))))


def _require_within(selection: Selection) -> None:
    """While recording, only the kernel can check."""
    for name, (axis, each) in zip(selection.axes, selection.indexes.items(), strict=True):
        for extreme in () if recording.current() else (statistics.min, statistics.max):
            _require_index(int(extreme(each)), name, selection.table.shape[axis])


def _gathered(selection: Selection) -> Any:
    table = selection.table
    out = storage.allocate(selection.shape, dtype_of(table), strided.gpu_of(table))
    if out.size:
        selection.gather(out)
    elif all(each.size for each in selection.indexes.values()):
        _require_within(selection)
    return out


def select(view: Any, key: Any) -> View:
    data, entries = as_data(view), _entries(key)
    if not _arrays(entries):
        found = share(strided.indexed(data, entries))
        if len(entries) == data.ndim and all(isinstance(each, int) for each in entries):
            return as_result(copy_of(found._array) if recording.current() else found.data[()])
        found._is_atomic = view._is_atomic
        return found
    if _is_cheap(data, entries):
        return as_result(data[_on_host(entries)])
    mask = entries[0]
    if len(entries) == 1 and _is_mask(mask) and mask.ndim == data.ndim:
        _require_mask(mask, data, 0)
        mask = moved(mask, strided.gpu_of(data))
        count = int(searching.count_nonzero(mask))
        out = storage.allocate((count,), dtype_of(data), strided.gpu_of(data))
        if count:
            scanning.pick_elements(out, mask, data)
        return as_result(out)
    selection = _selection(data, entries)
    if isinstance(data, np.ndarray) and math.prod(selection.shape) < small.limit:
        return as_result(data[_on_host(entries)])
    return as_result(_gathered(selection))


@pool.reclaiming
def _assigned(value: Any, data: Data) -> Any:
    """The value as an array. Numbers and lists must fit the dtype, as NumPy has it."""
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


def assign(view: View, key: Any, value: Any) -> None:
    if _core.is_recording() and not recording.current() and _is_choice(view, key, value):
        view[...] = searching.where(key, value, view)
        return
    data, entries = as_data(view), _entries(key)
    if _arrays(entries):
        strided.require_writeable(data)
    if isinstance(value, list | tuple) and [*map(type, entries)] == [int] * data.ndim:
        np.empty(1, data.dtype)[0] = value  # one element: NumPy's own refusal of a sequence
    source = _assigned(value, data)
    if devices.is_managed(data) and isinstance(source, np.ndarray):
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
        _require_mask(mask, data, 0)
        mask = strided.indexed(mask, (..., *[None] * (data.ndim - mask.ndim)))
        number = storage.allocate((), dtype_of(data), gpu := strided.gpu_of(data))
        copy_into(number, source)
        map_into(data, "where", moved(mask, gpu), number, data, label="assign")
    elif isinstance(data, np.ndarray):
        # The last of several writes to one element must win, which is work for one thread.
        _core.note_write(data)
        small.quietly(pool.call, data.__setitem__, _on_host(entries), moved(source, None))
    else:
        _scatter(_selection(data, entries), source)


def _scatter(selection: Selection, source: Data) -> None:
    table, gpu = selection.table, strided.gpu_of(selection.table)
    while source.ndim > len(selection.shape) and source.shape[0] == 1:
        source = strided.along(source, 0, 0)
    strided.require_broadcast(source.shape, selection.shape)
    if not math.prod(selection.shape):
        return
    # Nothing is written before every index is known to be good, nor read after it is overwritten.
    flat: Any = creation.zeros((1,) * len(selection.shape), dtype=int64, device=devices.Device(gpu))
    indexes = {}
    _require_within(selection)
    for axis, each in selection.indexes.items():
        indexes[axis] = copy_of(each, int64)
        flat = flat * table.shape[axis] + as_result(indexes[axis]) % table.shape[axis]
    source = moved(source, gpu) if strided.gpu_of(source) != gpu else copy_of(source)
    if source.size > 1 and flat.size > 1:
        source = _last_of_each(flat._array, strided.broadcast(source, selection.shape))
    dataclasses.replace(selection, indexes=indexes).scatter(source)


def _last_of_each(targets: Data, values: Data) -> Any:
    """`values`, where each of several with one target has the value of the last of them."""
    line = flattened(targets)
    order = as_result(sorting.order_of(line))
    last = order[searching.searchsorted(as_result(line)[order], line, side="right") - 1]
    indexes = {}
    for axis in reversed([k for k, n in enumerate(targets.shape) if n > 1]):
        last, own = divmod(last, targets.shape[axis])
        indexes[axis] = strided.viewed(own._array, np.ndarray.reshape, targets.shape)
    steps = tuple(0 if k in indexes else step for k, step in enumerate(values.strides))
    return _gathered(Selection(values, values.shape, indexes, steps, tuple(indexes)))


def _positions(name: str, indices: Any) -> Any:
    found = _entry(indices) if isinstance(indices, list | tuple) else as_data(indices)
    if found.dtype == np.uint64:
        _entry(found)
    if found.dtype.kind not in "iu":
        raise TypeError(f"{name}: the indices are integers, not {found.dtype}")
    return found


@overridable
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> View:
    """A copy of the slices of `x` at `indices` along `axis`.

    >>> pk.take(pk.asarray([5, 6, 7]), pk.asarray([2, -3]))
    View([7, 5], int64)
    """
    data, chosen = as_data(x), _positions("take", indices)
    if axis is None and data.ndim > 1:
        raise ValueError(f"take needs an axis for an array of shape {data.shape}")
    before = [_EVERYTHING] * operands.one_axis("take", 0 if axis is None else axis, data.shape)
    if not chosen.ndim and not strided.is_traced(chosen):
        return as_result(copy_of(strided.indexed(data, (*before, _entry(chosen)))))
    return share(data)[(*before, chosen) if before else chosen]


@overridable
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> View:
    """From each line of `x` along `axis`, the elements that the same line of `indices` names.

    >>> pk.take_along_axis(pk.asarray([[5, 6], [7, 8]]), pk.asarray([[1], [0]])).tolist()
    [[6], [7]]
    """
    data, chosen = as_data(x), _positions("take_along_axis", indices)
    axis, gpu = operands.one_axis("take_along_axis", axis, data.shape), strided.gpu_of(data)
    pairs = [*zip(data.shape, chosen.shape, strict=False)]
    if chosen.ndim != data.ndim or any(
        n != m and 1 not in (n, m) and k != axis for k, (n, m) in enumerate(pairs)
    ):
        raise ValueError(
            f"take_along_axis: indices of shape {chosen.shape} do not fit shape {data.shape}"
        )
    shape = tuple(m if k == axis or n == 1 else n for k, (n, m) in enumerate(pairs))
    if isinstance(data, np.ndarray) and small.is_few(math.prod(shape)):
        return as_result(np.take_along_axis(data, moved(chosen, None), axis))
    steps = tuple(step * (k != axis and pairs[k][0] > 1) for k, step in enumerate(data.strides))
    return as_result(_gathered(Selection(data, shape, {axis: moved(chosen, gpu)}, steps, (axis,))))
