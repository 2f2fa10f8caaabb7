"""Linear algebra. Products of matrices and decompositions go to NumPy, or on a GPU to CuPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.linalg import LinAlgError

from pkport import classifier, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.api import (
    creation,
    data_types,
    elementwise_functions,
    products,
    searching,
    statistics,
)
from pkport.array.api.manipulation import diagonal, matrix_transpose, reshape
from pkport.array.api.products import matmul, tensordot, vecdot
from pkport.array.api.statistics import as_floating, vector_norm
from pkport.array.kernels.mapping import copy_of, run_map
from pkport.array.libraries import blas, delegation, stacks
from pkport.array.operands import as_data
from pkport.backends.interface import device_of
from pkport.compat.functions import dgemm
from pkport.ir import formulas
from pkport.ir.primitives import function_signature
from pkport.ir.program import Map
from pkport.runtime.recording import planned, recordable
from pkport.tensors.tensor import Tensor
from pkport.views import small, storage
from pkport.views.view import View

# fmt: off
__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "dgemm", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose",
    "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot",
    "vector_norm",
]
# fmt: on

_NEXT, _PREVIOUS = np.array([[1, 2, 0], [2, 0, 1]])  # of each of three axes


class Eigen(NamedTuple):
    eigenvalues: View
    eigenvectors: View


class QR(NamedTuple):
    Q: View
    R: View


class SignAndLog(NamedTuple):
    sign: View
    logabsdet: View


class SVD(NamedTuple):
    U: View
    S: View
    Vh: View


def _matrices(name: str, x: Any, *, square: bool = True) -> Any:
    data = as_data(x)
    operands.require_rank(name, data, 2)
    if square and data.shape[-1] != data.shape[-2]:
        raise np.linalg.LinAlgError(f"{name} takes square matrices, not shape {data.shape}")
    blas.reserve()
    return data


def _each(xp: Any, name: str, function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)`, which treats each matrix of the stacks by itself."""
    return stacks.apply(name, function, *arrays) if xp is np else function(*arrays)


def _as_complex(array: Any) -> Any:
    if isinstance(array, tuple):
        return tuple(map(_as_complex, array))
    return array.astype(np.promote_types(array.dtype, np.complex64), copy=False)


def _call(name: str, x: Any, *args: Any, square: bool = True, caller: str = "") -> Any:
    """The result, or the tuple of results, of the library's `linalg.<name>(x, *args)`."""
    data = as_floating(_matrices(caller or name, x, square=square))

    def routine(xp: Any, x: Any) -> Any:
        results = getattr(xp.linalg, name)(x, *args)
        return _as_complex(results) if name in ("eig", "eigvals") else results

    def on_stack(xp: Any, x: Any) -> Any:
        return _each(xp, name, partial(routine, xp), x)

    return delegation.call_for_views(caller or name, on_stack if data.ndim > 2 else routine, data)


@planned
def cholesky(x: Any, /, *, upper: bool = False) -> View:
    """The lower triangular L with `x = L @ Lᴴ`, for positive definite `x`; or with `upper`, Lᴴ.

    >>> pk.linalg.cholesky(4 * pk.eye(1))
    View([[2.]], float64)
    """
    if not upper:
        return cast(View, _call("cholesky", x))
    # The transpose of x has conj(L), so only the upper triangle is read.
    transpose = strided.viewed(_matrices("cholesky", x), np.ndarray.swapaxes, -1, -2)
    return matrix_transpose(_call("cholesky", transpose))


@planned
def det(x: Any, /) -> View:
    """The determinant of each matrix.

    >>> pk.linalg.det(2 * pk.eye(2))
    View(4., float64)
    """
    return cast(View, _call("det", x))


@planned
def slogdet(x: Any, /) -> SignAndLog:
    """The sign of each determinant and the logarithm of its size, which cannot overflow.

    >>> pk.linalg.slogdet(-pk.eye(1)).sign
    View(-1., float64)
    """
    return SignAndLog(*_call("slogdet", x))


@planned
def eig(x: Any, /) -> Eigen:
    """The complex eigenvalues of each matrix, and its eigenvectors as columns.

    >>> pk.linalg.eig(2 * pk.eye(1)).eigenvalues
    View([2.+0.j], complex128)
    """
    return Eigen(*_call("eig", x))


@planned
def eigvals(x: Any, /) -> View:
    """The eigenvalues of `eig` alone.

    >>> pk.linalg.eigvals(2 * pk.eye(1))
    View([2.+0.j], complex128)
    """
    return cast(View, _call("eigvals", x))


@planned
def eigh(x: Any, /) -> Eigen:
    """The ascending eigenvalues of each Hermitian matrix, and its eigenvectors as columns.

    >>> pk.linalg.eigh(2 * pk.eye(1)).eigenvalues
    View([2.], float64)
    """
    return Eigen(*_call("eigh", x))


@planned
def eigvalsh(x: Any, /) -> View:
    """The eigenvalues of `eigh` alone.

    >>> pk.linalg.eigvalsh(2 * pk.eye(2))
    View([2., 2.], float64)
    """
    return cast(View, _call("eigvalsh", x))


@planned
def inv(x: Any, /) -> View:
    """The inverse of each matrix.

    >>> pk.linalg.inv(2 * pk.eye(1))
    View([[0.5]], float64)
    """
    return cast(View, _call("inv", x))


@planned
def qr(x: Any, /, *, mode: str = "reduced") -> QR:
    """Orthonormal Q and upper triangular R with `x = Q @ R`. With mode "complete", Q is square.

    >>> pk.linalg.qr(pk.ones((3, 2))).Q.shape
    (3, 2)
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr's mode is 'reduced' or 'complete', not {mode!r}")
    return QR(*_call("qr", x, mode, square=False))


@planned
def svd(x: Any, /, *, full_matrices: bool = True) -> SVD:
    """Orthonormal U and Vh, and descending singular values S, with `x = (U * S) @ Vh`.

    >>> pk.linalg.svd(pk.ones((3, 2)), full_matrices=False).U.shape
    (3, 2)
    """
    return SVD(*_call("svd", x, bool(full_matrices), square=False))


@planned
def svdvals(x: Any, /) -> View:
    """The singular values of `svd` alone.

    >>> pk.linalg.svdvals(2 * pk.eye(2))
    View([2., 2.], float64)
    """
    return cast(View, _call("svd", x, False, False, square=False, caller="svdvals"))


def _significant(values: View, shape: tuple[int, ...], rtol: Any) -> View:
    """Which singular values are above `rtol` times the greatest."""
    if rtol is None:
        rtol = max(shape[-2:]) * data_types.finfo(values).eps
    elif not isinstance(rtol, classifier.NUMBERS):
        rtol = strided.indexed(as_data(rtol), (..., None))
    result: View = values > values[..., :1] * rtol
    return result


def matrix_rank(x: Any, /, *, rtol: Any = None) -> View:
    """How many singular values of each matrix are above `rtol` times the greatest.

    >>> pk.linalg.matrix_rank(pk.ones((2, 2)))
    View(1, int64)
    """
    data = _matrices("matrix_rank", x, square=False)
    return searching.count_nonzero(_significant(svdvals(data), data.shape, rtol), axis=-1)


def pinv(x: Any, /, *, rtol: Any = None) -> View:
    """The pseudo-inverse of each matrix, from the singular values that `matrix_rank` counts.

    >>> pk.linalg.pinv(pk.asarray([[2.0, 0.0]])).tolist()
    [[0.5], [0.0]]
    """
    data = _matrices("pinv", x, square=False)
    left, values, right = svd(data, full_matrices=False)
    scales = searching.where(_significant(values, data.shape, rtol), 1 / values, 0)
    return matmul(
        elementwise_functions.conj(right).mT * scales[..., None, :],
        elementwise_functions.conj(left).mT,
    )


def matrix_power(x: Any, n: int, /) -> View:
    """Each matrix multiplied by itself `n` times; for a negative `n`, its inverse.

    >>> pk.linalg.matrix_power(2 * pk.eye(1), -2)
    View([[0.25]], float64)
    """
    data, power = _matrices("matrix_power", x), operator.index(n)
    if power == 0:
        return creation.triu(creation.tril(creation.ones_like(data)))
    base = _call("inv", data, caller="matrix_power") if power < 0 else data
    result = base
    for bit in f"{abs(power):b}"[1:]:  # square and multiply
        result = matmul(result, result)
        if bit == "1":
            result = matmul(result, base)
    return cast(View, as_result(copy_of(data)) if power == 1 else result)


@planned
def solve(x1: Any, x2: Any, /) -> View:
    """The `y` with `x1 @ y = x2`, where `x2` is one vector or a stack of matrices.

    >>> pk.linalg.solve(2 * pk.eye(2), pk.ones((2,)))
    View([0.5, 0.5], float64)
    """
    a, b = as_floating(_matrices("solve", x1)), as_floating(as_data(x2))
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not make a linear system")

    def solution(xp: Any, a: Any, b: Any) -> Any:
        if (a.ndim == b.ndim and a.shape[:-2] == b.shape[:-2]) or (a.ndim, b.ndim) == (2, 1):
            return _each(xp, "solve", xp.linalg.solve, a, b)
        columns = b[:, None] if b.ndim == 1 else b
        stack = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
        pair = (xp.broadcast_to(x, stack + x.shape[-2:]) for x in (a, columns))
        y = _each(xp, "solve", xp.linalg.solve, *pair)
        return y[..., 0] if b.ndim == 1 else y

    return cast(View, delegation.call_for_views("solve", solution, a, b))


@planned
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> View:
    """Each matrix's norm: "fro", "nuc", or the operator norm 1, 2 or inf, or its least for minus.

    >>> pk.linalg.matrix_norm(pk.ones((2, 2)))
    View(2., float64)
    """
    data = as_floating(x)
    operands.require_rank("matrix_norm", data, 2)
    if ord == "fro" and type(data) is Tensor:
        return vector_norm(data, axis=(-2, -1), keepdims=keepdims)
    if ord == "fro":
        return statistics.root_of_squares(data, (-2, -1), keepdims)
    sizes: Any
    if ord in ("nuc", 2, -2):
        sizes = Tensor(svdvals(data)) if isinstance(data, Tensor) else svdvals(data)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = statistics.sum(elementwise_functions.abs(data), -2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f"matrix_norm's ord is 'fro', 'nuc', or ±1, ±2 or ±inf, not {ord!r}")
    if isinstance(ord, str):
        norm = statistics.sum(sizes, -1)
    else:
        norm = statistics.greatest_size(sizes, -1, False) if ord > 0 else statistics.min(sizes, -1)
    return norm[..., None, None] if keepdims else norm


def _numpy_cross(a: Any, b: Any) -> Any:
    return a.take(_NEXT, -1) * b.take(_PREVIOUS, -1) - a.take(_PREVIOUS, -1) * b.take(_NEXT, -1)


@recordable
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> View:
    """The cross products of vectors of three elements along `axis`.

    >>> pk.linalg.cross(pk.asarray([1, 0, 0]), pk.asarray([0, 1, 0]))
    View([0, 0, 1], int64)
    """
    a, b = products.as_vectors("cross", x1, x2, axis)
    if a.shape[-1] != 3:
        raise ValueError(f"cross takes vectors of 3 elements, not of {a.shape[-1]}")
    if axis == -1 and small.is_small(a, small.COSTLY) and a.dtype.kind != "b":
        return small.call(_numpy_cross, a, b)
    _, dtype = function_signature("subtract", *map(operands.dtype_of, (a, b)))
    vectors = storage.allocate(a.shape, dtype, device_of(a))
    for k in range(3):
        i, j = (k + 1) % 3, (k + 2) % 3
        factors = [strided.along(x, a.ndim - 1, n) for x, n in ((a, i), (b, j), (a, j), (b, i))]
        formula = formulas.difference_of_products(dtype, *map(operands.dtype_of, factors))
        run_map(Map("cross", strided.along(vectors, a.ndim - 1, k), formula, factors), is_new=True)
    return as_result(strided.viewed(vectors, np.moveaxis, -1, axis))


@recordable
def outer(x1: Any, x2: Any, /) -> View:
    """The matrix of the products of each of one vector's elements with each of another's.

    >>> pk.linalg.outer(pk.asarray([1, 2]), pk.asarray([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """
    a, b = operands.as_data_or_tensor(x1), operands.as_data_or_tensor(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer takes two vectors, not shapes {a.shape} and {b.shape}")
    if small.is_small(a, small.COSTLY) and type(b) is np.ndarray:
        if small.is_few(a.size * b.size, small.COSTLY):
            return small.call(lambda a, b: a[:, None] * b, a, b)
    return cast(View, reshape(a, (a.size, 1)) * b)


@recordable
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> View:
    """The sum of each matrix's `diagonal`.

    >>> pk.linalg.trace(pk.eye(3))
    View(3., float64)
    """
    operands.require_rank("trace", operands.as_data_or_tensor(x), 2)
    return statistics.sum(diagonal(x, offset=offset), -1, dtype=dtype)
