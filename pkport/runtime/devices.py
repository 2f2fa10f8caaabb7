"""GPUs: choosing one, memory on it, and waiting for it."""

from __future__ import annotations

import atexit
import functools
import math
import operator
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from pkport import _core, dtypes, strided
from pkport._core import DeviceArray, Gpu
from pkport.backends.interface import HOST, device_of
from pkport.backends.interface import Device as Device
from pkport.dtypes import DType
from pkport.errors import CudaError, DeviceError
from pkport.runtime import background
from pkport.runtime.spaces import (
    ExecutionSpace,
    MemorySpace,
    get_default_memory_space,
    get_default_space,
    is_uvm_enabled,
)


def device_count() -> int:
    """The number of GPUs; 0 where there is no NVIDIA driver.

    >>> pk.device_count() >= 0
    True
    """
    try:
        return _core.gpu_count()
    except CudaError:
        return 0


def get_device() -> int:
    """This thread's current GPU. It starts as 0 or, under mpiexec, follows the rank on the node.

    >>> pk.get_device()
    0
    """
    return _core.get_gpu()


def set_device(number: SupportsIndex) -> None:
    """Choose the GPU for this thread's later Views and launches, and CuPy's if it is imported.

    >>> for device in reversed(range(pk.device_count())):
    ...     pk.set_device(device)
    """
    _core.set_gpu(gpu(number).number)
    if cupy := sys.modules.get("cupy"):
        cupy.cuda.Device(get_device()).use()


def gpu(number: SupportsIndex) -> Gpu:
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"a GPU is named by its number, not by {number!r}")
    if abs(operator.index(number)) >= 2**31:
        raise DeviceError(f"there is no GPU {number}: choose a number below pk.device_count()")
    return Gpu.get(operator.index(number))


def current(space: ExecutionSpace) -> Device:
    """The device that runs a launch on `space`, unless its policy names another."""
    return HOST if space.is_host else space.backend.current()


def resolve(device: Any) -> Device:
    """The Device that a user's `device=` or `space=` names. None means the default space's."""
    if device is None and get_default_space().is_host:
        return HOST
    match device:
        case None | MemorySpace.MemorySpaceDefault:
            return resolve(get_default_memory_space())
        case ExecutionSpace():
            return resolve(get_default_memory_space(device))
        case Device(index=None) | MemorySpace.HostSpace | "cpu":
            return HOST
        case MemorySpace.CudaSpace | MemorySpace.CudaUVMSpace | "cuda":
            return Device(gpu(get_device()).number)
        case MemorySpace():
            raise RuntimeError(
                f"pkport has no {device.name}; choose from HostSpace, CudaSpace, CudaUVMSpace"
            )
        case Device(index=int(index)):
            return Device(gpu(index).number)
        case str() if device.startswith("cuda:") and device[5:].isdecimal():
            return Device(gpu(int(device[5:])).number)
        case _ if hasattr(device, "__index__"):
            return Device(gpu(device).number)
    raise ValueError(
        f"{device!r} is no device; use 'cpu', 'cuda', 'cuda:N', a number or a memory space"
    )


def wants_managed(device: Any) -> bool:
    """Whether a new View on a GPU is in managed memory, if `device` is how that GPU was named."""
    return device is MemorySpace.CudaUVMSpace or (
        is_uvm_enabled() and device is not MemorySpace.CudaSpace
    )


def is_managed(data: strided.Data) -> bool:
    owner = data.owner if isinstance(data, DeviceArray) else None
    return isinstance(owner, _core.Allocation) and owner.is_managed


def holds(named: Any, device: Device | int | None, data: strided.Data) -> bool:
    """Whether `data` is where the user's `named` says, which resolves to `device`."""
    is_wrong_kind = named is MemorySpace.CudaUVMSpace and not is_managed(data)
    return Device(device) is device_of(data) and not is_wrong_kind


def allocate(
    place: Device | int,
    shape: Sequence[int],
    dtype: DType,
    order: Sequence[int],
    *,
    zeroed: bool = False,
    managed: bool = False,
) -> DeviceArray:
    """`order` lists the axes from the longest stride to the shortest."""
    number = Device(place).code
    size, device = math.prod(shape) * dtype.itemsize, Gpu.get(number)
    if max((size, *shape)) >= 2**62:
        raise MemoryError(f"no GPU has memory for a {dtype} View of shape {tuple(shape)}")
    block = _core.Allocation(device, size, managed)
    if zeroed and not managed:  # which starts as zeros
        device.zero(block.address, size)
    strides = strided.dense_strides(shape, dtype.itemsize, order)
    return DeviceArray(block.address, dtypes.ALL.index(dtype), shape, strides, number, True, block)


def fence() -> None:
    """Wait for queued calls, every GPU and every non-blocking run, and raise the first fault.

    >>> pk.fence()
    """
    _core.flush_own_queue()
    first: Exception | None = None
    waits: list[tuple[str, Callable[[], None]]] = [
        *(("A non-blocking run", task.wait) for task in background.pending()),
        *((f"GPU {device.number}", device.wait) for device in filter(None, Gpu.started())),
    ]
    for name, wait in waits:
        try:
            wait()
        except Exception as error:
            if first:
                first.add_note(f"{name} failed too, with {type(error).__name__}: {error}")
            first = first or error
        except BaseException:
            background.cancel_all()
            raise
    if first:
        raise first


def _abandon_work_after_ctrl_c() -> None:
    """If that is what ends the program. An interactive session's last error may be long past."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        background.cancel_all()
        for device in filter(None, Gpu.started()):
            device.abandon_work()


@functools.cache
def fence_at_exit(process: int) -> None:
    """A fault that nobody waited for must still end the program badly."""

    @atexit.register
    def finish() -> None:
        try:
            if os.getpid() == process:
                _abandon_work_after_ctrl_c()
                fence()
        except BaseException:
            traceback.print_exc()
            _core.fail_at_exit()
