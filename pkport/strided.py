"""Strided memory, on the host or on a GPU, treated alike. Nothing here touches an element."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport._core import DeviceArray

Data = NDArray[Any] | DeviceArray
DATA_TYPES = np.ndarray, DeviceArray


def address(data: Data) -> int:
    return data.address if isinstance(data, DeviceArray) else data.ctypes.data


def gpu_of(data: Any) -> int | None:
    """None for anything on the host."""
    return data.device if isinstance(data, DeviceArray) else None


def is_writeable(data: Data) -> bool:
    return data.writeable if isinstance(data, DeviceArray) else data.flags.writeable


def bounds(data: Data) -> tuple[int, int]:
    """The lowest address of its bytes, and one past the highest."""
    if not data.size:
        return 0, 0
    reach = [stride * (extent - 1) for stride, extent in zip(data.strides, data.shape, strict=True)]
    low = address(data) + sum(each for each in reach if each < 0)
    return low, low + sum(map(abs, reach)) + data.dtype.itemsize


def may_overlap(a: Data, b: Data) -> bool:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return a_low < b_high and b_low < a_high


def memory_order(data: Data) -> list[int]:
    """The axes, from the longest stride to the shortest."""
    return sorted(range(data.ndim), key=lambda axis: -abs(data.strides[axis]))


def dense_strides(shape: Sequence[int], itemsize: int, order: Sequence[int]) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def same_steps(data: Data, strides: Sequence[int]) -> bool:
    """Whether `data` has these strides, along the axes where a stride matters."""
    return all(a == b or n <= 1 for a, b, n in zip(data.strides, strides, data.shape, strict=True))


def is_dense(data: Data) -> bool:
    """Whether it fills one block of memory, forwards, in some order of the axes."""
    return same_steps(data, dense_strides(data.shape, data.dtype.itemsize, memory_order(data)))


def restrided(data: Any, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Any:
    """Other elements of the same memory. The caller keeps them inside it."""
    start, writeable = address(data) + offset, is_writeable(data)
    if isinstance(data, DeviceArray):
        return DeviceArray(
            start, data.kind, shape, strides, data.device, writeable, data.owner, data.stream
        )
    fields = {"shape": tuple(shape), "strides": tuple(strides), "data": (start, not writeable)}
    interface = {"version": 3, "typestr": data.dtype.str, **fields}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=data))


def broadcast(data: Any, shape: tuple[int, ...]) -> Any:
    if data.shape == shape:
        return data
    if len(shape) < data.ndim or any(
        n not in (1, m) for n, m in zip(data.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"shape {data.shape} does not broadcast to {shape}")
    own = [stride * (extent > 1) for stride, extent in zip(data.strides, data.shape, strict=True)]
    return restrided(data, shape, [0] * (len(shape) - data.ndim) + own)


def is_basic(key: Any) -> bool:
    """Whether NumPy would answer `key` without copying."""
    return all(
        each is None or each is ... or isinstance(each, slice) or _is_integer(each)
        for each in (key if isinstance(key, tuple) else (key,))
    )


def _is_integer(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    if dtype is None:
        return isinstance(value, int) and not isinstance(value, bool)
    return getattr(value, "ndim", 1) == 0 and np.dtype(dtype).kind in "iu"


def sliced(data: DeviceArray, key: Any) -> tuple[DeviceArray, bool]:
    """`data[key]` for a basic key, and whether NumPy would give a scalar."""
    keys = key if isinstance(key, tuple) else (key,)
    keys = tuple(operator.index(each) if _is_integer(each) else each for each in keys)
    is_element = len(keys) == data.ndim and all(isinstance(each, int) for each in keys)
    # NumPy words the errors, on a stand-in that takes no memory.
    np.broadcast_to(False, data.shape)[keys]
    skipped = data.ndim - sum(each is not None and each is not ... for each in keys)
    gap = keys.index(...) if ... in keys else len(keys)
    axes = iter(zip(data.shape, data.strides, strict=True))
    shape, strides, offset = [], [], 0
    for each in (*keys[:gap], *[slice(None)] * skipped, *keys[gap + 1 :]):
        extent, stride = (1, 0) if each is None else next(axes)
        chosen = range(extent)[slice(None) if each is None else each]
        if isinstance(chosen, int):
            offset += chosen * stride
        else:
            offset += chosen.start * stride if chosen else 0
            shape.append(len(chosen))
            strides.append(stride * (chosen.step if len(chosen) > 1 else 1))
    return restrided(data, shape, strides, offset), is_element
