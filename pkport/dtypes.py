"""The data types, and how they combine."""

from __future__ import annotations

import abc
from typing import Any, cast

import numpy as np

from pkport import _core


class DType:
    """A data type. It equals NumPy's of the same name, and calling it converts a scalar.

    >>> pk.float32 == np.float32, pk.uint8(7)
    (True, np.uint8(7))
    """

    __slots__ = ("dtype", "itemsize", "kind", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(name)  # NumPy accepts any object with this attribute
        self.kind: str = self.dtype.kind
        self.itemsize = self.dtype.itemsize

    def __call__(self, *parts: Any) -> Any:
        return self.dtype.type(complex(*parts) if len(parts) == 2 else parts[0])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        if isinstance(other, str):
            return self.name == other
        if isinstance(other, np.dtype | type):
            return bool(self.dtype == other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"pkport.{self.name}"

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> Any:
        """NumPy's scalar type, so that `x.dtype.type(0)` works on Views as on arrays."""
        return self.dtype.type

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_half(self) -> bool:
        """Whether it is a 16-bit float."""
        return self.itemsize == 2 and self.kind == "f"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        bits = 8 * self.itemsize
        return (0, 2**bits - 1) if self.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    @property
    def part(self) -> DType:
        """The type of a complex number's parts; any other type itself."""
        return self if self.kind != "c" else float32 if self is complex64 else float64


class _BrainFloat(DType):
    """NumPy has bfloat16 only from ml_dtypes, which is slow to import and so waits until needed."""

    __slots__ = ()

    def __init__(self) -> None:
        self.name, self.kind, self.itemsize = "bfloat16", "f", 2

    def __getattr__(self, name: str) -> Any:
        if name != "dtype":
            raise AttributeError(name)
        try:
            import ml_dtypes
        except ImportError:
            raise TypeError("bfloat16 needs ml_dtypes: pip install 'pkport[bfloat16]'") from None
        self.dtype = np.dtype(ml_dtypes.bfloat16)
        return self.dtype


class _BrainFloatScalar(abc.ABC):  # noqa: B024
    """For `isinstance`. NumPy's classes of numbers do not include ml_dtypes.bfloat16."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return issubclass(other, np.generic) and other.__name__ == bfloat16.name


BrainFloatScalar = cast("type[np.floating[Any]]", _BrainFloatScalar)


class _OfNumpy(dict[np.dtype[Any], DType]):
    def __missing__(self, dtype: np.dtype[Any]) -> DType:
        if dtype.name != bfloat16.name or not dtype.isnative:
            raise TypeError(f"pkport has no dtype {dtype}; it has {', '.join(map(str, ALL))}")
        return self.setdefault(dtype, bfloat16)


bool_ = DType("bool")
int8 = DType("int8")
int16 = DType("int16")
int32 = DType("int32")
int64 = DType("int64")
uint8 = DType("uint8")
uint16 = DType("uint16")
uint32 = DType("uint32")
uint64 = DType("uint64")
float16 = DType("float16")
bfloat16: DType = _BrainFloat()
float32 = DType("float32")
float64 = DType("float64")
complex64 = DType("complex64")
complex128 = DType("complex128")

# In the order of `Kind` in bindings/views/values.hpp.
ALL = (
    *(bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64),
    *(float16, bfloat16, float32, float64, complex64, complex128),
)
OF_PYTHON: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}
PYTHON_TYPE = {dtype: python_type for python_type, dtype in OF_PYTHON.items()}
OF_NUMPY = _OfNumpy({dtype.dtype: dtype for dtype in ALL if dtype is not bfloat16})


def as_dtype(value: Any) -> DType:
    """The dtype that `value` names: one of pkport's, or whatever `numpy.dtype` accepts."""
    if isinstance(value, DType):
        return value
    if is_real(value):
        return _Precision.default
    if isinstance(value, str) and value == bfloat16.name:
        return bfloat16
    return OF_NUMPY[np.dtype(value)]


def kind_of(dtype: DType | np.dtype[Any]) -> str:
    """NumPy's letter for the kind of a dtype, but "f" for bfloat16, where NumPy says "V"."""
    return "f" if dtype.kind == "V" and dtype.name == bfloat16.name else dtype.kind


def promote(a: DType, b: DType) -> DType:
    """The type that holds the values of both, by NumPy's rules."""
    return a if a is b else OF_NUMPY[np.promote_types(a.dtype, b.dtype)]


class _Precision:
    default = float64


def get_default_precision() -> DType:
    """The dtype that `pk.real` stands for, and that a View has by default.

    >>> pk.get_default_precision()
    pkport.float64
    """
    return _Precision.default


def set_default_precision(dtype: Any) -> None:
    """Choose the dtype of later Views that name none, or `pk.real`.

    >>> pk.set_default_precision(pk.double)
    """
    _Precision.default = of_elements(dtype)
    _core.forget_plans()  # they hold the Views that the old default gave


def is_real(value: Any) -> bool:
    """Whether it is `pk.real`, which is a function, and as a dtype the default precision."""
    return getattr(value, "names_default_precision", False) is True


def of_elements(value: Any) -> DType:
    """The dtype of a View that is declared with `value`. As in PyKokkos, `int` has 32 bits."""
    return int32 if value is int else _Precision.default if value is None else as_dtype(value)
