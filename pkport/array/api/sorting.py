"""Sorting functions. Every sort is stable, and an array is sorted where it is."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pkport import classifier, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.kernels import gathering, merge_sort
from pkport.array.kernels.gathering import Selection
from pkport.array.kernels.mapping import copy_into, moved
from pkport.array.libraries import delegation, host_sort
from pkport.array.operands import as_data
from pkport.backends.interface import device_of
from pkport.runtime.recording import overridable, planned
from pkport.strided import Data
from pkport.views import pool, small
from pkport.views.view import View


def _library_order(xp: Any, x: Any, axis: int, descending: bool) -> Any:
    if not descending:
        return xp.argsort(x, axis, kind="stable")
    backwards = (*[slice(None)] * axis, slice(None, None, -1))
    return x.shape[axis] - 1 - xp.argsort(x[backwards], axis, kind="stable")[backwards]


def _sort_few_halves(data: Any, axis: int, descending: bool) -> Any:
    return host_sort.sort_few(data.astype(np.float32), axis, descending).astype(data.dtype)


def order_of(keys: Data, axis: int = 0, *, descending: bool = False) -> Any:
    """The positions along `axis` that sort `keys`. Equal keys keep their order."""
    if isinstance(keys, np.ndarray) and host_sort.has_order(keys):
        return host_sort.order(keys, axis, descending)
    # BinSort and the set functions must also work on a GPU that has no array library.
    if not isinstance(keys, np.ndarray) and not (keys.size and delegation.can_take(keys)):
        return merge_sort.order_along(keys, axis, descending)
    order = functools.partial(_library_order, axis=axis, descending=descending)
    return delegation.call("sort", order, keys)


def lexical_order(keys: Sequence[Data]) -> Any:
    """The positions that sort by the last of these vectors, and break ties by the earlier ones."""
    order = order_of(keys[0])
    for key in keys[1:]:
        order = permute(order, order_of(permute(key, order)))
    return order


def permute(data: Data, order: Data, axis: int = 0) -> Any:
    """A copy, rearranged along `axis`. `order` is one line for all, or has the shape of `data`."""
    order = moved(order, device_of(data))
    if order.ndim == 1:
        return gathering.take(data, order, axis)
    if small.is_small(data, small.COSTLY) and isinstance(order, np.ndarray):
        return np.take_along_axis(data, order, axis)
    return Selection.along(data, data.shape, {axis: order}).gather()


def as_keys(keys: Any, caller: str) -> Any:
    data = as_data(keys)
    operands.require_real(caller, data)
    return data


def as_rows(values: Any, caller: str) -> Any:
    """The memory of an array whose rows are to be rearranged in place."""
    data = classifier.array_of(values)
    if data is None or not data.ndim:
        raise TypeError(f"{caller} rearranges the rows of a View or an array, not {values!r:.60}")
    strided.require_writeable(data, f"{caller}: the View")
    return as_data(data)


@overridable
@planned
@pool.reclaiming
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
    axis = operands.one_axis("sort", axis, data.shape)
    if by is None and isinstance(data, np.ndarray) and not operands.dtype_of(data).is_half:
        if small.is_small(data, small.COSTLY):
            return small.call(host_sort.sort_few, data, axis, bool(descending))
        return as_result(host_sort.sort(data, axis, bool(descending)))
    if by is None and small.is_small(data, small.COSTLY):
        return small.call(_sort_few_halves, data, axis, bool(descending))
    keys = data if by is None else as_keys(by, "sort")
    if keys.shape not in (data.shape, (data.shape[axis],)):
        raise ValueError(
            f"sort: keys of shape {keys.shape} fit neither shape {data.shape} nor its axis {axis}"
        )
    order = order_of(keys, axis if keys.ndim > 1 else 0, descending=bool(descending))
    return as_result(permute(data, order, axis))


@overridable
@planned
def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> View:
    """The positions along `axis` that sort `x`, as `sort` would.

    >>> pk.argsort(pk.asarray([3, 1, 2]))
    View([1, 2, 0], int64)
    """
    data = as_keys(x, "argsort")
    axis = operands.one_axis("argsort", axis, data.shape)
    if small.is_small(data, small.COSTLY):
        order = functools.partial(_library_order, axis=axis, descending=bool(descending))
        if descending or operands.dtype_of(data).is_half:
            return cast(View, delegation.call_for_views("sort", order, data))
        return small.call(np.ndarray.argsort, data, axis, "stable")
    return as_result(order_of(data, axis, descending=bool(descending)))


def sort_by_key(keys: Any, /, *values: Any, descending: bool = False) -> None:
    """Sort rank-1 `keys` in place, and move the rows of each of `values` with them. It is stable.

    >>> keys, values = np.array([2, 0, 1]), np.array([0.5, 1.5, 2.5])
    >>> pk.sort_by_key(keys, values)
    >>> keys, values
    (array([0, 1, 2]), array([1.5, 2.5, 0.5]))
    """
    arrays = [as_rows(data, "sort_by_key") for data in (keys, *values)]
    if arrays[0].ndim != 1 or any(data.shape[0] != arrays[0].size for data in arrays):
        shapes = ", ".join(str(data.shape) for data in arrays)
        raise ValueError(f"sort_by_key takes rank-1 keys and a row for each, not shapes {shapes}")
    order = order_of(as_keys(arrays[0], "sort_by_key"), descending=bool(descending))
    # All are read before any is written, since the keys may be a column of the values.
    for target, rearranged in [(data, permute(data, order)) for data in arrays]:
        copy_into(target, rearranged, "sort")
