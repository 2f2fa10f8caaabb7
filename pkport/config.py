"""Settings from the environment, read once at import."""

from __future__ import annotations

import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import platformdirs

from pkport import _core, cgroups

MOST_THREADS = 1024
# Slurm's come last, since mpiexec may itself run under srun.
_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)


@dataclass(frozen=True)
class Settings:
    space: str
    threads: int
    compiler: tuple[str, ...]  # its command; empty if the user names none
    cpu: str
    cache_dir: Path
    cache_bytes: int
    pool_bytes: int
    always_compile: bool
    data_dir: Path
    cuda_aware_mpi: bool | None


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


def _count(name: str, text: str, most: int, least: int = 1) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        refuse(f"{name} must be a whole number from {least} to {most}, not {text!r}")
    return int(text)


def _threads() -> int:
    # The later entries of a list such as "4,2" are for nested regions, which pkport has none of.
    if text := _text("OMP_NUM_THREADS").partition(",")[0].strip():
        return _count("OMP_NUM_THREADS", text, MOST_THREADS)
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


def _read() -> Settings:
    aware = _text("PKPORT_CUDA_AWARE_MPI")
    return Settings(
        space=_text("PKPORT_SPACE") or "OpenMP",
        threads=_threads(),
        compiler=_compiler(),
        cpu=_text("PKPORT_CPU") or "native",
        cache_dir=_folder("PKPORT_CACHE_DIR", platformdirs.user_cache_dir("pkport")),
        cache_bytes=_count("PKPORT_CACHE_MB", _text("PKPORT_CACHE_MB") or "256", 2**30) * 2**20,
        pool_bytes=_count("PKPORT_POOL_MB", _text("PKPORT_POOL_MB") or "512", 2**30, 0) * 2**20,
        always_compile=bool(
            _count("PKPORT_ALWAYS_COMPILE", _text("PKPORT_ALWAYS_COMPILE") or "0", 1, 0)
        ),
        data_dir=_folder("PKPORT_DATA_DIR", platformdirs.user_data_dir("pkport")),
        cuda_aware_mpi=bool(_count("PKPORT_CUDA_AWARE_MPI", aware, 1, 0)) if aware else None,
    )


settings = _read()
