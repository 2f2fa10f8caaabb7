"""The linear algebra functions of the main namespace."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.api import statistics
from pkport.array.api.manipulation import permute_dims, reshape
from pkport.array.kernels import reducing
from pkport.array.kernels.mapping import copy_into, moved
from pkport.array.libraries import blas, delegation
from pkport.array.operands import as_data, dtype_of
from pkport.ir import reduction_operators
from pkport.ir.reduction_operators import Fold
from pkport.runtime import recording
from pkport.runtime.recording import recordable
from pkport.views import small, storage
from pkport.views.view import View


@recordable
def matmul(x1: Any, x2: Any, /) -> View:
    """The matrix product, for stacks of matrices too. A vector is a row or a column as needed.

    >>> pk.matmul(pk.eye(2), pk.asarray([3.0, 4.0]))
    View([3., 4.], float64)
    """
    a, b = as_data(x1), as_data(x2)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} cannot be multiplied")
    if a.ndim <= 2 >= b.ndim and type(a) is type(b) is np.ndarray:
        return as_result(blas.matmul(a, b))
    if a.ndim > 1 < b.ndim:
        try:
            operands.common_shape("matmul", [a.shape[:-2], b.shape[:-2]])
        except ValueError:
            raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not broadcast") from None
    if not delegation.can_take(a, b):
        return _folded_product(a, b)
    if not (recorder := recording.current()):
        result: View = delegation.view(
            "matmul", lambda xp, a, b: (blas if xp is np else xp).matmul(a, b), a, b
        )
        return result
    stack = operands.common_shape("matmul", [a.shape[:-2], b.shape[:-2]])
    shape = (*stack, *a.shape[-2:-1], *b.shape[-1:][: b.ndim - 1])
    dtype = dtypes.promote(dtype_of(a), dtype_of(b))
    out = storage.allocate(shape, dtype, operands.place_of("matmul", (a, b)))
    if strided.gpu_of(out) is None:
        recorder.call("matmul", blas.multiply_into, [out], [a, b])
    else:
        recorder.call("matmul", _multiply_into, [out], [a, b])
    return as_result(out)


def _multiply_into(out: Any, a: Any, b: Any) -> None:
    copy_into(out, matmul(a, b)._array)


def _folded_product(a: Any, b: Any) -> View:
    """By pkport's own kernel, for a graph and for a GPU without CuPy."""
    if b.ndim > 1:
        b = strided.viewed(b, np.ndarray.swapaxes, -1, -2)
        if a.ndim > 1:
            a, b = (
                strided.indexed(a, (..., None, slice(None))),
                strided.indexed(b, (..., None, slice(None), slice(None))),
            )
    # The loops follow the first operand, which should be the one that moves along most of them.
    pair = as_vectors("matmul", *((b, a) if b.ndim > 1 else (a, b)), -1)
    return _inner("matmul", pair, reduction_operators.product)


def _inner(name: str, pair: list[Any], term: Callable[..., Any]) -> View:
    dtype = dtypes.promote(*map(dtype_of, pair))
    fold = dataclasses.replace(Fold.of(name, "add", dtype), term=term)
    conjugated = (
        np.conj if term is reduction_operators.product and dtype.kind == "c" else np.asarray
    )
    return statistics.fold_along(
        name,
        pair,
        -1,
        False,
        dtype,
        lambda a, b, *_: np.vecdot(conjugated(a), b)[..., None],
        lambda axes, gpu: reducing.reduce(fold, dtype, pair, axes, gpu),
        is_sum=True,
    )


@recordable
def tensordot(x1: Any, x2: Any, /, *, axes: int | Sequence[Sequence[int]] = 2) -> View:
    """The sum of products over these pairs of axes, or over so many of x1's last and x2's first.

    >>> pk.tensordot(pk.ones((2, 3)), pk.ones((2, 3)))
    View(6., float64)
    """
    return as_result(contract(as_data(x1), as_data(x2), axes)._array)


def contract(a: Any, b: Any, axes: int | Sequence[Sequence[int]]) -> Any:
    """`tensordot` as one matrix product, of two arrays or of two Tensors."""
    if isinstance(axes, Sequence):
        first, second = axes
    elif 0 <= (count := operator.index(axes)) <= min(a.ndim, b.ndim):
        first, second = [*range(a.ndim - count, a.ndim)], [*range(count)]
    else:
        raise ValueError(f"tensordot cannot sum over {axes} axes of shapes {a.shape} and {b.shape}")
    pairs = (
        operands.several_axes("tensordot", first, a.shape),
        operands.several_axes("tensordot", second, b.shape),
    )
    if [a.shape[k] for k in pairs[0]] != [b.shape[k] for k in pairs[1]]:
        raise ValueError(f"tensordot: shapes {a.shape} and {b.shape} differ along the axes {axes}")
    kept = [
        [k for k in range(x.ndim) if k not in summed]
        for x, summed in zip((a, b), pairs, strict=True)
    ]
    left, right = ([x.shape[k] for k in own] for x, own in zip((a, b), kept, strict=True))
    length = math.prod(a.shape[k] for k in pairs[0])
    rows = reshape(permute_dims(a, (*kept[0], *pairs[0])), (math.prod(left), length))
    columns = reshape(permute_dims(b, (*pairs[1], *kept[1])), (length, math.prod(right)))
    return reshape(matmul(rows, columns), (*left, *right))


def as_vectors(name: str, x1: Any, x2: Any, axis: int) -> list[Any]:
    """Both with `axis` last, and broadcast along the others."""
    given = as_data(x1), as_data(x2)
    a, b = (
        strided.viewed(x, np.moveaxis, operands.one_axis(name, axis, x.shape), -1) for x in given
    )
    shapes = f"shapes {given[0].shape} and {given[1].shape}"
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"{name}: {shapes} differ along axis {axis}")
    try:
        shape = operands.common_shape(name, [a.shape, b.shape])
    except ValueError:
        raise ValueError(f"{name}: {shapes} do not broadcast") from None
    gpu = operands.place_of(name, given)
    return [strided.broadcast(moved(each, gpu), shape) for each in (a, b)]


@recordable
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> View:
    """The inner products along `axis`, with `x1` conjugated.

    >>> pk.vecdot(pk.asarray([1, 2]), pk.asarray([3, 4]))
    View(11, int64)
    """
    a, b = as_data(x1), as_data(x2)
    if small.is_small(a) and small.is_small(b) and a.shape == b.shape != () and axis == -1:
        if (found := small.quietly(np.vecdot, a, b)).dtype.char not in "fF":  # or see `fold_along`
            return as_result(found)
    return _inner("vecdot", as_vectors("vecdot", x1, x2, axis), reduction_operators.inner_product)
