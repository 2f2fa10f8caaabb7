"""Turns CUDA C++ into a cubin. That takes NVRTC alone: no driver, no toolkit and no GPU."""

from __future__ import annotations

import functools
import re
import signal
from typing import Any

from pkport.errors import CompilerError

FLAGS = (
    *("--std=c++17", "-default-device", "--minimal", "-w"),
    "--fmad=false",  # a multiply and an add round separately, as in Python
    "--generate-line-info",  # profilers then show the workunit's own lines
    "--no-cache",  # NVRTC's cache would start the driver, and pkport has its own
)
_USE_CUDA_12 = 'Install pkport with its cuda12 extra in place of cuda: pip install ".[cuda12]"'
_ONLY_IN_CUDA_12 = "sm_70", "sm_72"


@functools.cache
def _library() -> tuple[Any, str]:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise CompilerError(
            f"the Cuda space needs NVRTC, which could not be loaded ({error}). "
            'Install pkport with its cuda extra: pip install ".[cuda]", '
            'or ".[cuda12]" for a CUDA 12 driver or a V100'
        ) from error
    return nvrtc, f"{major}.{minor}"


def version() -> str:
    return _library()[1]


def require_fits(driver_major: int) -> None:
    """A driver loads the cubins of its own major version of CUDA, and those of older ones."""
    if int(version().partition(".")[0]) > driver_major:
        raise CompilerError(
            f"the NVIDIA driver is for CUDA {driver_major}, and cannot run what NVRTC {version()} "
            f"compiles. {_USE_CUDA_12}"
        )


def compile_with_log(source: str, architecture: str, *options: str) -> tuple[bytes, str]:
    nvrtc, _ = _library()
    supported = [f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1]]
    if re.sub("[af]$", "", architecture) not in supported:
        remedy = f". {_USE_CUDA_12}" if architecture in _ONLY_IN_CUDA_12 else ""
        raise CompilerError(
            f"NVRTC {version()} cannot compile for {architecture!r}; "
            f"it knows {', '.join(supported)}{remedy}"
        )
    flags = [flag.encode() for flag in (f"--gpu-architecture={architecture}", *FLAGS, *options)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompilerError(f"NVRTC failed ({status.name}):\n{text[:4000]}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin), text
    finally:
        # NVRTC leaves SIGINT set to restart system calls, so Ctrl-C could no longer end a wait.
        signal.siginterrupt(signal.SIGINT, True)
        nvrtc.nvrtcDestroyProgram(program)
