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

TITLE = "Run time (ms a call: median of the rounds ± median deviation)"
CONTENDERS = contenders.CONTENDERS

Times = dict[str, dict[str, float]]
"""Median seconds, by kernel and then by contender."""


def run(names: list[str], options: Options) -> dict[str, Any]:
    rounds = {}
    times: Times = {}
    report.row("", names)
    for kernel in options.kernels:
        rounds[kernel] = _measure(PROBLEMS[kernel], names, options)
        times[kernel] = {name: statistics.median(rounds[kernel][name]) for name in names}
        report.row(kernel, (_cell(rounds[kernel][name]) for name in names))
    results = {"seconds": times, "seconds_by_round": rounds}
    if len(names) == 1:
        report.note("With one contender, no answers were compared.")
        return results
    report.note("All answers agree.")

    ratios = {}
    if "cpp" in names:
        ratios |= {f"{name}:cpp": _speedups(times, name, ["cpp"]) for name in names}
        del ratios["cpp:cpp"]
    if "pkport" in names:
        peers = [name for name in names if name != "pkport"]
        ratios["pkport:best"] = _speedups(times, "pkport", peers)
    if ratios:
        _print_ratios(ratios, options.kernels)
    return {**results, "speedups": ratios, "targets": _targets(ratios)}


def _measure(problem: Problem, names: list[str], options: Options) -> dict[str, list[float]]:
    modules = {name: contenders.load(name) for name in names}
    # One set of arrays serves everyone, so that alignment and page placement favour no one.
    arguments = problem.arguments(problem.size(options.quick))
    check_agreement(problem, arguments, modules)
    calls = {name: partial(getattr(modules[name], problem.name), **arguments) for name in names}
    return timing.alternate(calls, options.rounds, options.quick)


def _cell(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1e3:.2f} ±{timing.spread(seconds):3.0%}"


def _speedups(times: Times, name: str, rivals: list[str]) -> dict[str, float]:
    return {
        kernel: min(seconds[rival] for rival in rivals) / seconds[name]
        for kernel, seconds in times.items()
    }


def _print_ratios(ratios: dict[str, dict[str, float]], kernels: list[str]) -> None:
    report.heading("Speed-up (a:b above 1 means that a is faster; best is the fastest peer)")
    report.row("", ratios)
    for kernel in kernels:
        report.row(kernel, (f"{column[kernel]:.2f}x" for column in ratios.values()))
    # The median shows whether one large win carries the geometric mean.
    summaries = {
        "geometric mean": statistics.geometric_mean,
        "median": statistics.median,
        "minimum": min,
    }
    print()
    for label, summarise in summaries.items():
        report.row(label, (f"{summarise(column.values()):.2f}x" for column in ratios.values()))


def _targets(ratios: dict[str, dict[str, float]]) -> list[dict[str, Any]]:
    if "pkport:cpp" not in ratios:
        return []
    speedups = ratios["pkport:cpp"].values()
    mean = statistics.geometric_mean(speedups)
    scope = f"pkport against C++ over {len(speedups)} of {len(PROBLEMS)} kernels"
    return [
        report.target(f"{scope}, geometric mean", mean, "at least", 1.25),
        report.target(f"{scope}, minimum", min(speedups), "at least", 0.85),
    ]
