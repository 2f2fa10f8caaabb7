"""Writes out the short loops that walk a list or a tuple, as over a lattice's directions.

With a constant for the counter, a list needs no memory and a tuple's item no chain of tests, so the
item can run in lanes. The passes keep their order, and so the results keep their bits.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

from pkport.analysis.cost import trip_count
from pkport.analysis.variables import temporaries
from pkport.dtypes import bool_
from pkport.ir import build, walk
from pkport.ir.nodes import (
    Assign,
    Block,
    Body,
    Call,
    Check,
    Const,
    Exit,
    Expr,
    For,
    If,
    Index,
    Label,
    Load,
    Loop,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.ir.primitives import COMPARISONS
from pkport.transforms.rename_variables import with_temporaries
from pkport.transforms.simplify import simplify, with_zeros

_MOST_PASSES = 32
_MOST_STATEMENTS = 2000  # in all copies together, before they are simplified
_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "bitwise_and": operator.and_,
    "shift_down": operator.rshift,
    "remainder": operator.mod,
    "floor_divide": operator.floordiv,
}


class _TooLongError(Exception):
    pass


def write_out_table_loops(body: Body, keep: Collection[Var]) -> Body:
    """`keep` names the variables that are read after `body`."""
    local = temporaries(body).difference(keep)
    return _written_out(body, _table_loops(body, local), local, keep, _MOST_STATEMENTS)


def write_out_short_loops(body: Body, keep: Collection[Var], most_statements: int) -> Body:
    """All of them, or none."""
    local = temporaries(body).difference(keep)
    loops = (each for each in walk.statements(body) if isinstance(each, For))
    short: set[Statement] = {each for each in loops if each.target in local and _is_short(each)}
    return _written_out(body, short, local, keep, most_statements)


def _written_out(
    body: Body, loops: set[Statement], local: set[Var], keep: Collection[Var], room: int
) -> Body:
    if not loops:
        return body
    try:
        written = tuple(_Writer(loops, local, room).body(body, is_copy=False))
    except _TooLongError:
        return body
    return with_temporaries(simplify(with_zeros(written, body, keep), keep), keep)


def _table_loops(body: Body, local: set[Var]) -> set[Statement]:
    """The short loops whose counters alone choose an element of a list, or an item of a tuple."""
    follows: dict[Expr, frozenset[Statement]] = {}  # the loops that fix a variable's value
    found: set[Statement] = set()

    def loops_of(expr: Expr) -> frozenset[Statement] | None:
        leaves = [each for each in walk.subexpressions(expr) if not isinstance(each, Call | Const)]
        known = [follows[each] for each in leaves if each in follows]
        return frozenset().union(*known) if len(known) == len(leaves) else None

    for each in walk.statements(body):
        match each:
            case For(target) if target in local and trip_count(each) <= _MOST_PASSES:
                follows[target] = frozenset([each])
            case Assign(target, value) | Index(target, value) if target in local:
                if (loops := loops_of(value)) is not None:
                    follows[target] = loops
            case Load(_, array, (index,)) | Store(array, (index,)) if array.storage is Storage.LIST:
                found.update(loops_of(index) or ())
            case If(Call(op) as condition) if op.name == "equal":
                found.update(loops_of(condition) or ())
    # A long loop inside would bear the time, and its copies would only slow the compiler.
    return {each for each in found if all(map(_is_short, walk.statements([each])))}


def _is_short(statement: Statement) -> bool:
    if isinstance(statement, For):
        return trip_count(statement) <= _MOST_PASSES
    return not isinstance(statement, Loop)


class _Writer:
    """Each copy has temporaries and labels of its own, and what is constant in it is folded."""

    def __init__(self, loops: set[Statement], local: set[Var], room: int) -> None:
        self.loops = loops
        self.local = local
        self.values: dict[Expr, Expr] = {}
        self.labels: dict[Label, Label] = {}
        self.room = room

    def body(self, body: Body, *, is_copy: bool) -> Iterator[Statement]:
        for each in body:
            yield from self._statement(walk.map_operands(each, self._folded), each, is_copy)

    def _statement(self, new: Statement, old: Statement, is_copy: bool) -> Iterator[Statement]:
        match new:
            case For(target, Const(int(start)), Const(int(stop)), Const(int(step))) if (
                old in self.loops
            ):
                for k in range(start, stop, step):
                    self._spend()
                    self.values[target] = build.const(k, target.dtype)
                    yield from self.body(new.body, is_copy=True)
                return
            case If(Const(value), inner, orelse):
                yield from self.body(inner if value else orelse, is_copy=is_copy)
                return
            case Check(Const(True)):
                return
            case Assign(target, Const() as constant) if target in self.local:
                self.values[target] = constant
                return
            case Index(target, Const(int(k)), Const(int(extent))) if (
                target in self.local and 0 <= k < extent
            ):
                self.values[target] = build.const(k, target.dtype)
                return
            case Block(label):
                self.labels[label] = Label(label.name)
                new = dataclasses.replace(new, label=self.labels[label])
            case Exit(label):
                new = dataclasses.replace(new, label=self.labels[label])
        if is_copy:
            self._spend()
            if (own := walk.target(new)) in self.local and own:
                self.values[own] = dataclasses.replace(own)
                new = dataclasses.replace(new, target=self.values[own])  # type: ignore[call-arg]
        yield walk.map_bodies(new, lambda inner: tuple(self.body(inner, is_copy=is_copy)))

    def _spend(self) -> None:
        self.room -= 1
        if self.room < 0:
            raise _TooLongError

    def _folded(self, expr: Expr) -> Expr:
        if not isinstance(expr, Call):
            return self.values.get(expr, expr)
        name, args = expr.op.name, [*map(self._folded, expr.args)]
        numbers = [each.value for each in args if isinstance(each, Const)]
        if name == "invert" and numbers and expr.dtype is bool_:
            return build.invert(args[0])
        if name in build.CHOICES and numbers:
            return build.CHOICES[name](*args)
        if len(numbers) == len(args) and all(each.dtype.is_integer for each in args):
            if name in COMPARISONS:
                return build.compare(name, *args)
            if name == "convert":
                return build.cast(args[0], expr.dtype)
            if name in _OF_INTEGERS and (numbers[-1] or name not in ("remainder", "floor_divide")):
                return build.const(_OF_INTEGERS[name](*numbers), expr.dtype)
        return build.call(name, *args, dtype=expr.dtype)
