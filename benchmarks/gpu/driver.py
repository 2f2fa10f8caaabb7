"""The CUDA driver through ctypes: the first GPU, its primary context and the default stream."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

MULTIPROCESSORS, MAJOR, MINOR = 16, 75, 76
_MAPPED = 2


class DriverError(Exception):
    """A call of the driver failed."""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    """A bare Python integer goes as a C int, so wrap addresses, handles and sizes."""
    if code := getattr(_library(), name)(*arguments):
        text = ctypes.c_char_p()
        _library().cuGetErrorName(code, byref(text))
        raise DriverError(f"{name} gave {text.value.decode() if text.value else code}")


@functools.cache
def _device() -> c_int:
    device, context = c_int(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    return device


@functools.cache
def why_no_gpu() -> str | None:
    """Start the GPU. Nothing else here may be used unless this returns None."""
    try:
        _device()
    except (OSError, DriverError) as error:
        return f"there is no GPU ({error})"
    return None


def card() -> str:
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), _device())
    return name.value.decode()


def is_simulated() -> bool:
    return not why_no_gpu() and card() == "Simulated GPU"


def attribute(number: int) -> int:
    value = c_int()
    call("cuDeviceGetAttribute", byref(value), number, _device())
    return value.value


def architecture() -> str:
    return f"sm_{attribute(MAJOR)}{attribute(MINOR)}"


def version() -> str:
    value = c_int()
    call("cuDriverGetVersion", byref(value))
    return f"{value.value // 1000}.{value.value % 1000 // 10}"


def synchronize() -> None:
    """Wait for the work of every library, since they all share the primary context."""
    call("cuCtxSynchronize")


class Buffer:
    """A dense array in device memory."""

    def __init__(self, shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._size = c_size_t(int(np.prod(shape)) * self.dtype.itemsize)
        self.address = c_uint64()
        call("cuMemAlloc_v2", byref(self.address), self._size)
        weakref.finalize(self, _free, self.address).atexit = False

    def __len__(self) -> int:
        return self.shape[0]

    @classmethod
    def from_host(cls, array: np.ndarray) -> "Buffer":
        array = np.ascontiguousarray(array)
        made = cls(array.shape, array.dtype)
        call("cuMemcpyHtoDAsync_v2", made.address, c_void_p(array.ctypes.data), made._size, None)
        synchronize()
        return made

    def to_host(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        call("cuMemcpyDtoHAsync_v2", c_void_p(array.ctypes.data), self.address, self._size, None)
        synchronize()
        return array

    def copy_from(self, source: "Buffer") -> None:
        call("cuMemcpyDtoDAsync_v2", self.address, source.address, self._size, None)

    def zero(self) -> None:
        call("cuMemsetD8Async", self.address, 0, self._size, None)


def _free(address: c_uint64) -> None:
    synchronize()
    call("cuMemFree_v2", address)


@functools.cache
def mapped_double() -> tuple[ctypes.c_double, c_uint64]:
    """Return a number in pinned host memory, and the address at which kernels can write it."""
    host, address = c_void_p(), c_uint64()
    call("cuMemHostAlloc", byref(host), c_size_t(8), _MAPPED)
    call("cuMemHostGetDevicePointer_v2", byref(address), host, 0)
    return ctypes.c_double.from_address(host.value), address


def load_module(cubin: bytes) -> c_void_p:
    module = c_void_p()
    call("cuModuleLoadData", byref(module), cubin)
    return module


Argument = Buffer | c_uint64 | int | float


class Kernel:
    def __init__(self, module: c_void_p, name: str) -> None:
        self._function = c_void_p()
        call("cuModuleGetFunction", byref(self._function), module, name.encode())

    def resident_blocks(self, threads: int) -> int:
        """Return how many blocks the whole card runs at once."""
        blocks = c_int()
        occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        call(occupancy, byref(blocks), self._function, threads, c_size_t(0))
        return blocks.value * attribute(MULTIPROCESSORS)

    def bind(
        self, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Argument, shared: int = 0
    ) -> Callable[[], None]:
        """Pack a launch beforehand, so that it costs little more than it would from C++."""
        values = [_to_c(argument) for argument in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        pointers.owners = arguments, values
        shape = (*grid, 1, 1)[:3] + (*block, 1, 1)[:3]
        return functools.partial(
            call, "cuLaunchKernel", self._function, *shape, shared, None, pointers, None
        )


def _to_c(argument: Argument) -> c_uint64 | c_int | ctypes.c_double:
    match argument:
        case Buffer():
            return argument.address
        case int():
            return c_int(argument)
        case float():
            return ctypes.c_double(argument)
    return argument
