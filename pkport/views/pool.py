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

# Oldest first. A finaliser can run at any point, so there is no lock: who pops a block has it.
_free: dict[int, NDArray[np.uint8]] = {}


def _capacity() -> int:
    """Under `ulimit -v` or `-d`, most of the limit stays free for other libraries."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([settings.pool_bytes, *(limit // 16 for limit in limits if limit > 0)])


class _Loan:
    """The base of every array over a block, so it ends with the last of them."""

    capacity = 0  # of the pool, as of the last fresh block

    def __init__(self, block: NDArray[np.uint8]) -> None:
        self.block = block
        self.__array_interface__ = block.__array_interface__

    def __del__(self, free: dict[int, Any] = _free) -> None:
        if self.block.size > (cap := self.capacity):
            return
        free[id(self.block)] = self.block
        blocks = free.copy()
        kept, count = sum(each.size for each in blocks.values()), len(blocks)
        for key, block in blocks.items():
            if kept <= cap and count <= _MOST_BLOCKS:
                break
            free.pop(key, None)
            kept, count = kept - block.size, count - 1


_core.add_owner_type(_Loan)


def fresh(size: int, *, zeroed: bool) -> NDArray[np.uint8]:
    """In huge pages if it fills one, which speeds up stencils over a few MB."""
    if _core.HUGE_PAGE <= size <= sys.maxsize:
        return _core.zeroed_pages(size)
    return np.zeros(size, np.uint8) if zeroed else np.empty(size, np.uint8)


def take(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes, and at most a sixteenth more."""
    for key, block in reversed(_free.copy().items()):
        if size <= block.size <= size + size // 16 and (won := _free.pop(key, None)) is not None:
            return np.asarray(_Loan(won))
    _Loan.capacity = _capacity()
    return np.asarray(_Loan(fresh(size, zeroed=False)))


def release() -> bool:
    """Give the kept blocks back to the system. Returns whether there were any."""
    had_any = bool(_free)
    _free.clear()
    return had_any


def reclaiming(function: Callable[P, T]) -> Callable[P, T]:
    """After a MemoryError, `function` is called again with the kept blocks given back.

    It suits whatever allocates much on the host, and changes nothing before it has done so.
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
