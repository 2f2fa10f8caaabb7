"""Finds the OpenCL devices, and says what they can do."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from pkport.backends.hardware import Hardware, Peak, unknown_flops
from pkport.config import settings
from pkport.errors import DeviceError, OpenCLError, log_warning

_INSTALL = (
    "Install the OpenCL driver of your GPU's maker, or PoCL (Debian's pocl-opencl-icd) to run "
    "OpenCL on the CPU; or use the OpenMP space."
)


@functools.cache
def library() -> Any:
    """PyOpenCL."""
    try:
        import pyopencl
    except ImportError as error:
        raise OpenCLError(
            f"the OpenCL space needs PyOpenCL, which could not be imported ({error}). "
            'Install pkport with its opencl extra: pip install ".[opencl]"'
        ) from error
    return pyopencl


@contextlib.contextmanager
def explaining(action: str) -> Iterator[None]:
    try:
        yield
    except library().Error as error:
        raise explained(error, action) from None


def explained(error: Exception, action: str) -> Exception:
    """pkport's exception for one of PyOpenCL's."""
    if isinstance(error, library().MemoryError):
        return MemoryError(
            f"OpenCL had no memory to {action} ({error}). Delete Views that you no longer need."
        )
    return OpenCLError(f"OpenCL could not {action}: {error}")


@functools.cache
def _found() -> tuple[int, list[Any]]:
    """The process that started the drivers, and the devices."""
    cl, wanted = library(), settings.opencl_devices
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise OpenCLError(f"there is no OpenCL driver ({error}). {_INSTALL}") from None
    with explaining("list its devices"):
        every = [device for platform in platforms for device in platform.get_devices()]
    if not every:
        names = ", ".join(platform.name for platform in platforms)
        raise OpenCLError(f"the OpenCL drivers ({names}) offer no device. {_INSTALL}")
    matches = [device for device in every if wanted.lower() in _label(device).lower()]
    if not matches:
        raise OpenCLError(
            f"PKPORT_OPENCL_DEVICES is {wanted!r}, and no OpenCL device has that in its name. "
            f"Choose from: {'; '.join(map(_label, every))}"
        )
    return os.getpid(), [device for device in matches if not is_cpu(device)] or matches


def listed() -> list[Any]:
    """PyOpenCL's devices, by pkport's numbers: the GPUs or, only if there are none, the CPUs."""
    process, devices = _found()
    if process != os.getpid():
        raise OpenCLError(
            "a process cannot use OpenCL if it was forked after its parent did; "
            "start it with 'spawn'."
        )
    return devices


def count() -> int:
    try:
        return len(listed())
    except OpenCLError:
        return 0


def numbered(number: int) -> Any:
    devices = listed()
    if not 0 <= number < len(devices):
        raise DeviceError(
            f"there is no OpenCL device {number}: choose a number below "
            f"pk.device_count(pk.OpenCL), which is {len(devices)}"
        )
    return devices[number]


def is_cpu(device: Any) -> bool:
    kinds = library().device_type
    return bool(device.type & kinds.CPU and not device.type & kinds.GPU)


def _label(device: Any) -> str:
    return f"{device.name.strip()} ({'CPU' if is_cpu(device) else 'GPU'}, {device.platform.name})"


def warn_if_cpu_was_not_chosen(device: Any) -> None:
    # A maker's name, such as AMD, also matches its CPUs.
    if is_cpu(device) and "cpu" not in (wanted := settings.opencl_devices).lower():
        log_warning(
            "OpenCL offers no GPU %s, so the OpenCL space runs on %s. "
            "Set PKPORT_OPENCL_DEVICES=cpu if you mean that, or =gpu to make it an error.",
            f"with {wanted!r} in its name" if wanted else "here",
            _label(device),
        )


@functools.cache
def suit_cpus() -> bool:
    """Whether default schedules are a CPU's. With no device, they are a GPU's."""
    if settings.opencl_schedules:
        return settings.opencl_schedules == "cpu"
    return bool(count()) and all(map(is_cpu, listed()))


def describe(device: Any) -> Hardware:
    bandwidth = Peak(None, "OpenCL does not tell the memory's clock and bus width")
    flops = unknown_flops("OpenCL does not tell the arithmetic units")
    return Hardware(_label(device), device.global_mem_cache_size or None, bandwidth, flops)
