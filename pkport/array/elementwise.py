"""Applies an elementwise function, with NumPy's broadcasting and promotion."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import strided
from pkport._core import DeviceArray
from pkport.array import operands
from pkport.array.kernels.mapping import copy_into, map_into
from pkport.backends.interface import HOST, Device, device_of
from pkport.errors import DeviceError
from pkport.ir import build
from pkport.ir.primitives import COMPARISONS, FUNCTIONS, function_signature
from pkport.runtime import recording
from pkport.strided import Data
from pkport.views import small, storage

# Powers that are cheaper than `pow`, and round no worse.
PLAIN_EXPONENTS = 2, 1, 0.5, -1


def exactly_compared(value: Any, other: Any) -> Any:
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
        values = [exactly_compared(*values), exactly_compared(*values[::-1])]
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
    if size and device.is_host and small.is_few(size) and DeviceArray not in map(type, arrays):
        meaning = small.meaning(name, *map(operands.dtype_of, arrays))
        result = np.asarray(small.quietly(meaning, *arrays))
    else:
        # A fault must leave `out` as it was.
        is_new = out is None or bool(may_fault)
        result = storage.allocate(shape, dtype, device, _order(arrays, shape)) if is_new else out
        if name == "pow" and type(values[1]) in (int, float) and values[1] in PLAIN_EXPONENTS:
            arrays[1] = build.const(values[1], inputs[1])
        if name == "abs" and inputs[0].kind == "c":  # kernels on real numbers are vectorised
            name, arrays = "hypot", [strided.part(arrays[0], which) for which in (0, 1)]
        map_into(result, name, *arrays, is_new=is_new)
        if may_fault and not device.is_host and not recording.current():
            device.wait()
    if out is None or result is out:
        return result
    copy_into(out, result, name)
    return out
