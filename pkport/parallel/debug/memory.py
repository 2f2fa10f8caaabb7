"""Element accesses: checked as a kernel checks them, and watched for data races."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes
from pkport.errors import DataRaceError, Position
from pkport.ir.messages import index_fault
from pkport.parallel.debug import numbers

Item = tuple[int, ...]


@dataclass(frozen=True)
class Place:
    """A subscript in the source. In `a[i][j]`, the second one starts at axis 1 of `a`."""

    name: str
    first_axis: int
    position: Position


class Watcher:
    """Remembers which item first read, and which wrote, each address."""

    def __init__(self) -> None:
        self.item: Item = ()
        self.holds_lock = False  # the item has exchanged atomically, which may order its accesses
        self._first: dict[str, dict[int, tuple[Item, Position]]] = {"reads": {}, "writes": {}}
        self._alive: dict[int, object] = {}  # so that no address is used for a second array

    def touch(self, verb: str, array: NDArray[Any], index: Item, place: Place) -> None:
        if self.holds_lock:
            return
        owner = array if array.base is None else array.base
        self._alive[id(owner)] = owner
        address = array.ctypes.data + sum(
            k * stride for k, stride in zip(index, array.strides, strict=True)
        )
        for earlier in ("writes", "reads") if verb == "writes" else ("writes",):
            other, where = self._first[earlier].get(address, (self.item, place.position))
            if other != self.item:
                element = f"{place.name}{'[...]' * bool(place.first_axis)}{list(index)}"
                raise DataRaceError(
                    f"data race on {element}: item {_name(other)} {earlier} it at\n"
                    f"{where.describe()}\n"
                    f"and item {_name(self.item)} {verb} it at\n{place.position.describe()}\n"
                    "Use parallel_reduce, an atomic such as pk.atomic_add, or a second View."
                )
        self._first[verb].setdefault(address, (self.item, place.position))


def _name(item: Item) -> str:
    return str(item[0] if len(item) == 1 else item)


def locate(array: NDArray[Any], key: Any, place: Place) -> Item | None:
    """The checked indexes. None for a key that only NumPy understands, such as a slice."""
    keys = [numbers.plain(each) for each in (key if isinstance(key, tuple) else (key,))]
    if not all(np.isscalar(each) for each in keys):
        return None
    if len(keys) > array.ndim:
        raise TypeError(f"too many indexes for '{place.name}'")
    for axis, (each, extent) in enumerate(zip(keys, array.shape, strict=False)):
        if isinstance(each, bool) or not isinstance(each, int | np.integer):
            raise TypeError(f"an index of '{place.name}' must be an integer, not {each!r}")
        if not -extent <= int(each) < extent:
            message = index_fault(place.name, place.first_axis + axis)
            message.deliver([np.asarray(each), np.asarray(extent)], place.position)
    return tuple(int(each) % extent for each, extent in zip(keys, array.shape, strict=False))


@dataclass(frozen=True)
class Elements:
    """Stands in for an array at one subscript."""

    array: NDArray[Any]
    place: Place
    watcher: Watcher

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        index = locate(self.array, key, self.place)
        if index is not None and len(index) == self.array.ndim:
            self.watcher.touch("reads", self.array, index, self.place)
        return self.array[key if index is None else index]

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.array.flags.writeable:
            raise ValueError(f"'{self.place.name}' is read-only, and the workunit writes to it")
        index = locate(self.array, key, self.place)
        if index is None or len(index) < self.array.ndim:
            self.array[key] = value
            return
        self.watcher.touch("writes", self.array, index, self.place)
        self.array[index] = numbers.stored(value, dtypes.as_dtype(self.array.dtype))
