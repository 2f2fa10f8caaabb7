"""Linear algebra on stacks of tiny matrices, with a matrix in each SIMD lane.

LAPACK spends ten times as long starting on such a matrix as computing. The kernels work in float64,
as NumPy does. They mark each matrix that is nearly singular or not finite, so that LAPACK can have
the last word on it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes
from pkport.array.kernels.launching import over
from pkport.array.operands import dtype_of
from pkport.backends.interface import HOST
from pkport.parallel.dispatch import parallel_for
from pkport.translator.arrays.library.intrinsics import workspace
from pkport.translator.arrays.library.linear_algebra import eliminate, substitute
from pkport.translator.source.decorators import function, workunit
from pkport.views import storage

MOST_ROWS, MOST_ROWS_IN_PRODUCT = 16, 4
_LEAST_RATIO = 2.0**-40  # of a pivot to the matrix's size
_TINY = 2.0**-900


@function
def _has_sound_pivots(upper: Any, size: Any) -> Any:
    return np.all(abs(np.diagonal(upper)) > _LEAST_RATIO * size + _TINY)


@workunit
def _det(i, is_sure, out, a):  # type: ignore[no-untyped-def]
    m = workspace(a[i].astype(np.float64))
    size = np.sum(abs(m))
    is_odd = eliminate(m, None)
    product = np.prod(np.diagonal(m))
    out[i] = -product if is_odd else product
    is_sure[i] = _has_sound_pivots(m, size) & (_TINY < abs(product) < np.inf)


@workunit
def _solve(i, is_sure, out, a, b):  # type: ignore[no-untyped-def]
    m = workspace(a[i].astype(np.float64))
    x = workspace(np.eye(len(m)) if b is None else b[i].astype(np.float64))
    size = np.sum(abs(m))
    eliminate(m, x)
    substitute(m, x)
    out[i] = x
    is_sure[i] = _has_sound_pivots(m, size) & np.isfinite(np.sum(x))


@workunit
def _cholesky(i, is_sure, out, a):  # type: ignore[no-untyped-def]
    m = a[i].astype(np.float64)
    out[i] = low = np.linalg.cholesky(m)
    is_sure[i] = np.all(np.diagonal(low) ** 2 > _LEAST_RATIO * np.diagonal(m) + _TINY)


@workunit
def _multiply(i, out, a, b):  # type: ignore[no-untyped-def]
    out[i] = a[i] @ b[i]


def multiply(out: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> None:
    parallel_for("matmul", over(HOST, len(out)), _multiply, out=out, a=a, b=b)


def compute(name: str, a: NDArray[Any], b: Any = None) -> tuple[Any, Any]:
    """`np.linalg`'s det, inv, solve or cholesky of each matrix, and whether each can be trusted."""
    shape = a.shape[:1] if name == "det" else (a if b is None else b).shape
    out = storage.allocate(shape, dtype_of(a), HOST)
    is_sure = storage.allocate(shape[:1], dtypes.bool_, HOST)
    work = {"det": _det, "cholesky": _cholesky}.get(name, _solve)
    operands = {"a": a, "b": b} if work is _solve else {"a": a}
    try:
        parallel_for(name, over(HOST, len(a)), work, is_sure=is_sure, out=out, **operands)
    except np.linalg.LinAlgError:
        is_sure[:] = False
    return out, is_sure
