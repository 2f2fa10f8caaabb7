"""The memory behind a View, and the arguments that describe it."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from pkport import _core, strided
from pkport.backends.interface import Device
from pkport.dtypes import DType
from pkport.runtime import devices, recording
from pkport.strided import MOST_AXES, Data
from pkport.views import pool

Shape = SupportsIndex | Iterable[SupportsIndex]
_CACHE_LINE = 64
_SELDOM_FAILS = 2**26  # bytes; for more, it is worth the time to word a MemoryError


class Layout(enum.Enum):
    """LayoutRight is C's order, the host's default. LayoutLeft is Fortran's, a GPU's default."""

    LayoutRight = "LayoutRight"
    LayoutLeft = "LayoutLeft"
    LayoutDefault = "LayoutDefault"


class Trait(enum.Enum):
    """How kernels treat a View's memory. Only Atomic changes what they do."""

    TraitDefault = "TraitDefault"
    Atomic = "Atomic"  # in a kernel, each load, store and augmented assignment is atomic
    RandomAccess = "RandomAccess"  # a hint, as is Restrict
    Restrict = "Restrict"
    Unmanaged = "Unmanaged"  # the memory is borrowed


def as_shape(shape: Shape) -> tuple[int, ...]:
    if type(shape) is int and shape >= 0:
        return (shape,)
    is_scalar = type(shape) not in (tuple, list) and (
        getattr(shape, "ndim", None) == 0 or not isinstance(shape, Iterable)
    )
    try:
        extents = tuple(map(operator.index, [shape] if is_scalar else shape))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"a shape is a list or a tuple of integers, not {shape!r}") from None
    if extents and min(extents) < 0:
        raise ValueError(f"a shape has no negative extents, unlike {extents}")
    if len(extents) > MOST_AXES:
        raise ValueError(f"a View has at most {MOST_AXES} axes, not {len(extents)}")
    return extents


def order_of(layout: Layout, rank: int) -> range:
    """The axes, from the longest stride to the shortest."""
    return range(rank)[:: -1 if layout is Layout.LayoutLeft else 1]


def allocate(
    shape: tuple[int, ...],
    dtype: DType,
    device: Device,
    order: Sequence[int] | None = None,
    *,
    zeroed: bool = False,
    space: Any = None,
) -> Any:
    """New memory that starts on a cache line. A large block is untouched until it is written.

    `order` lists the axes from the longest stride to the shortest, by default in C's order. `space`
    is the user's `space=` or `device=` argument, which decides whether GPU memory is managed.
    """
    if len(shape) > MOST_AXES:
        raise ValueError(f"a View has at most {MOST_AXES} axes, not {len(shape)}")
    if recorder := recording.current():
        return recorder.allocate(shape, dtype, device, order or range(len(shape)), zeroed)
    if not device.is_host:
        order, managed = order or range(len(shape)), devices.wants_managed(space)
        return device.allocate(shape, dtype, order, zeroed=zeroed, managed=managed)
    size = math.prod(shape) * dtype.itemsize
    try:
        if size and not zeroed:
            strides = strided.dense_strides(shape, dtype.itemsize, order or range(len(shape)))
            return _core.new_array(tuple(map(int, shape)), dtype.dtype, strides, size)
        raw = pool.call(pool.zeros, size + _CACHE_LINE)
    except (MemoryError, OverflowError, ValueError):
        raise MemoryError(
            f"no memory for {size:,} bytes: a {dtype} View of shape {shape}"
        ) from None
    steps = strided.dense_strides(shape, dtype.itemsize, order) if order and size else None
    return np.ndarray(shape, dtype.dtype, raw, -_core.address(raw) % _CACHE_LINE, steps)


def allocator(
    shape: tuple[int, ...], dtype: DType, device: Device, order: Sequence[int]
) -> Callable[[], Data]:
    """`allocate`, prepared for many calls outside a recording."""
    size = math.prod(shape) * dtype.itemsize
    if not (device.is_host and 0 < size < _SELDOM_FAILS):
        return functools.partial(allocate, shape, dtype, device, order)
    strides = strided.dense_strides(shape, dtype.itemsize, order)
    return functools.partial(_core.new_array, tuple(shape), dtype.dtype, strides, size)


def layout_of(data: Data) -> Layout:
    """The layout that the strides are closest to."""
    strides = [
        abs(stride) for stride, extent in zip(data.strides, data.shape, strict=True) if extent > 1
    ]
    return Layout.LayoutLeft if strides and 0 < strides[0] < strides[-1] else Layout.LayoutRight
