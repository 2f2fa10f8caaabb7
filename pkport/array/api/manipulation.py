"""Manipulation functions that rearrange axes, and so give a View over the same memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkport import strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.kernels.mapping import copy_of
from pkport.array.operands import Axis, as_data
from pkport.classifier import TensorBase
from pkport.runtime.recording import overridable, recordable
from pkport.strided import Data
from pkport.view_fields import is_atomic, memory_of
from pkport.views import small, storage
from pkport.views.storage import Shape
from pkport.views.view import View, share


def _rearrange(name: str, x: Any, change: Callable[..., Any], *args: Any) -> View:
    """A View of `change(x, *args)`, where `change` is a NumPy function that copies nothing."""
    data = as_data(x)
    try:
        return share(strided.viewed(data, change, *args), is_atomic(x))
    except (ValueError, TypeError, IndexError) as error:
        raise operands.explained(name, error, data) from None


def broadcast_shapes(*shapes: Shape) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to.

    >>> pk.broadcast_shapes((3, 1), (2,))
    (3, 2)
    """
    return operands.common_shape("broadcast_shapes", [*map(storage.as_shape, shapes)] or [()])


@recordable
def broadcast_to(x: Any, /, shape: Shape) -> View:
    """A read-only View of `x` stretched to `shape`.

    >>> pk.broadcast_to(pk.asarray(7), (2,))
    View([7, 7], int64)
    """
    extents = storage.as_shape(shape)
    try:
        strided.require_broadcast(as_data(x).shape, extents)
    except ValueError as error:
        raise ValueError(f"broadcast_to: {error}") from None
    return _rearrange("broadcast_to", x, np.broadcast_to, extents)


@overridable
def broadcast_arrays(*arrays: Any) -> tuple[View, ...]:
    """The arrays stretched to one shape. Those that had to be are read-only.

    >>> pk.broadcast_arrays(pk.asarray(7), pk.arange(2))
    (View([7, 7], int64), View([0, 1], int64))
    """
    inputs = [*map(as_data, arrays)]
    shape = operands.common_shape("broadcast_arrays", [x.shape for x in inputs] or [()])
    return tuple(share(x) if x.shape == shape else broadcast_to(x, shape) for x in inputs)


@recordable
def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> View:
    """`x` with new axes of extent 1 at these places of the result.

    >>> pk.expand_dims(pk.zeros((3,)), (0, -1)).shape
    (1, 3, 1)
    """
    return _rearrange("expand_dims", x, np.expand_dims, axis)


@recordable
def squeeze(x: Any, /, axis: Axis = None) -> View:
    """`x` without these axes, which have extent 1; by default, without all such.

    >>> pk.squeeze(pk.zeros((1, 3)), 0).shape
    (3,)
    """
    return _rearrange("squeeze", x, np.ndarray.squeeze, axis)


@recordable
def flip(x: Any, /, *, axis: Axis = None) -> View:
    """`x` reversed along these axes, by default all.

    >>> pk.flip(pk.arange(3))
    View([2, 1, 0], int64)
    """
    shape = as_data(x).shape
    axes = operands.several_axes("flip", axis, shape)
    key = tuple(slice(None, None, -1 if k in axes else 1) for k in range(len(shape)))
    return _rearrange("flip", x, np.ndarray.__getitem__, (*key, ...))


@recordable
def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int], /) -> View:
    """`x` with these axes in new places, and the others in their order.

    >>> pk.moveaxis(pk.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    return _rearrange("moveaxis", x, np.moveaxis, source, destination)


@recordable
def permute_dims(x: Any, /, axes: Sequence[int]) -> View:
    """`x` with its axes in this order.

    >>> pk.permute_dims(pk.zeros((2, 3, 4)), (1, 2, 0)).shape
    (3, 4, 2)
    """
    return _rearrange("permute_dims", x, np.ndarray.transpose, axes)


@recordable
def matrix_transpose(x: Any, /) -> View:
    """`x` with its last two axes swapped.

    >>> pk.matrix_transpose(pk.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    operands.require_rank("matrix_transpose", as_data(x), 2)
    return _rearrange("matrix_transpose", x, np.ndarray.swapaxes, -1, -2)


@recordable
def diagonal(x: Any, /, *, offset: int = 0) -> View:
    """A read-only View of each matrix's diagonal, `offset` places above the main one.

    >>> pk.linalg.diagonal(pk.reshape(pk.arange(4), (2, 2)))
    View([0, 3], int64)
    """
    operands.require_rank("diagonal", as_data(x), 2)
    return _rearrange("diagonal", x, np.ndarray.diagonal, offset, -2, -1)


def _numpy_reshape(data: Any, shape: Any, order: Any, copy: bool | None = False) -> Any:
    return data.reshape(shape, order=order, copy=copy)


def flatten(data: Data) -> Any:
    """The elements as a vector in C's order, over the same memory if possible."""
    return memory_of(reshape(data, (-1,)))


@recordable
def reshape(x: Any, /, shape: Shape, *, copy: bool | None = None, order: str = "C") -> View:
    """The same elements in another shape, in which one extent may be -1.

    It shares the memory if it can. `order="F"` counts the elements with the first axis fastest.

    >>> print(pk.reshape(pk.arange(4), (2, -1)))
    [[0 1]
     [2 3]]
    """
    data = as_data(x)
    if order not in ("C", "F"):
        raise ValueError(f"reshape's order is 'C' or 'F', not {order!r}")
    if copy is not False and small.is_small(data, small.COSTLY):
        view = _rearrange("reshape", x, _numpy_reshape, shape, order, None)
        is_dense = order == "C" and data.flags.c_contiguous
        if not copy and (is_dense or not data.size or np.may_share_memory(memory_of(view), data)):
            return view
        if view.shape == data.shape:
            return small.call(np.ndarray.copy, data, order)
        return small.call(_numpy_reshape, data, view.shape, order, True)
    if not copy:
        try:
            return _rearrange("reshape", x, _numpy_reshape, shape, order)
        except ValueError:
            pass
    blank = strided.restrided(data, data.shape, (0,) * data.ndim)
    extents = _rearrange("reshape", blank, _numpy_reshape, shape, order).shape
    if copy is False:
        raise ValueError(
            f"reshape must copy to turn shape {data.shape} into {extents}, but copy is False"
        )
    dense = copy_of(data, order=range(data.ndim)[:: 1 if order == "C" else -1])
    return as_result(strided.viewed(dense, _numpy_reshape, extents, order))


@recordable
def unstack(x: Any, /, *, axis: int = 0) -> tuple[View, ...]:
    """The slices of `x` along `axis`.

    >>> pk.unstack(pk.eye(2))
    (View([1., 0.], float64), View([0., 1.], float64))
    """
    array: Any = x if isinstance(x, TensorBase) else share(as_data(x))
    axis = operands.one_axis("unstack", axis, array.shape)
    return tuple(array[*[slice(None)] * axis, k, ...] for k in range(array.shape[axis]))
