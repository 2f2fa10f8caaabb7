"""The array functions that are not elementwise, on Tensors. Each has the name of the one for Views.

Most check their arguments by calling that one on a model of the Tensor, which has no elements.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from pkport import classifier, dtypes
from pkport.array import operands
from pkport.array.api import (
    creation,
    data_types,
    indexing,
    joining,
    manipulation,
    norms,
    searching,
    sets,
    sorting,
)
from pkport.array.api import elementwise_functions as on_views
from pkport.array.api import products as view_products
from pkport.ir.primitives import FUNCTIONS
from pkport.tensors import arranging, maps, products, reductions
from pkport.tensors.inputs import integers, require_within
from pkport.tensors.nodes import known, spec_of
from pkport.tensors.tensor import (
    ON_TENSORS,
    Tensor,
    alias_of,
    apply,
    as_tensor,
    copy_of,
    elementwise,
    reduce,
    wrap,
)
from pkport.views import storage
from pkport.views.view import View

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
ON_TENSORS.update({name: functools.partial(elementwise, name) for name in FUNCTIONS})
ON_TENSORS.update({name: functools.partial(reduce, name) for name in reductions.REDUCTIONS})
_ALL = slice(None)


def _listed(function: F) -> F:
    ON_TENSORS[function.__name__] = function
    return function


def _model(x: Any) -> Any:
    return x._node.spec.model() if isinstance(x, Tensor) else x


def _reshaping(function: Function) -> Function:
    return lambda x, *args, **keywords: x.reshape(function(_model(x), *args, **keywords).shape)


def _describing(function: Function) -> Function:
    return lambda *args: function(*map(_model, args))


def _like(function: Function) -> Function:
    def new(x: Any, /, *args: Any, device: Any = None, **keywords: Any) -> Tensor:
        place = getattr(x, "device", None) if device is None else device
        return wrap(known(function(_model(x), *args, device=place, **keywords)))

    return new


def _stepwise(function: Function) -> Function:
    """For one that gives integers or bools. It runs at once, since its shape may depend on data."""

    def call(*args: Any, **keywords: Any) -> Any:
        found = function(*(x._view() if isinstance(x, Tensor) else x for x in args), **keywords)
        return tuple(wrap(known(x)) for x in found) if type(found) is tuple else wrap(known(found))

    return call


for _adapter, _functions in (
    (_reshaping, (manipulation.expand_dims, manipulation.squeeze)),
    (
        _describing,
        (data_types.can_cast, data_types.result_type, data_types.finfo, data_types.iinfo),
    ),
    (_like, (creation.empty_like, creation.full_like, creation.ones_like, creation.zeros_like)),
    (_stepwise, (sorting.argsort, searching.nonzero, searching.searchsorted, sets.isin)),
):
    ON_TENSORS.update({each.__name__: _adapter(cast(Any, each).__wrapped__) for each in _functions})


# Types and places


@_listed
def astype(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    result = x.astype(dtype) if device is None else x.astype(dtype).to_device(device)
    is_same = (result.dtype, result.device) == (x.dtype, x.device)
    return alias_of(x, result) if is_same and not copy else result


@_listed
def to_device(x: Tensor, device: Any, /) -> Tensor:
    return x.to_device(operator.index(device) if type(device) is Tensor else device)


@_listed
def real(x: Tensor, /) -> Tensor:
    return alias_of(x, wrap(known(on_views.real(x._view()))) if x.dtype.kind == "c" else +x)


@_listed
def imag(x: Tensor, /) -> Tensor:
    return alias_of(x, wrap(known(on_views.imag(x._view()))))


@_listed
def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    x = as_tensor(x)
    has_low, has_high = on_views._binds(min, x.dtype, 0), on_views._binds(max, x.dtype, 1)
    if has_low and has_high:
        return elementwise("clip", x, min, max)
    if not (has_low or has_high):
        return copy_of(x)
    name, bound = ("maximum", min) if has_low else ("minimum", max)
    return elementwise(name, x, bound, make=maps.bounded)


# Reshaping


@_listed
def reshape(x: Tensor, /, shape: Any, *, copy: bool | None = None, order: str = "C") -> Tensor:
    if order not in ("C", "F"):
        raise ValueError(f"reshape's order is 'C' or 'F', not {order!r}")
    x = copy_of(x) if copy else x
    if order == "C":
        return x.reshape(shape)
    return transpose(transpose(x).reshape(x.reshape(shape).shape[::-1]))


@_listed
def ravel(x: Tensor, order: str = "C") -> Any:
    return reshape(x, -1, order=order)


@_listed
def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return alias_of(x, apply(arranging.permute, (integers(axes),), (x,)))


@_listed
def transpose(x: Tensor) -> Tensor:
    return permute_dims(x, range(x.ndim)[::-1])


@_listed
def matrix_transpose(x: Tensor, /) -> Tensor:
    return x.mT


@_listed
def moveaxis(x: Tensor, source: Any, destination: Any, /) -> Any:
    source, destination = integers(source), integers(destination)
    manipulation.moveaxis(_model(x), source, destination)
    numbered = spec_of(tuple(range(x.ndim)), x.dtype, None).model()
    return permute_dims(x, manipulation.moveaxis(numbered, source, destination).shape)


@_listed
def broadcast_to(x: Any, /, shape: Any) -> Tensor:
    return alias_of(x, apply(arranging.broadcast, (storage.as_shape(shape),), (x,)))


@_listed
def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    shape = manipulation.broadcast_arrays(*map(_model, arrays))[0].shape
    return tuple(broadcast_to(as_tensor(each), shape) for each in arrays)


@_listed
def flip(x: Tensor, /, *, axis: Any = None) -> Tensor:
    axes = operands.several_axes("flip", axis, x.shape)
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


@_listed
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    axis = operands.one_axis("unstack", axis, x.shape)
    return tuple(x[(*[_ALL] * axis, k)] for k in range(x.shape[axis]))


# Joining


@_listed
def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Tensor:
    parts = [as_tensor(each).ravel() for each in arrays] if axis is None else arrays
    return apply(arranging.concat, (axis or 0,), parts)


@_listed
def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Any:
    parts = [*map(as_tensor, arrays)]
    first = parts[0].shape
    for each in parts:
        if each.shape != first:
            raise ValueError(f"stack takes arrays of one shape, not {first} and {each.shape}")
    axis = operands.one_axis("stack", axis, (*first, len(parts)))
    return concat([each.reshape(*first[:axis], 1, *first[axis:]) for each in parts], axis=axis)


@_listed
def hstack(a: Any, b: Any) -> Any:
    return concat([a := as_tensor(a), b], axis=int(a.ndim > 1))


@_listed
def diff(
    x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Tensor:
    found = as_tensor(x)
    axis = operands.one_axis("diff", axis, found.shape)
    if operator.index(n) < 0:
        raise ValueError(f"diff cannot be taken {n} times")
    edge = (*found.shape[:axis], 1, *found.shape[axis + 1 :])
    parts = []
    for each in prepend, found, append:
        if type(each) in classifier.PYTHON_NUMBERS:
            each = np.asarray(each, np.result_type(found.dtype, each))
        if each is not None:
            parts.append(part if (part := as_tensor(each)).ndim else broadcast_to(part, edge))
    found = concat(parts, axis=axis) if len(parts) > 1 else copy_of(found)
    for _ in range(min(n, found.shape[axis])):
        later, earlier = (found[(*[_ALL] * axis, end)] for end in (slice(1, None), slice(-1)))
        found = later != earlier if found.dtype.kind == "b" else later - earlier
    return found


# Gathering


@_listed
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Tensor:
    source = as_tensor(x)
    indexing.as_indices("take", _model(indices))
    if axis is None and source.ndim > 1:
        raise ValueError(f"take needs an axis for an array of shape {source.shape}")
    return source[(*[_ALL] * operands.one_axis("take", axis or 0, source.shape), indices)]


@_listed
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tensor:
    x, indices = as_tensor(x), as_tensor(indices)
    found, shape = apply(arranging.take_along_axis, (axis,), (x, indices)), x.shape
    require_within(indices, axis % len(shape), shape[axis])
    return found


def _line(x: Tensor, axis: int) -> View:
    return creation.arange(x.shape[axis], device="cpu")


@_listed
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Any:
    x = as_tensor(x).ravel() if axis is None else as_tensor(x)
    axis = operands.one_axis("repeat", axis or 0, x.shape)
    return take(x, joining.repeat(_line(x, axis), classifier.accept(repeats)), axis=axis)


@_listed
def tile(x: Tensor, repetitions: Sequence[int], /) -> Tensor:
    counts = storage.as_shape(repetitions)
    x = copy_of(x).reshape((1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = x if count == 1 else take(x, joining.tile(_line(x, axis), (count,)), axis=axis)
    return x


@_listed
def roll(x: Tensor, /, shift: Any, *, axis: Any = None) -> Any:
    if axis is None:
        return roll(x.ravel(), shift, axis=0).reshape(x.shape)
    axes, shifts = integers(axis), integers(shift)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: there are {len(shifts)} shifts for {len(axes)} axes")
    for given, by in np.broadcast(axes, shifts):
        along = operands.one_axis("roll", given, x.shape)
        cut = -int(by) % (x.shape[along] or 1)
        ends = slice(cut, None), slice(cut)
        x = concat([x[(*[_ALL] * along, end)] for end in ends], axis=along)
    return x


@_listed
def sort(
    x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True, by: Any = None
) -> Any:
    if by is not None:
        return wrap(
            known(sorting.sort(classifier.accept(x), axis=axis, descending=descending, by=by))
        )
    return take_along_axis(
        x, sorting.argsort(x._view(), axis=axis, descending=descending), axis=axis
    )


def _triangle(function: Function) -> Function:
    def call(x: Tensor, /, *, k: int = 0) -> Tensor:
        operands.require_rank(function.__name__, _model(x)._array, 2)
        inside = function(creation.ones(x.shape[-2:], dtype=dtypes.bool_, device=x.device), k=k)
        return elementwise("where", inside, x, x.dtype(0))

    return call


ON_TENSORS.update(tril=_triangle(creation.tril), triu=_triangle(creation.triu))


@_listed
def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    steps = np.arange(manipulation.diagonal(_model(x), offset=offset).shape[-1])
    return alias_of(x, x[..., steps + max(-offset, 0), steps + max(offset, 0)])


# Totals and products


def _accumulating(name: str) -> Function:
    def call(
        x: Tensor, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Tensor:
        settings = name, axis, dtype, bool(include_initial)
        return apply(reductions.accumulate, settings, (x if x.ndim else x.ravel(),))

    return call


ON_TENSORS.update({name: _accumulating(name) for name in ("cumulative_sum", "cumulative_prod")})


@_listed
def trace(x: Tensor, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    return reduce("sum", diagonal(x, offset=offset), -1, dtype=dtype)


@_listed
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Any:
    operands.require_rank("matrix_norm", _model(x)._array, 2)
    if ord == "fro":
        return reduce("vector_norm", x, (-2, -1), keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        return wrap(known(norms.matrix_norm(x, keepdims=keepdims, ord=ord)))
    sums = reduce("vector_norm", x, -2 if ord in (1, -1) else -1, keepdims=True, ord=1)
    return reduce("vector_norm", sums, (-2, -1), keepdims=keepdims, ord=math.inf * float(ord))


@_listed
def matmul(x1: Any, x2: Any, /) -> Tensor:
    return apply(products.matmul, (), (x1, x2))


@_listed
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    given = as_tensor(x1), as_tensor(x2)
    view_products.as_vectors("vecdot", _model(given[0]), _model(given[1]), axis)
    a, b = (each if axis == -1 else moveaxis(each, axis, -1) for each in given)
    terms = (elementwise("conj", a) if a.dtype.kind == "c" else a) * b
    return reduce("sum", terms, -1, dtype=terms.dtype)


@_listed
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    a, b = as_tensor(x1), as_tensor(x2)
    if not isinstance(axes, Sequence):
        if not 0 <= (count := operator.index(axes)) <= min(a.ndim, b.ndim):
            raise ValueError(
                f"tensordot cannot sum over {axes} axes of shapes {a.shape} and {b.shape}"
            )
        axes = [*range(a.ndim - count, a.ndim)], [*range(count)]
    matrices, kept, summed = [], [], []
    for x, given in zip((a, b), axes, strict=True):
        own = operands.several_axes("tensordot", given, x.shape)
        rest = [k for k in range(x.ndim) if k not in own]
        kept.append([x.shape[k] for k in rest])
        summed.append([x.shape[k] for k in own])
        shape = math.prod(kept[-1]), math.prod(summed[-1])
        matrices.append(permute_dims(x, [*rest, *own]).reshape(shape))
    if summed[0] != summed[1]:
        raise ValueError(f"tensordot: shapes {a.shape} and {b.shape} differ along the axes {axes}")
    return (matrices[0] @ matrices[1].T).reshape([*kept[0], *kept[1]])


@_listed
def dot(x1: Any, x2: Any) -> Any:
    a, b = as_tensor(x1), as_tensor(x2)
    return tensordot(a, b, axes=([-1], [-min(b.ndim, 2)])) if a.ndim and b.ndim else a * b


@_listed
def outer(x1: Any, x2: Any, /) -> Any:
    a, b = as_tensor(x1), as_tensor(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer takes two vectors, not shapes {a.shape} and {b.shape}")
    return a[:, None] * b
