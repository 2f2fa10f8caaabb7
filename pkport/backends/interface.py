"""`Backend` and `Device`: all that the rest of pkport knows about CPUs and GPUs."""

from __future__ import annotations

import abc
import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pkport._core import DeviceArray, Replayer, StepList
from pkport.dtypes import DType, as_dtype
from pkport.errors import DeviceError
from pkport.strided import TRACED_ON_HOST, Data, memory_order

if TYPE_CHECKING:
    from pkport.backends.hardware import Hardware
    from pkport.backends.lowered_kernel import LoweredKernel
    from pkport.backends.printer.source import Source
    from pkport.ir.nodes import Kernel
    from pkport.ir.schedule import Schedule

T = TypeVar("T")
Lowered = TypeVar("Lowered", bound="LoweredKernel")
Scratch = Callable[[int], AbstractContextManager[Path]]  # a private folder with that many bytes

# Each kind of device has its back end in `pkport.backends.<kind>.backend`.
_TITLES = {"cuda": "GPU", "opencl": "OpenCL device"}
GPU_KINDS = tuple(_TITLES)
DEFAULT_STREAM = 1
MISSING_FUNCTION = 'the source defines no extern "C" function named {!r}'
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

    def __new__(cls, index: int | None = None, kind: str = GPU_KINDS[0]) -> Device:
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
        return "the host" if self.is_host else f"{_TITLES[self.kind]} {self.index}"

    @property
    def backend(self) -> Backend[Any]:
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

    def allocate(
        self, shape: Sequence[int], dtype: DType, order: Sequence[int], **how: bool
    ) -> Any:
        return self.backend.allocate(self, shape, dtype, order, **how)

    def allocate_like(self, model: Data) -> Any:
        """A dense array here, with the shape, dtype and order of axes of `model`."""
        return self.allocate(model.shape, as_dtype(model.dtype), memory_order(model))

    def queue(self) -> WorkQueue:
        return self.backend.queue(self)

    def wait(self, stream: int = DEFAULT_STREAM) -> None:
        if not self.is_host:
            self.queue().wait(stream)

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


backends_in_use: dict[str, Backend[Any]] = {}


def backend_of(kind: str) -> Backend[Any]:
    """The back end for a kind of device, imported on first use to keep `import pkport` quick."""
    if kind not in backends_in_use:
        backends_in_use[kind] = importlib.import_module(f"pkport.backends.{kind}.backend").BACKEND
    return backends_in_use[kind]


class Binary(Protocol):
    """Compiled code, as the kernel cache hands it to `Backend.load`."""

    @property
    def content(self) -> bytes: ...

    def open(self, loader: Callable[[Path], T]) -> T:
        """Call `loader` on a file that holds the content."""


class WorkQueue(Protocol):
    """The work that is queued on a GPU, in any of its streams."""

    def wait(self, stream: int) -> None:
        """Wait for the work queued on a stream, and raise its first fault."""

    def follow(self, stream: int) -> None:
        """Order later work on the default stream behind what is now queued on `stream`."""

    def abandon_work(self) -> None:
        """Stop the queued work as soon as possible, and drop its faults."""


class ReplayRequest(NamedTuple):
    """The steps that a back end is to replay, and the runtime's means of compiling for it."""

    steps: StepList  # each is a frozen launch
    names: Sequence[str]  # of the steps, for messages
    is_persistent: bool  # one kernel is to run them all, if the back end has such kernels
    load_source: Callable[[str, str], Any]  # (source, function name), through the cache
    load_steps: Callable[[dict[int, Callable[[], Any]]], list[Any]]  # by step, all in parallel


class Backend(abc.ABC, Generic[Lowered]):
    """Compiles and runs kernels for one kind of device, and manages those devices' memory.

    A kernel goes through `lower`, `print`, `compile` and `load`. A new kind of GPU derives from
    `GpuBackend`, which has the lowering. What is not abstract is for features that it may lack.
    """

    space: str  # the name of the execution space that runs in parallel on these devices
    compiler_name: str
    dlpack_type: int  # DLPack's DLDeviceType
    vector_registers = 0  # for register tiling; they decide the shapes that tuning tries

    # Kernels

    @abc.abstractmethod
    def lower(self, kernel: Kernel, *, in_order: bool = False, **options: Any) -> Lowered:
        """Run the back end's passes. The options are `guarded`, `caution` and `requested`."""

    @abc.abstractmethod
    def schedule(self, lowered: Lowered) -> Schedule:
        """The schedule that lowering chose, with every field set that applies to these devices."""

    @abc.abstractmethod
    def variant_fields(self, lowered: Lowered) -> dict[str, Any]:
        """The fields of `_core.Variant` that only this back end's launches read."""

    @abc.abstractmethod
    def print(self, lowered: Lowered, **options: Any) -> Source:
        """The source text of a kernel. The options are those of the back end's code generator."""

    @abc.abstractmethod
    def compile(self, source: str, target: Device | str, scratch: Scratch) -> bytes:
        """Compile for a device, or for an architecture that is named. The caller caches."""

    @abc.abstractmethod
    def compiler_identity(self, target: Device | str) -> object:
        """All that decides the result of `compile` besides the source, for the cache's key."""

    def lowering_identity(self) -> object:
        """All that `lower`, `print` and `variant_fields` depend on besides their arguments.

        With None, their results are not cached.
        """
        return None

    @abc.abstractmethod
    def compiler_info(self) -> dict[str, Any]:
        """The compiler's `version` and other facts for `pkport info`. Raises if it is missing."""

    @abc.abstractmethod
    def load(self, device: Device, binary: Binary, name: str | None) -> Any:
        """A handle to the function `name`, for `launch` or for the core."""

    @abc.abstractmethod
    def launch(
        self, device: Device, function: Any, arguments: Sequence[Any], blocks: int, threads: int
    ) -> None:
        """Run a loaded function on ctypes values, and wait. The core launches workunits itself."""

    @abc.abstractmethod
    def make_replayer(self, device: Device, request: ReplayRequest) -> Replayer:
        """Compile a list of frozen launches, so that it can run many times with no Python."""

    # Devices

    @abc.abstractmethod
    def devices(self) -> list[Device]:
        """Every device of this kind. Raises DriverError if there is no usable driver."""

    @abc.abstractmethod
    def current(self) -> Device:
        """This thread's current device. Asking does not start the driver."""

    def select(self, device: Device, *, in_array_library: bool = False) -> None:
        """Make `device` this thread's current one, and if asked the array library's too."""

    def started(self) -> list[Device]:
        """The devices that may have work queued."""
        return []

    def queue(self, device: Device) -> WorkQueue:
        """Start a GPU if this is its first use, or raise an exception that says why it cannot."""
        raise NotImplementedError(f"the {self.space} space queues no work")

    @abc.abstractmethod
    def identity(self, device: Device) -> str:
        """A name that two devices share if the same schedules are fast on both."""

    @abc.abstractmethod
    def hardware(self, device: Device, threads: int) -> Hardware:
        """The device's name, cache and peak rates; on the host, when it runs that many threads."""

    # Memory

    @abc.abstractmethod
    def allocate(
        self, device: Device, shape: Sequence[int], dtype: DType, order: Sequence[int], **how: bool
    ) -> Any:
        """A dense array, perhaps `zeroed` or `managed`. `order` lists the axes, outermost first.

        A back end that `is_reachable_by_mpi` also takes `for_mpi`, for memory that `suits_mpi`.
        """

    @abc.abstractmethod
    def copy(self, target: Any, source: Any) -> None:
        """Copy between dense arrays of one layout. One of them may be on the host."""

    # Other libraries

    @abc.abstractmethod
    def to_dlpack(
        self, data: Any, stream: Any, max_version: tuple[int, int] | None, *, is_copy: bool
    ) -> Any:
        """A DLPack capsule, for the arguments of `__dlpack__`."""

    def stream(self, device: Device, named: Any) -> tuple[Any, int]:
        """The stream that a user named, as an object that keeps it alive and as a handle."""
        raise ValueError(f"the {self.space} space has no streams; leave out `stream`")

    def is_reachable_by_mpi(self) -> bool:
        """Whether the MPI library, which has been started, takes addresses on these devices."""
        return False

    def suits_mpi(self, data: Any) -> bool:
        """Whether an MPI that reaches these devices can use this memory with all its transports."""
        return True

    def has_array_library(self) -> bool:
        """Whether a library with NumPy's interface is installed for these devices."""
        return False

    def call_array_library(
        self, device: Device, name: str, function: Callable[..., Any], arrays: Sequence[Data]
    ) -> Any:
        """`function(library, *arrays)` on a GPU. If the library is missing, blame `name`."""
        raise NotImplementedError(f"{name} needs an array library for the {self.space} space")

    def cuda_array_interface(self, data: Any) -> dict[str, Any]:
        raise AttributeError(f"a View on {device_of(data).title} has no __cuda_array_interface__")
