"""An uncaught exception on one rank ends the MPI job.

Left alone, the rank would wait in MPI_Finalize for ranks that are waiting for it. Python does not
show a `sys.exit` to exit handlers, so only `python -m mpi4py` can do the same for that.
"""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import sys


def failure() -> BaseException | None:
    """The uncaught exception that ended the program, if any. Call it from an exit handler."""
    # Test runners and debuggers set `last_value` too, to what has not reached the outermost frame.
    trace = getattr(sys, "last_traceback", None)
    if trace and trace.tb_frame.f_back is None and not hasattr(sys, "ps1"):
        return sys.last_value
    return None


def may_abort() -> bool:
    """Whether mpi4py's runner is in use. It aborts after the exit handlers, and does not say so."""
    return "mpi4py.run" in sys.modules


@functools.cache
def install() -> None:
    process = os.getpid()

    @atexit.register
    def abort_if_failed() -> None:
        if failure() is not None and os.getpid() == process and "mpi4py.MPI" in sys.modules:
            # mpi4py aborts last of all, once Python has flushed and closed its files.
            importlib.import_module("mpi4py.run").set_abort_status(failure())
