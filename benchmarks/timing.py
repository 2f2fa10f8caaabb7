"""Times several calls in alternating rounds, so that a machine's drift falls on all alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from float_mode import require_subnormals

Call = Callable[[], object]


@dataclass(frozen=True)
class Pace:
    """The seconds given to each stage of one contender's turn."""

    pause: float
    """Idle, while the last contender's threads stop spinning and go to sleep."""
    warm: float
    """Untimed calls, which wake this contender's threads and fill the caches."""
    measure: float


FULL_PACE = Pace(pause=0.08, warm=0.03, measure=0.12)
QUICK_PACE = Pace(pause=0.001, warm=0.001, measure=0.002)


def alternate(
    calls: dict[str, Call], rounds: int, quick: bool, settle: Call = lambda: None
) -> dict[str, list[float]]:
    """Return the median seconds of each call in each round. Each round starts one name later.

    `settle` follows every call, and is not timed.
    """
    pace = QUICK_PACE if quick else FULL_PACE
    names = list(calls)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for start in range(rounds):
        for offset in range(len(names)):
            name = names[(start + offset) % len(names)]
            time.sleep(pace.pause)
            repeat(calls[name], pace.warm, at_least=1, settle=settle)
            timed = repeat(calls[name], pace.measure, at_least=3, settle=settle)
            seconds[name].append(statistics.median(timed))
            require_subnormals(name)
    return seconds


def spread(seconds: list[float]) -> float:
    """Return the median absolute deviation, as a fraction of the median."""
    middle = statistics.median(seconds)
    return statistics.median(abs(value - middle) for value in seconds) / middle


def summary(seconds: list[float], scale: float, digits: int) -> str:
    """Return the median, multiplied by `scale`, and its spread."""
    return f"{statistics.median(seconds) * scale:.{digits}f} ±{spread(seconds):3.0%}"


def repeat(call: Call, duration: float, at_least: int, settle: Call = lambda: None) -> list[float]:
    """Return the seconds of each of the calls that fill `duration`."""
    seconds: list[float] = []
    deadline = time.perf_counter() + duration
    while len(seconds) < at_least or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
        settle()
    return seconds
