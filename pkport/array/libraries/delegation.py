"""Hands arrays, uncopied, to NumPy on the host and to CuPy on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pkport import strided
from pkport._core import DeviceArray, as_result
from pkport.array import operands
from pkport.array.kernels.mapping import copy_of, moved
from pkport.backends.interface import Device, device_of
from pkport.runtime import recording
from pkport.strided import Data
from pkport.views import pool, small


def can_take(*arrays: Data) -> bool:
    """Whether a library can do the work. Sorts and products have kernels for where none can."""
    if (recorder := recording.current()) and recorder.is_replayed:
        return False
    return all(device_of(data).backend.has_array_library() for data in arrays)


@pool.reclaiming
def call(name: str, function: Callable[..., Any], *arrays: Data) -> Any:
    """`function(numpy or cupy, *arrays)`, as new memory; a list of such for a tuple of results."""
    gpu = operands.place_of(name, arrays)
    try:
        if recording.current():
            raise recording.not_a_kernel(name)
        for each in arrays:
            recording.require_readable(each)
        if gpu is None:
            found = small.quietly(function, np, *arrays)
        else:
            device, there = Device(gpu), [moved(data, gpu) for data in arrays]
            found = device.backend.call_array_library(device, name, function, there)
    except (ValueError, TypeError, IndexError) as error:
        raise operands.explained(name, error, *arrays) from None

    def own(result: Any) -> Any:
        if not isinstance(result, DeviceArray):
            result = np.asarray(result)
            is_shared = any(np.may_share_memory(result, each) for each in arrays)
        else:
            is_shared = any(strided.may_overlap(result, each) for each in arrays)
        return copy_of(result) if is_shared else result

    return [*map(own, found)] if isinstance(found, tuple | list) else own(found)


def view(name: str, function: Callable[..., Any], *arrays: Data) -> Any:
    """As `call`, with each result as a View."""
    found = call(name, function, *arrays)
    return [*map(as_result, found)] if isinstance(found, list) else as_result(found)
