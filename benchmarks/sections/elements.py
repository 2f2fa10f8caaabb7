"""What a Python loop pays for one element of a View, beside the same statement on an ndarray."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import contenders
import numpy as np
import report
from options import Options

import pkport as pk

TITLE = "Elements from Python: NumPy's time over pkport's"
CONTENDERS = ("pkport",)

# A statement, or pkport's and then NumPy's where they are spelt differently.
STATEMENTS = (
    *("v[7]", "m[7, 2]", "m[7][2]", "v[k[7]]", "v[7] = 1.5", "m[7, 2] = 0", "m[7][2] = 0.0"),
    *("v[7] = v[8]", "v[7] += 0.5", "k[8] += 0", "m[7][2] -= 0.5 * v[8]", "float(v[7])"),
    *("int(k[7])", "x * y + x", "x / 3", "-x", "x ** 2", "f32[7] * 0.5", "j + 1", "j % 3"),
    *("bool(x < y)", "bool(j == 3)", "range(j)", "len(v)", "m.shape", "m.ndim", "m.dtype"),
    *("for element in v: pass", "for row in m: pass", "v[2:9]", "m[:, 1]", "v[2:9] = 1.0"),
    *("m.T", "xp.zeros(8)", "xp.zeros((8, 3), dtype=xp.int32)", "xp.asarray([1.0, 2.0, 3.0])"),
    ("m.extent(0)", "m.shape[0]"),
    ("xp.View([8, 3], xp.double)", "xp.zeros([8, 3], xp.double)"),
    ("xp.asarray(array)", "array.view()"),
)
_BATCH = 1000  # one statement is too short for the clock


def _timer(statement: str, xp: Any) -> Callable[[], float]:
    v, k = xp.asarray(np.linspace(1, 2, 30)), xp.asarray(np.arange(30, dtype=np.int32))
    scope = {"v": v, "k": k, "m": xp.ones((30, 3)), "f32": xp.ones(30, dtype=xp.float32)}
    scope |= {"x": v[3], "y": v[4], "j": k[5], "xp": xp, "array": np.ones(30)}
    timer = timeit.Timer(statement, globals=scope)
    return lambda: timer.timeit(_BATCH) / _BATCH


def run(names: list[str], options: Options) -> dict[str, Any]:
    contenders.load("pkport")
    report.row(f"{'ns':<36}", ["pkport", "numpy", "ratio"])
    ratios = {}
    for statement in STATEMENTS:
        ours, numpys = (statement, statement) if isinstance(statement, str) else statement
        timers = _timer(ours, pk), _timer(numpys, np)
        turns = [[timer() for timer in timers] for _ in range(1 if options.quick else 15)]
        times = np.min(turns, axis=0).tolist()
        ratios[ours] = times[1] / times[0]
        report.row(f"{ours:<36}", [*(f"{t * 1e9:.0f}" for t in times), f"{ratios[ours]:.2f}"])
    report.note(f"Geometric mean: {statistics.geometric_mean(ratios.values()):.2f}")
    return {"ratios": ratios}
