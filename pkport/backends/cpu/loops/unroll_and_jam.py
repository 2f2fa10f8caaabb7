"""Unroll-and-jam: several items, or several vectors of them, go through one copy of the loops.

Their chains of arithmetic then overlap, and what they have in common is loaded once. It works on
the vector body, where several vectors branch together, so even a `while` is jammed.

    for k in range(n):            ->      for k in range(n):
        s += a[i, k] * x[k]                   t = x[k]; s0 += a[i, k] * t; s1 += a[i + 1, k] * t
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from pkport.analysis.effects import written_arrays
from pkport.analysis.uniformity import ACROSS_LANES
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.vectorize.moves.lane_indexes import is_scattered
from pkport.backends.cpu.vectorize.vectorize_items import VectorBody
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.build import call, const


def _plus(value: ir.Expr, offset: int) -> ir.Expr:
    return call("add", value, const(offset, value.dtype)) if offset else value


def jam_vectors(wide: VectorBody, count: int, width: int) -> VectorBody:
    """The body for `count` vectors in a row. They branch together, as one vector's lanes do."""
    if count == 1:
        return wide

    @functools.cache
    def var_of_part(var: ir.Var, part: int) -> ir.Var:
        return dataclasses.replace(var)

    def piece(expr: ir.Expr, part: int) -> ir.Expr:
        if isinstance(expr, ir.Var) and expr.wide:
            return var_of_part(expr, part)
        if not isinstance(expr, ir.Call):
            return expr
        if expr.op.name == "count_from":
            return dataclasses.replace(expr, args=(_plus(expr.args[0], part * width),))
        if expr.op.name == "count_by":
            first, step = expr.args
            later = call("add", first, call("multiply", step, const(part * width)))
            return dataclasses.replace(expr, args=(later, step)) if part else expr
        if not expr.wide and expr.args[0].wide:
            return across_lanes(expr)
        return dataclasses.replace(expr, args=tuple(piece(arg, part) for arg in expr.args))

    def across_lanes(expr: ir.Call) -> ir.Expr:
        parts = [tuple(piece(arg, part) for arg in expr.args) for part in range(count)]
        if join := ACROSS_LANES.get(expr.op.name):
            return build.fold(join, (dataclasses.replace(expr, args=args) for args in parts))
        if expr.op.name != "first_lane":
            union = build.fold("bitwise_or", (args[0] for args in parts))
            return dataclasses.replace(expr, args=(union,))
        first: ir.Expr = dataclasses.replace(expr, args=parts[-1])
        for args in reversed(parts[:-1]):
            is_here = dataclasses.replace(call("any_lane", args[1]), wide=False)
            first = build.select(is_here, dataclasses.replace(expr, args=args), first)
        return first

    def copies(statement: ir.Statement) -> Iterator[ir.Statement]:
        target = walk.target(statement)
        is_wide = any(expr.wide for expr in walk.operands(statement)) or (target and target.wide)
        for part in range(count if is_wide else 1):
            copy = walk.map_operands(statement, functools.partial(piece, part=part))
            if target and target.wide:
                copy = walk.with_target(copy, var_of_part(target, part))
            if is_wide and isinstance(copy, ir.Load | ir.Store) and not is_scattered(copy):
                along = copy.array.unit_axis
                index = (_plus(k, part * width * (n == along)) for n, k in enumerate(copy.index))
                copy = dataclasses.replace(copy, index=tuple(index))
            yield copy

    totals = tuple(var_of_part(var, part) for part in range(count) for var in wide.totals)
    return VectorBody(walk.rewrite(wide.body, copies), totals)


def jam_items(body: ir.Body, index: ir.Var, count: int, *, overlap: bool) -> ir.Body:
    """The body for `index`, `index + 1` and so on. A branch or loop that differs is repeated."""
    return _Jammer(body, index, count, overlap).run(body) if count > 1 else body


class _Jammer:
    def __init__(self, body: ir.Body, index: ir.Var, count: int, overlap: bool) -> None:
        self.overlap = overlap
        self.written = written_arrays(body)
        self.local = temporaries(body)
        self.private: set[ir.Var] = {index}  # variables of which each item has a copy
        self.labels: set[ir.Label] = set()  # blocks that items leave one by one
        size = None
        while size != (size := (len(self.private), len(self.labels))):
            self._find_private(body)
        self.values: list[dict[ir.Var, ir.Expr]] = [
            {var: dataclasses.replace(var) for var in self.private} | {index: _plus(index, number)}
            for number in range(count)
        ]
        self.copies: dict[tuple[ir.Array | ir.Label, int], ir.Array | ir.Label] = {}

    def _is_repeated(self, statement: ir.Statement) -> bool:
        match statement:
            case ir.Store() | ir.Atomic() | ir.Print():
                return True
            case ir.Load(_, array) if self.overlap or array in self.written:
                return True
            case ir.Block(label):
                return label in self.labels
        return not self.private.isdisjoint({walk.target(statement), *walk.reads(statement)})

    def _find_private(self, body: ir.Body) -> None:
        for statement in body:
            if self._is_repeated(statement):
                self.private |= walk.assigned((statement,))
                self.labels |= walk.exits((statement,))
            else:
                for inner in walk.bodies(statement):
                    self._find_private(inner)

    def run(self, body: ir.Body) -> ir.Body:
        """Jams `body`. Each item takes a whole run of statements, which keeps few values live."""
        result: list[ir.Statement] = []
        waiting: list[ir.Statement] = []
        for statement in body:
            if self._is_repeated(statement):
                waiting.append(statement)
                continue
            may_go_first = (
                isinstance(statement, ir.Assign | ir.Load) and statement.target in self.local
            )
            # A load may be in range only because of an earlier check.
            if not may_go_first or walk.contains(waiting, ir.Check):
                result += self._repeat(tuple(waiting))
                waiting.clear()
            result.append(walk.map_bodies(statement, self.run))
        return (*result, *self._repeat(tuple(waiting)))

    def _repeat(self, body: ir.Body) -> Iterator[ir.Statement]:
        for number in range(len(self.values)):
            yield from walk.rewrite(body, functools.partial(self._rename, number=number))

    def _rename(self, statement: ir.Statement, number: int) -> Iterable[ir.Statement]:
        values = self.values[number]
        changes: dict[str, Any] = {}
        if target := walk.target(statement):
            changes["target"] = values[target]
        if isinstance(statement, ir.Block | ir.Exit):
            changes["label"] = self._copy_of(statement.label, number)
        if (
            isinstance(statement, ir.Load | ir.Store | ir.Atomic)
            and statement.array.storage is ir.Storage.LIST
        ):
            changes["array"] = self._copy_of(statement.array, number)
        statement = dataclasses.replace(statement, **changes)
        return [walk.substitute_operands(statement, values)]

    def _copy_of(self, original: ir.Array | ir.Label, number: int) -> ir.Array | ir.Label:
        return self.copies.setdefault((original, number), dataclasses.replace(original))
