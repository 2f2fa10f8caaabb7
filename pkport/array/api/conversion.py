"""The creation functions that convert other arrays, lists and numbers to Views."""

from __future__ import annotations

from typing import Any

from pkport import classifier, dtypes, strided
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import require_castable, through_numpy
from pkport.backends.interface import device_of
from pkport.classifier import accept, is_usable
from pkport.runtime import devices, recording
from pkport.view_fields import memory_of
from pkport.views.view import View, empty, share


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> View:
    """A View of `obj`. It shares the memory of an array unless it cannot, or `copy` is True.

    >>> pk.asarray([[1, 2], [3, 4]], dtype=pk.uint8)
    View([[1, 2],
          [3, 4]], uint8)
    """
    if isinstance(obj, View) and dtype is None and device is None and not copy:
        return obj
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
    result = empty(data.shape, dtype, view.layout, target, space=device)
    copy_into(memory_of(result), data, "asarray")
    return result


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
