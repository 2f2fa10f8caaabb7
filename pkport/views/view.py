"""The View class."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pkport import _core, dtypes
from pkport.dtypes import DType
from pkport.runtime.spaces import MemorySpace
from pkport.translator import foreign
from pkport.views import storage
from pkport.views.operators import Operators
from pkport.views.storage import Layout, Trait

_new = _core.ViewBase.__new__


def _element_type(dtype: Any) -> DType:
    # As in PyKokkos, a View of bare `int` has 32 bits.
    return dtypes.int32 if dtype is int else dtypes.as_dtype(dtype)


class View(_core.ViewBase, Operators):
    """An array of rank 0 to 8, filled with zeros. Slices and `.data` share its memory.

    >>> v = pk.View([2, 3], pk.int32)
    >>> v[1][:2] = 7
    >>> print(v)
    [[0 0 0]
     [7 7 0]]
    """

    space = MemorySpace.HostSpace
    trait = Trait.Unmanaged
    _layout: Layout | None = None
    _is_element = False  # a copy of one element, which acts as a number does

    def __init__(
        self,
        shape: storage.Shape,
        dtype: Any = dtypes.float64,
        space: MemorySpace = MemorySpace.MemorySpaceDefault,
        layout: Layout = Layout.LayoutDefault,
        trait: Trait = Trait.TraitDefault,
    ) -> None:
        MemorySpace(space)
        self.trait = Trait(trait)
        self._layout = (
            Layout.LayoutLeft if Layout(layout) is Layout.LayoutLeft else Layout.LayoutRight
        )
        self._array = storage.allocate(
            storage.as_shape(shape), _element_type(dtype), self._layout, zeroed=True
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def dtype(self) -> DType:
        return dtypes.as_dtype(self._array.dtype)

    @property
    def layout(self) -> Layout:
        return self._layout or storage.layout_of(self._array)

    @property
    def data(self) -> NDArray[Any]:
        """A NumPy array over the same memory. Assigning to it copies the values in."""
        return self._array

    @data.setter
    def data(self, values: Any) -> None:
        if values is not self._array:
            self._array[...] = values

    def rank(self) -> int:
        return self._array.ndim

    def extent(self, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise IndexError(f"axis {axis} is out of range for a rank-{self.ndim} View")
        return int(self._array.shape[axis])

    def resize(self, axis: int, size: int) -> None:
        """Change one extent, zeroing what is new. Earlier slices keep the old memory."""
        self.extent(axis)
        shape = list(self.shape)
        shape[axis] = size
        resized = storage.allocate(storage.as_shape(shape), self.dtype, self.layout, zeroed=True)
        overlap = tuple(slice(min(pair)) for pair in zip(self.shape, resized.shape, strict=True))
        resized[overlap] = self._array[overlap]
        self._array = resized

    def set_precision(self, dtype: Any) -> None:
        """Convert the elements to `dtype`. Old slices keep the old memory."""
        converted = storage.allocate(self.shape, _element_type(dtype), self.layout, zeroed=False)
        converted[...] = self._array
        self._array = converted

    def __getitem__(self, key: Any) -> View:
        found = self._array[key]
        view = _new(View)
        if type(found) is np.ndarray:
            if found.ndim > foreign.MOST_AXES:
                storage.as_shape(found.shape)
            view._array = found
        else:
            view._array = np.asarray(found)
            view._is_element = True
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, View):
            value = value._array if value._array.ndim else value._array[()]
        self._array[key] = value

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[View]:
        if not self.ndim:
            raise TypeError("a rank-0 View cannot be iterated over")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return value in self._array

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self._array.size != 1:
            raise TypeError(f"a View of shape {self.shape} is not one number")
        return self._array.item()

    def __bool__(self) -> bool:
        return bool(self._array)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        return operator.index(self._array)

    def __round__(self, digits: int | None = None) -> Any:
        element: Any = self._array.reshape(())[()]
        return round(element, digits)

    def __trunc__(self) -> int:
        return int(self.item())

    def __floor__(self) -> int:
        return int(math.floor(self.item()))  # noqa: RUF046

    def __ceil__(self) -> int:
        return int(math.ceil(self.item()))  # noqa: RUF046

    def __hash__(self) -> int:
        return object.__hash__(self) if self._array.ndim else hash(self._array.item())

    def __format__(self, spec: str) -> str:
        return format(self._array if self.ndim else self._array[()], spec)

    def __str__(self) -> str:
        return str(self._array)

    def __repr__(self) -> str:
        return f"View({np.array2string(self._array, separator=', ', prefix='View(')}, {self.dtype})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, /, **options: Any) -> Any:
        if any(
            stride < 0 and extent > 1
            for stride, extent in zip(self._array.strides, self.shape, strict=True)
        ):
            # PyTorch ends the process when it is handed a negative stride.
            if not options.get("copy"):
                raise BufferError("a reversed View cannot be shared by DLPack; export a copy")
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self._array), self.__dict__

    def __copy__(self) -> Self:
        copied: Self = _restore(type(self), self._array.copy("K"))
        copied.__dict__.update(self.__dict__)
        return copied


def _restore(kind: type[View], array: NDArray[Any]) -> Any:
    view = _new(kind)
    view._array = array
    return view


def share(array: NDArray[Any]) -> View:
    """A View of the memory of an ndarray that kernels can use."""
    view: View = _restore(View, array.view())
    return view


def empty(shape: tuple[int, ...], dtype: DType, layout: Layout = Layout.LayoutRight) -> View:
    view: View = _restore(View, storage.allocate(shape, dtype, layout, zeroed=False))
    view.trait, view._layout = Trait.TraitDefault, layout
    return view
