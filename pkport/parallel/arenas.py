"""Real memory for a Program's buffers: an allocation each, or the planner's places in an arena."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pkport import _core, dtypes, strided
from pkport.backends.interface import HOST, Device
from pkport.ir.buffers import Buffer
from pkport.strided import Data
from pkport.transforms.program.plan_memory import Lifetime, pack
from pkport.views import storage

# Below these, finding a cache line's start, and the pool's bookkeeping, cost more than they save.
_ALIGNED_BYTES, _POOLED_BYTES, _CACHE_LINE = 2**13, 2**20, 64
_WORKSPACE_BYTES = 2**21

# The workspace is one arena on the host, which programs take turns to use. A small temporary there
# costs neither an allocation nor the making of its windows, which take longer than its kernels.
workspace_lock = threading.Lock()

Shapes = Callable[[Buffer], tuple[int, ...]]


def allocator(buffer: Buffer, shape: tuple[int, ...]) -> Callable[[], Data]:
    dtype, size = buffer.dtype.dtype, math.prod(shape) * buffer.dtype.itemsize
    if not (buffer.device.is_host and 0 < size < _POOLED_BYTES):
        return functools.partial(storage.allocate, shape, buffer.dtype, buffer.device, buffer.order)
    strides = strided.dense_strides(shape, dtype.itemsize, buffer.order)

    def aligned() -> Data:
        raw = np.empty(size + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, raw, -_core.address(raw) % _CACHE_LINE, strides)

    unaligned: Any = functools.partial(np.ndarray, shape, dtype, None, 0, strides)
    return unaligned if size < _ALIGNED_BYTES else aligned


@functools.cache
def _workspace() -> Any:
    return storage.allocate((_WORKSPACE_BYTES,), dtypes.uint8, HOST)


def in_workspace(live: Mapping[Buffer, Lifetime], shape_of: Shapes) -> dict[Buffer, Data]:
    """Memory for those of the host's temporaries that fit in the workspace."""
    places = pack(live, _sizes(live, shape_of, HOST), _WORKSPACE_BYTES)
    return {x: _carve(_workspace(), place.start, x, shape_of(x)) for x, place in places.items()}


def in_new_arenas(live: Mapping[Buffer, Lifetime], shape_of: Shapes) -> dict[Buffer, Data]:
    """Memory for all the temporaries, from one allocation on each device."""
    memory = {x: allocator(x, shape_of(x))() for x in live if 0 in shape_of(x)}
    for device in {buffer.device for buffer in live}:
        places = pack(live, _sizes(live, shape_of, device))
        size = max((place.stop for place in places.values()), default=0)
        arena = storage.allocate((size,), dtypes.uint8, device)
        memory |= {x: _carve(arena, place.start, x, shape_of(x)) for x, place in places.items()}
    return memory


def _sizes(live: Mapping[Buffer, Lifetime], shape_of: Shapes, device: Device) -> dict[Buffer, int]:
    return {x: math.prod(shape_of(x)) * x.dtype.itemsize for x in live if x.device is device}


def _carve(arena: Data, start: int, buffer: Buffer, shape: tuple[int, ...]) -> Any:
    strides = strided.dense_strides(shape, buffer.dtype.itemsize, buffer.order)
    return strided.restrided(arena, shape, strides, start, buffer.dtype.dtype)
