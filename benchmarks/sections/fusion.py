"""A formula of eight operations and a row sum, fused, beside NumPy, numexpr and torch.compile."""

import statistics
import tracemalloc
from typing import Any

import numpy as np
import report
import timing
from agreement import DisagreementError
from options import Options

import pkport as pk
from pkport.views import pool
from sections.arrays import FIXED_BYTES, QUICK_SIDE, SIDE

TITLE = "A fused formula and a row sum (ms)"
CONTENDERS = ("pkport",)

FORMULA = "sqrt(a * a + b * b) * exp(-a) + b"
BOUNDS = {"numpy": 6, "numexpr": 2, "torch.compile": 1}


def formula(xp: Any) -> Any:
    def row_sums(a: Any, b: Any) -> Any:
        return xp.sum(xp.sqrt(a * a + b * b) * xp.exp(-a) + b, 1)

    return row_sums


def peers(a: np.ndarray, b: np.ndarray) -> dict[str, timing.Call]:
    import numexpr
    import torch

    numexpr.set_num_threads(pk.get_num_threads())
    torch.set_num_threads(pk.get_num_threads())
    compiled, tensors = torch.compile(formula(torch)), [*map(torch.from_numpy, (a, b))]
    return {
        "numexpr": lambda: numexpr.evaluate(f"sum({FORMULA}, 1)", {"a": a, "b": b}),
        "numexpr, then sum": lambda: numexpr.evaluate(FORMULA, {"a": a, "b": b}).sum(1),
        "torch.compile": lambda: compiled(*tensors),
    }


def run(names: list[str], options: Options) -> dict[str, Any]:
    side = QUICK_SIDE if options.quick else SIDE
    a, b = np.random.default_rng(0).uniform(0.5, 2, (2, side, side))
    fused = pk.fuse(formula(pk))
    calls: dict[str, timing.Call] = {
        "pkport": lambda: fused(a, b),
        "numpy": lambda: formula(np)(a, b),
    }
    if not options.quick:  # torch.compile takes many seconds to start
        calls |= peers(a, b)
    for name, call in calls.items():
        if not np.allclose(np.asarray(call()), calls["numpy"](), 1e-12, 0):
            raise DisagreementError(f"fusion: {name}")
    report.note("All answers agree.")

    pool.release()
    tracemalloc.start()
    with pk.profile() as profile:
        size = fused(a, b).data.nbytes
    extra = tracemalloc.get_traced_memory()[1] - size
    tracemalloc.stop()
    seconds = {}
    for name, rounds in timing.alternate(calls, options.rounds, options.quick).items():
        seconds[name] = statistics.median(rounds)
        report.row(name, [timing.summary(rounds, 1e3, 2)])
    targets = [
        report.target("Launches", profile.launches, "at most", 1),
        report.target("Bytes beyond the result", extra, "at most", FIXED_BYTES),
    ]
    for name in filter(seconds.__contains__, BOUNDS):
        ratio = min(each for form, each in seconds.items() if name in form) / seconds["pkport"]
        targets.append(report.target(f"Speed-up over {name}", ratio, "at least", BOUNDS[name]))
    return {"seconds": seconds, "targets": targets}
