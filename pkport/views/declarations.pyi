"""The members of View that views/ does not define: the core, array/ and compat/ supply them."""

# The first overload that fits is the one meant.
# mypy: disable-error-code="overload-overlap"

from types import EllipsisType, ModuleType
from typing import Any, Generic, Protocol, Self, TypeAlias, overload

import numpy as np
from typing_extensions import TypeVar

from pkport.dtypes import DType
from pkport.strided import Data
from pkport.views.view import View

# What one index gives: a number, or a View with an axis fewer. A plain `View` does not say.
Row = TypeVar("Row", default=Any)
T = TypeVar("T")
I: TypeAlias = int | np.integer[Any]

class Shaped(Protocol):
    @property
    def shape(self) -> Any: ...

Values: TypeAlias = complex | Shaped | list[Any] | tuple[Any, ...] | range
Key: TypeAlias = Shaped | list[Any] | tuple[Any, ...] | EllipsisType | None

class TooManyIndexes:
    """It supports no operation, so a type checker reports any use of it, by this name."""

class Declarations(Generic[Row]):
    # From the core.
    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def dtype(self) -> DType:
        """The type of the elements."""
    def extent(self, axis: int) -> int:
        """The length of one axis."""
    def __len__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __index__(self) -> int: ...
    @overload
    def __getitem__(self, key: I, /) -> Row: ...
    @overload
    def __getitem__(self: Declarations[View[T]], key: tuple[I, I], /) -> T: ...
    @overload
    def __getitem__(self: Declarations[View[View[T]]], key: tuple[I, I, I], /) -> T: ...
    @overload
    def __getitem__(self: Declarations[View[View[View[T]]]], key: tuple[I, I, I, I], /) -> T: ...
    @overload
    def __getitem__(
        self: Declarations[View[View[View[View[T]]]]], key: tuple[I, I, I, I, I], /
    ) -> T: ...
    @overload
    def __getitem__(
        self: Declarations[View[View[View[View[View[T]]]]]], key: tuple[I, I, I, I, I, I], /
    ) -> T: ...
    @overload
    def __getitem__(self, key: tuple[I, I] | tuple[I, I, I], /) -> TooManyIndexes: ...
    @overload
    def __getitem__(self, key: slice, /) -> Self: ...
    @overload
    def __getitem__(self, key: Key, /) -> View: ...
    def __setitem__(self, key: I | slice | Key, value: Values, /) -> None: ...
    def __eq__(self, other: object, /) -> Any: ...
    def __ne__(self, other: object, /) -> Any: ...
    def __neg__(self) -> Any: ...
    __pos__ = __abs__ = __invert__ = __neg__
    def __pow__(self, other: Any, /, modulus: Any = None) -> Any: ...
    def __add__(self, other: Any, /) -> Any: ...
    __lt__ = __le__ = __gt__ = __ge__ = __radd__ = __iadd__ = __rpow__ = __ipow__ = __add__
    __sub__ = __rsub__ = __isub__ = __mul__ = __rmul__ = __imul__ = __add__
    __truediv__ = __rtruediv__ = __itruediv__ = __mod__ = __rmod__ = __imod__ = __add__
    __floordiv__ = __rfloordiv__ = __ifloordiv__ = __add__
    __and__ = __rand__ = __iand__ = __or__ = __ror__ = __ior__ = __add__
    __xor__ = __rxor__ = __ixor__ = __add__
    __lshift__ = __rlshift__ = __ilshift__ = __rshift__ = __rrshift__ = __irshift__ = __add__
    # From array/methods.py.
    __matmul__ = __rmatmul__ = __imatmul__ = __divmod__ = __rdivmod__ = __add__
    def __array_ufunc__(self, ufunc: Any, how: str, /, *inputs: Any, **keywords: Any) -> Any: ...
    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType: ...
    T: Any
    mT: Any
    real: Any
    imag: Any
    def sum(self, /, *args: Any, **keywords: Any) -> Any: ...
    all = any = argmax = argmin = max = mean = min = prod = std = var = sum
    astype = conj = copy = flatten = ravel = reshape = transpose = sum
    def fill(self, value: Any) -> None: ...
    def to_device(self, device: Any, /, *, stream: None = None) -> Any: ...
    def from_numpy(self, array: Any, /) -> None: ...
    @staticmethod
    def _copy(target: Data, source: Data) -> None: ...
    # From compat/functions.py.
    def resize(self, axis: int, size: int) -> None: ...
    def set_precision(self, dtype: Any) -> None: ...
