"""Strided memory, on the host or on a GPU, treated alike. Nothing here touches an element."""

from __future__ import annotations

import functools
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core, dtypes
from pkport._core import DeviceArray

Data = NDArray[Any] | DeviceArray
DATA_TYPES = np.ndarray, DeviceArray
MOST_AXES = 32
TRACED_ON_HOST = -2
_NOTHING = np.empty((), [])

has_distinct_elements = _core.has_distinct_elements


def address(data: Data) -> int:
    return data.address if isinstance(data, DeviceArray) else _core.address(data)


def is_traced(data: Any) -> bool:
    return isinstance(data, DeviceArray) and data.device <= TRACED_ON_HOST


def is_managed(data: object) -> bool:
    """Whether `data` is in a GPU's memory that the host can address too."""
    owner = data.owner if type(data) is DeviceArray else None
    return isinstance(owner, _core.DeviceMemory) and owner.is_managed


def is_writeable(data: Data) -> bool:
    return data.writeable if isinstance(data, DeviceArray) else data.flags.writeable


def require_writeable(data: Data, subject: str = "the View", use: str = "") -> None:
    """Raise ValueError unless each element of `data` can be given a value of its own."""
    if not is_writeable(data):
        raise ValueError(f"{subject} is read-only{use}")
    if not has_distinct_elements(data):
        raise ValueError(
            f"{subject} has elements that overlap in memory (shape {data.shape}, strides "
            f"{data.strides}){use}. Write to a copy, or to the array that it was made from."
        )


def begin_write(data: Data, subject: str = "the View", use: str = "") -> None:
    """Check and announce a write outside a launch. A PyTorch tensor's version goes up."""
    require_writeable(data, subject, use)
    _core.note_write(data)


@functools.lru_cache(256)
def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Whether two elements share memory. `has_distinct_elements` asks where axes interleave.

    Two indexes first differ along some axis, and only their difference matters. So it is enough to
    compare each axis's first slice with its other slices.
    """
    if 0 in shape:
        return False
    model = _core.restrided(np.empty((), f"V{itemsize}"), shape, strides, 0)
    parts = (model[(0,) * axis] for axis in range(len(shape)))
    return any(may_share_elements(part[:1], part[1:]) for part in parts)


def may_share_elements(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether they overlap. If the strides are so entangled that NumPy gives up, says yes."""
    return np.may_share_memory(a, b, max_work=1_000_000)  # type: ignore[arg-type, unused-ignore]


def bounds(data: Data) -> tuple[int, int]:
    """The lowest address of its bytes, and one past the highest."""
    if not data.size:
        return 0, 0
    reach = [stride * (extent - 1) for stride, extent in zip(data.strides, data.shape, strict=True)]
    low = address(data) + sum(step for step in reach if step < 0)
    return low, low + sum(map(abs, reach)) + data.dtype.itemsize


def may_overlap(a: Data, b: Data) -> bool:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return a_low < b_high and b_low < a_high


def overlap_groups(
    arrays: dict[Any, Any], overlap: Callable[[Any, Any], bool]
) -> list[dict[Any, Any]]:
    """Split named arrays into groups, so that any two that `overlap` are in the same one."""
    groups: list[dict[Any, Any]] = []
    for name, data in arrays.items():
        joined = [group for group in groups if any(overlap(data, x) for x in group.values())]
        groups = [group for group in groups if not any(group is other for other in joined)]
        groups.append(dict(ChainMap({name: data}, *joined)))
    return groups


def is_same(a: Data, b: Data) -> bool:
    """Whether they are the same elements of the same memory."""
    is_alike = a.shape == b.shape and a.dtype == b.dtype and address(a) == address(b)
    return is_alike and same_steps(a, b.strides)


def memory_order(data: Data) -> tuple[int, ...]:
    """The axes, from the longest stride to the shortest."""
    return _by_stride(data.strides)


@functools.lru_cache(1024)
def _by_stride(strides: tuple[int, ...]) -> tuple[int, ...]:
    # An axis that is broadcast goes outermost, where repeating costs least.
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis] or math.inf)))


def dense_strides(shape: Sequence[int], itemsize: int, order: Sequence[int]) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def same_steps(data: Data, strides: Sequence[int]) -> bool:
    """Whether `data` has these strides, along the axes where a stride matters."""
    return all(a == b or n <= 1 for a, b, n in zip(data.strides, strides, data.shape, strict=True))


def is_dense(data: Data) -> bool:
    """Whether it fills one block of memory, forwards, in some order of the axes."""
    return same_steps(data, dense_strides(data.shape, data.dtype.itemsize, memory_order(data)))


def restrided(
    data: Any, shape: Sequence[int], strides: Sequence[int], offset: int = 0, dtype: Any = None
) -> Any:
    """The same memory with another layout or dtype. The caller keeps the result in bounds."""
    if not isinstance(data, DeviceArray):
        if dtype is not None:
            data = _core.restrided(data, (0,), (data.itemsize,), 0).view(dtype)
        return _core.restrided(data, shape, strides, offset)
    kind = data.kind if dtype is None else dtypes.ALL.index(dtypes.as_dtype(dtype))
    where = data.device, data.writeable, data.owner, data.stream
    return DeviceArray(data.address + offset, kind, shape, strides, *where)


def span(arrays: Collection[Data]) -> Any:
    """The bytes from the lowest address of overlapping arrays to the highest, as a vector."""
    lows, highs = zip(*map(bounds, arrays), strict=True)
    first, low = next(iter(arrays)), min(lows)
    return restrided(first, (max(highs) - low,), (1,), low - address(first), np.uint8)


def relocated(data: Data, original: Data, copy: Data) -> Any:
    """The array that lies in the bytes `copy` as `data` lies in the bytes `original`."""
    return restrided(copy, data.shape, data.strides, address(data) - address(original), data.dtype)


def viewed(data: Any, change: Callable[..., Any], *args: Any) -> Any:
    """`change(data, *args)`, for a NumPy function that gives an array over the same memory."""
    if not isinstance(data, DeviceArray):
        return change(data, *args)
    # NumPy computes the new layout, and words any error, on an array of zero-byte elements.
    model = _core.restrided(_NOTHING, data.shape, data.strides, 0)
    changed = change(model, *args)
    if changed.ndim > MOST_AXES:
        raise ValueError(f"a View has at most {MOST_AXES} axes, not {changed.ndim}")
    offset = address(changed) - address(model) if changed.size else 0
    # What NumPy takes for the stride of a single element is an element's size.
    steps = zip(changed.shape, changed.strides, strict=True)
    strides = [stride if extent > 1 else data.dtype.itemsize for extent, stride in steps]
    where = data.device, data.writeable and changed.flags.writeable, data.owner, data.stream
    return DeviceArray(data.address + offset, data.kind, changed.shape, strides, *where)


def part(data: Any, which: int) -> Any:
    """The real (0) or the imaginary (1) parts of complex elements."""
    if not isinstance(data, DeviceArray):
        return data.imag if which else data.real
    dtype = dtypes.OF_NUMPY[data.dtype].part
    return restrided(data, data.shape, data.strides, which * dtype.itemsize, dtype)


def indexed(data: Any, key: tuple[Any, ...]) -> Any:
    """`data[key]` for a key of integers and slices, and always over the same memory."""
    return viewed(data, operator.getitem, key if any(x is ... for x in key) else (*key, ...))


def along(data: Any, axis: int, chosen: int | slice) -> Any:
    return indexed(data, (*[slice(None)] * axis, chosen))


def require_broadcast(original: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if len(shape) < len(original) or any(
        n not in (1, m) for n, m in zip(original[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"shape {original} does not broadcast to {shape}")


def broadcast(data: Any, shape: tuple[int, ...]) -> Any:
    if data.shape == shape:
        return data
    require_broadcast(data.shape, shape)
    steps = [stride * (extent > 1) for stride, extent in zip(data.strides, data.shape, strict=True)]
    return restrided(data, shape, [0] * (len(shape) - data.ndim) + steps)
