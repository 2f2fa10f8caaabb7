"""What goes into an operation beside Tensors: arrays, numbers, shapes and indexes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import classifier, strided
from pkport.array import operands
from pkport.array.api import conversion, indexing, searching
from pkport.array.kernels.gathering import out_of_bounds
from pkport.classifier import TensorBase
from pkport.ir.primitives import COMPARISONS, function_signature
from pkport.runtime.devices import Device
from pkport.tensors import arranging
from pkport.tensors.nodes import Node, Shape, Spec, known, spec_of
from pkport.tensors.pending import BYTES_AN_OPERATION, local, require_no_trace
from pkport.view_fields import memory_of
from pkport.views import small
from pkport.views.view import View, share

_BASIC = {int, slice, type(None), type(...)}
_INT = spec_of((), int, None)


def integers(value: Any) -> tuple[int, ...]:
    """A shape or some axes, in a form that can key a cache."""
    try:
        return tuple(map(operator.index, value if np.iterable(value) else [value]))
    except TypeError:
        raise TypeError(f"a shape or a list of axes holds integers, not {value!r:.60}") from None


def read_only(view: View) -> View:
    return share(strided.viewed(memory_of(view), np.broadcast_to, view.shape))


def snapshot(data: Any, dtype: Any = None, device: Any = None) -> Node:
    """A node that holds a copy of `data`, since its owner may overwrite it before it is used."""
    require_no_trace()
    if type(data) is np.ndarray and dtype is device is None and small.is_small(data):
        view = share(data.copy("K")) if classifier.is_usable(data) else conversion.asarray(data)
    else:
        view = conversion.asarray(data, dtype=dtype, device=device, copy=True)
        local.pending.room -= view.nbytes // BYTES_AN_OPERATION
    return known(view)


@functools.lru_cache(64)
def one(spec: Spec) -> Node:
    return snapshot(np.ones(spec.shape), spec.dtype, Device(spec.gpu))


def number(name: str, place: int, values: Sequence[Any]) -> Node | float:
    """The Python number `values[place]` as an operand of the function `name`.

    It takes the type of the arrays. It is a run-time argument, so a new value does not recompile.
    """
    value = values[place]
    if name != "pow" and type(value) is float:
        return value
    if name in COMPARISONS and type(value) is int:
        return Node(_INT, value)
    types = (
        x.dtype if hasattr(x, "_node") else operands.type_of(operands.as_operand(x)) for x in values
    )
    dtype = function_signature(name, *types)[0][place]
    converted = small.quietly(np.asarray, value, dtype.dtype)  # which raises if it does not fit
    if name != "pow" and dtype.kind != "b" and type(value) is int:
        return Node(_INT, value)
    return known(share(converted))


def _ends(part: slice) -> tuple[int | None, ...]:
    return tuple(
        [x if x is None else operator.index(x) for x in (part.start, part.stop, part.step)]
    )


def _entry(entry: Any) -> Any:
    is_lazy = isinstance(entry, TensorBase)
    return entry if is_lazy and entry.ndim and entry.dtype.is_integer else indexing.as_entry(entry)


def selection(x: Spec, subscript: Any) -> tuple[Shape, tuple[Any, ...], list[Any]]:
    """Split `x[subscript]` into the shape to view `x` in, a hashable key, and its index arrays.

    A mask is read now, since the result's shape depends on it.
    """
    key: list[Any] = []
    arrays, axis = [], 0
    entries: Sequence[Any] = subscript if isinstance(subscript, tuple) else (subscript,)
    if _BASIC.issuperset(map(type, entries)):
        return x.shape, tuple([_ends(k) if type(k) is slice else k for k in entries]), []
    entries = [*map(_entry, entries)]
    widths = [*map(indexing.axes_indexed_by, entries)]
    for place, entry in enumerate(entries):
        if isinstance(entry, slice):
            key.append(_ends(entry))
        elif not hasattr(entry, "shape"):
            key.append(entry)
        else:
            indexes = [entry]
            if entry.dtype.kind == "b":
                indexing.require_mask(entry, memory_of(x.model()), axis)
                indexes = [*searching.nonzero(entry if entry.ndim else share(entry)[None])]
                if not entry.ndim:  # it picks from a new axis of extent 1
                    x = spec_of((*x.shape[:axis], 1, *x.shape[axis:]), x.dtype, x.gpu)
                    widths[place] = 1
            elif 0 <= axis < len(x.shape):
                require_within(entry, axis, x.shape[axis])
            key += [arranging.ARRAY] * len(indexes)
            arrays += indexes
        axis += len(x.shape) - sum(widths) if entry is ... else widths[place]
    return x.shape, tuple(key), arrays


def require_within(indices: Any, axis: int, extent: int) -> None:
    """Check indexes that are already computed and on the host. A kernel checks the others."""
    if node := getattr(indices, "_node", None):
        indices = node.value
    data = memory_of(indices) if isinstance(indices, View) else indices
    if type(data) is np.ndarray and data.size and data.dtype.kind in "iu":
        for index in data.item(data.argmin()), data.item(data.argmax()):
            if not -extent <= index < extent:
                raise IndexError("".join(map(str, out_of_bounds(index, axis, extent))))
