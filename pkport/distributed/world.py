"""MPI itself, and the communicators that pkport talks on."""

from __future__ import annotations

import functools
import itertools
import os
import pickle
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from pkport.config import node_rank
from pkport.distributed import call_log
from pkport.distributed.call_log import first_different
from pkport.runtime import launcher, profiling

T = TypeVar("T")

_SPIN = 5e-6  # seconds; a message that is on its way arrives sooner than a yield returns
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
        launcher.abort_on_failure()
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
    """Poll, since MPI's own wait ignores Ctrl-C and may starve a rank on the same CPU core."""
    is_done, start = requests[0].Testall, perf_counter()
    while not is_done(requests, statuses):
        if (waited := perf_counter() - start) > _SPIN:
            os.sched_yield()
        if waited > _PATIENCE:
            call_log.check()
    if profiling.active:
        profiling.count_wait("wait for ranks", start)


class Channel:
    """A copy of a user's communicator, so that pkport's messages never meet the user's."""

    def __init__(self, user_comm: Any) -> None:
        self.comm = user_comm.Dup()
        self.rank: int = user_comm.rank
        self.size: int = user_comm.size
        # Each View has a tag for its ghosts. Tag 0 is for gather and scatter.
        self.tags = (1 + k % _LAST_TAG for k in itertools.count())
        self.calls = call_log.CallLog(self.comm, mpi(), wait)

    def free(self) -> None:
        self.calls.is_freed = True
        call_log.close([self.calls])
        self.comm.free()

    def allgather(self, value: Any) -> list[Any]:
        """Every rank's `value`. Unlike mpi4py's own method, this waits with `wait`."""
        mine, sizes = pickle.dumps(value), np.empty(self.size, np.int64)
        wait([self.comm.Iallgather(np.array([len(mine)]), sizes)])
        joined = np.empty(sizes.sum(), np.uint8)
        wait([self.comm.Iallgatherv((mine, mpi().BYTE), (joined, sizes.tolist(), mpi().BYTE))])
        return [pickle.loads(part.tobytes()) for part in np.split(joined, sizes.cumsum()[:-1])]

    def agree(self, what: str, check: Callable[[], T]) -> T:
        """Return `check()`. All ranks raise unless it succeeds with the same result on each."""
        self.calls.add(call_log.hash_of(what))
        outcome: T | Exception
        try:
            outcome = check()
        except (TypeError, ValueError) as error:
            outcome = error
        everyone, digests = zip(*self.allgather((outcome, self.calls.digest)), strict=True)
        self.calls.require_same(digests)
        self.raise_first_error(everyone, outcome)
        if other := first_different(everyone):
            raise ValueError(
                f"{what} needs the same arguments on every rank, but rank 0 has "
                f"{everyone[0]} and rank {other} has {everyone[other]}"
            )
        assert not isinstance(outcome, Exception)
        return outcome

    def raise_first_error(self, outcomes: Sequence[Any], mine: Any) -> None:
        """`outcomes` has a copy of each rank's. This rank's own error keeps its traceback."""
        for number, outcome in enumerate(outcomes):
            if isinstance(outcome, Exception):
                outcome.add_note(f"This comes from rank {number}.")
                raise mine if number == self.rank else outcome


@functools.cache
def _key() -> int:
    return int(mpi().Comm.Create_keyval(delete_fn=lambda _, __, channel: channel.free()))


def channel_of(comm: Any = None) -> Channel:
    """The first call for a communicator is collective. Freeing it also frees its channel."""
    comm = mpi().COMM_WORLD if comm is None else comm
    if not (isinstance(comm, mpi().Intracomm) and comm):
        raise TypeError(f"comm must be an mpi4py Intracomm that this rank is in, not {comm!r}")
    channel: Channel | None = comm.Get_attr(_key())
    if channel is None:
        comm.Set_attr(_key(), channel := Channel(comm))
    return channel
