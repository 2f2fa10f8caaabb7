"""Looks up what a workunit uses from outside, and records each lookup.

The core replays the record on every launch (bindings/reads.hpp). Numbers and arrays become kernel
parameters, so they may change freely; anything else must still be as it was.
"""

from __future__ import annotations

import builtins
import cmath
import enum
import math
import operator
import sys
from collections.abc import Collection
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from pkport import _core, classifier, dtypes, strided
from pkport.dtypes import DType
from pkport.errors import Position
from pkport.ir.build import const
from pkport.ir.nodes import Array, Expr, Var, Window
from pkport.translator.binding import bare_names
from pkport.translator.binding.bare_names import ABSENT
from pkport.translator.limits import DEEPEST_NESTING, LARGEST_VALUE
from pkport.translator.source.decorators import options_of
from pkport.translator.values import ArrayRef, Literal, Number, PythonObject, TupleValue, Value

LONGEST_TUPLE = 256

_PYTHON_KINDS = (*dtypes.OF_PYTHON.values(), dtypes.uint64)


class UnusableValueError(TypeError):
    """A kernel cannot take this value. Whoever knows the line that asked for it adds that."""


class ReadSource(enum.IntEnum):
    KEYWORD = 0
    INITIAL = 1
    GLOBAL = 2
    CELL = 3
    ATTRIBUTE = 4
    ITEM = 5
    EXTRA = 6
    AGAIN = 7


class Expect(enum.IntEnum):
    ANYTHING = 0
    MISSING = 1
    SAME = 2
    EQUAL = 3
    TYPE = 4
    LENGTH = 5
    CODE = 6
    SCALAR = 7
    ARRAY = 8
    TWIN = 9


@dataclass(slots=True)
class RecordedRead:
    parent: int
    step: ReadSource
    key: Any
    expect: Expect = Expect.ANYTHING
    expected: Any = None
    kind: int = 0
    size: int = 0
    unit_axis: int = -1
    written: bool = False  # of a number: each launch adds one to it
    is_atomic: bool = False


class ReadRecorder:
    def __init__(self, atomic: Collection[str] = ()) -> None:
        self.atomic = set(atomic)  # the names of the arrays that are declared atomic
        self._found: dict[
            tuple[int, ReadSource, Any], tuple[int, Any]
        ] = {}  # the slot and its object
        self.recorded: list[RecordedRead] = []
        self.parameters: list[Array | Var] = []
        self._arrays: dict[Array, tuple[RecordedRead, strided.Data]] = {}
        self._seen: dict[tuple[int, ReadSource, Any], Value | None] = {}
        self._outer_integers: dict[Expr, tuple[int, int]] = {}  # the slot and the value
        self._items = self._depth = 0  # of the nested tuples that are being read

    def keyword(self, name: str, value: Any, wanted: DType | None = None) -> Value:
        """`wanted` is the dtype that the parameter's annotation asks for."""
        if isinstance(value, list):
            raise TypeError(f"'{name}' is a list; pass pk.array({name}), or a tuple")
        takes_large = wanted is not None and (wanted is dtypes.uint64 or wanted.kind in "fc")
        if type(value) is int and not -(2**63) <= value < (2**64 if takes_large else 2**63):
            remedy = f"; pass np.uint64({name}) for an unsigned one" if 0 < value < 2**64 else ""
            raise OverflowError(f"'{name}' does not fit in a 64-bit integer{remedy}")
        found = self._follow(0, ReadSource.KEYWORD, sys.intern(name), value, name, is_argument=True)
        assert found
        return found

    def initial(self, value: Any) -> Value | None:
        value = ABSENT if value is None else value
        return self._follow(0, ReadSource.INITIAL, None, value, "initial_value", is_argument=True)

    def extra(self, number: int, value: Any, name: str) -> Value:
        """What follows the workunit among a launch's positional arguments."""
        found = self._follow(0, ReadSource.EXTRA, number, value, name, is_argument=True)
        assert found
        return found

    def constant(self, parent: int, step: ReadSource, key: Any, value: Any) -> Any:
        key = sys.intern(key) if isinstance(key, str) else key
        if isinstance(value, float | np.floating) and not abs(float(value)) > 0:
            # `==` takes -0.0 for 0.0, and no NaN for any.
            slot, text = self._record(RecordedRead(parent, step, key)), repr(value)
            self._record(
                RecordedRead(
                    slot, ReadSource.AGAIN, None, Expect.TWIN, lambda a, _: repr(a) == text
                )
            )
        else:
            self._record(RecordedRead(parent, step, key, Expect.EQUAL, value))
        return value

    def settled(self, expr: Expr) -> Expr:
        """An int from a global or a closure becomes a constant, with a kernel for each value."""
        if expr not in self._outer_integers:
            return expr
        slot, value = self._outer_integers[expr]
        self._record(RecordedRead(slot, ReadSource.AGAIN, None, Expect.EQUAL, value))
        return const(value)

    def counter(self, host: PythonObject, name: str) -> Number:
        """An int attribute, to which each launch adds one."""
        found = self.attribute(host, name)
        assert isinstance(found, Number) and host.slot is not None
        self.recorded[self._found[host.slot, ReadSource.ATTRIBUTE, name][0] - 1].written = True
        return found

    def require_unambiguous(
        self, function: PythonObject, functor: PythonObject, name: str, position: Position
    ) -> None:
        """Refuse a bare name whose member and outer variable differ, now or at a later launch.

        Both must have been read already.
        """
        outer_slot, outer = self._found.get(
            (function.slot or 0, *_outer_source(function, name)), (0, ABSENT)
        )
        member_slot, member = self._found[functor.slot or 0, ReadSource.ATTRIBUTE, name]
        if bare_names.is_rival(outer, member):
            bare_names.require_unambiguous(name, outer, member, position)
            twin = Expect.TWIN, bare_names.same_value
            self._record(RecordedRead(outer_slot, ReadSource.AGAIN, None, *twin, size=member_slot))

    def name(self, function: PythonObject, name: str) -> Value | None:
        """A closure variable, a global or a builtin, as `function` sees it."""
        value = bare_names.outer_value(function.value, name)
        return self._follow(function.slot, *_outer_source(function, name), value, name)

    def attribute(self, host: PythonObject, name: str) -> Value | None:
        slot = host.slot
        if any(host.value is module for module in _fixed_modules()):
            slot = self.pin(host) and None
        value = getattr(host.value, name, ABSENT)
        label = host.name if name.startswith("__") else f"{host.name}.{name}"
        return self._follow(slot, ReadSource.ATTRIBUTE, sys.intern(name), value, label)

    def method_receiver(self, work: PythonObject) -> Value | None:
        """The `self` of a bound workunit."""
        return self.attribute(work, "__self__") if isinstance(work.value, MethodType) else None

    def item(self, host: PythonObject, key: Any, name: str) -> Value | None:
        try:
            value = host.value[key]
        except LookupError:
            value = ABSENT
        return self._follow(host.slot, ReadSource.ITEM, key, value, name)

    def opaque(
        self, host: PythonObject, name: str, expect: Expect = Expect.ANYTHING
    ) -> PythonObject:
        """An attribute that is not itself a kernel's value, such as a function's defaults."""
        value = getattr(host.value, name)
        if host.slot is None:
            return PythonObject(value, None, name)
        if (host.slot, ReadSource.ATTRIBUTE, name) not in self._seen:
            expected = dict(value) if isinstance(value, dict) else value
            read = RecordedRead(host.slot, ReadSource.ATTRIBUTE, sys.intern(name), expect)
            read.expected = None if expect is Expect.ANYTHING else expected
            self._seen[host.slot, ReadSource.ATTRIBUTE, name] = PythonObject(
                value, self._record(read), name
            )
        found = self._seen[host.slot, ReadSource.ATTRIBUTE, name]
        assert isinstance(found, PythonObject)
        return found

    def pin(self, host: PythonObject) -> Any:
        """The object itself, which later launches must then find again."""
        if host.slot:
            read = self.recorded[host.slot - 1]
            read.expect, read.expected = Expect.SAME, host.value
        return host.value

    def finish(self, written: set[Array]) -> bool:
        """Note which arrays are written. Returns whether one of them may overlap another array."""
        for array, (read, data) in self._arrays.items():
            read.written = array in written
            if read.written:
                strided.require_writeable(
                    data, f"'{array.name}'", ", and the workunit writes to it"
                )
        return any(
            array is not other and strided.may_overlap(self._arrays[array][1], data)
            for array in written
            for other, (_, data) in self._arrays.items()
        )

    def _record(self, read: RecordedRead) -> int:
        self.recorded.append(read)
        return len(self.recorded)

    def _follow(
        self,
        parent: int | None,
        step: ReadSource,
        key: Any,
        value: Any,
        name: str,
        is_argument: bool = False,
    ) -> Value | None:
        if parent is None:
            return None if value is ABSENT else _fixed(value, name)
        if (parent, step, key) not in self._seen:
            try:
                found = self._classify(RecordedRead(parent, step, key), value, name, is_argument)
            except UnusableValueError:
                raise
            except TypeError as error:
                raise UnusableValueError(f"a workunit cannot use '{name:.60}': {error}") from None
            self._seen[parent, step, key] = found
        return self._seen[parent, step, key]

    def _classify(
        self, read: RecordedRead, value: Any, name: str, is_argument: bool
    ) -> Value | None:
        slot = self._record(read)
        self._found[read.parent, read.step, read.key] = slot, value
        if value is ABSENT:
            read.expect = Expect.MISSING
            return None
        plain = classifier.model_of(value)
        is_large = type(plain) is int and not -(2**63) <= plain < 2 ** (64 if is_argument else 63)
        if value is None or isinstance(value, str) or is_large:
            read.expect, read.expected = Expect.EQUAL, value
            return Literal(plain, name)
        if isinstance(plain, strided.DATA_TYPES):
            read.is_atomic = isinstance(value, _core.ViewBase) and value._is_atomic
            return self._array(read, plain, name)
        if description := _core.describe(plain):
            read.expect, read.kind = Expect.SCALAR, description[0]
            dtype = (*dtypes.ALL, *_PYTHON_KINDS)[read.kind]
            self.parameters.append(var := Var(name, dtype))
            if type(value) is int and read.step in (ReadSource.GLOBAL, ReadSource.CELL):
                self._outer_integers[var] = slot, value
            return Number(var, weak=read.kind >= len(dtypes.ALL) and dtype is not dtypes.uint64)
        if isinstance(plain, np.generic):
            dtypes.as_dtype(plain.dtype)
        host = PythonObject(value, slot, name)
        read.expect, read.expected = Expect.TYPE, type(value)
        if isinstance(value, classifier.BlockBase):
            return self._block(host)
        if options_of(value):
            read.expect, read.expected = Expect.CODE, value.__code__
        elif isinstance(value, tuple | list):
            read.expect, read.size = Expect.LENGTH, len(value)
            return self._group(host)
        return host

    def _block(self, host: PythonObject) -> ArrayRef:
        numbers, windows = self.opaque(host, "_windows"), []
        for axis, is_periodic in enumerate(self.opaque(host, "periodic", Expect.EQUAL).value):
            for k, role in enumerate(("size", "origin", "margin", "count")):
                self.item(numbers, 4 * axis + k, f"{host.name}_{role}{axis}")
            windows.append(Window(is_periodic, *self.parameters[-4:]))  # type: ignore[arg-type]
        self._record(read := RecordedRead(host.slot or 0, ReadSource.ATTRIBUTE, "_pkport_cells"))
        return self._array(read, host.value._pkport_cells, host.name, tuple(windows))

    def _array(
        self, read: RecordedRead, data: strided.Data, name: str, windows: tuple[Window, ...] = ()
    ) -> ArrayRef:
        classifier.require_usable(data)
        read.kind, read.unit_axis = _core.describe(data) or (0, 0)
        read.expect, read.size = Expect.ARRAY, data.ndim
        unit_axis = read.unit_axis if read.unit_axis >= 0 else None
        is_atomic = read.is_atomic or name in self.atomic
        dtype = dtypes.ALL[read.kind]
        array = Array(name, dtype, data.ndim, unit_axis, is_atomic=is_atomic, windows=windows)
        self.parameters.append(array)
        self._arrays[array] = read, data
        return ArrayRef.whole(array)

    def _group(self, host: PythonObject) -> TupleValue:
        if len(host.value) > LONGEST_TUPLE:
            raise TypeError(f"it has over {LONGEST_TUPLE} items; make it an array")
        self._items = len(host.value) + (self._items if self._depth else 0)
        if self._items > LARGEST_VALUE or self._depth >= DEEPEST_NESTING:
            raise TypeError(
                f"it is over {LARGEST_VALUE:,} items or {DEEPEST_NESTING} levels in all"
            )
        self._depth += 1
        try:
            items = [self.item(host, k, f"{host.name}[{k}]") for k in range(len(host.value))]
        finally:
            self._depth -= 1
        fields = getattr(host.value, "__match_args__", ())
        return TupleValue(tuple(item for item in items if item), fields)


def _outer_source(function: PythonObject, name: str) -> tuple[ReadSource, Any]:
    """Where `function` finds a name that is no local: the source of the read, and its key."""
    free_names = function.value.__code__.co_freevars
    if name in free_names:
        return ReadSource.CELL, free_names.index(name)
    return ReadSource.GLOBAL, sys.intern(name)


def _fixed_modules() -> tuple[Any, ...]:
    """Modules whose attributes are constants, so that a launch need not read them again."""
    return builtins, cmath, math, operator, np, sys.modules["pkport"]


def _fixed(value: Any, name: str) -> Value:
    if value is None or type(value) in (bool, int, float, complex, str):
        return Literal(value)
    if isinstance(value, np.bool_):
        return Number(const(value, dtypes.bool_))
    return PythonObject(value, None, name)
