"""Checks a call's arrays against an operator's inputs, and returns results in their library."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pkport import classifier, strided, view_fields
from pkport.array import operands
from pkport.backends.interface import Device
from pkport.classifier import ValueKind
from pkport.operators import sizes
from pkport.operators.terms import Program, Tensor
from pkport.runtime import recording
from pkport.strided import Data
from pkport.views.view import View, share

# The kinds of dtype that each Python number converts to.
_FITTING_KINDS = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}


def in_order(name: str, program: Program, given: Sequence[Any], named: Mapping[str, Any]) -> Any:
    names = [each.name for each in program.inputs]
    if len(given) > len(names) or set(named) != set(names[len(given) :]):
        passed = [f"{len(given)} by position", *named]
        raise TypeError(f"{name} takes ({', '.join(names)}), and was given {', '.join(passed)}")
    return [*given, *(named[each] for each in names[len(given) :])]


def memory_of(name: str, tensor: Tensor, value: Any) -> Data:
    """The argument's own memory, or a copy where no kernel could address that."""
    data: Data
    if type(value) is np.ndarray:
        data = value
    elif type(value) is View:
        data = view_fields.memory_of(value)
    elif type(value) in _FITTING_KINDS and tensor.dtype.kind in _FITTING_KINDS[type(value)]:
        try:
            data = np.array(value, tensor.dtype.dtype)
        except OverflowError:
            raise OverflowError(f"{name}: '{tensor.name}' does not fit in {tensor.dtype}") from None
    else:
        data = _array_of(name, tensor, value)
    if data.dtype != tensor.dtype.dtype and data.dtype.newbyteorder("=") != tensor.dtype.dtype:
        raise TypeError(mismatch(name, tensor, data.dtype, data.shape))
    if data.ndim != len(tensor.shape):
        raise ValueError(mismatch(name, tensor, data.dtype, data.shape))
    if not classifier.is_usable(data):
        data = operands.through_numpy(data, tensor.dtype)
    return recording.traced(data)  # type: ignore[no-any-return]


def _array_of(name: str, tensor: Tensor, value: Any) -> Data:
    kind = classifier.kind_of(value)
    if kind is ValueKind.NUMPY_SCALAR:
        return np.array(value)
    no_derivative = f"{name} has no derivative, and '{tensor.name}' requires a gradient. Pass"
    if kind is ValueKind.TORCH:
        # Checked here, since some of PyTorch's dtypes have no counterpart in NumPy.
        if (dtype := str(value.dtype).removeprefix("torch.")) != tensor.dtype.name:
            raise TypeError(mismatch(name, tensor, dtype, value.shape))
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
        raise TypeError(f"{name}: '{tensor.name}' must be {tensor}; {error}") from None
    if not isinstance(data, strided.DATA_TYPES):
        raise TypeError(f"{name}: '{tensor.name}' must be {tensor}, not a {type(value).__name__}")
    return data


def mismatch(name: str, tensor: Tensor, dtype: Any, shape: Sequence[Any]) -> str:
    return f"{name}: '{tensor.name}' must be {tensor}, not {dtype}[{', '.join(map(str, shape))}]"


def named_sizes(name: str, program: Program, shapes: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Raises ValueError unless the shapes, whose ranks are right, fit the inputs and each other."""
    found: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for tensor, shape in zip(program.inputs, shapes, strict=True):
        for size, extent in zip(tensor.shape, shape, strict=True):
            because = ""
            if isinstance(size, str):
                origins.setdefault(size, f"'{tensor.name}' of shape {tuple(shape)}")
                because = f"; {size} is {found.setdefault(size, extent)} in {origins[size]}"
            if sizes.value_of(size, found) != extent:
                raise ValueError(mismatch(name, tensor, tensor.dtype, shape) + because)
    given = " and ".join(
        f"'{x.name}' {tuple(y)}" for x, y in zip(program.inputs, shapes, strict=True)
    )
    for each in program.definitions:
        try:
            shape = [sizes.value_of(size, found) for size in each.tensor.shape]
            reduced = [sizes.value_of(size, found) for size in each.reduced.values()]
        except ZeroDivisionError:
            problem = "has a range that divides by zero"
        else:
            is_empty = each.fold != "add" and any(n == 0 for n in reduced) and all(shape)
            problem = f"is the {each.fold} of no elements" if is_empty else ""
            if any(isinstance(n, int) and n > sizes.LARGEST for n in (*shape, *reduced)):
                problem = "has a range of over 2**62"
        if problem:
            where = each.span.describe()
            raise ValueError(f"{name}: '{each.tensor.name}' {problem}, given {given}\n{where}")
    for agreement in program.agreements:
        a, b = (sizes.value_of(size, found) for size in agreement.sizes)
        if a != b:
            raise ValueError(
                f"{name}: '{agreement.span.spelling}' runs over {a} elements of "
                f"'{agreement.tensors[0]}', and {b} of '{agreement.tensors[1]}', given {given}\n"
                f"{agreement.span.describe()}"
            )
    return found


def wrapper(values: Sequence[Any], device: Device | int | None) -> Callable[[Any], Any]:
    """The function that turns a result's memory into what a call with `values` returns."""
    if recording.current():
        return share
    return classifier.result_converter(values, share, on_host=Device(device).is_host)
