"""The View of records that `pk.View(shape, SomeClass)` makes."""

from __future__ import annotations

import copy
import math
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import _core, classifier, dtypes, strided
from pkport.backends.interface import Device
from pkport.runtime import devices, recording
from pkport.runtime.spaces import MemorySpace
from pkport.view_fields import memory_of
from pkport.views import record_types, storage
from pkport.views.storage import Layout
from pkport.views.view import View, empty, share


class RecordView(classifier.RecordsBase):
    """An array of records. A field is a View, and indexes and slices share the memory.

    >>> import dataclasses
    >>> @dataclasses.dataclass
    ... class Body:
    ...     x: tuple[float, float]
    ...     mass: pk.float32
    >>> bodies = pk.View([3], Body)
    >>> bodies[1] = Body((1, 2), 0.5)
    >>> bodies.mass
    View([0. , 0.5, 0. ], float32)
    """

    __slots__ = ("_cls", "_fields", "dtype", "layout", "shape")
    dtype: np.dtype[Any]
    layout: Layout
    shape: tuple[int, ...]

    def __init__(
        self,
        shape: storage.Shape,
        dtype: Any,
        space: Any = MemorySpace.MemorySpaceDefault,
        layout: Layout = Layout.LayoutDefault,
    ) -> None:
        device, layout, shape = devices.resolve(space), Layout(layout), storage.as_shape(shape)
        if layout is Layout.LayoutDefault:
            layout = Layout.LayoutRight if device.is_host else Layout.LayoutLeft
        record = record_types.record_dtype(dtype)

        def own_array(extents: tuple[int, ...], element: Any, *_: Any) -> View:
            return empty(
                extents, dtypes.as_dtype(element), layout, device, zeroed=True, space=space
            )

        def part_of_block(extents: Any, element: Any, strides: Any, offset: int) -> View:
            return share(strided.restrided(block, extents, strides, offset, element))

        # A graph places each array that is made while it records, and cannot interleave them.
        make = own_array if layout is Layout.LayoutLeft or recording.current() else part_of_block
        if make is part_of_block:
            size = max(math.prod(shape), 1) * record.itemsize
            block = storage.allocate((size,), dtypes.uint8, device, zeroed=True, space=space)
        cls = dtype if record_types.is_record_class(dtype) else None
        strides = strided.dense_strides(shape, record.itemsize, range(len(shape)))
        self._set(
            record, cls, shape, layout, _lay_out(record, cls, shape, strides, 0, layout, make)
        )

        self._fill_defaults()

    def _fill_defaults(self) -> None:
        for field in self._fields.values():
            if isinstance(field, RecordView):
                field._fill_defaults()
        for name, value in record_types.defaults_of(self._cls):
            if record_types.is_record_class(type(value)) or np.any(value):
                self[name] = value

    def _set(self, *values: Any) -> RecordView:
        for name, value in zip(
            ("dtype", "_cls", "shape", "layout", "_fields"), values, strict=True
        ):
            object.__setattr__(self, name, value)
        return self

    def _first_array(self) -> View:
        first = next(iter(self._fields.values()))
        return typing.cast(View, first._first_array() if isinstance(first, RecordView) else first)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Device:
        return self._first_array().device

    @property
    def space(self) -> MemorySpace:
        return self._first_array().space

    def extent(self, axis: int) -> int:
        return self.shape[axis]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("one record has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._part(key if isinstance(key, tuple) else (key,))
        if key not in self._fields:
            raise KeyError(
                f"the records have no field {key!r}; they have {', '.join(self._fields)}"
            )
        field = self._fields[key]
        if isinstance(field, RecordView):
            return field
        # A View of its own, since resizing this one would leave the fields with different shapes.
        return share(memory_of(field)) if field.ndim else field[()]

    def _part(self, key: tuple[Any, ...]) -> RecordView:
        if not all(k is ... or k is None or isinstance(k, slice) or np.ndim(k) == 0 for k in key):
            raise IndexError("records take integers and slices; choose a field before gathering")
        key = tuple(
            k if k is ... or k is None or isinstance(k, slice) else k.__index__() for k in key
        )
        shape = np.broadcast_to(0, self.shape)[key].shape
        if ... in key:
            gap, given = key.index(...), sum(k is not None for k in key) - 1
            key = (*key[:gap], *[slice(None)] * (self.ndim - given), *key[gap + 1 :])
        fields = {
            name: field._part(key)
            if isinstance(field, RecordView)
            else share(strided.indexed(memory_of(field), key))
            for name, field in self._fields.items()
        }
        return object.__new__(RecordView)._set(self.dtype, self._cls, shape, self.layout, fields)

    def __setitem__(self, key: Any, value: Any) -> None:
        """As in NumPy, the fields of records or of a tuple correspond to these by position."""
        if isinstance(key, str):
            self[key]  # raises if there is no such field
            self._fields[key][...] = value
            return
        target = self[key]
        if isinstance(value, RecordView):
            value = value.to_numpy() if value.device != self.device else value
        if isinstance(value, list):
            value = np.array([*map(_as_tuple, value)], self.dtype)
        names = getattr(getattr(value, "dtype", None), "names", None)
        items = [value[name] for name in names] if names else _as_tuple(value)
        items = items if isinstance(items, list | tuple) else [items] * len(self._fields)
        if len(items) != len(self._fields):
            raise ValueError(f"cannot store {len(items)} values in {len(self._fields)} fields")
        for name, item in zip(self._fields, items, strict=True):
            target[name] = item

    def __eq__(self, other: object) -> Any:
        return self.to_numpy() == (other.to_numpy() if isinstance(other, RecordView) else other)

    def __ne__(self, other: object) -> Any:
        return ~np.asarray(self == other)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"the records have no field {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        self[name] = value

    def to_numpy(self) -> NDArray[Any]:
        """A new structured array with the same records."""
        array = np.zeros(self.shape, self.dtype)
        for name, field in self._fields.items():
            array[name] = field.to_numpy()
        return array

    def copy(self) -> RecordView:
        """New records with the same values, in the same place and layout."""
        return copy.copy(self)

    def from_numpy(self, array: Any) -> None:
        """Copy a structured array's records in."""
        self[...] = array

    def to_device(self, device: Any) -> RecordView:
        """The records on `device`, in the same layout. It is a copy, unless they are there."""
        if devices.holds(device, devices.resolve(device), memory_of(self._first_array())):
            return self
        return _filled(self.to_numpy(), self._cls, device, self.layout)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("NumPy can share the memory of each field, but not of the records")
        array = np.asarray(self.to_numpy(), dtype)
        array.flags.writeable = bool(copy)  # or a write to it would be lost
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        place = self.space if self.space.is_managed else self.device
        return _filled, (self.to_numpy(), self._cls, place, self.layout)

    def __repr__(self) -> str:
        elements = np.array2string(self.to_numpy(), separator=", ", prefix="RecordView(")
        return f"RecordView({elements}, {self._cls.__name__ if self._cls else self.dtype})"


def as_records(records: Any, device: Any) -> RecordView:
    """A View of records, or a copy of a structured array, on `device`."""
    if isinstance(records, RecordView):
        return records.to_device(device)
    return _filled(np.asarray(records), None, device, Layout.LayoutDefault)


def _filled(array: NDArray[Any], cls: type | None, place: Any, layout: Layout) -> RecordView:
    """Stored pickles name this function."""
    records = RecordView(array.shape, cls or array.dtype, place, layout)
    records.from_numpy(array)
    return records


def _as_tuple(value: Any) -> Any:
    """The fields of an instance of a record's class. Any other value stays as it is."""
    if not record_types.is_record_class(type(value)):
        return value
    return tuple(
        _as_tuple(getattr(value, name)) for name in record_types.annotations_of(type(value))
    )


def _lay_out(
    record: np.dtype[Any],
    cls: type | None,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    start: int,
    layout: Layout,
    make: Callable[..., View],
) -> dict[str, Any]:
    """The fields. `make` gets each one's shape, dtype and place in an array of structs."""
    fields: dict[str, Any] = {}
    annotations = record_types.annotations_of(cls) if cls else {}
    for name, (dtype, offset, *_) in (record.fields or {}).items():
        base, own = dtype.base, dtype.shape
        extents = (*shape, *own)
        steps = (*strides, *strided.dense_strides(own, base.itemsize, range(len(own))))
        if not base.names:
            fields[name] = make(extents, base, steps, start + offset)
            continue
        inner = (
            annotations.get(name) if record_types.is_record_class(annotations.get(name)) else None
        )
        members = _lay_out(base, inner, extents, steps, start + offset, layout, make)
        fields[name] = object.__new__(RecordView)._set(base, inner, extents, layout, members)
    return fields


def _new_view(*args: Any, **keywords: Any) -> View | RecordView:
    """What a call of the class `View` runs."""
    if record_types.describes_records(args[1] if len(args) > 1 else keywords.get("dtype")):
        return RecordView(*args, **keywords)
    return typing.cast(View, type.__call__(View, *args, **keywords))


_core.set_view_constructor(recording.planned(_new_view))
