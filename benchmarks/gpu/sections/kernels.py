"""The run time of each kernel on data that stay on the device, against plain CUDA C++."""

import statistics
from typing import Any

import report
import timing
from options import Options
from problems import PROBLEMS
from speedups import compare_times

from gpu import contenders, entries, verdicts

TITLE = "Run time on the GPU (ms a call: median of the rounds ± median deviation)"
CONTENDERS = contenders.CONTENDERS


def run(names: list[str], options: Options) -> dict[str, Any]:
    names = contenders.usable(names)
    results = _measure(names, options) if names else {}
    speedups = results.get("speedups", {}).get("pkport:cuda", {})
    mean = statistics.geometric_mean(speedups.values()) if speedups else None
    scope = f" over {len(speedups)} of {len(PROBLEMS)} kernels" if speedups else ""
    measure = f"pkport against CUDA C++{scope}, geometric mean"
    return {**results, "targets": [verdicts.target(measure, mean, "at least", 1.0)]}


def _measure(names: list[str], options: Options) -> dict[str, Any]:
    rounds: dict[str, dict[str, list[float]]] = {}
    failures: list[str] = []
    report.row("", names)
    for kernel in options.kernels:
        calls = entries.enter(PROBLEMS[kernel], names, options, failures)
        found = rounds[kernel] = entries.time_batches(calls, options)
        report.row(kernel, (timing.summary(found[n], 1e3, 3) if n in found else "-" for n in names))

    for name in names:
        for kernel, reason in contenders.load(name).LEFT_OUT.items():
            if kernel in options.kernels:
                report.note(f"{name} has no {kernel}: {reason}.")
    if failures:
        report.note("\n".join(f"FAILED: {failure}" for failure in failures))
    elif len(names) == 1:
        report.note("With one contender, no answers were compared.")
    else:
        report.note("All answers agree.")
    report.note("Each batch of calls ends with one wait. Every dot also waits for its sum.")

    times = {
        kernel: {name: statistics.median(seconds) for name, seconds in found.items()}
        for kernel, found in rounds.items()
    }
    return {
        "sizes": {kernel: PROBLEMS[kernel].size(options.quick, on_gpu=True) for kernel in times},
        "seconds": times,
        "seconds_by_round": rounds,
        "speedups": compare_times(times, names, baseline="cuda"),
        "failures": failures,
    }
