"""Escape analysis: can a fused function reach an argument's memory other than by its parameter?

A small array is copied when a recorded call reads it, so nothing need be known about it. A large
one is not. Calls that read it may wait only if the function has no other array over its memory, in
its closure, in a global that it names, in another argument, or in whatever those refer to. In
doubt, the array counts as reachable, and each call that reads it runs at once.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import functools
import gc
import queue
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from pkport import classifier, strided
from pkport.classifier import ValueKind
from pkport.view_fields import metadata_of
from pkport.views.view import View

# The search visits few enough objects to take less time than a kernel over the arrays does.
_FEWEST_OBJECTS, _BYTES_AN_OBJECT = 256, 2048
_ATOMS = {type(None), bool, int, float, complex, str, bytes}
# The search cannot see what these refer to. A lock suggests that another thread shares the data.
_OPAQUE = (
    weakref.ProxyType,
    weakref.CallableProxyType,
    ctypes._Pointer,
    ctypes.Array,
    type(threading.Lock()),
    queue.SimpleQueue,
)
_READ_ANY_NAME = {"globals", "eval", "exec", "getattr", "vars", "__dict__"}
# These libraries' globals hold none of the program's arrays.
_LIBRARIES = {"pkport", "numpy", "scipy", "torch", "cupy", *sys.stdlib_module_names}


def unreachable(views: Sequence[View], roots: Sequence[Any]) -> list[View]:
    """The `views` that overlap no other library's array that can be reached from `roots`."""
    candidates = list(views)
    budget = _FEWEST_OBJECTS + sum(view.nbytes for view in views) // _BYTES_AN_OBJECT
    stack, seen = list(roots), dict[int, Any]()
    while stack and candidates:
        value = stack.pop()
        if type(value) in _ATOMS or id(value) in seen:
            continue
        if issubclass(type(value), _OPAQUE):
            return []
        seen[id(value)] = value
        if (data := _foreign_memory(value)) is not None:
            candidates = [x for x in candidates if not strided.may_overlap(metadata_of(x), data)]
            continue
        referents = _referents(value)
        budget -= 1 + len(referents) // 8
        if budget < 0:
            return []
        stack += referents
    return candidates


def _foreign_memory(value: Any) -> Any:
    match classifier.kind_of(value):  # pkport sees every access through Views and Tensors
        case ValueKind.NUMPY:
            return None if value.dtype.hasobject else np.asarray(value)
        case ValueKind.TORCH | ValueKind.CUPY | ValueKind.DLPACK | ValueKind.BUFFER:
            with contextlib.suppress(TypeError, ValueError):
                return classifier.array_of(value.detach() if hasattr(value, "detach") else value)
    return None


def _is_library(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


@functools.lru_cache(1024)
def names_in(code: CodeType) -> frozenset[str]:
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*nested)


def _referents(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        return [*_named_by(value), value.__closure__, value.__defaults__, value.__kwdefaults__]
    if issubclass(kind, ModuleType):
        is_opaque = _is_library(value.__name__)
        return [] if is_opaque else [x for key, x in vars(value).items() if key[:2] != "__"]
    if issubclass(kind, type):
        return [] if _is_library(value.__module__) else [*vars(value).values(), *value.__bases__]
    if issubclass(kind, np.ndarray):  # of objects
        return [value.tolist()]
    if kind is BuiltinFunctionType:
        return [value.__self__]
    if issubclass(kind, weakref.ref):
        return [value()]
    if kind is contextvars.ContextVar:
        return [value.get(None), *gc.get_referents(value)]
    return gc.get_referents(value)


def _named_by(function: FunctionType) -> Iterable[Any]:
    """The globals and the modules that the function's code names, and its attributes."""
    names, scope = names_in(function.__code__), function.__globals__
    if function.__dict__:
        yield function.__dict__
    if _is_library(scope.get("__name__")):
        return
    if not names.isdisjoint(_READ_ANY_NAME):
        yield from (value for name, value in scope.items() if name[:2] != "__")
    for name in names:
        if name in scope:
            yield scope[name]
        elif name in sys.modules:
            yield sys.modules[name]
