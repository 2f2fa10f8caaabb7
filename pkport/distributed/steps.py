"""Finds a rank that has ended while others still count on it, as after `if rank == 0: u.gather()`.

Each rank counts the calls that all must make. As it ends, it tells the next rank how many it made.
"""

from __future__ import annotations

import atexit
import functools
import os
import time
from typing import Any

import numpy as np

from pkport.runtime import aborting

TAG = 32767  # the greatest that the standard promises

_open: list[Steps] = []


class Steps:
    def __init__(self, comm: Any, mpi: Any) -> None:
        self.count = 0
        self._comm, self._before = comm, (comm.rank - 1) % comm.size
        self._theirs = np.zeros(1, np.int64)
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

    def send(self) -> list[Any]:
        after = (self._comm.rank + 1) % self._comm.size
        return [self._arrival, self._comm.Isend(np.array([self.count], np.int64), after, TAG)]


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
            check()  # a launch that waited for nobody may still have left a later rank waiting
        except RuntimeError as error:
            os.write(2, f"RuntimeError: {error}\n".encode())
            mpi.COMM_WORLD.Abort(1)
        _open.clear()

    atexit.register(end)
    # A program may call MPI.Finalize itself, which begins by deleting this.
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=end), None)
