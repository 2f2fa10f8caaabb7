"""That a launch neither copies its arguments nor leaks."""

import sys
from tempfile import TemporaryDirectory
from typing import Any

import report
from options import Options
from probes import launch_growth, peak_growth, run_probe

TITLE = "Growth of resident memory (KiB)"
CONTENDERS = ("pkport", "numba")

# Resident memory moves by a few pages of its own accord, so the targets cannot be zero. A copy
# adds a whole argument, and a leak adds at least a pointer a launch.
COPY_BOUND = 0.05
LEAK_BOUND = 0.5


def run(names: list[str], options: Options) -> dict[str, Any]:
    if sys.platform != "linux":
        report.note("Skipped: this needs Linux's /proc.")
        return {}
    length, launches = (4_000_000, 100_000) if options.quick else (32_000_000, 1_000_000)
    argument_bytes = 8 * length
    peak, growth = {}, {}
    with TemporaryDirectory() as cache:
        for name in names:
            peak[name] = run_probe(peak_growth, cache, contender=name, length=length)
            growth[name] = run_probe(launch_growth, cache, contender=name, launches=launches)

    report.row("", names)
    report.row(f"peak, 3 x {argument_bytes // 10**6} MB", (str(peak[n] // 1024) for n in names))
    report.row(f"{launches:,} launches", (str(growth[n] // 1024) for n in names))
    targets = []
    if "pkport" in names:
        copied, leaked = peak["pkport"] / argument_bytes, growth["pkport"] / launches
        targets = [
            report.target("No copy: peak growth over an argument", copied, "at most", COPY_BOUND),
            report.target("No growth: bytes a launch", leaked, "at most", LEAK_BOUND),
        ]
    return {"peak_growth_bytes": peak, "launch_growth_bytes": growth, "targets": targets}
