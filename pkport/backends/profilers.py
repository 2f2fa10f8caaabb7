"""Ranges for a vendor's profiler, on every space: NVTX, for Nsight Systems and Nsight Compute."""

from __future__ import annotations

import os
from typing import Any

from pkport.errors import log_warning


def ranges() -> Any:
    """NVTX's default domain, in which pkport's ranges nest with the program's own.

    It is None unless a profiler is listening, which it shows by naming a library for NVTX to load.
    """
    if not os.environ.get("NVTX_INJECTION64_PATH") or os.environ.get("NVTX_DISABLE"):
        return None
    try:
        import nvtx
    except ModuleNotFoundError:
        log_warning(
            "This profiler would show pkport's labels and regions after `pip install nvtx`."
        )
        return None
    return nvtx.get_domain()
