"""The run time of each kernel on data that stay on the device."""

import statistics
from functools import partial
from typing import Any

import report
import timing
from gpu.entries import enter_all
from options import Options
from problems import PROBLEMS
from speedups import compare_times
from timing import Call

import opencl

TITLE = "Run time on the OpenCL device (ms a call with its wait: median ± median deviation)"
CONTENDERS = opencl.CONTENDERS


def run(names: list[str], options: Options) -> dict[str, Any]:
    contenders, times = opencl.load(names), {}
    failures: list[str] = []
    report.row("", names)
    for kernel in options.kernels:
        problem = PROBLEMS[kernel]
        calls = enter_all(problem, problem.size(options.quick), contenders, failures)
        waited = {
            name: partial(_waited, call, contenders[name].wait) for name, call in calls.items()
        }
        rounds = timing.alternate(waited, options.rounds, options.quick)
        times[kernel] = {name: statistics.median(seconds) for name, seconds in rounds.items()}
        report.row(kernel, (timing.summary(seconds, 1e3, 3) for seconds in rounds.values()))
    speedups, targets = compare_times(times, names, baseline="opencl"), []
    if ratios := speedups.get("pkport:opencl"):
        mean = statistics.geometric_mean(ratios.values())
        measure = f"pkport against OpenCL C over {len(ratios)} kernels, geometric mean"
        targets.append(report.target(measure, mean, "at least", 0.9))
    return {"seconds": times, "speedups": speedups, "targets": targets, "failures": failures}


def _waited(call: Call, wait: Call) -> None:
    call()
    wait()
