"""Shares streams and memory with CuPy and other CUDA libraries."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from pkport import dtypes, strided
from pkport._core import Allocation, DeviceArray, Gpu
from pkport.backends.interface import DEFAULT_STREAM  # which is CUDA's legacy stream

_PER_THREAD_STREAM = 2


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if not isinstance(handle, int) or not (
        0 <= handle <= _PER_THREAD_STREAM or handle is not stream or handle >= 4096
    ):
        raise TypeError(f"stream is a CuPy or PyTorch stream, 'new' or a handle, not {stream!r}")
    return handle or DEFAULT_STREAM


def prepare_export(data: DeviceArray) -> None:
    """Wait for the GPU. That suits any stream of the consumer's, and raises a pending fault."""
    Gpu.get(data.device).wait()
    if isinstance(data.owner, Allocation):
        data.owner.was_exported = True


def cuda_array_interface(data: DeviceArray) -> dict[str, Any]:
    prepare_export(data)
    in_c_order = strided.dense_strides(data.shape, data.dtype.itemsize, range(data.ndim))
    return {
        "version": 3,
        "shape": data.shape,
        "typestr": data.dtype.str,
        "data": (data.address if data.size else 0, not data.writeable),
        "strides": None if strided.same_steps(data, in_c_order) else data.strides,
        "stream": DEFAULT_STREAM,
    }


@functools.cache
def has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def call_cupy(gpu: Gpu, name: str, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
    try:
        import cupy
        import cupyx
    except ImportError as error:
        raise ImportError(
            f"{name} on a GPU needs CuPy: `pip install cupy-cuda13x`. "
            "Or compute on the host, with x.to_device('cpu')."
        ) from error
    number = gpu.number

    def to_cupy(data: DeviceArray) -> Any:
        if data.stream:
            gpu.follow(data.stream)
        low, high = strided.bounds(data)
        if not data.size:
            return cupy.empty(data.shape, data.dtype)
        block = cupy.cuda.UnownedMemory(low, high - low, data, number)
        start = cupy.cuda.MemoryPointer(block, data.address - low)
        return cupy.ndarray(data.shape, data.dtype, start, data.strides)

    def from_cupy(result: Any) -> DeviceArray:
        array = cupy.asarray(result)
        kind = dtypes.ALL.index(dtypes.as_dtype(array.dtype))
        return DeviceArray(array.data.ptr, kind, array.shape, array.strides, number, True, array)

    gpu.wait()  # a kernel's fault must be raised before CuPy works on what the kernel left
    with cupy.cuda.Device(number), cupy.cuda.Stream.null, cupyx.errstate(linalg="raise"):
        result = function(cupy, *map(to_cupy, arrays))
        return [*map(from_cupy, result)] if isinstance(result, tuple) else from_cupy(result)
