"""From source text to loaded code. A back end compiles only what the cache does not have."""

from __future__ import annotations

import functools
import os
from typing import Any

from pkport.backends.interface import Backend, Device
from pkport.runtime import cache, devices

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
