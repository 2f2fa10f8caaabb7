"""The linear algebra functions of the main namespace."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from pkport import dtypes, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.api.manipulation import permute_dims, reshape
from pkport.array.api.statistics import reduce_along
from pkport.array.kernels import reducing
from pkport.array.kernels.mapping import copy_into, moved
from pkport.array.libraries import blas, delegation, stacks
from pkport.array.operands import as_data, dtype_of
from pkport.backends.interface import device_of
from pkport.ir import reduction_operators
from pkport.ir.reduction_operators import ReductionOperator, widened
from pkport.runtime import recording
from pkport.runtime.recording import recordable
from pkport.strided import Data
from pkport.view_fields import memory_of
from pkport.views import small, storage
from pkport.views.view import View

_LONG_PRODUCT, _SHORT_ROW = 2**18, 4  # multiplications, and elements


@recordable
def matmul(x1: Any, x2: Any, /) -> View:
    """The matrix product, for stacks of matrices too. A vector is a row or a column as needed.

    >>> pk.matmul(pk.eye(2), pk.asarray([3.0, 4.0]))
    View([3., 4.], float64)
    """
    a, b = as_data(x1), as_data(x2)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} cannot be multiplied")
    has_half = dtype_of(a).is_half or dtype_of(b).is_half
    if a.ndim <= 2 >= b.ndim and not has_half and device_of(a).is_host and device_of(b).is_host:
        if _suits_kernel(a, b):
            return _matmul_by_kernel(a, b)
        if type(a) is type(b) is np.ndarray:
            if a.size + b.size < blas.FEW:
                return small.call(np.matmul, a, b)
            if min(a.ndim, b.ndim) == 1:
                return small.call(blas.multiply_alone, a, b)
            return as_result(blas.matmul(a, b))
    stack = a.shape[:-2] or b.shape[:-2]
    if a.ndim > 2 < b.ndim:
        try:
            stack = operands.common_shape("matmul", [stack, b.shape[:-2]])
        except ValueError:
            raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not broadcast") from None
    if not delegation.can_take(a, b):
        return _matmul_by_kernel(a, b)
    if not (recorder := recording.current()):
        return cast(View, delegation.call_for_views("matmul", _library_matmul, a, b))
    shape = (*stack, *a.shape[-2:-1], *b.shape[-1:][: b.ndim - 1])
    dtype = dtypes.promote(dtype_of(a), dtype_of(b))
    out = storage.allocate(shape, dtype, operands.common_device("matmul", (a, b)))
    multiply = stacks.multiply_into if device_of(out).is_host and not has_half else _multiply_into
    recorder.call("matmul", multiply, [out], [a, b])
    return as_result(out)


def _suits_kernel(a: Any, b: Any) -> bool:
    """Whether a reduction beats NumPy at this product of host matrices or vectors.

    BLAS has nothing for integers. With a vector it gets one thread, and is slow on short rows.
    """
    multiplications = a.size * b.shape[-1] if b.ndim == 2 else a.size
    if multiplications >= _LONG_PRODUCT:
        return min(a.ndim, b.ndim) == 1 or np.result_type(a.dtype, b.dtype).kind in "iu"
    has_short_rows = a.ndim > b.ndim and b.size <= _SHORT_ROW
    return bool(has_short_rows and a.size * small.COSTLY >= small.USUAL_LIMIT)


def _library_matmul(xp: Any, a: Any, b: Any) -> Any:
    return stacks.multiply_into(None, a, b) if xp is np else xp.matmul(a, b)


def _multiply_into(out: Any, a: Any, b: Any) -> None:
    copy_into(out, memory_of(matmul(a, b)))


def _matmul_by_kernel(a: Any, b: Any) -> View:
    """The product as a reduction, for where no library can compute it as quickly."""
    if b.ndim > 1:
        b = strided.viewed(b, np.ndarray.swapaxes, -1, -2)
        if a.ndim > 1:
            a = strided.indexed(a, (..., None, slice(None)))
            b = strided.indexed(b, (..., None, slice(None), slice(None)))
    # The loops follow the first operand, which should be the one that moves along most of them.
    pair = as_vectors("matmul", *((b, a) if b.ndim > 1 else (a, b)), -1)
    return _sum_of_products("matmul", pair, reduction_operators.product)


def _sum_of_products(name: str, pair: list[Any], term: Callable[..., Any]) -> View:
    dtype = dtypes.promote(*map(dtype_of, pair))
    op = dataclasses.replace(ReductionOperator.of(name, "add", dtype), term=term)
    # np.vecdot conjugates its first operand, which a plain product must undo.
    undo = np.conj if term is reduction_operators.product and dtype.kind == "c" else np.asarray

    def with_numpy(a: Any, b: Any, *_: Any) -> Any:
        return np.vecdot(undo(a), b)[..., None]

    with_kernel = partial(reducing.reduce, op, dtype, pair)
    return reduce_along(name, pair, -1, False, dtype, with_numpy, with_kernel, is_sum=True)


@recordable
def tensordot(x1: Any, x2: Any, /, *, axes: int | Sequence[Sequence[int]] = 2) -> View:
    """The sum of products over these pairs of axes, or over so many of x1's last and x2's first.

    >>> pk.tensordot(pk.ones((2, 3)), pk.ones((2, 3)))
    View(6., float64)
    """
    a, b = operands.as_data_or_tensor(x1), operands.as_data_or_tensor(x2)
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
    left, right = ([x.shape[k] for k in free] for x, free in zip((a, b), kept, strict=True))
    length = math.prod(a.shape[k] for k in pairs[0])
    rows = reshape(permute_dims(a, (*kept[0], *pairs[0])), (math.prod(left), length))
    columns = reshape(permute_dims(b, (*pairs[1], *kept[1])), (length, math.prod(right)))
    result = reshape(matmul(rows, columns), (*left, *right))
    return as_result(as_data(result)) if isinstance(result, View) else result


def _with_last(data: Data, axis: int) -> Any:
    return data if axis == data.ndim - 1 else strided.viewed(data, np.moveaxis, axis, -1)


def as_vectors(name: str, x1: Any, x2: Any, axis: int) -> list[Any]:
    """Both arrays on one device, with `axis` last, and broadcast along the other axes."""
    inputs = as_data(x1), as_data(x2)
    a, b = (_with_last(x, operands.one_axis(name, axis, x.shape)) for x in inputs)
    shapes = f"shapes {inputs[0].shape} and {inputs[1].shape}"
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"{name}: {shapes} differ along axis {axis}")
    try:
        shape = operands.common_shape(name, [a.shape, b.shape])
    except ValueError:
        raise ValueError(f"{name}: {shapes} do not broadcast") from None
    device = operands.common_device(name, inputs)
    return [strided.broadcast(moved(x, device), shape) for x in (a, b)]


@recordable
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> View:
    """The inner products along `axis`, with `x1` conjugated.

    >>> pk.vecdot(pk.asarray([1, 2]), pk.asarray([3, 4]))
    View(11, int64)
    """
    a, b = as_data(x1), as_data(x2)
    if (
        small.is_small(a, small.COSTLY)
        and type(b) is np.ndarray
        and a.shape == b.shape != ()
        and axis == -1
    ):
        # Sums in single precision need the check that `reduce_along` makes.
        if widened(dtype := dtypes.promote(dtype_of(a), dtype_of(b))) is dtype:
            return small.call(np.vecdot, a, b)
    pair = as_vectors("vecdot", x1, x2, axis)
    return _sum_of_products("vecdot", pair, reduction_operators.inner_product)
