"""Takes other libraries' arrays and numbers as they are, or says why that is not possible."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from pkport import _core, dtypes

MOST_AXES = 8


def adapt(value: Any) -> Any:
    """A plain ndarray over the same memory, or a plain number. Anything else is unchanged."""
    if isinstance(value, _core.ViewBase):
        return value._array
    if isinstance(value, np.ndarray):
        if (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
            raise TypeError("it is a masked array, whose mask would be ignored; pass .filled(...)")
        return np.asarray(value)
    if isinstance(value, np.generic | str | type):
        return value
    for plain in dtypes.OF_PYTHON:
        if isinstance(value, plain):
            return plain(value)
    try:
        # PyTorch's DLPack export drops a pending negation, where numpy() refuses.
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return value.numpy()
        if hasattr(type(value), "__dlpack__"):
            return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"its memory cannot be shared: {error}") from error
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return value


def require_usable(array: np.ndarray[Any, Any]) -> None:
    """Raise TypeError unless a kernel can address `array` in place."""
    if _core.describe(array):
        return
    if not array.dtype.isnative:
        raise TypeError("it is byte-swapped; convert it with .astype(x.dtype.newbyteorder('='))")
    dtypes.as_dtype(array.dtype)
    if array.ndim > MOST_AXES:
        raise TypeError(f"it has {array.ndim} axes, and the limit is {MOST_AXES}")
    raise TypeError("its elements are unaligned; pass a .copy()")
