"""What clang says of each kernel's registers on an AMD Instinct MI200. It needs no GPU."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import report
from options import Options

TITLE = "clang's report for gfx90a (spills in registers, scratch in bytes)"
CONTENDERS = ("pkport",)
FIELDS = "vgpr_count", "sgpr_count", "vgpr_spill_count", "sgpr_spill_count"
FIELDS += ("private_segment_fixed_size",)
LIBRARY = Path("/usr/lib/x86_64-linux-gnu/amdgcn/bitcode")  # of Debian's rocm-device-libs

# A GPU's schedules are chosen as pkport is imported, so another process prints the source.
_PRINT = """
import sys, pkport as pk
from gpu.launches import prepared
from problems import PROBLEMS
problem = PROBLEMS[sys.argv[1]]
print(prepared(problem.name, problem.arguments(problem.quick_size)).source(pk.OpenCL))
"""


def run(names: list[str], options: Options) -> dict[str, Any]:
    if not (shutil.which("clang-15") and LIBRARY.is_dir()):
        report.note("Skipped: this needs Debian's clang-15 and rocm-device-libs.")
        return {}
    usage = {}
    report.row("", ["vector", "scalar", "vector spills", "scalar spills", "scratch"])
    for kernel in options.kernels:
        assembly = _assembly(kernel)
        usage[kernel] = {name: _field(assembly, name) for name in FIELDS}
        report.row(kernel, map(str, usage[kernel].values()))
    spills = sum(counts[name] for counts in usage.values() for name in FIELDS[2:])
    return {"usage": usage, "targets": [report.target("Spills and scratch", spills, "at most", 0)]}


def _assembly(kernel: str) -> str:
    source = subprocess.check_output(
        [sys.executable, "-c", _PRINT, kernel],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"PKPORT_OPENCL_SCHEDULES": "gpu"},
    )
    target = "--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", f"--rocm-device-lib-path={LIBRARY}"
    flags = "-cl-std=CL1.2", "-cl-fp32-correctly-rounded-divide-sqrt", "-O3", "-w"
    command = ["clang-15", *target, *flags, "-S", "-o", "-", "-x", "cl", "-"]
    return subprocess.check_output(command, input=source).decode()


def _field(assembly: str, name: str) -> int:
    (value,) = re.findall(rf"^ +\.{name}: +(\d+)", assembly, re.MULTILINE)
    return int(value)
