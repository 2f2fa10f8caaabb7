"""The norms of vectors and matrices."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.array import operands
from pkport.array.api import decompositions, elementwise_functions, statistics
from pkport.array.kernels import reducing
from pkport.array.operands import Axis
from pkport.ir import reduction_operators
from pkport.ir.reduction_operators import ReductionOperator
from pkport.runtime.recording import overridable, recordable
from pkport.views.view import View


def _root_of_squares(data: Any, axis: Axis, keepdims: bool) -> View:
    dtype = operands.dtype_of(data)
    term = reduction_operators.squared_size
    op = ReductionOperator("vector_norm", "add", dtype, dtypes.float64, term, is_rooted=True)

    def with_numpy(x: Any, axes: tuple[int, ...], _: Any) -> Any:
        wide = np.asarray(x, reduction_operators.widened(dtype).dtype)
        squares = wide.real**2 + wide.imag**2 if dtype.kind == "c" else wide * wide
        return np.sqrt(np.add.reduce(squares, axes, keepdims=True)).astype(dtype.part.dtype)

    with_kernel = partial(reducing.reduce, op, dtype.part, [data])
    return statistics.reduce_along(op.name, [data], axis, keepdims, dtype, with_numpy, with_kernel)


def _greatest(sizes: View, axis: Axis, keepdims: bool) -> View:
    """The maximum along `axis`, which is 0 for an empty array."""
    return (statistics.max if sizes.size else statistics.sum)(sizes, axis, keepdims=keepdims)


@recordable
def vector_norm(x: Any, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> View:
    """`sum(abs(x) ** ord) ** (1 / ord)` along `axis`, with its limits for 0 and the infinities.

    >>> pk.linalg.vector_norm(pk.asarray([3.0, 4.0]))
    View(5., float64)
    """
    data = decompositions.as_floating(x)
    if isinstance(ord, str):
        raise ValueError(f"vector_norm's ord is a number, not {ord!r}")
    if ord == 2:
        return _root_of_squares(data, axis, keepdims)
    sizes = elementwise_functions.abs(data)
    if ord == math.inf:
        return _greatest(sizes, axis, keepdims)
    if ord == -math.inf:
        return statistics.min(sizes, axis, keepdims=keepdims)
    if ord in (0, 1):
        terms = sizes if ord else sizes != 0
        return statistics.sum(terms, axis, dtype=sizes.dtype, keepdims=keepdims)
    sizes **= float(ord)
    result: View = statistics.sum(sizes, axis, keepdims=keepdims) ** (1 / float(ord))
    return result


@overridable
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> View:
    """Each matrix's norm: "fro", "nuc", or the operator norm 1, 2 or inf, or its least for minus.

    >>> pk.linalg.matrix_norm(pk.ones((2, 2)))
    View(2., float64)
    """
    data = decompositions.as_floating(x)
    operands.require_rank("matrix_norm", data, 2)
    if ord == "fro":
        return _root_of_squares(data, (-2, -1), keepdims)
    if ord in ("nuc", 2, -2):
        sizes = decompositions.svdvals(data)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = statistics.sum(elementwise_functions.abs(data), -2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f"matrix_norm's ord is 'fro', 'nuc', or ±1, ±2 or ±inf, not {ord!r}")
    if isinstance(ord, str):
        norm = statistics.sum(sizes, -1)
    else:
        norm = _greatest(sizes, -1, False) if ord > 0 else statistics.min(sizes, -1)
    return norm[..., None, None] if keepdims else norm
