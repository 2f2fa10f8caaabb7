"""Finds ranks that have not made the same calls, as after `if rank == 0: u.gather()`.

Each rank counts the calls in which it waits for others, and sums hashes of its launches' ranges.
The sums travel with messages that go to all ranks anyway. As it ends, a rank tells the next both.
"""

from __future__ import annotations

import atexit
import functools
import os
import time
import zlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from pkport.runtime import aborting

TAG = 32767  # the greatest that the standard promises

_open: list[Steps] = []


def hash_of(bounds: tuple[int, ...]) -> int:
    return zlib.crc32(repr(bounds).encode())


class Steps:
    def __init__(self, comm: Any, mpi: Any) -> None:
        self.count = 0
        self.ranges = 0  # since the ranks last compared them
        self._comm, self._before = comm, (comm.rank - 1) % comm.size
        self._theirs = np.zeros(2, np.int64)
        self._arrival = comm.Irecv(self._theirs, self._before, TAG)
        _open.append(self)
        _end_with(mpi)

    def forget(self) -> None:
        if self in _open:
            _open.remove(self)
            if not self._arrival.Test():
                self._arrival.Cancel()
                self._arrival.Wait()

    def check(self) -> None:
        if self._arrival.Test() and self._theirs[0] < self.count:
            raise RuntimeError(
                f"rank {self._before} has ended after {self._theirs[0]} distributed call(s), and "
                f"rank {self._comm.rank} has begun {self.count}. Every rank must make each View, "
                "launch, gather, scatter and exchange, so none may be under `if rank == 0:`."
            )

    def require_same(self, ranges: Sequence[int]) -> None:
        """`ranges` has each rank's."""
        self.ranges = 0
        if ranges.count(ranges[0]) < len(ranges):
            _refuse_ranges(0, next(k for k, each in enumerate(ranges) if each != ranges[0]))

    def send(self) -> list[Any]:
        after = (self._comm.rank + 1) % self._comm.size
        mine = np.array([self.count, self.ranges % 2**63], np.int64)
        return [self._arrival, self._comm.Isend(mine, after, TAG)]

    def check_end(self) -> None:
        # A launch that waited for nobody may still have left a later rank waiting.
        self.check()
        if self._theirs[0] == self.count and self._theirs[1] != self.ranges % 2**63:
            _refuse_ranges(self._before, self._comm.rank)


def _refuse_ranges(one: int, other: int) -> NoReturn:
    raise RuntimeError(
        f"ranks {one} and {other} have not made the same distributed launches over the same "
        "ranges, so items may have been left out. Every rank must make each launch, over the "
        "whole global range. For a rank's own arrays, use pk.parallel_for or pk.parallel_reduce."
    )


def check() -> None:
    for each in _open:
        each.check()


@functools.cache
def _end_with(mpi: Any) -> None:
    process = os.getpid()

    def end(*_: object) -> None:
        if aborting.failure() or os.getpid() != process or not _open:
            return
        requests = [request for each in _open for request in each.send()]
        while not mpi.Request.Testall(requests):
            time.sleep(0.001)
        try:
            for each in _open:
                each.check_end()
        except RuntimeError as error:
            os.write(2, f"RuntimeError: {error}\n".encode())
            mpi.COMM_WORLD.Abort(1)
        _open.clear()

    atexit.register(end)
    # A program may call MPI.Finalize itself, which begins by deleting this.
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=end), None)
