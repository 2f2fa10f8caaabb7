"""The processor that kernels are compiled for."""

from __future__ import annotations

import ctypes
import functools
import itertools
import platform
from dataclasses import dataclass
from pathlib import Path

from pkport.backends.cpu.vector_target import VectorTarget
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


@dataclass(frozen=True)
class Cpu:
    identity: str  # differs wherever the same flags could give other machine code
    flags: tuple[str, ...]
    target: VectorTarget


def cpuinfo(root: Path = Path("/")) -> dict[str, str]:
    """The fields of the first processor in /proc/cpuinfo."""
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
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    try:
        largest = max(int(file.read_text().strip().removesuffix("K")) for file in sizes) * 2**10
    except (OSError, ValueError):
        largest = _MOST_CACHED
    sharers = node.ranks if (node := node_rank()) else 1
    return max(min(largest, _MOST_CACHED) // sharers, _LEAST_CACHED)


@functools.cache
def this_cpu() -> Cpu:
    fields = {key: value for key, value in cpuinfo().items() if key in _STABLE_FIELDS}
    features = set(fields.get("flags", "").split())
    if settings.cpu != "native":
        usable = [level for level, needs in _X86_LEVELS.items() if needs <= features]
        if settings.cpu not in usable:
            choices = ", ".join(["native", *usable])
            refuse(f"PKPORT_CPU is {settings.cpu!r}; this processor runs {choices}")
        features = _X86_LEVELS[settings.cpu]
    size = 64 if features >= _AVX512 else 32 if "avx2" in features else 16
    flags = (f"-march={settings.cpu}", *(["-mprefer-vector-width=512"] if size == 64 else []))
    if is_arm := platform.machine() == "aarch64":
        # Older clangs have no -march=native here, and outlined atomics would need libgcc.
        flags = "-mcpu=native", "-mno-outline-atomics"
    identity = repr((platform.machine(), platform.libc_ver(), sorted(fields.items())))
    registers = 32 if size == 64 or is_arm else 16
    has_slow_roots = size == 64 and fields.get("vendor_id") == "GenuineIntel"
    target = VectorTarget(size, functools.partial(_vector_routine, size), registers, has_slow_roots)
    return Cpu(identity, flags, target)


if settings.cpu != "native":
    this_cpu()  # a bad setting is refused at import, as the others are
