"""Shares calls of NumPy's serial routines, which release the GIL, among pkport's thread count."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pkport.array.kernels.launching import thread_count
from pkport.views import small

T = TypeVar("T")

_HANDOVER = 40_000  # nanoseconds to wake a thread, and to pass the GIL to it and back
_MOST_PARTS = 64  # OpenBLAS has buffers for only so many callers
_pools: dict[int, ThreadPoolExecutor] = {}  # the one in use, by its size


def _end_pool() -> None:
    """A child would wait for threads that it does not have, so none is left when a fork begins."""
    while _pools:
        _pools.popitem()[1].shutdown()


os.register_at_fork(before=_end_pool, after_in_child=_pools.clear)


def _pool(size: int) -> ThreadPoolExecutor:
    if not (pool := _pools.get(size)):
        _pools.clear()
        pool = _pools[size] = ThreadPoolExecutor(size, "pkport")
    return pool


def slices(length: int, nanoseconds: float, most: int = _MOST_PARTS) -> list[slice]:
    """Parts of `range(length)`, for work that takes about this long on one thread.

    Their number follows the work alone, so that no result can depend on the threads.
    """
    parts = min(2 ** int(math.log(max(nanoseconds / _HANDOVER, 1), 4)), most, _MOST_PARTS, length)
    if parts < 2:
        return [slice(length)]
    # The calling thread starts first, and should end last, so that it need not be woken.
    lead = int(length * _HANDOVER / nanoseconds)
    ends = [lead + (length - lead) * k // parts for k in range(1, parts + 1)]
    return [*itertools.starmap(slice, itertools.pairwise([0, *ends]))]


def share(function: Callable[[T], object], parts: Iterable[T]) -> None:
    """Call `function` on each part, on this thread and others, with NumPy's warnings off.

    After an exception, such as Ctrl-C's, no further part starts. It is raised when all have ended.
    """
    parts, helpers = [*parts], thread_count() - 1
    if len(parts) == 1:
        small.quietly(function, parts[0])
        return
    pending, errors = iter(parts), []

    def take_parts() -> None:
        for part in pending:
            function(part)

    def assist(busy: threading.Lock) -> None:
        with busy:
            try:
                small.quietly(take_parts)
            except BaseException as error:
                errors.append(error)
                parts.clear()

    locks = [threading.Lock() for _ in range(min(helpers, len(parts) - 1))]
    try:
        # At exit, or with no room for a thread, this thread does the work.
        with contextlib.suppress(RuntimeError):
            for busy in locks:
                _pool(helpers).submit(assist, busy)
        small.quietly(take_parts)
    finally:
        parts.clear()
        for busy in locks:  # a helper that has not started yet will find nothing to do
            with busy:
                pass
    if errors:
        raise errors.pop()
