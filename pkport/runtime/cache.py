"""The disk cache of compiled kernels: content-addressed, checked, capped and disposable."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from pkport.config import settings
from pkport.errors import CompilerError, log_warning
from pkport.runtime import profiling

T = TypeVar("T")

_SUFFIX = ".kernel"
_ENTRY = re.compile(r"[0-9a-f]{64}\.kernel.*")
_DIGEST_BYTES = 32
# Each shard keeps to its share of the cap, so that a write never lists the whole cache.
_SHARDS = 16
_LONGEST_WAIT = 30  # seconds, for another process's compile
_LINE_DIRECTIVE = re.compile(r"^ *#line .*\n", re.MULTILINE)

_locks: dict[str, threading.RLock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def key(source: str, compiler: object) -> str:
    # Moving a workunit within its file, or to another notebook cell, changes no machine code.
    return hashlib.sha256(repr((_LINE_DIRECTIVE.sub("", source), compiler)).encode()).hexdigest()


def lock(key: str) -> threading.RLock:
    return _locks.setdefault(key, threading.RLock())


def compiled(key: str, compile_it: Callable[[], bytes]) -> bytes:
    """The entry for `key`. If it is missing, only one thread of one process compiles it."""
    with lock(key), contextlib.ExitStack() as stack:
        if (content := read(key)) is None:
            stack.enter_context(_compile_lock(key))
            content = read(key)
        if content is None:
            with profiling.compiling():
                content = compile_it()
            write(key, content)
        return content


@contextlib.contextmanager
def _compile_lock(key: str) -> Iterator[None]:
    """Wait while another process compiles this entry. Its lock ends with it, however it ends.

    The lock only saves work, so a file system with none, or a stopped holder, holds nobody up.
    """
    path, deadline = _path(key).with_suffix(f"{_SUFFIX}-lock"), time.monotonic() + _LONGEST_WAIT
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = stack.enter_context(open(path, "ab"))
            stack.callback(_remove, path)
            while not _try_lock(file) and time.monotonic() < deadline:
                time.sleep(0.005)
        yield


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _is_private(path: Path) -> bool:
    status = path.stat()
    is_mine = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return is_mine and os.access(path, os.R_OK | os.W_OK | os.X_OK)


@functools.cache
def folder() -> Path:
    """Kernels are code, so they come only from a folder that no other user can write."""
    configured = settings.cache_dir
    try:
        configured.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(configured):
            return configured
        reason = "it is unwritable, or other users can write it"
    except OSError as error:
        reason = error.strerror or str(error)
    log_warning("pkport is using a temporary kernel cache in place of %s: %s", configured, reason)
    private, owner = Path(tempfile.mkdtemp(prefix="pkport-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(private, ignore_errors=True)

    return private


@contextlib.contextmanager
def scratch(size: int) -> Iterator[Path]:
    """A private folder with room for `size` bytes.

    It is in the cache unless that is full, since many clusters let no code be loaded from /tmp.
    """
    reason = None
    for find_parent in folder, tempfile.gettempdir:
        with contextlib.ExitStack() as stack:
            try:
                Path(parent := find_parent()).mkdir(mode=0o700, parents=True, exist_ok=True)
                temporary = tempfile.TemporaryDirectory(
                    prefix="scratch-", dir=parent, ignore_cleanup_errors=True
                )
                path = Path(stack.enter_context(temporary))
                with tempfile.TemporaryFile(dir=path) as trial:
                    trial.write(bytes(size))
            except OSError as error:
                reason = reason or error.strerror
                continue
            yield path
            return
    raise CompilerError(
        f"pkport has no room for a kernel in {folder()} or in the temporary folder: {reason}. "
        "Free some space, or set PKPORT_CACHE_DIR or TMPDIR to a folder that has some."
    )


class CachedBinary(NamedTuple):
    key: str
    content: bytes

    def open(self, loader: Callable[[Path], T]) -> T:
        """Call `loader` on a file that holds the content."""
        try:
            # A private copy, since truncating a mapped file would crash this process.
            with scratch(len(self.content)) as private:
                (path := private / f"{self.key}.so").write_bytes(self.content)
                return loader(path)
        except (OSError, CompilerError):
            if read(self.key) != self.content:
                raise
        # With every disk full, the entry itself serves: a loader ignores the digest at its end.
        return loader(_path(self.key))


def _path(key: str) -> Path:
    return folder() / f"kernels-{key[0]}" / f"{key}{_SUFFIX}"


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    """The entry's content; None if it is missing or damaged."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # on some file systems, even this needs room
        os.utime(_path(key))
    content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return content if digest == _digest(key, content) else None


def write(key: str, content: bytes) -> None:
    path = _path(key)
    # The caller has the kernel in hand: a full disk costs only a compile the next time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        handle, temporary = tempfile.mkstemp(prefix=path.name, dir=path.parent)
        try:
            with open(handle, "wb") as file:
                file.write(content + _digest(key, content))
            os.replace(temporary, path)
        finally:
            _remove(Path(temporary))
        _trim(path.parent)


def entries() -> dict[Path, int]:
    """Each entry of the configured folder, with its size. Other files there are not the cache's."""
    statuses = _statuses(settings.cache_dir.glob("kernels-?/*"))
    return {path: status.st_size for path, status in statuses.items()}


def _statuses(paths: Iterable[Path]) -> dict[Path, os.stat_result]:
    statuses = {}
    for path in paths:
        if _ENTRY.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):  # another process has just dropped it
                statuses[path] = path.stat()
    return statuses


def _trim(shard: Path) -> None:
    """Drop the entries that were used longest ago, and what killed processes left half written."""
    entries = _statuses(shard.iterdir()).items()
    room = settings.cache_bytes // _SHARDS
    for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
