"""Sorting. It is stable, and an array is sorted where it is: by NumPy, or by kernels on its GPU."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport.array import merging
from pkport.array.copies import to_device
from pkport.array.creation import as_data
from pkport.array.mapping import copy_into
from pkport.runtime import devices
from pkport.strided import Data
from pkport.translator import foreign
from pkport.views.view import View, share


def _moved(data: Data, axis: int, place: int) -> Any:
    """The same elements, with `axis` in another place."""
    axes = [each for each in range(data.ndim) if each != axis]
    axes.insert(place, axis)
    return strided.restrided(data, [data.shape[k] for k in axes], [data.strides[k] for k in axes])


def _as_rows(data: Any, axis: int) -> Any:
    """A GPU's array as a matrix, with a row for each of its lines along `axis`."""
    lines = _moved(data, axis, data.ndim - 1)
    if lines.ndim <= 2:
        return strided.broadcast(lines, (1, *lines.shape)[-2:])
    dense = devices.allocate(
        data.device, lines.shape, dtypes.as_dtype(data.dtype), range(data.ndim)
    )
    copy_into(dense, lines, "sort")
    shape = math.prod(lines.shape[:-1]), lines.shape[-1]
    return strided.restrided(dense, shape, dense.strides[-2:])


def _from_rows(rows: Data, like: Data, axis: int) -> Any:
    shape = _moved(like, axis, like.ndim - 1).shape
    strides = strided.dense_strides(shape, rows.dtype.itemsize, range(like.ndim))
    return _moved(strided.restrided(rows, shape, strides), like.ndim - 1, axis)


def order_of(keys: Data, axis: int = 0, *, descending: bool = False) -> Any:
    """The positions along `axis` that sort `keys`. Equal keys keep their order."""
    if not isinstance(keys, np.ndarray):
        return _from_rows(merging.order_of_rows(_as_rows(keys, axis), descending), keys, axis)
    if not descending:
        return np.argsort(keys, axis, kind="stable")
    backwards = np.argsort(np.flip(keys, axis), axis, kind="stable")
    return keys.shape[axis] - 1 - np.flip(backwards, axis)


def take(data: Data, order: Data, axis: int = 0) -> Any:
    """A copy, rearranged along `axis`. `order` is one line for all, or has the shape of `data`."""
    order = to_device(order, devices.Device(strided.gpu_of(data)))._array
    if isinstance(data, np.ndarray):
        assert isinstance(order, np.ndarray)
        return (np.take if order.ndim == 1 else np.take_along_axis)(data, order, axis)
    rows = _as_rows(data, axis)
    places = strided.broadcast(_as_rows(order, axis if order.ndim > 1 else 0), rows.shape)
    return _from_rows(merging.take_in_rows(rows, places), data, axis)


def as_keys(keys: Any, caller: str) -> Data:
    data = as_data(keys)
    if data.dtype.kind == "c":
        raise TypeError(f"{caller}: complex numbers have no order")
    return data


def in_place(values: Any, caller: str) -> Data:
    """The memory of an array whose rows are to be rearranged."""
    data = foreign.adapt(values)
    if not isinstance(data, strided.DATA_TYPES) or not data.ndim:
        raise TypeError(f"{caller} rearranges the rows of a View or an array, not {values!r:.60}")
    if not strided.is_writeable(data):
        raise ValueError(f"{caller}: the View is read-only")
    return as_data(data)


def sort(
    x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True, by: Any = None
) -> View:
    """A sorted copy of `x`. NaN counts as greatest, and the sort is always stable.

    Given `by`, it is in the order of those keys: one for each place along `axis`, or each element.

    >>> pk.sort(pk.asarray([3, 1, 2]))
    View([1, 2, 3], int64)
    >>> pk.sort(pk.asarray([10, 20, 30]), by=pk.asarray([0.3, 0.1, 0.2]))
    View([20, 30, 10], int64)
    """
    data = as_keys(x, "sort") if by is None else as_data(x)
    if not -data.ndim <= operator.index(axis) < data.ndim:
        raise np.exceptions.AxisError(axis, data.ndim, "sort")
    axis = operator.index(axis) % data.ndim
    if by is None and isinstance(data, np.ndarray) and not descending:
        # Of equal elements, only floats can be told apart: 0.0 from -0.0.
        return share(np.sort(data, axis, stable=stable and data.dtype.kind == "f"))
    keys = data if by is None else as_keys(by, "sort")
    if keys.shape not in (data.shape, (data.shape[axis],)):
        raise ValueError(
            f"sort: keys of shape {keys.shape} fit neither shape {data.shape} nor its axis {axis}"
        )
    order = order_of(keys, axis if keys.ndim > 1 else 0, descending=bool(descending))
    return share(take(data, order, axis))


def sort_by_key(keys: Any, /, *values: Any, descending: bool = False) -> None:
    """Sort rank-1 `keys` in place, and move the rows of each of `values` with them. It is stable.

    >>> keys, values = np.array([2, 0, 1]), np.array([0.5, 1.5, 2.5])
    >>> pk.sort_by_key(keys, values)
    >>> keys, values
    (array([0, 1, 2]), array([1.5, 2.5, 0.5]))
    """
    arrays = [in_place(each, "sort_by_key") for each in (keys, *values)]
    if arrays[0].ndim != 1 or any(each.shape[0] != arrays[0].size for each in arrays):
        shapes = ", ".join(str(each.shape) for each in arrays)
        raise ValueError(f"sort_by_key takes rank-1 keys and a row for each, not shapes {shapes}")
    order = order_of(as_keys(arrays[0], "sort_by_key"), descending=bool(descending))
    # All are read before any is written, since the keys may be a column of the values.
    for target, rearranged in [(each, take(each, order)) for each in arrays]:
        copy_into(target, rearranged, "sort")
