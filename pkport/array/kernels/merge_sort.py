"""A stable sort as workunits, for a GPU: each pass merges pairs of sorted runs in every row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport._core import DeviceArray
from pkport.array.kernels.mapping import copy_into
from pkport.array.operands import dtype_of
from pkport.backends.interface import device_of
from pkport.parallel.dispatch import parallel_for
from pkport.parallel.policies import MDRangePolicy
from pkport.parallel.stage_launches import space_on
from pkport.translator.source.decorators import function, workunit
from pkport.views import storage

# The elements that one item merges: about log n, so that the search for its start costs no more.
_PIECE = 16


@function
def _precedes(a: Any, b: Any, descending: Any) -> Any:
    """Whether `a` sorts before `b`. NaN is greater than everything, as it is for NumPy."""
    if descending:
        a, b = b, a
    return a < b or (a == a and b != b)


@workunit
def _merge(  # type: ignore[no-untyped-def]
    row, part, keys, order, new_keys, new_order, run, piece, descending
):
    n, start = keys.shape[1], part * piece
    left = start // (2 * run) * (2 * run)
    middle, end = min(left + run, n), min(left + 2 * run, n)
    # The left run's first element that the outputs before `start` have not taken.
    a, beyond = max(left, start - (end - middle)), min(start, middle)
    while a < beyond:
        guess = (a + beyond) >> 1
        if _precedes(keys[row, middle + start - guess - 1], keys[row, guess], descending):
            beyond = guess
        else:
            a = guess + 1
    b = middle + start - a
    for k in range(start, min(start + piece, end)):
        if a == middle or (b < end and _precedes(keys[row, b], keys[row, a], descending)):
            taken, b = b, b + 1
        else:
            taken, a = a, a + 1
        new_keys[row, k] = keys[row, taken]
        new_order[row, k] = taken if run == 1 else order[row, taken]


def order_along(data: DeviceArray, axis: int, descending: bool) -> Any:
    """The positions along `axis` that sort `data`."""
    lines = strided.viewed(data, np.moveaxis, axis, -1)
    count, n = math.prod(lines.shape[:-1]), lines.shape[-1]
    keys, new_keys, order, new_order = (
        storage.allocate((count, n), dtype, device_of(data))
        for dtype in (dtype_of(data), dtype_of(data), dtypes.int64, dtypes.int64)
    )
    copy_into(strided.viewed(keys, np.ndarray.reshape, lines.shape), lines, "sort")
    for run in (2**step for step in range(max(n - 1, 1).bit_length())):
        piece = min(_PIECE, 2 * run)
        policy = MDRangePolicy([0, 0], [count, -(-n // piece)], space=space_on(device_of(data)))
        arrays = {"keys": keys, "order": order, "new_keys": new_keys, "new_order": new_order}
        parallel_for("sort", policy, _merge, run=run, piece=piece, descending=descending, **arrays)
        keys, new_keys, order, new_order = new_keys, keys, new_order, order
    order = strided.viewed(order, np.ndarray.reshape, lines.shape)
    return strided.viewed(order, np.moveaxis, -1, axis)
