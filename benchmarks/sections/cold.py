"""The first call of each kernel, in a fresh process with an empty cache."""

import statistics
from tempfile import TemporaryDirectory
from typing import Any

import report
from options import Options
from probes import first_call, run_probe

TITLE = "First call with a cold cache (ms, imports excluded)"
CONTENDERS = ("pkport", "numba")


def run(names: list[str], options: Options) -> dict[str, Any]:
    seconds = {}
    report.row("", names)
    for kernel in options.kernels:
        seconds[kernel] = {name: _measure(name, kernel) for name in names}
        report.row(kernel, (f"{seconds[kernel][name]['call'] * 1e3:.0f}" for name in names))

    print()
    medians = {}
    for stage, label in {"call": "median", "import": "import, median"}.items():
        medians[stage] = {
            name: statistics.median(times[name][stage] for times in seconds.values())
            for name in names
        }
        report.row(label, (f"{medians[stage][name] * 1e3:.0f}" for name in names))
    targets = []
    if len(names) == 2:
        ratio = medians["call"]["pkport"] / medians["call"]["numba"]
        targets.append(report.target("pkport's median over Numba's", ratio, "at most", 0.2))
    return {"seconds": seconds, "median_seconds": medians, "targets": targets}


def _measure(name: str, kernel: str) -> dict[str, float]:
    with TemporaryDirectory() as cache:
        return run_probe(first_call, cache, contender=name, kernel=kernel)
