"""Runs a team's members one at a time, each up to its next barrier, in the order of their ranks.

Member 0 runs on the caller's thread. The others get threads of their own only if it reaches a
barrier, since only then do they need a stack that outlasts their turn.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

import numpy as np

from pkport.backends.printer.statements import MISSED_BARRIER
from pkport.errors import Position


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


class TeamScheduler:
    def __init__(self, size: int, member: Callable[[int], None]) -> None:
        self._size, self._member = size, member
        self._threads: dict[int, _MemberThread] = {}

    def run(self) -> None:
        try:
            self._start(0)
            if self._threads:
                self._bring_others_to(None)
            else:
                for rank in range(1, self._size):
                    self._start(rank)
        finally:
            for thread in self._threads.values():
                thread.cancel()

    def _start(self, rank: int) -> None:
        self._member(rank)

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
        for rank in range(1, self._size):
            if rank not in self._threads:
                self._threads[rank] = _MemberThread(functools.partial(self._start, rank))
            reached = self._threads[rank].take_turn()
            if reached != barrier and (missed := barrier or reached):
                MISSED_BARRIER.deliver((), missed.position)
