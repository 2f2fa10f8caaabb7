"""Element accesses: checked as a kernel checks them, and watched for data races."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core, classifier, dtypes, strided
from pkport.debug import numbers
from pkport.debug.races import Actor, History, Item, Strand
from pkport.errors import DataRaceError, Position
from pkport.ir.messages import index_fault


@dataclass(frozen=True)
class Place:
    """A subscript or a call in the source. In `a[i][j]`, the second one starts at axis 1 of `a`."""

    name: str
    first_axis: int
    position: Position
    expected: Any = None  # the annotation of the name that is being assigned

    def element(self, index: Item) -> str:
        return f"{self.name}{'[...]' * bool(self.first_axis)}{list(index)}"


# These are types, and not flags, so that subviews inherit them.
class AtomicArray(np.ndarray[Any, Any]):
    """A View with the Atomic trait."""


class ScratchArray(np.ndarray[Any, Any]):
    """A View of scratch memory."""


def adapted(value: Any, *, is_atomic: bool = False) -> Any:
    """`classifier.adapt`, but an array keeps what Debug must know of it."""
    if isinstance(value, AtomicArray | ScratchArray):
        return value
    found = classifier.adapt(value)
    is_atomic = is_atomic or (isinstance(value, _core.ViewBase) and value._is_atomic)
    return found.view(AtomicArray) if is_atomic and isinstance(found, np.ndarray) else found


def _address(array: NDArray[Any], index: Item) -> int:
    return array.ctypes.data + sum(k * step for k, step in zip(index, array.strides, strict=True))


class Watcher:
    """Checks each access of the strand that is running against those before it."""

    def __init__(self) -> None:
        self.strand = Strand(Actor(()))
        self._views = History()
        self._alive: dict[int, object] = {}  # so that no address is used for a second array
        self.forget_scratch()

    def forget_scratch(self) -> None:
        self._scratch = History()
        self._filled: set[int] = set()

    def touch(self, verb: str, array: NDArray[Any], index: Item, place: Place) -> None:
        history = self._views
        if isinstance(array, ScratchArray):
            history = self._scratch
            self.track_scratch(verb, array, index, place)
        else:
            owner = array if array.base is None else array.base
            self._alive[id(owner)] = owner
        if not (self.strand.holds_lock or isinstance(array, AtomicArray)):
            element = functools.partial(place.element, index)
            history.note(verb, _address(array, index), self.strand.actor, place.position, element)

    def track_scratch(self, verb: str, array: ScratchArray, index: Item, place: Place) -> None:
        if verb == "writes":
            self._filled.add(_address(array, index))
        elif _address(array, index) not in self._filled:
            raise DataRaceError(
                f"{self.strand.actor} reads the scratch element {place.element(index)}, "
                f"which nothing has written, at\n{place.position.describe()}\n"
                "Scratch starts with any values. Write it first, and if another thread does that, "
                "put team.team_barrier() between."
            )


def locate(array: NDArray[Any], key: Any, place: Place) -> Item | None:
    """The checked indexes. None for a key that only NumPy understands, such as a slice."""
    keys = [numbers.plain(each) for each in (key if isinstance(key, tuple) else (key,))]
    if not all(np.isscalar(each) or isinstance(each, slice) for each in keys):
        return None
    if len(keys) > array.ndim:
        raise TypeError(f"too many indexes for '{place.name}'")
    for axis, (each, extent) in enumerate(zip(keys, array.shape, strict=False)):
        if isinstance(each, slice):
            continue
        if isinstance(each, bool) or not isinstance(each, int | np.integer):
            raise TypeError(f"an index of '{place.name}' must be an integer, not {each!r}")
        if not -extent <= int(each) < extent:
            message = index_fault(place.name, place.first_axis + axis)
            message.deliver([np.asarray(each), np.asarray(extent)], place.position)
    if any(isinstance(each, slice) for each in keys):
        return None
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
        strided.begin_write(self.array, f"'{self.place.name}'", ", and the workunit writes to it")
        index = locate(self.array, key, self.place)
        if index is None or len(index) < self.array.ndim:
            self._set_many(key, value)
            return
        self.watcher.touch("writes", self.array, index, self.place)
        self.array[index] = numbers.stored(value, dtypes.as_dtype(self.array.dtype))

    def _set_many(self, key: Any, value: Any) -> None:
        self.array[key] = value
        if isinstance(part := self.array[key], ScratchArray):
            for index in np.ndindex(part.shape):
                self.watcher.touch("writes", part, index, self.place)
