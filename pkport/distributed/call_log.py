"""Finds ranks that have not made the same calls, as after `if rank == 0: u.gather()`.

Each rank keeps a digest of its calls: launches, exchanges and the like. Digests travel with
messages that go to all ranks anyway. A rank that has waited long, or ends, also tells the ranks on
both sides where it is. So if any two differ, some rank hears of it, and no call costs a message.
"""

from __future__ import annotations

import atexit
import collections
import functools
import math
import os
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pkport.runtime import launcher

_REMEMBERED = 256  # calls
_LAST_WAIT = 0.2  # seconds

_open: list[CallLog] = []
taken = 0  # the calls that this process has begun, on any communicator


def first_different(values: Sequence[Any]) -> int:
    """The first rank whose value is not that of rank 0, or 0 if all are the same."""
    if values.count(values[0]) == len(values):
        return 0
    return next(k for k, value in enumerate(values) if value != values[0])


def hash_of(value: object) -> int:
    return zlib.crc32(repr(value).encode())


_REFUSED = hash_of("refused")


class _Notice(NamedTuple):
    calls: int
    digest: int
    is_last: bool


class CallLog:
    def __init__(self, comm: Any, mpi: Any, wait: Callable[[list[Any]], None]) -> None:
        self.count = self.digest = 0
        self._digests = collections.deque([0], _REMEMBERED)
        self.is_freed = False  # the user has freed the communicator
        self._was_refused = False
        self._problem = ""  # once ranks are out of step, they stay so
        self._comm, self._mpi, self._wait = comm.Dup(), mpi, wait
        self._rank, size = comm.rank, comm.size
        self._sides = {(self._rank - 1) % size, (self._rank + 1) % size} - {self._rank}
        self._heard: dict[int, _Notice] = {}
        self._told: _Notice | None = None
        self._sends: list[Any] = []
        _open.append(self)
        _end_with(mpi)

    def add(self, label: int) -> None:
        """Log a call, before it sends anything."""
        global taken
        if self._was_refused and label != _REFUSED:
            self._confirm_refusal()
        if self._problem or self.is_freed:
            raise RuntimeError(self._problem or "this View's communicator has been freed")
        taken += 1
        self.count += 1
        self.digest = hash((self.digest, label))
        self._digests.append(self.digest)
        if not self.count % _REMEMBERED:
            self._listen()  # so that notices do not pile up

    def add_refused(self) -> None:
        """Log a launch that raised before it began. The program may go on if all ranks did."""
        if not (self._problem or self.is_freed):
            self.add(_REFUSED)
            self._was_refused = True

    def _confirm_refusal(self) -> None:
        """Check that all ranks refused a launch, or they would mistake this one's next messages."""
        digests = np.empty(self._comm.size, np.int64)
        self._wait([self._comm.Iallgather(np.array([self.digest]), digests)])
        self.require_same(digests.tolist())
        self._was_refused = False

    def require_same(self, digests: Sequence[int]) -> None:
        """Raise unless all ranks have the same digest."""
        if other := first_different(digests):
            self._problem = _difference(0, other)
            raise RuntimeError(self._problem)

    def tell(self, *, is_last: bool) -> None:
        notice = _Notice(self.count, self.digest, is_last)
        if notice != self._told and not self.has_ended:
            self._told = notice
            self._sends = [send for send in self._sends if not send.Test()]
            self._sends += (self._comm.isend(notice, other) for other in self._sides)

    def _listen(self) -> None:
        for other in self._sides:
            while message := self._comm.improbe(other):
                self._heard[other] = message.recv()

    def problem(self) -> str:
        self._listen()
        for other, heard in self._heard.items():
            age = self.count - heard.calls
            if 0 <= age < len(self._digests) and self._digests[-1 - age] != heard.digest:
                self._problem = self._problem or _difference(*sorted((self._rank, other)))
            if heard.is_last and (age > 0 or (age < 0 and self.has_ended)):
                ends = sorted([(heard.calls, other), (self.count, self._rank)])
                self._problem = self._problem or _early_end(*ends[0], *ends[1])
        return self._problem

    @property
    def has_ended(self) -> bool:
        return bool(self._told and self._told.is_last)

    def free_if_over(self) -> None:
        """Free the communicator once the last notices are in; a new one could receive them."""
        if self.has_ended and not self.problem():
            is_heard = sum(notice.is_last for notice in self._heard.values()) == len(self._sides)
            if is_heard and self._mpi.Request.Testall(self._sends):
                _open.remove(self)
                self._comm.free()


def _early_end(count: int, ended: int, other_count: int, other: int) -> str:
    return (
        f"rank {ended} has ended after {count} distributed call(s), and rank {other} has begun "
        f"{other_count}. Every rank must make each View, launch, gather, scatter and exchange, so "
        "none may be under `if rank == 0:`."
    )


def _difference(one: int, other: int) -> str:
    return (
        f"ranks {one} and {other} have not made the same distributed calls. Every rank must make "
        "each launch, over the whole global range and with the same distributed Views, and a "
        "launch whose arguments are refused must be refused on all. For a rank's own arrays, use "
        "pk.parallel_for or pk.parallel_reduce."
    )


def only_open() -> list[CallLog]:
    """The log of the communicator in use, if there is just one."""
    in_use = [log for log in _open if not log.has_ended]
    return in_use if len(in_use) == 1 else []


def close(ended: Sequence[CallLog]) -> None:
    for log in ended:
        log.tell(is_last=True)
    for log in [*_open]:
        log.free_if_over()


def check() -> None:
    for log in _open:
        log.tell(is_last=False)
        if problem := log.problem():
            raise RuntimeError(problem)


@functools.cache
def _end_with(mpi: Any) -> None:
    process = os.getpid()

    def end(*_: object) -> None:
        if launcher.failure() or os.getpid() != process:
            return
        # A rank that is about to abort must not wait for ranks that are waiting for it.
        deadline = time.monotonic() + _LAST_WAIT if launcher.may_abort() else math.inf
        while _open and time.monotonic() < deadline:
            close(_open)
            for log in _open:
                if problem := log.problem():
                    os.write(2, f"RuntimeError: {problem}\n".encode())
                    time.sleep(_LAST_WAIT)  # mpiexec drops output that it has yet to forward
                    mpi.COMM_WORLD.Abort(1)
            time.sleep(0.001)

    atexit.register(end)
    # A program may call MPI.Finalize itself, which begins by deleting this.
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=end), None)
