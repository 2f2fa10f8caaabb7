"""Array calls beside the faster of NumPy and PyTorch: the same text, run in each library.

`--calls` and `--sizes` pick a part. With `--quick`, PyTorch is left out.
"""

import re
import statistics
import time
import tracemalloc
from typing import Any

import contenders
import numpy as np
import report
import timing
from agreement import DisagreementError
from array_calls.libraries import LIBRARIES, bind
from array_calls.table import CALLS
from options import Options

from pkport.views import pool

TITLE = "Array calls: the time of the faster of NumPy and PyTorch over pkport's"
CONTENDERS = ("pkport",)

# For each number of elements, the least geometric mean and the least ratio.
TARGETS = {100: (0.7, 0.25), 30_000: (1.0, 0.4), 70_000: (1.0, 0.4), 4_000_000: (1.6, 0.6)}
QUICK_SIZES, QUICK_STEP = (100, 300_000), 10  # the larger runs every tenth call
# What a call takes whatever its size: Python's objects, and a reduction's partial results.
FIXED_BYTES = 32 * 1024
# The calls of these chapters need no workspace, so their memory is checked.
LEAN_CHAPTERS = "arithmetic", "layouts", "math", "statistics"
_BATCH_ELEMENTS = 10_000  # one small call is too short for the clock
_CALL_SECONDS = 0.008
# Calls that a library makes in one turn. Between turns, the last library's threads stop spinning.
_TURN_CALLS, _PAUSE_SECONDS = 12, 0.12
_WARM_CALLS = 4  # pkport plans a call the third time that it comes
_SLOW_SECONDS = 0.02  # a call that takes longer is timed once
_TOLERANCES = {np.float16: 2e-2, np.float32: 1e-4, np.float64: 1e-11}


def _arrays(result: Any) -> list[np.ndarray]:
    return [*map(np.asarray, result if isinstance(result, tuple | list) else [result])]


def compare(text: str, n: int) -> None:
    found, expected = (_arrays(bind(text, library, n)()) for library in ("pkport", "numpy"))
    if text.startswith("unique_values"):  # NumPy's are in no order
        expected[0].sort()
    for got, want in zip(found, expected, strict=True):
        agrees = (got.dtype, got.shape) == (want.dtype, want.shape)
        if agrees and want.dtype.kind in "fc":
            bound = _TOLERANCES[want.real.dtype.type] * np.abs(want).max(initial=0)
            agrees = np.abs(got - want).max(initial=0) <= bound
        elif agrees:
            agrees = np.array_equal(got, want)
        if not agrees:
            raise DisagreementError(f"arrays: {text} on {n} elements")


def _median_seconds(text: str, library: str, n: int, options: Options) -> float:
    count = 1 if options.quick else max(_BATCH_ELEMENTS // n, 1)
    call = bind(text, library, n, count)
    (first,) = timing.repeat(call, 0, at_least=1)
    if options.quick or first > _SLOW_SECONDS:
        return timing.repeat(call, 0, at_least=1)[0] / count
    timing.repeat(call, 0, at_least=_WARM_CALLS - 1)
    return statistics.median(timing.repeat(call, _CALL_SECONDS, at_least=3)) / count


def seconds(
    texts: list[str], n: int, libraries: list[str], options: Options
) -> dict[str, dict[str, float]]:
    """For each call, each library's median time in its best turn. The libraries take turns."""
    best = {text: dict.fromkeys(libraries, np.inf) for text in texts}
    for _ in range(1 if options.quick else min(options.rounds, 2)):
        for library in libraries:
            time.sleep(0 if options.quick or n < _BATCH_ELEMENTS else _PAUSE_SECONDS)
            for text, times in best.items():
                if not _SLOW_SECONDS < times[library] < np.inf:
                    times[library] = min(times[library], _median_seconds(text, library, n, options))
    return best


def extra_memory(text: str, n: int) -> float:
    """What a call's peak takes beyond its result, as a fraction of that or of a byte an element."""
    call = bind(text, "pkport", n)
    pool.release()
    tracemalloc.start()
    size = np.asarray(call()).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(peak - FIXED_BYTES - size, 0) / max(size, n)


def run_size(texts: list[str], n: int, options: Options) -> dict[str, dict[str, float]]:
    libraries = [name for name in LIBRARIES if name != "torch" or not options.quick]
    report.row(f"{f'{n:,} elements; µs':<52}", [*libraries, "ratio"])
    results = {}
    for start in range(0, len(texts), _TURN_CALLS):
        turn = texts[start : start + _TURN_CALLS]
        for text in turn:
            compare(text, n)
        for text, times in seconds(turn, n, libraries, options).items():
            ratio = min(times[peer] for peer in libraries[1:]) / times["pkport"]
            cells = [f"{each * 1e6:.1f}" for each in times.values()]
            report.row(f"{text:<52}", [*cells, f"{ratio:.2f}"])
            results[text] = times | {"ratio": ratio}
    return results


def run(names: list[str], options: Options) -> dict[str, Any]:
    contenders.load("pkport")
    chosen = [
        text
        for text, chapter in CALLS.items()
        if re.search(options.calls, text) or re.fullmatch(options.calls, chapter)
    ]
    if not chosen:
        return {"failures": [f"no call matches {options.calls}"]}
    results, targets = {}, []
    for n in options.sizes or (QUICK_SIZES if options.quick else TARGETS):
        is_sample = options.quick and n > QUICK_SIZES[0]
        results[n] = run_size(chosen[:: QUICK_STEP if is_sample else 1], n, options)
    report.note("All answers agree.")
    for n, calls in results.items():
        ratios = {text: times["ratio"] for text, times in calls.items()}
        mean, least = TARGETS[min(TARGETS, key=lambda size: abs(np.log(size / n)))]
        found, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        targets += [
            report.target(f"{n:,} elements, geometric mean", found, "at least", mean),
            report.target(f"{n:,} elements, least, {worst}", ratios[worst], "at least", least),
        ]
    n = max(results)
    memory = {text: extra_memory(text, n) for text in results[n] if CALLS[text] in LEAN_CHAPTERS}
    if memory and n >= QUICK_SIZES[-1]:
        worst = max(memory, key=memory.get)
        measure = f"Greatest memory beyond the result, {worst}"
        targets.append(report.target(measure, memory[worst], "at most", 0.1))
    return {"calls": results, "memory": memory, "targets": targets}
