"""Kernels whose accesses depend on data: gathers, scatters and binary search."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pkport import strided
from pkport.array.kernels import launching
from pkport.array.kernels.launching import Parameter
from pkport.array.operands import dtype_of
from pkport.backends.interface import device_of
from pkport.dtypes import DType, int64
from pkport.ir import build
from pkport.ir import nodes as ir
from pkport.ir.build import ONE, call, cast, compare, const
from pkport.ir.messages import Slot, fault
from pkport.ir.primitives import PRIMITIVES
from pkport.runtime.spaces import ExecutionSpace
from pkport.strided import Data
from pkport.transforms.program.loop_nests import Axes, coalesce
from pkport.views import small, storage

_SHORT_ROW = 8
_BYTES_PER_COST = 32  # which NumPy copies in the time that it takes to start a row


def _out_of_bounds(index: Any, axis: int, extent: Any) -> tuple[Any, ...]:
    return "index ", index, f" is out of bounds for axis {axis} with size ", extent


def require_index(index: int, axis: int, extent: int) -> None:
    if not -extent <= index < extent:
        raise IndexError("".join(map(str, _out_of_bounds(index, axis, extent))))


def _transfer(
    name: str, axes: Axes, row: int, moves: tuple[Axes, ...], empty: ir.Kernel, *parameters: Any
) -> ir.Kernel:
    """A "gather" is `dense[i] = table[indexes[i], i]`. "scatter" and "add_at" go the other way.

    Unless `row` is 0, it is the extent of the last loop, which each item runs in full.
    """
    out, source, *indexes = parameters
    table, dense = (source, out) if name == "gather" else (out, source)
    body: list[ir.Statement] = []
    place: list[ir.Expr] = []
    for k, (axis, parameter, loops) in enumerate(zip(axes, indexes, moves[2:], strict=True)):
        position = launching.read(parameter, loops, empty.indexes, body)
        message = fault(IndexError, *_out_of_bounds(Slot(), axis, Slot()))
        place.append(index := ir.Var(f"index{k}", int64))
        body.append(ir.Index(index, position, ir.Extent(table, k), message))
    for k in range(row or 1):
        at: tuple[ir.Expr, ...] = (*empty.indexes, const(k))
        element = (*place, *(at[loop] for loop in moves[0]))
        if name == "gather":
            value, target = ir.Var(f"value{k}", table.dtype), tuple(at[loop] for loop in moves[1])
            body += ir.Load(value, table, element), ir.Store(dense, target, value)
        else:
            term = cast(launching.read(dense, moves[1], at, body), table.dtype)
            add = ir.Atomic(None, table, element, PRIMITIVES["add"], (term,))
            body.append(add if name == "add_at" else ir.Store(table, element, term))
    return dataclasses.replace(empty, body=tuple(body))


@dataclasses.dataclass(frozen=True)
class Selection:
    """The elements of `table` that arrays of indexes pick, arranged in `shape`."""

    table: Data
    shape: tuple[int, ...]
    indexes: Mapping[int, Data]  # by the axis of `table`; each broadcasts to `shape`
    steps: tuple[int, ...]  # the stride in `table` of each axis of `shape`; 0 where indexes move
    axes: Axes  # the user's numbers for the indexed axes, for error messages

    @classmethod
    def along(cls, table: Data, shape: tuple[int, ...], indexes: Mapping[int, Data]) -> Selection:
        """A selection of the rank of `table`, which is broadcast along the axes with no indexes."""
        axes = enumerate(zip(table.shape, table.strides, strict=True))
        steps = tuple(step * (k not in indexes and n > 1) for k, (n, step) in axes)
        return cls(table, shape, indexes, steps, tuple(indexes))

    def _run(self, name: str, dense: Data) -> None:
        table, shape = self.table, self.shape
        rest = strided.restrided(table, shape, self.steps)
        nest = coalesce(shape, [range(len(shape))], [rest, dense], [*self.indexes.values()])
        rest, dense, *indexes = nest.operands
        extents = *(table.shape[axis] for axis in self.indexes), *rest.shape
        strides = *(table.strides[axis] for axis in self.indexes), *rest.strides
        pair = strided.restrided(table, extents, strides), dense
        # On the host one thread stores, in order, so that every run gives the same bits.
        space = ExecutionSpace.Serial if name != "gather" and device_of(table).is_host else None
        # Starting a loop for each short row would leave the CPU few cache misses to overlap.
        last, row = len(nest.extents) - 1, 0
        if last > 0 and nest.extents[last] <= _SHORT_ROW and device_of(table).is_host:
            row = nest.extents[last] * all(last not in loops for loops in nest.moves[2:])
        work = launching.workunit(name, _transfer, name, self.axes, row, nest.moves)
        operands = [*pair[:: -1 if name == "gather" else 1], *indexes]
        launching.run(work, nest.extents[: -1 if row else None], operands, space=space)

    def gather(self) -> Any:
        """A new array of the elements."""
        out = storage.allocate(self.shape, dtype_of(self.table), device_of(self.table))
        if out.size:
            self._run("gather", out)
        return out

    def scatter(self, values: Data) -> None:
        """Store `values` in the elements. On a GPU, indexes that repeat need equal values."""
        self._run("scatter", values)

    def add(self, values: Data) -> None:
        """Add `values` to the elements, as often as their indexes repeat."""
        self._run("add_at", values)


def take(data: Data, index: Data, axis: int) -> Any:
    """`data[:, ..., :, index]`, with the integers at `axis`, on the same device."""
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    if isinstance(data, np.ndarray) and isinstance(index, np.ndarray):
        # NumPy copies a row at a time, but would first copy all of an array that is not contiguous.
        rows = math.prod(before) * index.size
        if small.is_few(rows + rows * math.prod(after) * data.itemsize // _BYTES_PER_COST):
            if data.flags.c_contiguous:
                return data.take(index.astype(np.intp, copy=False), axis)
            key: Any = *[slice(None)] * axis, index
            return data[key]
    steps = *data.strides[:axis], *[0] * index.ndim, *data.strides[axis + 1 :]
    shape = (*before, *index.shape, *after)
    if after:
        index = strided.restrided(
            index, (*index.shape, *[1] * len(after)), (*index.strides, *[0] * len(after))
        )
    return Selection(data, shape, {axis: index}, steps, (axis,)).gather()


def _precedes(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """`a < b`, where NaN is greater than everything, as it is in a sort."""
    if a.dtype.kind != "f":
        return compare("less", a, b)
    is_before_nan = call("bitwise_and", compare("equal", a, a), compare("not_equal", b, b))
    return call("bitwise_or", compare("less", a, b), is_before_nan)


def _search(
    types: tuple[DType, ...],
    is_right: bool,
    moves: tuple[Axes, ...],
    empty: ir.Kernel,
    out: ir.Array,
    values: Parameter,
    table: ir.Array,
) -> ir.Kernel:
    low, high, middle = (ir.Var(name, int64) for name in ("low", "high", "middle"))
    body: list[ir.Statement] = [ir.Assign(low, const(0)), ir.Assign(high, ir.Extent(table, 0))]
    value = cast(launching.read(values, moves[1], empty.indexes, body), types[1])
    entry, done = ir.Var("entry", table.dtype), ir.Label("found")
    candidate = cast(entry, types[0])
    is_beyond = (
        build.invert(_precedes(value, candidate)) if is_right else _precedes(candidate, value)
    )
    halve = (
        ir.If(compare("greater_equal", low, high), (ir.Exit(done),)),
        ir.Assign(middle, call("shift_down", call("add", low, high), ONE)),
        ir.Load(entry, table, (middle,)),
        ir.Assign(high, build.select(is_beyond, high, middle)),
        ir.Assign(low, build.select(is_beyond, call("add", middle, ONE), low)),
    )
    store = ir.Store(out, tuple(empty.indexes[loop] for loop in moves[0]), low)
    return dataclasses.replace(empty, body=(*body, ir.Block(done, (ir.Loop(halve),)), store))


def search(out: Data, table: Data, values: Data, types: tuple[DType, ...], is_right: bool) -> None:
    """Where each of `values` belongs in `table`, when the two are compared as `types`."""
    nest = coalesce(out.shape, [strided.memory_order(out)], [out], [values])
    work = launching.workunit("searchsorted", _search, types, is_right, nest.moves)
    launching.run(work, nest.extents, [*nest.operands, table])
