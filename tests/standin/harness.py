"""Calls the stand-in driver through ctypes, for its own tests."""

import ctypes
import functools
import os
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from standin.build import LIBRARY, build

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

NOT_READY = 600
PRELUDE = """
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64, u32);
struct Words { u64 w[6]; };
#define KERNEL(name) extern "C" __global__ void name(const Words args)
#define ARG(type, index) ((type*)args.w[index])
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define T threadIdx.x
"""


class DriverError(Exception):
    """The message is the name of the result code."""


@functools.cache
def compile_cubin(source: str, arch: int = 90, lineinfo: bool = True) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram((PRELUDE + source).encode(), b"test.cu", 0, [], [])
    options = [b"-arch=sm_%d" % arch, b"--fmad=false", b"--device-int128"]
    options += [b"--no-cache"]  # the cache calls into libcuda, and crashes on the stand-in
    options += [b"-lineinfo"] * lineinfo
    if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        pytest.fail(log.decode())
    cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return cubin


def _to_c(value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_uint64(value) if isinstance(value, int) else value


class Gpu:
    """A private copy of the driver, so that one test's sticky error spares the others."""

    def __init__(self, folder: Path, **settings: str):
        image = (build() / LIBRARY).read_bytes()
        # Under its real name, the copy would answer a later dlopen meant for another driver.
        (folder / LIBRARY).write_bytes(image.replace(b"libcuda.so.1\0", b"libcopy.so.1\0"))
        self.library = ctypes.CDLL(str(folder / LIBRARY))
        self.library.standin_count.restype = ctypes.c_longlong
        others = {key: text for key, text in os.environ.items() if not key.startswith("STANDIN_")}
        with mock.patch.dict(os.environ, others | settings, clear=True):
            self.call("cuInit", 0)
        devices = range(self.get("cuDeviceGetCount"))
        self.contexts = [self.get("cuDevicePrimaryCtxRetain", device) for device in devices]
        self.use(0)

    def status(self, name, *arguments) -> int:
        return getattr(self.library, name)(*map(_to_c, arguments))

    def call(self, name, *arguments):
        if code := self.status(name, *arguments):
            text = ctypes.c_char_p()
            self.status("cuGetErrorName", code, ctypes.byref(text))
            raise DriverError(text.value.decode())

    def get(self, name, *arguments) -> int:
        """Call an entry point whose first parameter receives the result."""
        result = ctypes.c_uint64()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value

    def count(self, name: str) -> int:
        return self.library.standin_count(name.encode())

    def use(self, device):
        self.call("cuCtxSetCurrent", self.contexts[device])

    def kernel(self, source, name="k", arch=90) -> int:
        module = self.get("cuModuleLoadData", compile_cubin(source, arch))
        return self.get("cuModuleGetFunction", module, name.encode())

    def upload(self, array) -> int:
        address = self.get("cuMemAlloc_v2", array.nbytes)
        self.call("cuMemcpyHtoDAsync_v2", address, array, array.nbytes, 0)
        return address

    def download(self, address, array, stream=0):
        self.call("cuMemcpyDtoHAsync_v2", array, address, array.nbytes, stream)
        return array

    def pinned(self, count):
        address = self.get("cuMemHostAlloc", 4 * count, 2)
        array = np.ctypeslib.as_array((ctypes.c_int32 * count).from_address(address))
        array[:] = 0
        return array, self.get("cuMemHostGetDevicePointer_v2", address, 0)

    def pool(self, device=0) -> int:
        return self.get("cuMemPoolCreate", np.array([1, 0, 1, device] + [0] * 18, np.int32))

    def launch(self, kernel, *words, grid=1, block=1, shared=0, stream=0, size=48):
        buffer = np.array([*words, *[0] * (8 - len(words))], np.uint64)
        sizes = np.array([size], np.uint64)
        extra = np.array([1, buffer.ctypes.data, 2, sizes.ctypes.data, 0], np.uint64)
        self.call("cuLaunchKernel", kernel, grid, 1, 1, block, 1, 1, shared, stream, 0, extra)

    def wait(self, stream=0):
        deadline = time.monotonic() + 60
        while self.status("cuStreamQuery", stream) == NOT_READY:
            assert time.monotonic() < deadline, "the kernel does not end"
        self.call("cuStreamQuery", stream)

    def run(self, source, *arrays, arch=90, **shape):
        """Run kernel `k` on copies of the arrays, and copy them back."""
        addresses = [self.upload(array) for array in arrays]
        self.launch(self.kernel(source, arch=arch), *addresses, **shape)
        self.wait()
        for address, array in zip(addresses, arrays, strict=True):
            self.download(address, array)
        return arrays[0]


@pytest.fixture
def gpu(tmp_path):
    return Gpu(tmp_path)
