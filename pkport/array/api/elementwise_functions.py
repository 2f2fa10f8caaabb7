"""The elementwise functions, such as `pk.sqrt`, with NumPy's broadcasting and promotion.

Most are made from the table of primitives.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pkport import dtypes, strided
from pkport._core import DeviceArray, as_result, call_small
from pkport.array import operands
from pkport.array.kernels.mapping import copy_into, copy_of, map_into
from pkport.array.operands import as_data
from pkport.backends.interface import HOST, Device, device_of
from pkport.classifier import NUMBERS, PYTHON_NUMBERS, tensor_among
from pkport.errors import DeviceError
from pkport.ir import build
from pkport.ir.primitives import COMPARISONS, FUNCTIONS, Primitive, function_signature
from pkport.runtime import recording
from pkport.runtime.recording import overridable, planned, recordable
from pkport.strided import Data
from pkport.translator.language import arithmetic
from pkport.translator.library.math_functions import numpy_handler
from pkport.translator.library.registry import handler_of, translates
from pkport.views import small, storage
from pkport.views.view import View, share

F = TypeVar("F")

# Powers that are so much cheaper than `pow` that each gets a kernel of its own.
PLAIN_EXPONENTS = tuple(halves / 2 for halves in range(-32, 33))


def _exactly_compared(value: Any, other: Any) -> Any:
    """`value` in a type that compares exactly with `other`, even if it is too large an int."""
    if type(value) is not int or getattr(other, "dtype", np.dtype(int)).kind not in "biu":
        return value
    if not -(2**63) <= value < 2**64:
        return np.asarray(math.inf if value > 0 else -math.inf)
    fitting = isinstance(other, strided.DATA_TYPES) and np.can_cast(
        np.min_scalar_type(value), other.dtype
    )
    return np.asarray(value, other.dtype if fitting else None)


def _order(arrays: Sequence[Data], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The order of axes in memory that the largest operands share, if they do."""
    if len(shape) < 2:
        return None
    full = [x for x in arrays if x.shape == shape and all(x.strides)]
    orders = [strided.memory_order(x) for x in full]
    return orders[0] if orders and orders.count(orders[0]) == len(orders) else None


def _suits_numpy(op: Primitive, shape: tuple[int, ...], arrays: Sequence[Data]) -> bool:
    if DeviceArray in map(type, arrays):
        return False
    if small.is_few(size := math.prod(shape), small.COSTLY):
        return True
    dtype = arrays[0].dtype
    is_cheap = op.cost == 1 and op.arity < 3 and (not op.decomposition or dtype.kind == "b")
    if op.name == "floor_divide" and dtype.kind in "iu" and dtype.itemsize < 4:
        is_cheap = arrays[1].size == 1  # NumPy multiplies by the inverse
    return is_cheap and small.is_few(size, small.cost_of_pass(shape, *arrays))


def require_fit(name: str, out: Data, shape: tuple[int, ...], dtype: Any, device: Device) -> None:
    strided.require_writeable(out)
    if out.shape != shape:
        raise ValueError(f"{name}: a result of shape {shape} does not fit in place of {out.shape}")
    if not np.can_cast(dtype.dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name}: a {dtype} result cannot be stored in place of {out.dtype}")
    if device not in (HOST, device_of(out)):
        places = f"cpu and {device}"
        raise DeviceError(f"{name}: the operands are on {places}; move one with .to_device(...)")


def apply(name: str, *arguments: Any, out: Data | None = None) -> Any:
    """Compute the function `name`, and return the result's memory, which is `out` if given."""
    values = [*map(operands.as_operand, arguments)]
    if name in COMPARISONS:
        values = [_exactly_compared(*values), _exactly_compared(*values[::-1])]
    inputs, dtype = function_signature(name, *map(operands.type_of, values))
    arrays = [
        operands.as_element(value, input_type.dtype) if operands.is_weak(value) else value
        for value, input_type in zip(values, inputs, strict=True)
    ]
    shape = operands.common_shape(name, [x.shape for x in arrays])
    device, size = operands.common_device(name, arrays), math.prod(shape)
    if out is not None:
        out = recording.traced(out)
        require_fit(name, out, operands.common_shape(name, [shape, out.shape]), dtype, device)
        shape, device, size = out.shape, device_of(out), out.size
    may_fault = FUNCTIONS[name].domain_for(inputs[-1])
    result: Any
    if size and device.is_host and _suits_numpy(FUNCTIONS[name], shape, arrays):
        meaning = small.meaning(name, *map(operands.dtype_of, arrays))
        result = np.asarray(small.quietly(meaning, *arrays))
    else:
        # A fault must leave `out` as it was.
        is_new = out is None or bool(may_fault)
        result = storage.allocate(shape, dtype, device, _order(arrays, shape)) if is_new else out
        if name == "pow" and type(values[1]) in (int, float) and values[1] in PLAIN_EXPONENTS:
            arrays[1] = build.const(values[1], inputs[1])
        map_into(result, name, *arrays, is_new=is_new)
        if may_fault and not device.is_host and not recording.current():
            device.wait()
    if out is None or result is out:
        return result
    copy_into(out, result, name)
    return out


def compute(name: str, *values: Any) -> Any:
    """Numbers give a NumPy scalar, and anything else gives a View."""
    if (result := call_small(small.TABLES[name], *values)) is not None:
        return result
    if (tensor := tensor_among(*values)) is not None:
        return tensor.__pkport_override__(name)(*values)
    if View in map(type, values) or not all(isinstance(x, NUMBERS) for x in values):
        return as_result(apply(name, *values))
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
        dtype: Any = x.dtype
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
@planned
def real(x: Any, /) -> Any:
    """The real part. Where a dtype is expected, `pk.real` itself means the default precision.

    >>> pk.real(1 + 2j), pk.View([1], pk.real).dtype
    (1.0, pkport.float64)
    """
    return x.real if isinstance(x, NUMBERS) else _part(x, 0)


@in_kernels_as(np.imag)
@overridable
@planned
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
