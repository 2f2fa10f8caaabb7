"""Element accesses: checked as a kernel checks them, and watched for data races."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import classifier, dtypes, strided, view_fields
from pkport.backends.interface import device_of
from pkport.debug import numbers
from pkport.debug.races import AccessHistory, Actor, Item, Strand
from pkport.errors import DataRaceError, Position
from pkport.ir.messages import index_fault


@dataclass(frozen=True)
class Site:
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


def adapt(value: Any, *, is_atomic: bool = False) -> Any:
    """Like `classifier.adapt`, but an array's type still says if it is atomic or scratch."""
    if isinstance(value, AtomicArray | ScratchArray):
        return value
    data, is_atomic = classifier.adapt(value), is_atomic or view_fields.is_atomic(value)
    return data.view(AtomicArray) if is_atomic and isinstance(data, np.ndarray) else data


def require_on_host(name: str, value: Any, *, is_atomic: bool = False) -> Any:
    """`adapt`, for a value that the workunit will use. Raises DeviceError if it is on a GPU."""
    data = adapt(value, is_atomic=is_atomic)
    if not (device := device_of(data)).is_host:
        raise device.unreachable(name, "Debug")
    return data


def _address(array: NDArray[Any], index: Item) -> int:
    return array.ctypes.data + sum(k * step for k, step in zip(index, array.strides, strict=True))


class RaceDetector:
    """Checks each access of the running strand against earlier accesses."""

    def __init__(self) -> None:
        self.strand = Strand(Actor(()))
        self._views = AccessHistory()
        self._alive: dict[int, object] = {}  # so that no address is used for a second array
        self.forget_scratch()

    def forget_scratch(self) -> None:
        self._scratch = AccessHistory()
        self._filled: set[int] = set()

    def touch(self, verb: str, array: NDArray[Any], index: Item, site: Site) -> None:
        history = self._views
        if isinstance(array, ScratchArray):
            history = self._scratch
            self.track_scratch(verb, array, index, site)
        else:
            owner = array if array.base is None else array.base
            self._alive[id(owner)] = owner
        if not (self.strand.holds_lock or isinstance(array, AtomicArray)):
            element = functools.partial(site.element, index)
            history.note(verb, _address(array, index), self.strand.actor, site.position, element)

    def track_scratch(self, verb: str, array: ScratchArray, index: Item, site: Site) -> None:
        if verb == "writes":
            self._filled.add(_address(array, index))
        elif _address(array, index) not in self._filled:
            raise DataRaceError(
                f"{self.strand.actor} reads the scratch element {site.element(index)}, "
                f"which nothing has written, at\n{site.position.describe()}\n"
                "Scratch starts with any values. Write it first, and if another thread does that, "
                "put team.team_barrier() between."
            )


def locate(array: NDArray[Any], key: Any, site: Site) -> Item | None:
    """The checked indexes. None for a key that only NumPy understands, such as a slice."""
    keys = [numbers.plain(index) for index in (key if isinstance(key, tuple) else (key,))]
    if not all(np.isscalar(index) or isinstance(index, slice) for index in keys):
        return None
    if len(keys) > array.ndim:
        raise TypeError(f"too many indexes for '{site.name}'")
    for axis, (index, extent) in enumerate(zip(keys, array.shape, strict=False)):
        if isinstance(index, slice):
            continue
        if isinstance(index, bool) or not isinstance(index, int | np.integer):
            raise TypeError(f"an index of '{site.name}' must be an integer, not {index!r}")
        if not -extent <= int(index) < extent:
            message = index_fault(site.name, site.first_axis + axis)
            message.deliver([np.asarray(index), np.asarray(extent)], site.position)
    if any(isinstance(index, slice) for index in keys):
        return None
    return tuple(int(index) % extent for index, extent in zip(keys, array.shape, strict=False))


@dataclass(frozen=True)
class CheckedArray:
    """Stands in for an array at one subscript."""

    array: NDArray[Any]
    site: Site
    detector: RaceDetector

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        index = locate(self.array, key, self.site)
        if index is not None and len(index) == self.array.ndim:
            self.detector.touch("reads", self.array, index, self.site)
        return self.array[key if index is None else index]

    def __setitem__(self, key: Any, value: Any) -> None:
        strided.begin_write(self.array, f"'{self.site.name}'", ", and the workunit writes to it")
        index = locate(self.array, key, self.site)
        if index is None or len(index) < self.array.ndim:
            self._set_many(key, value)
            return
        self.detector.touch("writes", self.array, index, self.site)
        self.array[index] = numbers.stored(value, dtypes.as_dtype(self.array.dtype))

    def _set_many(self, key: Any, value: Any) -> None:
        self.array[key] = value
        if isinstance(part := self.array[key], ScratchArray):
            for index in np.ndindex(part.shape):
                self.detector.touch("writes", part, index, self.site)
