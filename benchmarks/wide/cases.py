"""What describes a wide kernel, and the random data that they run on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Arguments = dict[str, Any]
Bounds = list[int | tuple[int, int]]
"""For each axis, its end, or its start and its end."""

_random = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    item: Callable[..., None]
    """It takes the indexes, then `acc` if it is a reduction, and then the arguments."""
    size: int
    over: Callable[[int], Bounds]
    arguments: Callable[[int], Arguments]
    tolerance: float

    def ranges(self, size: int) -> list[tuple[int, int]]:
        return [axis if isinstance(axis, tuple) else (0, axis) for axis in self.over(size)]


CASES: dict[str, Case] = {}


def case(
    size: int,
    arguments: Callable[[int], Arguments],
    over: Callable[[int], Bounds] = lambda n: [n],
    tolerance: float = 1e-9,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(item: Callable[..., None]) -> Callable[..., None]:
        CASES[item.__name__] = Case(item, size, over, arguments, tolerance)
        return item

    return register


def reals(*shape: int, dtype: type = np.float64) -> np.ndarray:
    """Uniform from 0.5 to 1.5."""
    return (0.5 + _random.random(shape)).astype(dtype)


def integers(end: int, *shape: int, dtype: type = np.int64) -> np.ndarray:
    return _random.integers(0, end, shape).astype(dtype)


def fields(names: str, *shape: int, dtype: type = np.float64) -> Arguments:
    return {name: reals(*shape, dtype=dtype) for name in names.split()}


def square(n: int) -> Bounds:
    return [n, n]


def interior(rank: int, margin: int = 1) -> Callable[[int], Bounds]:
    return lambda n: [(margin, n - margin)] * rank
