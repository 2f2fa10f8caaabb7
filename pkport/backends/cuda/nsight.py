"""NVTX ranges, for Nsight Systems and Nsight Compute."""

from __future__ import annotations

import logging
import os

from pkport.runtime.profiles import printable


class Ranges:
    """They are in the default domain, so they nest with the program's own."""

    def __init__(self) -> None:
        import nvtx

        self._domain = nvtx.get_domain()
        self.pop = self._domain.pop_range

    def push(self, name: str) -> None:
        self._domain.push_range(message=printable(name))


def attach() -> Ranges | None:
    """None unless a tool is listening. It says so by naming the library that NVTX is to load."""
    if not os.environ.get("NVTX_INJECTION64_PATH") or os.environ.get("NVTX_DISABLE"):
        return None
    try:
        return Ranges()
    except ModuleNotFoundError:
        logging.getLogger("pkport").warning(
            "This profiler would show pkport's labels and regions after `pip install nvtx`."
        )
        return None
