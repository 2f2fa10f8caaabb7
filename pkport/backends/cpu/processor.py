"""The processor that kernels are compiled for: its instructions, caches and peak rates."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import platform
import sys
from pathlib import Path
from typing import NamedTuple

from pkport import _core
from pkport.backends.cpu import sysctl
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.hardware import Hardware, Peak, peak_flops, unknown_flops
from pkport.cgroups import affinity, system_text
from pkport.config import node_rank, refuse, settings

_AVX512 = {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_X86_LEVELS = {
    "x86-64-v2": {"sse4_2"},
    "x86-64-v3": {"avx2", "fma"},
    "x86-64-v4": _AVX512 | {"avx2"},
}
# A larger cache is shared with many other cores, and often with other machines.
_LEAST_CACHED, _MOST_CACHED = 16 * 2**20, 64 * 2**20
_STABLE_FIELDS = (
    "vendor_id",
    "cpu family",
    "model",
    "flags",
    "CPU implementer",
    "CPU part",
    "Features",
)
# By vendor and family: the models, and the float32 multiply-adds of one core in a cycle. A model
# whose parts differ in that (Skylake servers, hybrid cores, Zen 5) is left out.
_CPU_UNITS = {
    ("GenuineIntel", "6"): [
        ({60, 63, 69, 70, 61, 71, 79, 86}, 16),  # Haswell and Broadwell
        ({78, 94, 142, 158, 165, 166, 125, 126, 140, 141, 167}, 16),  # Skylake to Rocket Lake
        ({106, 143, 207}, 32),  # Ice Lake to Emerald Rapids servers
    ],
    ("AuthenticAMD", "23"): [(set(range(48)), 8), (set(range(48, 256)), 16)],  # Zen, and Zen 2
    ("AuthenticAMD", "25"): [(set(range(256)), 16)],  # Zen 3 and Zen 4
}


class Cpu(NamedTuple):
    identity: str  # differs wherever the same flags could give other machine code
    flags: tuple[str, ...]
    target: VectorTarget


def architecture() -> str:
    """The first word of a compiler's target triple."""
    return {"arm64": "aarch64"}.get(platform.machine(), platform.machine())


def _cpuinfo(root: Path = Path("/")) -> dict[str, str]:
    """The fields of the first processor in /proc/cpuinfo."""
    if sys.platform == "darwin":
        return sysctl.cpuinfo()
    with open(root / "proc/cpuinfo") as lines:
        pairs = (line.partition(":") for line in itertools.takewhile(str.strip, lines))
        return {key.strip(): value.strip() for key, _, value in pairs}


@functools.cache
def _vector_routine(vector_bytes: int, name: str, arity: int, itemsize: int) -> str | None:
    """glibc's symbol for a math function of vectors, if this version of it has one."""
    if platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc":
        return None
    isa = {16: "b", 32: "d", 64: "e"}[vector_bytes]
    symbol = f"_ZGV{isa}N{vector_bytes // itemsize}{'v' * arity}_{name}{'f' * (itemsize == 4)}"
    return symbol if hasattr(ctypes.CDLL("libmvec.so.1"), symbol) else None


@functools.cache
def cached_bytes() -> int:
    """How much data a launch may expect to find in the cache when it runs again.

    The ranks on a node share the cache.
    """
    largest = _last_level_bytes([Path("/sys/devices/system/cpu/cpu0")]) or _MOST_CACHED
    sharers = node.ranks if (node := node_rank()) else 1
    return max(min(largest, _MOST_CACHED) // sharers, _LEAST_CACHED)


@functools.cache
def this_cpu() -> Cpu:
    fields = {key: value for key, value in _cpuinfo().items() if key in _STABLE_FIELDS}
    features = set(fields.get("flags", "").split())
    if settings.cpu != "native":
        usable = [level for level, needs in _X86_LEVELS.items() if needs <= features]
        if settings.cpu not in usable:
            choices = ", ".join(["native", *usable])
            refuse(f"PKPORT_CPU is {settings.cpu!r}; this processor runs {choices}")
        features = _X86_LEVELS[settings.cpu]
    size = 64 if features >= _AVX512 else 32 if "avx2" in features else 16
    flags = (f"-march={settings.cpu}", *(["-mprefer-vector-width=512"] if size == 64 else []))
    if is_arm := architecture() == "aarch64":
        # Older clangs have no -march=native here, and may not know Apple's latest processor.
        model = "apple-m1" if sys.platform == "darwin" else "native"
        flags = f"-mcpu={model}", "-mno-outline-atomics"  # outlined ones would need libgcc
    identity = repr((platform.machine(), platform.libc_ver(), sorted(fields.items())))
    registers = 32 if size == 64 or is_arm else 16
    is_intel, routines = (
        fields.get("vendor_id") == "GenuineIntel",
        functools.partial(_vector_routine, size),
    )
    target = VectorTarget(size, routines, registers, size == 64 and is_intel, is_intel)
    return Cpu(identity, flags, target)


def describe(threads: int, root: Path = Path("/")) -> Hardware:
    """`root` holds Linux's /proc and /sys."""
    fields = _cpuinfo(root)
    cpus = [root / f"sys/devices/system/cpu/cpu{number}" for number in _usable_cpus()]
    return Hardware(
        fields.get("model name") or platform.machine(),
        _last_level_bytes(cpus),
        Peak(None, "a processor does not tell the speed and the channels of its memory"),
        _cpu_flops(fields, cpus, threads),
    )


def _usable_cpus() -> set[int]:
    # OMP_PROC_BIND pins the main thread, whose affinity then says too little.
    allowed = affinity()
    return allowed if len(allowed) >= _core.usable_cores() else set(range(os.cpu_count() or 1))


def _cpu_flops(fields: dict[str, str], cpus: list[Path], threads: int) -> dict[str, Peak]:
    clocks = [system_text(cpu / "cpufreq/cpuinfo_max_freq") for cpu in cpus]
    cores = {system_text(cpu / "topology/core_cpus_list") for cpu in cpus}
    if not all(map(str.isdecimal, clocks)) or "" in cores:
        return unknown_flops("the processor does not tell its highest clock")
    family = _CPU_UNITS.get((fields.get("vendor_id", ""), fields.get("cpu family", "")), [])
    units = next((units for models, units in family if int(fields["model"]) in models), None)
    # The cheapest parts of a model have units switched off.
    if not units or "fma" not in fields["flags"].split() or "Bronze" in fields["model name"]:
        return unknown_flops("the processor does not tell how many arithmetic units it has")
    return peak_flops(
        min(threads, len(cores)), "core", (units, units // 2), max(map(int, clocks)) * 1e3
    )


def _last_level_bytes(cpus: list[Path]) -> int | None:
    if sys.platform == "darwin":
        return sysctl.last_level_bytes()
    caches = {
        tuple(system_text(cache / name) for name in ("level", "shared_cpu_list", "size"))
        for cpu in cpus
        for cache in cpu.glob("cache/index*")
    }
    last = max((level for level, _, _ in caches), default="")
    sizes = (size.removesuffix("K") for level, _, size in caches if level == last)
    return 1024 * sum(int(size) for size in sizes if size.isdecimal()) or None


if settings.cpu != "native":
    this_cpu()  # a bad setting is refused at import, as the others are
