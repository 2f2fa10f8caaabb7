"""Copies of a launch's arrays, with the same strides, alignment and overlap."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport._core import DeviceArray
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
        lows, highs = zip(*map(strided.bounds, originals.values()), strict=True)
        self._low, size = min(lows), max(highs) - min(lows)
        first = next(iter(originals.values()))
        # The user's output may hold the answer already, and would hide an item that was skipped.
        self._start: Data = (
            _reinterpret(
                first, self._low - strided.address(first), np.dtype(np.uint8), (size,), (1,)
            )
            if is_read
            else pool.call(np.full, size, _FILLER, np.uint8)
        )
        memory: Data = (
            pool.call(np.empty, size + _PAGE, np.uint8)
            if device.is_host
            else device.allocate((size + _PAGE,), dtypes.uint8, (0,))
        )
        padding = (self._low - strided.address(memory)) % _PAGE
        self._bytes: Data = strided.restrided(memory, (size,), (1,), padding)
        self.arrays = self._arrays_in(self._bytes)
        self.reset()

    def reset(self) -> None:
        _copy(self._bytes, self._start)

    def contents(self) -> dict[Array, NDArray[Any]]:
        """What the arrays hold now, in new memory on the host."""
        _copy(snapshot := pool.call(np.empty, self._bytes.size, np.uint8), self._bytes)
        return self._arrays_in(snapshot)

    def _arrays_in(self, block: Data) -> dict[Array, Any]:
        return {
            array: _reinterpret(
                block, strided.address(data) - self._low, data.dtype, data.shape, data.strides
            )
            for array, data in self._originals.items()
        }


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


def _reinterpret(
    data: Data, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
) -> Data:
    """Elements of any dtype in the memory of `data`, starting `offset` bytes from its first."""
    if isinstance(data, DeviceArray):
        kind, start = dtypes.ALL.index(dtypes.as_dtype(dtype)), data.address + offset
        return DeviceArray(
            start, kind, shape, strides, data.device, data.writeable, data.owner, data.stream
        )
    empty = strided.restrided(data, (0,), (data.itemsize,)).view(dtype)
    result: Data = strided.restrided(empty, shape, strides, offset)
    return result


def _copy(target: Data, source: Data) -> None:
    if isinstance(target, np.ndarray) and isinstance(source, np.ndarray):
        target[...] = source
    else:
        copy_block(target, source)
