"""Fully unrolls the short loops that walk a list or a tuple, as over a lattice's directions.

With a constant for the counter, a list needs no memory and a tuple's item no chain of tests, so the
item can be vectorised. The iterations keep their order, and so the results keep their bits.

    for d in range(2): s += weights[d] * f[d, i]      ->      s += w0 * f[0, i]; s += w1 * f[1, i]

A loop's bounds may follow the counters of such loops around it, as in a triangular nest.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator

from pkport.analysis.affine import Algebra
from pkport.analysis.cost import Budget, OverBudgetError, trip_count
from pkport.analysis.variables import reachable, temporaries, users_of
from pkport.dtypes import bool_
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.primitives import COMPARISONS
from pkport.transforms.rename_variables import rename_variables
from pkport.transforms.simplify import simplify, zero_unassigned

_MOST_TRIPS = 32
_MOST_COORDINATES = 4
_MOST_STATEMENTS = 2000  # in all copies together, before they are simplified
_DIVISIONS = {"remainder", "floor_divide"}
_FOLDED = {"add", "subtract", "multiply", "negative", "bitwise_and", "shift_down", *_DIVISIONS}
_FOLDED |= {"min", "max", "shift_up", "left_shift", "right_shift", "bitwise_or", "bitwise_xor"}


def unroll_table_loops(body: ir.Body, keep: Collection[ir.Var]) -> ir.Body:
    local = temporaries(body, keep)
    loops = _table_loops(body, local)
    unrolled = _unroll(body, loops, local, keep, _MOST_STATEMENTS)
    rectangular = {loop for loop in loops if all(map(_is_short, walk.of_kind([loop], ir.For)))}
    if unrolled is body and rectangular != loops:
        return _unroll(body, rectangular, local, keep, _MOST_STATEMENTS)
    return unrolled


def unroll_short_loops(body: ir.Body, keep: Collection[ir.Var], most_statements: int) -> ir.Body:
    """Unrolls every short loop, or none if that would take more than `most_statements`."""
    local = temporaries(body, keep)
    loops = walk.of_kind(body, ir.For)
    short: set[ir.Statement] = {loop for loop in loops if loop.target in local and _is_short(loop)}
    return _unroll(body, short, local, keep, most_statements)


def _unroll(
    body: ir.Body, loops: set[ir.Statement], local: set[ir.Var], keep: Collection[ir.Var], room: int
) -> ir.Body:
    if not loops:
        return body
    try:
        unrolled = tuple(_Unroller(loops, local, room).body(body, is_copy=False))
    except OverBudgetError:
        return body
    return rename_variables(simplify(zero_unassigned(unrolled, body, keep), keep), keep)


def _table_loops(body: ir.Body, local: set[ir.Var]) -> set[ir.Statement]:
    """The short loops whose counters choose an element of a list, or an item of a tuple."""
    follows: dict[ir.Expr, frozenset[ir.Statement]] = {}  # the loops that fix a variable's value
    short: set[ir.Statement] = set()
    chosen: set[ir.Statement] = set()
    # A neighbour's few coordinates, as in `x[j, d]`, can then be loaded together.
    coordinates = {
        loop for loop in walk.of_kind(body, ir.For) if trip_count(loop) <= _MOST_COORDINATES
    }
    starts = (load.target for load in walk.of_kind(body, ir.Load))
    loaded = reachable(starts, users_of(body).__getitem__) if coordinates else set()

    def loops_of(*exprs: ir.Expr) -> frozenset[ir.Statement] | None:
        leaves = (x for x in walk.subexpressions(*exprs) if not isinstance(x, ir.Call | ir.Const))
        of_leaves = [follows.get(leaf) for leaf in leaves]
        return None if None in of_leaves else frozenset().union(*filter(None, of_leaves))

    for statement in walk.statements(body):
        match statement:
            case ir.For(target, start, stop, step) if target in local:
                outer = loops_of(start, stop, step)
                if outer or trip_count(statement) <= _MOST_TRIPS:
                    follows[target] = frozenset([statement, *(outer or ())])
                    short.update([] if statement.suits_lanes else [statement])
            case ir.Assign(target, value) | ir.Index(target, value) if target in local:
                if (loops := loops_of(value)) is not None:
                    follows[target] = loops
            case ir.Load(_, array, (index,)) | ir.Store(array, (index,)) if (
                array.storage is ir.Storage.LIST
            ):
                chosen.update(loops_of(index) or ())
            case ir.Load(_, _, (row, column)) if walk.variables(row) & loaded:
                chosen.update(loop for loop in loops_of(column) or () if loop in coordinates)
            case ir.If(ir.Call(op) as condition) if op.name == "equal":
                chosen.update(loops_of(condition) or ())

    # A long loop inside would take most of the time, and its copies would slow the compiler.
    def is_short_nest(loop: ir.Statement) -> bool:
        return short.issuperset(
            x for x in walk.statements([loop]) if isinstance(x, ir.For | ir.Loop)
        )

    return set(filter(is_short_nest, chosen))


def _is_short(loop: ir.For) -> bool:
    return trip_count(loop) <= _MOST_TRIPS and not loop.suits_lanes


class _Unroller:
    """Each copy has temporaries and labels of its own, and what is constant in it is folded."""

    def __init__(self, loops: set[ir.Statement], local: set[ir.Var], room: int) -> None:
        self.loops = loops
        self.local = local
        self.values: dict[ir.Expr, ir.Expr] = {}
        self.labels: dict[ir.Label, ir.Label] = {}
        self.room = Budget(room)

    def body(self, body: ir.Body, *, is_copy: bool) -> Iterator[ir.Statement]:
        for old in body:
            yield from self._statement(walk.map_operands(old, self._fold), old, is_copy)

    def _statement(
        self, new: ir.Statement, old: ir.Statement, is_copy: bool
    ) -> Iterator[ir.Statement]:
        match new:
            case ir.For(target, ir.Const(int(start)), ir.Const(int(stop)), ir.Const(int(step))) if (
                old in self.loops and _is_short(new)
            ):
                for k in range(start, stop, step):
                    self.room.spend()
                    self.values[target] = build.const(k, target.dtype)
                    yield from self.body(new.body, is_copy=True)
                return
            case ir.If(ir.Const(value), inner, orelse):
                yield from self.body(inner if value else orelse, is_copy=is_copy)
                return
            case ir.Check(ir.Const(True)):
                return
            case ir.Assign(target, ir.Const() as constant) if target in self.local:
                self.values[target] = constant
                return
            case ir.Index(target, ir.Const(int(k)), ir.Const(int(extent))) if (
                target in self.local and 0 <= k < extent
            ):
                self.values[target] = build.const(k, target.dtype)
                return
            case ir.Block(label):
                self.labels[label] = ir.Label(label.name)
                new = dataclasses.replace(new, label=self.labels[label])
            case ir.Exit(label):
                new = dataclasses.replace(new, label=self.labels[label])
        if is_copy:
            self.room.spend()
            if (var := walk.target(new)) and var in self.local:
                self.values[var] = fresh = dataclasses.replace(var)
                new = walk.with_target(new, fresh)
        yield walk.map_bodies(new, lambda inner: tuple(self.body(inner, is_copy=is_copy)))

    def _fold(self, expr: ir.Expr) -> ir.Expr:
        if not isinstance(expr, ir.Call):
            return self.values.get(expr, expr)
        name, args = expr.op.name, [*map(self._fold, expr.args)]
        numbers = [arg.value for arg in args if isinstance(arg, ir.Const)]
        if name == "invert" and numbers and expr.dtype is bool_:
            return build.invert(args[0])
        if name in build.CHOICES and numbers:
            return build.CHOICES[name](*args)
        if name in ("add", "subtract") and args[1] == build.const(0):
            return args[0]
        if len(numbers) == len(args) and all(arg.dtype.is_integer for arg in args):
            if name in COMPARISONS:
                return build.compare(name, *args)
            if name == "convert":
                return build.cast(args[0], expr.dtype)
            if name in _FOLDED and (numbers[-1] or name not in _DIVISIONS):
                return build.const(Algebra().of(build.call(name, *args)).constant, expr.dtype)
        return build.call(name, *args, dtype=expr.dtype)
