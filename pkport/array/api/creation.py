"""Creation functions."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pkport import classifier, dtypes, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.api.conversion import fill
from pkport.array.api.elementwise_functions import apply
from pkport.array.kernels import launching
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import as_data
from pkport.backends.interface import device_of
from pkport.classifier import NUMBERS
from pkport.ir.build import call, cast, const
from pkport.ir.nodes import Array, Kernel, Store, Var
from pkport.runtime import devices
from pkport.runtime.recording import overridable, planned, recordable
from pkport.strided import Data
from pkport.translator.language.conversions import fits
from pkport.view_fields import memory_of
from pkport.views import small, storage
from pkport.views import view as views
from pkport.views.storage import Layout, Shape
from pkport.views.view import View, share

F = TypeVar("F", bound=Callable[..., Any])

_empty_view = recordable(views.empty)


@recordable
def _new(shape: Shape, dtype: Any, device: Any, *, zeroed: bool = False) -> View:
    dtype = dtypes.float64 if dtype is None else dtypes.as_dtype(dtype)
    extents, target = storage.as_shape(shape), devices.resolve(device)
    cost = 1 if zeroed else small.COSTLY  # a kernel may be about to fill what is empty
    if target.is_host and extents and all(extents) and small.is_few(math.prod(extents), cost):
        return small.call(np.zeros if zeroed else np.empty, extents, dtype.dtype)
    return views.empty(extents, dtype, Layout.LayoutRight, target, zeroed=zeroed, space=device)


def _new_like(x: Any, dtype: Any, device: Any, *, zeroed: bool = False) -> View:
    like = x if isinstance(x, View) else share(as_data(x))
    dtype = like.dtype if dtype is None else dtypes.as_dtype(dtype)
    target = like.device if device is None else devices.resolve(device)
    return _empty_view(like.shape, dtype, like.layout, target, zeroed=zeroed, space=device)


def _from_layout(function: F) -> F:
    """The decorator of a function that takes only the layout of its first argument."""
    vars(function)["reads_no_elements"] = True
    return overridable(planned(function))


def _filled(label: str, view: View, value: Any) -> View:
    fill(view, value, label)
    return view


@planned
def empty(shape: Shape, *, dtype: Any = None, device: Any = None) -> View:
    """A View whose elements are whatever its memory held, float64 by default.

    >>> pk.empty((2, 3)).shape
    (2, 3)
    """
    return _new(shape, dtype, device)


@planned
def zeros(shape: Shape, *, dtype: Any = None, device: Any = None) -> View:
    """A View of zeros, float64 by default.

    >>> pk.zeros((2,))
    View([0., 0.], float64)
    """
    return _new(shape, dtype, device, zeroed=True)


@planned
def ones(shape: Shape, *, dtype: Any = None, device: Any = None) -> View:
    """A View of ones, float64 by default.

    >>> pk.ones((2,), dtype=pk.bool)
    View([ True,  True], bool)
    """
    return _filled("ones", _new(shape, dtype, device), 1)


@planned
def full(shape: Shape, fill_value: Any, *, dtype: Any = None, device: Any = None) -> View:
    """A View filled with `fill_value`, of that value's type by default.

    >>> pk.full((2,), 7)
    View([7, 7], int64)
    """
    if dtype is None:
        dtype = dtypes.OF_PYTHON.get(fill_value.__class__) or getattr(
            classifier.adapt(fill_value), "dtype", None
        )
    return _filled("full", _new(shape, dtype, device), fill_value)


@_from_layout
def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> View:
    """As `empty`, with the shape and layout of `x`, and by default its dtype and device.

    >>> pk.empty_like(pk.View([2], pk.int8)).dtype
    pkport.int8
    """
    return _new_like(x, dtype, device)


@_from_layout
def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> View:
    """As `empty_like`, filled with zeros.

    >>> pk.zeros_like(pk.View([2], pk.int8))
    View([0, 0], int8)
    """
    return _new_like(x, dtype, device, zeroed=True)


@_from_layout
def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> View:
    """As `empty_like`, filled with ones.

    >>> pk.ones_like(pk.View([2], pk.int8))
    View([1, 1], int8)
    """
    return _filled("ones_like", _new_like(x, dtype, device), 1)


@_from_layout
def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> View:
    """As `empty_like`, filled with `fill_value`.

    >>> pk.full_like(pk.View([2]), 7)
    View([7., 7.], float64)
    """
    return _filled("full_like", _new_like(x, dtype, device), fill_value)


def _ramp_kernel(empty: Kernel, out: Array, start: Var, step: Var) -> Kernel:
    value = call("add", call("multiply", cast(empty.indexes[0], step.dtype), step), start)
    return dataclasses.replace(empty, body=(Store(out, empty.indexes, cast(value, out.dtype)),))


def _fill_ramp(out: Data, start: Any, step: Any, label: str) -> None:
    """`out[i] = start + i * step`, exactly for integers and else in double precision."""
    if not out.size:
        return
    dtype = dtypes.OF_PYTHON[type(start + step)]
    if dtype is dtypes.int64:
        last = start + (out.size - 1) * step
        if out.dtype.kind in "iu" or max(abs(start), abs(last)) < 2**63:
            start, step = const(start).value, const(step).value  # wrapped to int64, as the sums are
        else:
            dtype = dtypes.float64
    start, step = dtype(start), dtype(step)
    if small.is_small(out, small.COSTLY):
        small.quietly(lambda: np.copyto(out, np.arange(out.size) * step + start, "unsafe"))
    else:
        launching.run(launching.workunit(label, _ramp_kernel), out.shape, [out, start, step])


def _number(name: str, value: Any) -> Any:
    if isinstance(value, classifier.TensorBase):
        value = classifier.accept(value)  # raises if a gradient would be lost
    if isinstance(value, np.generic) or getattr(value, "shape", None) == ():
        return value.item()
    if not isinstance(value, NUMBERS):
        raise TypeError(f"{name} takes numbers, not {value!r:.60}")
    return value


@recordable
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> View:
    """`start`, `start + step` and so on, up to and without `stop`.

    >>> pk.arange(3), pk.arange(1, 0, -0.5)
    (View([0, 1, 2], int64), View([1. , 0.5], float64))
    """
    start, stop = (0, start) if stop is None else (start, stop)
    if type(start) is type(stop) is type(step) is int and step and dtype is None:
        if small.is_few(abs(start) + abs(stop), small.COSTLY) and devices.resolve(device).is_host:
            return small.call(np.arange, start, stop, step)
    start, stop, step = numbers = [_number("arange", x) for x in (start, stop, step)]
    is_whole = all(isinstance(x, int) for x in numbers)
    if any(isinstance(x, complex) for x in numbers):
        raise TypeError(f"arange takes real numbers, not {start}, {stop} and {step}")
    if step == 0 or not (is_whole or math.isfinite((stop - start) / step)):
        raise ValueError(f"arange cannot count from {start} to {stop} in steps of {step}")
    count = max(-((start - stop) // step) if is_whole else math.ceil((stop - start) / step), 0)
    # The quotient may underflow to 0, although `start` itself is in the range.
    count = count or int(start < stop if step > 0 else start > stop)
    dtype = dtypes.as_dtype((int if is_whole else float) if dtype is None else dtype)
    ends = (start, start + (count - 1) * step) if count and dtype.is_integer else ()
    if not all(fits(int(end), dtype) for end in ends):
        raise OverflowError(f"arange: the values from {start} to {stop} do not fit in {dtype}")
    result = _new((count,), dtype, device)
    _fill_ramp(memory_of(result), start, step, "arange")
    return result


@recordable
def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> View:
    """`num` evenly spaced values from `start` to `stop`.

    >>> pk.linspace(0, 1, 3)
    View([0. , 0.5, 1. ], float64)
    """
    start, stop, count = _number("linspace", start), _number("linspace", stop), operator.index(num)
    if count < 0:
        raise ValueError(f"linspace cannot make {count} values")
    kind = complex if isinstance(start + stop, complex) else float
    start, stop, gaps = kind(start), kind(stop), max(count - bool(endpoint), 1)
    if dtype is not None and dtypes.as_dtype(dtype).is_integer and kind is float:
        exact = linspace(start, stop, count, device=device, endpoint=endpoint)
        whole = _new((count,), dtype, device)
        copy_into(memory_of(whole), apply("floor", exact), "linspace")
        return whole
    result = _new((count,), kind if dtype is None else dtype, device)
    operands.require_castable("linspace", np.dtype(kind), result.dtype)
    # Where the distance overflows, half of it does not.
    if math.isfinite(abs(half := stop / 2 - start / 2) * 2):
        _fill_ramp(memory_of(result), start, (stop - start) / gaps, "linspace")
    else:
        _fill_ramp(memory_of(result), start / 2, half / gaps, "linspace")
        result += result
    if count:
        fill(result[:1], start)
    if endpoint and count > 1:
        fill(result[-1:], stop)
    return result


@recordable
def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> View:
    """A matrix with ones on the diagonal `k` places above the main one.

    >>> print(pk.eye(2, 3, k=1, dtype=pk.int8))
    [[0 1 0]
     [0 0 1]]
    """
    # The diagonal touches every page, so fresh zero pages would only cost more.
    result = _filled("eye", _new((n_rows, n_rows if n_cols is None else n_cols), dtype, device), 0)
    rows, columns = result.shape
    k = max(-rows, min(operator.index(k), columns))
    corner = strided.indexed(memory_of(result), (slice(max(-k, 0), None), slice(max(k, 0), None)))
    fill(strided.restrided(corner, [min(corner.shape)], [sum(corner.strides)]), 1, "eye")
    return result


def _triangle(name: str, x: Any, k: int, *, is_lower: bool) -> View:
    data = as_data(x)
    operands.require_rank(name, data, 2)
    (rows, columns), device = data.shape[-2:], device_of(data)
    # One flag for each diagonal, which strides then spread over the matrix.
    flags = storage.allocate((max(rows + columns - 1, 0),), dtypes.bool_, device)
    edge = max(0, min(operator.index(k) + rows - (not is_lower), flags.size))
    copy_into(strided.along(flags, 0, slice(edge)), np.asarray(is_lower), name)
    copy_into(strided.along(flags, 0, slice(edge, None)), np.asarray(not is_lower), name)
    inside = strided.restrided(flags, (rows, columns), (-1, 1), max(rows - 1, 0))
    zero = np.zeros((), data.dtype)
    if small.is_small(data, small.COSTLY) and data.size:
        return small.call(functools.partial(np.where, inside), data, zero)
    return as_result(apply("where", inside, data, zero))


@recordable
def tril(x: Any, /, *, k: int = 0) -> View:
    """A copy with zeros above the diagonal `k` of each matrix.

    >>> print(pk.tril(pk.ones((2, 2))))
    [[1. 0.]
     [1. 1.]]
    """
    return _triangle("tril", x, k, is_lower=True)


@recordable
def triu(x: Any, /, *, k: int = 0) -> View:
    """A copy with zeros below the diagonal `k` of each matrix.

    >>> print(pk.triu(pk.ones((2, 2)), k=1))
    [[0. 1.]
     [0. 0.]]
    """
    return _triangle("triu", x, k, is_lower=False)


@planned
def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[View, ...]:
    """Each vector's coordinate at every point of their grid. "xy" swaps the first two axes.

    >>> print(pk.meshgrid(pk.arange(2), pk.arange(3), indexing="ij")[0])
    [[0 0 0]
     [1 1 1]]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid's indexing is 'xy' or 'ij', not {indexing!r}")
    vectors, axes = [*map(as_data, arrays)], [*range(len(arrays))]
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    for vector in vectors:
        operands.require_rank("meshgrid", vector, 1, 1)
    shape, device = [vectors[k].size for k in axes], operands.common_device("meshgrid", vectors)
    keys = tuple((..., *[None] * (len(axes) - 1 - axis)) for axis in axes)
    if device.is_host and small.is_few(math.prod(shape), small.COSTLY):
        return tuple(small.call_general(_numpy_grids, *vectors, tuple(shape), keys))
    grids = tuple(_new(shape, vector.dtype, device) for vector in vectors)
    for grid, vector, key in zip(grids, vectors, keys, strict=True):
        copy_into(memory_of(grid), strided.indexed(vector, key), "meshgrid")
    return grids


def _numpy_grids(*arguments: Any) -> tuple[Any, ...]:
    *vectors, shape, keys = arguments
    grids = []
    for vector, key in zip(vectors, keys, strict=True):
        grids.append(grid := np.empty(shape, vector.dtype))
        grid[...] = vector[key]
    return tuple(grids)
