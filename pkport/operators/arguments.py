"""Checks a call's arrays against an operator's inputs, and returns results in their library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkport import classifier, strided, view_fields
from pkport.array import operands
from pkport.backends.interface import Device
from pkport.classifier import ValueKind
from pkport.ir.buffers import Buffer
from pkport.operators.signature import declared_type, mismatch
from pkport.runtime import recording
from pkport.strided import Data
from pkport.views.view import View, share

# The kinds of dtype that each Python number converts to.
_FITTING_KINDS = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}


def memory_of(name: str, buffer: Buffer, value: Any) -> Data:
    """The argument's own memory, or a copy where no kernel could address that."""
    data: Data
    if type(value) is np.ndarray:
        data = value
    elif type(value) is View:
        data = view_fields.memory_of(value)
    elif type(value) in _FITTING_KINDS and buffer.dtype.kind in _FITTING_KINDS[type(value)]:
        try:
            data = np.array(value, buffer.dtype.dtype)
        except OverflowError:
            raise OverflowError(f"{name}: '{buffer.name}' does not fit in {buffer.dtype}") from None
    else:
        data = _array_of(name, buffer, value)
    if data.dtype != buffer.dtype.dtype and data.dtype.newbyteorder("=") != buffer.dtype.dtype:
        raise TypeError(mismatch(name, buffer, data.dtype, data.shape))
    if data.ndim != len(buffer.shape):
        raise ValueError(mismatch(name, buffer, data.dtype, data.shape))
    if not classifier.is_usable(data):
        data = operands.through_numpy(data, buffer.dtype)
    return recording.traced(data)  # type: ignore[no-any-return]


def _array_of(name: str, buffer: Buffer, value: Any) -> Data:
    kind = classifier.kind_of(value)
    if kind is ValueKind.NUMPY_SCALAR:
        return np.array(value)
    no_derivative = f"{name} has no derivative, and '{buffer.name}' requires a gradient. Pass"
    if kind is ValueKind.TORCH:
        # Checked here, since some of PyTorch's dtypes have no counterpart in NumPy.
        if (dtype := str(value.dtype).removeprefix("torch.")) != buffer.dtype.name:
            raise TypeError(mismatch(name, buffer, dtype, value.shape))
        if classifier.torch_needs_gradient(value):
            raise RuntimeError(
                f"{no_derivative} it detached, or give {name}.to_torch() a backward function with "
                "register_autograd."
            )
        value = value.detach().resolve_conj().resolve_neg()
    try:
        data = classifier.accept(value)
    except TypeError as error:
        if kind is ValueKind.TENSOR and value.requires_grad:
            raise RuntimeError(
                f"{no_derivative} its .detach(), or give {name} a backward function with "
                "pk.differentiable."
            ) from None
        raise TypeError(
            f"{name}: '{buffer.name}' must be {declared_type(buffer)}; {error}"
        ) from None
    if not isinstance(data, strided.DATA_TYPES):
        raise TypeError(
            f"{name}: '{buffer.name}' must be {declared_type(buffer)}, not a {type(value).__name__}"
        )
    return data


def wrapper(values: Sequence[Any], device: Device) -> Callable[[Any], Any]:
    """The function that turns a result's memory into what a call with `values` returns."""
    if recording.current():
        return share
    return classifier.result_converter(values, share, on_host=device.is_host)
