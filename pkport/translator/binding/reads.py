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

from pkport import _core, dtypes, strided
from pkport.dtypes import DType
from pkport.ir.build import const
from pkport.ir.nodes import Array, Expr, Var, Window
from pkport.translator.binding import foreign
from pkport.translator.limits import DEEPEST_NESTING, LARGEST_VALUE
from pkport.translator.source.decorators import options_of
from pkport.translator.values import ArrayRef, Group, Host, Literal, Number, Value

LONGEST_TUPLE = 256
ABSENT: Any = object()

_PYTHON_KINDS = (*dtypes.OF_PYTHON.values(), dtypes.uint64)


class UnusableError(TypeError):
    """A kernel cannot take this value. Whoever knows the line that asked for it adds that."""


class Step(enum.IntEnum):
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
class Read:
    parent: int
    step: Step
    key: Any
    expect: Expect = Expect.ANYTHING
    expected: Any = None
    kind: int = 0
    size: int = 0
    unit_axis: int = -1
    written: bool = False  # of a number: each launch adds one to it
    is_atomic: bool = False


class Reads:
    def __init__(self, atomic: Collection[str] = ()) -> None:
        self.atomic = set(atomic)  # the names of the arrays that are declared atomic
        self._found: dict[tuple[int, Step, Any], tuple[int, Any]] = {}  # the slot and its object
        self.program: list[Read] = []
        self.parameters: list[Array | Var] = []
        self._arrays: dict[Array, tuple[Read, strided.Data]] = {}
        self._seen: dict[tuple[int, Step, Any], Value | None] = {}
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
        found = self._follow(0, Step.KEYWORD, sys.intern(name), value, name, is_argument=True)
        assert found
        return found

    def initial(self, value: Any) -> Value | None:
        value = ABSENT if value is None else value
        return self._follow(0, Step.INITIAL, None, value, "initial_value", is_argument=True)

    def extra(self, number: int, value: Any, name: str) -> Value:
        """What follows the workunit among a launch's positional arguments."""
        found = self._follow(0, Step.EXTRA, number, value, name, is_argument=True)
        assert found
        return found

    def constant(self, parent: int, step: Step, key: Any, value: Any) -> Any:
        key = sys.intern(key) if isinstance(key, str) else key
        if isinstance(value, float | np.floating) and not abs(float(value)) > 0:
            # `==` takes -0.0 for 0.0, and no NaN for any.
            slot, text = self._record(Read(parent, step, key)), repr(value)
            self._record(Read(slot, Step.AGAIN, None, Expect.TWIN, lambda a, _: repr(a) == text))
        else:
            self._record(Read(parent, step, key, Expect.EQUAL, value))
        return value

    def settled(self, expr: Expr) -> Expr:
        """An int from a global or a closure becomes a constant, with a kernel for each value."""
        if expr not in self._outer_integers:
            return expr
        slot, value = self._outer_integers[expr]
        self._record(Read(slot, Step.AGAIN, None, Expect.EQUAL, value))
        return const(value)

    def counter(self, host: Host, name: str) -> Number:
        """An int attribute, to which each launch adds one."""
        found = self.attribute(host, name)
        assert isinstance(found, Number) and host.slot is not None
        self.program[self._found[host.slot, Step.ATTRIBUTE, name][0] - 1].written = True
        return found

    def agree(self, function: Host, receiver: Host, name: str) -> bool:
        """Whether a global and a member, both read already, are the same. They must stay so."""
        names = function.value.__code__.co_freevars
        place = (Step.CELL, names.index(name)) if name in names else (Step.GLOBAL, name)
        slot, outer = self._found[function.slot or 0, place[0], place[1]]
        other, member = self._found[receiver.slot or 0, Step.ATTRIBUTE, name]
        self._record(Read(slot, Step.AGAIN, None, Expect.TWIN, same_value, size=other))
        return same_value(outer, member)

    def name(self, function: Host, name: str) -> Value | None:
        """A closure variable, a global or a builtin, as `function` sees it."""
        owner = function.value
        if name not in owner.__code__.co_freevars:
            value = owner.__globals__.get(name, owner.__builtins__.get(name, ABSENT))
            return self._follow(function.slot, Step.GLOBAL, sys.intern(name), value, name)
        number = owner.__code__.co_freevars.index(name)
        try:
            value = (owner.__closure__ or ())[number].cell_contents
        except ValueError:
            value = ABSENT
        return self._follow(function.slot, Step.CELL, number, value, name)

    def attribute(self, host: Host, name: str) -> Value | None:
        slot = host.slot
        if any(host.value is module for module in _fixed_modules()):
            slot = self.pin(host) and None
        value = getattr(host.value, name, ABSENT)
        label = host.name if name.startswith("__") else f"{host.name}.{name}"
        return self._follow(slot, Step.ATTRIBUTE, sys.intern(name), value, label)

    def method_receiver(self, work: Host) -> Value | None:
        """The `self` of a bound workunit."""
        return self.attribute(work, "__self__") if isinstance(work.value, MethodType) else None

    def item(self, host: Host, key: Any, name: str) -> Value | None:
        try:
            value = host.value[key]
        except LookupError:
            value = ABSENT
        return self._follow(host.slot, Step.ITEM, key, value, name)

    def opaque(self, host: Host, name: str, expect: Expect = Expect.ANYTHING) -> Host:
        """An attribute that is not itself a kernel's value, such as a function's defaults."""
        value = getattr(host.value, name)
        if host.slot is None:
            return Host(value, None, name)
        if (host.slot, Step.ATTRIBUTE, name) not in self._seen:
            expected = dict(value) if isinstance(value, dict) else value
            read = Read(host.slot, Step.ATTRIBUTE, sys.intern(name), expect)
            read.expected = None if expect is Expect.ANYTHING else expected
            self._seen[host.slot, Step.ATTRIBUTE, name] = Host(value, self._record(read), name)
        found = self._seen[host.slot, Step.ATTRIBUTE, name]
        assert isinstance(found, Host)
        return found

    def pin(self, host: Host) -> Any:
        """The object itself, which later launches must then find again."""
        if host.slot:
            read = self.program[host.slot - 1]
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

    def _record(self, read: Read) -> int:
        self.program.append(read)
        return len(self.program)

    def _follow(
        self,
        parent: int | None,
        step: Step,
        key: Any,
        value: Any,
        name: str,
        is_argument: bool = False,
    ) -> Value | None:
        if parent is None:
            return None if value is ABSENT else _fixed(value, name)
        if (parent, step, key) not in self._seen:
            try:
                found = self._classify(Read(parent, step, key), value, name, is_argument)
            except UnusableError:
                raise
            except TypeError as error:
                raise UnusableError(f"a workunit cannot use '{name:.60}': {error}") from None
            self._seen[parent, step, key] = found
        return self._seen[parent, step, key]

    def _classify(self, read: Read, value: Any, name: str, is_argument: bool) -> Value | None:
        slot = self._record(read)
        self._found[read.parent, read.step, read.key] = slot, value
        if value is ABSENT:
            read.expect = Expect.MISSING
            return None
        plain = foreign.model_of(value)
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
            if type(value) is int and read.step in (Step.GLOBAL, Step.CELL):
                self._outer_integers[var] = slot, value
            return Number(var, weak=read.kind >= len(dtypes.ALL) and dtype is not dtypes.uint64)
        if isinstance(plain, np.generic):
            dtypes.as_dtype(plain.dtype)
        host = Host(value, slot, name)
        read.expect, read.expected = Expect.TYPE, type(value)
        if isinstance(value, foreign.BlockBase):
            return self._block(host)
        if options_of(value):
            read.expect, read.expected = Expect.CODE, value.__code__
        elif isinstance(value, tuple | list):
            read.expect, read.size = Expect.LENGTH, len(value)
            return self._group(host)
        return host

    def _block(self, host: Host) -> ArrayRef:
        numbers, windows = self.opaque(host, "_windows"), []
        for axis, is_periodic in enumerate(self.opaque(host, "periodic", Expect.EQUAL).value):
            for k, role in enumerate(("size", "origin", "margin", "count")):
                self.item(numbers, 4 * axis + k, f"{host.name}_{role}{axis}")
            windows.append(Window(is_periodic, *self.parameters[-4:]))  # type: ignore[arg-type]
        self._record(read := Read(host.slot or 0, Step.ATTRIBUTE, "_pkport_cells"))
        return self._array(read, host.value._pkport_cells, host.name, tuple(windows))

    def _array(
        self, read: Read, data: strided.Data, name: str, windows: tuple[Window, ...] = ()
    ) -> ArrayRef:
        foreign.require_usable(data)
        read.kind, read.unit_axis = _core.describe(data) or (0, 0)
        read.expect, read.size = Expect.ARRAY, data.ndim
        unit_axis = read.unit_axis if read.unit_axis >= 0 else None
        is_atomic = read.is_atomic or name in self.atomic
        dtype = dtypes.ALL[read.kind]
        array = Array(name, dtype, data.ndim, unit_axis, is_atomic=is_atomic, windows=windows)
        self.parameters.append(array)
        self._arrays[array] = read, data
        return ArrayRef.whole(array)

    def _group(self, host: Host) -> Group:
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
        return Group(tuple(item for item in items if item), fields)


def same_value(a: Any, b: Any) -> bool:
    """The same number, or the same elements of the same memory."""
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(same_value, a, b))
    a, b = foreign.adapt(a), foreign.adapt(b)
    if not any(getattr(each, "ndim", 0) for each in (a, b)):
        return bool(a == b or (a != a and b != b))
    if not (isinstance(a, strided.DATA_TYPES) and isinstance(b, strided.DATA_TYPES)):
        return False
    first, second = (
        (strided.address(each), each.shape, each.strides, each.dtype) for each in (a, b)
    )
    return first == second


def _fixed_modules() -> tuple[Any, ...]:
    """Modules whose attributes are constants, so that a launch need not read them again."""
    return builtins, cmath, math, operator, np, sys.modules["pkport"]


def _fixed(value: Any, name: str) -> Value:
    if value is None or type(value) in (bool, int, float, complex, str):
        return Literal(value)
    if isinstance(value, np.bool_):
        return Number(const(value, dtypes.bool_))
    return Host(value, None, name)
