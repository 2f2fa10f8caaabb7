"""Statistical functions, and the other reductions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from pkport import dtypes, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.api import elementwise_functions
from pkport.array.api.data_types import astype
from pkport.array.kernels import reducing, scanning
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import Axis, as_data, dtype_of
from pkport.backends.interface import Device, device_of
from pkport.dtypes import DType, bool_, float64, int64, uint64
from pkport.ir.reduction_operators import (
    ReductionOperator,
    accumulated,
    magnitude,
    squared_gap,
    squared_size,
    widened,
)
from pkport.runtime.recording import recordable
from pkport.strided import Data
from pkport.views import small, storage
from pkport.views.view import View

_GLANCE = 1024  # elements that `all` and `any` look at before they launch a kernel
_FEW_TERMS = 128


def _is_reliable(sums: Any) -> bool:
    """Whether short sums in single precision are as good as a kernel's, which adds in double.

    Such sums are kept, since they match NumPy's to the last bit.
    """
    if sums.size == 1:
        return bool(1e-15 < abs(sums.item()) < 1e38)
    sizes = np.abs(sums).ravel()
    return not sizes.size or (
        sizes.item(sizes.argmin()) > 1e-15 and sizes.item(sizes.argmax()) < 1e38
    )


def _numpy_reduction(
    with_numpy: Callable[..., Any],
    terms: int,
    axes: tuple[int, ...],
    keepdims: bool,
    dtype: DType,
    is_sum: bool,
) -> Callable[..., Any]:
    """`with_numpy` as a function of the inputs alone, which sums short floats as a kernel does."""
    kind, wide, real_kind = dtype.dtype, widened(dtype).dtype, dtype.part.dtype
    is_short = is_sum and kind != wide
    may_stay_short = terms <= _FEW_TERMS and not dtype.is_half

    def reduce(*inputs: Any) -> Any:
        result = with_numpy(*inputs, axes, kind) if may_stay_short or not is_short else None
        if is_short and (result is None or not _is_reliable(result)):
            sums = with_numpy(*[np.asarray(x, kind).astype(wide) for x in inputs], axes, wide)
            result = np.asarray(sums, kind if sums.dtype == wide else real_kind)
        return result if keepdims or result is None or not axes else result.squeeze(axes)

    return reduce


def reduce_along(
    name: str,
    inputs: Sequence[Data],
    axis: Axis,
    keepdims: bool,
    dtype: DType,
    with_numpy: Callable[..., Any],
    with_kernel: Callable[[tuple[int, ...], Device], Data],
    *,
    is_sum: bool = False,
) -> View:
    """Reduce by `with_numpy(*inputs, axes, dtype)`, or by `with_kernel(axes, device)`.

    The first is for small host arrays, and may give None. Both leave the reduced axes with an
    extent of 1.
    """
    data = inputs[0]
    axes = operands.several_axes(name, axis, data.shape)
    device = operands.common_device(name, inputs)
    result: Any
    if small.is_small(data, small.COSTLY) and device.is_host:
        in_numpy = _numpy_reduction(with_numpy, data.size, axes, keepdims, dtype, is_sum)
        if (result := small.call_general(in_numpy, *inputs)) is not None:
            return cast(View, result)
    if data.size:
        result = with_kernel(axes, device)
    else:
        blanks = (np.empty(data.shape, x.dtype) for x in inputs)
        identities = np.asarray(small.quietly(with_numpy, *blanks, axes, dtype.dtype))
        result = storage.allocate(identities.shape, dtype_of(identities), device)
        if identities.size:
            copy_into(result, np.asarray(identities.flat[0]), name)
    return as_result(result if keepdims else strided.viewed(result, np.ndarray.squeeze, axes))


@np.errstate(over="raise", under="raise", invalid="ignore")
def _products_in_range(multiply: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """NumPy's products, or None if a partial product overflows or underflows, unlike a kernel's."""
    try:
        return multiply(*args, **keywords)
    except FloatingPointError:
        return None


def _reduce_by(
    name: str, ufunc: np.ufunc, data: Data, axis: Axis, keepdims: bool, dtype: DType
) -> View:
    def with_kernel(axes: tuple[int, ...], device: Device) -> Any:
        return reducing.reduce(
            ReductionOperator.of(name, ufunc.__name__, dtype), dtype, [data], axes, device
        )

    def with_numpy(x: Any, axes: tuple[int, ...], kind: Any) -> Any:
        if ufunc is not np.multiply or dtype.kind not in "fc":
            return ufunc.reduce(x, axes, kind, keepdims=True)
        held = accumulated(dtype).dtype
        products = _products_in_range(ufunc.reduce, x, axes, held, keepdims=True)
        return products if products is None else products.astype(kind, copy=False)

    return reduce_along(
        name, [data], axis, keepdims, dtype, with_numpy, with_kernel, is_sum=ufunc is np.add
    )


def _total_type(name: str, data: Data, dtype: Any) -> DType:
    if dtype is not None:
        operands.require_castable(name, data.dtype, requested := dtypes.as_dtype(dtype))
        return requested
    kind = data.dtype.kind
    return int64 if kind in "bi" else uint64 if kind == "u" else dtype_of(data)


def _count(shape: tuple[int, ...], axes: Sequence[int]) -> int:
    return math.prod(map(shape.__getitem__, axes))


@recordable
def sum(x: Any, /, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> View:
    """The sum along `axis`, by default of everything. Integers are summed in 64 bits.

    >>> pk.sum(pk.ones((2, 3)), axis=1)
    View([3., 3.], float64)
    """
    data = as_data(x)
    return _reduce_by("sum", np.add, data, axis, keepdims, _total_type("sum", data, dtype))


@recordable
def prod(x: Any, /, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> View:
    """The product along `axis`, by default of everything.

    >>> pk.prod(pk.arange(1, 5))
    View(24, int64)
    """
    data = as_data(x)
    return _reduce_by("prod", np.multiply, data, axis, keepdims, _total_type("prod", data, dtype))


def require_elements(name: str, data: Data, axis: Axis) -> None:
    operands.require_real(name, data)
    if not data.size and not _count(data.shape, operands.several_axes(name, axis, data.shape)):
        along = "" if axis is None else f" along axis {axis}"
        raise ValueError(f"{name}: shape {data.shape} has no elements{along}")


@recordable
def max(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> View:
    """The greatest element along `axis`, by default of all; NaN if there is one.

    >>> pk.max(pk.asarray([1, 7, 3]))
    View(7, int64)
    """
    require_elements("max", data := as_data(x), axis)
    return _reduce_by("max", np.maximum, data, axis, keepdims, dtype_of(data))


@recordable
def min(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> View:
    """The least element along `axis`, by default of all; NaN if there is one.

    >>> pk.min(pk.asarray([1, 7, 3]))
    View(1, int64)
    """
    require_elements("min", data := as_data(x), axis)
    return _reduce_by("min", np.minimum, data, axis, keepdims, dtype_of(data))


def _logical(name: str, ufunc: np.ufunc, x: Any, axis: Axis, keepdims: bool) -> View:
    data = as_data(x)
    if axis is None and isinstance(data, np.ndarray) and data.size > small.limit > 0:
        # The answer is often settled by the first few elements.
        first = data[(0,) * (data.ndim - 1)][:_GLANCE]
        count = np.count_nonzero(first)
        if count > 0 if name == "any" else count < first.size:
            return as_result(np.full((1,) * (data.ndim * bool(keepdims)), name == "any"))
    return _reduce_by(name, ufunc, data, axis, keepdims, bool_)


@recordable
def all(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> View:
    """Whether every element along `axis` is true, by default of all.

    >>> pk.all(pk.asarray([1, 0]))
    View(False, bool)
    """
    return _logical("all", np.multiply, x, axis, keepdims)


@recordable
def any(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> View:
    """Whether some element along `axis` is true, by default of all.

    >>> pk.any(pk.asarray([1, 0]))
    View(True, bool)
    """
    return _logical("any", np.add, x, axis, keepdims)


def _mean_type(data: Data) -> DType:
    return dtype_of(data) if dtypes.kind_of(data.dtype) in "fc" else float64


def _numpy_mean(x: Any, axes: tuple[int, ...], dtype: Any) -> Any:
    total = np.asarray(np.add.reduce(x, axes, dtype, keepdims=True))
    for part in (total.real, total.imag) if total.dtype.kind == "c" else (total,):
        part /= float(_count(x.shape, axes))
    return total


def _kernel_mean(data: Data, axes: tuple[int, ...], device: Device, dtype: DType) -> Any:
    op = ReductionOperator("mean", "add", dtype, widened(dtype), is_divided=True)
    return reducing.reduce(op, dtype, [data], axes, device, divisor=_count(data.shape, axes))


@recordable
def mean(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> View:
    """The mean along `axis`, by default of everything. That of integers is a float64.

    >>> pk.mean(pk.asarray([1, 2]))
    View(1.5, float64)
    """
    data = as_data(x)
    dtype = _mean_type(data)
    kernel = partial(_kernel_mean, data, dtype=dtype)
    return reduce_along("mean", [data], axis, keepdims, dtype, _numpy_mean, kernel, is_sum=True)


def _sum_of_squares(x: Any, axes: tuple[int, ...]) -> Any:
    squares = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x
    return np.add.reduce(squares, axes, keepdims=True)


def _variance(name: str, x: Any, axis: Axis, correction: float, keepdims: bool) -> View:
    data = as_data(x)
    shape, dtype, is_rooted = data.shape, _mean_type(data), name == "std"

    def freedom(axes: tuple[int, ...]) -> float:
        left = _count(shape, axes) - float(correction)
        return left if left > 0 else math.nan

    def with_numpy(x: Any, axes: tuple[int, ...], dtype: Any) -> Any:
        variance = _sum_of_squares(x - _numpy_mean(x, axes, dtype), axes) / freedom(axes)
        return np.sqrt(variance) if is_rooted else variance

    def with_kernel(axes: tuple[int, ...], device: Device) -> Any:
        through = accumulated(dtype)
        op = ReductionOperator(name, "add", through, float64, squared_gap, True, is_rooted)
        centre = _kernel_mean(data, axes, device, through)
        out = centre if dtype.kind == "f" and through is dtype else None
        return reducing.reduce(
            op, dtype.part, [data, centre], axes, device, divisor=freedom(axes), out=out
        )

    return reduce_along(name, [data], axis, keepdims, dtype, with_numpy, with_kernel, is_sum=True)


@recordable
def var(x: Any, /, axis: Axis = None, *, correction: float = 0.0, keepdims: bool = False) -> View:
    """The variance along `axis`: the squared deviations over their count less `correction`.

    >>> pk.var(pk.asarray([1.0, 3.0]), correction=1)
    View(2., float64)
    """
    return _variance("var", x, axis, correction, keepdims)


@recordable
def std(x: Any, /, axis: Axis = None, *, correction: float = 0.0, keepdims: bool = False) -> View:
    """The square root of `var`.

    >>> pk.std(pk.asarray([1.0, 3.0]))
    View(1., float64)
    """
    return _variance("std", x, axis, correction, keepdims)


def as_floating(x: Any) -> Any:
    """The memory of an array, or else a Tensor, with integers converted to float64."""
    data = operands.as_data_or_tensor(x)
    is_floating = dtypes.kind_of(data.dtype) in "fc"
    return data if is_floating else operands.as_data_or_tensor(astype(data, float64))


def root_of_squares(data: Any, axis: Axis, keepdims: bool) -> View:
    dtype = operands.dtype_of(data)
    op = ReductionOperator("vector_norm", "add", dtype, float64, squared_size, is_rooted=True)
    wide, kind = widened(dtype).dtype, dtype.part.dtype

    def with_numpy(x: Any, axes: tuple[int, ...], _: Any) -> Any:
        return np.sqrt(_sum_of_squares(np.asarray(x, wide), axes)).astype(kind, copy=False)

    with_kernel = partial(reducing.reduce, op, dtype.part, [data])
    return reduce_along(op.name, [data], axis, keepdims, dtype, with_numpy, with_kernel)


def _reduce_magnitudes(ufunc: np.ufunc, data: Any, axis: Axis, keepdims: bool) -> View:
    dtype = dtype_of(data)
    plain = ReductionOperator.of("vector_norm", ufunc.__name__, dtype)
    op = dataclasses.replace(plain, term=magnitude)

    def with_numpy(x: Any, axes: tuple[int, ...], kind: Any) -> Any:
        return ufunc.reduce(np.abs(x), axes, kind, keepdims=True)

    kernel, is_sum = partial(reducing.reduce, op, dtype, [data]), ufunc is np.add
    return reduce_along(op.name, [data], axis, keepdims, dtype, with_numpy, kernel, is_sum=is_sum)


def greatest_size(sizes: View, axis: Axis, keepdims: bool) -> View:
    """The maximum along `axis`, which is 0 for an empty array."""
    return (max if sizes.size else sum)(sizes, axis, keepdims=keepdims)


@recordable
def vector_norm(x: Any, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> View:
    """`sum(abs(x) ** ord) ** (1 / ord)` along `axis`, with its limits for 0 and the infinities.

    >>> pk.linalg.vector_norm(pk.asarray([3.0, 4.0]))
    View(5., float64)
    """
    data = as_floating(x)
    if isinstance(ord, str):
        raise ValueError(f"vector_norm's ord is a number, not {ord!r}")
    if ord == 2:
        return root_of_squares(data, axis, keepdims)
    if ord in (1, math.inf) and data.size and dtypes.kind_of(data.dtype) == "f":
        return _reduce_magnitudes(np.add if ord == 1 else np.maximum, data, axis, keepdims)
    sizes = elementwise_functions.abs(data)
    if ord == math.inf:
        return greatest_size(sizes, axis, keepdims)
    if ord == -math.inf:
        return min(sizes, axis, keepdims=keepdims)
    if ord in (0, 1):
        terms = sizes if ord else sizes != 0
        return sum(terms, axis, dtype=sizes.dtype, keepdims=keepdims)
    sizes **= float(ord)
    result: View = sum(sizes, axis, keepdims=keepdims) ** (1 / float(ord))
    return result


def _numpy_totals(ufunc: np.ufunc, axis: int, dtype: DType) -> Callable[[Any], Any]:
    """A function for the running totals as a kernel computes them. It gives None if it cannot."""
    kind, wide, held = dtype.dtype, widened(dtype).dtype, accumulated(dtype).dtype

    def products(x: Any) -> Any:
        totals = _products_in_range(ufunc.accumulate, x, axis, held)
        return totals if totals is None else totals.astype(kind, copy=False)

    if ufunc is np.multiply and dtype.kind in "fc":
        return products
    if wide == kind:
        return lambda x: ufunc.accumulate(x, axis, kind)
    return lambda x: ufunc.accumulate(x.astype(kind, copy=False).astype(wide), axis).astype(kind)


def _after(initial: Any, totals_of: Callable[[Any], Any], axis: int, x: Any) -> Any:
    totals = totals_of(x)
    return totals if totals is None else np.concatenate((initial, totals), axis)


def _cumulative(
    name: str, ufunc: np.ufunc, x: Any, axis: int | None, dtype: Any, include_initial: bool
) -> View:
    data = as_data(x)
    if axis is None and data.ndim > 1:
        raise ValueError(f"{name} needs an axis for an array of shape {data.shape}")
    data = data if data.ndim else strided.indexed(data, (None,))
    axis = operands.one_axis(name, 0 if axis is None else axis, data.shape)
    dtype = _total_type(name, data, dtype)
    if small.is_small(data, small.COSTLY):
        in_numpy = _numpy_totals(ufunc, axis, dtype)
        if include_initial:
            edge = (*data.shape[:axis], 1, *data.shape[axis + 1 :])
            in_numpy = partial(_after, np.full(edge, ufunc.identity, dtype.dtype), in_numpy, axis)
        if (totals := small.call_general(in_numpy, data)) is not None:
            return cast(View, totals)
    shape = tuple(n + (k == axis and bool(include_initial)) for k, n in enumerate(data.shape))
    out = rest = storage.allocate(shape, dtype, device_of(data), strided.memory_order(data))
    if include_initial:
        copy_into(strided.along(out, axis, 0), np.asarray(ufunc.identity, dtype.dtype), name)
        rest = strided.along(out, axis, slice(1, None))
    if data.size and data.shape[axis] > 1:
        scanning.accumulate(ReductionOperator.of(name, ufunc.__name__, dtype), rest, data, axis)
    else:
        copy_into(rest, data, name)
    return as_result(out)


@recordable
def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> View:
    """The running sums along `axis`, after a zero if `include_initial`.

    >>> pk.cumulative_sum(pk.asarray([1, 2, 3]), include_initial=True)
    View([0, 1, 3, 6], int64)
    """
    return _cumulative("cumulative_sum", np.add, x, axis, dtype, include_initial)


@recordable
def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> View:
    """The running products along `axis`, after a one if `include_initial`.

    >>> pk.cumulative_prod(pk.asarray([1, 2, 3]))
    View([1, 2, 6], int64)
    """
    return _cumulative("cumulative_prod", np.multiply, x, axis, dtype, include_initial)
