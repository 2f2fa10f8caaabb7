"""A profile's timeline, in the Trace Event Format's JSON, which Perfetto opens."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import json
import math
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter

from pkport.runtime.profiles import printable

MOST_EVENTS = 2_000_000  # about 250 MB. A browser cannot hold a trace of gigabytes

_HEAD = b'{"otherData":{"source":"pkport"},"displayTimeUnit":"ns","traceEvents":[\n'
_TAIL = b"\n]}\n"
_BATCH = 2000
_BATCH_SECONDS = 0.5
# What Open MPI, MPICH and its kin, PMIx and PALS tell a process before it has started MPI.
_RANKS = "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID"


def rank() -> int | None:
    # Slurm numbers a batch script and an interactive shell too, which are no ranks.
    is_step = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    values = (os.environ.get(name, "") for name in (*_RANKS, *["SLURM_PROCID"] * is_step))
    return next((int(value) for value in values if value.isdecimal()), None)


def _tagged(path: Path, tag: str) -> Path:
    return path.with_name(f"{path.stem}.{tag}{path.suffix}")


def destination(requested: str | os.PathLike[str]) -> Path:
    """This rank's file. Raises OSError if it cannot be written, or holds anything but a trace."""
    path = Path(requested).absolute()
    if path.is_dir():
        raise IsADirectoryError(f"a trace is a file, and {path} is a folder")
    if (number := rank()) is not None:
        path = _tagged(path, f"rank{number}")
    _require_free(path)
    return path


def _require_free(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} for the trace")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise PermissionError(f"the trace cannot be written to {path}; name another file")
    if path.exists() and not (path.is_file() and _is_trace(path)):
        raise FileExistsError(f"{path} is not a trace of pkport's, so it stays; name another file")


def _is_trace(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HEAD)) in (b"", _HEAD)


def _claim(path: Path) -> int | None:
    """Open, lock and empty the file; None if another profile is writing it."""
    handle = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno == errno.EWOULDBLOCK:  # and not a file system with no locks
            os.close(handle)
            return None
    os.ftruncate(handle, 0)
    return handle


@functools.lru_cache(maxsize=1024)
def _quoted(text: str) -> str:
    # JSON has a spelling for half a surrogate pair, but UTF-8 has none.
    return json.dumps(text.encode(errors="backslashreplace").decode())


class Timeline:
    """A trace file. It is written in batches, and is valid after each, in case of a kill.

    It is not thread-safe: the caller holds a lock.
    """

    def __init__(self, requested: str | os.PathLike[str], most_events: int = MOST_EVENTS) -> None:
        self.path = destination(requested)
        self._pid = os.getpid()
        while (handle := _claim(self.path)) is None:
            _require_free(path := _tagged(self.path, str(self._pid)))
            self.path = path
        self._handle: int | None = handle
        self.events = self.left_out = 0
        self.failure: OSError | None = None  # the error that cut the trace short
        self._most_events, self._full_at = most_events, math.inf
        self._threads = threading.local()
        self._batch: list[str] = []
        self._size, self._next_write = 0, 0.0
        name = printable(os.path.basename(sys.argv[0]))
        name = name if rank() is None else f"{name}, rank {rank()}"
        self._append(_HEAD + self._name_event("process", 0, name).encode())

    def _name_event(self, what: str, thread: int, name: str) -> str:
        return (
            f'{{"ph":"M","name":"{what}_name","pid":{self._pid},"tid":{thread},'
            f'"args":{{"name":{_quoted(name)}}}}}'
        )

    def add(
        self,
        category: str,
        name: str,
        start: float,
        seconds: float,
        size: float = 0,
        details: Mapping[str, float] | None = None,
    ) -> None:
        """Record an event that has just ended on this thread."""
        if self._handle is None:
            return
        # Events that began before the trace filled up are still added, such as enclosing regions.
        if start > self._full_at:
            self.left_out += 1
            return
        if (thread := getattr(self._threads, "number", None)) is None:
            thread = self._threads.number = threading.get_native_id()
            self._batch.append(self._name_event("thread", thread, threading.current_thread().name))
        args = f'"bytes":{size:.0f}' if size else ""
        if details:
            pairs = (f"{_quoted(key)}:{value}" for key, value in details.items())
            args = ",".join(filter(None, [args, *pairs]))
        self._batch.append(
            f'{{"ph":"X","cat":"{category}","name":{_quoted(name)},"pid":{self._pid},'
            f'"tid":{thread},"ts":{start * 1e6:.3f},"dur":{seconds * 1e6:.3f},"args":{{{args}}}}}'
        )
        self.events += 1
        if self.events == self._most_events:
            self._full_at = start + seconds
        if len(self._batch) >= _BATCH or start + seconds > self._next_write:
            self._write()

    def _write(self) -> None:
        batch, self._batch = self._batch, []
        self._next_write = perf_counter() + _BATCH_SECONDS
        self._append(",\n".join(["", *batch]).encode())

    def _append(self, text: bytes) -> None:
        if (handle := self._handle) is None:
            return
        # The size moves first: Ctrl-C takes effect only after a call.
        at, self._size = self._size, self._size + len(text)
        try:
            if os.pwrite(handle, text + _TAIL, at) < len(text) + len(_TAIL):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            # A full disk is no reason for the launch that noticed it to fail.
            self.failure = OSError(error.errno, f"the trace is cut short: {error.strerror}")
            with contextlib.suppress(OSError):
                os.pwrite(handle, _TAIL, at)
                os.ftruncate(handle, at and at + len(_TAIL))
            self.abandon()

    def close(self) -> None:
        self._write()
        self.abandon()

    def abandon(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            os.close(handle)
