"""The names of hierarchical parallelism. In a kernel, the translator gives them their meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from pkport import dtypes
from pkport.dtypes import DType

SCRATCH_ALIGNMENT = 16
LARGEST_TEAM = 1024

# What the translator and the Debug space both refuse: each is a problem and its remedy.
BAD_NESTED_LAUNCH = (
    "inside a workunit, a launch takes a nested range and a function",
    "Launch with a TeamPolicy and use pk.TeamThreadRange(team, n), or write a for loop.",
)
BAD_NESTING = (
    "only a ThreadVectorRange can be nested in another range, and only in a thread range",
    "Write a for loop.",
)
BARRIER_IN_LAUNCH = (
    "only some of the team's threads would reach a barrier inside a nested launch",
    "Move it after the launch.",
)
SINGLE_IN_LAUNCH = (
    "this single would run once for each index of the nested launch around it",
    "Move it out of that launch.",
)
SCRATCH_IN_LAUNCH = "scratch cannot be taken inside a nested launch", "Take it before the launch."


class TeamMember(Protocol):
    """The first parameter of a workunit under a TeamPolicy: one thread of one team."""

    def league_rank(self) -> int:
        """Which team this is, from 0."""

    def league_size(self) -> int:
        """The number of teams."""

    def team_rank(self) -> int:
        """Which of its team's threads this is, from 0."""

    def team_size(self) -> int:
        """The number of threads in a team."""

    def team_barrier(self) -> None:
        """Wait for the team's other threads."""

    def team_scratch(self, level: int) -> Any:
        """The team's scratch memory at level 0 or 1, for a ScratchView."""

    def thread_scratch(self, level: int) -> Any:
        """This thread's own scratch memory at level 0 or 1, for a ScratchView."""


class NestedRange:
    def __init__(self, team: TeamMember, *bounds: int) -> None:
        self.team = team
        self.bounds = bounds


class TeamThreadRange(NestedRange):
    """`TeamThreadRange(team, [begin,] end)`: indexes spread over the team's threads."""


class ThreadVectorRange(NestedRange):
    """`ThreadVectorRange(team, [begin,] end)`: indexes spread over one thread's vector lanes."""


class TeamThreadMDRange(NestedRange):
    """`TeamThreadMDRange(team, n0, n1, ...)`: a box spread over the team's threads."""


@dataclass(frozen=True)
class PerTeam:
    """For `set_scratch_size`, bytes that a team shares. For `single`, the team."""

    value: Any


@dataclass(frozen=True)
class PerThread:
    """For `set_scratch_size`, bytes that each thread has. For `single`, the team."""

    value: Any


def _only_in_kernels(name: str) -> NoReturn:
    raise TypeError(f"{name} works only inside a workunit that is being launched")


def single(who: PerTeam | PerThread, function: Callable[[], Any], /) -> None:
    """Run `function` once for the team, or once for the thread. It implies no barrier."""
    _only_in_kernels("pk.single")


@dataclass(frozen=True)
class ScratchView:
    """`pk.ScratchView2D[T](team.team_scratch(0), rows, columns)`: uninitialised, in C's order.

    >>> pk.ScratchView1D[pk.float32].shmem_size(6)
    32
    """

    rank: int
    element: Any = None

    def __getitem__(self, element: Any) -> ScratchView:
        return ScratchView(self.rank, element)

    def __call__(self, memory: Any, /, *extents: int) -> Any:
        _only_in_kernels("a ScratchView")

    @property
    def dtype(self) -> DType:
        return dtypes.of_elements(self.element)

    def shmem_size(self, *extents: int) -> int:
        """The bytes to reserve for it."""
        if len(extents) != self.rank or any(extent < 0 for extent in extents):
            raise ValueError(f"shmem_size takes {self.rank} extent(s), none negative: {extents}")
        size = math.prod(map(int, extents)) * self.dtype.itemsize
        return -(-size // SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
