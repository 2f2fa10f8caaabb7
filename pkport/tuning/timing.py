"""Times launches, and tells a real difference from noise."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

from pkport.runtime.timer import Timer

# Long enough to hide the clock, and the wait for a GPU after a batch.
BATCH_SECONDS = 0.002
LEAST_GAIN = 0.03
_LARGEST_BATCH = 1000
_FEWEST_BATCHES = 3


def seconds_each(run: Callable[[], object], count: int = 1) -> float:
    """On a GPU, the runs are queued one behind another, with one wait at the end."""
    timer = Timer()
    for _ in range(count):
        run()
    return timer.seconds() / count


def batch_size(seconds: float) -> int:
    """How many runs of that length make a batch."""
    return min(int(BATCH_SECONDS / max(seconds, 1e-9)) + 1, _LARGEST_BATCH)


def best_seconds(run: Callable[[], object], budget: float = 0.5) -> float:
    """The time of one warm run, in the fastest of the batches that fit in `budget` seconds.

    >>> from pkport.tuning.timing import best_seconds
    >>> best_seconds(pk.fence, budget=0.01) > 0
    True
    """
    run()
    count, samples = batch_size(seconds_each(run)), list[float]()
    end = time.perf_counter() + budget
    while len(samples) < _FEWEST_BATCHES or time.perf_counter() < end:
        samples.append(seconds_each(run, count))
        count = batch_size(min(samples))
    return min(samples)


def is_faster(samples: Sequence[float], others: Sequence[float]) -> bool:
    """Whether the slow quartile of `samples` beats the fast quartile of `others`, with a margin."""
    slow = statistics.quantiles(samples, method="inclusive")[-1]
    fast = statistics.quantiles(others, method="inclusive")[0]
    return slow < (1 - LEAST_GAIN) * fast
