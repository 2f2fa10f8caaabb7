"""A process that mpiexec or srun started takes its share of the node.

Launchers describe the node in environment variables, so this needs no MPI and no communication,
and serves a program that uses mpi4py by itself too.
"""

from __future__ import annotations

import os
from pathlib import Path

from pkport import _core, cgroups
from pkport.config import node_rank, settings
from pkport.runtime import aborting


def _cores_of_launcher(variable: str) -> int:
    """The cores that the launcher had to share out. It is the nearest ancestor with no rank."""
    process = os.getppid()
    try:
        while f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{process}/environ").read_bytes():
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:
        pass  # the launcher is a daemon of root's, or outside this container
    try:
        return cgroups.within_quota(len(os.sched_getaffinity(process)), process)
    except OSError:
        return 0


def take_share_of_node() -> None:
    if not (node := node_rank()):
        return
    _core.set_node_rank(node.rank)
    aborting.install()
    if not os.environ.get("OMP_NUM_THREADS", "").strip():
        # A rank that is bound to cores of its own keeps them all. Several may share a socket.
        cores = max(_cores_of_launcher(node.variable), settings.threads)
        _core.set_threads(max(1, min(settings.threads, cores // node.ranks)))
