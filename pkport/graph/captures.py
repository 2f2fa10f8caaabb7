"""What a fused function takes from around it. If any of that changes, its trace is out of date."""

from __future__ import annotations

import array
import collections
import contextlib
import dis
import functools
import operator
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pkport import strided
from pkport.array import operands
from pkport.strided import Data
from pkport.translator import foreign
from pkport.views.view import View, share

_ABSENT = object()
_PLAIN = bool, int, float, complex, str, bytes, np.generic, type(None), range
_CONTAINERS = list, dict, set, collections.deque, array.array, bytearray
_WRAPPERS = types.MethodType, functools.partial, property, staticmethod, classmethod
_WRAPPED = "__self__", "__func__", "fget", "func", "args", "keywords"
_ANY_ATTRIBUTE = {"vars", "__dict__", "getattr", "asdict", "astuple", "__getattr__"}


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return (name or "").partition(".")[0]


def _is_trusted(value: Any) -> bool:
    """Whether it is from a library whose state no array call depends on."""
    if (name := _package(value)) not in sys.stdlib_module_names:
        return name in ("pkport", "numpy")
    # A script may well be called profile.py.
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is None or Path(file).is_relative_to(sys.base_prefix)


class _Items(list[Any]):
    @classmethod
    def of(cls, container: Any) -> _Items:
        return cls([*container, *container.values()] if isinstance(container, dict) else container)

    def put_into(self, container: Any) -> None:
        if isinstance(container, dict):
            container.clear()
            container.update(zip(self[: len(self) // 2], self[len(self) // 2 :], strict=True))
        elif isinstance(container, list | collections.deque):
            container.clear()
            container.extend(self)


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) in (_Items, tuple):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(_is_same, a, b)))
    return issubclass(type(a), _PLAIN) and repr(a) == repr(b)


def _replaced(value: Any, others: dict[int, Any]) -> Any:
    if not isinstance(value, tuple | _Items):
        return others.get(id(value), value)
    items = [_replaced(each, others) for each in value]
    if all(map(operator.is_, items, value)):
        return value
    return getattr(type(value), "_make", type(value))(items)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _memory(value: Any) -> Any:
    """Of another library's array, if a View can stand for it."""
    if isinstance(value, foreign.TensorBase) or not hasattr(type(value), "__dlpack__"):
        return None
    with contextlib.suppress(TypeError):
        return data if operands.is_usable(data := foreign.adapt(value)) else None
    return None


def _geometry(value: Any) -> tuple[Any, ...]:
    data = foreign.adapt(value)
    return data.shape, data.strides, data.dtype.str, strided.address(data)


def _position(stream: Any) -> Any:
    """Of a source of values, to tell whether some were taken. An iterator's cannot be seen."""
    if isinstance(stream, np.random.Generator):
        return pickle.dumps(stream.bit_generator.state)
    if stream is np.random or isinstance(stream, np.random.RandomState):
        return pickle.dumps(stream.get_state(legacy=False))
    return stream.getstate() if stream is random or type(stream) is random.Random else object()


def _read_names(code: types.CodeType) -> Iterator[str]:
    """Those that it loads for more than to count or to log, as `n += 1` and `log.append(x)` do."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for k, step in enumerate(steps):
        if not step.opname.startswith("LOAD_") or not isinstance(step.argval, str):
            continue
        first, second, third = [*steps[k + 1 : k + 4], step, step, step][:3]
        is_constant = first.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        is_stored = third.opname == "SWAP" or third.argval == step.argval
        is_counted = is_constant and (
            second.opname == "COPY" or (second.argrepr == "+=" and is_stored)
        )
        if not (is_counted or first.argval in ("append", "add", "extend")):
            yield step.argval


@dataclass
class _Place:
    name: str
    get: Callable[[], Any]
    put: Callable[[Any], None] | None
    value: Any


class Captures:
    """The globals, closure variables, attributes and items that the code can name, at any depth."""

    def __init__(self, function: Any, objects: Iterable[Any]) -> None:
        self.arrays: list[Data] = []
        self._places: list[_Place] = []
        self._home = _package(function) if hasattr(function, "__module__") else ""
        self._names: set[str] = set()
        self._codes: list[types.CodeType] = []
        self._foreign: list[tuple[Any, View]] = []
        self._seen: dict[int, Any] = {}
        self._streams: list[tuple[str, Any, Any]] = [
            (each.__name__, each, _position(each)) for each in (random, np.random)
        ]
        self._pending = [("", each) for each in (function, *objects)]
        holders: list[tuple[Any, set[str]]] = []
        while self._pending:
            while self._pending:
                name, value = self._pending.pop()
                if id(value) not in self._seen:
                    self._seen[id(value)] = value
                    holders += [(value, set())] if self._visit(name, value) else []
            # Code that was found later may name more attributes of what was found earlier.
            for holder, done in holders:
                self._watch_attributes(holder, done)

    def knows(self, value: Any) -> bool:
        return id(value) in self._seen

    def hold(self) -> bool:
        for place in self._places:
            if (found := place.get()) is not place.value and not _is_same(found, place.value):
                return False
        return True

    @contextlib.contextmanager
    def as_views(self) -> Iterator[Callable[[Any], Any]]:
        """Meanwhile, other libraries' arrays are Views, so that what is done to them is recorded.

        It gives a function from such a View to its array. An exception undoes all changes.
        """
        originals = {id(view): original for original, view in self._foreign}
        self._replace({id(original): view for original, view in self._foreign})
        try:
            yield lambda value: originals.get(id(value), value)
        except BaseException:
            for place in self._changed():
                if place.put and place.value is not _ABSENT:
                    place.put(place.value)
            raise
        finally:
            self._replace(originals)

    def _replace(self, others: dict[int, Any]) -> None:
        for place in self._places if others else ():
            if place.put and (new := _replaced(old := place.get(), others)) is not old:
                place.put(new)

    def _changed(self) -> list[_Place]:
        return [each for each in self._places if not _is_same(each.get(), each.value)]

    def settle(self) -> str | None:
        """After the trace: the name of something that the function changed, if that matters."""
        changed = self._changed()
        read = {name for code in self._codes for name in _read_names(code)} if changed else set()
        drawn = [name for name, stream, start in self._streams if _position(stream) != start]
        self._seen, self._foreign, self._streams, self.arrays = {}, [], [], []
        if drawn:
            return drawn[0] or "an iterator"
        for place in changed:
            now = place.get()
            items = now if type(now) is _Items else [now]
            is_traced = any(isinstance(each, foreign.TracedNumber) for each in items)
            is_log = type(now) is _Items or isinstance(now, int)
            if is_traced or not is_log or place.name in read or not place.name:
                return place.name or "an attribute"
            self._places.remove(place)
        return None

    def _watch(self, name: str, get: Callable[[], Any], put: Any = None) -> None:
        self._places.append(place := _Place(name, get, put, get()))
        found = place.value if type(place.value) is _Items else [place.value]
        self._pending += ((name, each) for each in found if not isinstance(each, _PLAIN))

    def _watch_attributes(self, holder: Any, done: set[str]) -> None:
        partial, own = functools.partial, getattr(holder, "__dict__", {})
        is_instance = not isinstance(holder, type | types.ModuleType)
        kinds = type(holder).__mro__ if is_instance else ()
        slots = [name for kind in kinds for name in vars(kind).get("__slots__", ())]
        # Nothing is known of which attributes a library's code reads.
        takes_all = is_instance and (self._names & _ANY_ATTRIBUTE or _is_trusted(type(holder)))
        for name in [*own, *slots]:
            is_special = (
                isinstance(holder, type)
                and isinstance(own[name], types.FunctionType)
                and name.startswith("__")
            )
            if name in done or not (takes_all or is_special or name in self._names):
                continue
            done.add(name)
            if name not in own:
                self._watch(
                    name,
                    partial(getattr, holder, name, _ABSENT),
                    partial(object.__setattr__, holder, name),
                )
            elif isinstance(holder, type):
                self._watch(name, partial(own.get, name, _ABSENT), partial(setattr, holder, name))
            else:
                self._watch(name, partial(own.get, name, _ABSENT), partial(own.__setitem__, name))

    def _visit(self, name: str, value: Any) -> bool:
        """Returns whether its attributes matter."""
        if isinstance(value, View):
            self._places.append(
                _Place(name, functools.partial(getattr, value, "_array"), None, value._array)
            )
            self.arrays.append(value._array)
            return type(value) is not View
        if isinstance(
            value, Iterator | random.Random | np.random.Generator | np.random.RandomState
        ):
            self._streams.append((name, value, _position(value)))
        elif isinstance(value, tuple):
            self._pending += ((name, each) for each in value)
        elif isinstance(value, _CONTAINERS):
            self._watch(
                name, functools.partial(_Items.of, value), lambda items: items.put_into(value)
            )
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.ModuleType | type):
            self._pending += (
                ("", each) for each in getattr(value, "__bases__", ()) if isinstance(value, type)
            )
            return not _is_trusted(value)
        elif isinstance(value, _WRAPPERS):
            self._pending += ((name, getattr(value, each, None)) for each in _WRAPPED)
        elif (data := _memory(value)) is not None:
            self._watch(name, functools.partial(_geometry, value))
            self._foreign.append((value, share(data)))
            self.arrays.append(data)
        elif not isinstance(value, _PLAIN):
            own = getattr(value, "__dict__", {})
            self._pending += ("", type(value)), (name, own.get("__wrapped__"))
            if _package(type(value)) not in ("pkport", "logging", "threading"):
                self._watch("", functools.partial(len, own))  # a new one may hide its class's
                return True
        return False

    def _visit_function(self, function: types.FunctionType) -> None:
        partial, is_installed = functools.partial, "site-packages" in function.__code__.co_filename
        self._pending.append(("", getattr(function, "__wrapped__", None)))
        if _is_trusted(function) or (is_installed and _package(function) != self._home):
            return
        codes, names = [function.__code__], set[str]()
        for code in codes:
            names.update(code.co_names)
            codes += (each for each in code.co_consts if isinstance(each, types.CodeType))
        self._names |= names
        self._codes += codes
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name):
                self._watch("", partial(getattr, function, name), partial(setattr, function, name))
        outer = function.__globals__
        for name in names.intersection(outer):
            self._watch(name, partial(outer.get, name, _ABSENT), partial(outer.__setitem__, name))
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._watch(name, partial(_contents, cell), partial(setattr, cell, "cell_contents"))
