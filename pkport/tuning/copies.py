"""Copies of a launch's arrays, with the same strides, alignment and overlap."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport.backends.interface import Device, device_of
from pkport.ir.nodes import Array
from pkport.runtime.transfers import copy_block
from pkport.strided import Data
from pkport.views import pool

# An address's place in its page decides which cache sets it competes for.
_PAGE = 4096
_FILLER = 0xA5


class MemoryCopy:
    """A copy of all the bytes that some overlapping arrays span. `arrays` stand in for them."""

    def __init__(
        self, originals: Mapping[Array, Data], device: Device, *, is_written: bool, is_read: bool
    ) -> None:
        self.is_written, self.is_read = is_written, is_read
        self._originals = originals
        self._span = strided.span(originals.values())
        size = self._span.size
        # The user's output may hold the answer already, and would hide an item that was skipped.
        self._start = self._span if is_read else pool.call(np.full, size, _FILLER, np.uint8)
        memory = pool.call(device.allocate, (size + _PAGE,), dtypes.uint8, (0,))
        padding = (strided.address(self._span) - strided.address(memory)) % _PAGE
        self._bytes: Data = strided.restrided(memory, (size,), (1,), padding)
        self.arrays = self._arrays_in(self._bytes)
        self.reset()

    def reset(self) -> None:
        copy_block(self._bytes, self._start)

    def contents(self) -> dict[Array, NDArray[Any]]:
        """What the arrays hold now, in new memory on the host."""
        copy_block(snapshot := pool.call(np.empty, self._bytes.size, np.uint8), self._bytes)
        return self._arrays_in(snapshot)

    def _arrays_in(self, block: Data) -> dict[Array, Any]:
        originals = self._originals.items()
        return {array: strided.relocated(data, self._span, block) for array, data in originals}


def copy_arrays(
    arrays: Mapping[Array, Data],
    written: Collection[Array],
    loaded: Collection[Array],
    device: Device,
) -> list[MemoryCopy]:
    """Copy what a launch on `device` would change or would have to move."""
    copies = []
    for group in _group_by_overlap(arrays):
        is_written = any(array in written for array in group)
        is_read = any(array in loaded for array in group)
        home = device_of(next(iter(group.values())))
        # An array on the wrong GPU stays there, for the launch to refuse with its usual message.
        place = device if home.is_host else home
        if is_written or place != home:
            copies.append(MemoryCopy(group, place, is_written=is_written, is_read=is_read))
    return copies


def _group_by_overlap(arrays: Mapping[Array, Data]) -> list[dict[Array, Data]]:
    groups: list[dict[Array, Data]] = []
    reach = -math.inf
    for array, data in sorted(arrays.items(), key=lambda pair: strided.bounds(pair[1])):
        low, high = strided.bounds(data)
        if low < high:
            if low >= reach:
                groups.append({})
            groups[-1][array] = data
            reach = max(reach, high)
    return groups
