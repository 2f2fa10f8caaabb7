"""The cores that a process may use: its affinity, and a container's or a batch system's quota."""

from __future__ import annotations

import itertools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def affinity(process: int = 0) -> set[int]:
    """The cores that a process may run on, by default this thread. macOS binds none."""
    if sys.platform == "darwin":
        return set(range(os.cpu_count() or 1))
    return os.sched_getaffinity(process)


def set_affinity(cores: set[int]) -> None:
    if sys.platform != "darwin":
        os.sched_setaffinity(0, cores)


def within_quota(cores: int, process: int | str = "self") -> int:
    """`cores`, or as many as the process's quota keeps busy. More threads would be throttled."""
    return min([cores, *(math.ceil(quota) for quota in _quotas(process))])


def _quotas(process: int | str) -> Iterator[float]:
    """In cores, for each control group above the process that has one."""
    for line in system_text(_ROOT / f"proc/{process}/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. In a container, only the last of the folders may exist.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        relative = Path(group.lstrip("/"))
        # Some kernels list the controllers in another order than their folder's name does.
        mounts = {controllers, controllers and "cpu"}
        for mount, level in itertools.product(mounts, (relative, *relative.parents)):
            folder = _ROOT / "sys/fs/cgroup" / mount / level
            match " ".join(system_text(folder / name) for name in files).split():
                case [quota, period] if quota.isdecimal():
                    yield int(quota) / int(period)


def system_text(path: Path) -> str:
    """The text of a file under /proc or /sys; empty if the system does not provide it."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
