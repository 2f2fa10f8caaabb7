"""`Backend` and `Device`: all that the rest of pkport knows about CPUs and GPUs."""

from __future__ import annotations

import abc
import functools
import importlib
import operator
from typing import Any, ClassVar

from pkport._core import DeviceArray
from pkport.errors import DeviceError
from pkport.strided import TRACED_ON_HOST

# Each kind of device has its back end in `pkport.backends.<kind>.backend`.
GPU_KINDS = ("cuda",)
DEFAULT_STREAM = 1
_CODES_PER_KIND = 1 << 16


class Device:
    """Where a View's memory is: the host, or the GPU numbered `index`.

    >>> str(pk.View([1], space=pk.HostSpace).device)
    'cpu'
    """

    # There is one object for each device, so devices compare and hash by identity.
    __slots__ = "index", "is_host", "kind"
    _interned: ClassVar[dict[tuple[str, int | None], Device]] = {}
    index: int | None
    is_host: bool
    kind: str

    def __new__(cls, index: Device | int | None = None, kind: str = GPU_KINDS[0]) -> Device:
        if isinstance(index, Device):
            return index
        key = ("cpu", None) if index is None else (kind, operator.index(index))
        if key not in cls._interned:
            device = super().__new__(cls)
            for name, value in ("kind", key[0]), ("index", key[1]), ("is_host", index is None):
                object.__setattr__(device, name, value)
            cls._interned.setdefault(key, device)
        return cls._interned[key]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Device cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.index, self.kind)

    def __repr__(self) -> str:
        return f"Device({self})"

    def __str__(self) -> str:
        return self.kind if self.is_host else f"{self.kind}:{self.index}"

    @property
    def title(self) -> str:
        """The device as messages name it."""
        return "the host" if self.is_host else f"GPU {self.index}"

    @property
    def backend(self) -> Backend:
        return backend_of(self.kind)

    @property
    def code(self) -> int:
        """The number by which the core knows the device, as in `DeviceArray.device`."""
        if self.index is None:
            return -1
        return GPU_KINDS.index(self.kind) * _CODES_PER_KIND + self.index

    @property
    def traced_code(self) -> int:
        """The `device` of a DeviceArray that has no memory, and stands for an array here."""
        return TRACED_ON_HOST - 1 - self.code

    def wait(self, stream: int = DEFAULT_STREAM) -> None:
        """Wait for the work queued on a stream, and raise its first fault."""
        self.backend.wait(self, stream)

    def unreachable(self, name: str, space: str) -> DeviceError:
        """The error for passing the array `name`, which is here, to a space on the host."""
        return DeviceError(
            f"'{name}' is on {self.title}, which the {space} space cannot reach. "
            f"Launch on pk.{self.backend.space}, or pass {name}.to_device('cpu')."
        )


HOST = Device()


@functools.cache
def device_with_code(code: int) -> Device:
    """The inverse of `Device.code` and of `Device.traced_code`."""
    if code <= TRACED_ON_HOST:
        code = TRACED_ON_HOST - 1 - code
    kind, index = divmod(code, _CODES_PER_KIND)
    return HOST if code < 0 else Device(index, GPU_KINDS[kind])


def device_of(data: object) -> Device:
    """Where an array is, or where a traced one will be. Any other value is on the host."""
    return device_with_code(data.device) if type(data) is DeviceArray else HOST


@functools.cache
def backend_of(kind: str) -> Backend:
    """The back end for a kind of device. It is imported only now, to keep `import pkport` quick."""
    backend: Backend = importlib.import_module(f"pkport.backends.{kind}.backend").BACKEND
    return backend


class Backend(abc.ABC):
    """Compiles and runs kernels for one kind of device, and manages those devices' memory."""

    space: str  # the name of the execution space that runs in parallel on these devices

    @abc.abstractmethod
    def current(self) -> Device:
        """This thread's current device. Asking does not start the driver."""

    @abc.abstractmethod
    def wait(self, device: Device, stream: int) -> None:
        """Wait for the work queued on a stream, and raise its first fault."""

    @abc.abstractmethod
    def follow(self, device: Device, stream: int) -> None:
        """Order later work on the default stream behind what is now queued on `stream`."""
