"""Whether the MPI library that mpi4py has loaded takes addresses on a GPU."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from pkport.config import settings


@functools.cache
def is_supported() -> bool:
    """For a process in which MPI has started."""
    if settings.cuda_aware_mpi is not None:
        return settings.cuda_aware_mpi
    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1":  # Cray's switch
        return True
    query = getattr(
        ctypes.CDLL(sys.modules["mpi4py.MPI"].__file__), "MPIX_Query_cuda_support", None
    )
    return bool(query and query() == 1)


def is_ruled_out() -> bool:
    """Whether MPI is running, and cannot."""
    mpi = sys.modules.get("mpi4py.MPI")
    return bool(mpi and mpi.Is_initialized() and not mpi.Is_finalized() and not is_supported())
