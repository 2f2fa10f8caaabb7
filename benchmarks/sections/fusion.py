"""A formula of eight operations and a row sum, fused, beside NumPy, numexpr and torch.compile.

Then what recording costs: each call of a warm function, and a long loop's first call.
Last, a step of each of three solvers, fused from array slices, beside the same in workunits.
"""

import statistics
import tracemalloc
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import report
import timing
from agreement import DisagreementError
from options import Options
from probes import loop_first_calls, run_probe
from solvers import SOLVERS

import pkport as pk
from pkport.views import pool
from sections.arrays import FIXED_BYTES

TITLE = "A fused formula and a row sum (ms)"
CONTENDERS = ("pkport",)

FORMULA = "sqrt(a * a + b * b) * exp(-a) + b"
SIDE, QUICK_SIDE = 3162, 300
BOUNDS = {"numpy": 6, "numexpr": 2, "torch.compile": 1}
LOOPS = {"jacobi": 1000, "gradient": 100}  # steps
SOLVER_SIDE, QUICK_SOLVER_SIDE = 1000, 100
CHAIN = 10  # steps of three calls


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


def recorded_call(options: Options) -> dict[str, Any]:
    """All that a warm fused function takes on tiny arrays, kernels included, over its calls."""

    @pk.fuse
    def chain(x: Any, rate: float) -> Any:
        for _ in range(CHAIN):
            x = x + rate * pk.sin(x)
        return x

    x = pk.ones((8,))
    chain(x, 0.5)
    (rounds,) = timing.alternate(
        {"": lambda: chain(x, 0.5)}, options.rounds, options.quick
    ).values()
    microseconds = statistics.median(rounds) * 1e6 / (3 * CHAIN)
    return report.target("A recorded call, µs", microseconds, "at most", 5)


def first_calls(loop: str, steps: int) -> list[dict[str, Any]]:
    with TemporaryDirectory() as cache:
        first, longer = run_probe(loop_first_calls, cache, loop=loop, counts=[steps, steps + 1])
    name = f"{loop.capitalize()} of {steps} steps"
    return [
        report.target(f"{name}, cold, s", first["seconds"], "at most", 1),
        report.target(f"{name}, compiles for one more", longer["compiles"], "at most", 0),
    ]


def solver_step(name: str, options: Options) -> dict[str, Any]:
    solver = SOLVERS[name]
    start = solver.start(QUICK_SOLVER_SIDE if options.quick else SOLVER_SIDE)
    state, pair = pk.asarray(start, copy=True), [pk.asarray(start, copy=True) for _ in range(2)]
    fused = pk.fuse(solver.with_arrays)

    def with_arrays() -> Any:
        nonlocal state
        return (state := fused(pk, state))

    def with_workunits() -> Any:
        pair.reverse()
        return solver.with_workunits(*pair)

    calls: dict[str, timing.Call] = {"fused": with_arrays, "workunits": with_workunits}
    expected = solver.with_arrays(np, start)
    for form, call in calls.items():
        if not np.allclose(np.array(call(), copy=True), expected, 1e-12, 1e-14):
            raise DisagreementError(f"fusion: {name}, {form}")
    rounds = timing.alternate(calls, options.rounds, options.quick)
    ratio = statistics.median(rounds["workunits"]) / statistics.median(rounds["fused"])
    return report.target(f"{name}, fused against workunits", ratio, "at least", 0.5)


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
    targets.append(recorded_call(options))
    for loop, steps in LOOPS.items():
        targets += first_calls(loop, steps)
    solvers = ["Transport"] if options.quick else SOLVERS  # the others take a second to compile
    targets += [solver_step(name, options) for name in solvers]
    return {"seconds": seconds, "targets": targets}
