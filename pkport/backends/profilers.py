"""Ranges for a vendor's profiler, on every space: NVTX, for Nsight Systems and Nsight Compute."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable


class ProfilerRanges:
    """Ranges in NVTX's default domain, so that they nest with the program's own."""

    def __init__(self, escape: Callable[[str], str]) -> None:
        import nvtx

        self._domain, self._escape = nvtx.get_domain(), escape
        self.pop = self._domain.pop_range

    def push(self, name: str) -> None:
        self._domain.push_range(message=self._escape(name))


def attach(escape: Callable[[str], str]) -> ProfilerRanges | None:
    """None unless a profiler is listening, which it shows by naming a library for NVTX to load."""
    if not os.environ.get("NVTX_INJECTION64_PATH") or os.environ.get("NVTX_DISABLE"):
        return None
    try:
        return ProfilerRanges(escape)
    except ModuleNotFoundError:
        logging.getLogger("pkport").warning(
            "This profiler would show pkport's labels and regions after `pip install nvtx`."
        )
        return None
