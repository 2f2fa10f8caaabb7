"""What goes into a recorded call beside Tensors: arrays and subscripts."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import classifier, strided
from pkport.array.api import conversion, indexing, searching
from pkport.array.kernels.gathering import require_index
from pkport.backends.interface import HOST
from pkport.classifier import TensorBase
from pkport.tensors import gradients
from pkport.tensors.pending import BYTES_AN_OPERATION, local, require_no_trace
from pkport.tensors.values import LazyValue, TensorType, constant, tensor_type
from pkport.view_fields import memory_of
from pkport.views import small
from pkport.views.view import View, share

_BASIC = {int, slice, type(None), type(...)}


def read_only(view: View) -> View:
    return share(strided.viewed(memory_of(view), np.broadcast_to, view.shape))


def snapshot(data: Any, dtype: Any = None, device: Any = None) -> LazyValue:
    """A value that holds a copy of `data`, since its owner may overwrite it before it is used."""
    require_no_trace()
    if type(data) is np.ndarray and dtype is device is None and small.is_small(data):
        view = share(data.copy("K")) if classifier.is_usable(data) else conversion.asarray(data)
    else:
        view = conversion.asarray(data, dtype=dtype, device=device, copy=True)
        local.pending.room -= view.nbytes // BYTES_AN_OPERATION
    return constant(view)


@functools.lru_cache(64)
def ones(like: TensorType) -> LazyValue:
    return snapshot(np.ones(like.shape), like.dtype, like.device)


def _ends(part: slice) -> tuple[int | None, ...]:
    return tuple(
        [x if x is None else operator.index(x) for x in (part.start, part.stop, part.step)]
    )


def _index_entry(entry: Any) -> Any:
    is_lazy = isinstance(entry, TensorBase)
    return entry if is_lazy and entry.ndim and entry.dtype.is_integer else indexing.as_entry(entry)


def selection(x: TensorType, subscript: Any) -> tuple[tuple[int, ...], tuple[Any, ...], list[Any]]:
    """Split `x[subscript]` into the shape to view `x` in, a hashable key, and its index arrays.

    A mask is read now, since the result's shape depends on it.
    """
    key: list[Any] = []
    arrays, axis = [], 0
    entries: Sequence[Any] = subscript if isinstance(subscript, tuple) else (subscript,)
    if _BASIC.issuperset(map(type, entries)):
        return x.shape, tuple([_ends(k) if type(k) is slice else k for k in entries]), []
    entries = [*map(_index_entry, entries)]
    widths = [*map(indexing.axes_indexed_by, entries)]
    for place, entry in enumerate(entries):
        if isinstance(entry, slice):
            key.append(_ends(entry))
        elif not hasattr(entry, "shape"):
            key.append(entry)
        else:
            indexes = [entry]
            if entry.dtype.kind == "b":
                indexing.require_mask(entry, x.layout(HOST), axis)
                indexes = [*searching.nonzero(entry if entry.ndim else share(entry)[None])]
                if not entry.ndim:  # it picks from a new axis of extent 1
                    x = tensor_type((*x.shape[:axis], 1, *x.shape[axis:]), x.dtype, x.device)
                    widths[place] = 1
            elif 0 <= axis < len(x.shape):
                require_within(entry, axis, x.shape[axis])
            key += [gradients.INDEX_ARRAY] * len(indexes)
            arrays += indexes
        axis += len(x.shape) - sum(widths) if entry is ... else widths[place]
    return x.shape, tuple(key), arrays


def require_within(indices: Any, axis: int, extent: int) -> None:
    """Check indexes that are already computed and on the host. A kernel checks the others."""
    if value := getattr(indices, "_value", None):
        indices = value.data
    data = memory_of(indices) if isinstance(indices, View) else indices
    if type(data) is np.ndarray and data.size and data.dtype.kind in "iu":
        for index in data.item(data.argmin()), data.item(data.argmax()):
            require_index(index, axis, extent)
