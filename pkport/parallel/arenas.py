"""Real memory for a Program's buffers: an allocation each, or the planner's places in an arena."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

from pkport import dtypes, strided
from pkport.backends.interface import HOST, Device
from pkport.ir.buffers import Buffer
from pkport.strided import Data
from pkport.transforms.program.plan_memory import Lifetime, pack
from pkport.views import pool, storage

_WORKSPACE_BYTES = 2**21

# The workspace is one arena on the host, which programs take turns to use. A small temporary there
# costs neither an allocation nor the making of its windows, which take longer than its kernels.
workspace_lock = threading.Lock()

Shapes = Callable[[Buffer], tuple[int, ...]]


def allocator(buffer: Buffer, shape: tuple[int, ...]) -> Callable[[], Data]:
    return storage.allocator(shape, buffer.dtype, buffer.device, buffer.order)


@functools.cache
def _workspace() -> Any:
    return pool.zeros(_WORKSPACE_BYTES)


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
