"""`pkport info`."""

from __future__ import annotations

import argparse
import functools
import platform
import subprocess
from collections.abc import Callable
from importlib import metadata
from typing import Any

from pkport.backends.interface import Device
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
from pkport.errors import CompilerError, DriverError
from pkport.runtime import cache, spaces, stored_schedules
from pkport.runtime.spaces import ExecutionSpace

Fields = dict[str, Any]


def register(commands: Commands) -> None:
    summary = "show the spaces, devices, compilers and cache"
    add_place_options(add_command(commands, "info", summary, _info))


def _info(options: argparse.Namespace) -> Answer:
    default = spaces.get_default_space()
    is_narrowed = options.space or options.device is not None
    shown = [enter_place(options)] if is_narrowed else spaces.AVAILABLE
    problems: dict[ExecutionSpace, str | None] = {}
    devices, compilers, drivers = [], {}, {}
    for space in shown:
        backend = space.backend
        if backend not in drivers:  # the host's spaces share a back end
            compilers[backend.compiler_name] = _probe(backend.compiler_info)
            drivers[backend] = _probe(functools.partial(_devices, space, options.device))
            devices += drivers[backend].get("devices", [])
        problem = drivers[backend]["problem"] or compilers[backend.compiler_name]["problem"]
        problems[space] = None if space is ExecutionSpace.Debug else problem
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
    """The fields from `look`, or why it failed, which is what a user runs this command to learn."""
    try:
        return look() | {"problem": None}
    except (
        CompilerError,
        DriverError,
        OSError,
        ValueError,
        subprocess.CalledProcessError,
    ) as error:
        return {"problem": str(error)}


def _devices(space: ExecutionSpace, number: int | None) -> Fields:
    threads, devices = spaces.threads_of(space), space.backend.devices()
    return {
        "devices": [
            _device(device, threads) for device in devices if number in (None, device.index)
        ]
    }


def _device(device: Device, threads: int) -> Fields:
    hardware = device.backend.hardware(device, threads)
    return {
        "device": str(device),
        "name": hardware.name,
        "cache_bytes": hardware.cache_bytes,
        "peak_gb_per_s": billions(hardware.bandwidth.rate),
        "peak_gflop_per_s": {dtype: billions(peak.rate) for dtype, peak in hardware.flops.items()},
    } | ({"threads": threads} if device.is_host else {})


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
    for name, compiler in fields["compilers"].items():
        rows.append(("compiler", name, compiler["problem"] or compiler["version"]))
        if "command" in compiler:
            rows.append(("", "", f"{compiler['command']}, {compiler['vector_bits']}-bit vectors"))
    held, tuned = fields["cache"], fields["tuned"]
    use = f"{held['bytes'] / 2**20:.1f} of {held['cap_bytes'] // 2**20} MB"
    rows.append(("cache", counted(held["kernels"], "kernel"), f"{held['folder']} ({use})"))
    rows.append(("tuned", counted(tuned["schedules"], "schedule"), tuned["folder"]))
    return table(rows, "<<<")
