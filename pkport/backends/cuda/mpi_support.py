"""Whether the MPI library that mpi4py has loaded takes addresses on a GPU."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from pkport.config import settings


@functools.cache
def is_supported() -> bool:
    """Call it only once MPI has been started."""
    if settings.cuda_aware_mpi is not None:
        return settings.cuda_aware_mpi
    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1":  # Cray's switch
        return True
    query = getattr(
        ctypes.CDLL(sys.modules["mpi4py.MPI"].__file__), "MPIX_Query_cuda_support", None
    )
    return bool(query and query() == 1)


def refuse_if_unsupported() -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and not is_supported():
        raise BufferError(
            "this MPI is not CUDA-aware, so it cannot take a View on a GPU. Pass what "
            "`with pkport.distributed.staged(view) as buffer:` gives, or if it is CUDA-aware "
            "after all, set PKPORT_CUDA_AWARE_MPI=1."
        )
