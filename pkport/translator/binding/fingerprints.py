"""Identifies an object to another process, by all that the translator can see of it with no read.

Within a process, a recorded read may expect the very same function, class or module. Another
process has objects of its own, and compares their fingerprints.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import marshal
import sys
import typing
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from pkport.dtypes import DType
from pkport.translator.binding import classes
from pkport.translator.source import factory_scope, loading
from pkport.translator.source.decorators import options_of

# Their objects are known by name, since the versions of Python, NumPy and pkport fix them.
_LIBRARIES = {
    *("_operator", "abc", "builtins", "cmath", "collections", "copyreg", "dataclasses", "enum"),
    *("functools", "math", "ml_dtypes", "numpy", "operator", "pkport", "types", "typing"),
}
_SCALARS = type(None), type(...), bool, int, float, complex, str, bytes
_FIELD_OF_A_TUPLE = type(vars(functools._CacheInfo)["hits"])
# What Python keeps in a class for its own use.
_BOOKKEEPING = "_abc_impl", "__slotnames__", "__dataclass_params__", "__doc__"
_IS_HEAP_TYPE = 1 << 9


class NoFingerprintError(Exception):
    """Another process could not tell whether its object is the same."""


def fingerprint(value: Any) -> bytes:
    try:
        return hashlib.sha256(ascii(_describe(value, ())).encode()).digest()
    except Exception:  # such as a cycle, or an annotation that no kernel needs and names nothing
        raise NoFingerprintError from None


def library_name(value: Any) -> str | None:
    """The name of a module, class, function or singleton of Python's, NumPy's or pkport's."""
    if isinstance(value, ModuleType):
        name = getattr(value, "__name__", "")
        return name if _is_library(name) and sys.modules.get(name) is value else None
    if isinstance(value, FunctionType):  # `functools.wraps` may have copied its `__module__`
        origin = value.__globals__.get("__name__")
    else:
        origin = (value if isinstance(value, type) else type(value)).__module__
    if not _is_library(origin):
        return None
    if isinstance(value, type) and not value.__flags__ & _IS_HEAP_TYPE:
        return f"{origin}.{value.__qualname__}"
    if isinstance(value, BuiltinFunctionType | MethodDescriptorType | WrapperDescriptorType):
        receiver = library_name(getattr(value, "__objclass__", None) or value.__self__)  # type: ignore[union-attr]
        return receiver and f"{receiver}.{value.__name__}"
    name = str(getattr(value, "__qualname__", None) or getattr(value, "__name__", ""))
    for module in filter(_is_library, (getattr(value, "__module__", None), "numpy")):
        owner: Any = sys.modules.get(str(module))
        for part in name.split("."):
            owner = getattr(owner, "__dict__", {}).get(part)  # NumPy's `__getattr__` may warn
        if owner is value:
            return f"{module}.{name}"
    public = vars(sys.modules["pkport"]) if str(origin).startswith("pkport") else {}
    return next((f"pkport.{name}" for name, other in list(public.items()) if other is value), None)


def is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS or (
        isinstance(value, np.number | np.bool) and _is_library(type(value).__module__)
    )


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _describe(value: Any, outer: tuple[type, ...]) -> Any:
    """Nested lists of text. `outer` holds the classes whose descriptions are under way."""

    def of(*parts: Any) -> list[Any]:
        return [kind.__qualname__, *(_describe(part, outer) for part in parts)]

    kind = type(value)
    if kind is int:
        return hex(value)  # `repr` refuses a long one
    if is_scalar(value):
        is_inexact = isinstance(value, float | complex | np.inexact)
        return kind.__name__, np.asarray(value).tobytes() if is_inexact else repr(value)
    if kind in (tuple, list):
        return of(*value)
    if kind is dict:
        return of(*value.items())
    if kind in (set, frozenset):
        return sorted(map(ascii, of(*value)))
    if isinstance(value, np.dtype | DType):
        return repr(value), getattr(value, "str", "")
    if name := library_name(value):
        return name
    if kind is FunctionType:
        return _function(value)
    if isinstance(value, type):
        return _class(value, outer)
    if isinstance(value, enum.Enum):
        return of(kind, value._name_, value._value_)
    if kind in (GetSetDescriptorType, MemberDescriptorType, _FIELD_OF_A_TUPLE):
        return of()
    if not library_name(kind):
        raise NoFingerprintError
    if typing.get_origin(value):
        return of(typing.get_origin(value), *typing.get_args(value))
    if kind in (staticmethod, classmethod):
        return of(value.__func__)
    if kind in (property, enum.property):
        return of(value.fget, value.fset)
    if kind is dataclasses.Field:
        is_required = value.default is value.default_factory
        return of(value.name, value.type, value.init, value.kw_only is True, is_required)
    if kind is functools.partial:
        return of(value.func, value.args, value.keywords)
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return of(kind, *(getattr(value, field.name) for field in dataclasses.fields(kind)))
    raise NoFingerprintError


def _function(function: FunctionType) -> Any:
    """Its defaults, annotations and outer names have reads of their own, if they exist."""
    if (lines := loading.expected_lines(function)) is None:
        raise NoFingerprintError
    # Later versions of marshal's format depend on reference counts.
    code = hashlib.sha256(marshal.dumps(function.__code__, 0)).hexdigest()
    # Annotations of locals leave no trace in the code.
    text = hashlib.sha256("".join(lines).encode(errors="backslashreplace")).hexdigest()
    names = function.__name__, function.__qualname__, str(function.__module__)
    defaults = len(function.__defaults__ or ()), list(function.__kwdefaults__ or ())
    hints = list(function.__annotations__), sorted(factory_scope.of(function))
    return code, text, names, defaults, hints, _describe(options_of(function), ())


def _class(cls: type, outer: tuple[type, ...]) -> Any:
    if cls in outer:
        return outer.index(cls)
    contents = {name: value for name, value in vars(cls).items() if name not in _BOOKKEEPING}
    parts = type(cls), cls.__bases__, contents, classes.members_of(cls)
    return cls.__qualname__, _describe(parts, (*outer, cls))
