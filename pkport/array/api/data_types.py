"""Data type functions."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import as_data
from pkport.backends.interface import device_of
from pkport.classifier import NUMBERS
from pkport.dtypes import DType
from pkport.runtime import devices
from pkport.runtime.recording import overridable, recordable
from pkport.translator.frame import Frame
from pkport.translator.language.conversions import cast_value, number
from pkport.translator.library.registry import translates
from pkport.translator.values import Number, PythonObject, Value
from pkport.views import small, storage
from pkport.views.view import View, share

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(value: Any) -> DType:
    """The dtype that `value` names, or that its elements have if it is an array."""
    if type(value) is View or type(value) is DType:
        return value.dtype if isinstance(value, View) else value
    is_array = not isinstance(value, type) and hasattr(value, "shape") and hasattr(value, "ndim")
    is_array = is_array and not isinstance(value, np.dtype)
    return operands.dtype_of(as_data(value)) if is_array else dtypes.as_dtype(value)


@recordable
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    """`x` converted to `dtype`. Floats truncate, and integers wrap.

    >>> pk.astype(pk.asarray([1.7, -1.7]), pk.int32)
    View([ 1, -1], int32)
    """
    data, dtype = as_data(x), dtypes.as_dtype(dtype)
    is_plain = copy and device is None and (data.dtype.kind != "c" or dtype.kind == "c")
    if is_plain and data.ndim and small.is_small(data, small.COSTLY):
        return small.call(np.ndarray.astype, data, dtype.dtype)
    target = device_of(data) if device is None else devices.resolve(device)
    if not copy and dtype == data.dtype and devices.holds(device, target, data):
        return x if isinstance(x, View) else share(data)
    operands.require_castable("astype", data.dtype, dtype)
    result = storage.allocate(data.shape, dtype, target, strided.memory_order(data), space=device)
    copy_into(result, data, "astype")
    is_number = isinstance(x, NUMBERS) and isinstance(result, np.ndarray)
    return result[()] if is_number else as_result(result)


@translates(astype)
def _astype(frame: Frame, x: Value, dtype: Value, /) -> Value:
    if not isinstance(dtype, PythonObject):
        frame.out.wrong_type("astype takes a number and a dtype", "Write pk.astype(x, pk.float32).")
    target = dtypes.as_dtype(frame.reads.pin(dtype))
    return Number(cast_value(frame.out, Number(number(frame.out, x).expr), target))


@overridable
def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion can turn `from_`, a dtype or an array's, into `to`.

    >>> pk.can_cast(pk.int8, pk.int16), pk.can_cast(pk.int8, pk.uint8)
    (True, False)
    """
    return bool(np.can_cast(_dtype_of(from_).dtype, dtypes.as_dtype(to).dtype))


@overridable
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these promote to. A Python number follows the others.

    >>> pk.result_type(pk.int8, pk.uint8, 1)
    pkport.int16
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array or dtype")
    return _promoted(*map(_operand_type, arrays_and_dtypes))


def _operand_type(value: Any) -> Any:
    if (kind := type(value)) is View:
        return value.dtype
    return value if kind is DType else kind if kind in dtypes.OF_PYTHON else _dtype_of(value)


@functools.lru_cache(256, typed=True)
def _promoted(*types: Any) -> DType:
    return dtypes.as_dtype(np.result_type(*(x.dtype if type(x) is DType else x() for x in types)))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "integral", or any of a tuple of those.

    >>> pk.isdtype(pk.float32, ("bool", "real floating"))
    True
    """
    if not isinstance(dtype, DType | np.dtype | type):
        raise TypeError(f"isdtype takes a dtype, not {dtype!r:.60}")
    if isinstance(kind, tuple):
        return any([isdtype(dtype, x) for x in kind])  # noqa: C419 (all must be valid)
    if not isinstance(kind, str):
        return bool(np.dtype(dtype) == np.dtype(kind))
    if kind not in _KINDS:
        raise ValueError(f"{kind!r} is no kind of dtype; choose from {', '.join(_KINDS)}")
    return dtypes.kind_of(np.dtype(dtype)) in _KINDS[kind]


@dataclass(frozen=True)
class FloatLimits:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerLimits:
    bits: int
    min: int
    max: int
    dtype: DType


@overridable
def finfo(type: Any, /) -> FloatLimits:
    """The limits of a floating-point dtype or of an array's; of a complex one, its parts'.

    >>> pk.finfo(pk.complex128).eps
    2.220446049250313e-16
    """
    if (dtype := _dtype_of(type).part).kind != "f":
        raise ValueError(f"finfo describes floating-point dtypes, not {dtype}; see iinfo")
    limits = np.finfo(dtype.dtype)
    numbers = limits.eps, limits.max, limits.min, limits.smallest_normal
    eps, most, least, normal = map(float, numbers)
    return FloatLimits(limits.bits, eps, most, least, normal, dtype)


@overridable
def iinfo(type: Any, /) -> IntegerLimits:
    """The limits of an integer dtype or of an array's.

    >>> pk.iinfo(pk.int8).max
    127
    """
    if not (dtype := _dtype_of(type)).is_integer:
        raise ValueError(f"iinfo describes integer dtypes, not {dtype}; see finfo")
    return IntegerLimits(8 * dtype.itemsize, *dtype.limits, dtype)
