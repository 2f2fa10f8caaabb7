"""What View's operators and methods call, and how NumPy's functions treat a View."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from pkport import _core, classifier, strided
from pkport._core import as_result
from pkport.array import elementwise, operands
from pkport.array.api import inspection, searching, statistics
from pkport.array.api.creation import fill
from pkport.array.api.data_types import astype
from pkport.array.api.elementwise_functions import compute, imag, real
from pkport.array.api.indexing import assign, select
from pkport.array.api.manipulation import matrix_transpose, permute_dims, reshape
from pkport.array.api.products import matmul
from pkport.array.copies import deep_copy, to_device
from pkport.array.kernels.mapping import copy_into
from pkport.ir.functions import FUNCTIONS
from pkport.views import pool
from pkport.views.view import View

__all__ = ["assign", "copy_into", "deep_copy", "fill", "imag", "real", "select", "to_device"]

_OPERAND_TYPES = *classifier.NUMBERS, *strided.DATA_TYPES, list, tuple
_OF_UFUNC = {
    _same: name
    for name in FUNCTIONS
    if isinstance(_same := getattr(np, name, None), np.ufunc) and name != "reciprocal"
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(statistics, name)
        for name in ["all", "any", "max", "mean", "min", "prod", "std", "sum", "var"]
    },
    **{"argmax": searching.argmax, "argmin": searching.argmin},
}


def operator(name: str, *given: Any, in_place: bool = False) -> Any:
    if isinstance(given[-1], classifier.TensorBase):
        if not in_place:
            return NotImplemented
        classifier.accept(given[-1])  # which words the refusal to lose a gradient
    values: list[Any] = [
        operands.as_data(x) if type(x) is View else classifier.adapt(x) for x in given
    ]
    if not all(isinstance(each, _OPERAND_TYPES) for each in values):
        return NotImplemented
    if name == "multiply" and any(isinstance(each, list | tuple) for each in values):
        if not any(getattr(each, "ndim", 0) for each in values):
            return NotImplemented  # `[0] * v[i]` repeats the list, as it does for any number
    result = elementwise.apply(name, *values, out=values[0] if in_place else None)
    return given[0] if in_place else as_result(result)


def product(x1: Any, x2: Any, *, in_place: bool = False) -> Any:
    if isinstance(x2, classifier.TensorBase) and not in_place:
        return NotImplemented
    if not all(
        isinstance(x, View) or isinstance(classifier.adapt(x), _OPERAND_TYPES) for x in (x1, x2)
    ):
        return NotImplemented
    result = matmul(x1, x2)
    if not in_place:
        return result
    elementwise.require_fit("matmul", x1._array, result.shape, result.dtype, result.device.index)
    copy_into(x1._array, result._array)
    return x1


def namespace(version: str | None) -> ModuleType:
    if version is not None and version not in inspection.VERSIONS:
        raise ValueError(
            f"pkport has the array API {', '.join(inspection.VERSIONS)}, not {version!r}"
        )
    return sys.modules["pkport"]


def transposed(view: View) -> View:
    if view._model.ndim != 2:
        raise ValueError(
            f".T is for a matrix, not for shape {view.shape}; see .mT and permute_dims"
        )
    if _core.is_recording() or type(data := view._array) is not np.ndarray:
        return matrix_transpose(view)
    # The general way would cost a small formula more than its arithmetic.
    turned: View = as_result(data.T)
    turned._is_owner, turned._is_atomic = False, view._is_atomic
    return turned


def _for_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_for_numpy, value))
    return value.data if isinstance(value, View) else value


def _begin_writes(name: str, outputs: Sequence[Any]) -> None:
    for output in outputs:
        if isinstance(output, View):
            strided.begin_write(output.data, f"{name}: the output")


def method(name: str, view: View, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """pkport's function of that name; or NumPy's method, for an option that only that has."""
    options = {key: value for key, value in keywords.items() if value is not None}
    if name in ("reshape", "ravel") and options.keys() <= {"order", "copy"}:
        if name == "ravel":
            return reshape(view, -1, order=args[0] if args else options.get("order", "C"))
        return reshape(view, args[0] if len(args) == 1 else args, **options)
    if name == "copy" and not args and not options:
        return reshape(view, view.shape, copy=True)
    if name == "flatten" and len(args) + len(options) <= 1:
        return reshape(view, -1, copy=True, order=args[0] if args else options.get("order", "C"))
    if name == "transpose" and not options:
        axes = args[0] if len(args) == 1 and not isinstance(args[0], int) else args
        return permute_dims(view, axes or range(view.ndim)[::-1])
    if name == "conj" and not args and not options:
        return compute("conj", view)
    if name == "astype" and len(args) == 1 and options.keys() <= {"copy", "device"}:
        return astype(view, args[0], **options)
    if "ddof" in options:
        options["correction"] = options.pop("ddof")
    known = {"axis", "keepdims", "dtype" if name in ("sum", "prod") else "correction"}
    if name in _FUNCTIONS and len(args) <= 1 and options.keys() <= known:
        return _FUNCTIONS[name](view, *args, **options)
    plain = {key: _for_numpy(value) for key, value in keywords.items()}
    _begin_writes(name, [keywords.get("out")])
    return pool.call(getattr(view.data, name), *_for_numpy(tuple(args)), **plain)


def ufunc(function: np.ufunc, how: str, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A function that pkport has runs where its operands are. NumPy reads the rest on the host."""
    if how == "__call__" and all(_core.describe(x) for x in inputs):
        name, (out, *_) = _OF_UFUNC.get(function), keywords.get("out", (None,))
        if name and not keywords:
            return compute(name, *inputs)
        if name and len(keywords) == 1 and isinstance(out, View):
            elementwise.apply(name, *inputs, out=out._array)
            return out
        if function is np.matmul and not keywords:
            return matmul(*inputs)
    plain = {key: _for_numpy(value) for key, value in keywords.items()}
    if how == "at" and isinstance(inputs[0], View) and not inputs[0].data.flags.writeable:
        raise ValueError(f"{function.__name__}.at cannot write to this View on {inputs[0].device}")
    outputs = keywords.get("out", ())
    _begin_writes(function.__name__, inputs[:1] if how == "at" else outputs)
    result = pool.call(getattr(function, how), *_for_numpy(tuple(inputs)), **plain)
    return outputs[0] if len(outputs) == 1 else result
