"""Room on Python's stack for trees that are as deep as the translator allows."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

_MORE_FRAMES = 20_000
_lock = threading.Lock()
_users = 0


def _count(change: int) -> None:
    """The limit belongs to the process, so its first user raises it and its last restores it."""
    global _users
    with _lock:
        if 0 in (_users, _users + change):
            limit = sys.getrecursionlimit() + change * _MORE_FRAMES
            if limit > 0:  # or else someone has set another in the meantime
                sys.setrecursionlimit(limit)
        _users += change


@contextlib.contextmanager
def deep_trees() -> Iterator[None]:
    _count(1)
    try:
        yield
    finally:
        _count(-1)
