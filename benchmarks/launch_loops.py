"""Loops of short launches. As a script, it times the one that each line of its input names."""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import pkport as pk
from pkport.parallel.replay import Replay


@pk.workunit
def relax(i, x, y):
    x[i] = 0.5 * x[i] + y[i]


@pk.workunit
def add(i, acc, y):
    acc += y[i] * y[i]


@pk.workunit
def running_total(i, acc, final, x, y):
    acc += y[i]
    if final:
        x[i] = acc


def calls() -> dict[str, Callable[[], object]]:
    """On two cores, each but the last takes about 20 µs."""

    def relaxation(n: int) -> pk.Launch:
        return pk.prepare(pk.parallel_for, n, relax, x=np.zeros(n), y=np.ones(n))

    x, y = np.zeros(400_000), np.ones(400_000)
    return {
        "for": relaxation(200_000),
        "reduce": partial(pk.parallel_reduce, len(y), add, y=y),
        "scan": partial(pk.parallel_scan, 50_000, running_total, x=x, y=y),
        "replay": Replay([relaxation(30_000) for _ in range(10)]).run,
        "large for": relaxation(8_000_000),
    }


def mean_seconds(call: Callable[[], object], duration: float) -> float:
    """A median would hide the few calls that wait for a core."""
    call()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < duration or not count:
        call()
        count += 1
    return elapsed / count


if __name__ == "__main__":
    loops = calls()
    for line in sys.stdin:
        print(mean_seconds(loops[line.strip()], float(sys.argv[1])), flush=True)
