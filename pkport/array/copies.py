"""Fills, and copies between Views and arrays on any devices."""

from __future__ import annotations

from typing import Any

import numpy as np

from pkport import _core, classifier, dtypes, strided
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import as_data, as_element
from pkport.classifier import NUMBERS
from pkport.runtime import devices
from pkport.runtime.recording import overridable
from pkport.runtime.spaces import MemorySpace
from pkport.translator.language.conversions import fits
from pkport.view_fields import memory_of
from pkport.views import small
from pkport.views.view import View, empty, share


def fill(target: Any, value: Any, label: str = "fill") -> None:
    """Set every element of an array to one number. `label` names the call in errors."""
    is_view = isinstance(target, View)
    if is_view and isinstance(value, NUMBERS) and _core.queue_assignment(target, value):
        return
    data: Any = memory_of(target) if is_view else classifier.adapt(target)
    if type(value) in (int, float) and data.dtype.kind == "f" and small.is_small(data):
        strided.begin_write(data)
        small.quietly(data.fill, value)
        return
    scalar = classifier.adapt(value)
    dtype = dtypes.as_dtype(data.dtype)
    if not (isinstance(scalar, NUMBERS) or getattr(scalar, "shape", None) == ()):
        raise TypeError(f"{label} needs one number to fill with, not {value!r:.60}")
    is_complex = isinstance(scalar, complex) or getattr(scalar, "dtype", dtype).kind == "c"
    if is_complex and dtype.kind not in "bc":
        raise TypeError(f"{label}: a {dtype} View cannot hold {value!r}")
    if isinstance(scalar, int) and dtype.is_integer and not fits(scalar, dtype):
        raise OverflowError(f"{label}: Python integer {scalar} out of bounds for {dtype}")
    scalar = as_element(scalar, dtype.dtype) if isinstance(scalar, NUMBERS) else as_data(scalar)
    copy_into(data, scalar, label)


def deep_copy(target: Any, source: Any, /) -> None:
    """Copy an array of the same shape, or one number, into `target`.

    >>> v = pk.View([2])
    >>> pk.deep_copy(v, np.array([1.0, 2.0]))
    >>> print(v)
    [1. 2.]
    """
    destination = classifier.array_of(target)
    if destination is None:
        raise TypeError(f"deep_copy writes into a View or an array, not a {type(target).__name__}")
    if isinstance(source, int | float | complex | np.generic):
        fill(destination, source, "deep_copy")
        return
    origin = as_data(source)
    if origin.ndim and origin.shape != destination.shape:
        raise ValueError(f"deep_copy: the shapes differ: {destination.shape} and {origin.shape}")
    if not np.can_cast(origin.dtype, destination.dtype, "same_kind"):
        raise TypeError(
            f"deep_copy: {origin.dtype} does not fit in {destination.dtype}; "
            "convert it with pk.asarray(x, dtype=...)"
        )
    copy_into(destination, origin)


def create_mirror_view(view: View, /, space: Any = MemorySpace.HostSpace) -> View:
    """A View of zeros like `view`, in `space`; or `view` itself, if it is there already.

    >>> v = pk.View([3])
    >>> pk.create_mirror_view(v).space
    <MemorySpace.HostSpace: 'HostSpace'>
    """
    if not isinstance(view, View):
        raise TypeError(f"create_mirror_view takes a View, not a {type(view).__name__}")
    device = devices.resolve(space)
    if devices.holds(space, device, memory_of(view)):
        return view
    return empty(view.shape, view.dtype, view.layout, device, zeroed=True, space=space)


@overridable
def to_device(x: Any, device: Any, /) -> View:
    """`x` as a View on `device`: 'cpu', 'cuda', a GPU's number or a memory space.

    It is a copy, unless `x` is there already.

    >>> pk.to_device(np.arange(2), "cpu")
    View([0, 1], int64)
    """
    data, target = as_data(x), devices.resolve(device)
    view = x if isinstance(x, View) else share(data)
    if devices.holds(device, target, data):
        return view
    moved = empty(data.shape, view.dtype, view.layout, target, space=device)
    copy_into(memory_of(moved), data)
    return moved
