"""The disk cache of compiled kernels: content-addressed, checked, capped and disposable."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import logging
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from pkport.config import settings
from pkport.runtime import profiling

_SUFFIX = ".kernel"
_ENTRY = re.compile(r"[0-9a-f]{64}\.kernel.*")
_DIGEST_BYTES = 32
# Each shard keeps to its share of the cap, so that a write never lists the whole cache.
_SHARDS = 16
_LINE_DIRECTIVE = re.compile(r"^ *#line .*\n", re.MULTILINE)

_locks: dict[str, threading.RLock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def key(source: str, *toolchain: object) -> str:
    # Moving a workunit within its file, or to another notebook cell, changes no machine code.
    return hashlib.sha256(repr((_LINE_DIRECTIVE.sub("", source), toolchain)).encode()).hexdigest()


def lock(key: str) -> threading.RLock:
    return _locks.setdefault(key, threading.RLock())


def compiled(key: str, compile_it: Callable[[], bytes]) -> bytes:
    """The entry. If it has to be made, one thread does that."""
    with lock(key):
        content = read(key)
        if content is None:
            content = compile_it()
            profiling.count_compile()
            write(key, content)
        return content


def _is_private(path: Path) -> bool:
    status = path.stat()
    is_mine = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return is_mine and os.access(path, os.R_OK | os.W_OK | os.X_OK)


@functools.cache
def folder() -> Path:
    """Kernels are code, so they come only from a folder that no other user can write."""
    wanted = settings.cache_dir
    try:
        wanted.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(wanted):
            return wanted
        reason = "it is unwritable, or other users can write it"
    except OSError as error:
        reason = error.strerror or str(error)
    logging.getLogger("pkport").warning(
        "pkport is using a temporary kernel cache in place of %s: %s", wanted, reason
    )
    private, owner = Path(tempfile.mkdtemp(prefix="pkport-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(private, ignore_errors=True)

    return private


def scratch() -> tempfile.TemporaryDirectory[str]:
    """A private folder from which code may be loaded, unlike /tmp on many clusters."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="scratch-", dir=folder(), ignore_cleanup_errors=True)


def _path(key: str) -> Path:
    return folder() / f"kernels-{key[0]}" / f"{key}{_SUFFIX}"


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    """None if the entry is missing or damaged."""
    try:
        stored = _path(key).read_bytes()
        os.utime(_path(key))
    except OSError:
        return None
    content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return content if digest == _digest(key, content) else None


def write(key: str, content: bytes) -> None:
    path = _path(key)
    # The caller has the kernel in hand: a full disk costs only a compile the next time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        handle, temporary = tempfile.mkstemp(prefix=path.name, dir=path.parent)
        with open(handle, "wb") as file:
            file.write(content + _digest(key, content))
        os.replace(temporary, path)
        _trim(path.parent)


def _trim(shard: Path) -> None:
    """Drop the entries that were used longest ago, and what killed processes left half written."""
    entries = [
        (entry.stat(), entry.path) for entry in os.scandir(shard) if _ENTRY.fullmatch(entry.name)
    ]
    room = settings.cache_bytes // _SHARDS
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            os.unlink(path)
