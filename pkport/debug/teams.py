"""A team, its members and their scratch memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport.debug.memory import RaceDetector, ScratchArray, Site
from pkport.debug.races import Actor, Strand
from pkport.debug.team_scheduler import TeamScheduler
from pkport.errors import KernelTypeError, Position, TranslationError
from pkport.ir.hierarchy import ScratchView
from pkport.ir.messages import fault
from pkport.ir.nodes import Level


class DebugTeam:
    def __init__(
        self,
        league_rank: int,
        league_size: int,
        shape: Sequence[int],
        detector: RaceDetector,
        body: Callable[[DebugMember], None],
    ) -> None:
        """`shape` is a TeamPolicy's: the size, the vector length, then each amount of scratch."""
        self.league_rank, self.league_size, self.detector = league_rank, league_size, detector
        self.size, self.reserved = shape[0] or 1, shape[2:]
        self.scheduler = TeamScheduler(self.size, lambda rank: body(DebugMember(self, rank)))
        self.memory: dict[tuple[int, int | None], NDArray[np.uint8]] = {}  # by level and owner
        self.totals: dict[tuple[int, Position], Any] = {}  # of the nested reduction under way

    def run(self) -> None:
        self.detector.forget_scratch()
        self.scheduler.run()


@dataclass(frozen=True)
class ScratchPool:
    member: DebugMember
    level: int
    is_private: bool


class DebugMember:
    """The TeamMember of Debug. Constructing one makes it the running strand."""

    def __init__(self, team: DebugTeam, rank: int) -> None:
        self.team, self.rank = team, rank
        self.strand = team.detector.strand = Strand(Actor((team.league_rank,), rank))
        self.levels: list[Level] = []  # of the open nested launches
        self.launches = 0
        self.used: dict[ScratchPool, int] = {}

    def __repr__(self) -> str:
        return f"<thread {self.rank} of {self.team.size} in team {self.team.league_rank}>"

    def league_rank(self) -> int:
        return self.team.league_rank

    def league_size(self) -> int:
        return self.team.league_size

    def team_rank(self) -> int:
        return self.rank

    def team_size(self) -> int:
        return self.team.size

    def team_barrier(self, site: Site) -> None:
        if self.levels:
            raise TranslationError.at(
                site.position,
                "only some of the team's threads would reach a barrier inside a nested launch",
                "Move it after the launch.",
            )
        self.team.scheduler.meet(self.rank, site.position)
        self.team.detector.strand = self.strand
        self.strand.actor = self.strand.actor._replace(barriers=self.strand.actor.barriers + 1)

    def team_scratch(self, level: int) -> ScratchPool:
        return ScratchPool(self, operator.index(level), False)

    def team_shmem(self) -> ScratchPool:
        return self.team_scratch(0)

    def thread_scratch(self, level: int) -> ScratchPool:
        return ScratchPool(self, operator.index(level), True)


def scratch_view(kind: ScratchView, site: Site, pool: Any = None, /, *extents: Any) -> Any:
    """A scratch View over the next free bytes of `pool`."""
    where = site.position
    if not isinstance(pool, ScratchPool) or len(extents) not in (0, kind.rank):
        raise KernelTypeError.at(
            where,
            f"ScratchView{kind.rank}D takes scratch memory and {kind.rank} extent(s)",
            "Write pk.ScratchView1D(team.team_scratch(0), n).",
        )
    member, level, team = pool.member, pool.level, pool.member.team
    if level not in (0, 1):
        raise TranslationError.at(where, "a scratch level is 0 or 1", "Write it as a literal.")
    if member.levels:
        raise TranslationError.at(
            where, "scratch cannot be taken inside a nested launch", "Take it before the launch."
        )
    if kind.element is None and isinstance(site.expected, ScratchView):
        kind = kind[site.expected.element]
    shape, size = list(map(operator.index, extents)) or [0] * kind.rank, kind.dtype.itemsize
    if min(shape) < 0:
        problem = f"a scratch View cannot have the negative extent {min(shape)}"
        fault(ValueError, problem).deliver((), where)
    start = -(-member.used.get(pool, 0) // size) * size
    end, reserved = start + math.prod(shape) * size, team.reserved[2 * level + pool.is_private]
    if end > reserved:
        whose = "PerThread" if pool.is_private else "PerTeam"
        problem = (
            f"scratch level {level} needs {end} bytes here, and {reserved} are reserved; "
            f"ask for more with policy.set_scratch_size({level}, pk.{whose}(bytes))"
        )
        fault(MemoryError, problem).deliver((), where)
    member.used[pool] = end
    key = level, member.rank if pool.is_private else None
    if key not in team.memory:
        team.memory[key] = np.zeros(reserved, np.uint8)
    return team.memory[key][start:end].view(kind.dtype.dtype).reshape(shape).view(ScratchArray)
