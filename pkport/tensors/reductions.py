"""Reductions and running totals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.array import operands
from pkport.array.api import (
    data_types,
    elementwise_functions,
    manipulation,
    norms,
    searching,
    statistics,
)
from pkport.array.api.searching import where
from pkport.tensors.nodes import CACHED, Op, Rule, Shape, Spec, rule, spec_of

Options = tuple[tuple[str, Any], ...]

REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(statistics, name)
        for name in ("all", "any", "max", "mean", "min", "prod", "std", "sum", "var")
    },
    **{name: getattr(searching, name) for name in ("argmax", "argmin", "count_nonzero")},
    "vector_norm": norms.vector_norm,
}


@dataclass(frozen=True)
class _Gradients:
    """A method for each reduction. `g` and `out` come with the reduced axes kept."""

    shape: Shape
    axes: Shape
    options: dict[str, Any]

    @property
    def count(self) -> int:
        return math.prod(self.shape[k] for k in self.axes)

    def _total(self, terms: Any, like: Any) -> Any:
        return statistics.sum(terms, self.axes, dtype=like.dtype, keepdims=True)

    def _rescaled(self, x: Any, order: float = math.inf) -> Any:
        """`x` over its greatest size, or least for -inf, so that its powers stay in range."""
        scale = norms.vector_norm(x, axis=self.axes, keepdims=True, ord=order)
        return x / where((scale == 0) | elementwise_functions.isinf(scale), 1, scale)

    def sum(self, g: Any) -> Any:
        return manipulation.broadcast_to(g, self.shape)

    def mean(self, g: Any) -> Any:
        return self.sum(g / self.count)

    def prod(self, g: Any, x: Any) -> Any:
        is_zero = x == 0
        factors = where(is_zero, 1, x)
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

    def max(self, g: Any, x: Any, out: Any) -> Any:
        """Ties share the gradient evenly."""
        return g / self._total(x == out, g) * (x == out)

    min = max

    def var(self, g: Any, x: Any) -> Any:
        freedom = self.count - float(self.options.get("correction", 0))
        gaps = x - statistics.mean(x, self.axes, keepdims=True)
        return g * gaps * (2 / freedom if freedom > 0 else math.nan)

    def std(self, g: Any, x: Any) -> Any:
        # The mean of equal values may be rounded. Their distances from the first are exactly 0.
        first = x[(*(slice(1 if k in self.axes else None) for k in range(x.ndim)), ...)]
        x = self._rescaled(x - first)
        spread = statistics.std(x, self.axes, keepdims=True, **self.options)
        return self.var(where(spread == 0, 0, g / (2 * spread)), x)

    def vector_norm(self, g: Any, x: Any, out: Any) -> Any:
        order = float(self.options.get("ord", 2))
        if order == 0:
            return where(x == 0, x, 0)
        if math.isinf(order):
            return elementwise_functions.sign(x) * self.max(g, abs(x), out)
        slope = elementwise_functions.sign(x)
        if order != 1:
            x = self._rescaled(x, math.copysign(math.inf, order))
            out = norms.vector_norm(x, axis=self.axes, keepdims=True, ord=order)
            slope = x / out if order == 2 else slope * (abs(x) / out) ** (order - 1)
        return g * where((x == 0) | (out == 0), 0, slope)


def _rule(name: str, gradients: _Gradients, x: Spec, kept: Shape) -> Rule:
    formula = getattr(gradients, name)
    reads = (0, -1)[: formula.__code__.co_argcount - 2]

    def run(g: Any, *saved: Any) -> Any:
        results = (manipulation.reshape(each, kept) for each in saved[1:])
        return formula(manipulation.reshape(g, kept), *saved[:1], *results)

    return rule(x, run, *reads)


@functools.lru_cache(CACHED, typed=True)
def reduce(name: str, axis: Any, keepdims: bool, options: Options, x: Spec) -> Op:
    function, keywords = REDUCTIONS[name], dict(options)
    if name in ("argmax", "argmin") and axis is not None:
        operands.one_axis(name, axis, x.shape)
    axes = operands.several_axes(name, axis, x.shape)
    if name.endswith(("max", "min")) or keywords.get("ord") == -math.inf:
        statistics.require_elements(name, x.model()._array, axis)
    dtype = function(np.ones((), x.dtype.dtype), **keywords).dtype
    kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    shape = kept if keepdims else tuple(n for k, n in enumerate(x.shape) if k not in axes)
    return Op(
        lambda a: function(a, axis=axis, keepdims=keepdims, **keywords),
        spec_of(shape, dtype, x.gpu),
        (_rule(name, _Gradients(x.shape, axes, keywords), x, kept),) if dtype.kind == "f" else (),
    )


@functools.lru_cache(CACHED, typed=True)
def accumulate(name: str, axis: int | None, dtype: Any, include_initial: bool, x: Spec) -> Op:
    """`name` is "cumulative_sum" or "cumulative_prod", and `x` has at least one axis."""
    if axis is None and len(x.shape) > 1:
        raise ValueError(f"{name} needs an axis for an array of shape {x.shape}")
    along, function = operands.one_axis(name, axis or 0, x.shape), getattr(statistics, name)
    dtype = dtypes.as_dtype(function(np.ones(1, x.dtype.dtype), dtype=dtype).dtype)
    shape = tuple(n + (k == along and include_initial) for k, n in enumerate(x.shape))
    own = (*[slice(None)] * along, slice(int(include_initial), None))

    def from_the_end(terms: Any) -> Any:
        sums = statistics.cumulative_sum(manipulation.flip(terms, axis=along), axis=along)
        return manipulation.flip(sums, axis=along)

    def of_products(g: Any, a: Any) -> Any:
        # Past the first zero of a line nothing matters, and that zero counts as a one for itself.
        zeros = statistics.cumulative_sum(a == 0, axis=along)
        is_first = (a == 0) & (zeros == 1)
        wide = data_types.astype(a, dtypes.float64)  # where products of float32s stay in range
        past_zero = g[own] * statistics.cumulative_prod(where(is_first, 1, wide), axis=along)
        before_zero = from_the_end(where(zeros == 0, past_zero, 0)) / wide
        return where(zeros == 0, before_zero, where(is_first, from_the_end(past_zero), 0))

    is_sum = name == "cumulative_sum"
    return Op(
        lambda a: function(a, axis=along, dtype=dtype, include_initial=include_initial),
        spec_of(shape, dtype, x.gpu),
        (rule(x, lambda g: from_the_end(g[own])) if is_sum else rule(x, of_products, 0),),
    )
