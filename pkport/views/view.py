"""The View class."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from pkport import _core, dtypes, strided
from pkport._core import DeviceArray
from pkport.dtypes import DType
from pkport.runtime import devices, transfers
from pkport.runtime.spaces import MemorySpace
from pkport.strided import Data
from pkport.translator import foreign
from pkport.views import interchange, storage
from pkport.views.numbers import AsNumber
from pkport.views.operators import Operators
from pkport.views.storage import Layout, Trait

_new = _core.ViewBase.__new__


class View(_core.ViewBase, Operators, AsNumber):
    """An array of rank 0 to 8, filled with zeros, on the host or a GPU. Slices share its memory.

    >>> v = pk.View([2, 3], pk.int32)
    >>> v[1][:2] = 7
    >>> print(v)
    [[0 0 0]
     [7 7 0]]
    """

    _trait = Trait.Unmanaged
    _layout: Layout | None = None

    def __init__(
        self,
        shape: storage.Shape,
        dtype: Any = None,
        space: MemorySpace = MemorySpace.MemorySpaceDefault,
        layout: Layout = Layout.LayoutDefault,
        trait: Trait = Trait.TraitDefault,
    ) -> None:
        space, layout = MemorySpace(space), Layout(layout)
        gpu = devices.resolve(space)
        if layout is Layout.LayoutDefault:
            layout = Layout.LayoutRight if gpu is None else Layout.LayoutLeft
        self.trait, self._layout = Trait(trait), layout
        self._array = storage.allocate(
            storage.as_shape(shape),
            dtypes.of_elements(dtype),
            layout,
            gpu,
            zeroed=True,
            device=space,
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
    def trait(self) -> Trait:
        return Trait.Atomic if self._is_atomic else self._trait

    @trait.setter
    def trait(self, trait: Trait) -> None:
        self._trait, self._is_atomic = trait, trait is Trait.Atomic

    @property
    def device(self) -> devices.Device:
        return devices.Device(strided.gpu_of(self._array))

    @property
    def space(self) -> MemorySpace:
        if not isinstance(self._array, DeviceArray):
            return MemorySpace.HostSpace
        return (
            MemorySpace.CudaUVMSpace if devices.is_managed(self._array) else MemorySpace.CudaSpace
        )

    @property
    def data(self) -> NDArray[Any]:
        """A NumPy array over the same memory; of a View in CudaSpace, a read-only copy.

        Assigning to it copies the values in. In CudaUVMSpace, it first waits for the GPU.
        """
        if isinstance(self._array, np.ndarray):
            return self._array
        if devices.is_managed(self._array):
            return transfers.on_host(self._array)
        copied = self.to_numpy()
        copied.flags.writeable = False
        return copied

    @data.setter
    def data(self, values: Any) -> None:
        if values is not self._array:
            self[...] = values

    def to_numpy(self) -> NDArray[Any]:
        """A new NumPy array with the same elements."""
        if not isinstance(self._array, DeviceArray):
            return self._array.copy("K")
        copied: NDArray[Any] = transfers.dense_like(self._array, None)
        self._copy(copied, self._array)
        return copied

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
        resized = empty(
            storage.as_shape(shape),
            self.dtype,
            self.layout,
            self.device.index,
            zeroed=True,
            device=self.space,
        )
        overlap = tuple(slice(min(pair)) for pair in zip(self.shape, resized.shape, strict=True))
        resized[overlap] = self[overlap]
        self._array = resized._array

    def set_precision(self, dtype: Any) -> None:
        """Convert the elements to `dtype`. Earlier slices keep the old memory."""
        converted = empty(
            self.shape, dtypes.of_elements(dtype), self.layout, self.device.index, device=self.space
        )
        converted[...] = self
        self._array = converted._array

    if TYPE_CHECKING:

        def __getitem__(self, key: Any, /) -> View: ...

    def _from_gpu(self, key: Any) -> View:
        data = self._array
        assert isinstance(data, DeviceArray)
        if not strided.is_basic(key):
            gathered: View = share(self.data)[key].to_device(data.device)
            return gathered
        part, is_element = strided.sliced(data, key)
        if is_element:
            return share(share(part).data)[()]
        view = share(part)
        view._is_atomic = self._is_atomic
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        data = self._array
        if not isinstance(data, np.ndarray):
            self._to_gpu(data, key, value)
        elif isinstance(value, View):
            source = value.data
            data[key] = source if source.ndim else source[()]
        else:
            data[key] = value

    def _to_gpu(self, data: DeviceArray, key: Any, value: Any) -> None:
        if devices.is_managed(data) and strided.gpu_of(foreign.adapt(value)) is None:
            share(transfers.on_host(data))[key] = value
            return
        if not strided.is_basic(key):
            changed = self.to_numpy()
            share(changed)[key] = value
            self._copy(data, changed)
            return
        (part, is_element), source = strided.sliced(data, key), foreign.adapt(value)
        if not isinstance(source, DeviceArray):
            # NumPy's rules of assignment, on as few elements as they need.
            if is_element:
                share(source := np.empty((), data.dtype))[()] = value
            elif getattr(source, "dtype", None) != data.dtype:
                share(source := np.empty(np.shape(value), data.dtype))[...] = value
            source = np.asarray(source)
        self._copy(part, source)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a rank-0 View has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[View]:
        if not self.ndim:
            raise TypeError("a rank-0 View cannot be iterated over")
        # One copy from a GPU serves all the elements.
        source = self if self.ndim > 1 else share(self.data)
        return map(source.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return value in self.data

    __hash__ = AsNumber.__hash__

    def __str__(self) -> str:
        return str(self.data)

    def __repr__(self) -> str:
        elements = np.array2string(self.data, separator=", ", prefix="View(")
        where = f", {self.device}" if isinstance(self._array, DeviceArray) else ""
        return f"View({elements}, {self.dtype}{where})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self.space is MemorySpace.CudaSpace:
            raise ValueError(f"NumPy cannot share the memory of a View on {self.device}")
        return np.array(self.data, dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return interchange.cuda_array_interface(self._array)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        gpu = self.device.index if dl_device is None else interchange.requested_gpu(dl_device)
        # PyTorch ends the process when it is handed a negative stride.
        if interchange.is_reversed(self._array) and not copy:
            raise BufferError("a reversed View cannot be shared by DLPack; export a copy")
        if gpu != self.device.index and copy is False:
            raise BufferError(f"a View on {self.device} can go to another device only as a copy")
        is_copy = bool(copy) or gpu != self.device.index
        data = self._duplicate(gpu) if is_copy else self._array
        return interchange.dlpack(data, stream, max_version, is_copy=is_copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return interchange.dlpack_device(self._array)

    def _duplicate(self, gpu: int | None, space: MemorySpace | None = None) -> Data:
        if gpu is None:
            return self.to_numpy()
        copied: Data = (
            empty(self.shape, self.dtype, self.layout, gpu, device=MemorySpace.CudaUVMSpace)._array
            if (space or self.space) is MemorySpace.CudaUVMSpace
            else transfers.dense_like(self._array, gpu)
        )
        self._copy(copied, self._array)
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        gpu = self.device.index
        array = self._array if gpu is None else self.to_numpy()
        return (
            _unpickle,
            (type(self), array, gpu, self.space),
            (self.__dict__, {"_is_element": self._is_element, "_is_atomic": self._is_atomic}),
        )

    def __copy__(self) -> Self:
        copied: Self = _wrap(type(self), self._duplicate(self.device.index))
        copied.__dict__.update(self.__dict__)
        copied._is_element, copied._is_atomic = self._is_element, self._is_atomic
        return copied


_core.set_view_class(View)


def _wrap(kind: type[View], data: Data) -> Any:
    view = _new(kind)
    view._array = data
    return view


def _unpickle(kind: type[View], array: NDArray[Any], gpu: int | None, space: MemorySpace) -> Any:
    return _wrap(kind, array if gpu is None else share(array)._duplicate(gpu, space))


def share(data: Data) -> View:
    """A View of memory that kernels can use."""
    if not isinstance(data, DeviceArray):
        data = data.view()
    elif data.stream:
        # The View may outlive the producer's stream, so it is ordered after it now, once.
        devices.gpu(data.device).follow(data.stream)
        data = strided.restrided(data, data.shape, data.strides)
        data.stream = 0
    view: View = _wrap(View, data)
    return view


def empty(
    shape: tuple[int, ...],
    dtype: DType,
    layout: Layout,
    gpu: int | None,
    *,
    zeroed: bool = False,
    device: Any = None,
) -> View:
    view: View = _wrap(
        View, storage.allocate(shape, dtype, layout, gpu, zeroed=zeroed, device=device)
    )
    view._trait, view._layout = Trait.TraitDefault, layout
    return view
