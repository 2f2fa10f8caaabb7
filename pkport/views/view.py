"""The View class."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pkport import _core, dtypes, strided
from pkport._core import DeviceArray
from pkport.backends.interface import device_of
from pkport.dtypes import DType
from pkport.runtime import devices, recording, transfers
from pkport.runtime.spaces import MemorySpace
from pkport.strided import Data
from pkport.views import interchange, pool, storage
from pkport.views.indexed import Indexed, Row
from pkport.views.numbers import AsNumber
from pkport.views.operators import Operators
from pkport.views.storage import Layout, Trait

_new = _core.ViewBase.__new__


class View(_core.ViewBase, Operators, AsNumber, Indexed[Row]):
    """An array of rank 0 to 32, filled with zeros, on the host or a GPU. Slices share its memory.

    >>> v = pk.View([2, 3], pk.int32)
    >>> v[1][:2] = 7
    >>> print(v)
    [[0 0 0]
     [7 7 0]]
    """

    _trait: Trait | None = None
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
        gpu = devices.resolve(space).index
        if layout is Layout.LayoutDefault:
            layout = Layout.LayoutRight if gpu is None else Layout.LayoutLeft
        self.trait, self._layout, self._is_owner = Trait(trait), layout, True
        extents, dtype = storage.as_shape(shape), dtypes.of_elements(dtype)
        order = storage.order_of(layout, len(extents))
        self._array = storage.allocate(extents, dtype, gpu, order, zeroed=True, device=space)
        self._enrol()

    def _enrol(self) -> None:
        """A graph must know the Views of its arrays: to keep those, and to give them memory."""
        if isinstance(data := self._array, DeviceArray) and strided.is_traced(data):
            data.owner.enrol(self)  # type: ignore[attr-defined]

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        return self._model.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._model.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._model.size

    @property
    def nbytes(self) -> int:
        """The size of the elements together, without any gaps between them."""
        return self._model.size * self._model.dtype.itemsize

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return dtypes.OF_NUMPY[self._model.dtype]

    @property
    def layout(self) -> Layout:
        """The order of the axes in memory."""
        return self._layout or storage.layout_of(self._model)

    @property
    def trait(self) -> Trait:
        """How kernels treat its memory. It can be assigned to."""
        if self._is_atomic:
            return Trait.Atomic
        return self._trait or (Trait.TraitDefault if self._is_owner else Trait.Unmanaged)

    @trait.setter
    def trait(self, trait: Trait) -> None:
        self._trait, self._is_atomic = trait, trait is Trait.Atomic

    @property
    def device(self) -> devices.Device:
        """Where the elements are: the host, or a GPU."""
        return devices.Device(strided.gpu_of(self._model))

    @property
    def space(self) -> MemorySpace:
        """The kind of memory that it is in."""
        if strided.gpu_of(self._model) is None:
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
            if recording.current():
                recording.require_readable(self._array, is_number=self._is_element)
            return self._array
        recording.require_readable(self._array)
        if devices.is_managed(self._array):
            return transfers.on_host(self._array)
        copied = self.to_numpy()
        copied.flags.writeable = False
        return copied

    @data.setter
    def data(self, values: Any) -> None:
        if values is not self._array:
            self[...] = values

    @pool.reclaiming
    def to_numpy(self) -> NDArray[Any]:
        """A new NumPy array with the same elements."""
        recording.require_readable(self._array)
        if not isinstance(self._array, DeviceArray):
            return self._array.copy("K")
        copied: NDArray[Any] = transfers.dense_like(self._array, None)
        self._copy(copied, self._array)
        return copied

    def rank(self) -> int:
        """The number of axes, as Kokkos spells it."""
        return self._model.ndim

    def extent(self, axis: int) -> int:
        """The length of one axis."""
        if not -self.ndim <= axis < self.ndim:
            raise IndexError(f"axis {axis} is out of range for a rank-{self.ndim} View")
        return int(self._model.shape[axis])

    def resize(self, axis: int, size: int) -> None:
        """Change one extent, zeroing what is new. Earlier slices keep the old memory."""
        recording.require_readable(self._array)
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
        self._move_to(resized._array)

    def set_precision(self, dtype: Any) -> None:
        """Convert the elements to `dtype`. Earlier slices keep the old memory."""
        recording.require_readable(self._array)
        converted = empty(
            self.shape, dtypes.of_elements(dtype), self.layout, self.device.index, device=self.space
        )
        converted[...] = self
        self._move_to(converted._array)

    def _move_to(self, data: Data) -> None:
        recording.note_move(self._array)
        self._array = data

    @pool.reclaiming
    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self.data.tolist()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a rank-0 View has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Row]:
        if not self.ndim:
            raise TypeError("a rank-0 View cannot be iterated over")
        # One copy from a GPU serves all the elements.
        source = self if self.ndim > 1 or recording.current() else share(self.data)
        return map(source.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[Row]:
        return iter(self[::-1])

    def __contains__(self, value: Any) -> bool:
        return value in self.data

    __hash__ = AsNumber.__hash__

    def __str__(self) -> str:
        return str(self.data)

    def __repr__(self) -> str:
        if strided.is_traced(self._array) or recording.current():
            return f"View(recorded, {self.dtype}, shape={self.shape})"
        elements = np.array2string(self.data, separator=", ", prefix="View(")
        where = f", {self.device}" if isinstance(self._array, DeviceArray) else ""
        return f"View({elements}, {self.dtype}{where})"

    @pool.reclaiming
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self.space is MemorySpace.CudaSpace:
            raise ValueError(f"NumPy cannot share the memory of a View on {self.device}")
        return np.array(self.data, dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if strided.gpu_of(self._array) is not None:
            recording.require_readable(self._array)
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
        recording.require_readable(self._array)
        gpu = (
            self.device.index
            if dl_device is None
            else interchange.requested_device(dl_device).index
        )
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
        if gpu is None and not recording.current():
            return self.to_numpy()
        copied: Data = (
            empty(self.shape, self.dtype, self.layout, gpu, device=MemorySpace.CudaUVMSpace)._array
            if (space or self.space) is MemorySpace.CudaUVMSpace
            else storage.allocate(self.shape, self.dtype, gpu, strided.memory_order(self._array))
        )
        self._copy(copied, self._array)
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        recording.require_readable(self._array)
        gpu = self.device.index
        array = self._array if gpu is None else self.to_numpy()
        return (
            _unpickle,
            (type(self), array, gpu, self.space),
            (
                self.__dict__,
                {"_is_element": self._is_element, "_is_atomic": self._is_atomic, "_is_owner": True},
            ),
        )

    def __copy__(self) -> Self:
        copied: Self = _wrap(type(self), self._duplicate(self.device.index))
        copied.__dict__.update(self.__dict__)
        copied._is_element, copied._is_atomic = self._is_element, self._is_atomic
        copied._is_owner = True
        return copied


_core.set_view_class(View)


def _wrap(kind: type[View], data: Data) -> Any:
    view = _new(kind)
    view._array = data
    if type(data) is DeviceArray:
        view._enrol()
    return view


def _unpickle(kind: type[View], array: NDArray[Any], gpu: int | None, space: MemorySpace) -> Any:
    return _wrap(kind, array if gpu is None else share(array)._duplicate(gpu, space))


def share(data: Data) -> View:
    """A View of memory that kernels can use."""
    if not isinstance(data, DeviceArray):
        if data.ndim > strided.MOST_AXES:
            raise ValueError(f"a View has at most {strided.MOST_AXES} axes, not {data.ndim}")
        data = data.view()
    elif data.stream:
        # The View may outlive the producer's stream, so it is ordered after it now, once.
        (device := device_of(data)).backend.follow(device, data.stream)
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
    order = storage.order_of(layout, len(shape))
    view: View = _wrap(
        View, storage.allocate(shape, dtype, gpu, order, zeroed=zeroed, device=device)
    )
    view._is_owner, view._layout = True, layout
    return view
