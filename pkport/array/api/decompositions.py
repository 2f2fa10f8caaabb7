"""The dense linear algebra that NumPy does on the host, and CuPy on a GPU."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from pkport import classifier, dtypes, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.api import data_types, elementwise_functions, searching
from pkport.array.api.manipulation import matrix_transpose
from pkport.array.api.products import matmul
from pkport.array.kernels.mapping import copy_of
from pkport.array.libraries import blas, delegation
from pkport.array.operands import as_data
from pkport.views.view import View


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


def as_floating(x: Any) -> Any:
    data = as_data(x)
    return data if data.dtype.kind in "fc" else copy_of(data, dtypes.float64)


def _matrices(name: str, x: Any, *, square: bool = True) -> Any:
    data = as_data(x)
    operands.require_rank(name, data, 2)
    if square and data.shape[-1] != data.shape[-2]:
        raise np.linalg.LinAlgError(f"{name} takes square matrices, not shape {data.shape}")
    blas.reserve()
    return data


def _call(name: str, x: Any, *args: Any, square: bool = True, caller: str = "") -> Any:
    """The memory of the result, or of each result, of the library's `linalg.<name>(x, *args)`."""
    data = as_floating(_matrices(caller or name, x, square=square))
    return delegation.call(caller or name, lambda xp, x: getattr(xp.linalg, name)(x, *args), data)


def _as_complex(array: Any) -> Any:
    return array.astype(np.promote_types(array.dtype, np.complex64), copy=False)


def cholesky(x: Any, /, *, upper: bool = False) -> View:
    """The lower triangular L with `x = L @ Lᴴ`, for positive definite `x`; or with `upper`, Lᴴ.

    >>> pk.linalg.cholesky(4 * pk.eye(1))
    View([[2.]], float64)
    """
    if not upper:
        return as_result(_call("cholesky", x))
    # The transpose of x has conj(L), so only the upper triangle is read.
    transpose = strided.viewed(_matrices("cholesky", x), np.ndarray.swapaxes, -1, -2)
    return matrix_transpose(as_result(_call("cholesky", transpose)))


def det(x: Any, /) -> View:
    """The determinant of each matrix.

    >>> pk.linalg.det(2 * pk.eye(2))
    View(4., float64)
    """
    return as_result(_call("det", x))


def slogdet(x: Any, /) -> SignAndLog:
    """The sign of each determinant and the logarithm of its size, which cannot overflow.

    >>> pk.linalg.slogdet(-pk.eye(1)).sign
    View(-1., float64)
    """
    return SignAndLog(*map(as_result, _call("slogdet", x)))


def eig(x: Any, /) -> Eigen:
    """The complex eigenvalues of each matrix, and its eigenvectors as columns.

    >>> pk.linalg.eig(2 * pk.eye(1)).eigenvalues
    View([2.+0.j], complex128)
    """
    data = as_floating(_matrices("eig", x))
    results = delegation.call("eig", lambda xp, x: tuple(map(_as_complex, xp.linalg.eig(x))), data)
    return Eigen(*map(as_result, results))


def eigvals(x: Any, /) -> View:
    """The eigenvalues of `eig` alone.

    >>> pk.linalg.eigvals(2 * pk.eye(1))
    View([2.+0.j], complex128)
    """
    data = as_floating(_matrices("eigvals", x))
    return as_result(
        delegation.call("eigvals", lambda xp, x: _as_complex(xp.linalg.eigvals(x)), data)
    )


def eigh(x: Any, /) -> Eigen:
    """The ascending eigenvalues of each Hermitian matrix, and its eigenvectors as columns.

    >>> pk.linalg.eigh(2 * pk.eye(1)).eigenvalues
    View([2.], float64)
    """
    return Eigen(*map(as_result, _call("eigh", x)))


def eigvalsh(x: Any, /) -> View:
    """The eigenvalues of `eigh` alone.

    >>> pk.linalg.eigvalsh(2 * pk.eye(2))
    View([2., 2.], float64)
    """
    return as_result(_call("eigvalsh", x))


def inv(x: Any, /) -> View:
    """The inverse of each matrix.

    >>> pk.linalg.inv(2 * pk.eye(1))
    View([[0.5]], float64)
    """
    return as_result(_call("inv", x))


def qr(x: Any, /, *, mode: str = "reduced") -> QR:
    """Orthonormal Q and upper triangular R with `x = Q @ R`. With mode "complete", Q is square.

    >>> pk.linalg.qr(pk.ones((3, 2))).Q.shape
    (3, 2)
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr's mode is 'reduced' or 'complete', not {mode!r}")
    return QR(*map(as_result, _call("qr", x, mode, square=False)))


def svd(x: Any, /, *, full_matrices: bool = True) -> SVD:
    """Orthonormal U and Vh, and descending singular values S, with `x = (U * S) @ Vh`.

    >>> pk.linalg.svd(pk.ones((3, 2)), full_matrices=False).U.shape
    (3, 2)
    """
    return SVD(*map(as_result, _call("svd", x, bool(full_matrices), square=False)))


def svdvals(x: Any, /) -> View:
    """The singular values of `svd` alone.

    >>> pk.linalg.svdvals(2 * pk.eye(2))
    View([2., 2.], float64)
    """
    return as_result(_call("svd", x, False, False, square=False, caller="svdvals"))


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
    return as_result(
        delegation.call("matrix_power", lambda xp, x: xp.linalg.matrix_power(x, power), data)
    )


def solve(x1: Any, x2: Any, /) -> View:
    """The `y` with `x1 @ y = x2`, where `x2` is one vector or a stack of matrices.

    >>> pk.linalg.solve(2 * pk.eye(2), pk.ones((2,)))
    View([0.5, 0.5], float64)
    """
    a, b = as_floating(_matrices("solve", x1)), as_floating(x2)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not make a linear system")

    def solution(xp: Any, a: Any, b: Any) -> Any:
        columns = b[:, None] if b.ndim == 1 else b
        stack = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
        y = xp.linalg.solve(*(xp.broadcast_to(x, stack + x.shape[-2:]) for x in (a, columns)))
        return y[..., 0] if b.ndim == 1 else y

    return as_result(delegation.call("solve", solution, a, b))
