"""A process that mpiexec or srun started takes its share of the node, and can end the job.

Launchers describe the node in environment variables, so this needs no MPI and no communication,
and serves a program that uses mpi4py by itself too.
"""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import sys
from pathlib import Path

from pkport import _core, cgroups
from pkport.config import node_rank, settings


def _cores_of_launcher(variable: str) -> int:
    """The cores that the launcher had to share out. It is the nearest ancestor with no rank."""
    process = os.getppid()
    try:
        while f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{process}/environ").read_bytes():
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:
        pass  # the launcher is a daemon of root's, or outside this container, or there is no /proc
    try:
        return cgroups.within_quota(len(cgroups.affinity(process)), process)
    except OSError:
        return 0


def take_share_of_node() -> None:
    if not (node := node_rank()):
        return
    _core.set_node_rank(node.rank)
    abort_on_failure()
    if not os.environ.get("OMP_NUM_THREADS", "").strip():
        # A rank that is bound to cores of its own keeps them all. Several may share a socket.
        cores = max(_cores_of_launcher(node.variable), settings.threads)
        _core.set_threads(max(1, min(settings.threads, cores // node.ranks)))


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
def abort_on_failure() -> None:
    """Make an uncaught exception end the job, or the rank would wait in MPI_Finalize for ever.

    Python does not show a `sys.exit` to exit handlers, so only `python -m mpi4py` covers that.
    """
    process = os.getpid()

    @atexit.register
    def abort_if_failed() -> None:
        if failure() is not None and os.getpid() == process and "mpi4py.MPI" in sys.modules:
            # mpi4py aborts last of all, once Python has flushed and closed its files.
            importlib.import_module("mpi4py.run").set_abort_status(failure())
