"""The gradient formulas of reductions and running totals, in the form of gradients.py."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.array import operands
from pkport.array.api import data_types, elementwise_functions, manipulation, statistics
from pkport.array.api.searching import where
from pkport.tensors.values import TensorType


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
) -> list[Callable[..., Any]]:
    axes = operands.several_axes(name, axis, x.shape)
    kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    method = getattr(_ReductionFormulas(x.shape, axes, options), name)

    @functools.wraps(method)  # whose parameters say which values are saved
    def formula(g: Any, *saved: Any) -> Any:
        out = [manipulation.reshape(result, kept) for result in saved[1:]]
        return method(manipulation.reshape(g, kept), *saved[:1], *out)

    return [formula]


def _cumulative(
    is_sum: bool,
    x: TensorType,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> list[Callable[..., Any]]:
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
FORMULAS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(statistics, name): functools.partial(_reduction, name) for name in _REDUCTIONS},
    statistics.cumulative_sum: functools.partial(_cumulative, True),
    statistics.cumulative_prod: functools.partial(_cumulative, False),
}
