"""Linear algebra. Products of matrices and decompositions go to NumPy, or on a GPU to CuPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from pkport import strided
from pkport._core import as_result
from pkport.array import elementwise, operands
from pkport.array.api import joining, products, statistics
from pkport.array.api.decompositions import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_power,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from pkport.array.api.manipulation import diagonal, matrix_transpose
from pkport.array.api.norms import matrix_norm, vector_norm
from pkport.array.api.products import matmul, tensordot, vecdot
from pkport.array.operands import as_data
from pkport.compat.functions import dgemm
from pkport.runtime.recording import recordable
from pkport.views.view import View, share

# fmt: off
__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "dgemm", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose",
    "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot",
    "vector_norm",
]
# fmt: on


@recordable
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> View:
    """The cross products of vectors of three elements along `axis`.

    >>> pk.linalg.cross(pk.asarray([1, 0, 0]), pk.asarray([0, 1, 0]))
    View([0, 0, 1], int64)
    """
    a, b = map(share, products.as_vectors("cross", x1, x2, axis))
    if a.shape[-1] != 3:
        raise ValueError(f"cross takes vectors of 3 elements, not of {a.shape[-1]}")
    x, y, z = (slice(k, k + 1) for k in range(3))
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((y, z), (z, x), (x, y))]
    vectors = as_data(joining.concat(parts, axis=-1))
    return as_result(strided.viewed(vectors, np.moveaxis, -1, axis))


@recordable
def outer(x1: Any, x2: Any, /) -> View:
    """The matrix of the products of each of one vector's elements with each of another's.

    >>> pk.linalg.outer(pk.asarray([1, 2]), pk.asarray([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """
    a, b = as_data(x1), as_data(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer takes two vectors, not shapes {a.shape} and {b.shape}")
    return as_result(elementwise.apply("multiply", strided.indexed(a, (..., None)), b))


@recordable
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> View:
    """The sum of each matrix's `diagonal`.

    >>> pk.linalg.trace(pk.eye(3))
    View(3., float64)
    """
    operands.require_rank("trace", operands.as_data_or_tensor(x), 2)
    return statistics.sum(diagonal(x, offset=offset), -1, dtype=dtype)
