"""Host memory beside the pool of freed blocks, which bindings/views/pages.cpp keeps."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from pkport import _core
from pkport.config import settings

P = ParamSpec("P")
T = TypeVar("T")

_core.set_pool_bytes(min(settings.pool_bytes, sys.maxsize))
# Gives the kept blocks back to the system, and returns whether there were any.
release = _core.release_pool


def zeros(size: int) -> NDArray[np.uint8]:
    """New bytes, in huge pages if they fill one, which speeds up stencils over a few MB."""
    if _core.HUGE_PAGE <= size <= sys.maxsize:
        return _core.zeroed_pages(size)
    return np.zeros(size, np.uint8)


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
