"""Searching functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pkport._core import as_result
from pkport.array import operands
from pkport.array.api import statistics
from pkport.array.api.elementwise_functions import compute, in_kernels_as
from pkport.array.kernels import gathering, reducing, scanning
from pkport.array.kernels.compaction import Marks
from pkport.array.kernels.mapping import moved
from pkport.array.operands import Axis, as_data, dtype_of
from pkport.backends.interface import device_of
from pkport.dtypes import bool_, int32, int64
from pkport.ir.primitives import function_signature
from pkport.ir.reduction_operators import ReductionOperator
from pkport.runtime.recording import in_core, overridable, planned, recordable
from pkport.strided import Data
from pkport.views import small, storage
from pkport.views.view import View, share


def _locate(name: str, primitive: str, x: Any, axis: int | None, keepdims: bool) -> View:
    data = as_data(x)
    axis = None if axis is None else operands.one_axis(name, axis, data.shape)
    statistics.require_elements(name, data, axis)
    # NumPy searches long dense rows in SIMD lanes, and stops at the first extreme of bools.
    length = data.size if axis is None else data.shape[axis]
    is_quick = type(data) is np.ndarray and data.flags.c_contiguous and length >= 128
    is_quick = is_quick and axis in (None, data.ndim - 1) and not dtype_of(data).is_half
    cost = data.dtype.itemsize / 16 * (data.dtype.kind != "b") if is_quick else small.COSTLY
    if small.is_small(data, cost):
        method = getattr(np.ndarray, name)
        return small.call(partial(method, keepdims=True) if keepdims else method, data, axis)
    op = ReductionOperator.of(name, primitive, dtype_of(data), is_located=True)

    def with_numpy(x: Any, *_: Any) -> Any:
        return getattr(x, name)(axis, keepdims=True)

    with_kernel = partial(reducing.reduce, op, int64, [data])
    return statistics.reduce_along(name, [data], axis, keepdims, int64, with_numpy, with_kernel)


@recordable
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> View:
    """Where the first NaN or else the first greatest element is, along `axis` or in C's order.

    >>> pk.argmax(pk.asarray([1, 7, 7]))
    View(1, int64)
    """
    return _locate("argmax", "maximum", x, axis, keepdims)


@recordable
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> View:
    """As `argmax`, for the least element.

    >>> pk.argmin(pk.asarray([7, 1, 1]))
    View(1, int64)
    """
    return _locate("argmin", "minimum", x, axis, keepdims)


@recordable
def count_nonzero(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> View:
    """How many elements are not zero, along `axis` or in all.

    >>> pk.count_nonzero(pk.asarray([0.0, 2.0, pk.nan]))
    View(2, int64)
    """
    data = as_data(x)
    cost = 0.5 if data.dtype.itemsize == 1 else small.COSTLY
    if axis is None and not keepdims and small.is_small(data, cost):
        return small.call(np.count_nonzero, data)
    op = ReductionOperator("count_nonzero", "add", bool_, int32 if data.size < 2**31 else int64)

    def with_numpy(x: Any, axes: tuple[int, ...], dtype: Any) -> Any:
        return np.add.reduce(x.astype(bool), axes, dtype, keepdims=True)

    with_kernel = partial(reducing.reduce, op, int64, [data])
    return statistics.reduce_along(op.name, [data], axis, keepdims, int64, with_numpy, with_kernel)


@overridable
@planned
def nonzero(x: Any, /) -> tuple[View, ...]:
    """For each axis, the indexes of the elements that are not zero, in C's order.

    >>> pk.nonzero(pk.asarray([0, 5, 7]))
    (View([1, 2], int64),)
    """
    data = as_data(x)
    operands.require_rank("nonzero", data, 1)
    if small.is_small(data, small.COSTLY):
        return tuple(small.call_general(np.ndarray.nonzero, data))
    return tuple(map(as_result, nonzero_indexes(data)))


def nonzero_indexes(data: Data) -> Sequence[Data]:
    is_plain = data.ndim == 1 and data.dtype.kind == "b"  # NumPy is fast only for these
    if small.is_small(data, 1 / 2 if is_plain else small.COSTLY):
        return data.nonzero()
    if isinstance(data, np.ndarray):
        return Marks(data if data.dtype.kind == "b" else as_data(share(data) != 0)).indexes()
    count = int(count_nonzero(data))
    outputs = [storage.allocate((count,), int64, device_of(data)) for _ in data.shape]
    if count:
        scanning.pick_indexes(outputs, data)
    return outputs


@overridable
@planned
def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> View:
    """Where each of `x2` would go into the sorted vector `x1`: before its equals, or after them.

    >>> pk.searchsorted(pk.asarray([1, 2, 2, 4]), 2, side="right")
    View(3, int64)
    """
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted's side is 'left' or 'right', not {side!r}")
    table, values = as_data(x1), as_data(x2)
    operands.require_rank("searchsorted", table, 1, 1)
    if operands.is_weak(x2) and operands.dtype_of(table).kind == "f" and values.dtype.kind != "c":
        values = operands.as_element(x2, table.dtype)
    operands.require_real("searchsorted", table)
    operands.require_real("searchsorted", values)
    if sorter is not None:
        order = as_data(sorter)
        if order.shape != table.shape or order.dtype.kind not in "iu":
            raise ValueError(
                f"searchsorted: the sorter for shape {table.shape} is integers of that shape, "
                f"not {order.dtype} of shape {order.shape}"
            )
        table = as_data(as_result(table)[order])
    device = operands.common_device("searchsorted", (table, values))
    types, _ = function_signature("less", dtype_of(table), dtype_of(values))
    # NumPy would compare signed with unsigned 64-bit integers as floats.
    if (
        isinstance(table, np.ndarray)
        and small.is_small(values, small.COSTLY)
        and types[0] is types[1]
    ):
        if table.dtype == types[0].dtype or small.is_small(table):
            return small.call(np.ndarray.searchsorted, table, values, side)
    out = storage.allocate(values.shape, int64, device)
    if out.size:
        gathering.search(out, moved(table, device), values, types, side == "right")
    return as_result(out)


@in_kernels_as(np.where)
@partial(in_core, table=small.TABLES["where"], arity=3)
def where(condition: Any, x1: Any, x2: Any, /) -> Any:
    """`x1` where `condition` holds and `x2` elsewhere, of numbers or element by element.

    >>> pk.where(pk.asarray([True, False]), 1.5, pk.zeros((2,)))
    View([1.5, 0. ], float64)
    """
    return compute("where", condition, x1, x2)
