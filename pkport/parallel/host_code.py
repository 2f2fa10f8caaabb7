"""Runs kernel-language code as Python: a workload's `main`, and the helpers that it calls."""

from __future__ import annotations

import copy
import functools
import math
import operator
import typing
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.debug import numbers
from pkport.errors import Position
from pkport.ir.depth import deep_trees
from pkport.parallel.host_rewrite import HOOKS, HostRewriter
from pkport.translator.binding import bare_names, classes, type_hints
from pkport.translator.source import loading
from pkport.translator.source.decorators import options_of

_REWRITTEN = "__pkport_on_host__"
_NUMBERS = int, float, complex, np.number, np.bool_
_IEEE = {
    id(each): numbers.SUBSTITUTES[id(each)]
    for each in vars(math).values()
    if id(each) in numbers.SUBSTITUTES
}


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) or getattr(value, "_is_element", False)


class Hooks:
    """What rewritten code calls."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.constants: list[Any] = []

    def convert(self, value: Any, annotation: Any) -> Any:
        """A number, or a list of them, as an annotation converts it. Anything else stays."""
        if type(value) is annotation:
            return value
        if typing.get_origin(annotation) is list:
            if not isinstance(value, list):
                return value
            # In place, since a store through the annotated name must reach every other name.
            value[:] = [self.convert(each, typing.get_args(annotation)[0]) for each in value]
            return value
        dtype = type_hints.scalar_type(annotation)
        if dtype is None or not _is_number(value):
            return value
        converted = numbers.annotated(value, dtype)
        return converted.item() if dtype in dtypes.PYTHON_TYPE else converted

    def count(self, value: Any) -> Any:
        """A float truncates where a count or a bound is wanted."""
        if isinstance(value, list | tuple):
            return [self.count(each) for each in value]
        return int(value) if isinstance(value, float | np.floating) else value

    def operate(self, name: str, left: Any, right: Any) -> Any:
        """The operators at which Python's floats raise, or turn complex, and IEEE's do not."""
        python = getattr(operator, name)
        kinds = {type(left), type(right)}
        if kinds <= {int, float} and (float in kinds or name.endswith("truediv")):
            return python(np.float64(left), right).item()
        return python(left, right)

    def callee(self, function: Any) -> Any:
        if isinstance(function, MethodType) and _is_helper(function.__func__):
            receiver = function.__self__
            return MethodType(for_host(function.__func__, type(receiver)), receiver)
        if _is_helper(function):
            return for_host(function, None)
        if classes.is_classtype(function) and _has_source(function.__init__):
            return functools.partial(self._construct, function)
        return _IEEE.get(id(function), function)

    def _construct(self, cls: Any, /, *args: Any, **keywords: Any) -> Any:
        for_host(cls.__init__, cls)(made := cls.__new__(cls), *args, **keywords)
        return made

    def unrivalled(self, value: Any, receiver: Any, uses: dict[str, Position]) -> Any:
        """`value`, provided that no member that is named bare differs from a global of its name."""
        for name, position in uses.items():
            outer = bare_names.outer_value(self.function, name)
            bare_names.require_unambiguous(name, outer, getattr(receiver, name), position)
        return value

    def attach(self, found: loading.FunctionSource, function: FunctionType) -> FunctionType:
        loading.attach(function, found)
        return function


def _has_source(function: Any) -> bool:
    """A dataclass's methods are generated."""
    return isinstance(function, FunctionType) and function.__code__.co_filename != "<string>"


def _is_helper(function: Any) -> bool:
    options = options_of(function)
    is_marked = options is not None and function.__code__.co_name != "<lambda>"
    is_kernel_code = is_marked and not (options and options.is_workunit)
    return is_kernel_code and _has_source(function)


def for_host(function: Any, cls: type | None) -> FunctionType:
    """`function` with a kernel's names and conversions. For a method, `cls` is that of `self`."""
    known: dict[type | None, FunctionType] = vars(function).setdefault(_REWRITTEN, {})
    if cls not in known:
        known.setdefault(cls, _rewritten(function, cls))
    return known[cls]


def _rewritten(function: FunctionType, cls: type | None) -> FunctionType:
    found, hooks, code = loading.find(function), Hooks(function), function.__code__
    members = classes.members_of(cls).annotations if cls else {}
    with deep_trees():
        rewriter = HostRewriter(function, found, members, hooks.constants)
        node = rewriter.rewrite(copy.deepcopy(found.node))
    new_code = loading.compile_like(node, code, (HOOKS,))
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[HOOKS] = CellType(hooks)
    closure = tuple(cells[name] for name in new_code.co_freevars)
    result = FunctionType(new_code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result
