"""What the processor says of itself, and the peak rates that follow from it."""

from __future__ import annotations

import os
import platform
from pathlib import Path

from pkport import _core
from pkport.backends.cpu.processor import cpuinfo
from pkport.backends.hardware import Hardware, Peak, peak_flops, unknown_flops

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


def describe(threads: int, root: Path = Path("/")) -> Hardware:
    """`root` holds Linux's /proc and /sys."""
    fields = cpuinfo(root)
    cpus = [root / f"sys/devices/system/cpu/cpu{number}" for number in _usable_cpus()]
    return Hardware(
        fields.get("model name") or platform.machine(),
        _last_level_bytes(cpus),
        Peak(None, "a processor does not tell the speed and the channels of its memory"),
        _cpu_flops(fields, cpus, threads),
    )


def _usable_cpus() -> set[int]:
    # OMP_PROC_BIND pins the main thread, whose affinity then says too little.
    allowed = os.sched_getaffinity(0)
    return allowed if len(allowed) >= _core.usable_cores() else set(range(os.cpu_count() or 1))


def _cpu_flops(fields: dict[str, str], cpus: list[Path], threads: int) -> dict[str, Peak]:
    clocks = [_read(cpu / "cpufreq/cpuinfo_max_freq") for cpu in cpus]
    cores = {_read(cpu / "topology/core_cpus_list") for cpu in cpus}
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
    caches = {
        (_read(cache / "level"), _read(cache / "shared_cpu_list"), _read(cache / "size"))
        for cpu in cpus
        for cache in cpu.glob("cache/index*")
    }
    last = max((level for level, _, _ in caches), default="")
    sizes = (size.removesuffix("K") for level, _, size in caches if level == last)
    return 1024 * sum(int(size) for size in sizes if size.isdecimal()) or None


def _read(path: Path) -> str:
    """The text of a file under /sys; empty if Linux does not provide it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
