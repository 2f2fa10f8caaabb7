"""The kernels that `pkport bench` times on the default space. Each answer is checked."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.array.api.conversion import asarray
from pkport.array.api.creation import full
from pkport.backends.hardware import Hardware, Peak
from pkport.cli.command import CommandError
from pkport.ir.schedule import Schedule
from pkport.parallel.dispatch import parallel_for, parallel_reduce
from pkport.parallel.launch import prepare
from pkport.parallel.policies import MDRangePolicy
from pkport.runtime import spaces
from pkport.runtime.spaces import ExecutionSpace
from pkport.translator.source.decorators import workunit
from pkport.tuning.timing import best_seconds
from pkport.views.storage import Layout
from pkport.views.view import View

_CHAINS, _STEPS = 12, 512
MULTIPLY_ADDS = _CHAINS * _STEPS
_BUDGET = 0.5  # seconds for each row


@dataclass(frozen=True)
class Measurement:
    name: str
    amount: float  # bytes moved, or floating-point operations, in one run
    seconds: float
    peak: Peak
    schedule: Schedule | None = None


@workunit
def fill(i: int, a: Any, value: float) -> None:
    a[i] = value


@workunit
def copy(i: int, a: Any, b: Any) -> None:
    a[i] = b[i]


@workunit
def triad(i: int, a: Any, b: Any, c: Any) -> None:
    a[i] = b[i] + 3.0 * c[i]


@workunit
def dot(i: int, total: float, b: Any, c: Any) -> None:
    total += b[i] * c[i]


@workunit
def count_others(i: int, count: int, a: Any, value: float) -> None:
    count += a[i] != value


@workunit(contract=True)
def multiply_add(i: int, out: Any, start: Any, steps: int, factor: Any) -> None:
    """Twelve chains that do not wait for each other keep every unit busy."""
    s = start[i]
    a, b, c, d, e, f = s, s + 1, s + 2, s + 3, s + 4, s + 5
    g, h, j, k, m, n = s + 6, s + 7, s + 8, s + 9, s + 10, s + 11
    for _ in range(steps):
        a, b, c, d = a * factor + s, b * factor + s, c * factor + s, d * factor + s
        e, f, g, h = e * factor + s, f * factor + s, g * factor + s, h * factor + s
        j, k, m, n = j * factor + s, k * factor + s, m * factor + s, n * factor + s
    out[i] = a + b + c + d + e + f + g + h + j + k + m + n


@workunit(contract=True)
def multiply(i: int, j: int, c: Any, a: Any, b: Any) -> None:
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    c[i, j] = total


def _require(is_right: object, name: str) -> None:
    if not is_right:
        raise CommandError(f"the {name} kernel gave a wrong answer, so its time means nothing")


def memory(size: int, device: Hardware) -> list[Measurement]:
    a, b, c = (full((size,), value, dtype=dtypes.float64) for value in (0, 1, 2))
    stores = {
        "fill": (1, prepare(parallel_for, size, fill, a=a, value=5.0), 5.0),
        "copy": (2, prepare(parallel_for, size, copy, a=a, b=b), 1.0),
        "triad": (3, prepare(parallel_for, size, triad, a=a, b=b, c=c), 7.0),
    }
    rows = []
    for name, (arrays, launch, value) in stores.items():
        seconds = best_seconds(launch, _BUDGET)
        _require(parallel_reduce(size, count_others, a=a, value=value) == 0, name)
        rows.append(Measurement(name, 8 * size * arrays, seconds, device.bandwidth))
    launch = prepare(parallel_reduce, size, dot, b=b, c=c)
    _require(launch() == 2 * size, "dot")
    return [*rows, Measurement("dot", 16 * size, best_seconds(launch, _BUDGET), device.bandwidth)]


def flops(size: int, device: Hardware) -> list[Measurement]:
    rows, factor = [], 1 - 2.0**-10
    start = np.random.default_rng(0).uniform(1, 2, size)
    decay = factor**_STEPS
    expected = _CHAINS * ((start + (_CHAINS - 1) / 2) * decay + start * (1 - decay) / (1 - factor))
    for dtype in dtypes.float32, dtypes.float64:
        out = View([size], dtype)
        starts = asarray(start, dtype=dtype, device=spaces.get_default_space(), copy=True)
        arguments = {"out": out, "start": starts, "steps": _STEPS, "factor": dtype(factor)}
        launch = prepare(parallel_for, size, multiply_add, **arguments)
        seconds = best_seconds(launch, _BUDGET)
        _require(np.allclose(out.data, expected, rtol=1e-4), "flops")
        amount = 2 * MULTIPLY_ADDS * size
        rows.append(Measurement(dtype.name, amount, seconds, device.flops[dtype.name]))
    return rows


def matmul(size: int, device: Hardware, trials: int | None) -> list[Measurement]:
    c = View([size, size], dtypes.float32, layout=Layout.LayoutRight)
    a, b = np.random.default_rng(0).random((2, size, size), np.float32)
    left, right = (asarray(x, device=spaces.get_default_space(), copy=True) for x in (a, b))
    policy = MDRangePolicy([0, 0], [size, size])
    launch = prepare(parallel_for, policy, multiply, c=c, a=left, b=right)
    launches = {"default": launch.with_schedule(Schedule())}
    if trials:
        launches["tuned"] = launch.tune(trials=trials)
    elif launch.schedule() != launches["default"].schedule():
        launches["stored"] = launch
    blas = functools.partial(np.matmul, a, b, out=np.empty_like(a))
    for candidate in launches.values():
        c[...] = 0
        candidate()
        _require(np.allclose(c.data, blas(), rtol=1e-4), "matmul")
    runs: dict[str, Callable[[], object]] = dict(launches)
    if spaces.get_default_space() is ExecutionSpace.OpenMP:
        runs["NumPy"] = blas
    # The rows are compared, so they take turns: a busy moment then spoils none of them.
    rounds = [{name: best_seconds(run, _BUDGET) for name, run in runs.items()} for _ in range(3)]
    return [
        Measurement(
            name,
            2 * size**3,
            min(times[name] for times in rounds),
            device.flops["float32"],
            launches[name].schedule() if name in launches else None,
        )
        for name in runs
    ]
