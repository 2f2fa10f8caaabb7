"""The gradient formulas of the array functions that are not elementwise.

`FORMULAS[function]` takes the function's own arguments, with a `TensorType` in place of each array,
and gives a formula for each array that has a gradient. A formula is a function of Views. It takes
the result's gradient `g`, and then only the values that it needs, by these names: `a` and `b` for
the first two operands, `*indexes` for all but the first, and `out` for the result. No other value
is kept for it. What it returns goes through `fit_to`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.array import operands
from pkport.array.api import (
    creation,
    data_types,
    elementwise_functions,
    indexing,
    joining,
    manipulation,
    products,
    statistics,
)
from pkport.array.api.manipulation import matrix_transpose, moveaxis, reshape
from pkport.array.api.searching import where
from pkport.array.kernels.gathering import Selection
from pkport.ir.primitives import FUNCTIONS
from pkport.tensors.values import TensorType
from pkport.view_fields import memory_of
from pkport.views.view import View

Formulas = Sequence[Callable[..., Any]]

INDEX_ARRAY = "array"  # in a subscript's key, the place of the next array of indexes


def identity(g: View) -> View:
    return g


def _sum_to(shape: tuple[int, ...], g: View) -> View:
    """Sum over the axes that broadcasting from `shape` has stretched."""
    if g.shape == shape:
        return g
    padded = (1,) * (g.ndim - len(shape)) + shape
    axes = tuple(k for k, n in enumerate(g.shape) if n != padded[k])
    return reshape(statistics.sum(g, axes, keepdims=True) if axes else g, shape)


def fit_to(operand: TensorType, g: View) -> Any:
    """A gradient in the operand's shape and dtype."""
    g = _sum_to(operand.shape, g)
    return g if g.dtype is operand.dtype else data_types.astype(g, operand.dtype)


def _along(axis: int, ndim: int, entry: int | slice) -> tuple[Any, ...]:
    return *[slice(None)] * (axis % ndim), entry, ...


def _roll(x: TensorType, shift: Any, axis: Any = None) -> Formulas:
    back = tuple(-n for n in shift) if type(shift) is tuple else -int(shift)
    return [lambda g: joining.roll(g, back, axis=axis)]


class ElementwiseFunctions:
    """The `m` that the derivatives of primitives take."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(elementwise_functions.compute, name)


def power(x: View, exponent: float) -> Any:
    """With the exponent in the kernel, where it may become products or a root."""
    return elementwise_functions.pow(x, exponent)


def _power(x: TensorType, exponent: float) -> Formulas:
    of_base: Any = FUNCTIONS["pow"].derivative[0]
    return [lambda g, a: of_base(ElementwiseFunctions(), g, a, exponent)]


# Joining. A recorded call takes its arrays one by one.


def concat(*arrays: View, axis: int | None) -> View:
    return joining.concat(arrays, axis=axis)


def stack(*arrays: View, axis: int) -> View:
    return joining.stack(arrays, axis=axis)


def _concat(*parts: TensorType, axis: int | None) -> Formulas:
    def piece(part: TensorType, length: int, end: int) -> Callable[[View], View]:
        entry = slice(end - length, end)
        return lambda g: reshape(g[_along(axis or 0, g.ndim, entry)], part.shape)

    lengths = [math.prod(x.shape) if axis is None else x.shape[axis] for x in parts]
    return [*map(piece, parts, lengths, itertools.accumulate(lengths))]


def _stack(*parts: TensorType, axis: int) -> Formulas:
    def piece(k: int) -> Callable[[View], Any]:
        return lambda g: g[_along(axis, g.ndim, k)]

    return [*map(piece, range(len(parts)))]


# Products


def _matmul(x: TensorType, y: TensorType) -> Formulas:
    # A vector counts as a matrix of one row or one column.
    left = x.shape if x.ndim > 1 else (1, *x.shape)
    right = y.shape if y.ndim > 1 else (*y.shape, 1)
    whole = *np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1]

    def of_left(g: View, b: View) -> View:
        return products.matmul(reshape(g, whole), matrix_transpose(reshape(b, right)))

    def of_right(g: View, a: View) -> Any:
        if len(right) == 2 < len(left) and all(left):
            # One product sums over the whole stack, with no matrix for each of its members.
            a, g = reshape(a, (-1, left[-1])), reshape(g, (a.size // left[-1], right[-1]))
        else:
            a, g = reshape(a, left), reshape(g, whole)
        product = products.matmul(matrix_transpose(a), g)
        return product if y.ndim > 1 else product[..., 0]

    return of_left, of_right


def _vecdot(x: TensorType, y: TensorType, axis: int = -1) -> Formulas:
    def of(operand: TensorType, g: View, other: View) -> View:
        shape = list(operand.shape)
        shape.append(shape.pop(axis))
        return moveaxis(_sum_to(tuple(shape), g[..., None] * moveaxis(other, axis, -1)), -1, axis)

    return lambda g, b: of(x, g, b), lambda g, a: of(y, g, a)


# Gathering


def _zeros(x: TensorType) -> View:
    return creation.zeros(x.shape, dtype=x.dtype, device=x.device)


def _ramp(x: TensorType, axis: int) -> Any:
    """The indexes along one axis, in a shape that broadcasts to that of `x`."""
    return creation.arange(x.shape[axis], device=x.device)[(..., *[None] * (x.ndim - 1 - axis))]


def _gather(
    function: Callable[..., View], x: TensorType, /, *rest: Any, **keywords: Any
) -> Formulas:
    """The formula for any `function` that only copies elements of its first operand."""
    args = [setting for setting in rest if not isinstance(setting, TensorType)]

    def formula(g: View, *indexes: View) -> View:
        totals, axes = _zeros(x), tuple(range(x.ndim))
        if g.size:
            # The same function, applied to each element's indexes, tells where `g` came from.
            ramps = (manipulation.broadcast_to(_ramp(x, axis), x.shape) for axis in axes)
            origins = (memory_of(function(ramp, *indexes, *args, **keywords)) for ramp in ramps)
            places = dict(enumerate(origins))
            Selection(memory_of(totals), g.shape, places, (0,) * g.ndim, axes).add(memory_of(g))
        return totals

    return [formula]


def _take_along_axis(x: TensorType, indices: TensorType, axis: int = -1) -> Formulas:
    if indices.shape[axis] != 1:
        return _gather(indexing.take_along_axis, x, axis=axis)

    def formula(g: View, b: View) -> Any:
        # With one index a line nothing repeats, and a comparison fuses where a scatter would not.
        line = _ramp(x, axis % x.ndim)
        return where((b == line) | (b == line - x.shape[axis]), g, 0)

    return [formula]


def _filled_key(key: tuple[Any, ...], arrays: Sequence[Any]) -> tuple[Any, ...]:
    """A key holds each slice as a tuple, which can be hashed."""
    rest = iter(arrays)
    entries = (
        next(rest) if x is INDEX_ARRAY else slice(*x) if type(x) is tuple else x for x in key
    )
    # With an ellipsis, one element is a View of the same memory too.
    return (*entries,) if ... in key else (*entries, ...)


def subscript(x: View, *arrays: View, key: tuple[Any, ...]) -> Any:
    return x[_filled_key(key, arrays)]


def _subscript(x: TensorType, *arrays: TensorType, key: tuple[Any, ...]) -> Formulas:
    def of_slice(g: View) -> View:
        gradient = _zeros(x)
        gradient[_filled_key(key, ())] = g
        return gradient

    return _gather(subscript, x, key=key) if arrays else [of_slice]


# Reductions and running totals


@dataclass(frozen=True)
class _ReductionFormulas:
    """A method for each reduction. `g` and `out` come with the reduced axes kept."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    options: dict[str, Any]

    @property
    def count(self) -> int:
        return math.prod(self.shape[k] for k in self.axes)

    def _total(self, terms: Any, like: Any) -> Any:
        return statistics.sum(terms, self.axes, dtype=like.dtype, keepdims=True)

    def _rescale(self, a: Any, order: float = math.inf) -> Any:
        """Divide `a` by its greatest size (least for -inf), so that its powers stay in range."""
        scale = statistics.vector_norm(a, axis=self.axes, keepdims=True, ord=order)
        return a / where((scale == 0) | elementwise_functions.isinf(scale), 1, scale)

    def sum(self, g: Any) -> Any:
        return manipulation.broadcast_to(g, self.shape)

    def mean(self, g: Any) -> Any:
        return self.sum(g / self.count)

    def prod(self, g: Any, a: Any) -> Any:
        is_zero = a == 0
        factors = where(is_zero, 1, a)
        product = statistics.prod(factors, self.axes, dtype=g.dtype, keepdims=True)
        # Where the whole product is out of range, that of all but one factor may not be.
        logs = elementwise_functions.log(abs(data_types.astype(factors, dtypes.float64)))
        sizes = data_types.astype(
            elementwise_functions.exp(self._total(logs, logs) - logs), g.dtype
        )
        is_normal = elementwise_functions.isfinite(product) & (
            abs(product) >= np.finfo(g.dtype.dtype).tiny
        )
        quotients = product / factors
        others = where(is_normal, quotients, elementwise_functions.copysign(sizes, quotients))
        return where(self._total(is_zero, g) == is_zero, g * others, 0)

    def max(self, g: Any, a: Any, out: Any) -> Any:
        """Ties share the gradient evenly."""
        return g / self._total(a == out, g) * (a == out)

    min = max

    def var(self, g: Any, a: Any) -> Any:
        freedom = self.count - float(self.options.get("correction", 0))
        gaps = a - statistics.mean(a, self.axes, keepdims=True)
        return g * gaps * (2 / freedom if freedom > 0 else math.nan)

    def std(self, g: Any, a: Any) -> Any:
        # The mean of equal values may be rounded. Their distances from the first are exactly 0.
        first = a[(*(slice(1 if k in self.axes else None) for k in range(a.ndim)), ...)]
        a = self._rescale(a - first)
        spread = statistics.std(a, self.axes, keepdims=True, **self.options)
        return self.var(where(spread == 0, 0, g / (2 * spread)), a)

    def vector_norm(self, g: Any, a: Any, out: Any) -> Any:
        order = float(self.options.get("ord", 2))
        if order == 0:
            return where(a == 0, a, 0)
        if math.isinf(order):
            return elementwise_functions.sign(a) * self.max(g, abs(a), out)
        slope = elementwise_functions.sign(a)
        if order != 1:
            a = self._rescale(a, math.copysign(math.inf, order))
            out = statistics.vector_norm(a, axis=self.axes, keepdims=True, ord=order)
            slope = a / out if order == 2 else slope * (abs(a) / out) ** (order - 1)
        return g * where((a == 0) | (out == 0), 0, slope)


def _reduction(
    name: str, x: TensorType, axis: Any = None, keepdims: bool = False, **options: Any
) -> Formulas:
    axes = operands.several_axes(name, axis, x.shape)
    kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    method = getattr(_ReductionFormulas(x.shape, axes, options), name)

    @functools.wraps(method)  # whose parameters say which values are saved
    def formula(g: Any, *saved: Any) -> Any:
        out = [reshape(result, kept) for result in saved[1:]]
        return method(reshape(g, kept), *saved[:1], *out)

    return [formula]


def _cumulative(
    is_sum: bool,
    x: TensorType,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Formulas:
    along = (axis or 0) % (x.ndim or 1)
    totals = (*[slice(None)] * along, slice(bool(include_initial), None))

    def from_the_end(terms: Any) -> Any:
        sums = statistics.cumulative_sum(manipulation.flip(terms, axis=along), axis=along)
        return manipulation.flip(sums, axis=along)

    def of_products(g: Any, a: Any) -> Any:
        # Past the first zero of a line nothing matters, and that zero counts as a one for itself.
        zeros = statistics.cumulative_sum(a == 0, axis=along)
        is_first = (a == 0) & (zeros == 1)
        wide = data_types.astype(a, dtypes.float64)  # where products of float32s stay in range
        past_zero = g[totals] * statistics.cumulative_prod(where(is_first, 1, wide), axis=along)
        before_zero = from_the_end(where(zeros == 0, past_zero, 0)) / wide
        return where(zeros == 0, before_zero, where(is_first, from_the_end(past_zero), 0))

    return [(lambda g: from_the_end(g[totals])) if is_sum else of_products]


_REDUCTIONS = "max", "mean", "min", "prod", "std", "sum", "var", "vector_norm"
OF_REDUCTIONS: dict[Callable[..., Any], Callable[..., Formulas]] = {
    **{getattr(statistics, name): functools.partial(_reduction, name) for name in _REDUCTIONS},
    statistics.cumulative_sum: functools.partial(_cumulative, True),
    statistics.cumulative_prod: functools.partial(_cumulative, False),
}


FORMULAS: dict[Callable[..., Any], Callable[..., Formulas]] = {
    **OF_REDUCTIONS,
    data_types.astype: lambda x, dtype: [identity],
    elementwise_functions.real: lambda x: [identity],
    elementwise_functions.imag: lambda x: [],
    creation.tril: lambda x, k=0: [lambda g: creation.tril(g, k=k)],
    creation.triu: lambda x, k=0: [lambda g: creation.triu(g, k=k)],
    manipulation.broadcast_to: lambda x, shape: [identity],
    manipulation.expand_dims: lambda x, axis=0: [lambda g: reshape(g, x.shape)],
    manipulation.squeeze: lambda x, axis=None: [lambda g: reshape(g, x.shape)],
    manipulation.flip: lambda x, axis=None: [lambda g: manipulation.flip(g, axis=axis)],
    matrix_transpose: lambda x: [lambda g: matrix_transpose(g)],
    moveaxis: lambda x, source, destination: [lambda g: moveaxis(g, destination, source)],
    reshape: lambda x, shape, order="C": [lambda g: reshape(g, x.shape, order=order)],
    manipulation.permute_dims: lambda x, axes: [lambda g: moveaxis(g, range(x.ndim), axes)],
    joining.roll: _roll,
    concat: _concat,
    stack: _stack,
    products.matmul: _matmul,
    products.vecdot: _vecdot,
    indexing.take_along_axis: _take_along_axis,
    subscript: _subscript,
    power: _power,
    **{
        f: functools.partial(_gather, f)
        for f in (indexing.take, joining.tile, manipulation.diagonal)
    },
}
