"""Gives each block of a GPU private bins in shared memory, for the launches where they pay.

atomic add(counts[k], 1)      ->      if has_bins: atomic add(shared_counts[k], 1)
                                      else:        atomic add(counts[k], 1)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pkport.dtypes import bool_, int64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.transforms.private_bins import Bins


@dataclass(frozen=True)
class SharedCopy:
    """A dense copy of `array`. `clear` and `merge` each deal with its element number `place`."""

    array: ir.Array
    copy: ir.Array
    size: ir.Expr
    place: ir.Var
    clear: ir.Body
    merge: ir.Body


@dataclass(frozen=True)
class SharedBins:
    is_on: ir.Var  # the core sets it for each launch
    copies: tuple[SharedCopy, ...]


def use_shared_bins(body: ir.Body, private_bins: Sequence[Bins]) -> tuple[ir.Body, SharedBins]:
    bins = SharedBins(ir.Var("has_bins", bool_), tuple(map(_shared_copy, private_bins)))
    copies = {shared.array: shared.copy for shared in bins.copies}

    def change(update: ir.Atomic) -> Iterable[ir.Statement]:
        if update.array not in copies:
            return [update]
        place: ir.Expr = update.index[0] if update.index else build.const(0)
        for axis, index in enumerate(update.index[1:], 1):
            row = build.call("multiply", build.cast(place, int64), ir.Extent(update.array, axis))
            place = build.call("add", row, build.cast(index, int64))
        private = dataclasses.replace(update, array=copies[update.array], index=(place,))
        return [ir.If(bins.is_on, (private,), (update,), position=update.position)]

    return walk.rewrite_kind(body, ir.Atomic, change), bins


def _shared_copy(bins: Bins) -> SharedCopy:
    array = bins.array
    copy = ir.Array(f"{array.name}_bins", array.dtype, 1, unit_axis=0, storage=ir.Storage.SCRATCH)
    place, value = ir.Var("bin", int64), ir.Var("gathered", array.dtype)
    extents: list[ir.Expr] = [ir.Extent(array, axis) for axis in range(array.rank)]
    size = build.fold("multiply", extents or [build.ONE])

    index, steps = [place], []
    for extent in extents[:0:-1]:
        rest, row, column = index[0], ir.Var("row", int64), ir.Var("index", int64)
        steps.append(ir.Assign(column, build.call("remainder", rest, extent)))
        steps.append(ir.Assign(row, build.call("floor_divide", rest, extent)))
        index[:1] = row, column
    update = ir.Atomic(None, array, tuple(index[: array.rank]), bins.op, (value,))
    merge = ir.Load(value, copy, (place,)), *steps, update
    return SharedCopy(array, copy, size, place, (ir.Store(copy, (place,), bins.identity),), merge)
