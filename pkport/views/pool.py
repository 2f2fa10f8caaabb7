"""Keeps large freed blocks of host memory for reuse, since fresh pages cost more than a kernel."""

from __future__ import annotations

import functools
import operator
import resource
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from pkport import _core
from pkport.config import settings

P = ParamSpec("P")
T = TypeVar("T")

LEAST_BYTES = 2**18
_MOST_BLOCKS = 64

# Oldest first. A finaliser can run at any point, so there is no lock: a pop claims a block.
_free: dict[int, NDArray[np.uint8]] = {}


def _capacity() -> int:
    """The most bytes to keep. Under `ulimit -v` or `-d`, most of the limit is left for others."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([settings.pool_bytes, *(limit // 16 for limit in limits if limit > 0)])


class _Loan:
    """The `base` of every array over a block. When the last array goes, the block is kept."""

    capacity = 0  # the pool's, as read when the last fresh block was allocated

    def __init__(self, block: NDArray[np.uint8]) -> None:
        self.block = block
        self.__array_interface__ = block.__array_interface__

    def __del__(self, free: dict[int, Any] = _free) -> None:
        if self.block.size > (cap := self.capacity):
            return
        free[id(self.block)] = self.block
        blocks = free.copy()
        kept, count = sum(block.size for block in blocks.values()), len(blocks)
        for key, block in blocks.items():
            if kept <= cap and count <= _MOST_BLOCKS:
                break
            free.pop(key, None)
            kept, count = kept - block.size, count - 1


_core.add_owner_type(_Loan)


def fresh(size: int, *, zeroed: bool) -> NDArray[np.uint8]:
    """New bytes, in huge pages if they fill one, which speeds up stencils over a few MB."""
    if _core.HUGE_PAGE <= size <= sys.maxsize:
        return _core.zeroed_pages(size)
    return np.zeros(size, np.uint8) if zeroed else np.empty(size, np.uint8)


def take(size: int) -> NDArray[np.uint8]:
    """A kept block or a new one, of at least `size` bytes and at most a sixteenth more."""
    for key, block in reversed(_free.copy().items()):
        if size <= block.size <= size + size // 16 and _free.pop(key, None) is not None:
            return np.asarray(_Loan(block))
    _Loan.capacity = _capacity()
    return np.asarray(_Loan(fresh(size, zeroed=False)))


def release() -> bool:
    """Give the kept blocks back to the system. Returns whether there were any."""
    had_any = bool(_free)
    _free.clear()
    return had_any


def reclaiming(function: Callable[P, T]) -> Callable[P, T]:
    """After a MemoryError, `function` is called again with the kept blocks given back.

    Use it on a function that allocates much host memory, and has no effect until it has done so.
    """

    @functools.wraps(function)
    def retried(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except MemoryError:
            if not release():
                raise
        return function(*arguments, **keywords)

    return retried


call: Callable[..., Any] = reclaiming(operator.call)
