"""Memory and compiled C, with nothing in between. What the C does is not checked."""

from __future__ import annotations

import ctypes
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport.errors import DeviceError
from pkport.runtime import devices, loading, transfers
from pkport.views import storage

__all__ = ["Buffer", "Function"]


class Buffer:
    """`size` bytes of zeros on `device`: 'cpu', 'cuda', 'opencl' or a GPU's number.

    >>> from pkport.lowlevel.runtime import Buffer
    >>> buffer = Buffer(8)
    >>> buffer.copy_in(np.int32([2, 3]))
    >>> buffer.read(pk.int32)
    array([2, 3], dtype=int32)
    """

    def __init__(self, size: int, device: Any = "cpu") -> None:
        self.size, self.device = operator.index(size), devices.resolve(device)
        shape = storage.as_shape(self.size)
        self._bytes = storage.allocate(shape, dtypes.uint8, self.device, zeroed=True)

    @property
    def address(self) -> int:
        """The address of its first byte, on its device."""
        return strided.address(self._bytes)

    def copy_in(self, data: Any) -> None:
        """Fill it from bytes, or from a host array in C's order, of just its size."""
        source = np.frombuffer(memoryview(data).tobytes(), np.uint8)
        if source.size != self.size:
            raise ValueError(f"{source.size} bytes do not fit a buffer of {self.size}")
        if self.size:
            transfers.copy_block(self._bytes, source)

    def read(self, dtype: Any = dtypes.uint8) -> NDArray[Any]:
        """A copy of its bytes, as a NumPy vector."""
        wanted, copied = dtypes.as_dtype(dtype), np.empty(self.size, np.uint8)
        if self.size % wanted.itemsize:
            raise ValueError(f"{self.size} bytes are no whole number of {wanted} elements")
        if self.size:
            transfers.copy_block(copied, self._bytes)
        return copied.view(wanted.dtype)


class Function:
    """The `extern "C"` function `name` of `source`, compiled for `device` or found in the cache.

    The source is C++17, CUDA C++ with a `__global__` function, or OpenCL C with a `__kernel`. The
    function returns nothing.

    >>> from pkport.lowlevel.runtime import Buffer, Function
    >>> twice = Function('extern "C" void twice(int* x, int k) { *x = 2 * k; }', "twice")
    >>> twice(out := Buffer(4), pk.int32(21))
    >>> out.read(pk.int32)
    array([42], dtype=int32)
    """

    def __init__(self, source: str, name: str, device: Any = "cpu") -> None:
        self.name, self.device = name, devices.resolve(device)
        backend = self.device.backend
        self._function = backend.load(
            self.device, loading.binary(backend, source, self.device), name
        )

    def __call__(self, *arguments: Any, blocks: int = 1, threads: int = 1) -> None:
        """Run it to its end. A Buffer is a pointer, an int a `long long`, and a float a `double`.

        Other numbers are spelled `pk.int32(3)`. On a GPU, `blocks` of `threads` run it.
        """
        if not all(0 < operator.index(count) < 2**31 for count in (blocks, threads)):
            raise ValueError(f"a launch cannot have {blocks} blocks of {threads} threads")
        values = [*map(self._argument, arguments)]
        self.device.backend.launch(self.device, self._function, values, blocks, threads)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Buffer):
            if value.device != self.device:
                raise DeviceError(
                    f"{self.name} runs on {self.device}, and a buffer is on {value.device}"
                )
            return ctypes.c_void_p(value.address)
        number = np.int64(value) if type(value) is int else value
        if not isinstance(number, float | np.integer | np.float32 | np.bool_ | bool):
            raise TypeError(f"{self.name} takes Buffers and real numbers, not {value!r:.60}")
        kind: Any = np.ctypeslib.as_ctypes_type(np.result_type(number))
        return kind(number)
