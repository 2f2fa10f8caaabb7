"""Distributed Views on the Debug space: the rules of transforms/localize_indexes.py, in Python."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkport import strided
from pkport.classifier import BlockBase
from pkport.debug import numbers
from pkport.debug.memory import Elements, Place, Watcher
from pkport.errors import DeviceError
from pkport.ir.messages import index_fault, window_fault


@dataclass(frozen=True)
class Part:
    """The View, or a slice of it. Along each axis it has one global index, or a range of them."""

    block: BlockBase
    chosen: tuple[int | range, ...]
    place: Place
    watcher: Watcher

    @classmethod
    def of(cls, value: BlockBase | Part, place: Place, watcher: Watcher) -> Part:
        if isinstance(value, Part):
            place = dataclasses.replace(value.place, position=place.position)
            return dataclasses.replace(value, place=place)
        if (gpu := strided.gpu_of(value._pkport_cells)) is not None:
            raise DeviceError.on_host(place.name, gpu, "Debug")
        return cls(value, tuple(map(range, value._windows[::4])), place, watcher)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(each) for each in self.chosen if isinstance(each, range))

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    dtype = property(lambda self: self.block._pkport_cells.dtype)

    def extent(self, axis: int) -> int:
        return self.shape[axis]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if (part := self._selected(key)).shape:
            return part
        cells, index = part.element((), is_written=False)
        return Elements(cells, self.place, self.watcher)[index]

    def __setitem__(self, key: Any, value: Any) -> None:
        cells, index = self.element(key, is_written=True)
        Elements(cells, self.place, self.watcher)[index] = value

    def _selected(self, key: Any) -> Part:
        keys = list(key) if isinstance(key, tuple | list) else [key]
        if gaps := [k for k, each in enumerate(keys) if each is ...]:
            keys[gaps[0] : gaps[0] + 1] = [slice(None)] * (len(self.shape) - len(keys) + 1)
        chosen = list(self.chosen)
        left = [(axis, each) for axis, each in enumerate(chosen) if isinstance(each, range)]
        for (axis, indexes), each in zip(left, keys, strict=False):
            if isinstance(each, slice):
                chosen[axis] = indexes[each]
                continue
            k = operator.index(numbers.plain(each))
            if self.block.periodic[axis] and indexes == range(self.block._windows[4 * axis]):
                chosen[axis] = k
                continue
            if not -len(indexes) <= k < len(indexes):
                shown = np.asarray(k), np.asarray(len(indexes))
                index_fault(self.place.name, axis).deliver(shown, self.place.position)
            chosen[axis] = indexes[k]
        return dataclasses.replace(self, chosen=tuple(chosen))

    def element(self, key: Any, *, is_written: bool) -> tuple[Any, tuple[int, ...]]:
        """The rank's array, and the index in it."""
        cells, index = self.block._pkport_cells, []
        for axis, k in enumerate(self._selected(key).chosen):
            size, origin, margin, count = self.block._windows[4 * axis : 4 * axis + 4]
            local, extent = operator.index(k) - origin, cells.shape[axis]  # type: ignore[arg-type]
            if self.block.periodic[axis] and size and not 0 <= local < extent:
                local %= size
            start, stop = (margin, margin + count) if is_written else (0, extent)
            if not start <= local < stop:
                message = window_fault(self.place.name, axis, is_written=is_written)
                shown = np.array([k, origin + start, origin + stop])
                message.deliver(shown, self.place.position)
            index.append(local)
        return cells, tuple(index)
