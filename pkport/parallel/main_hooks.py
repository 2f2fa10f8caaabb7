"""Runs kernel-language code as Python: a workload's `main`, and the helpers that it calls."""

from __future__ import annotations

import functools
import math
import operator
import typing
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from pkport import classifier, dtypes, view_fields
from pkport.debug import numbers, objects
from pkport.debug.library import SUBSTITUTES
from pkport.debug.rewriter import SourceFunction, with_code
from pkport.errors import Position
from pkport.ir.depth import deep_trees
from pkport.parallel.main_rewriter import MainRewriter
from pkport.translator.binding import bare_names, classes, type_hints
from pkport.translator.source import loading
from pkport.translator.source.decorators import options_of

_REWRITTEN = "__pkport_for_main__"


class MainHooks:
    """What the code from `main_rewriter.py` calls."""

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
            value[:] = [self.convert(item, typing.get_args(annotation)[0]) for item in value]
            return value
        dtype = type_hints.scalar_type(annotation)
        if not (dtype and (isinstance(value, classifier.NUMBERS) or view_fields.is_element(value))):
            return value
        converted = numbers.annotated(value, dtype)
        return converted.item() if dtype in dtypes.PYTHON_TYPE else converted

    def count(self, value: Any) -> Any:
        """Truncate a float that serves as a count or a bound."""
        if isinstance(value, list | tuple):
            return [self.count(item) for item in value]
        return int(value) if isinstance(value, float | np.floating) else value

    def operate(self, name: str, left: Any, right: Any) -> Any:
        """Apply an operator as IEEE 754 does, where Python's floats would raise or turn complex."""
        python = getattr(operator, name)
        kinds = {type(left), type(right)}
        if kinds <= {int, float} and (float in kinds or name.endswith("truediv")):
            return python(np.float64(left), right).item()
        return python(left, right)

    def callee(self, function: Any) -> Any:
        if isinstance(function, MethodType) and _is_helper(function.__func__):
            receiver = function.__self__
            return MethodType(rewrite_for_main(function.__func__, type(receiver)), receiver)
        if _is_helper(function):
            return rewrite_for_main(function, None)
        if classes.is_classtype(function) and objects.has_source(function.__init__):
            rewrite = functools.partial(rewrite_for_main, cls=function)
            return functools.partial(objects.construct, function, rewrite)
        is_math = getattr(function, "__self__", None) is math
        return SUBSTITUTES.get(id(function), function) if is_math else function

    def require_unambiguous(self, value: Any, receiver: Any, uses: dict[str, Position]) -> Any:
        """`value`, provided that no member that is named bare differs from a global of its name."""
        for name, position in uses.items():
            outer = bare_names.outer_value(self.function, name)
            bare_names.require_unambiguous(name, outer, getattr(receiver, name), position)
        return value


def _is_helper(function: Any) -> bool:
    options = options_of(function)
    is_marked = options and not options.is_workunit and function.__code__.co_name != "<lambda>"
    return bool(is_marked) and objects.has_source(function)


def rewrite_for_main(function: Any, cls: type | None) -> FunctionType:
    """`function` with a kernel's names and conversions. For a method, `cls` is that of `self`."""
    by_class: dict[type | None, FunctionType] = vars(function).setdefault(_REWRITTEN, {})
    if cls not in by_class:
        members, hooks = classes.members_of(cls) if cls else {}, MainHooks(function)
        source = SourceFunction(function, loading.find(function), function.__annotations__, members)
        with deep_trees():
            code = MainRewriter(source, hooks.constants).compile(function.__code__)
        by_class.setdefault(cls, with_code(function, code, hooks))
    return by_class[cls]
