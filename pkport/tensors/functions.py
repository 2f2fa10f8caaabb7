"""The forms that the array functions have for Tensors. Importing this module fills `ON_TENSORS`.

Most forms record a call of the function itself. The others are made of recorded calls, or run at
once. A function with no form may be written in terms of those that have one. Otherwise it takes a
Tensor as it takes another library's array, unless a gradient would be lost.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from pkport import classifier
from pkport.array import operands
from pkport.array.api import (
    creation,
    data_types,
    elementwise_functions,
    indexing,
    joining,
    manipulation,
    products,
    searching,
    sets,
    sorting,
    statistics,
)
from pkport.ir.primitives import FUNCTIONS
from pkport.tensors import gradients
from pkport.tensors.calls import elementwise, record, record_many
from pkport.tensors.inputs import require_within
from pkport.tensors.tensor import ON_TENSORS, Tensor, alias_of, as_tensor, copy_of, wrap
from pkport.tensors.values import constant

F = TypeVar("F", bound=Callable[..., Any])

# Unlike `maximum` and `minimum`, `clip` gives `x` the whole gradient where it equals the bound.
_CLIP_DERIVATIVES = {
    "maximum": (lambda m, g, a, b: m.where(a >= b, g, 0), lambda m, g, a, b: m.where(a >= b, 0, g)),
    "minimum": (lambda m, g, a, b: m.where(a <= b, g, 0), lambda m, g, a, b: m.where(a <= b, 0, g)),
}


def _form(function: F) -> F:
    ON_TENSORS[function.__name__] = function
    return function


# Forms that several functions share. `__wrapped__` is the function without its test for Tensors.


def _record_view(function: Any, x: Any, /, *args: Any, **keywords: Any) -> Tensor:
    return alias_of(x, record(function, x, *args, **keywords))


def _record_join(function: Any, arrays: Sequence[Any], /, *, axis: int | None) -> Tensor:
    return record_many(function, *map(as_tensor, arrays), axis=axis)


def _record_take(function: Any, x: Any, indices: Any, /, **keywords: Any) -> Tensor:
    if isinstance(indices, list | tuple):
        indices = indexing.as_entry(indices)  # which takes an empty list for integers
    x, indices = as_tensor(x), as_tensor(indices)
    result = record_many(function, x, indices, **keywords)
    axis = operator.index(keywords.get("axis", -1) or 0) % x.ndim
    require_within(indices, axis, x.shape[axis])
    return result


def _ask_dtypes(function: Any, /, *args: Any) -> Any:
    return function(*(np.empty(0, x.dtype) if type(x) is Tensor else x for x in args))


def _create_like(
    function: Any, x: Any, /, *args: Any, device: Any = None, **keywords: Any
) -> Tensor:
    if type(x) is Tensor:
        device = x.device if device is None else device
        x = np.broadcast_to(x.dtype(0), x.shape)
    return wrap(constant(function.__wrapped__(x, *args, device=device, **keywords)))


def _run_now(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """For a function that gives integers or bools, in a shape that may depend on the data."""
    result = function(*(x._view() if type(x) is Tensor else x for x in args), **keywords)
    return (
        tuple(wrap(constant(x)) for x in result)
        if type(result) is tuple
        else wrap(constant(result))
    )


def _share(form: Callable[..., Any], *functions: Any) -> None:
    ON_TENSORS.update({f.__name__: functools.partial(form, f) for f in functions})


ON_TENSORS.update({name: functools.partial(elementwise, name) for name in FUNCTIONS})
_share(record, *gradients.OF_REDUCTIONS, statistics.all, statistics.any)
_share(record, searching.argmax, searching.argmin, searching.count_nonzero)
_share(record, creation.tril, creation.triu, joining.roll, joining.tile)
_share(record_many, products.matmul, products.vecdot)
_share(_record_view, manipulation.broadcast_to, manipulation.expand_dims, manipulation.squeeze)
_share(_record_view, manipulation.permute_dims, manipulation.moveaxis, manipulation.flip)
_share(_record_view, manipulation.matrix_transpose, manipulation.diagonal)
_share(_record_view, elementwise_functions.real, elementwise_functions.imag)
_share(_record_join, gradients.concat, gradients.stack)
_share(_record_take, indexing.take, indexing.take_along_axis)
_share(_ask_dtypes, data_types.can_cast, data_types.result_type, data_types.finfo, data_types.iinfo)
_share(
    _create_like, creation.empty_like, creation.full_like, creation.ones_like, creation.zeros_like
)
_share(_run_now, sorting.argsort, searching.nonzero, searching.searchsorted, sets.isin)


@_form
def astype(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    result = x.astype(dtype) if device is None else x.astype(dtype).to_device(device)
    is_same = (result.dtype, result.device) == (x.dtype, x.device)
    return alias_of(x, result) if is_same and not copy else result


@_form
def to_device(x: Any, device: Any, /) -> Tensor:
    return as_tensor(x).to_device(operator.index(device) if type(device) is Tensor else device)


@_form
def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    x = as_tensor(x)
    has_low, has_high = (
        elementwise_functions.can_bind(b, x.dtype, k) for k, b in enumerate((min, max))
    )
    if has_low and has_high:
        return elementwise("clip", x, min, max)
    if not (has_low or has_high):
        return copy_of(x)
    name, bound = ("maximum", min) if has_low else ("minimum", max)
    return elementwise(name, x, bound, derivative=_CLIP_DERIVATIVES[name])


@_form
def reshape(x: Any, /, shape: Any, *, copy: bool | None = None, order: str = "C") -> Tensor:
    if order == "C" and not copy:
        return as_tensor(x).reshape(shape)
    result = record(manipulation.reshape, x, shape, order=order)
    return result if copy else alias_of(x, result)


@_form
def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    tensors = [*map(as_tensor, arrays)]
    shape = operands.common_shape("broadcast_arrays", [x.shape for x in tensors])
    return tuple(manipulation.broadcast_to(x, shape) for x in tensors)


@_form
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Any:
    x = as_tensor(x).ravel() if axis is None else as_tensor(x)
    axis = operands.one_axis("repeat", axis or 0, x.shape)
    places = creation.arange(x.shape[axis], device="cpu")
    return indexing.take(x, joining.repeat(places, classifier.accept(repeats)), axis=axis)


@_form
def sort(
    x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True, by: Any = None
) -> Any:
    if by is not None:
        data = classifier.accept(x)
        return wrap(constant(sorting.sort(data, axis=axis, descending=descending, by=by)))
    order = sorting.argsort(x._view(), axis=axis, descending=descending)
    return indexing.take_along_axis(x, order, axis=axis)
