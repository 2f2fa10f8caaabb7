"""Norms, determinants and linear systems."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pkport.ir.intrinsics import fma
from pkport.translator.arrays.library.intrinsics import (
    axes_of,
    implements,
    pieces_of_rows,
    refuse,
    static,
    steps,
    workspace,
)
from pkport.translator.source.decorators import function


@function
def inexact(a: Any) -> Any:
    a = np.asarray(a)
    return np.asarray(a, np.result_type(a, 1.0))


@function
def matrix(a: Any) -> Any:
    a = inexact(a)
    if a.ndim > 2:
        refuse("a workunit factors one matrix at a time", "Loop over the stack.")
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"expected a matrix, not an array of shape {a.shape}")
    return a


@function
def square(a: Any) -> Any:
    a = matrix(a)
    if a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError(f"expected a square matrix, not one of shape {a.shape}")
    return a


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = inexact(x)
    if ord == 2:
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
        return np.sqrt(np.add.reduce(squares, axis, keepdims=keepdims))
    if ord == np.inf:
        return np.maximum.reduce(abs(x), axis, keepdims=keepdims)
    if ord == -np.inf:
        return np.minimum.reduce(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.add.reduce(x != 0, axis, x.real.dtype, keepdims=keepdims)
    return np.add.reduce(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    if ord is None or ord == "fro":
        return vector_norm(x, axis=axis, keepdims=keepdims)
    x = inexact(x)
    if len(axes_of(axis, x.ndim)) == 1:
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if x.ndim != 2 or axis is not None or keepdims or ord == "nuc":
        refuse("a workunit lacks this norm of a matrix", "Pass one matrix, and only `ord`.")
    if abs(ord) not in (1, 2, np.inf):
        raise ValueError("this order is invalid for a matrix's norm")
    sizes = np.linalg.svdvals(x) if abs(ord) == 2 else abs(x).sum(0 if abs(ord) == 1 else 1)
    return sizes.max() if ord > 0 else sizes.min()


@function
def swap_rows(m: Any, p: Any, q: Any) -> None:
    for k in pieces_of_rows(m):
        m[p, k], m[q, k] = np.array(m[q, k]), np.array(m[p, k])


@function
def _subtract_row(m: Any, row: Any, factor: Any, other: Any) -> None:
    for k in pieces_of_rows(m):
        m[row, k] -= factor * m[other, k]


@function
def eliminate(m: Any, sides: Any) -> Any:
    """Make `m` upper triangular, with partial pivoting. Returns whether the swaps were odd."""
    is_odd = False
    for k in steps(0, len(m)):
        for row in steps(k + 1, len(m)):
            if abs(m[row, k]) > abs(m[k, k]):
                swap_rows(m, k, row)
                if sides is not None:
                    swap_rows(sides, k, row)
                is_odd = not is_odd
        for row in steps(k + 1, len(m)):
            factor = np.where(m[row, k] == 0, 0, m[row, k] / m[k, k])
            _subtract_row(m, row, factor, k)
            if sides is not None:
                _subtract_row(sides, row, factor, k)
    return is_odd


@function
def substitute(m: Any, sides: Any) -> None:
    """Replace `sides` by the solutions, for an upper triangular `m`."""
    for done in steps(0, len(m)):
        k = len(m) - 1 - done
        if m[k, k] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        sides[k] /= m[k, k]
        for row in steps(0, k):
            _subtract_row(sides, row, m[row, k], k)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = square(a), inexact(b)
    if b.ndim not in (1, 2):
        refuse("a workunit solves for a vector or a matrix", "Loop over the stack.")
    if len(b) != len(a):
        raise ValueError(f"shapes {a.shape} and {b.shape} do not make a linear system")
    dtype = np.result_type(a, b)
    m, x = workspace(np.asarray(a, dtype)), workspace(np.asarray(b, dtype))
    sides = x if x.ndim == 2 else x[:, None]
    eliminate(m, sides)
    substitute(m, sides)
    return x


@function
def power_of_two(size: Any) -> Any:
    """A power of two near `size`, well inside the range of floats. To scale by it is exact."""
    info = np.finfo(size.dtype)
    # Rump's way to the unit in the first place, which needs no integer operation.
    spread = max(min(size, info.max * info.eps / 4), info.tiny) * (1 / info.eps + 1)
    return spread - (1 - info.eps / 2) * spread


@function
def _has_formula(a: Any) -> Any:
    return static(a.shape[0]) in (2, 3) and a.dtype.kind == "f"


@function
def _minor(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a * d - b * c


@function
def _accurate_minor(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Kahan's method, which stays accurate where the products cancel."""
    product = b * c
    return fma(a, d, -product) - fma(b, c, -product)


@function
def _adjugate(m: Any, minor: Any) -> Any:
    """The adjugate of a 2 x 2 or 3 x 3 matrix, and the terms that sum to its determinant."""
    if len(m) == 2:
        (a, b), (c, d) = m
        return ((d, -b), (-c, a)), (minor(a, b, c, d),)
    (a, b, c), (d, e, f), (g, h, i) = m
    p, q, r = minor(e, f, h, i), minor(f, d, i, g), minor(d, e, g, h)
    rows = (
        (p, minor(c, b, i, h), minor(b, c, e, f)),
        (q, minor(a, c, g, i), minor(c, a, f, d)),
        (r, minor(b, a, h, g), minor(a, b, d, e)),
    )
    return rows, (a * p, b * q, c * r)


@function
def _quick_cramer(a: Any) -> Any:
    """The adjugate, the determinant, and whether little cancelled and no product left the range."""
    adjugate, terms = _adjugate(a, _minor)
    determinant, size = sum(terms[1:], terms[0]), np.add.reduce(np.add.reduce(abs(a), 1))
    least = size ** len(a) * 2.0**-13 + np.finfo(a.dtype).tiny * 2.0**16
    return adjugate, determinant, abs(determinant) > least


@function
def _careful_cramer(a: Any) -> Any:
    """The adjugate and the determinant once the rows are divided by sizes, and those sizes.

    With accurate minors, Cramer's rule is as accurate as elimination.
    """
    sizes = np.array([power_of_two(size) for size in np.add.reduce(abs(a), 1)])
    adjugate, terms = _adjugate(a * (1 / sizes)[:, None], _accurate_minor)
    info, determinant = np.finfo(a.dtype), sum(terms)
    rounding = 2 * info.eps * np.add.reduce(np.abs(terms)) + info.tiny
    return adjugate, np.where(abs(determinant) < rounding, 0, determinant), sizes


@implements(np.linalg.det)
def det(a: Any) -> Any:
    a = square(a)
    if _has_formula(a):
        _, result, is_accurate = _quick_cramer(a)
        if not is_accurate:
            _, result, sizes = _careful_cramer(a)
            result = math.prod((result, *sizes))
        return result
    m = workspace(a)
    is_odd = eliminate(m, None)
    product = np.multiply.reduce(np.diagonal(m))
    return 0 - product if is_odd else product + 0


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    m = workspace(square(a))
    is_odd = eliminate(m, None)
    pivots = np.diagonal(m)
    sign = np.multiply.reduce(np.sign(pivots))
    return SlogdetResult(0 - sign if is_odd else sign + 0, np.add.reduce(np.log(abs(pivots))))


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    a = square(a)
    if not _has_formula(a):
        return solve(a, np.eye(len(a), dtype=a.dtype))
    adjugate, determinant, is_accurate = _quick_cramer(a)
    inverse = np.array(adjugate) * (1 / determinant)
    if not is_accurate:
        adjugate, determinant, sizes = _careful_cramer(a)
        if determinant == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        inverse = np.array(adjugate) * (1 / determinant) * (1 / sizes)
    return inverse


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    a = square(a)
    low = workspace(np.tril(a.T if upper else a))
    for k in steps(0, len(low)):
        pivot = low[k, k].real
        if not pivot > 0:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        low[k, k] = root = np.sqrt(pivot)
        for row in steps(k + 1, len(low)):
            low[row, k] /= root
            for column in steps(k + 1, row + 1):
                low[row, column] -= low[row, k] * low[column, k].conj()
    return low.T if upper else low
