"""From source text to loaded code. A back end compiles only what the cache does not have."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pkport import _core
from pkport.backends.interface import Backend, Device
from pkport.runtime import cache, devices

T = TypeVar("T")

_loaded: dict[tuple[Device, str, str | None], Any] = {}


def binary(backend: Backend[Any], source: str, target: Device | str) -> cache.CachedBinary:
    """`source` compiled for a device, or for an architecture that is named."""
    key = cache.key(source, backend.compiler_identity(target))
    compile_it = functools.partial(backend.compile, source, target, cache.scratch)
    return cache.CachedBinary(key, cache.compiled(key, compile_it))


def load(device: Device, source: str, name: str | None = None) -> Any:
    """What `Backend.load` gives for `source`. Each device loads a source only once."""
    backend = device.backend
    key = cache.key(source, backend.compiler_identity(device))
    with cache.lock(key):
        if (device, key, name) not in _loaded:
            _loaded[device, key, name] = backend.load(device, binary(backend, source, device), name)
    if not device.is_host:
        devices.fence_at_exit(os.getpid())
    return _loaded[device, key, name]


def in_parallel(compiles: Sequence[Callable[[], T]]) -> list[T]:
    """Run each function on a thread of a pool, and return their results in order."""
    if len(compiles) < 2:
        return [run() for run in compiles]
    threads = ThreadPoolExecutor(_core.usable_cores())
    try:
        results = list(threads.map(operator.call, compiles))
    except BaseException:
        threads.shutdown(wait=False, cancel_futures=True)
        raise
    threads.shutdown()
    return results
