"""The View class."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from types import FunctionType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pkport import _core, dtypes, strided
from pkport._core import DeviceArray
from pkport.backends.interface import GPU_KINDS, HOST, Device, backend_of, device_of
from pkport.dtypes import DType
from pkport.runtime import devices, recording, transfers
from pkport.runtime.spaces import MemorySpace
from pkport.strided import Data
from pkport.views import pool, storage
from pkport.views.declarations import Declarations, Row
from pkport.views.storage import Layout, Trait

_new = _core.ViewBase.__new__


class View(_core.ViewBase, Declarations[Row]):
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
        device = devices.resolve(space)
        if layout is Layout.LayoutDefault:
            layout = Layout.LayoutRight if device.is_host else Layout.LayoutLeft
        self.trait, self._layout, self._is_owner = Trait(trait), layout, True
        extents, dtype = storage.as_shape(shape), dtypes.of_elements(dtype)
        order = storage.order_of(layout, len(extents))
        self._array = storage.allocate(extents, dtype, device, order, zeroed=True, space=space)
        self._enrol()

    def _enrol(self) -> None:
        """Register a View of a traced array with its graph, which later gives it real memory."""
        if isinstance(data := self._array, DeviceArray) and strided.is_traced(data):
            data.owner.enrol(self)  # type: ignore[attr-defined]

    @property
    def nbytes(self) -> int:
        """The size of the elements together, without any gaps between them."""
        return self.size * self.dtype.itemsize

    @property
    def layout(self) -> Layout:
        """The order of the axes in memory."""
        return self._layout or storage.layout_of(self._model)

    @property
    def trait(self) -> Trait:
        """How kernels treat the memory. The trait can be assigned to."""
        if self._is_atomic:
            return Trait.Atomic
        return self._trait or (Trait.TraitDefault if self._is_owner else Trait.Unmanaged)

    @trait.setter
    def trait(self, trait: Trait) -> None:
        self._trait, self._is_atomic = trait, trait is Trait.Atomic

    @property
    def device(self) -> Device:
        """Where the elements are: the host, or a GPU."""
        return device_of(self._model)

    @property
    def space(self) -> MemorySpace:
        """The kind of memory that the elements are in."""
        if self.device.is_host:
            return MemorySpace.HostSpace
        return devices.memory_space_of(self._array)

    @property
    def data(self) -> NDArray[Any]:
        """A NumPy array over the same memory; of a View on a GPU, a read-only copy.

        Assigning to it copies the values in. In CudaUVMSpace, it first waits for the GPU.
        """
        if isinstance(self._array, np.ndarray):
            if recording.current():
                recording.require_readable(self._array, is_number=self._is_element)
            return self._array
        recording.require_readable(self._array)
        if strided.is_managed(self._array):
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
        copied: NDArray[Any] = HOST.allocate_like(self._array)
        self._copy(copied, self._array)
        return copied

    def rank(self) -> int:
        """The number of axes, as Kokkos spells it."""
        return self.ndim

    @pool.reclaiming
    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self.data.tolist()

    def __iter__(self) -> Iterator[Row]:
        if not self.ndim:
            raise TypeError("a rank-0 View cannot be iterated over")
        source: View = self
        if self.ndim == 1 and not recording.current():
            # One copy from a GPU serves all the elements.
            source = self[:] if type(self._model) is np.ndarray else share(self.data)
        return map(operator.getitem, itertools.repeat(source), range(len(self)))

    def __reversed__(self) -> Iterator[Row]:
        return iter(self[::-1])

    def __contains__(self, value: Any) -> bool:
        return value in self.data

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
        if copy is False and not (self.device.is_host or self.space.is_managed):
            raise ValueError(f"NumPy cannot share the memory of a View on {self.device}")
        return np.array(self.data, dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self.device.is_host:
            recording.require_readable(self._array)
        return self.device.backend.cuda_array_interface(self._array)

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
        device = self.device if dl_device is None else _from_dlpack_device(dl_device)
        # PyTorch ends the process when it is handed a negative stride.
        steps = zip(self._array.strides, self.shape, strict=True)
        if not copy and any(stride < 0 and extent > 1 for stride, extent in steps):
            raise BufferError("a reversed View cannot be shared by DLPack; export a copy")
        if device is not self.device and copy is False:
            raise BufferError(f"a View on {self.device} can go to another device only as a copy")
        is_copy = bool(copy) or device is not self.device
        data = self._duplicate(device) if is_copy else self._array
        return device.backend.to_dlpack(data, stream, max_version, is_copy=is_copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.backend.dlpack_type, self.device.index or 0

    def _duplicate(self, device: Device, space: MemorySpace | None = None) -> Data:
        """A copy of the elements on `device`, in managed memory if `space` or this View is."""
        if device.is_host and not recording.current():
            return self.to_numpy()
        if (space := space or self.space).is_managed:
            copied = empty(self.shape, self.dtype, self.layout, device, space=space)._array
        else:
            order = strided.memory_order(self._array)
            copied = storage.allocate(self.shape, self.dtype, device, order)
        self._copy(copied, self._array)
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        recording.require_readable(self._array)
        array = self._array if self.device.is_host else self.to_numpy()
        flags = {"_is_element": self._is_element, "_is_atomic": self._is_atomic, "_is_owner": True}
        return _unpickle, (type(self), array, self.device, self.space), (self.__dict__, flags)

    def __copy__(self) -> Self:
        copied: Self = _wrap(type(self), self._duplicate(self.device))
        copied.__dict__.update(self.__dict__)
        copied._is_element, copied._is_atomic = self._is_element, self._is_atomic
        copied._is_owner = True
        return copied

    # A View of one element can be used wherever a number is.

    def item(self) -> Any:
        """The only element, as a Python number."""
        if (data := self.data).size != 1:
            raise TypeError(f"a View of shape {self.shape} is not one number")
        return data.item()

    def __complex__(self) -> complex:
        return complex(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        self.item()  # raises TypeError unless there is one element
        element: Any = self.data.reshape(())[()]
        return round(element, digits)

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return int(math.floor(self.item()))  # noqa: RUF046

    def __ceil__(self) -> int:
        return int(math.ceil(self.item()))  # noqa: RUF046

    def __hash__(self) -> int:
        return object.__hash__(self) if self.shape else hash(self.data.item())

    def __format__(self, spec: str) -> str:
        return format(self.data if self.shape else self.data[()], spec)


_core.set_view_class(View, dtypes.ALL)


def with_layout(view: View, layout: Layout) -> View:
    """A View of rank 0 or 1 over the same memory, which reports `layout` as its own."""
    labelled = share(view._array)
    labelled._layout = layout
    return labelled


def add_methods(cls: type) -> type:
    """A class decorator by which a later layer gives View methods. declarations.pyi lists them."""
    for name, member in vars(cls).items():
        if isinstance(member, FunctionType | _core.ArrayMethod | staticmethod | property):
            setattr(View, name, member)
    return cls


def _from_dlpack_device(dl_device: tuple[int, int]) -> Device:
    dlpack_type, number = dl_device
    for kind in HOST.kind, *GPU_KINDS:
        if backend_of(kind).dlpack_type == dlpack_type:
            return Device(number, kind) if kind in GPU_KINDS else HOST
    raise BufferError(f"pkport cannot export to the DLPack device {dl_device}")


def _wrap(cls: type[View], data: Data) -> Any:
    view = _new(cls)
    view._array = data
    if type(data) is DeviceArray:
        view._enrol()
    return view


def _unpickle(cls: type[View], array: NDArray[Any], where: Any, space: MemorySpace) -> Any:
    """Stored pickles name this function. In some, `where` is a GPU's number or None."""
    device = where if isinstance(where, Device) else Device(where)
    return _wrap(cls, array if device.is_host else share(array)._duplicate(device, space))


def share(data: Data, is_atomic: bool = False) -> View:
    """A View over `data`, which must be memory that kernels can address."""
    if not isinstance(data, DeviceArray):
        if data.ndim > strided.MOST_AXES:
            raise ValueError(f"a View has at most {strided.MOST_AXES} axes, not {data.ndim}")
        data = data.view()
    elif data.stream:
        # The View may outlive the producer's stream, so it is ordered after it now, once.
        device_of(data).queue().follow(data.stream)
        data = strided.restrided(data, data.shape, data.strides)
        data.stream = 0
    view: View = _wrap(View, data)
    view._is_atomic = is_atomic
    return view


def empty(
    shape: tuple[int, ...],
    dtype: DType,
    layout: Layout,
    device: Device,
    *,
    zeroed: bool = False,
    space: Any = None,
) -> View:
    """A View of new memory. `zeroed` and `space` are as for `storage.allocate`."""
    order = storage.order_of(layout, len(shape))
    data = storage.allocate(shape, dtype, device, order, zeroed=zeroed, space=space)
    view: View = _wrap(View, data)
    view._is_owner, view._layout = True, layout
    return view
