"""Memory and compiled C, with nothing in between. What the C does is not checked."""

from __future__ import annotations

import ctypes
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport.backends.cpu import compiler
from pkport.backends.cuda import nvrtc
from pkport.errors import CompilerError, CudaError, DeviceError
from pkport.runtime import devices, transfers
from pkport.runtime.devices import Device
from pkport.views import storage

__all__ = ["Buffer", "Function"]

_LEGACY_STREAM = 1


class Buffer:
    """`size` bytes of zeros on `device`: 'cpu', 'cuda' or a GPU's number.

    >>> from pkport.lowlevel.runtime import Buffer
    >>> buffer = Buffer(8)
    >>> buffer.copy_in(np.int32([2, 3]))
    >>> buffer.read(pk.int32)
    array([2, 3], dtype=int32)
    """

    def __init__(self, size: int, device: Any = "cpu") -> None:
        self.size, self.device = operator.index(size), Device(devices.resolve(device))
        shape = storage.as_shape(self.size)
        self._bytes = storage.allocate(shape, dtypes.uint8, self.device.index, zeroed=True)

    @property
    def address(self) -> int:
        """Of its first byte, on its device."""
        return strided.address(self._bytes)

    def copy_in(self, data: Any) -> None:
        """Fill it from bytes, or from a host array in C's order, of just its size."""
        source = np.frombuffer(memoryview(data).tobytes(), np.uint8)
        if source.size != self.size:
            raise ValueError(f"{source.size} bytes do not fit a buffer of {self.size}")
        if self.device.index is None:
            self._bytes[...] = source
        elif self.size:
            transfers.copy_block(self._bytes, source)

    def read(self, dtype: Any = dtypes.uint8) -> NDArray[Any]:
        """A copy of its bytes, as a NumPy vector."""
        wanted, copied = dtypes.as_dtype(dtype), np.empty(self.size, np.uint8)
        if self.size % wanted.itemsize:
            raise ValueError(f"{self.size} bytes are no whole number of {wanted} elements")
        if self.device.index is None:
            copied[...] = self._bytes
        elif self.size:
            transfers.copy_block(copied, self._bytes)
        return copied.view(wanted.dtype)


class Function:
    """The `extern "C"` function `name` of `source`, compiled for `device` or found in the cache.

    The source is C++17, or for a GPU CUDA C++ with a `__global__` function. It returns nothing.

    >>> from pkport.lowlevel.runtime import Buffer, Function
    >>> twice = Function('extern "C" void twice(int* x, int k) { *x = 2 * k; }', "twice")
    >>> twice(out := Buffer(4), pk.int32(21))
    >>> out.read(pk.int32)
    array([42], dtype=int32)
    """

    def __init__(self, source: str, name: str, device: Any = "cpu") -> None:
        self.name, self.device = name, Device(devices.resolve(device))
        missing = f'the source defines no extern "C" function named {name!r}'
        if self.device.index is not None:
            gpu = devices.gpu(self.device.index)
            cubin = nvrtc.binary(source, f"sm_{gpu.architecture}")
            try:
                self._handle = gpu.load(cubin, name)
            except CudaError as error:
                if "NOT_FOUND" not in str(error):
                    raise
                raise CompilerError(missing) from None
            return
        try:
            self._routine = compiler.open_library(source, lambda path: ctypes.CDLL(str(path)))[name]
        except AttributeError:
            raise CompilerError(missing) from None
        except OSError as error:
            raise CompilerError(f"the compiled source cannot be loaded: {error}") from None
        self._routine.restype = None

    def __call__(self, *arguments: Any, blocks: int = 1, threads: int = 1) -> None:
        """Run it to its end. A Buffer is a pointer, an int a `long long`, and a float a `double`.

        Other numbers are spelled `pk.int32(3)`. On a GPU, `blocks` of `threads` run it.
        """
        values = [*map(self._argument, arguments)]
        if self.device.index is not None:
            _launch(self.device.index, self._handle, values, blocks, threads)
        elif (blocks, threads) != (1, 1):
            raise ValueError("blocks and threads are for a GPU; on the CPU a function runs once")
        else:
            self._routine(*values)

    def _argument(self, given: Any) -> Any:
        if isinstance(given, Buffer):
            if given.device != self.device:
                raise DeviceError(
                    f"{self.name} runs on {self.device}, and a buffer is on {given.device}"
                )
            return ctypes.c_void_p(given.address)
        number = np.int64(given) if type(given) is int else given
        if not isinstance(number, float | np.integer | np.float32 | np.bool_ | bool):
            raise TypeError(f"{self.name} takes Buffers and real numbers, not {given!r:.60}")
        kind: Any = np.ctypeslib.as_ctypes_type(np.result_type(number))
        return kind(number)


def _launch(gpu: int, handle: int, values: list[Any], blocks: int, threads: int) -> None:
    if not all(0 < operator.index(count) < 2**31 for count in (blocks, threads)):
        raise ValueError(f"a launch cannot have {blocks} blocks of {threads} threads")
    driver, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()

    def call(name: str, *arguments: Any) -> None:
        if status := driver[name](*arguments):
            driver.cuGetErrorName(status, ctypes.byref(text := ctypes.c_char_p()))
            raise CudaError(f"{name} failed: {text.value.decode() if text.value else status}")

    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    shape = int(blocks), 1, 1, int(threads), 1, 1
    call("cuDeviceGet", ctypes.byref(device), gpu)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxPushCurrent_v2", context)
    try:
        stream = ctypes.c_void_p(_LEGACY_STREAM)
        call("cuLaunchKernel", ctypes.c_void_p(handle), *shape, 0, stream, pointers, None)
        call("cuStreamSynchronize", stream)
    finally:
        call("cuCtxPopCurrent_v2", ctypes.byref(context))
