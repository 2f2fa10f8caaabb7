"""A matrix product written as a plain workunit, before and after tuning, against NumPy's BLAS."""

import statistics
from functools import partial
from typing import Any

import contenders
import numpy as np
import report
import timing
from agreement import compare_answers
from options import Options

TITLE = "A float32 matrix product (GFLOP/s)"
CONTENDERS = ("pkport",)

SIDE, TRIALS = 1024, 20
QUICK_SIDE, QUICK_TRIALS = 70, 2


def run(names: list[str], options: Options) -> dict[str, Any]:
    side, trials = (QUICK_SIDE, QUICK_TRIALS) if options.quick else (SIDE, TRIALS)
    a, b, c = np.random.default_rng(0).random((3, side, side), np.float32)
    default = contenders.load("pkport").matmul_launch(c, a, b)
    calls = {
        "default": default.with_schedule(default.schedule()),
        "tuned": default.tune(trials, progress=False),
        "NumPy": partial(np.matmul, a, b, out=c),
    }
    expected = {"c": a.astype(float) @ b}
    for name, call in calls.items():
        c.fill(np.nan)
        call()
        compare_answers("matmul", {"c": c}, expected, f"{name} and float64", tolerance=1e-5)

    rates = {}
    for name, rounds in timing.alternate(calls, options.rounds, options.quick).items():
        rates[name] = 2 * side**3 / statistics.median(rounds) / 1e9
        report.row(name, [f"{rates[name]:.1f} ±{timing.spread(rounds):3.0%}"])
    schedule = calls["tuned"].schedule()
    report.note(f"All answers agree. After {trials} trials: {schedule}")
    measure = f"Tuned at {side}, as a fraction of NumPy's"
    return {
        "gflops": rates,
        "schedule": schedule.to_dict(),
        "targets": [report.target(measure, rates["tuned"] / rates["NumPy"], "at least", 0.6)],
    }
