"""The values that Tensors hold.

A value never changes. An update gives a Tensor a new one, so nothing that is pending or saved for a
gradient can go stale.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pkport import dtypes, strided
from pkport._core import DeviceArray
from pkport.backends.interface import HOST, Device, device_of
from pkport.classifier import PYTHON_NUMBERS
from pkport.view_fields import memory_of
from pkport.views.view import View

CACHE_SIZE = 4096
serials = itertools.count()  # values and tape entries are numbered in the order that they are made


@dataclass(frozen=True, eq=False, slots=True)
class TensorType:
    """What is known of a value before it is computed. Equal types are mostly the same object."""

    shape: tuple[int, ...]
    dtype: Any  # a DType, or the class of a Python number
    device: Device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def layout(self, device: Device) -> DeviceArray:
        """A dense traced array of this shape and dtype on `device`."""
        dtype = dtypes.as_dtype(self.dtype)
        strides = strided.dense_strides(self.shape, dtype.itemsize, range(self.ndim))
        kind = dtypes.ALL.index(dtype)
        return DeviceArray(0, kind, self.shape, strides, device.traced_code, True, None)


tensor_type = functools.lru_cache(CACHE_SIZE, typed=True)(TensorType)
NUMBER_TYPES = {kind: TensorType((), kind, HOST) for kind in PYTHON_NUMBERS}


def type_of(view: View) -> TensorType:
    data = memory_of(view)
    return tensor_type(data.shape, dtypes.OF_NUMPY[data.dtype], device_of(data))


class LazyValue:
    """The result of `call` on `inputs`. Its `data`, a View or a number, is None until computed."""

    __slots__ = ("call", "data", "inputs", "serial", "type")

    def __init__(
        self, type: TensorType, data: Any, call: Any = None, inputs: Sequence[LazyValue] = ()
    ) -> None:
        self.type, self.data, self.call, self.inputs = type, data, call, inputs
        self.serial = next(serials)


def constant(view: View) -> LazyValue:
    """A value that is already computed. Nobody may write to `view` afterwards."""
    return LazyValue(type_of(view), view)
