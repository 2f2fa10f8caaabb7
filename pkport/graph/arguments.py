"""The arguments of a fused function, and its signature."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pkport import _core, dtypes, strided
from pkport.array import operands
from pkport.runtime.spaces import is_uvm_enabled
from pkport.strided import Data
from pkport.translator import foreign
from pkport.views.view import View

_NUMBERS = {float, complex, *(each.type for each in dtypes.ALL[1:])}
_STATIC = str, bool, np.bool_, type(None), type(...), dtypes.DType, type, range


def rebuilt(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """The same tuples, lists and dicts, around `leaf` of everything else."""
    kind = type(value)
    if kind is dict:
        return {key: rebuilt(each, leaf) for key, each in value.items()}
    if kind is tuple or kind is list:
        return kind([rebuilt(each, leaf) for each in value])
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(rebuilt(each, leaf) for each in value)
    return leaf(value)


class Arguments:
    """One call's arguments, sorted into what the trace depends on and what it takes anew."""

    def __init__(self, given: Any, *, needs_roles: bool = False) -> None:
        self.arrays: list[Data] = []
        self.originals: list[Any] = []
        self.numbers: list[Any] = []
        self.objects: list[Any] = []
        self.roles: list[list[Any] | None] = []
        self.key: list[Any] = [
            *(_core.get_default_space(), _core.get_gpu()),
            *(dtypes.get_default_precision(), is_uvm_enabled()),
        ]
        if not (needs_roles or given[1]) and (found := _core.sort_arguments(given[0])):
            key, self.arrays, self.originals, self.numbers = found
            self.key.append(key)
        else:
            self._take(given)

    def _take(self, value: Any) -> None:
        kind, key = type(value), self.key
        if kind is dict:
            key.append((kind, *value, *map(type, value)))
            for each in value.values():
                self._take(each)
        elif kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            key.append((kind, len(value)))
            for each in value:
                self._take(each)
        elif kind in _NUMBERS or (kind is int and -(2**63) <= value < 2**63):
            key.append(kind)
            self.numbers.append(value)
            self.roles.append(self.numbers)
        elif issubclass(kind, _STATIC) or kind is int:
            key.append((kind, value))
            self.roles.append(None)
        elif operands.is_usable(data := value._array if kind is View else _memory(value)):
            flags = (value._is_element, value._is_atomic) if kind is View else ()
            where = strided.gpu_of(data), strided.is_writeable(data)
            key.append((data.dtype, data.shape, data.strides, where, flags))
            self.arrays.append(data)
            self.originals.append(value)
            self.roles.append(self.arrays)
        else:
            key.append(id(value))
            self.objects.append(value)
            self.roles.append(None)


def _memory(value: Any) -> Any:
    """A subclass of View is an object, whose attributes and methods the function may use."""
    if isinstance(value, View):
        return None
    data = operands.adapted(value)
    if isinstance(data, np.ndarray):
        try:
            foreign.require_usable(data)
        except TypeError as error:
            raise TypeError(f"a fused function cannot take this array: {error}") from None
    return data


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    rebuilt(tree, found.append)
    return found
