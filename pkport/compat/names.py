"""The spellings that exist only so that PyKokkos programs run. Nothing else in pkport uses them."""

from __future__ import annotations

from typing import Any

from pkport import dtypes
from pkport.array.api.elementwise_functions import real
from pkport.runtime import devices, spaces
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.spaces import ExecutionSpace, MemorySpace
from pkport.view_fields import is_owner
from pkport.views.storage import Layout
from pkport.views.view import View

double = dtypes.float64
float = dtypes.float32
DataTypeClass = dtypes.DType
ViewType = View
flush = devices.fence
set_device_id = devices.set_device
# `pk.real` is the standard's function, and in PyKokkos a dtype.
real.names_default_precision = True  # type: ignore[attr-defined]

Threads = ExecutionSpace.Threads
HIP = ExecutionSpace.HIP
OpenMPTarget = ExecutionSpace.OpenMPTarget
HIPSpace = MemorySpace.HIPSpace
HIPManagedSpace = MemorySpace.HIPManagedSpace
OpenMPTargetSpace = MemorySpace.OpenMPTargetSpace


class DataType:
    """The dtypes again, as attributes.

    >>> pk.DataType.int32 is pk.int32, pk.DataType.float
    (True, pkport.float32)
    """

    int8, int16, int32, int64 = dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64
    uint8, uint16, uint32, uint64 = dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64
    float = float32 = dtypes.float32
    double = float64 = dtypes.float64
    complex64, complex128 = dtypes.complex64, dtypes.complex128
    bool = dtypes.bool_
    real = staticmethod(real)


class _SubviewType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, View) and not is_owner(instance)


class Subview(View, metaclass=_SubviewType):
    """`Subview(view, key)` is `view[key]`. Any View that borrows its memory counts as one.

    >>> v = pk.View([4])
    >>> isinstance(v[1:], pk.Subview), isinstance(v, pk.Subview)
    (True, False)
    """

    def __new__(cls, view: View, key: Any) -> Any:
        return view[key]


def initialize() -> None:
    """Does nothing: pkport starts each space when it is first used.

    >>> pk.initialize()
    """


def finalize() -> None:
    """Wait for all work, as happens at exit anyway. pkport remains usable.

    >>> pk.finalize()
    """
    devices.fence()


def is_host_execution_space(space: ExecutionSpace | ExecutionSpaceInstance | str) -> bool:
    """Whether the space runs on the CPU.

    >>> pk.is_host_execution_space(pk.OpenMP), pk.is_host_execution_space(pk.Cuda)
    (True, False)
    """
    if isinstance(space, ExecutionSpaceInstance):
        space = space.space
    if space in (HIP, OpenMPTarget):
        return False
    return spaces.resolve(space).is_host


def get_default_layout(memory_space: MemorySpace) -> Layout:
    """The layout that a new View in `memory_space` has by default.

    >>> pk.get_default_layout(pk.CudaSpace).name
    'LayoutLeft'
    """
    if (space := MemorySpace(memory_space)) is MemorySpace.MemorySpaceDefault:
        space = spaces.get_default_memory_space()
    return Layout.LayoutRight if space is MemorySpace.HostSpace else Layout.LayoutLeft
