"""The rare questions to the driver, and launches of user code, which the core does not wrap."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from pkport import _core
from pkport.backends.interface import DEFAULT_STREAM, Device
from pkport.errors import CudaError


def _call(name: str, *arguments: Any) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    if status := driver[name](*arguments):
        driver.cuGetErrorName(status, ctypes.byref(text := ctypes.c_char_p()))
        raise CudaError(f"{name} failed: {text.value.decode() if text.value else status}")


def _handle(number: int) -> ctypes.c_int:
    _call("cuDeviceGet", ctypes.byref(handle := ctypes.c_int()), number)
    return handle


def major_version() -> int:
    """The newest CUDA that the driver runs."""
    return _core.cuda_driver_version() // 1000


def attribute(number: int, which: int) -> int | None:
    """A CUdevice_attribute of a GPU, or None if the driver does not tell it."""
    try:
        _call("cuDeviceGetAttribute", ctypes.byref(value := ctypes.c_int()), which, _handle(number))
    except CudaError:
        return None
    return value.value or None


def launch(
    device: Device, function: int, arguments: Sequence[Any], blocks: int, threads: int
) -> None:
    pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    shape, stream = (int(blocks), 1, 1, int(threads), 1, 1), ctypes.c_void_p(DEFAULT_STREAM)
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), _handle(device.code))
    _call("cuCtxPushCurrent_v2", context)
    try:
        _call("cuLaunchKernel", ctypes.c_void_p(function), *shape, 0, stream, pointers, None)
        _call("cuStreamSynchronize", stream)
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(context))
