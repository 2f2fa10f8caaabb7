"""Kernels whose accesses depend on data: gathers, scatters and binary search."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from pkport import strided
from pkport.array.kernels import launching
from pkport.array.kernels.launching import Parameter
from pkport.dtypes import DType, int64
from pkport.ir import build
from pkport.ir.build import ONE, call, cast, compare, const
from pkport.ir.messages import Slot, fault
from pkport.ir.nodes import (
    Array,
    Assign,
    Block,
    Exit,
    Expr,
    Extent,
    If,
    Index,
    Kernel,
    Label,
    Load,
    Loop,
    Statement,
    Store,
    Var,
)
from pkport.strided import Data
from pkport.transforms.program.loop_nests import Axes, coalesce


def out_of_bounds(index: Any, axis: int, extent: Any) -> tuple[Any, ...]:
    return "index ", index, f" is out of bounds for axis {axis} with size ", extent


def _transfer(
    axes: Axes, moves: tuple[Axes, ...], scatters: bool, empty: Kernel, *parameters: Any
) -> Kernel:
    """The kernel for `dense[i] = table[indexes[i], i]`, or if it `scatters`, for the reverse."""
    table, dense, *indexes = parameters if scatters else (*parameters[1::-1], *parameters[2:])
    body: list[Statement] = []
    place: list[Expr] = []
    for k, (axis, parameter, loops) in enumerate(zip(axes, indexes, moves[2:], strict=True)):
        position = launching.read(parameter, loops, empty.indexes, body)
        message = fault(IndexError, *out_of_bounds(Slot(), axis, Slot()))
        place.append(index := Var(f"index{k}", int64))
        body.append(Index(index, position, Extent(table, k), message))
    place += (empty.indexes[loop] for loop in moves[0])
    if scatters:
        value = launching.read(dense, moves[1], empty.indexes, body)
        body.append(Store(table, tuple(place), cast(value, table.dtype)))
    else:
        value, at = Var("value", table.dtype), tuple(empty.indexes[loop] for loop in moves[1])
        body += Load(value, table, tuple(place)), Store(dense, at, value)
    return dataclasses.replace(empty, body=tuple(body))


@dataclasses.dataclass(frozen=True)
class Selection:
    """The elements of `table` that arrays of indexes pick, arranged in `shape`."""

    table: Data
    shape: tuple[int, ...]
    indexes: Mapping[int, Data]  # by the axis of `table`; each broadcasts to `shape`
    steps: tuple[int, ...]  # the stride in `table` of each axis of `shape`; 0 where indexes move
    axes: Axes  # the user's numbers for the indexed axes, for error messages

    def _run(self, dense: Data, *, scatters: bool) -> None:
        table, shape = self.table, self.shape
        rest = strided.restrided(table, shape, self.steps)
        nest = coalesce(shape, [range(len(shape))], [rest, dense], [*self.indexes.values()])
        rest, dense, *indexes = nest.operands
        extents = *(table.shape[axis] for axis in self.indexes), *rest.shape
        strides = *(table.strides[axis] for axis in self.indexes), *rest.strides
        pair = strided.restrided(table, extents, strides), dense
        name = "scatter" if scatters else "gather"
        work = launching.workunit(name, _transfer, self.axes, nest.moves, scatters)
        launching.run(work, nest.extents, [*pair[:: 1 if scatters else -1], *indexes])

    def gather(self, out: Data) -> None:
        self._run(out, scatters=False)

    def scatter(self, values: Data) -> None:
        """Store `values` in the elements. Indexes that repeat must come with equal values."""
        self._run(values, scatters=True)


def _precedes(a: Expr, b: Expr) -> Expr:
    """`a < b`, where NaN is greater than everything, as it is in a sort."""
    if a.dtype.kind != "f":
        return compare("less", a, b)
    is_before_nan = call("bitwise_and", compare("equal", a, a), compare("not_equal", b, b))
    return call("bitwise_or", compare("less", a, b), is_before_nan)


def _search(
    types: tuple[DType, ...],
    is_right: bool,
    moves: tuple[Axes, ...],
    empty: Kernel,
    out: Array,
    values: Parameter,
    table: Array,
) -> Kernel:
    low, high, middle = (Var(name, int64) for name in ("low", "high", "middle"))
    body: list[Statement] = [Assign(low, const(0)), Assign(high, Extent(table, 0))]
    value = cast(launching.read(values, moves[1], empty.indexes, body), types[1])
    entry, done = Var("entry", table.dtype), Label("found")
    candidate = cast(entry, types[0])
    is_beyond = (
        build.invert(_precedes(value, candidate)) if is_right else _precedes(candidate, value)
    )
    halve = (
        If(compare("greater_equal", low, high), (Exit(done),)),
        Assign(middle, call("shift_down", call("add", low, high), ONE)),
        Load(entry, table, (middle,)),
        Assign(high, build.select(is_beyond, high, middle)),
        Assign(low, build.select(is_beyond, call("add", middle, ONE), low)),
    )
    store = Store(out, tuple(empty.indexes[loop] for loop in moves[0]), low)
    return dataclasses.replace(empty, body=(*body, Block(done, (Loop(halve),)), store))


def search(out: Data, table: Data, values: Data, types: tuple[DType, ...], is_right: bool) -> None:
    """Where each of `values` belongs in `table`, when the two are compared as `types`."""
    nest = coalesce(out.shape, [strided.memory_order(out)], [out], [values])
    work = launching.workunit("searchsorted", _search, types, is_right, nest.moves)
    launching.run(work, nest.extents, [*nest.operands, table])
