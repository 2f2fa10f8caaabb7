"""The memory behind a View, and the arguments that describe it."""

from __future__ import annotations

import ctypes
import enum
import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np

from pkport.dtypes import DType
from pkport.runtime import devices
from pkport.strided import Data
from pkport.translator.foreign import MOST_AXES

Shape = SupportsIndex | Iterable[SupportsIndex]
_CACHE_LINE = 64


class Layout(enum.Enum):
    """LayoutRight is C's order, the host's default. LayoutLeft is Fortran's, a GPU's default."""

    LayoutRight = "LayoutRight"
    LayoutLeft = "LayoutLeft"
    LayoutDefault = "LayoutDefault"


class Trait(enum.Enum):
    TraitDefault = "TraitDefault"
    Atomic = "Atomic"  # in a kernel, each load, store and augmented assignment is atomic
    RandomAccess = "RandomAccess"  # a hint, as is Restrict
    Restrict = "Restrict"
    Unmanaged = "Unmanaged"  # the memory is borrowed


def as_shape(shape: Shape) -> tuple[int, ...]:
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


def allocate(
    shape: tuple[int, ...],
    dtype: DType,
    layout: Layout,
    gpu: int | None,
    *,
    zeroed: bool,
    device: Any = None,
) -> Data:
    """Starts on a cache line. Large blocks are untouched until a kernel's threads write them.

    `device` is what the user gave to name `gpu`.
    """
    if gpu is not None:
        order = range(len(shape))[:: -1 if layout is Layout.LayoutLeft else 1]
        managed = devices.wants_managed(device)
        return devices.allocate(gpu, shape, dtype, order, zeroed=zeroed, managed=managed)
    size = math.prod(shape) * dtype.itemsize
    try:
        raw = (np.zeros if zeroed else np.empty)(size + _CACHE_LINE, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(
            f"no memory for {size:,} bytes: a {dtype} View of shape {shape}"
        ) from None
    offset = (
        -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % _CACHE_LINE
    )  # faster than .ctypes
    return np.ndarray(
        shape, dtype.dtype, raw, offset, order="F" if layout is Layout.LayoutLeft else "C"
    )


def layout_of(data: Data) -> Layout:
    strides = [
        abs(stride) for stride, extent in zip(data.strides, data.shape, strict=True) if extent > 1
    ]
    return Layout.LayoutLeft if strides and 0 < strides[0] < strides[-1] else Layout.LayoutRight
