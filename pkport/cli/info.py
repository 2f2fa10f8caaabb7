"""`pkport info`."""

from __future__ import annotations

import argparse
import platform
import shlex
import subprocess
from collections.abc import Callable
from importlib import metadata
from typing import Any

from pkport import _core
from pkport.backends.cpu import toolchain
from pkport.backends.cpu.processor import this_cpu
from pkport.backends.cuda import nvrtc
from pkport.cli.command import (
    Answer,
    Commands,
    add_command,
    add_place_options,
    billions,
    counted,
    enter_place,
    figure,
    table,
)
from pkport.config import settings
from pkport.errors import CompilerError, CudaError
from pkport.runtime import cache, spaces, stored_schedules
from pkport.runtime.spaces import ExecutionSpace
from pkport.tuning import hardware

Fields = dict[str, Any]


def register(commands: Commands) -> None:
    summary = "show the spaces, devices, compilers and cache"
    add_place_options(add_command(commands, "info", summary, _info))


def _info(options: argparse.Namespace) -> Answer:
    default = spaces.get_default_space()
    is_narrowed = options.space or options.device is not None
    shown = [enter_place(options)] if is_narrowed else spaces.AVAILABLE
    cxx, cuda, driver = _probe(_cxx), _probe(_nvrtc), _probe(lambda: {"gpus": _core.gpu_count()})
    problems = {
        ExecutionSpace.OpenMP: cxx["problem"],
        ExecutionSpace.Serial: cxx["problem"],
        ExecutionSpace.Cuda: driver["problem"] or cuda["problem"],
        ExecutionSpace.Debug: None,
    }
    devices, compilers = [], {}
    if host := next((space for space in shown if space is not ExecutionSpace.Cuda), None):
        devices.append(_cpu(spaces.get_num_threads() if host is ExecutionSpace.OpenMP else 1))
        compilers["C++"] = cxx
    if ExecutionSpace.Cuda in shown:
        numbers = range(driver.get("gpus", 0)) if options.device is None else [options.device]
        devices += [_device(f"cuda:{number}", hardware.describe_gpu(number)) for number in numbers]
        compilers["NVRTC"] = cuda
    kernels = cache.entries()
    fields = {
        "version": metadata.version("pkport"),
        "python": platform.python_version(),
        "default_space": default.name,
        "spaces": {
            space.name: {"available": not problems[space], "problem": problems[space]}
            for space in shown
        },
        "devices": devices,
        "compilers": compilers,
        "cache": {
            "folder": str(settings.cache_dir),
            "kernels": len(kernels),
            "bytes": sum(kernels.values()),
            "cap_bytes": settings.cache_bytes,
        },
        "tuned": {
            "folder": str(stored_schedules.STORE.folder),
            "schedules": len(stored_schedules.ids()),
        },
    }
    return Answer(fields, _text(fields))


def _probe(look: Callable[[], Fields]) -> Fields:
    """What is missing is the very thing that a user runs this command to learn."""
    try:
        return look() | {"problem": None}
    except (CompilerError, CudaError, OSError, ValueError, subprocess.CalledProcessError) as error:
        return {"problem": str(error)}


def _cxx() -> Fields:
    command = toolchain.find().compiler
    banner = subprocess.check_output([*command, "--version"], text=True, errors="replace")
    return {
        "version": banner.partition("\n")[0],
        "command": shlex.join([*command, *this_cpu().flags]),
        "vector_bits": 8 * this_cpu().target.vector_bytes,
    }


def _nvrtc() -> Fields:
    return {"version": "{}.{}".format(*nvrtc._library()[1])}


def _cpu(threads: int) -> Fields:
    return _device("cpu", hardware.describe_cpu(threads)) | {"threads": threads}


def _device(device: str, found: hardware.Hardware) -> Fields:
    return {
        "device": device,
        "name": found.name,
        "cache_bytes": found.cache_bytes,
        "peak_gb_per_s": billions(found.bandwidth.rate),
        "peak_gflop_per_s": {dtype: billions(peak.rate) for dtype, peak in found.flops.items()},
    }


def _text(fields: Fields) -> str:
    rows = [("pkport", fields["version"], f"on Python {fields['python']}")]
    for name, space in fields["spaces"].items():
        state = "available" if space["available"] else f"unavailable: {space['problem']}"
        rows.append(("space", name + " (default)" * (name == fields["default_space"]), state))
    for device in fields["devices"]:
        threads = f", {counted(device['threads'], 'thread')}" if "threads" in device else ""
        rows.append(("device", device["device"], device["name"] + threads))
        peaks = {"GB/s": device["peak_gb_per_s"]}
        peaks |= {f"{dtype} GFLOP/s": rate for dtype, rate in device["peak_gflop_per_s"].items()}
        rows += [("", "", f"peak {unit}: {figure(rate)}") for unit, rate in peaks.items()]
    for name, found in fields["compilers"].items():
        rows.append(("compiler", name, found["problem"] or found["version"]))
        if "command" in found:
            rows.append(("", "", f"{found['command']}, {found['vector_bits']}-bit vectors"))
    held, tuned = fields["cache"], fields["tuned"]
    use = f"{held['bytes'] / 2**20:.1f} of {held['cap_bytes'] // 2**20} MB"
    rows.append(("cache", counted(held["kernels"], "kernel"), f"{held['folder']} ({use})"))
    rows.append(("tuned", counted(tuned["schedules"], "schedule"), tuned["folder"]))
    return table(rows, "<<<")
