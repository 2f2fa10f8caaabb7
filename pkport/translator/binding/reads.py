"""Looks up what a workunit uses from outside, and records each lookup.

The core repeats the lookups at every launch (bindings/dispatch/reads.hpp). Numbers and arrays
become kernel parameters, so they may change freely. Anything else must be as it was, or the
workunit is translated again.
"""

from __future__ import annotations

import enum
import functools
import math
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, cast

import numpy as np

from pkport import _core, classifier, dtypes, strided, view_fields
from pkport.dtypes import DType
from pkport.errors import Position
from pkport.ir.build import const
from pkport.ir.nodes import Array, Expr, Extent, Var, Window
from pkport.translator.binding import bare_names
from pkport.translator.binding.bare_names import ABSENT
from pkport.translator.limits import DEEPEST_NESTING, LARGEST_VALUE, SHORT_EXTENT
from pkport.translator.source.decorators import options_of
from pkport.translator.values import (
    ArrayRef,
    Literal,
    Number,
    PythonObject,
    Records,
    TupleValue,
    Value,
)

LONGEST_TUPLE = 256

# Their attributes are constants, so a launch need not read them again.
_FIXED_MODULES = {"builtins", "cmath", "math", "operator", "numpy", "numpy.linalg", "pkport"}
_PYTHON_KINDS = (*dtypes.OF_PYTHON.values(), dtypes.uint64)


class UnusableValueError(TypeError):
    """A kernel cannot take this value. The builder adds the line that asked for it."""


class ReadSource(enum.IntEnum):
    """Where a read finds its object, given the object in its parent's slot and its key."""

    KEYWORD = 0
    INITIAL = 1  # the launch's `initial_value`
    GLOBAL = 2
    CELL = 3
    ATTRIBUTE = 4
    ITEM = 5
    EXTRA = 6  # a positional argument after the workunit
    AGAIN = 7  # the parent's own object, for a second test of it
    KEY = 8  # the key itself


class Expect(enum.IntEnum):
    """What a later launch must find there, if it is to use the same kernel."""

    ANYTHING = 0
    MISSING = 1
    SAME = 2
    EQUAL = 3
    TYPE = 4
    LENGTH = 5
    CODE = 6
    SCALAR = 7
    ARRAY = 8
    TWIN = 9  # `expected(object, other)` is true, where `other` is in the slot `size`


@dataclass(slots=True)
class RecordedRead:
    """One lookup. Slot 0 holds the workunit, and slot k what the k-th read finds."""

    parent: int  # a slot
    step: ReadSource
    key: Any
    expect: Expect = Expect.ANYTHING
    expected: Any = None
    kind: int = 0  # the core's number for a dtype
    size: int = 0  # a rank, a length or a slot
    unit_axis: int = -1
    written: bool = False  # of a number, this means that each launch adds one to it
    is_atomic: bool = False
    is_packed: bool = False
    spanned: bytes | None = None  # of an array: what `expected` was for its expressions alone


_Place = tuple[int, ReadSource, Any]  # a read's parent, source and key


class ReadRecorder:
    def __init__(self, atomic: Collection[str] = ()) -> None:
        self.atomic = set(atomic)  # the names of the arrays that are declared atomic
        self.recorded: list[RecordedRead] = []
        self.constants: list[tuple[Any, str, Any]] = []  # lookups with no read: owner, name, value
        self.parameters: list[Array | Var] = []
        self._arrays: dict[Array, tuple[RecordedRead, strided.Data]] = {}
        self._objects: dict[_Place, tuple[int, Any]] = {}  # the slot and its object
        self._values: dict[_Place, Value | None] = {}
        self._outer_integers: dict[Expr, tuple[int, int]] = {}  # the slot and the value
        self._specialized: set[Expr] = set()
        self.flag_bits: dict[Expr, int] = {}  # for each IntFlag, the bits that its class inverts
        self._record_name = ""  # of the array of records whose field is being read
        self._items = self._depth = 0  # of the nested tuples that are being read

    def keyword(self, name: str, value: Any, dtype: DType | None = None) -> Value:
        """A launch's keyword argument. `dtype` is what the parameter's annotation asks for."""
        if isinstance(value, list):
            raise TypeError(f"'{name}' is a list; pass pk.array({name}), or a tuple")
        takes_large = dtype is not None and (dtype is dtypes.uint64 or dtype.kind in "fc")
        if type(value) is int and not -(2**63) <= value < (2**64 if takes_large else 2**63):
            remedy = f"; pass np.uint64({name}) for an unsigned one" if 0 < value < 2**64 else ""
            raise OverflowError(f"'{name}' does not fit in a 64-bit integer{remedy}")
        return cast(Value, self._follow(0, ReadSource.KEYWORD, sys.intern(name), value, name))

    def initial(self, value: Any) -> Value | None:
        value = ABSENT if value is None else value
        return self._follow(0, ReadSource.INITIAL, None, value, "initial_value")

    def extra(self, number: int, value: Any, name: str) -> Value:
        """The `number`-th of the launch's positional arguments after the workunit."""
        return cast(Value, self._follow(0, ReadSource.EXTRA, number, value, name))

    def constant(self, parent: int, step: ReadSource, key: Any, value: Any) -> Any:
        """Record that the kernel is specialised for `value`, and return it."""
        key = sys.intern(key) if isinstance(key, str) else key
        if (
            isinstance(value, float | np.floating | dtypes.BrainFloatScalar)
            and not abs(float(value)) > 0
        ):
            # `==` would confuse -0.0 with 0.0, and would never match a NaN.
            slot, text = self._record(RecordedRead(parent, step, key)), repr(value)
            self._retest(slot, Expect.TWIN, functools.partial(_has_repr, text))
        else:
            self._record(RecordedRead(parent, step, key, Expect.EQUAL, value))
        return value

    def fixed_number(self, name: str, value: np.generic) -> Number:
        """A parameter for a number that differs between processes, so is not compiled in."""
        return cast(Number, self._follow(0, ReadSource.KEY, value, value, name))

    def outer_integer(self, var: Var) -> int | None:
        """What an int from a global or a closure is in this launch."""
        return self._outer_integers[var][1] if var in self._outer_integers else None

    def extent(self, extent: Extent) -> int | None:
        """What an extent is in this launch. None if it is a distributed View's."""
        is_plain = extent.array in self._arrays and not extent.array.windows
        return self._arrays[extent.array][1].shape[extent.axis] if is_plain else None

    def specialize(self, expr: Expr) -> None:
        """Compile for this value of an outer int or a short extent, or for any long extent."""
        if expr in self._specialized:
            return
        self._specialized.add(expr)
        if not isinstance(expr, Extent):
            slot, value = self._outer_integers[expr]
            return self._retest(slot, Expect.EQUAL, value)
        read, data = self._arrays[expr.array]
        keys, length = bytearray(read.expected or data.ndim), data.shape[expr.axis]
        keys[expr.axis] = length + 1 if length <= SHORT_EXTENT else 255  # see `has_extents`
        read.expected = bytes(keys)

    def counter(self, owner: PythonObject, name: str) -> Number:
        """Read an int attribute, and make each launch add one to it."""
        number = self.attribute(owner, name)
        assert isinstance(number, Number) and owner.slot is not None
        self.recorded[self._objects[owner.slot, ReadSource.ATTRIBUTE, name][0] - 1].written = True
        return number

    def require_unambiguous(
        self, function: PythonObject, functor: PythonObject, name: str, position: Position
    ) -> None:
        """Refuse a bare name whose member and outer variable differ, now or at a later launch.

        Both must have been read already.
        """
        place = function.slot or 0, *_outer_source(function, name)
        outer_slot, outer = self._objects.get(place, (0, ABSENT))
        member_slot, member = self._objects[functor.slot or 0, ReadSource.ATTRIBUTE, name]
        if bare_names.is_rival(outer, member):
            bare_names.require_unambiguous(name, outer, member, position)
            self._retest(outer_slot, Expect.TWIN, bare_names.same_value, member_slot)

    def name(self, function: PythonObject, name: str) -> Value | None:
        """A closure variable, a global or a builtin, as `function` sees it."""
        value = bare_names.outer_value(function.value, name)
        return self._follow(function.slot, *_outer_source(function, name), value, name)

    def attribute(self, owner: PythonObject, name: str) -> Value | None:
        slot = owner.slot
        if _is_fixed_module(owner.value):
            slot = self.pin(owner) and None
        value = getattr(owner.value, name, ABSENT)
        if slot is None:
            self.constants.append((owner.value, name, value))
        label = owner.name if name.startswith("__") else f"{owner.name}.{name}"
        return self._follow(slot, ReadSource.ATTRIBUTE, sys.intern(name), value, label)

    def item(self, owner: PythonObject, key: Any, name: str) -> Value | None:
        try:
            value = owner.value[key]
        except LookupError:
            value = ABSENT
        return self._follow(owner.slot, ReadSource.ITEM, key, value, name)

    def opaque(
        self, owner: PythonObject, name: str, expect: Expect = Expect.ANYTHING
    ) -> PythonObject:
        """An attribute that is not itself a kernel's value, such as a function's defaults."""
        value = getattr(owner.value, name)
        if owner.slot is None:
            return PythonObject(value, None, name)
        if (place := (owner.slot, ReadSource.ATTRIBUTE, sys.intern(name))) not in self._values:
            expected = dict(value) if isinstance(value, dict) else value
            read = RecordedRead(*place, expect, None if expect is Expect.ANYTHING else expected)
            if expect is Expect.LENGTH:
                read.expected, read.size = type(value), len(value)
            self._values[place] = PythonObject(value, self._record(read), name)
        return cast(PythonObject, self._values[place])

    def default_of(self, function: PythonObject, name: str) -> tuple[PythonObject, int | str]:
        """The tuple or the dict that holds a parameter's default value, and the key of that."""
        if name in (function.value.__kwdefaults__ or {}):
            return self.opaque(function, "__kwdefaults__"), name
        code = function.value.__code__
        from_end = code.co_varnames.index(name) - code.co_argcount
        return self.opaque(function, "__defaults__"), from_end

    def pin(self, outer: Value | None) -> Any:
        """The Python object, which later launches must then find again. None for other values."""
        if not isinstance(outer, PythonObject):
            return None
        if outer.slot:
            read = self.recorded[outer.slot - 1]
            read.expect, read.expected = Expect.SAME, outer.value
        return outer.value

    def finish(self, written: set[Array]) -> bool:
        """Note which arrays are written. Returns whether one of them may overlap another array."""
        for array, (read, data) in self._arrays.items():
            read.written = array in written
            if read.written:
                _, value = self._objects.get((read.parent, read.step, read.key), (0, None))
                use = f", and the workunit writes to it{classifier.why_read_only(value)}"
                strided.require_writeable(data, f"'{array.name}'", use)
        return any(
            array is not other and _core.may_collide(self._arrays[array][1], data)
            for array in written
            for other, (_, data) in self._arrays.items()
        )

    def dense_rows(self) -> dict[Array, tuple[int, ...]]:
        """The shape of a row, for each array whose rows are known and in C's order with no gaps.

        The variant then serves only arrays of which that is as true, or as false, as now.
        """
        shapes = {}
        for array, (read, data) in self._arrays.items():
            lengths = (read.expected or b"")[1 : array.rank]
            if (
                lengths
                and not array.is_packed
                and all(1 < key <= SHORT_EXTENT + 1 for key in lengths)
            ):
                read.expected += bytes([is_dense := _is_dense(data)])  # see `has_extents`
                if is_dense:
                    shapes[array] = data.shape[1:]
            read.spanned = read.expected
        return shapes

    def specialize_rows(self, array: Array, count: int) -> bool:
        """Compile for the last `count` extents, and for whether it is dense, which is returned."""
        read, data = self._arrays[array]
        keys = (read.expected or bytes(array.rank))[: array.rank - count]
        keys += bytes(length + 1 for length in data.shape[-count:])
        read.expected = keys + bytes([is_dense := _is_dense(data)])
        return is_dense

    def _record(self, read: RecordedRead) -> int:
        self.recorded.append(read)
        return len(self.recorded)

    def _retest(self, slot: int, expect: Expect, expected: Any, other: int = 0) -> None:
        self._record(RecordedRead(slot, ReadSource.AGAIN, None, expect, expected, size=other))

    def _follow(
        self, parent: int | None, step: ReadSource, key: Any, value: Any, name: str
    ) -> Value | None:
        """Record a read, unless it is recorded already or its parent never changes."""
        if parent is None:
            return None if value is ABSENT else _fixed(value, name)
        if (place := (parent, step, key)) not in self._values:
            try:
                self._values[place] = self._to_value(RecordedRead(*place), value, name)
            except UnusableValueError:
                raise
            except TypeError as error:
                raise UnusableValueError(f"a workunit cannot use '{name:.60}': {error}") from None
        return self._values[place]

    def _to_value(self, read: RecordedRead, value: Any, name: str) -> Value | None:
        """Record `read`, with what later launches must find, and return the kernel's value."""
        slot = self._record(read)
        self._objects[read.parent, read.step, read.key] = slot, value
        if value is ABSENT:
            read.expect = Expect.MISSING
            return None
        plain = classifier.model_of(value)
        is_argument = read.step in (ReadSource.KEYWORD, ReadSource.INITIAL, ReadSource.EXTRA)
        is_large = type(plain) is int and not -(2**63) <= plain < 2 ** (64 if is_argument else 63)
        if value is None or isinstance(value, str) or is_large:
            read.expect, read.expected = Expect.EQUAL, value
            return Literal(plain, name)
        if classifier.holds_records(plain):
            read.expect, read.expected = Expect.TYPE, type(value)
            return self._records(PythonObject(value, slot, name))
        if isinstance(plain, strided.DATA_TYPES):
            read.is_atomic = view_fields.is_atomic(value)
            return self._array(read, plain, name)
        if description := _core.describe(plain):
            read.expect, read.kind = Expect.SCALAR, description[0]
            dtype = (*dtypes.ALL, *_PYTHON_KINDS)[read.kind]
            self.parameters.append(var := Var(name, dtype))
            if type(value) is int and read.step in (ReadSource.GLOBAL, ReadSource.CELL):
                self._outer_integers[var] = slot, value
            if isinstance(value, enum.Enum):  # to NumPy, only a plain int is weak
                self._retest(slot, Expect.TYPE, type(value))
                if isinstance(value, enum.IntFlag):
                    self.flag_bits[var] = int(~type(value)(0))
                return Number(var)
            return Number(var, weak=read.kind >= len(dtypes.ALL) and dtype is not dtypes.uint64)
        if isinstance(plain, np.generic):
            dtypes.as_dtype(plain.dtype)  # raises, since the core did not know the dtype
        outer = PythonObject(value, slot, name)
        read.expect, read.expected = Expect.TYPE, type(value)
        if isinstance(value, classifier.BlockBase):
            return self._distributed_view(outer)
        if options_of(value):
            read.expect, read.expected = Expect.CODE, value.__code__
        elif isinstance(value, tuple | list):
            read.expect, read.size = Expect.LENGTH, len(value)
            return self._tuple(outer)
        return outer

    def _records(self, outer: PythonObject) -> Records:
        """A field is read when it is first used."""
        dtype, source, cls = self.opaque(outer, "dtype", Expect.EQUAL).value, outer, None
        if isinstance(outer.value, classifier.RecordsBase):
            source, cls = self.opaque(outer, "_fields"), self.opaque(outer, "_cls", Expect.SAME)
        elif isinstance(outer.value, np.void):  # a record of an array is a view of it
            slot = self._record(RecordedRead(outer.slot or 0, ReadSource.ITEM, ...))
            source = PythonObject(np.asarray(outer.value), slot, outer.name)

        def field(name: str) -> Any:
            before, self._record_name = self._record_name, record_name
            try:
                return self.item(source, name, f"{outer.name}.{name}")
            finally:
                self._record_name = before

        record_name = self._record_name or outer.name
        # Any field knows the shape. A GPU may have to copy this one, so it is the smallest.
        smallest = field(min(dtype.names, key=lambda name: _locator_cost(dtype[name])))
        array, rank = getattr(smallest, "place", smallest), outer.value.ndim
        place = replace(array, axes=array.axes[:rank], label=outer.name)
        return Records(outer.name, dtype, cls if cls and cls.value else None, field, rank, place)

    def _distributed_view(self, view: PythonObject) -> ArrayRef:
        numbers, windows = self.opaque(view, "_windows"), []
        for axis, is_periodic in enumerate(self.opaque(view, "periodic", Expect.EQUAL).value):
            for k, role in enumerate(("size", "origin", "margin", "count")):
                self.item(numbers, 4 * axis + k, f"{view.name}_{role}{axis}")
            windows.append(Window(is_periodic, *self.parameters[-4:]))  # type: ignore[arg-type]
        self._record(read := RecordedRead(view.slot or 0, ReadSource.ATTRIBUTE, "_pkport_cells"))
        return self._array(read, view.value._pkport_cells, view.name, tuple(windows))

    def _array(
        self, read: RecordedRead, data: strided.Data, name: str, windows: tuple[Window, ...] = ()
    ) -> ArrayRef:
        if not (packed := classifier.packed_layout(data)):
            classifier.require_usable(data)
        read.kind, read.unit_axis = packed or _core.describe(data) or (0, 0)
        read.is_packed = bool(packed)
        read.expect, read.size = Expect.ARRAY, data.ndim
        unit_axis = read.unit_axis if read.unit_axis >= 0 else None
        is_atomic = read.is_atomic or name in self.atomic
        dtype = dtypes.ALL[read.kind]
        if packed and is_atomic:
            raise TypeError("its elements are unaligned, and so cannot be declared atomic")
        array = Array(
            name,
            dtype,
            data.ndim,
            unit_axis,
            is_atomic=is_atomic,
            windows=windows,
            is_packed=read.is_packed,
            record=(self._record_name, abs(data.strides[0]))
            if self._record_name and data.ndim
            else None,
        )
        self.parameters.append(array)
        self._arrays[array] = read, data
        return ArrayRef.whole(array)

    def _tuple(self, outer: PythonObject) -> TupleValue:
        if len(outer.value) > LONGEST_TUPLE:
            raise TypeError(f"it has over {LONGEST_TUPLE} items; make it an array")
        self._items = len(outer.value) + (self._items if self._depth else 0)
        if self._items > LARGEST_VALUE or self._depth >= DEEPEST_NESTING:
            limit = f"{LARGEST_VALUE:,} items or {DEEPEST_NESTING} levels"
            raise TypeError(f"it is over {limit} in all")
        self._depth += 1
        try:
            items = [self.item(outer, k, f"{outer.name}[{k}]") for k in range(len(outer.value))]
        finally:
            self._depth -= 1
        fields = getattr(outer.value, "__match_args__", ())
        return TupleValue(tuple(item for item in items if item), fields)


def _has_repr(text: str, value: Any, _: Any) -> bool:
    return repr(value) == text


def _is_dense(data: strided.Data) -> bool:
    return all(
        stride == data.dtype.itemsize * math.prod(data.shape[axis + 1 :])
        for axis, stride in enumerate(data.strides)
    )


def _locator_cost(field: np.dtype[Any]) -> tuple[bool, int]:
    """Text and other fields that a kernel cannot take come last."""
    return dtypes.kind_of(field.base) not in "biufc", field.itemsize


def _outer_source(function: PythonObject, name: str) -> tuple[ReadSource, Any]:
    """Where `function` finds a name that is no local: the source of the read, and its key."""
    free_names = function.value.__code__.co_freevars
    if name in free_names:
        return ReadSource.CELL, free_names.index(name)
    return ReadSource.GLOBAL, sys.intern(name)


def _is_fixed_module(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else ""
    return name in _FIXED_MODULES and sys.modules.get(name) is value


def _fixed(value: Any, name: str) -> Value:
    """The value of something that never changes, and so needs no recorded read."""
    if value is None or type(value) in (bool, int, float, complex, str):
        return Literal(value)
    if isinstance(value, np.generic) and _core.describe(value):
        return Number(const(value, dtypes.as_dtype(value.dtype)))
    return PythonObject(value, None, name)
