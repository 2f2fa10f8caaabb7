"""The cost of a launch that has almost no work to do."""

import statistics
from functools import partial
from typing import Any

import contenders
import numpy as np
import report
import timing
from agreement import DisagreementError
from options import Options

TITLE = "A warm launch of one item with three arrays (µs)"
CONTENDERS = ("pkport", "numba")

# One launch is too short for the clock.
BATCH = 2_000


def run(names: list[str], options: Options) -> dict[str, Any]:
    a, b, c = np.zeros(1), np.full(1, 1.0), np.full(1, 2.0)
    batches = {}
    for name in names:
        batches[name] = partial(contenders.load(name).launch_repeatedly, BATCH, a, b, c)
        a[0] = 0.0
        batches[name]()
        if a[0] != b[0] + c[0]:
            raise DisagreementError(f"launch: {name} gave {b[0]} + {c[0]} = {a[0]}")

    seconds = {}
    for name, rounds in timing.alternate(batches, options.rounds, options.quick).items():
        seconds[name] = statistics.median(rounds) / BATCH
        report.row(name, [f"{seconds[name] * 1e6:.3f} ±{timing.spread(rounds):3.0%}"])
    targets = []
    if len(names) == 2:
        ratio = seconds["pkport"] / seconds["numba"]
        targets.append(report.target("pkport's time over Numba's", ratio, "at most", 0.6))
    return {"seconds": seconds, "targets": targets}
