"""Elementwise functions, with NumPy's broadcasting and promotion."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport.array.creation import as_data
from pkport.array.mapping import map_into
from pkport.errors import DeviceError
from pkport.ir.primitives import COMPARISONS, PRIMITIVES, OperandType
from pkport.runtime.devices import Device
from pkport.translator import foreign
from pkport.translator.arithmetic import OPERATORS
from pkport.views import storage
from pkport.views.storage import Layout
from pkport.views.view import View, empty, share

_WEAK = int, float, complex


def _operand(value: Any) -> Any:
    """An array, or a weak Python number."""
    if isinstance(value, View):
        return value._array
    return value if type(value) in _WEAK else as_data(value)


def _compared(value: Any, other: Any) -> Any:
    """A Python int compares exactly with integers, even where it does not fit their type."""
    if type(value) is not int or getattr(other, "dtype", np.dtype(int)).kind not in "biu":
        return value
    if not -(2**63) <= value < 2**64:
        return np.asarray(math.inf if value > 0 else -math.inf)
    fitting = isinstance(other, strided.DATA_TYPES) and np.can_cast(
        np.min_scalar_type(value), other.dtype
    )
    return np.asarray(value, other.dtype if fitting else None)


def apply(name: str, operands: Sequence[Any], out: View | None = None) -> View:
    values = [_operand(operand) for operand in operands]
    if name in COMPARISONS:
        values = [_compared(*values), _compared(*values[::-1])]
    types: list[OperandType] = [
        type(v) if type(v) in _WEAK else dtypes.as_dtype(v.dtype) for v in values
    ]
    inputs, dtype = PRIMITIVES[name].signature(*types)
    arrays = [
        np.asarray(value, wanted.dtype) if type(value) in _WEAK else value
        for value, wanted in zip(values, inputs, strict=True)
    ]
    shapes = [array.shape for array in arrays]
    try:
        shape = max(shapes) if len({*shapes, ()}) <= 2 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast"
        ) from None
    gpus = {strided.gpu_of(array) for array in arrays} - {None}
    if len(gpus) > 1 or (gpus and out is not None and out.device.index is None):
        places = " and ".join(str(Device(strided.gpu_of(array))) for array in arrays)
        raise DeviceError(f"{name}: the operands are on {places}; move one with .to_device(...)")
    if out is None:
        layouts = {storage.layout_of(array) for array in arrays if array.ndim > 1}
        out = empty(
            shape,
            dtype,
            layouts.pop() if len(layouts) == 1 else Layout.LayoutRight,
            next(iter(gpus), None),
        )
    elif out.shape != shape:
        raise ValueError(f"{name}: a result of shape {shape} does not fit in place of {out.shape}")
    elif not np.can_cast(dtype.dtype, out.dtype.dtype, "same_kind"):
        raise TypeError(f"{name}: a {dtype} result cannot be stored in place of {out.dtype}")
    map_into(out._array, name, *arrays)
    return out


def view_operator(name: str, operands: Sequence[Any], *, in_place: bool) -> Any:
    """An operator of View. Rank-0 Views compute as NumPy's scalars do, with no launch."""
    if all(type(each) in _WEAK or (isinstance(each, View) and each.ndim) for each in operands):
        return apply(name, operands, operands[0] if in_place else None)
    values = [foreign.adapt(operand) for operand in operands]
    if not all(
        isinstance(each, (*_WEAK, np.number, np.bool_, *strided.DATA_TYPES, list, tuple))
        for each in values
    ):
        return NotImplemented
    if name == "multiply" and {isinstance(each, list | tuple) for each in values} == {True, False}:
        if not any(getattr(each, "ndim", 0) for each in values):
            return NotImplemented  # `[0] * v[i]` repeats the list, as it does for any number
    in_place = in_place and not operands[0]._is_element
    if in_place or any(
        isinstance(each, list | tuple) or getattr(each, "ndim", 0) for each in values
    ):
        return apply(name, values, operands[0] if in_place else None)
    scalars = (
        share(each).data[()] if isinstance(each, strided.DATA_TYPES) else each for each in values
    )
    result = share(np.asarray(OPERATORS[name](*scalars)))
    result._is_element = True
    return result


def equal(x1: Any, x2: Any, /) -> View:
    """A bool View of `x1 == x2`, element by element, with broadcasting.

    >>> pk.equal(pk.asarray([1, 2, 3]), 2)
    View([False,  True, False], bool)
    """
    return apply("equal", (x1, x2))
