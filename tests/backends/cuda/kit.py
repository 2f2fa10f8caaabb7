"""What the Cuda tests share: every GPU's kit, the driver itself, and other libraries' arrays."""

import ctypes
import functools
import gc

import numpy as np
from backends.gpu.kit import *  # noqa: F403

import pkport as pk


@pk.workunit
def row_sums(i, y, starts, x):
    y[i] = 0
    for k in range(starts[i], starts[i + 1]):
        y[i] += x[k]


@functools.cache
def _driver():
    return ctypes.CDLL("libcuda.so.1")


def is_simulated():
    return hasattr(_driver(), "standin_count")


def call(name, *arguments):
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    status = getattr(_driver(), name)(*words)
    assert status == 0, f"{name} gave {status}"


def get(name, *arguments):
    """Call an entry point whose first parameter receives the result."""
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def count(name):
    """One of the stand-in's counters."""
    _driver().standin_count.restype = ctypes.c_longlong
    return _driver().standin_count(name.encode())


def settled_count(name):
    gc.collect()
    pk.fence()
    return count(name)


class Library:
    """Another user of a GPU's primary context, with a stream that nothing orders by itself."""

    def __init__(self, device=0):
        assert device < pk.device_count()
        self.device = device
        self.context = get("cuDevicePrimaryCtxRetain", device)
        self.stream = self.inside(get, "cuStreamCreate", 1)
        self._blocks = []

    def inside(self, function, *arguments):
        call("cuCtxPushCurrent_v2", self.context)
        try:
            return function(*arguments)
        finally:
            get("cuCtxPopCurrent_v2")

    def allocate(self, size):
        self._blocks.append(self.inside(get, "cuMemAlloc_v2", size))
        return self._blocks[-1]

    def set_bytes(self, address, byte, size):
        """Queued, and not waited for."""
        self.inside(call, "cuMemsetD8Async", address, byte, size, self.stream)

    def read(self, address, size, dtype=np.uint8, stream=None):
        """Waits for one stream alone."""
        found, stream = np.empty(size, dtype), stream or self.stream
        self.inside(call, "cuMemcpyDtoHAsync_v2", found.ctypes.data, address, found.nbytes, stream)
        self.inside(call, "cuStreamSynchronize", stream)
        return found

    def precede(self, stream):
        event = self.inside(get, "cuEventCreate", 2)
        self.inside(call, "cuEventRecord", event, self.stream)
        self.inside(call, "cuStreamWaitEvent", stream, event, 0)
        self.inside(call, "cuEventDestroy_v2", event)

    def free_memory(self):
        free, capacity = ctypes.c_size_t(), ctypes.c_size_t()
        self.inside(call, "cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(capacity))
        return free.value

    def close(self):
        self.inside(call, "cuCtxSynchronize")
        for address in self._blocks:
            self.inside(call, "cuMemFree_v2", address)
        self.inside(call, "cuStreamDestroy_v2", self.stream)


class InterfaceArray:
    """Bytes that are still being set to `byte`, offered as CuPy offers them."""

    def __init__(self, library, size, byte, **changes):
        self.address = library.allocate(size)
        library.set_bytes(self.address, byte, size)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address, False),
            "stream": library.stream,
            **changes,
        }


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        *((name, ctypes.c_int32) for name in ("device_type", "device", "rank")),
        *((name, ctypes.c_uint8) for name in ("code", "bits")),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("offset", ctypes.c_uint64),
    )


Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Plain(ctypes.Structure):
    name = b"dltensor"
    _fields_ = (("tensor", Tensor), ("manager", ctypes.c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    name = b"dltensor_versioned"
    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("major", "minor")),
        ("manager", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_exports = []  # a consumer may call a deleter at any later time


def opened(capsule, kind):
    """What a DLPack capsule holds, for as long as the capsule lives."""
    return kind.from_address(_capsule_pointer(capsule, kind.name))


class DlpackArray:
    """Bytes that are still being set to `byte`, offered by DLPack alone."""

    def __init__(self, library, size, byte, kind=Versioned, flags=0, **changes):
        self.library, self.kind, self.flags, self.borrowers = library, kind, flags, 0
        self.address = library.allocate(size)
        library.set_bytes(self.address, byte, size)
        self.tensor = Tensor(
            self.address, 2, library.device, 1, 1, 8, 1, (ctypes.c_int64 * 1)(size)
        )
        for name, value in changes.items():
            setattr(self.tensor, name, value)

    def __dlpack_device__(self):
        return 2, self.library.device

    def __dlpack__(self, *, stream, **later_options):
        if later_options and self.kind is Plain:
            raise TypeError("unexpected keyword argument")
        self.library.precede(stream)
        self.borrowers += 1
        managed = self.kind(tensor=self.tensor, deleter=Deleter(self._give_back))
        managed.major, managed.flags = 1, self.flags
        _exports.append(managed)
        return _new_capsule(ctypes.addressof(managed), self.kind.name, None)

    def _give_back(self, _):
        self.borrowers -= 1
