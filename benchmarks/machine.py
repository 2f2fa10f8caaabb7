"""What the benchmarks run on."""

import os
import platform
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

TARGET_CPU = os.environ.get("PKPORT_CPU", "native")  # the peers are built for it too


def thread_count() -> int:
    """Return the threads that every contender gets: OMP_NUM_THREADS, else the usable cores."""
    if setting := os.environ.get("OMP_NUM_THREADS"):
        return int(setting.split(",")[0])
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe() -> dict[str, str]:
    return {
        "hardware": f"{_processor()}, {os.cpu_count()} logical CPUs",
        "system": f"{platform.platform()}, load average {os.getloadavg()[0]:.2f}",
        "python": f"{platform.python_version()}, NumPy {np.__version__}",
        "blas": _blas(),
        "threads": str(thread_count()),
    }


def _blas() -> str:
    """With the kernels that it chose, since a machine's OPENBLAS_CORETYPE can halve its speed."""
    fields = "internal_api", "version", "architecture"
    found = (each for each in threadpool_info() if each["user_api"] == "blas")
    return "; ".join(" ".join(filter(None, map(each.get, fields))) for each in found)


def proc_fields(path: str) -> dict[str, str]:
    """Parse one of Linux's files of `name: value` lines."""
    pairs = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _processor() -> str:
    try:
        fields = proc_fields("/proc/cpuinfo")
        name, flags = fields["model name"], fields["flags"].split()
    except (OSError, KeyError):
        return platform.processor() or platform.machine()
    vectors = next((flag for flag in ("avx512f", "avx2", "avx") if flag in flags), "no AVX")
    return f"{name} ({vectors}, {fields.get('cache size', 'unknown')} cache)"
