"""Array functions beside NumPy's: the same text, run in each namespace."""

import statistics
import tracemalloc
from functools import partial
from types import SimpleNamespace
from typing import Any

import contenders
import numpy as np
import report
import timing
from agreement import DisagreementError
from options import Options

import pkport as pk
from pkport.views import pool, small

TITLE = "Array functions beside NumPy"
CONTENDERS = ("pkport",)

# a and b are float64 matrices, row and column their vectors, f float32, k int32, v a long vector.
CALLS = {
    "a + b": lambda xp, x: x.a + x.b,
    "2.5 * f": lambda xp, x: 2.5 * x.f,
    "k * k": lambda xp, x: x.k * x.k,
    "a < b": lambda xp, x: x.a < x.b,
    "where": lambda xp, x: xp.where(x.mask, x.a, x.b),
    "astype": lambda xp, x: xp.astype(x.a, xp.float32),
    "a + row": lambda xp, x: x.a + x.row,
    "a * column": lambda xp, x: x.a * x.column,
    "column - row": lambda xp, x: x.column - x.row,
    "a + b.T": lambda xp, x: x.a + x.b.T,
    "a.T * b.T": lambda xp, x: x.a.T * x.b.T,
    "sqrt(a)": lambda xp, x: xp.sqrt(x.a),
    "exp(a)": lambda xp, x: xp.exp(x.a),
    "log(f)": lambda xp, x: xp.log(x.f),
    "sin(a)": lambda xp, x: xp.sin(x.a),
    "tanh(f)": lambda xp, x: xp.tanh(x.f),
    "a ** b": lambda xp, x: x.a**x.b,
    "sum": lambda xp, x: xp.sum(x.a),
    "sum, axis 0": lambda xp, x: xp.sum(x.a, axis=0),
    "sum, axis 1": lambda xp, x: xp.sum(x.a, axis=1),
    "max(f), axis 0": lambda xp, x: xp.max(x.f, axis=0),
    "max, axis 1": lambda xp, x: xp.max(x.a, axis=1),
    "argmax, axis 1": lambda xp, x: xp.argmax(x.a, axis=1),
    "mean(f), axis 0": lambda xp, x: xp.mean(x.f, axis=0),
    "std, axis 1": lambda xp, x: xp.std(x.a, axis=1),
    "cumulative_sum(v)": lambda xp, x: xp.cumulative_sum(x.v),
    "the same, axis 0": lambda xp, x: xp.cumulative_sum(x.a, axis=0),
    "the same, axis 1": lambda xp, x: xp.cumulative_sum(x.a, axis=1),
}
SIDE, QUICK_SIDE, SMALL_SIDE = 3162, 300, 10
# One small call is too short for the clock.
BATCH = 200
# What a call takes whatever its size: Python's objects, and a reduction's partial results.
FIXED_BYTES = 32 * 1024


def operands(side: int) -> dict[Any, SimpleNamespace]:
    random = np.random.default_rng(0)
    a, b = random.uniform(0.5, 2, (2, side, side))
    arrays = {
        **{"a": a, "b": b, "f": a.astype(np.float32), "k": (100 * a).astype(np.int32)},
        **{"row": b[0].copy(), "column": b[:, :1].copy(), "v": a.ravel(), "mask": a < b},
    }
    views = {name: pk.asarray(each) for name, each in arrays.items()}
    return {np: SimpleNamespace(**arrays), pk: SimpleNamespace(**views)}


def compare(name: str, given: dict[Any, SimpleNamespace]) -> None:
    expected, found = (np.asarray(CALLS[name](xp, x)) for xp, x in given.items())
    tolerance = 1e-4 if expected.dtype == np.float32 else 1e-11
    if found.dtype != expected.dtype or not np.allclose(found, expected, tolerance, 0):
        raise DisagreementError(f"arrays: {name}")


def seconds(call: Any, given: dict[Any, SimpleNamespace], count: int, options: Options) -> Any:
    def repeat(xp: Any) -> None:
        x = given[xp]
        for _ in range(count):
            call(xp, x)

    calls = {xp.__name__: partial(repeat, xp) for xp in given}
    rounds = timing.alternate(calls, options.rounds, options.quick or count > 1)
    return {name: statistics.median(each) / count for name, each in rounds.items()}


def extra_memory(name: str, x: SimpleNamespace) -> float:
    """What a call's peak takes beyond its result, as a fraction of that."""
    pool.release()
    tracemalloc.start()
    size = np.asarray(CALLS[name](pk, x)).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(peak - FIXED_BYTES - size, 0) / size


def crossover(options: Options) -> dict[int, float]:
    """For each size, NumPy's meaning's time over the compiled path's, as a geometric mean."""
    found, usual = {}, small.limit
    for side in (64, 128, 181, 256, 362, 512)[: 1 if options.quick else None]:
        x, ratios = operands(side)[pk], []

        def on_path(limit: int, call: Any, x: SimpleNamespace = x) -> None:
            small.set_limit(limit)
            call(pk, x)

        for call in CALLS.values():
            paths = {"numpy": partial(on_path, 2**62, call), "kernel": partial(on_path, 0, call)}
            times = timing.alternate(paths, 3, quick=True)
            ratios.append(min(times["numpy"]) / min(times["kernel"]))
        found[side * side] = statistics.geometric_mean(ratios)
    small.set_limit(usual)
    return found


def run(names: list[str], options: Options) -> dict[str, Any]:
    contenders.load("pkport")
    large, tiny = operands(QUICK_SIDE if options.quick else SIDE), operands(SMALL_SIDE)
    speedups, costs, memory = {}, {}, {}
    report.row("", ["pkport, ms", "speed-up", "100: µs", "over NumPy", "extra memory"])
    for name, call in CALLS.items():
        compare(name, large)
        compare(name, tiny)
        slow, fast = seconds(call, large, 1, options), seconds(call, tiny, BATCH, options)
        speedups[name] = slow["numpy"] / slow["pkport"]
        costs[name] = fast["pkport"] / fast["numpy"]
        memory[name] = extra_memory(name, large[pk])
        cells = slow["pkport"] * 1e3, speedups[name], fast["pkport"] * 1e6, costs[name]
        report.row(name, [*(f"{each:.2f}" for each in cells), f"{memory[name]:.1%}"])
    report.note("All answers agree.")
    paths = crossover(options)
    report.row("elements", map(str, paths))
    report.row("kernels' speed-up", (f"{each:.2f}" for each in paths.values()))
    mean = statistics.geometric_mean(speedups.values())
    targets = [
        report.target("Geometric mean of the speed-ups", mean, "at least", 2),
        report.target("Least speed-up", min(speedups.values()), "at least", 0.9),
        report.target(
            "Greatest cost over NumPy's at 100 elements", max(costs.values()), "at most", 5
        ),
        report.target("Greatest memory beyond the result", max(memory.values()), "at most", 0.1),
    ]
    return {
        "speedups": speedups,
        "costs": costs,
        "memory": memory,
        "paths": paths,
        "targets": targets,
    }
