"""What a processor or a GPU says of itself, and the peak rates that follow from it."""

from __future__ import annotations

import ctypes
import os
import platform
from dataclasses import dataclass
from pathlib import Path

from pkport import _core
from pkport.runtime import devices, spaces
from pkport.runtime.spaces import ExecutionSpace

# The driver's CUdevice_attribute. Clocks are in kHz.
_CLOCK, _MULTIPROCESSORS, _MEMORY_CLOCK, _BUS_BITS, _L2_BYTES = 13, 16, 36, 37, 38

# By compute capability: the float32 and float64 multiply-adds of one multiprocessor in a cycle.
_GPU_UNITS = {
    75: (64, 2),
    80: (64, 32),
    86: (128, 2),
    89: (128, 2),
    90: (128, 64),
    100: (128, 64),
    120: (128, 2),
}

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


@dataclass(frozen=True)
class Peak:
    """A rate for each second, with how it was derived; or None, with why it is unknown."""

    rate: float | None
    basis: str


@dataclass(frozen=True)
class Hardware:
    name: str
    cache_bytes: int | None  # of the last level
    bandwidth: Peak  # bytes
    flops: dict[str, Peak]  # by the dtype's name; a multiply-add counts as two


def describe(space: ExecutionSpace = ExecutionSpace.Default) -> Hardware:
    """What the space's launches run on: the current GPU, or the cores that its threads fill.

    >>> from pkport.tuning import hardware
    >>> hardware.describe(pk.OpenMP).bandwidth.rate is None
    True
    """
    space = spaces.resolve(space)
    if space is ExecutionSpace.Cuda:
        return describe_gpu(devices.get_device())
    return describe_cpu(spaces.get_num_threads() if space is ExecutionSpace.OpenMP else 1)


def describe_gpu(number: int) -> Hardware:
    gpu = devices.gpu(number)  # which starts the driver, or says why it cannot
    clock, count, memory_clock, bus, cache = (
        _attribute(number, which)
        for which in (_CLOCK, _MULTIPROCESSORS, _MEMORY_CLOCK, _BUS_BITS, _L2_BYTES)
    )
    bandwidth = Peak(None, "the driver does not tell the memory's clock and bus width")
    if memory_clock and bus:
        basis = f"{bus} bits x 2 transfers a cycle x {memory_clock / 1e6:g} GHz"
        bandwidth = Peak(bus / 8 * 2 * memory_clock * 1e3, basis)
    if not (clock and count):
        flops = _unknown_flops("the driver does not tell the clock")
    elif units := _GPU_UNITS.get(gpu.architecture):
        flops = _flops(count, "multiprocessor", units, clock * 1e3)
    else:
        flops = _unknown_flops(f"the arithmetic units of sm_{gpu.architecture} are not on record")
    return Hardware(f"{gpu.name} (sm_{gpu.architecture})", cache, bandwidth, flops)


def _attribute(number: int, which: int) -> int | None:
    driver, device, value = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    status = driver.cuDeviceGet(ctypes.byref(device), number) or driver.cuDeviceGetAttribute(
        ctypes.byref(value), which, device
    )
    return None if status else value.value or None


def describe_cpu(threads: int, root: Path = Path("/")) -> Hardware:
    """`root` holds Linux's /proc and /sys."""
    first = (root / "proc/cpuinfo").read_text().partition("\n\n")[0]
    pairs = (line.partition(":") for line in first.splitlines())
    fields = {name.strip(): value.strip() for name, _, value in pairs}
    cpus = [root / f"sys/devices/system/cpu/cpu{number}" for number in _usable_cpus()]
    return Hardware(
        fields.get("model name") or platform.machine(),
        _last_level_bytes(cpus),
        Peak(None, "a processor does not tell the speed and the channels of its memory"),
        _cpu_flops(fields, cpus, threads),
    )


def _usable_cpus() -> set[int]:
    # OMP_PROC_BIND pins the main thread, whose affinity then says too little.
    own = os.sched_getaffinity(0)
    return own if len(own) >= _core.usable_cores() else set(range(os.cpu_count() or 1))


def _cpu_flops(fields: dict[str, str], cpus: list[Path], threads: int) -> dict[str, Peak]:
    clocks = [_read(cpu / "cpufreq/cpuinfo_max_freq") for cpu in cpus]
    cores = {_read(cpu / "topology/core_cpus_list") for cpu in cpus}
    if not all(map(str.isdecimal, clocks)) or "" in cores:
        return _unknown_flops("the processor does not tell its highest clock")
    family = _CPU_UNITS.get((fields.get("vendor_id", ""), fields.get("cpu family", "")), [])
    units = next((units for models, units in family if int(fields["model"]) in models), None)
    # The cheapest parts of a model have units switched off.
    if not units or "fma" not in fields["flags"].split() or "Bronze" in fields["model name"]:
        return _unknown_flops("the processor does not tell how many arithmetic units it has")
    return _flops(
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
    """Empty where the kernel does not tell."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _flops(count: int, part: str, units: tuple[int, int], hertz: float) -> dict[str, Peak]:
    parts = f"{count} {part}{'s' * (count != 1)}"
    return {
        dtype: Peak(
            count * each * 2 * hertz, f"{parts} x {each} multiply-adds x {hertz / 1e9:g} GHz"
        )
        for dtype, each in zip(("float32", "float64"), units, strict=True)
    }


def _unknown_flops(reason: str) -> dict[str, Peak]:
    return dict.fromkeys(("float32", "float64"), Peak(None, reason))
