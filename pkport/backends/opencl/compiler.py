"""Has a device's driver build OpenCL C, once it is known that the device can run it rightly."""

from __future__ import annotations

import re
from typing import Any

from pkport.backends.opencl import devices
from pkport.backends.opencl.codegen import code_of
from pkport.errors import CompilerError, DeviceError

_ENABLED = re.compile(r"^#pragma OPENCL EXTENSION (\w+) : enable", re.MULTILINE)
_ATOMICS = (
    "atomics on 64-bit numbers",
    "Make the Views that it updates atomically 32 bits wide (pk.int32 or pk.float32)",
)
_FEATURES = {
    "cl_khr_fp64": (
        "double precision",
        "Use float32 Views and annotations. Division of ints, sums of floats, random floats and "
        "complex functions also compute in float64",
    ),
    "cl_khr_int64_base_atomics": _ATOMICS,
    "cl_khr_int64_extended_atomics": _ATOMICS,
}


def _has_single(device: Any, flag: str) -> bool:
    return bool(device.single_fp_config & getattr(devices.library().device_fp_config, flag))


def _rounds_rightly(device: Any) -> bool:
    return _has_single(device, "CORRECTLY_ROUNDED_DIVIDE_SQRT")


def options(device: Any) -> str:
    exact = "-cl-fp32-correctly-rounded-divide-sqrt"
    flags = ["-cl-std=CL1.2", "-w", exact if _rounds_rightly(device) else "-DPK_EXACT_float=double"]
    if device.platform.name == "Portable Computing Language":
        flags.append("-DPK_IS_POCL")
    return " ".join(flags)


def identity(device: Any) -> object:
    return device.platform.version, device.name, device.driver_version, options(device)


def require_features(device: Any, source: str) -> None:
    """Raise DeviceError if a workunit's source needs what the device lacks."""
    code, extensions = code_of(source), device.extensions.split()
    if not (kernel := re.search(r"__kernel void pk_kernel_(\w+)", code)):
        return
    lacking = [_FEATURES[name] for name in _ENABLED.findall(source) if name not in extensions]
    if re.search(r"\bfloat\b", code) and not _has_single(device, "DENORM"):
        lacking.append(("subnormal float32 numbers", "Use float64"))
    if re.search("pk_(divide|sqrt)_f32", code):
        if not (_rounds_rightly(device) or "cl_khr_fp64" in extensions):
            lacking.append(("correctly rounded float32 division and roots", "Avoid those"))
    for feature, remedy in lacking:
        raise DeviceError(
            f"'{kernel[1]}' needs {feature}, which the OpenCL device {device.name.strip()} "
            f"lacks. {remedy}; or use another device or space."
        )


def build(context: Any, code: str | bytes) -> Any:
    """A program from source text, or from a binary. pkport's cache stands in for PyOpenCL's."""
    cl, (device,) = devices.library(), context.devices
    with devices.explaining("make a program"):
        arguments = (code,) if isinstance(code, str) else ([device], [code])
        program = cl._cl._Program(context, *arguments)
    try:
        program._build(options(device).encode(), [device])
    except cl.Error as error:
        log = program.get_build_info(device, cl.program_build_info.LOG)
        raise CompilerError(f"the OpenCL compiler failed ({error}):\n{log[:4000]}") from None
    return program
