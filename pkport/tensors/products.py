"""The matrix product."""

from __future__ import annotations

import functools
from typing import Any

from pkport import dtypes
from pkport.array import operands
from pkport.array.api import products
from pkport.array.api.manipulation import matrix_transpose, reshape
from pkport.tensors.nodes import CACHED, Op, Spec, place_of, rule, spec_of


@functools.lru_cache(CACHED)
def matmul(a: Spec, b: Spec) -> Op:
    if not (a.shape and b.shape) or a.shape[-1] != b.shape[-min(len(b.shape), 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} cannot be multiplied")
    stack = operands.common_shape("matmul", [a.shape[:-2], b.shape[:-2]])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    # For the gradients, a vector is a matrix of one row or one column.
    left, right = a.shape if rows else (1, *a.shape), b.shape if columns else (*b.shape, 1)
    whole = *stack, left[-2], right[-1]

    def of_left(g: Any, y: Any) -> Any:
        return products.matmul(reshape(g, whole), matrix_transpose(reshape(y, right)))

    def of_right(g: Any, x: Any) -> Any:
        if len(right) == 2 and stack and all(left):
            # One product sums over the whole stack, with no matrix for each of its members.
            x, g = reshape(x, (-1, left[-1])), reshape(g, (x.size // left[-1], right[-1]))
        else:
            x, g = reshape(x, left), reshape(g, whole)
        found = products.matmul(matrix_transpose(x), g)
        return found if columns else found[..., 0]

    dtype = dtypes.promote(a.dtype, b.dtype)
    return Op(
        products.matmul,
        spec_of((*stack, *rows, *columns), dtype, place_of("matmul", (a, b))),
        (rule(a, of_left, 1), rule(b, of_right, 0)),
    )
