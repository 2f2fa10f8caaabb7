"""Devices as users name them: choosing one, and waiting for them all."""

from __future__ import annotations

import atexit
import functools
import operator
import os
import sys
from collections.abc import Callable
from typing import Any, Self, SupportsIndex

from pkport import _core
from pkport.backends import interface
from pkport.backends.interface import GPU_KINDS, HOST, backend_of, backends_in_use, device_of
from pkport.errors import DeviceError, DriverError
from pkport.runtime import background, spaces
from pkport.runtime.spaces import ExecutionSpace, MemorySpace
from pkport.strided import Data, is_managed

_HOST_SPACE = MemorySpace.HostSpace


class _UnpickledDevice(interface.Device):
    """Stored pickles fill in a blank object, so this equals the device and cannot be the device."""

    def __new__(cls) -> Self:
        return object.__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name in interface.Device.__slots__:
            object.__setattr__(self, name, getattr(interface.Device(state["index"]), name))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, interface.Device) and self.code == other.code

    def __hash__(self) -> int:
        return hash(interface.Device(self.index))


Device = _UnpickledDevice  # the name in those pickles


def _gpu_kind(space: ExecutionSpace = ExecutionSpace.Default) -> str:
    """The kind of GPU that a bare number names: that of `space`, or else the first."""
    space = spaces.resolve(space)
    return GPU_KINDS[0] if space.is_host else space.kind


def available(kind: str) -> list[interface.Device]:
    """The devices of one kind; none where its driver is missing."""
    try:
        return backend_of(kind).devices()
    except DriverError:
        return []


def device_count(space: ExecutionSpace = ExecutionSpace.Default) -> int:
    """The number of GPUs of `space`, or of Cuda if that is the host's; 0 where there is no driver.

    >>> pk.device_count() >= 0
    True
    """
    return len(available(_gpu_kind(space)))


def get_device(space: ExecutionSpace = ExecutionSpace.Default) -> int:
    """This thread's current GPU. It starts as 0 or, under mpiexec, follows the rank on the node.

    >>> pk.get_device()
    0
    """
    return backend_of(_gpu_kind(space)).current().index or 0


def set_device(number: SupportsIndex, space: ExecutionSpace = ExecutionSpace.Default) -> None:
    """Choose the GPU for this thread's later Views and launches, and CuPy's if it is imported.

    >>> for device in reversed(range(pk.device_count())):
    ...     pk.set_device(device)
    """
    device = numbered(_gpu_kind(space), number)
    device.backend.select(device, in_array_library=True)


def numbered(kind: str, number: SupportsIndex | None) -> interface.Device:
    """A GPU that is ready for use. Raises an exception if there is no such GPU."""
    if number is None or isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"a GPU is named by its number, not by {number!r}")
    if abs(operator.index(number)) >= 2**31:
        raise DeviceError(f"there is no GPU {number}: choose a number below pk.device_count()")
    device = interface.Device(operator.index(number), kind)
    device.queue()
    return device


def current(space: ExecutionSpace) -> interface.Device:
    """The device that runs a launch on `space`, unless its policy names another."""
    return HOST if space.is_host else space.backend.current()


def resolve(named: Any) -> interface.Device:
    """The Device that a user's `device=` or `space=` names. None means the default space's."""
    if named is HOST or (named is None and spaces.get_default_space().is_host):
        return HOST
    if named is _HOST_SPACE or (isinstance(named, str) and named == HOST.kind):
        return HOST
    match named:
        case None | MemorySpace.MemorySpaceDefault:
            return resolve(spaces.get_default_space().kind)
        case ExecutionSpace():
            return resolve(spaces.resolve(named).kind)
        case MemorySpace(kind=None):
            choices = ", ".join(space.name for space in MemorySpace if space.kind)
            raise RuntimeError(f"pkport has no {named.name}; choose from {choices}")
        case MemorySpace():
            return resolve(named.kind)
        case interface.Device():
            return HOST if named.is_host else numbered(named.kind, named.index)
        case str():
            kind, colon, number = named.partition(":")
            if kind in GPU_KINDS and (number.isdecimal() or not colon):
                return numbered(kind, int(number) if colon else backend_of(kind).current().index)
        case _ if hasattr(named, "__index__"):
            return numbered(_gpu_kind(), named)
    kinds = "".join(f"'{kind}', '{kind}:N', " for kind in GPU_KINDS)
    raise ValueError(f"{named!r} is no device; use 'cpu', {kinds}a number or a memory space")


def wants_managed(named: Any) -> bool:
    """Whether a new View on a GPU is in managed memory, given how the user named that GPU."""
    if isinstance(named, MemorySpace) and named.kind:
        return named.is_managed
    return spaces.is_uvm_enabled()


def memory_space_of(data: Data) -> MemorySpace:
    return spaces.MEMORY_SPACES[device_of(data).kind, is_managed(data)]


def holds(named: Any, device: interface.Device, data: Data) -> bool:
    """Whether `data` is where the user's `named` says, which resolves to `device`."""
    is_wrong_kind = isinstance(named, MemorySpace) and named.is_managed and not is_managed(data)
    return device is device_of(data) and not is_wrong_kind


def _started() -> list[interface.Device]:
    return [device for backend in [*backends_in_use.values()] for device in backend.started()]


def fence() -> None:
    """Wait for queued calls, every GPU and every non-blocking run, and raise the first fault.

    >>> pk.fence()
    """
    _core.flush_own_queue()
    first: Exception | None = None
    waits: list[tuple[str, Callable[[], None]]]
    waits = [("A non-blocking run", task.wait) for task in background.pending()]
    for device in _started():
        waits.append((device.title, device.wait))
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
    """Cancel all work if Ctrl-C ended the program. A prompt's last error may be long past."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        background.cancel_all()
        for device in _started():
            device.queue().abandon_work()


@functools.cache
def fence_at_exit(process: int) -> None:
    """Fence at exit, so that a fault that nobody waited for still fails the program."""

    @atexit.register
    def finish() -> None:
        try:
            if os.getpid() == process:
                _abandon_work_after_ctrl_c()
                fence()
        except BaseException as error:
            sys.__excepthook__(type(error), error, error.__traceback__)
            _core.fail_at_exit()
