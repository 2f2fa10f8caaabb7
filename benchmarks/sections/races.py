"""What safety from races costs where the indexes are in fact distinct.

Each workunit is timed beside its twin with `checked=False`, which has no atomics, no watch and no
index checks.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import report
import timing
from agreement import compare_answers
from options import Options

import pkport as pk

TITLE = "Updates that items might share, but do not (ms)"
CONTENDERS = ("pkport",)

ITEMS, QUICK_ITEMS = 4_000_000, 640
WATCHED_ITEMS = 50_000_000


def scatter(i: int, out: Any, place: Any, x: Any) -> None:
    out[place[i]] += x[i]


def scatter_exp(i: int, out: Any, place: Any, x: Any) -> None:
    out[place[i]] += pk.exp(x[i])


def scatter_rows(i: int, out: Any, place: Any, x: Any) -> None:
    for k in range(out.shape[1]):
        out[place[i], k] += x[i]


def sparse_rows(i: int, out: Any, place: Any, x: Any) -> None:
    for k in range(place[i], place[i + 1]):
        out[k] *= x[i]


def flattened(i: int, out: Any, place: Any, x: Any) -> None:
    for k in range(place):
        out[i * place + k] += x[i]


def relax(i: int, out: Any, place: Any, x: Any) -> None:
    out[place[i]] = 0.5 * out[place[i]] + x[i]


def _problems(n: int) -> Iterator[tuple[str, Callable[..., None], int, Any, Any]]:
    """A label, the body, its items, the shape of `out`, and `place`."""
    shuffled = np.random.default_rng(0).permutation
    yield "scatter, rising", scatter, n, n, np.arange(n)
    yield "scatter, shuffled", scatter, n, n, shuffled(n)
    yield "scatter, in cache", scatter, n // 64, n // 64, shuffled(n // 64)
    yield "scatter of exp", scatter_exp, n, n, shuffled(n)
    yield "scatter of rows", scatter_rows, n // 32, (n // 32, 32), shuffled(n // 32)
    yield "sparse rows", sparse_rows, n // 8, n, np.arange(0, n + 1, 8)
    yield "flattened rows", flattened, n // 32, n, 32
    yield "watched", relax, n, n, shuffled(n)


def _twin(body: Callable[..., None], *, checked: bool) -> Any:
    copy = type(body)(body.__code__.replace(), body.__globals__)  # type: ignore[call-arg]
    return pk.workunit(checked=checked)(copy)


def _seconds_of_watching(n: int) -> float:
    """A first launch less a second, with both kernels compiled beforehand for another twin."""
    arguments = {"out": np.ones(n), "place": np.arange(n), "x": np.ones(n)}
    pk.parallel_for(2, _twin(relax, checked=True), **arguments)
    launch, times = partial(pk.parallel_for, n, _twin(relax, checked=True), **arguments), []
    for _ in range(2):
        start = time.perf_counter()
        launch()
        times.append(time.perf_counter() - start)
    return times[0] - times[1]


def run(names: list[str], options: Options) -> dict[str, Any]:
    report.row("", ["default", "unchecked", "cost"])
    costs = {}
    for label, body, items, shape, place in _problems(QUICK_ITEMS if options.quick else ITEMS):
        out, x = np.ones(shape), np.ones(items)
        calls: dict[str, timing.Call] = {
            name: partial(
                pk.parallel_for, items, _twin(body, checked=checked), out=out, place=place, x=x
            )
            for name, checked in (("default", True), ("unchecked", False))
        }
        answers = []
        for call in calls.values():
            out.fill(1)
            call()
            answers.append({"out": out.copy()})
        compare_answers(label, *answers, "default and unchecked", 0)
        rounds = timing.alternate(calls, options.rounds, options.quick)
        default, unchecked = map(statistics.median, rounds.values())
        costs[label] = default / unchecked
        times = (timing.summary(seconds, 1e3, 2) for seconds in rounds.values())
        report.row(label, [*times, f"{costs[label]:.2f}"])
    seconds = _seconds_of_watching(QUICK_ITEMS if options.quick else WATCHED_ITEMS)
    target = report.target("Seconds that watching adds to a launch", seconds, "at most", 0.2)
    return {"costs": costs, "targets": [target]}
