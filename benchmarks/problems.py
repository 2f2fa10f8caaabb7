"""The problems: their data, their sizes, and how closely answers must agree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """The arguments of the function that every contender defines under this name."""

    name: str
    build: Callable[[Generator, int], Arguments]
    full_size: int
    gpu_size: int
    """Where memory is the limit, the data are at least five times a 50 MB L2 cache."""
    quick_size: int
    outputs: tuple[str, ...]
    """The arrays that hold the answer. With none, the answer is the returned value."""
    tolerance: float = 1e-12
    """The error allowed in an element, as a fraction of the output's largest magnitude."""
    outliers: float = 0.0
    """The fraction of elements that may miss the tolerance."""

    def size(self, quick: bool, *, on_gpu: bool = False) -> int:
        if quick:
            return self.quick_size
        return self.gpu_size if on_gpu else self.full_size

    def arguments(self, size: int) -> Arguments:
        return self.build(np.random.default_rng(0), size)


def _triad(rng: Generator, n: int) -> Arguments:
    return {"a": np.empty(n), "b": rng.random(n), "c": rng.random(n), "scalar": 3.0}


def _dot(rng: Generator, n: int) -> Arguments:
    return {"x": rng.random(n), "y": rng.random(n)}


def _stencil(rng: Generator, n: int) -> Arguments:
    return {"out": np.empty((n, n)), "u": rng.random((n, n))}


def _spmv(rng: Generator, n: int) -> Arguments:
    """Rows of 4 to 28 entries near the diagonal, as a well-ordered unstructured mesh gives."""
    lengths = rng.integers(4, 29, n)
    rows = np.repeat(np.arange(n), lengths)
    columns = (rows + rng.integers(-2000, 2001, rows.size)) % n
    return {
        "y": np.empty(n),
        "indptr": np.concatenate(([0], np.cumsum(lengths))).astype(np.int32),
        "indices": (np.sort(rows * n + columns) % n).astype(np.int32),
        "data": rng.random(rows.size),
        "x": rng.random(n),
    }


def _black_scholes(rng: Generator, n: int) -> Arguments:
    return {
        "call": np.empty(n),
        "put": np.empty(n),
        "spot": rng.uniform(10.0, 50.0, n),
        "strike": rng.uniform(10.0, 50.0, n),
        "years": rng.uniform(1.0, 2.0, n),
        "rate": 0.1,
        "volatility": 0.2,
    }


def _nbody(rng: Generator, n: int) -> Arguments:
    accelerations = {name: np.empty(n) for name in ("ax", "ay", "az")}
    bodies = {name: rng.random(n) for name in ("x", "y", "z", "mass")}
    return {**accelerations, **bodies, "softening": 1e-4}


def _histogram(rng: Generator, n: int) -> Arguments:
    """Samples lie in [0, 1). With a power of two of bins, none can round up past the last."""
    return {"counts": np.empty(1024, np.int64), "samples": rng.random(n)}


def _prefix_sum(rng: Generator, n: int) -> Arguments:
    return {"out": np.empty(n, np.int64), "x": rng.integers(0, 100, n, dtype=np.int64)}


def _mandelbrot(rng: Generator, n: int) -> Arguments:
    """With a side of 5 times a power of two, coordinates are exact however they are computed."""
    counts = np.empty((n, n), np.int32)
    return {"counts": counts, "left": -2.0, "bottom": -1.25, "step": 2.5 / n, "limit": 200}


def _transpose(rng: Generator, n: int) -> Arguments:
    return {"out": np.empty((n, n)), "a": rng.random((n, n))}


def _bilinear_form(rng: Generator, n: int) -> Arguments:
    return {"y": rng.random(n), "a": rng.random((n, n)), "x": rng.random(n)}


# No side is a power of two, since cache-set conflicts would then punish the plain loops.
PROBLEMS = {
    problem.name: problem
    for problem in (
        Problem("triad", _triad, 20_000_000, 100_000_000, 10_001, ("a",)),
        # Contenders add in different orders.
        Problem("dot", _dot, 20_000_000, 100_000_000, 10_001, (), tolerance=1e-10),
        Problem("stencil", _stencil, 4_000, 8_000, 101, ("out",)),
        Problem("spmv", _spmv, 1_000_000, 3_000_000, 2_001, ("y",)),
        Problem("black_scholes", _black_scholes, 1_000_000, 20_000_000, 2_001, ("call", "put")),
        Problem("nbody", _nbody, 5_000, 65_000, 201, ("ax", "ay", "az")),
        Problem("histogram", _histogram, 4_000_000, 40_000_000, 10_001, ("counts",), tolerance=0.0),
        Problem("prefix_sum", _prefix_sum, 20_000_000, 60_000_000, 10_001, ("out",), tolerance=0.0),
        # Orbits at the edge of the set are chaotic, so a fused multiply-add changes a few counts.
        Problem(
            "mandelbrot", _mandelbrot, 640, 5_120, 160, ("counts",), tolerance=0.0, outliers=2e-4
        ),
        Problem("transpose", _transpose, 3_000, 8_000, 101, ("out",), tolerance=0.0),
    )
}

# It measures teams, which only pkport has, so it stands apart from those that everyone runs.
BILINEAR_FORM = Problem("bilinear_form", _bilinear_form, 4_000, 8_000, 101, (), tolerance=1e-10)
