"""Lets threadpoolctl limit pkport's threads, which OpenMP's own setting does not govern."""

from __future__ import annotations

import threadpoolctl

from pkport import _core
from pkport.config import MOST_THREADS


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "openmp"
    internal_api = "pkport"
    filename_prefixes = ("_core.",)
    check_symbols = ("pkport_core",)

    def get_num_threads(self) -> int:
        return _core.get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _core.set_threads(min(max(num_threads, 1), MOST_THREADS))

    def get_version(self) -> None:
        return None


def register() -> None:
    threadpoolctl.register(_Controller)
