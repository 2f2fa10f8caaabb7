"""Where kernels run and where Views live."""

from __future__ import annotations

import enum
import operator
from typing import Any, SupportsIndex

import threadpoolctl

from pkport import _core
from pkport.backends.interface import Backend, backend_of
from pkport.config import MOST_THREADS, refuse, settings
from pkport.runtime import launcher

# The kind of device that each GPU space is on, by its name. Other spaces are the host's.
_KINDS = {"Cuda": "cuda", "CudaSpace": "cuda", "CudaUVMSpace": "cuda"}
_KINDS |= {"OpenCL": "opencl", "OpenCLSpace": "opencl"}


class ExecutionSpace(enum.Enum):
    """Items run on threads (OpenMP), a GPU (Cuda, OpenCL), in order (Serial) or as Python (Debug).

    >>> pk.ExecutionSpace("Serial") is pk.Serial
    True
    """

    OpenMP = "OpenMP"
    Threads = "Threads"
    Serial = "Serial"
    Debug = "Debug"
    Cuda = "Cuda"
    OpenCL = "OpenCL"
    HIP = "HIP"
    OpenMPTarget = "OpenMPTarget"
    Default = "Default"

    __hash__ = object.__hash__  # Enum's runs Python code, and array calls look spaces up

    def __init__(self, name: Any) -> None:
        self.kind = _KINDS.get(name, "cpu")
        self.is_host = self.kind == "cpu"

    @property
    def backend(self) -> Backend[Any]:
        return backend_of(self.kind)


class MemorySpace(enum.Enum):
    """CudaUVMSpace is managed memory, which Python can write to. pkport has no HIP or OpenMPTarget.

    >>> pk.View([1], space=pk.HostSpace).space is pk.MemorySpace.HostSpace
    True
    """

    HostSpace = "HostSpace"
    CudaSpace = "CudaSpace"
    CudaUVMSpace = "CudaUVMSpace"
    OpenCLSpace = "OpenCLSpace"
    HIPSpace = "HIPSpace"
    HIPManagedSpace = "HIPManagedSpace"
    OpenMPTargetSpace = "OpenMPTargetSpace"
    MemorySpaceDefault = "MemorySpaceDefault"

    def __init__(self, name: Any) -> None:
        self.kind = "cpu" if name == "HostSpace" else _KINDS.get(name)  # None: pkport lacks it
        self.is_managed: bool = name == "CudaUVMSpace"


MEMORY_SPACES = {(space.kind, space.is_managed): space for space in MemorySpace if space.kind}


# The core knows a space by its index in this tuple.
AVAILABLE = tuple(map(ExecutionSpace, ("OpenMP", "Serial", "Cuda", "Debug", "OpenCL")))
_NAMES = ", ".join(space.value for space in AVAILABLE)


def resolve(space: ExecutionSpace | str) -> ExecutionSpace:
    """The available space that `space` stands for."""
    try:
        space = ExecutionSpace(space)
    except ValueError:
        raise ValueError(f"{space!r} is not an execution space; choose from {_NAMES}") from None
    if space is ExecutionSpace.Default:
        return get_default_space()
    if space is ExecutionSpace.Threads:
        return ExecutionSpace.OpenMP
    if space not in AVAILABLE:
        raise RuntimeError(f"pkport has no {space.value} space; choose from {_NAMES}")
    return space


def get_default_space() -> ExecutionSpace:
    """The space of a launch whose policy names none.

    >>> isinstance(pk.get_default_space(), pk.ExecutionSpace)
    True
    """
    return AVAILABLE[_core.get_default_space()]


def set_default_space(space: ExecutionSpace | str) -> None:
    """Choose the space of later launches and policies, for the whole process.

    >>> pk.set_default_space(pk.Serial)
    """
    _core.set_default_space(AVAILABLE.index(resolve(space)))


def get_default_memory_space(space: ExecutionSpace = ExecutionSpace.Default) -> MemorySpace:
    """Where new Views go while `space` is the default.

    >>> pk.get_default_memory_space(pk.Cuda).name
    'CudaSpace'
    """
    kind = resolve(space).kind
    return MEMORY_SPACES.get((kind, _Uvm.is_enabled), MEMORY_SPACES[kind, False])


class _Uvm:
    is_enabled = False


def enable_uvm() -> None:
    """Put later Views on a GPU in managed memory, unless they name CudaSpace.

    >>> pk.enable_uvm()
    >>> pk.get_default_memory_space(pk.Cuda).name
    'CudaUVMSpace'
    >>> pk.disable_uvm()
    """
    _Uvm.is_enabled = True


def disable_uvm() -> None:
    """Put later Views on a GPU in its own memory, as at the start.

    >>> pk.disable_uvm()
    """
    _Uvm.is_enabled = False


def is_uvm_enabled() -> bool:
    """Whether `enable_uvm` is in force.

    >>> pk.is_uvm_enabled()
    False
    """
    return _Uvm.is_enabled


def get_num_threads() -> int:
    """How many threads an OpenMP launch may use.

    >>> pk.get_num_threads() >= 1
    True
    """
    return _core.get_threads()


def threads_of(space: ExecutionSpace) -> int:
    """How many of the host's threads a launch on `space` may use."""
    return get_num_threads() if space is ExecutionSpace.OpenMP else 1


def set_num_threads(count: SupportsIndex) -> None:
    """Set the threads of later launches. Other libraries' threads are not affected.

    >>> pk.set_num_threads(3)
    >>> pk.get_num_threads()
    3
    """
    if not 1 <= operator.index(count) <= MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MOST_THREADS}, not {count}")
    _core.set_threads(operator.index(count))


class _ThreadLimits(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets threadpoolctl limit pkport's threads, which OpenMP's own setting does not govern."""

    user_api = "openmp"
    internal_api = "pkport"
    filename_prefixes = ("_core.",)
    check_symbols = ("pkport_core",)

    def get_num_threads(self) -> int:
        return _core.get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _core.set_threads(min(max(num_threads, 1), MOST_THREADS))

    def get_version(self) -> None:
        return None


set_num_threads(settings.threads)
launcher.take_share_of_node()
threadpoolctl.register(_ThreadLimits)
try:
    set_default_space(settings.space)
except (ValueError, RuntimeError) as error:
    refuse(f"PKPORT_SPACE: {error}")
