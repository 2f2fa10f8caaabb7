"""Settings from the environment, read once at import."""

from __future__ import annotations

import os
import re
import shlex
import sys
import time
from pathlib import Path
from typing import NamedTuple, NoReturn

import platformdirs

from pkport import _core, cgroups

# A little before the first of pkport's files was read.
IMPORTED_AT = time.time() - 1
MOST_THREADS = 1024
# Slurm's come last, since mpiexec may itself run under srun.
_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)


class NodeRank(NamedTuple):
    rank: int  # on the node
    ranks: int
    variable: str  # the environment variable that gave the rank


def node_rank() -> NodeRank | None:
    """This process's place on its node, if mpiexec or srun started it."""
    for rank_name, size_name in _RANK_VARIABLES:
        rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
        # Slurm lists every node, as in "4(x2),3".
        runs = re.findall(r"(\d{1,6})(?:\(x(\d{1,6})\))?", size)
        sizes = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
        node = os.environ.get("SLURM_NODEID", "")
        if re.fullmatch(r"\d{1,6}", rank) and sizes:
            number = min(int(node), len(sizes) - 1) if node.isdecimal() else 0
            return NodeRank(int(rank), max(sizes[number], 1), rank_name)
    return None


def refuse(problem: str) -> NoReturn:
    """Report a bad setting.

    Python imports the package before any of the `pkport` command's own code could catch this.
    """
    # What stands before the program's arguments: a script, or the module of `python -m`.
    program = "".join(sys.orig_argv[-len(sys.argv) :][:1])
    if Path(program).name in ("pkport", "-mpkport"):
        sys.exit(f"pkport: error: {problem}")
    raise ValueError(problem) from None


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _count(name: str, text: str, least: int, most: int) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        refuse(f"{name} must be a whole number from {least} to {most}, not {text!r}")
    return int(text)


def _megabytes(name: str, default: int, least: int) -> int:
    return _count(name, _text(name) or str(default), least, 2**30) * 2**20


def _switch(name: str) -> bool | None:
    return bool(_count(name, text, 0, 1)) if (text := _text(name)) else None


def _choice(name: str, *choices: str) -> str:
    if (text := _text(name).lower()) and text not in choices:
        refuse(f"{name} must be {' or '.join(choices)}, not {_text(name)!r}")
    return text


def _threads() -> int:
    # The later entries of a list such as "4,2" are for nested regions, which pkport has none of.
    if text := _text("OMP_NUM_THREADS").partition(",")[0].strip():
        return _count("OMP_NUM_THREADS", text, 1, MOST_THREADS)
    return min(cgroups.within_quota(_core.usable_cores()), MOST_THREADS)


def _compiler() -> tuple[str, ...]:
    name = "PKPORT_CXX" if _text("PKPORT_CXX") else "CXX"
    text = _text(name)
    try:
        return (text,) if os.path.isfile(text) else tuple(shlex.split(text))
    except ValueError as error:
        refuse(f"{name} must be a path or a command, not {text!r}: {error}")


def _folder(name: str, default: str) -> Path:
    text = _text(name) or default
    try:
        return Path(text).expanduser().absolute()
    except RuntimeError:
        refuse(f"{name} is {text!r}, and there is no such home folder")


class Settings(NamedTuple):
    space: str = _text("PKPORT_SPACE") or "OpenMP"
    threads: int = _threads()
    compiler: tuple[str, ...] = _compiler()  # its command; empty if the user names none
    cpu: str = _text("PKPORT_CPU") or "native"
    cache_dir: Path = _folder("PKPORT_CACHE_DIR", platformdirs.user_cache_dir("pkport"))
    cache_bytes: int = _megabytes("PKPORT_CACHE_MB", 256, least=1)
    pool_bytes: int = _megabytes("PKPORT_POOL_MB", 512, least=0)
    always_compile: bool = bool(_switch("PKPORT_ALWAYS_COMPILE"))
    data_dir: Path = _folder("PKPORT_DATA_DIR", platformdirs.user_data_dir("pkport"))
    cuda_aware_mpi: bool | None = _switch("PKPORT_CUDA_AWARE_MPI")
    opencl_devices: str = _text("PKPORT_OPENCL_DEVICES")
    opencl_schedules: str = _choice("PKPORT_OPENCL_SCHEDULES", "cpu", "gpu")


settings = Settings()
