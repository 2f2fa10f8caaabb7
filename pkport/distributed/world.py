"""MPI itself, and the communicators that pkport talks on."""

from __future__ import annotations

import functools
import itertools
import os
import pickle
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from pkport.config import node_rank
from pkport.distributed import call_log
from pkport.runtime import aborting, profiling

T = TypeVar("T")

_PATIENCE = 0.5  # seconds
_LAST_TAG = 32767  # the greatest that the standard promises
_REBUILD = (
    "build mpi4py for it with `pip install --force-reinstall --no-cache-dir --no-binary mpi4py "
    "mpi4py`"
)


@functools.cache
def mpi() -> Any:
    """mpi4py's `MPI` module, started."""
    try:
        from mpi4py import MPI
    except ModuleNotFoundError as error:
        raise ImportError('pkport.distributed needs mpi4py: `pip install "pkport[mpi]"`') from error
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"mpi4py cannot load an MPI library ({str(error).splitlines()[-1]}). If there is "
            "none, install one, as with `apt install mpich libmpich-dev`. mpi4py's wheel does not "
            f"find every MPI, and not the MPICH of Debian or Ubuntu: {_REBUILD}."
        ) from error
    if (seat := node_rank()) and seat.ranks > MPI.COMM_WORLD.size:
        raise RuntimeError(
            f"the launcher started {seat.ranks} ranks on this node, and mpi4py's "
            f"{MPI.get_vendor()[0]} sees {MPI.COMM_WORLD.size} in all, so each would do the whole "
            f"job. Use that MPI's own mpiexec, or keep the launcher's MPI and {_REBUILD}."
        )
    if MPI.COMM_WORLD.size > 1:
        aborting.install()
    return MPI


def rank() -> int:
    """This process's number in `MPI.COMM_WORLD`.

    >>> 0 <= dist.rank() < dist.size()
    True
    """
    return int(mpi().COMM_WORLD.rank)


def size() -> int:
    """The number of processes in `MPI.COMM_WORLD`; 1 without mpiexec.

    >>> dist.size() >= 1
    True
    """
    return int(mpi().COMM_WORLD.size)


def wait(requests: list[Any], statuses: list[Any] | None = None) -> None:
    """MPI's own wait is deaf to Ctrl-C, and may keep the core from the rank that it waits for."""
    is_done, start = requests[0].Testall, perf_counter()
    while not is_done(requests, statuses):
        os.sched_yield()
        if perf_counter() - start > _PATIENCE:
            call_log.check()
    if profiling.active:
        profiling.count_wait("wait for ranks", start)


class Channel:
    """A copy of a user's communicator, so that pkport's messages never meet the user's."""

    def __init__(self, users: Any) -> None:
        self.comm = users.Dup()
        self.rank: int = users.rank
        self.size: int = users.size
        # Each View has its own for its ghosts. Tag 0 is for gather and scatter.
        self.tags = (1 + k % _LAST_TAG for k in itertools.count())
        self.calls = call_log.CallLog(self.comm, mpi(), wait)

    def free(self) -> None:
        call_log.close([self.calls])
        self.comm.free()

    def everyones(self, value: Any) -> list[Any]:
        """Each rank's, with the waiting done by `wait`."""
        mine, sizes = pickle.dumps(value), np.empty(self.size, np.int64)
        wait([self.comm.Iallgather(np.array([len(mine)]), sizes)])
        joined = np.empty(sizes.sum(), np.uint8)
        wait([self.comm.Iallgatherv((mine, mpi().BYTE), (joined, sizes.tolist(), mpi().BYTE))])
        return [pickle.loads(each.tobytes()) for each in np.split(joined, sizes.cumsum()[:-1])]

    def agreed(self, what: str, check: Callable[[], T]) -> T:
        """`check()`, which must succeed and give the same on all ranks, or else they all raise."""
        self.calls.add(call_log.hash_of(what))
        found: T | Exception
        try:
            found = check()
        except (TypeError, ValueError) as error:
            found = error
        everyone, digests = zip(*self.everyones((found, self.calls.digest)), strict=True)
        self.calls.require_same(digests)
        for number, each in enumerate(everyone):
            if isinstance(each, Exception):
                raise self.from_rank(number, found if number == self.rank else each)
        for number, each in enumerate(everyone):
            if each != everyone[0]:
                raise ValueError(
                    f"{what} needs the same arguments on every rank, but rank 0 has "
                    f"{everyone[0]} and rank {number} has {each}"
                )
        assert not isinstance(found, Exception)
        return found

    def from_rank(self, number: int, error: Any) -> Exception:
        if number != self.rank:
            error.add_note(f"This comes from rank {number}.")
        assert isinstance(error, Exception)
        return error


@functools.cache
def _key() -> int:
    return int(mpi().Comm.Create_keyval(delete_fn=lambda _, __, channel: channel.free()))


def channel_of(comm: Any = None) -> Channel:
    """The first call for a communicator is collective. Freeing that frees its channel."""
    comm = mpi().COMM_WORLD if comm is None else comm
    if not (isinstance(comm, mpi().Intracomm) and comm):
        raise TypeError(f"comm must be an mpi4py Intracomm that this rank is in, not {comm!r}")
    channel: Channel | None = comm.Get_attr(_key())
    if channel is None:
        comm.Set_attr(_key(), channel := Channel(comm))
    return channel
