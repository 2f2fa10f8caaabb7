"""Stencils that handle their own edges, as real programs' do. Numba compiles the same functions."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import contenders
import numpy as np
import report
import timing
from agreement import compare_answers
from options import Options

import pkport as pk

TITLE = "Stencils with edges (µs)"
CONTENDERS = ("pkport", "numba")

SIDE, QUICK_SIDE = 500, 21
CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
WEIGHT = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def periodic(i: int, j: int, new: Any, u: Any, n: int, _: Any) -> None:
    new[i, j] = u[(i - 1) % n, j] + u[(i + 1) % n, j] + u[i, (j - 1) % n] + u[i, (j + 1) % n]


def clamped(i: int, j: int, new: Any, u: Any, n: int, _: Any) -> None:
    rows = u[max(i - 1, 0), j] + u[min(i + 1, n - 1), j]
    new[i, j] = rows + u[i, max(j - 1, 0)] + u[i, min(j + 1, n - 1)]


def tested(i: int, j: int, new: Any, u: Any, n: int, _: Any) -> None:
    if 0 < i < n - 1 and 0 < j < n - 1:
        new[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    else:
        new[i, j] = 0


def lattice(i: int, j: int, new: Any, u: Any, n: int, f: Any) -> None:
    density, ux, uy = 0.0, 0.0, 0.0
    for k in range(9):
        if 0 <= j - CY[k] < n:
            f[k] = u[k, (i - CX[k]) % n, j - CY[k]]
        else:
            f[k] = u[OPPOSITE[k], i, j]
        density += f[k]
        ux += CX[k] * f[k]
        uy += CY[k] * f[k]
    ux, uy = ux / density, uy / density
    for k in range(9):
        along = 3 * (CX[k] * ux + CY[k] * uy)
        settled = WEIGHT[k] * density * (1 + along + 0.5 * along**2 - 1.5 * (ux**2 + uy**2))
        new[k, i, j] = f[k] + 1.1 * (settled - f[k])


def _with_pkport(cell: Callable[..., None], n: int) -> Callable[..., None]:
    helper = pk.function(cell)

    @pk.workunit
    def step(i: int, j: int, new: Any, u: Any, n: int) -> None:
        f = [0.0] * 9
        helper(i, j, new, u, n, f)

    return partial(pk.parallel_for, pk.MDRangePolicy([0, 0], [n, n]), step, n=n)


def _with_numba(cell: Callable[..., None], n: int) -> Callable[..., None]:
    peer = contenders.load("numba")
    helper = peer.numba.njit(cell, inline="always", fastmath=True, error_model="numpy")
    prange = peer.prange

    @peer.parallel
    def step(new: Any, u: Any, n: int) -> None:
        for row in prange(n):
            i, f = np.int64(row), np.empty(9)
            for j in range(n):
                helper(i, j, new, u, n, f)

    return partial(step, n=n)


def run(names: list[str], options: Options) -> dict[str, Any]:
    n, makers = (
        QUICK_SIDE if options.quick else SIDE,
        {"pkport": _with_pkport, "numba": _with_numba},
    )
    report.row("", [*names, *["speed-up"] * (len(names) > 1)])
    seconds = {}
    for cell in periodic, clamped, tested, lattice:
        new, u = 1 + np.random.default_rng(0).random((2, *[9] * (cell is lattice), n, n))
        calls: dict[str, timing.Call] = {
            name: partial(makers[name](cell, n), new=new, u=u) for name in names
        }
        answers = []
        for call in calls.values():
            new.fill(np.nan)
            call()
            answers.append({"new": new.copy()})
        compare_answers(cell.__name__, answers[0], answers[-1], " and ".join(names), 1e-12)
        rounds = timing.alternate(calls, options.rounds, options.quick)
        own = seconds[cell.__name__] = {k: statistics.median(each) for k, each in rounds.items()}
        ratio = [f"{own['numba'] / own['pkport']:.2f}"] if len(names) > 1 else []
        report.row(cell.__name__, [*(timing.summary(x, 1e6, 0) for x in rounds.values()), *ratio])
    report.note("All answers agree.")
    return {"seconds": seconds, "targets": []}
