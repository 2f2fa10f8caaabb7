"""Pools of random numbers. A draw is a function of the seed, the launch, the item and its count."""

from __future__ import annotations

import operator
from typing import Any, SupportsIndex

import numpy as np


class RandomPool:
    """Pass one to a workunit, or make it a member. Each launch that draws from it advances it.

    `num_states` is accepted and not needed: no numbers depend on the threads or the space.

    >>> @pk.workunit
    ... def count_heads(i, acc, pool):
    ...     acc += pool.rand(pk.float64) < 0.5
    >>> 400 < pk.parallel_reduce(1000, count_heads, pool=pk.RandomPool(7)) < 600
    True
    """

    def __init__(self, seed: SupportsIndex, num_states: SupportsIndex = 0) -> None:
        self.seed = np.uint64(operator.index(seed) % 2**64)
        self.num_states = operator.index(num_states)
        self.launches = 0

    def rand(self, dtype: Any = float, /) -> Any:
        """A float in [0, 1), or an integer from 0 to the greatest of its type."""
        return rand(dtype)


class Random_XorShift64_Pool(RandomPool):
    """PyKokkos's name for a RandomPool. The numbers are not Kokkos's."""


class Random_XorShift1024_Pool(RandomPool):
    """PyKokkos's name for a RandomPool. The numbers are not Kokkos's."""


def rand(dtype: Any = float, /) -> Any:
    """In a workunit, `pool.rand(dtype)` on the one pool among its arguments or members."""
    raise TypeError("pk.rand works only inside a workunit that is being launched")
