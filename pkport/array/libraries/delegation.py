"""Hands arrays, uncopied, to their device's library: NumPy on the host, CuPy on a GPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport._core import DeviceArray, as_result
from pkport.array import operands
from pkport.array.kernels.mapping import copy_into, copy_of, moved
from pkport.backends.interface import device_of
from pkport.dtypes import DType
from pkport.ir.reduction_operators import accumulated
from pkport.runtime import recording
from pkport.strided import Data
from pkport.view_fields import metadata_of
from pkport.views import pool, small, storage


def can_take(*arrays: Data) -> bool:
    """Whether a library can do the work. Sorts and products have kernels for where none can."""
    if (recorder := recording.current()) and recorder.is_replayed:
        return False
    return all(device_of(data).backend.has_array_library() for data in arrays)


@pool.reclaiming
def call(name: str, function: Callable[..., Any], *arrays: Data) -> Any:
    """`function(numpy or cupy, *arrays)`, as new memory; a list of such for a tuple of results.

    The libraries get 16-bit floats as float32, and their results are rounded back.
    """
    types = [*map(operands.dtype_of, arrays)]
    if not any(dtype.is_half for dtype in types):
        return _call(name, function, arrays)
    results = _call(name, function, [*map(_converted, arrays, map(accumulated, types))])
    common = functools.reduce(dtypes.promote, types)

    def rounded(result: Data) -> Any:
        return _converted(result, common) if result.dtype == accumulated(common).dtype else result

    return [*map(rounded, results)] if isinstance(results, list) else rounded(results)


def call_for_views(name: str, function: Callable[..., Any], *arrays: Data) -> Any:
    """As `call`, but it gives a View or a tuple of them, and a small call can be planned."""
    if all(small.is_small(x, small.COSTLY) for x in arrays):
        with contextlib.suppress(ValueError, TypeError, IndexError, MemoryError):  # `call` explains
            results = small.call_general(_for_numpy(function, arrays), *arrays)
            parts = map(metadata_of, results if isinstance(results, tuple) else [results])
            if not any(np.may_share_memory(part, data) for part in parts for data in arrays):
                return results
    results = call(name, function, *arrays)
    return tuple(map(as_result, results)) if isinstance(results, list) else as_result(results)


def _for_numpy(function: Callable[..., Any], arrays: Sequence[Data]) -> Callable[..., Any]:
    """`function` as `call` applies it to small host arrays of these dtypes."""
    types = [*map(operands.dtype_of, arrays)]
    if not any(dtype.is_half for dtype in types):
        return functools.partial(function, np)
    common = functools.reduce(dtypes.promote, types)
    inputs = tuple(accumulated(dtype).dtype for dtype in types)
    wide, narrow = accumulated(common).dtype, common.dtype

    def rounded(result: Any) -> Any:
        return result.astype(narrow) if result.dtype == wide else result

    def widened(*arrays: Any) -> Any:
        results = function(np, *map(np.asarray, arrays, inputs))
        return tuple(map(rounded, results)) if isinstance(results, tuple) else rounded(results)

    return widened


def _converted(data: Data, dtype: DType) -> Any:
    if dtype == data.dtype:
        return data
    result = storage.allocate(data.shape, dtype, device_of(data), strided.memory_order(data))
    copy_into(result, data)
    return result


def _call(name: str, function: Callable[..., Any], arrays: Sequence[Data]) -> Any:
    device = operands.common_device(name, arrays)
    try:
        if recording.current():
            raise recording.not_a_kernel(name)
        for data in arrays:
            recording.require_readable(data)
        if device.is_host:
            results = small.quietly(function, np, *arrays)
        else:
            on_device = [moved(data, device) for data in arrays]
            results = device.backend.call_array_library(device, name, function, on_device)
    except (ValueError, TypeError, IndexError) as error:
        raise operands.explained(name, error, *arrays) from None

    def unshare(result: Any) -> Any:
        if not isinstance(result, DeviceArray):
            result = np.asarray(result)
            is_shared = any(np.may_share_memory(result, data) for data in arrays)
        else:
            is_shared = any(strided.may_overlap(result, data) for data in arrays)
        return copy_of(result) if is_shared else result

    return [*map(unshare, results)] if isinstance(results, tuple | list) else unshare(results)
