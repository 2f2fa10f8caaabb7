"""The elementwise functions, such as `pk.sqrt`. Most are made from the table of primitives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pkport import dtypes, strided
from pkport._core import as_result, call_small
from pkport.array import elementwise, operands
from pkport.array.kernels.mapping import copy_of
from pkport.array.operands import as_data
from pkport.backends.interface import device_of
from pkport.classifier import NUMBERS, PYTHON_NUMBERS, tensor_among
from pkport.ir.primitives import COMPARISONS, FUNCTIONS, Primitive
from pkport.runtime.recording import overridable, recordable
from pkport.translator.language import arithmetic
from pkport.translator.library.math_functions import numpy_handler
from pkport.translator.library.registry import handler_of, translates
from pkport.views import small, storage
from pkport.views.view import View, share

F = TypeVar("F")


def compute(name: str, *values: Any) -> Any:
    """Numbers give a NumPy scalar, and anything else gives a View."""
    if (result := call_small(small.TABLES[name], *values)) is not None:
        return result
    if (tensor := tensor_among(*values)) is not None:
        return tensor.__pkport_override__(name)(*values)
    if not all(isinstance(x, NUMBERS) for x in values):
        return as_result(elementwise.apply(name, *values))
    if name in COMPARISONS and all(type(x) is int for x in values):
        return np.bool_(arithmetic.OPERATORS[name](*values))
    types: list[Any] = [
        type(x) if type(x) in PYTHON_NUMBERS else dtypes.as_dtype(np.result_type(x)) for x in values
    ]
    return np.asarray(small.quietly(small.meaning(name, *types), *values))[()]


def _public_function(name: str, op: Primitive) -> Any:
    assert op.doc
    summary, arguments, result = op.doc
    function: Any = {
        1: lambda x, /: compute(name, x),
        2: lambda x1, x2, /: compute(name, x1, x2),
        3: lambda x1, x2, x3, /: compute(name, x1, x2, x3),
    }[op.arity]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"{summary}, of numbers or element by element.\n\n"
        f">>> print(pk.{name}({arguments}))\n{result}\n"
    )
    translates(function)(numpy_handler(op))
    return function


OF_ROWS = {name: _public_function(name, op) for name, op in FUNCTIONS.items() if op.doc}
if TYPE_CHECKING:
    from pkport.array.api.signatures import *  # noqa: F403
else:
    globals().update(OF_ROWS)


def in_kernels_as(model: Any) -> Callable[[F], F]:
    """A decorator: workunits translate the function as they do the function `model`."""

    def register(function: F) -> F:
        handler = handler_of(model)
        assert handler
        translates(function)(handler)
        return function

    return register


def can_bind(bound: Any, dtype: Any, side: int) -> bool:
    """A Python int beyond an integer type's range, on its own side, clips nothing."""
    if type(bound) is not int or dtype.kind not in "iu":
        return bound is not None
    value, limit = operator.index(bound), dtypes.as_dtype(dtype).limits[side]
    return value < limit if side else value > limit


@in_kernels_as(np.clip)
def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """`x` with what is below `min` or above `max` replaced by that bound.

    >>> print(pk.clip(pk.asarray([1, 5, 9]), 2, 6))
    [2 5 6]
    """
    if (tensor := tensor_among(x, min, max)) is not None:
        return tensor.__pkport_override__("clip")(x, min, max)
    if isinstance(x, View):
        dtype = x.dtype.dtype
    else:
        dtype = np.result_type(x) if isinstance(x, NUMBERS) else as_data(x).dtype
    has_low, has_high = can_bind(min, dtype, 0), can_bind(max, dtype, 1)
    if has_low and has_high:
        return compute("clip", x, min, max)
    if has_low or has_high:
        return compute("maximum", x, min) if has_low else compute("minimum", x, max)
    return x if isinstance(x, NUMBERS) else as_result(copy_of(as_data(x)))


@in_kernels_as(np.real)
@overridable
def real(x: Any, /) -> Any:
    """The real part. Where a dtype is expected, `pk.real` itself means the default precision.

    >>> pk.real(1 + 2j), pk.View([1], pk.real).dtype
    (1.0, pkport.float64)
    """
    return x.real if isinstance(x, NUMBERS) else _part(x, 0)


@in_kernels_as(np.imag)
@overridable
def imag(x: Any, /) -> Any:
    """The imaginary part. That of a complex array is over the same memory, as its real part is.

    >>> pk.imag(pk.asarray([1 + 2j]))
    View([2.], float64)
    """
    return x.imag if isinstance(x, NUMBERS) else _part(x, 1)


@recordable
def _part(x: Any, which: int) -> View:
    data = as_data(x)
    if data.dtype.kind == "c":
        return share(strided.part(data, which))
    if not which:
        return share(data)
    zero = storage.allocate((), operands.dtype_of(data), device_of(data), zeroed=True)
    return share(strided.viewed(zero, np.broadcast_to, data.shape))
