"""Hands arrays, uncopied, to NumPy on the host and to CuPy on a GPU."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport._core import DeviceArray, as_result
from pkport.array import operands
from pkport.array.kernels.mapping import copy_of, moved
from pkport.runtime import devices, recording
from pkport.strided import Data
from pkport.views import pool, small


@functools.cache
def _has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def can_take(*arrays: Data) -> bool:
    """Whether a library can do the work. Sorts and products have kernels for where none can."""
    if (recorder := recording.current()) and recorder.is_replayed:
        return False
    return all(strided.gpu_of(each) is None for each in arrays) or _has_cupy()


def _on_gpu(name: str, function: Callable[..., Any], gpu: int, arrays: list[DeviceArray]) -> Any:
    try:
        import cupy
        import cupyx
    except ImportError as error:
        raise ImportError(
            f"{name} on a GPU needs CuPy: `pip install cupy-cuda13x`. "
            "Or compute on the host, with x.to_device('cpu')."
        ) from error

    def shared(data: DeviceArray) -> Any:
        if data.stream:
            devices.gpu(gpu).follow(data.stream)
        low, high = strided.bounds(data)
        if not data.size:
            return cupy.empty(data.shape, data.dtype)
        block = cupy.cuda.UnownedMemory(low, high - low, data, gpu)
        start = cupy.cuda.MemoryPointer(block, data.address - low)
        return cupy.ndarray(data.shape, data.dtype, start, data.strides)

    def taken(result: Any) -> Any:
        result = cupy.asarray(result)
        kind = dtypes.ALL.index(dtypes.as_dtype(result.dtype))
        return DeviceArray(result.data.ptr, kind, result.shape, result.strides, gpu, True, result)

    # A kernel's fault must come out before CuPy works on what it left.
    devices.gpu(gpu).wait()
    with cupy.cuda.Device(gpu), cupy.cuda.Stream.null, cupyx.errstate(linalg="raise"):
        found = function(cupy, *map(shared, arrays))
        return [*map(taken, found)] if isinstance(found, tuple) else taken(found)


@pool.reclaiming
def call(name: str, function: Callable[..., Any], *arrays: Data) -> Any:
    """`function(numpy or cupy, *arrays)`, as new memory; a list of such for a tuple of results."""
    gpu = operands.place_of(name, arrays)
    try:
        if recording.current():
            raise recording.not_a_kernel(name)
        for each in arrays:
            recording.require_readable(each)
        if gpu is None:
            found = small.quietly(function, np, *arrays)
        else:
            found = _on_gpu(name, function, gpu, [moved(each, gpu) for each in arrays])
    except (ValueError, TypeError, IndexError) as error:
        raise operands.explained(name, error, *arrays) from None

    def own(result: Any) -> Any:
        if not isinstance(result, DeviceArray):
            result = np.asarray(result)
            is_shared = any(np.may_share_memory(result, each) for each in arrays)
        else:
            is_shared = any(strided.may_overlap(result, each) for each in arrays)
        return copy_of(result) if is_shared else result

    return [*map(own, found)] if isinstance(found, tuple | list) else own(found)


def view(name: str, function: Callable[..., Any], *arrays: Data) -> Any:
    """As `call`, with each result as a View."""
    found = call(name, function, *arrays)
    return [*map(as_result, found)] if isinstance(found, list) else as_result(found)
