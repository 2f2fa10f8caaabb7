"""Converts arrays, lists and numbers to Views, and copies or fills arrays on any devices."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

import numpy as np

from pkport import _core, classifier, dtypes, strided
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import as_data, as_element, require_castable, through_numpy
from pkport.backends.interface import device_of
from pkport.classifier import NUMBERS, accept, is_usable
from pkport.ir.reduction_operators import accumulated
from pkport.runtime import devices, recording
from pkport.runtime.recording import in_core, overridable
from pkport.runtime.spaces import MemorySpace
from pkport.translator.language.conversions import fits
from pkport.view_fields import memory_of
from pkport.views import small
from pkport.views.records import as_records
from pkport.views.storage import Layout
from pkport.views.view import View, empty, share

_PYTHON_DATA = frozenset([list, tuple, *classifier.PYTHON_NUMBERS])


@partial(in_core, is_planned=True, is_conversion=True)
def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> View:
    """A View of `obj`. It shares the memory of an array unless it cannot, or `copy` is True.

    >>> pk.asarray([[1, 2], [3, 4]], dtype=pk.uint8)
    View([[1, 2],
          [3, 4]], uint8)
    """
    if type(obj) in _PYTHON_DATA and copy is not False and not recording.current():
        if devices.resolve(device).is_host:
            return share(through_numpy(obj, None if dtype is None else dtypes.as_dtype(dtype)))
    if isinstance(obj, View) and dtype is None and device is None and not copy:
        return obj
    if type(obj) is View and dtype is None and device is None and _core.is_recording():
        return _queued_copy(obj, obj.dtype, obj.layout, obj.device)  # `accept` would run a queue
    dtype, data = None if dtype is None else dtypes.as_dtype(dtype), accept(obj)
    # An array stays where it is, and anything else goes to the default space's memory.
    stays = device is None and isinstance(data, strided.DATA_TYPES)
    target = device_of(data) if stays else devices.resolve(device)
    if not is_usable(data):
        if copy is False:
            raise ValueError(f"asarray must copy this {type(obj).__name__}, but copy is False")
        obj = data = through_numpy(data, dtype)
        copy = True if recording.current() else None  # each run must start from these values
    view = obj if isinstance(obj, View) else share(data)
    if dtype in (None, view.dtype) and devices.holds(device, target, data) and not copy:
        return view
    dtype = dtype or view.dtype
    if copy is False:
        change = f"{view.dtype} on {view.device} to {dtype} on {target}"
        raise ValueError(f"asarray must copy to convert {change}, but copy is False")
    require_castable("asarray", data.dtype, dtype)
    is_plain = target.is_host and data.ndim and view.layout is Layout.LayoutRight
    if is_plain and small.is_small(data, small.COSTLY):
        if dtype is view.dtype:
            return small.call(np.ndarray.copy, data)
        return small.call(np.ndarray.astype, data, dtype.dtype, "C")
    return _copy(data, dtype, view.layout, target, device)


def _copy(source: Any, dtype: Any, layout: Layout, target: Any, space: Any = None) -> View:
    result = empty(source.shape, dtype, layout, target, space=space)
    copy_into(memory_of(result), as_data(source), "asarray")
    return result


_queued_copy = recording.recordable(_copy)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> View:
    """A View of an array that speaks DLPack, over the same memory unless it must be copied.

    >>> pk.from_dlpack(np.arange(2))
    View([0, 1], int64)
    """
    if not hasattr(x, "__dlpack__") or not hasattr(x, "__dlpack_device__"):
        raise AttributeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__; try asarray")
    try:
        data = classifier.adapt(x)
        dtypes.as_dtype(data.dtype)
    except TypeError as error:
        raise BufferError(f"from_dlpack cannot take this {type(x).__name__}: {error}") from None
    return asarray(share(data) if is_usable(data) else data, device=device, copy=copy)


def fill(target: Any, value: Any, label: str = "fill") -> None:
    """Set every element of an array to one number. `label` names the call in errors."""
    is_view = isinstance(target, View)
    if is_view and isinstance(value, NUMBERS) and _core.queue_assignment(target, value):
        return
    data: Any = memory_of(target) if is_view else classifier.adapt(target)
    if (
        type(value) in (int, float)
        and data.dtype.kind == "f"
        and small.is_small(data, small.COSTLY)
    ):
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
    if classifier.holds_records(target):
        if classifier.holds_records(source) and source.shape not in ((), target.shape):
            raise ValueError(f"deep_copy: the shapes differ: {target.shape} and {source.shape}")
        target[...] = source
        return
    destination = classifier.array_of(target)
    if destination is None:
        raise TypeError(f"deep_copy writes into a View or an array, not a {type(target).__name__}")
    if isinstance(source, int | float | complex | np.generic):
        fill(destination, source, "deep_copy")
        return
    origin = as_data(source)
    if origin.ndim and origin.shape != destination.shape:
        raise ValueError(f"deep_copy: the shapes differ: {destination.shape} and {origin.shape}")
    source_type, target_type = (
        accumulated(dtypes.as_dtype(x.dtype)) for x in (origin, destination)
    )
    if not np.can_cast(source_type.dtype, target_type.dtype, "same_kind"):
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
    """`x` as a View on `device`: 'cpu', 'cuda', 'opencl', a GPU's number or a memory space.

    It is a copy, unless `x` is there already.

    >>> pk.to_device(np.arange(2), "cpu")
    View([0, 1], int64)
    """
    if classifier.holds_records(x):
        return cast(View, as_records(x, device))
    data, target = as_data(x), devices.resolve(device)
    view = x if isinstance(x, View) else share(data)
    if devices.holds(device, target, data):
        return view
    moved = empty(data.shape, view.dtype, view.layout, target, space=device)
    copy_into(memory_of(moved), data)
    return moved
