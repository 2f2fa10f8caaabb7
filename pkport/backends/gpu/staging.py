"""Host arrays in a launch on a GPU: copied in before it, and back out after it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport._core import DeviceArray
from pkport.analysis.effects import written_arrays
from pkport.backends.gpu.lower import overwritten_axes
from pkport.backends.interface import HOST, Device, device_of
from pkport.errors import DeviceError
from pkport.ir.nodes import Array, Kernel
from pkport.strided import Data

_ALIGNMENT = 16

CopyBlock = Callable[[Data, Data], None]  # target and source


class Stager:
    """Decides which of a kernel's arrays have to be copied in, and which back out."""

    def __init__(self, kernel: Kernel, copy: CopyBlock) -> None:
        self._parameters = [value for value in kernel.parameters if isinstance(value, Array)]
        self._written = written_arrays(kernel.body + kernel.finish)
        self._overwritten = overwritten_axes(kernel)
        self._copy = copy

    def stage(self, device: Device, arrays: list[Data], box: list[tuple[int, int]]) -> Staging:
        written, overwritten = set(), set()
        for k, (array, data) in enumerate(zip(self._parameters, arrays, strict=True)):
            if (other := device_of(data)) not in (HOST, device):
                raise DeviceError(
                    f"'{array.name}' is on {other.title}, and this launch is on {device.title}. "
                    f"Call pk.set_device({other.index}) first, or pass "
                    f"{array.name}.to_device({device.index})."
                )
            if array in self._written:
                written.add(k)
            if array in self._overwritten and all(begin < end for begin, end in box):
                covered = [box[axis] for axis in self._overwritten[array]]
                if covered == [(0, extent) for extent in data.shape]:
                    overwritten.add(k)
        return Staging(device, arrays, written, overwritten, self._copy)


class Staging:
    """One launch's copies. `on_device` stands in for `arrays`, with the same unit strides.

    `written` and `overwritten` hold positions in `arrays`. An overwritten array is not copied in.
    """

    def __init__(
        self,
        device: Device,
        arrays: Sequence[Data],
        written: Collection[int],
        overwritten: Collection[int],
        copy: CopyBlock,
    ) -> None:
        self._device, self._copy = device, copy
        self.on_device: list[Data] = list(arrays)
        self._copies_back: list[Callable[[], None]] = []
        hosted = {k: data for k, data in enumerate(arrays) if isinstance(data, np.ndarray)}
        for group in _sharing_groups(hosted):
            (k, data), *others = group.items()
            if others or not strided.has_distinct_elements(_distinct_part(data)):
                self._stage_together(group, written)
            else:
                self.on_device[k] = self._stage_alone(data, k in written, k in overwritten)

    def copy_back(self) -> None:
        self._device.wait()
        for copy in self._copies_back:
            copy()

    def _stage_alone(
        self, data: NDArray[Any], is_written: bool, is_overwritten: bool
    ) -> DeviceArray:
        distinct = _distinct_part(data)
        block = distinct if strided.is_dense(distinct) else HOST.allocate_like(distinct)
        on_device = self._device.allocate_like(block)
        if not is_overwritten:
            if block is not distinct:
                block[...] = distinct
            self._copy(on_device, block)

        def copy_back() -> None:
            self._copy(block, on_device)
            if block is not distinct:
                distinct[...] = block

        self._copies_back += [copy_back] * is_written
        spread: DeviceArray = strided.broadcast(on_device, data.shape)
        return spread

    def _stage_together(self, group: dict[int, NDArray[Any]], written: Collection[int]) -> None:
        """Copy all the bytes that the group spans, so that its arrays overlap as they do here."""
        lows, highs = zip(*map(strided.bounds, group.values()), strict=True)
        low, size = min(lows), max(highs) - min(lows)
        first = next(iter(group.values()))
        as_bytes = strided.restrided(first, (1,), (first.itemsize,)).view(np.uint8)
        span = strided.restrided(as_bytes, (size,), (1,), low - strided.address(first))
        padding = low % _ALIGNMENT
        block = self._device.allocate((padding + size,), dtypes.uint8, (0,))
        buffer = strided.restrided(block, (size,), (1,), padding)
        self._copy(buffer, span)
        offsets = {k: strided.address(data) - low for k, data in group.items()}
        for k, data in group.items():
            kind = dtypes.ALL.index(dtypes.as_dtype(data.dtype))
            start, owner = buffer.address + offsets[k], (block.device, True, block.owner)
            self.on_device[k] = DeviceArray(start, kind, data.shape, data.strides, *owner)

        def copy_back() -> None:
            # Only the written arrays' own elements: the gaps between them may be in use.
            self._copy(result := np.empty(size, np.uint8), buffer)
            for k, data in group.items():
                if k in written:
                    data[...] = np.ndarray(data.shape, data.dtype, result, offsets[k], data.strides)

        self._copies_back += [copy_back] * any(k in written for k in group)


def _sharing_groups(arrays: dict[int, NDArray[Any]]) -> list[dict[int, NDArray[Any]]]:
    groups: list[dict[int, NDArray[Any]]] = []
    for k, data in arrays.items():
        joined = [
            group
            for group in groups
            if any(strided.may_share_elements(data, other) for other in group.values())
        ]
        groups = [group for group in groups if not any(group is other for other in joined)]
        groups.append({key: value for group in joined for key, value in group.items()} | {k: data})
    return groups


def _distinct_part(data: NDArray[Any]) -> NDArray[Any]:
    """`data` with each broadcast axis cut to one element."""
    return data[(*(slice(None) if stride else slice(1) for stride in data.strides), ...)]
