"""A team, its members and their scratch memory.

The members run one at a time, each up to its next barrier, in the order of their ranks. Member 0
runs on the caller's thread. The others get threads of their own only if it reaches a barrier, since
only then do they need a stack that outlasts their turn.
"""

from __future__ import annotations

import ctypes
import functools
import math
import operator
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pkport.backends.printer.statements import MISSED_BARRIER
from pkport.debug.memory import Actor, RaceDetector, ScratchArray, Site, Strand
from pkport.errors import Position
from pkport.ir.hierarchy import BARRIER_IN_LAUNCH, SCRATCH_IN_LAUNCH, ScratchView
from pkport.ir.messages import NEGATIVE_SCRATCH, scratch_fault
from pkport.ir.nodes import Level
from pkport.parallel.request import Request


class _Cancelled(BaseException):
    """Unwinds a member whose team has failed."""


class _Barrier(NamedTuple):
    """A barrier, and the calls that led to it."""

    position: Position
    calls: tuple[tuple[str, int], ...]


class _MemberThread:
    """A member other than 0, on a thread that runs only when it is given a turn."""

    def __init__(self, run: Callable[[], None]) -> None:
        self.barrier: _Barrier | None = None  # where it waits
        self._error: BaseException | None = None
        self._is_cancelled = self._is_running = False
        self._go, self._done = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = threading.Thread(target=self._main, args=(run,), daemon=True)
        self._thread.start()

    def _main(self, run: Callable[[], None]) -> None:
        try:
            self._wait()
            with np.errstate(all="ignore"):
                run()
        except BaseException as error:
            self._error = error
        self.barrier = None
        self._done.release()

    def _wait(self) -> None:
        self._go.acquire()
        if self._is_cancelled:
            raise _Cancelled

    def pause(self, barrier: _Barrier) -> None:
        if self._is_cancelled:
            raise _Cancelled
        self.barrier = barrier
        self._done.release()
        self._wait()

    def take_turn(self) -> _Barrier | None:
        self._is_running = True
        self._go.release()
        # An untimed wait sleeps through a Ctrl-C that arrives just as it begins.
        while not self._done.acquire(timeout=0.1):
            pass
        self._is_running = False
        if self._error:
            raise self._error
        return self.barrier

    def cancel(self) -> None:
        self._is_cancelled = True
        self._go.release()
        if self._is_running:
            # Ctrl-C reaches only the main thread, and this one may be in an endless loop.
            ident = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_Cancelled))
        self._thread.join(0.5 if self._is_running else None)


class DebugTeam:
    def __init__(
        self, request: Request, league_rank: int, detector: RaceDetector, body: Callable[..., None]
    ) -> None:
        self.league_rank, self.league_size, self.detector = league_rank, request.end[0], detector
        size, _, *self.reserved = request.policy._pkport_team  # bytes of scratch
        self.size: int = size or 1
        self.memory: dict[tuple[int, int | None], NDArray[np.uint8]] = {}  # by level and owner
        self.totals: dict[tuple[int, Position], Any] = {}  # of the nested reduction under way
        self._body, self._threads = body, dict[int, _MemberThread]()

    def run(self) -> None:
        self.detector.forget_scratch()
        try:
            self._start(0)
            if self._threads:
                self._bring_others_to(None)
            else:
                for rank in range(1, self.size):
                    self._start(rank)
        finally:
            for thread in self._threads.values():
                thread.cancel()

    def _start(self, rank: int) -> None:
        self._body(DebugMember(self, rank))

    def meet(self, rank: int, position: Position) -> None:
        """Returns when every member has come to this same barrier."""
        barrier = _Barrier(position, self._calls())
        if not rank:
            self._bring_others_to(barrier)
        elif rank in self._threads:
            self._threads[rank].pause(barrier)
        else:
            MISSED_BARRIER.deliver((), position)

    def _calls(self) -> tuple[tuple[str, int], ...]:
        calls = []
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code is not self._start.__code__:
            calls.append((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return tuple(calls)

    def _bring_others_to(self, barrier: _Barrier | None) -> None:
        for rank in range(1, self.size):
            if rank not in self._threads:
                self._threads[rank] = _MemberThread(functools.partial(self._start, rank))
            reached = self._threads[rank].take_turn()
            if reached != barrier and (missed := barrier or reached):
                MISSED_BARRIER.deliver((), missed.position)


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
            site.refuse(*BARRIER_IN_LAUNCH)
        self.team.meet(self.rank, site.position)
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
    if not isinstance(pool, ScratchPool) or len(extents) not in (0, kind.rank):
        site.wrong_type(
            f"ScratchView{kind.rank}D takes scratch memory and {kind.rank} extent(s)",
            "Write pk.ScratchView1D(team.team_scratch(0), n).",
        )
    member, level, team = pool.member, pool.level, pool.member.team
    if level not in (0, 1):
        site.refuse("a scratch level is 0 or 1", "Write it as a literal.")
    if member.levels:
        site.refuse(*SCRATCH_IN_LAUNCH)
    if kind.element is None and isinstance(site.expected, ScratchView):
        kind = kind[site.expected.element]
    shape, size = list(map(operator.index, extents)) or [0] * kind.rank, kind.dtype.itemsize
    if min(shape) < 0:
        NEGATIVE_SCRATCH.deliver([min(shape)], site.position)
    start = -(-member.used.get(pool, 0) // size) * size
    end, reserved = start + math.prod(shape) * size, team.reserved[2 * level + pool.is_private]
    if end > reserved:
        scratch_fault(level, pool.is_private).deliver([end, reserved], site.position)
    member.used[pool] = end
    key = level, member.rank if pool.is_private else None
    if key not in team.memory:
        team.memory[key] = np.zeros(reserved, np.uint8)
    return team.memory[key][start:end].view(kind.dtype.dtype).reshape(shape).view(ScratchArray)
