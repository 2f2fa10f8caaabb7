"""Specialises a body for vectors that lie away from a grid's edges.

A wrapped, clamped or checked index counts up with the item almost everywhere, and a test of the
item's place has one answer for a long stretch of a row. This body computes such values for the
first item of a stretch, and for how many items they go on so. Then lanes need no gathers and no
masks for them. A vector that reaches further starts again, item by item, in the scalar body.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass

from pkport.analysis.cost import cost
from pkport.analysis.strides import Strides
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.loops.partition_bounds import ENDLESS, FIRST
from pkport.backends.cpu.vectorize.if_conversion import without_branches
from pkport.backends.cpu.vectorize.vectorize_items import is_too_long
from pkport.dtypes import bool_, int64, uint64
from pkport.ir import build, walk
from pkport.ir.build import call, cast, compare, const
from pkport.ir.nodes import (
    Assign,
    Assume,
    Atomic,
    Body,
    Call,
    Const,
    Expr,
    For,
    If,
    Index,
    Kernel,
    Load,
    Statement,
    Store,
    Var,
)
from pkport.ir.primitives import COMPARISONS
from pkport.transforms.rename_variables import with_temporaries
from pkport.transforms.simplify import simplify
from pkport.transforms.unroll_fully import write_out_short_loops

_HEAVIEST = 6000  # additions
_MOST_WRITTEN_OUT = 600  # statements
_SHORTEST_PERIOD = 64  # of a literal; a shorter one would send most vectors to the scalar body
_DIVISIONS = "remainder", "floor_divide", "bitwise_and", "shift_down"


@dataclass(frozen=True)
class _Run:
    """Item `FIRST + k` has the value `first + k * step`, while k is below all the `needs`."""

    first: Expr
    step: int = 0
    needs: tuple[Var, ...] = ()
    is_evident: bool = True  # without this transform, too


def specialised(kernel: Kernel, body: Body, index: Var, *, for_tests: bool) -> Body | None:
    """None if it gains nothing. Without `for_tests`, a saving of masks alone counts as nothing."""
    if is_too_long(body) or not _is_light(body):
        return None
    body = write_out_short_loops(body, kernel.totals, _MOST_WRITTEN_OUT)
    tidy = with_temporaries(without_branches(body, kernel.totals, _sets_integers), kernel.totals)
    writer = _Writer(kernel, tidy, index)
    changed = writer.body(tidy)
    if not (writer.saves_gathers or (for_tests and writer.saves_masks)):
        return None
    return simplify(changed, kernel.totals)


def _is_light(body: Body) -> bool:
    """Beside long loops or math routines, gathers cost less than scalar edges would."""
    operands = (expr for each in walk.statements(body) for expr in walk.operands(each))
    calls = (expr for expr in walk.subexpressions(*operands) if isinstance(expr, Call))
    return cost(body) <= _HEAVIEST and not any(expr.op.vector_routine for expr in calls)


def _sets_integers(branch: If) -> bool:
    targets = walk.assigned((branch,))
    return all(var.dtype in (int64, bool_) for var in targets) and cost((branch,)) < 8


class _Writer:
    def __init__(self, kernel: Kernel, body: Body, index: Var) -> None:
        self.index = index
        self.strides = Strides(index)
        self.found = divergence(body, [index, *kernel.totals], in_step=True)
        self.local = temporaries(body).difference(kernel.totals)
        self.overlap = kernel.overlap
        self.loaded = {each.array for each in walk.statements(body) if isinstance(each, Load)}
        self.runs: dict[Expr, _Run | None] = {index: _Run(FIRST, 1)}
        self.assumed: set[Var] = set()
        self.may_start_again = True
        self.saves_gathers = self.saves_masks = False
        self.output: list[Statement] = []

    def body(self, body: Body) -> Body:
        outer = self.output, self.assumed
        self.output, self.assumed = [], set(self.assumed)
        for statement in body:
            if isinstance(statement, For) and any(map(self._lasts, walk.statements([statement]))):
                self.may_start_again = False
            changed = self._statement(walk.map_operands(statement, self._without_divisions))
            self.output.append(walk.map_bodies(changed, self.body))
            self.may_start_again &= not self._lasts(statement)
        result = tuple(self.output)
        self.output, self.assumed = outer
        return result

    def _lasts(self, statement: Statement) -> bool:
        """Whether running it a second time could change the result."""
        if isinstance(statement, Store):
            return self.overlap or statement.array in self.loaded
        return isinstance(statement, Atomic)

    def _statement(self, each: Statement) -> Statement:
        match each:
            case Assign(target, value) if target in self.local and target in self.found.varying:
                if run := self._run(value):
                    self.runs[target] = dataclasses.replace(run, first=self._named(run.first))
            case Index(target, value, extent) if target in self.local and value.dtype is int64:
                run = self._unit_run(value) if self.found.varies(value) else None
                if run and self.may_start_again and not self.found.varies(extent):
                    is_inside = compare("less", cast(run.first, uint64), cast(extent, uint64))
                    items = _distance(run.first, extent) if run.step else ENDLESS
                    self._assume([*run.needs, self._variable(_if(is_inside, items))])
                    self.saves_gathers = True
                    self.runs[target] = _Run(self._named(run.first), run.step)
                    return Assign(target, self._spread(run, value), position=each.position)
            case Load(index=index) | Store(index=index):
                settled = tuple(map(self._settled, index))
                # An element that all lanes would write is no concern of this transform.
                if isinstance(each, Load) or any(run.step == 1 for run in self._runs_of(index)):
                    self.saves_gathers |= settled != index
                    return dataclasses.replace(each, index=settled)
            case If(condition):
                settled_test = self._settled_test(condition)
                self.saves_masks |= settled_test != condition
                return dataclasses.replace(each, condition=settled_test)
        return each

    def _runs_of(self, exprs: Iterable[Expr]) -> list[_Run]:
        return [run for run in map(self._run, exprs) if run]

    def _unit_run(self, expr: Expr) -> _Run | None:
        """One that lanes can use as it is: the same for all of them, or counting up by one."""
        run = self._run(expr)
        return run if run and run.step in (0, 1) else None

    def _settled(self, expr: Expr) -> Expr:
        run = self._unit_run(expr)
        return self._spread(run, expr) if run and self._assume(run.needs) else expr

    def _spread(self, run: _Run, expr: Expr) -> Expr:
        """The value of `expr`, in a form that the lanes transform can see through."""
        if run.is_evident:
            return expr
        if not run.step:
            return run.first
        return call("add", self.index, self._named(call("subtract", run.first, FIRST)))

    def _settled_test(self, test: Expr) -> Expr:
        if isinstance(test, Call) and test.op.name in ("and", "or") and not self._run(test):
            return dataclasses.replace(test, args=tuple(map(self._settled_test, test.args)))
        return self._settled(test)

    def _without_divisions(self, expr: Expr) -> Expr:
        """Lanes divide one at a time, so this pays whatever the value is for."""
        if not isinstance(expr, Call) or not self.found.varies(expr):
            return expr
        if expr.op.name in _DIVISIONS[:2] and (settled := self._settled(expr)) is not expr:
            self.saves_gathers = True
            return settled
        return dataclasses.replace(expr, args=tuple(map(self._without_divisions, expr.args)))

    def _assume(self, needs: Iterable[Var]) -> bool:
        missing = [each for each in dict.fromkeys(needs) if each not in self.assumed]
        if missing and not self.may_start_again:
            return False
        self.assumed.update(missing)
        self.output += map(Assume, missing)
        return True

    def _variable(self, value: Expr) -> Var:
        self.output.append(Assign(var := Var("first", value.dtype), value))
        return var

    def _named(self, value: Expr) -> Expr:
        return value if isinstance(value, Const) or value is FIRST else self._variable(value)

    def _run(self, expr: Expr) -> _Run | None:
        if not self.found.varies(expr):
            return _Run(expr)
        if not isinstance(expr, Call):
            return self.runs.get(expr)
        if expr.dtype not in (int64, bool_) or expr.size > 16:
            return None
        parts = self._runs_of(expr.args)
        if len(parts) < len(expr.args) or not (found := self._of_call(expr, parts)):
            return None
        needs = *(need for part in parts for need in part.needs), *found.needs
        is_evident = found.is_evident and all(part.is_evident for part in parts)
        return _Run(found.first, found.step, tuple(dict.fromkeys(needs)), is_evident)

    def _provided(self, first: Expr, step: int, *counts: Expr) -> _Run:
        needs = (self._variable(each) for each in counts if each != ENDLESS)
        return _Run(first, step, tuple(needs), is_evident=False)

    def _of_call(self, expr: Call, parts: list[_Run]) -> _Run | None:
        name, firsts = expr.op.name, [part.first for part in parts]
        steps = tuple(part.step for part in parts)
        plain = build.CHOICES.get(name, functools.partial(call, name, dtype=expr.dtype))(*firsts)
        match name, steps:
            case _ if not any(steps):
                return _Run(plain)
            case _ if (step := self.strides.of_call(expr, steps)) is not None:
                return _Run(plain, step)
            case "select", (0, 1, 1):
                return self._provided(plain, 1)
            case "select", (0, 1, 0):
                return self._provided(firsts[1], 1, _if(firsts[0]))
            case "select", (0, 0, 1):
                return self._provided(firsts[2], 1, _if(build.invert(firsts[0])))
            case _, (1, 0) if name in _DIVISIONS:
                return self._of_division(name, *firsts)
            case _, (1, 0) | (0, 1):
                return self._against(name, firsts, steps.index(1))
        return None

    def _of_division(self, name: str, first: Expr, by: Expr) -> _Run | None:
        period = by
        if isinstance(by, Const) and isinstance(by.value, int):
            literals = {"bitwise_and": by.value + 1, "shift_down": 1 << min(abs(by.value), 63)}
            size = literals.get(name, by.value)
            if not _SHORTEST_PERIOD <= size < 2**62 or (name in literals and size.bit_count() > 1):
                return None
            period = const(size)
        elif name not in _DIVISIONS[:2]:
            return None
        rest = self._variable(call("remainder", first, period))
        counts = _if(compare("less", rest, period), _distance(rest, period)), _until_overflow(first)
        if name in ("remainder", "bitwise_and"):
            return self._provided(rest, 1, *counts)
        return self._provided(call(name, first, by), 0, *counts)

    def _against(self, name: str, firsts: list[Expr], side: int) -> _Run | None:
        """Of a value that counts up, which is on that `side`, and a limit that all lanes share."""
        first, limit = firsts[side], firsts[1 - side]
        until_limit, until_overflow = _distance(first, limit), _until_overflow(first)
        if name in ("equal", "not_equal"):
            return self._provided(const(name != "equal", bool_), 0, until_limit)
        if name in COMPARISONS:
            turns_at_limit = (name in ("less", "greater_equal")) != bool(side)
            turn = limit if turns_at_limit else call("add", limit, build.ONE)
            until_turn = build.select(compare("less", first, turn), _distance(first, turn), ENDLESS)
            return self._provided(compare(name, *firsts), 0, until_turn, until_overflow)
        if name in ("min", "minimum"):
            items = _distance(first, call("add", limit, build.ONE))
            return self._provided(first, 1, _if(compare("less_equal", first, limit), items))
        if name in ("max", "maximum"):
            is_above = compare("greater_equal", first, limit)
            return self._provided(first, 1, _if(is_above), until_overflow)
        return None


def _if(test: Expr, items: Expr = ENDLESS) -> Expr:
    return build.select(test, items, const(0, uint64))


def _distance(start: Expr, end: Expr) -> Expr:
    return cast(call("subtract", end, start), uint64)


def _until_overflow(first: Expr) -> Expr:
    return ENDLESS if first is FIRST else _distance(first, const(-(2**63)))
