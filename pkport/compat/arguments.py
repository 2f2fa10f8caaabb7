"""The standard's functions as `pkport` exports them: with PyKokkos's `view=` and `profiler_name`.

PyKokkos calls the operand `view`, and takes a label for its profiler, which pkport ignores.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pkport.array.api import statistics
from pkport.array.api.elementwise_functions import OF_ROWS, compute, in_kernels_as
from pkport.ir.primitives import FUNCTIONS
from pkport.runtime.recording import in_core, planned
from pkport.views.small import TABLES

F = TypeVar("F", bound=Callable[..., Any])

_NOT_GIVEN: Any = object()


def _operand(name: str, x: Any, view: Any) -> Any:
    if (x is _NOT_GIVEN) == (view is _NOT_GIVEN):
        raise TypeError(f"{name} takes one number or array")
    return view if x is _NOT_GIVEN else x


def _require_label(name: str, label: Any, expected: str) -> None:
    if not isinstance(label, str):
        raise TypeError(f"{name} takes {expected}, and then only a label, not {label!r:.40}")


def _unary(name: str) -> Any:
    def function(
        x: Any = _NOT_GIVEN, /, profiler_name: str | None = None, *, view: Any = _NOT_GIVEN
    ) -> Any:
        if profiler_name is not None:
            _require_label(name, profiler_name, "one number or array")
        return compute(name, _operand(name, x, view))

    return function


def _binary(name: str) -> Any:
    def function(x1: Any, x2: Any, /, profiler_name: str | None = None) -> Any:
        if profiler_name is not None:
            _require_label(name, profiler_name, "two numbers or arrays")
        return compute(name, x1, x2)

    return function


def _elementwise(name: str) -> Any:
    arity = FUNCTIONS[name].arity
    function = {1: _unary, 2: _binary}[arity](name)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = OF_ROWS[name].__doc__
    return in_kernels_as(OF_ROWS[name])(in_core(function, table=TABLES[name], arity=arity))


ELEMENTWISE = {name: _elementwise(name) for name in OF_ROWS}
globals().update(ELEMENTWISE)  # where pickle looks for them


def _reduction(standard: F) -> F:
    @functools.wraps(standard, ("__name__", "__qualname__", "__doc__"), ())
    def function(x: Any = _NOT_GIVEN, /, *args: Any, view: Any = _NOT_GIVEN, **options: Any) -> Any:
        return standard(_operand(standard.__name__, x, view), *args, **options)

    return cast(F, planned(function))


mean, var = _reduction(statistics.mean), _reduction(statistics.var)
