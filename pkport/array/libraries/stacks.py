"""NumPy's linear algebra on stacks of matrices, which NumPy itself would run on one thread."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import strided
from pkport.array import operands
from pkport.array.kernels import small_matrices
from pkport.array.libraries import blas, threads
from pkport.array.operands import dtype_of
from pkport.backends.interface import HOST
from pkport.views import small, storage

_MOST_ROWS = 128  # beyond which LAPACK has a use for threads of its own
_LEAST_RESULTS = 600  # NumPy holds the GIL in a call that gives up to 500 numbers
_IN_LANES = "det", "inv", "solve", "cholesky"
# Rough nanoseconds for each element of a matrix.
_COSTS = {"matmul": 1, "det": 4, "slogdet": 4, "cholesky": 3, "solve": 5, "inv": 12, "qr": 15}
_COST_OF_ITERATING = 50


def _suits_lanes(arrays: tuple[NDArray[Any], ...], most: int) -> bool:
    return all(
        x.dtype == arrays[0].dtype and x.dtype.char in "fd" and max(x.shape[-2:]) <= most
        for x in arrays
    )


def _flat(stack: NDArray[Any]) -> NDArray[Any]:
    return stack.reshape(-1, *stack.shape[-2:])


def _parts(name: str, *arrays: NDArray[Any]) -> list[tuple[slice, ...]]:
    """Keys that divide the longest axis of the stacks. Fewer than two if that is not worth it."""
    stack = arrays[0].shape[:-2]
    if not stack or max(max(x.shape[-2:]) for x in arrays) > _MOST_ROWS:
        return []
    axis = stack.index(max(stack))
    time = max(x.size for x in arrays) * _COSTS.get(name, _COST_OF_ITERATING)
    most = math.prod(stack) // (_LEAST_RESULTS if name in ("det", "slogdet") else 1)
    return [(*[slice(None)] * axis, part) for part in threads.slices(stack[axis], time, most)]


def _on_threads(name: str, function: Callable[..., Any], *arrays: NDArray[Any]) -> Any:
    if len(parts := _parts(name, *arrays)) < 2:
        return function(*arrays)
    stack = arrays[0].shape[:-2]
    models = function(*(x[:0] for x in arrays))
    is_tuple = isinstance(models, tuple)
    outputs = [
        storage.allocate((*stack, *model.shape[len(stack) :]), dtype_of(model), HOST)
        for model in (models if is_tuple else [models])
    ]

    def compute(part: tuple[slice, ...]) -> None:
        results = function(*(x[part] for x in arrays))
        for out, result in zip(outputs, results if is_tuple else [results], strict=True):
            out[part] = result

    with blas.shared():
        threads.share(compute, parts)
    return tuple(outputs) if is_tuple else outputs[0]


def apply(name: str, function: Callable[..., Any], *arrays: NDArray[Any]) -> Any:
    """`function(*arrays)`, where it is `np.linalg`'s of this name, and the stacks are alike."""
    first = arrays[0]
    is_few = first.size + arrays[-1].size < min(blas.FEW, small.limit)
    if is_few or first.ndim == 2 or not all(x.size for x in arrays):
        return function(*arrays)
    if (
        name not in _IN_LANES
        or small.is_small(first, small.COSTLY)
        or not _suits_lanes(arrays, small_matrices.MOST_ROWS)
    ):
        return _on_threads(name, function, *arrays)
    flat = [*map(_flat, arrays)]
    out, is_sure = small_matrices.compute(name, *flat)
    if not is_sure.all():
        (doubtful,) = (~is_sure).nonzero()
        out[doubtful] = _on_threads(name, function, *(x[doubtful] for x in flat))
    return out.reshape(*first.shape[:-2], *out.shape[1:])


def multiply_into(out: Any, a: NDArray[Any], b: NDArray[Any]) -> Any:
    """As `blas.multiply_into`, for stacks too."""
    if a.size + b.size < blas.FEW:
        return small.quietly(np.matmul, a, b, out)
    if min(a.ndim, b.ndim) < 2 or a.ndim == b.ndim == 2 or a.dtype != b.dtype:
        return blas.multiply_into(out, a, b)
    stack = operands.common_shape("matmul", [a.shape[:-2], b.shape[:-2]])
    is_tiny = _suits_lanes((a, b), small_matrices.MOST_ROWS_IN_PRODUCT)
    size = math.prod(stack) * max(a.shape[-2] * a.shape[-1], b.shape[-2] * b.shape[-1])
    if small.is_few(size, small.COSTLY if is_tiny else 1 / 2) or not (a.size and b.size):
        return blas.multiply_into(out, a, b)
    pair = strided.broadcast(a, stack + a.shape[-2:]), strided.broadcast(b, stack + b.shape[-2:])
    if out is None:
        out = storage.allocate((*stack, a.shape[-2], b.shape[-1]), dtype_of(a), HOST)
    if is_tiny and out.flags.c_contiguous:
        small_matrices.multiply(*map(_flat, (out, *pair)))
    elif len(parts := _parts("matmul", *pair, out)) < 2:
        blas.multiply_into(out, a, b)
    else:
        with blas.shared():
            threads.share(lambda part: np.matmul(pair[0][part], pair[1][part], out[part]), parts)
    return out
