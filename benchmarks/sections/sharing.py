"""Launches that share their cores: with a second process, and with NumPy's BLAS."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import report
from options import Options

TITLE = "Sharing cores"
CONTENDERS = ("pkport",)

SIDES = 128, 400  # of the matrices
BLAS_SPIN = 0.15  # the seconds until its idle threads sleep


def run(names: list[str], options: Options) -> dict[str, Any]:
    import launch_loops

    duration, calls = 0.005 if options.quick else 0.1, launch_loops.calls()
    report.row("", ["alone (µs)", "two processes", *(f"with {n} @ {n}" for n in SIDES)])
    processes, alternating = {}, {}
    with contextlib.ExitStack() as stack:
        command = [sys.executable, launch_loops.__file__, str(duration)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        pair = [
            stack.enter_context(subprocess.Popen(command, text=True, bufsize=1, **pipes))
            for _ in range(2)
        ]
        for name, call in calls.items():
            _time_in(pair, name)  # which compiles
            rounds = [
                (_time_in(pair[:1], name), _time_in(pair, name)) for _ in range(options.rounds)
            ]
            alone, together = map(statistics.median, zip(*rounds, strict=True))
            processes[name] = together / alone
            alternating[name] = [
                statistics.median(_alternate(call, side, duration) for _ in range(options.rounds))
                for side in SIDES
            ]
            ratios = (f"{ratio:.2f}x" for ratio in (processes[name], *alternating[name]))
            report.row(name, [f"{alone * 1e6:.1f}", *ratios])
    print()
    slowest, slowest_loop = max(processes.values()), max(map(max, alternating.values()))
    targets = [
        report.target("One of two processes over its time alone", slowest, "at most", 3),
        report.target("An alternating loop over the sum of its parts", slowest_loop, "at most", 2),
    ]
    return {"processes": processes, "alternating": alternating, "targets": targets}


def _time_in(processes: Sequence[Any], name: str) -> float:
    """The seconds of a call in the slowest of these processes, which loop at the same time."""
    for process in processes:
        print(name, file=process.stdin)
    return max(float(process.stdout.readline()) for process in processes)


def _alternate(launch: Callable[[], object], side: int, duration: float) -> float:
    """The time of a launch and a product in turn, over the sum of their times alone."""
    from launch_loops import mean_seconds

    matrix = np.ones((side, side))
    parts = mean_seconds(launch, duration) + mean_seconds(lambda: matrix @ matrix, duration)
    both = mean_seconds(lambda: (launch(), matrix @ matrix), duration)
    time.sleep(BLAS_SPIN)
    return both / parts
