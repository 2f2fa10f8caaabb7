"""View's operators and array methods, and how NumPy's ufuncs treat a View."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from pkport import _core, classifier, strided
from pkport._core import as_result, call_small
from pkport.array import operands
from pkport.array.api import conversion, indexing, searching, statistics
from pkport.array.api.data_types import astype
from pkport.array.api.elementwise_functions import apply, compute, imag, real, require_fit
from pkport.array.api.manipulation import matrix_transpose, permute_dims, reshape
from pkport.array.api.products import matmul
from pkport.array.kernels.mapping import copy_into
from pkport.ir.primitives import FUNCTIONS
from pkport.runtime import recording
from pkport.runtime.recording import planned
from pkport.view_fields import is_element, memory_of, metadata_of
from pkport.views import pool, small
from pkport.views.view import View, add_methods

API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"
_COMMON_TYPES = frozenset([View, *classifier.PYTHON_NUMBERS])
_OPERAND_TYPES = View, *classifier.NUMBERS, *strided.DATA_TYPES, list, tuple
NAME_OF_UFUNC = {
    ufunc: name
    for name in FUNCTIONS
    if isinstance(ufunc := getattr(np, name, None), np.ufunc) and name != "reciprocal"
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(statistics, name)
    for name in ["all", "any", "max", "mean", "min", "prod", "std", "sum", "var"]
} | {"argmax": searching.argmax, "argmin": searching.argmin}


def _apply(name: str, *arguments: Any, in_place: bool = False) -> Any:
    """An operator's general case, for operands that `call_small` declined."""
    if isinstance(arguments[-1], classifier.TensorBase):
        if not in_place:
            return NotImplemented
        classifier.accept(arguments[-1])  # raises if a gradient would be lost
    values: Sequence[Any] = arguments
    if not _COMMON_TYPES.issuperset(map(type, values)):
        if not in_place and any(map(classifier.is_labelled, values)):
            return NotImplemented
        values = [x if type(x) is View else classifier.adapt(x) for x in arguments]
        if not all(isinstance(value, _OPERAND_TYPES) for value in values):
            return NotImplemented
        if name == "multiply" and any(isinstance(value, list | tuple) for value in values):
            if not any(getattr(value, "ndim", 0) for value in values):
                return NotImplemented  # `[0] * v[i]` repeats the list, as it does for any number
    result = apply(name, *values, out=operands.as_data(values[0]) if in_place else None)
    return arguments[0] if in_place else as_result(result)


def _outlives_replay(element: View) -> bool:
    """Whether a graph's next run must see `element += x`, so rebinding the name is not enough."""
    recorder = recording.current()
    return bool(recorder and recorder.is_replayed and not strided.is_traced(memory_of(element)))


def _update(name: str, view: View, other: Any) -> Any:
    """The general case of `view += other`, or the like for another operator."""
    if is_element(view) and not _outlives_replay(view):
        return _apply(name, view, other)
    if (result := call_small(small.TABLES[name], view, other)) is not None:
        if result.dtype is view.dtype and result.shape == view.shape:
            view[...] = result
            return view
    return _apply(name, view, other, in_place=True)


_core.set_operators(small.TABLES, _apply, _update, small.number_signature)


def _matmul(x1: Any, x2: Any, *, in_place: bool = False) -> Any:
    if (isinstance(x2, classifier.TensorBase) or classifier.is_labelled(x2)) and not in_place:
        return NotImplemented
    if not all(
        isinstance(x, View) or isinstance(classifier.adapt(x), _OPERAND_TYPES) for x in (x1, x2)
    ):
        return NotImplemented
    result = matmul(x1, x2)
    if not in_place:
        return result
    out = memory_of(x1)
    require_fit("matmul", out, result.shape, result.dtype, result.device)
    copy_into(out, memory_of(result))
    return x1


def _transpose(view: View) -> View:
    if metadata_of(view).ndim != 2:
        raise ValueError(
            f".T is for a matrix, not for shape {view.shape}; see .mT and permute_dims"
        )
    return matrix_transpose(view)


def _complex_part(part: Callable[[View], View], summary: str) -> property:
    def assign(view: View, value: Any) -> None:
        part(view)[...] = value  # the last step of `z.real += 1`

    return property(part, assign, doc=summary)


def _for_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_for_numpy, value))
    return value.data if isinstance(value, View) else value


def _call_numpy(function: Any, args: Any, keywords: Any, name: str, outputs: Sequence[Any]) -> Any:
    """Call a function of NumPy's, which writes to `outputs`, with the `data` of each View."""
    for output in outputs:
        if isinstance(output, View):
            strided.begin_write(output.data, f"{name}: the output")
    plain = {key: _for_numpy(value) for key, value in keywords.items()}
    return pool.call(function, *_for_numpy(args), **plain)


def _call_method(name: str, view: View, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Call pkport's function `name`, or NumPy's method if only NumPy has one of the options."""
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
    supported = {"axis", "keepdims", "dtype" if name in ("sum", "prod") else "correction"}
    if name in _REDUCTIONS and len(args) <= 1 and options.keys() <= supported:
        return _REDUCTIONS[name](view, *args, **options)
    return _call_numpy(getattr(view.data, name), args, keywords, name, [keywords.get("out")])


def _method(name: str) -> Callable[..., Any]:
    def method(self: View, /, *args: Any, **keywords: Any) -> Any:
        return _call_method(name, self, args, keywords)

    method.__name__, method.__doc__ = name, f"As NumPy's `ndarray.{name}`."
    return planned(method)


def _call_ufunc(view: View, function: np.ufunc, how: str, /, *inputs: Any, **keywords: Any) -> Any:
    """A function that pkport has runs where its operands are. NumPy reads the rest on the host."""
    if how == "__call__" and all(_core.describe(x) for x in inputs):
        name, (out, *_) = NAME_OF_UFUNC.get(function), keywords.get("out", (None,))
        if name and not keywords:
            return compute(name, *inputs)
        if name and len(keywords) == 1 and isinstance(out, View):
            apply(name, *inputs, out=memory_of(out))
            return out
        if function is np.matmul and not keywords:
            return matmul(*inputs)
    if how == "at" and isinstance(inputs[0], View) and not inputs[0].data.flags.writeable:
        raise ValueError(f"{function.__name__}.at cannot write to this View on {inputs[0].device}")
    outputs = keywords.get("out", ())
    written = inputs[:1] if how == "at" else outputs
    result = _call_numpy(getattr(function, how), inputs, keywords, function.__name__, written)
    return outputs[0] if len(outputs) == 1 else result


@add_methods
class _Methods:
    __matmul__, __array_ufunc__ = planned(_matmul), _call_ufunc

    def __divmod__(self: Any, other: Any, /) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any, /) -> tuple[Any, Any]:
        return other // self, other % self

    def __rmatmul__(self, other: Any, /) -> Any:
        return _matmul(other, self)

    def __imatmul__(self, other: Any, /) -> Any:  # type: ignore[misc]
        return _matmul(self, other, in_place=True)

    T = property(planned(_transpose), doc="The transpose of a matrix, over the same memory.")
    mT = property(matrix_transpose, doc="The last two axes swapped, over the same memory.")
    real = _complex_part(real, "The real parts, over the same memory.")
    imag = _complex_part(imag, "The imaginary parts, over the same memory.")

    all, any, argmax, argmin = map(_method, ("all", "any", "argmax", "argmin"))
    max, min, prod, sum = map(_method, ("max", "min", "prod", "sum"))
    mean, std, var = map(_method, ("mean", "std", "var"))
    astype, copy, ravel, reshape = map(_method, ("astype", "copy", "ravel", "reshape"))
    conj, flatten, transpose = map(_method, ("conj", "flatten", "transpose"))

    def fill(self, value: Any) -> None:
        """Set every element to `value`."""
        conversion.fill(self, value)

    def to_device(self, device: Any, /, *, stream: None = None) -> Any:
        """This View on `device`, such as 'cpu', 'cuda' or 'opencl:1'. Copied if need be."""
        if stream is not None:
            raise ValueError("to_device takes no stream: the copy is complete when it returns")
        return conversion.to_device(self, device)

    def from_numpy(self, array: Any, /) -> None:
        """Copy in an array of the same shape."""
        conversion.deep_copy(self, array)

    # The core calls the first two for the subscripts that it does not hand to NumPy.
    _select, _assign, _copy = indexing.select, indexing.assign, staticmethod(copy_into)


def set_namespace(namespace: ModuleType) -> None:
    """Make `namespace`, the `pkport` module, the array API namespace of Views."""

    @add_methods
    class Namespace:
        def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
            if api_version is not None and api_version not in API_VERSIONS:
                versions = ", ".join(API_VERSIONS)
                raise ValueError(f"pkport has the array API {versions}, not {api_version!r}")
            return namespace
