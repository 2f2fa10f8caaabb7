"""The run time of each kernel, against C++ and against the fastest peer."""

import statistics
from functools import partial
from typing import Any

import contenders
import report
import timing
from agreement import check_agreement
from options import Options
from problems import PROBLEMS, Problem
from speedups import Ratios, Times, compare_times

TITLE = "Run time (ms a call: median of the rounds ± median deviation)"
CONTENDERS = contenders.CONTENDERS


def run(names: list[str], options: Options) -> dict[str, Any]:
    rounds = {}
    times: Times = {}
    report.row("", names)
    for kernel in options.kernels:
        rounds[kernel] = _measure(PROBLEMS[kernel], names, options)
        times[kernel] = {name: statistics.median(rounds[kernel][name]) for name in names}
        report.row(kernel, (timing.summary(rounds[kernel][name], 1e3, 2) for name in names))
    results = {"seconds": times, "seconds_by_round": rounds}
    if len(names) == 1:
        report.note("With one contender, no answers were compared.")
        return results
    report.note("All answers agree.")

    ratios = compare_times(times, names, baseline="cpp")
    return {**results, "speedups": ratios, "targets": _targets(ratios)}


def _measure(problem: Problem, names: list[str], options: Options) -> dict[str, list[float]]:
    modules = {name: contenders.load(name) for name in names}
    # One set of arrays serves everyone, so that alignment and page placement favour no one.
    arguments = problem.arguments(problem.size(options.quick))
    check_agreement(problem, arguments, modules)
    calls = {name: partial(getattr(modules[name], problem.name), **arguments) for name in names}
    return timing.alternate(calls, options.rounds, options.quick)


def _targets(ratios: Ratios) -> list[dict[str, Any]]:
    if not (speedups := ratios.get("pkport:best")):
        return []
    scope = f"pkport against the fastest peer over {len(speedups)} of {len(PROBLEMS)} kernels"
    mean = statistics.geometric_mean(speedups.values())
    targets = [
        report.target(f"{scope}, geometric mean", mean, "at least", 2.0),
        report.target(f"{scope}, minimum", min(speedups.values()), "at least", 0.9),
    ]
    if "triad" in speedups:
        measure = "Triad's bandwidth, as a fraction of the best peer's"
        targets.append(report.target(measure, speedups["triad"], "at least", 0.95))
    return targets
