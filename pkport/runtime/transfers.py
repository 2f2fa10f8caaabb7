"""Copies of whole blocks of memory between the host and GPUs. `pk.profile` shows each."""

from __future__ import annotations

import time
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport._core import DeviceArray, Gpu
from pkport.backends.interface import Device
from pkport.runtime import devices, profiling
from pkport.strided import Data


def copy_block(target: Data, source: Data) -> None:
    """Both are dense, with the same dtype and strides, and in different places."""
    to, origin = strided.gpu_of(target), strided.gpu_of(source)
    size = source.size * source.dtype.itemsize
    ends = strided.address(target), strided.address(source)
    # Waiting first keeps the kernels' time out of the copy's.
    for data in target, source:
        if isinstance(data, DeviceArray):
            gpu = Gpu.get(data.device)
            if data.stream:
                gpu.follow(data.stream)
            gpu.wait()
    start = time.perf_counter()
    if to is None:
        Gpu.get(origin or 0).download(*ends, size)
    elif origin is None:
        Gpu.get(to).upload(*ends, size)
    else:
        Gpu.get(to).copy_from(ends[0], Gpu.get(origin), ends[1], size)
    label = "to host" if to is None else "to device" if origin is None else "between devices"
    profiling.count_copy(f"copy {label}", start, size)


def on_host(managed: DeviceArray) -> NDArray[Any]:
    """Managed memory as a NumPy array, once the kernels that may be using it are done."""
    Gpu.get(managed.device).wait()
    fields = {"shape": managed.shape, "strides": managed.strides, "typestr": managed.dtype.str}
    interface = {"version": 3, "data": (managed.address, not managed.writeable), **fields}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=managed))


def dense_like(model: Data, place: Device | int | None) -> Any:
    """New memory on a GPU or the host, with the shape, dtype and order of axes of `model`."""
    order = strided.memory_order(model)
    if not Device(place).is_host:
        return devices.allocate(Device(place), model.shape, dtypes.as_dtype(model.dtype), order)
    strides = strided.dense_strides(model.shape, model.dtype.itemsize, order)
    found: NDArray[Any] = np.ndarray(
        model.shape, model.dtype, np.empty(model.size, model.dtype), 0, strides
    )
    return found
