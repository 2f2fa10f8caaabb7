"""The time from a workunit to its cubin, with an empty cache. It needs no GPU."""

import statistics
from tempfile import TemporaryDirectory
from typing import Any

import report
from options import Options
from probes import compile_cubins, run_probe

TITLE = "Cold compile to an sm_90 cubin (ms, translation included)"
CONTENDERS = ("pkport",)


def run(names: list[str], options: Options) -> dict[str, Any]:
    together = _measure(options.kernels)["compile"]
    alone = {}
    report.row("", ["own process", "one process"])
    for kernel in options.kernels:
        alone[kernel] = _measure([kernel])
        report.row(kernel, _cells(alone[kernel]["compile"][kernel], together[kernel]))

    seconds = {
        "own_process": {kernel: probe["compile"][kernel] for kernel, probe in alone.items()},
        "one_process": together,
        "import": {kernel: probe["import"] for kernel, probe in alone.items()},
        "nvrtc": {kernel: probe["nvrtc"] for kernel, probe in alone.items()},
    }
    medians = {stage: statistics.median(times.values()) for stage, times in seconds.items()}
    print()
    report.row("median", _cells(medians["own_process"], medians["one_process"]))
    report.note("Not counted above, and paid once in a process (medians):")
    report.row("imports", _cells(medians["import"]))
    report.row("loading NVRTC", _cells(medians["nvrtc"]))
    measures = {
        "own_process": "Median ms, each in a fresh process",
        "one_process": "Median ms, one after another in one process",
    }
    targets = [
        report.target(measure, medians[stage] * 1e3, "at most", 100)
        for stage, measure in measures.items()
    ]
    return {"seconds": seconds, "median_seconds": medians, "targets": targets}


def _measure(kernels: list[str]) -> dict[str, Any]:
    with TemporaryDirectory() as cache:
        return run_probe(compile_cubins, cache, kernels=kernels)


def _cells(*seconds: float) -> list[str]:
    return [f"{each * 1e3:.0f}" for each in seconds]
