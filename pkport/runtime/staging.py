"""Host arrays in a launch on a GPU: copied in before it, and back out after it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport._core import DeviceArray, Gpu
from pkport.runtime import devices
from pkport.runtime.transfers import copy_block, dense_like
from pkport.strided import Data

_ALIGNMENT = 16


class Staging:
    """`on_device` stands in for `arrays`, with the same unit strides. Sets hold their positions."""

    def __init__(
        self,
        gpu: int,
        arrays: Sequence[Data],
        written: Collection[int],
        overwritten: Collection[int],
    ) -> None:
        self.gpu = gpu
        self.on_device: list[Data] = list(arrays)
        self._returns: list[Callable[[], None]] = []
        hosted = {k: data for k, data in enumerate(arrays) if isinstance(data, np.ndarray)}
        for group in _sharing_groups(hosted):
            (k, data), *others = group.items()
            if others or not strided.has_distinct_elements(_distinct_part(data)):
                self._share_one_buffer(group, written)
            else:
                self.on_device[k] = self._alone(data, k in written, k in overwritten)

    def copy_back(self) -> None:
        Gpu.get(self.gpu).wait()
        for step in self._returns:
            step()

    def _alone(self, data: NDArray[Any], is_written: bool, is_overwritten: bool) -> DeviceArray:
        own = _distinct_part(data)
        block = own if strided.is_dense(own) else dense_like(own, None)
        on_device = dense_like(block, self.gpu)
        if not is_overwritten:
            if block is not own:
                block[...] = own
            copy_block(on_device, block)

        def copy_back() -> None:
            copy_block(block, on_device)
            if block is not own:
                own[...] = block

        self._returns += [copy_back] * is_written
        spread: DeviceArray = strided.broadcast(on_device, data.shape)
        return spread

    def _share_one_buffer(self, group: dict[int, NDArray[Any]], written: Collection[int]) -> None:
        """Copy all the bytes that the group spans, so that its arrays overlap as they do here."""
        lows, highs = zip(*map(strided.bounds, group.values()), strict=True)
        low, size = min(lows), max(highs) - min(lows)
        first = next(iter(group.values()))
        as_bytes = strided.restrided(first, (1,), (first.itemsize,)).view(np.uint8)
        span = strided.restrided(as_bytes, (size,), (1,), low - strided.address(first))
        padding = low % _ALIGNMENT
        block = devices.allocate(self.gpu, (padding + size,), dtypes.uint8, (0,))
        buffer = strided.restrided(block, (size,), (1,), padding)
        copy_block(buffer, span)
        offsets = {k: strided.address(data) - low for k, data in group.items()}
        for k, data in group.items():
            kind = dtypes.ALL.index(dtypes.as_dtype(data.dtype))
            self.on_device[k] = DeviceArray(
                buffer.address + offsets[k],
                kind,
                data.shape,
                data.strides,
                self.gpu,
                True,
                block.owner,
            )

        def copy_back() -> None:
            # Only the written arrays' own elements: the gaps between them may be in use.
            copy_block(result := np.empty(size, np.uint8), buffer)
            for k, data in group.items():
                if k in written:
                    data[...] = np.ndarray(data.shape, data.dtype, result, offsets[k], data.strides)

        self._returns += [copy_back] * any(k in written for k in group)


def _sharing_groups(arrays: dict[int, NDArray[Any]]) -> list[dict[int, NDArray[Any]]]:
    groups: list[dict[int, NDArray[Any]]] = []
    for k, data in arrays.items():
        joined = [
            group
            for group in groups
            if any(strided.may_share_elements(data, other) for other in group.values())
        ]
        groups = [group for group in groups if not any(group is each for each in joined)]
        groups.append({key: value for group in joined for key, value in group.items()} | {k: data})
    return groups


def _distinct_part(data: NDArray[Any]) -> NDArray[Any]:
    """`data` with each broadcast axis cut to one element."""
    return data[(*(slice(None) if stride else slice(1) for stride in data.strides), ...)]
