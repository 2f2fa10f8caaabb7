"""A process that mpiexec or srun started takes its share of the node.

Launchers describe the node in environment variables, so this needs no MPI and no communication,
and serves a program that uses mpi4py by itself too.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pkport import _core, cgroups
from pkport.config import settings
from pkport.runtime import aborting

# Slurm's come last, since mpiexec may itself run under srun.
_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)


@dataclass(frozen=True)
class Seat:
    rank: int  # on the node
    ranks: int
    variable: str  # the one that gave the rank


def seat() -> Seat | None:
    """None for a process that no launcher started."""
    for rank_name, size_name in _VARIABLES:
        rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
        # Slurm lists every node, as in "4(x2),3".
        runs = re.findall(r"(\d{1,6})(?:\(x(\d{1,6})\))?", size)
        sizes = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
        node = os.environ.get("SLURM_NODEID", "")
        if re.fullmatch(r"\d{1,6}", rank) and sizes:
            number = min(int(node), len(sizes) - 1) if node.isdecimal() else 0
            return Seat(int(rank), max(sizes[number], 1), rank_name)
    return None


def _cores_of_launcher(variable: str) -> int:
    """All that it had to hand out. It is the nearest ancestor that was given no rank itself."""
    process = os.getppid()
    try:
        while f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{process}/environ").read_bytes():
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:
        pass  # it is a daemon of root's, or outside this container
    try:
        return cgroups.within_quota(len(os.sched_getaffinity(process)), process)
    except OSError:
        return 0


def take_part() -> None:
    if not (found := seat()):
        return
    _core.set_node_rank(found.rank)
    aborting.install()
    if not os.environ.get("OMP_NUM_THREADS", "").strip():
        # A rank that is bound to cores of its own keeps them all. Several may share a socket.
        cores = max(_cores_of_launcher(found.variable), settings.threads)
        _core.set_threads(max(1, min(settings.threads, cores // found.ranks)))
