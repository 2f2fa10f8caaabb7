"""Loop partitioning: specialises a body for the vectors that lie away from a grid's edges.

A wrapped, clamped or checked index counts up with the item almost everywhere, and a test of the
item's position has one answer for a long stretch of a row. The specialised body computes such
values for the stretch's first item, and assumes that they go on linearly. Its vectors then need no
gathers and no masks for them. A vector that breaks an assumption is run again by the scalar body.

    y[i] = u[(i - 1) % n]      ->      left = (FIRST - 1) % n
                                       assume at most n - left items
                                       y[i] = u[left + i - FIRST]

Once that body is vectorised, what all the vectors of a stretch share is hoisted out of it, with the
stretch's length. What depends on an inner loop or on data is still tested in each vector.

    each vector:                        once:         left = (FIRST - 1) % n; REACH = n - left
        left = (FIRST - 1) % n     ->   each vector:  load u[left + i - FIRST]
        assume(n - left)
        load u[left + i - FIRST]
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass

from pkport.analysis.affine import Strides
from pkport.analysis.cost import cost
from pkport.analysis.effects import loaded_arrays, written_arrays
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.vectorize.if_conversion import if_convert
from pkport.backends.cpu.vectorize.vectorize_items import VectorBody, calls_routines, is_too_long
from pkport.dtypes import bool_, int64, uint64
from pkport.ir import build, walk
from pkport.ir.build import call, cast, compare, const
from pkport.ir.nodes import (
    Assign,
    Assume,
    Atomic,
    Body,
    Call,
    Check,
    Const,
    Exit,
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
from pkport.transforms.rename_variables import rename_variables
from pkport.transforms.simplify import simplify
from pkport.transforms.unroll_fully import unroll_short_loops

_HEAVIEST = 6000  # additions
_MOST_UNROLLED = 600  # statements
_SHORTEST_PERIOD = 64  # of a literal; a shorter one would send most vectors to the scalar body
_DIVISIONS = "remainder", "floor_divide", "bitwise_and", "shift_down"
FIRST = Var("first_item", int64)  # the stretch's first item
REACH = Var("reach", uint64)  # the most items that the stretch may have
ENDLESS = const(2**64 - 1, uint64)


@dataclass(frozen=True)
class _Linear:
    """A value that is `first + k * step` for item `FIRST + k`, while k is below all `limits`."""

    first: Expr
    step: int = 0
    limits: tuple[Var, ...] = ()
    is_evident: bool = True  # whether the vectoriser would see that without this pass


def partition_loop(kernel: Kernel, body: Body, index: Var, *, for_tests: bool) -> Body | None:
    """The specialised body, or None if it saves no gathers (nor masks, with `for_tests`)."""
    if is_too_long(body) or not _is_light(body):
        return None
    body = unroll_short_loops(body, kernel.totals, _MOST_UNROLLED)
    tidy = rename_variables(if_convert(body, kernel.totals, _sets_integers), kernel.totals)
    partitioner = _Partitioner(kernel, tidy, index)
    changed = partitioner.body(tidy)
    if not (
        partitioner.saves_gathers
        or (for_tests and partitioner.saves_masks and not calls_routines(body))
    ):
        return None
    return simplify(changed, kernel.totals)


def _is_light(body: Body) -> bool:
    """Beside long loops or many math routines, gathers cost less than scalar edges would."""
    routines = sum(bool(expr.op.vector_routine) for expr in walk.all_calls(body))
    return cost(body) <= _HEAVIEST and routines <= len(walk.of_kind(body, Load))


def _sets_integers(branch: If) -> bool:
    targets = walk.assigned((branch,))
    return all(var.dtype in (int64, bool_) for var in targets) and cost((branch,)) < 8


class _Partitioner:
    def __init__(self, kernel: Kernel, body: Body, index: Var) -> None:
        self.index = index
        self.strides = Strides(index)
        self.divergence = divergence(body, [index, *kernel.totals], in_step=True)
        self.local = temporaries(body, kernel.totals)
        self.overlap = kernel.overlap
        self.loaded = loaded_arrays(body)
        self.linears: dict[Expr, _Linear | None] = {index: _Linear(FIRST, 1)}
        self.assumed: set[Var] = set()
        self.may_rerun = True
        self.saves_gathers = self.saves_masks = False
        self.output: list[Statement] = []

    def body(self, body: Body) -> Body:
        outer = self.output, self.assumed
        self.output, self.assumed = [], set(self.assumed)
        for statement in body:
            if isinstance(statement, For):  # its next iteration comes after all of this one
                self.may_rerun &= not any(map(self._is_unrepeatable, walk.statements([statement])))
            changed = self._statement(walk.map_operands(statement, self._remove_divisions))
            self.output.append(walk.map_bodies(changed, self.body))
            self.may_rerun &= not self._is_unrepeatable(statement)
        result = tuple(self.output)
        self.output, self.assumed = outer
        return result

    def _is_unrepeatable(self, statement: Statement) -> bool:
        """Whether running it a second time could change the result."""
        if isinstance(statement, Store):
            return self.overlap or statement.array in self.loaded
        return isinstance(statement, Atomic)

    def _statement(self, statement: Statement) -> Statement:
        match statement:
            case Assign(target, value) if (
                target in self.local and target in self.divergence.varying
            ):
                if linear := self._linear(value):
                    first = self._name(linear.first)
                    self.linears[target] = dataclasses.replace(linear, first=first)
            case Index(target, value, extent) if target in self.local and value.dtype is int64:
                linear = self._unit_linear(value) if self.divergence.varies(value) else None
                if linear and self.may_rerun and not self.divergence.varies(extent):
                    is_inside = compare("less", cast(linear.first, uint64), cast(extent, uint64))
                    items = _distance(linear.first, extent) if linear.step else ENDLESS
                    self._assume([*linear.limits, self._variable(_items_if(is_inside, items))])
                    self.saves_gathers = True
                    self.linears[target] = _Linear(self._name(linear.first), linear.step)
                    unchecked = self._expression(linear, value)
                    return Assign(target, unchecked, position=statement.position)
            case Load(index=index) | Store(index=index):
                simplified = tuple(map(self._linearize, index))
                # An element that all lanes would write is no concern of this transform.
                if isinstance(statement, Load) or any(
                    linear.step == 1 for linear in self._linears_of(index)
                ):
                    self.saves_gathers |= simplified != index
                    return dataclasses.replace(statement, index=simplified)
            case If(condition):
                test = self._linearize_test(condition)
                self.saves_masks |= test != condition
                return dataclasses.replace(statement, condition=test)
        return statement

    def _linears_of(self, exprs: Iterable[Expr]) -> list[_Linear]:
        return [linear for linear in map(self._linear, exprs) if linear]

    def _unit_linear(self, expr: Expr) -> _Linear | None:
        """`expr` as a value that is the same in all lanes or counts up by one, if it is."""
        linear = self._linear(expr)
        return linear if linear and linear.step in (0, 1) else None

    def _linearize(self, expr: Expr) -> Expr:
        linear = self._unit_linear(expr)
        return self._expression(linear, expr) if linear and self._assume(linear.limits) else expr

    def _expression(self, linear: _Linear, expr: Expr) -> Expr:
        """The value of `expr`, in a form whose stride the vectoriser can see."""
        if linear.is_evident:
            return expr
        if not linear.step:
            return linear.first
        return call("add", self.index, self._name(call("subtract", linear.first, FIRST)))

    def _linearize_test(self, test: Expr) -> Expr:
        if isinstance(test, Call) and test.op.name in ("and", "or") and not self._linear(test):
            return dataclasses.replace(test, args=tuple(map(self._linearize_test, test.args)))
        return self._linearize(test)

    def _remove_divisions(self, expr: Expr) -> Expr:
        """Linearises divisions wherever they are, since vectors divide lane by lane."""
        if not isinstance(expr, Call) or not self.divergence.varies(expr):
            return expr
        if expr.op.name in _DIVISIONS[:2] and (simplified := self._linearize(expr)) is not expr:
            self.saves_gathers = True
            return simplified
        return dataclasses.replace(expr, args=tuple(map(self._remove_divisions, expr.args)))

    def _assume(self, limits: Iterable[Var]) -> bool:
        missing = [limit for limit in dict.fromkeys(limits) if limit not in self.assumed]
        if missing and not self.may_rerun:
            return False
        self.assumed.update(missing)
        self.output += map(Assume, missing)
        return True

    def _variable(self, value: Expr) -> Var:
        self.output.append(Assign(var := Var("first", value.dtype), value))
        return var

    def _name(self, value: Expr) -> Expr:
        return value if isinstance(value, Const) or value is FIRST else self._variable(value)

    def _linear(self, expr: Expr) -> _Linear | None:
        if not self.divergence.varies(expr):
            return _Linear(expr)
        if not isinstance(expr, Call):
            return self.linears.get(expr)
        if expr.dtype not in (int64, bool_) or expr.size > 16:
            return None
        parts = self._linears_of(expr.args)
        if len(parts) < len(expr.args) or not (whole := self._of_call(expr, parts)):
            return None
        limits = *(limit for part in parts for limit in part.limits), *whole.limits
        is_evident = whole.is_evident and all(part.is_evident for part in parts)
        return _Linear(whole.first, whole.step, tuple(dict.fromkeys(limits)), is_evident)

    def _limited(self, first: Expr, step: int, *counts: Expr) -> _Linear:
        limits = (self._variable(count) for count in counts if count != ENDLESS)
        return _Linear(first, step, tuple(limits), is_evident=False)

    def _of_call(self, expr: Call, parts: list[_Linear]) -> _Linear | None:
        name, firsts = expr.op.name, [part.first for part in parts]
        steps = tuple(part.step for part in parts)
        plain = build.CHOICES.get(name, functools.partial(call, name, dtype=expr.dtype))(*firsts)
        match name, steps:
            case _ if not any(steps):
                return _Linear(plain)
            case _ if (step := self.strides.of_call(expr, steps)) is not None:
                return _Linear(plain, step)
            case "select", (0, 1, 1):
                return self._limited(plain, 1)
            case "select", (0, 1, 0):
                return self._limited(firsts[1], 1, _items_if(firsts[0]))
            case "select", (0, 0, 1):
                return self._limited(firsts[2], 1, _items_if(build.invert(firsts[0])))
            case _, (1, 0) if name in _DIVISIONS:
                return self._of_division(name, *firsts)
            case _, (1, 0) | (0, 1):
                return self._against_limit(name, firsts, steps.index(1))
        return None

    def _of_division(self, name: str, first: Expr, by: Expr) -> _Linear | None:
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
        counts = (
            _items_if(compare("less", rest, period), _distance(rest, period)),
            _until_overflow(first),
        )
        if name in ("remainder", "bitwise_and"):
            return self._limited(rest, 1, *counts)
        return self._limited(call(name, first, by), 0, *counts)

    def _against_limit(self, name: str, firsts: list[Expr], side: int) -> _Linear | None:
        """A comparison, minimum or maximum of a uniform limit and operand `side`, which rises."""
        first, limit = firsts[side], firsts[1 - side]
        until_limit, until_overflow = _distance(first, limit), _until_overflow(first)
        if name in ("equal", "not_equal"):
            return self._limited(const(name != "equal", bool_), 0, until_limit)
        if name in COMPARISONS:
            turns_at_limit = (name in ("less", "greater_equal")) != bool(side)
            turn = limit if turns_at_limit else call("add", limit, build.ONE)
            until_turn = build.select(compare("less", first, turn), _distance(first, turn), ENDLESS)
            return self._limited(compare(name, *firsts), 0, until_turn, until_overflow)
        if name in ("min", "minimum"):
            items = _distance(first, call("add", limit, build.ONE))
            return self._limited(first, 1, _items_if(compare("less_equal", first, limit), items))
        if name in ("max", "maximum"):
            is_above = compare("greater_equal", first, limit)
            return self._limited(first, 1, _items_if(is_above), until_overflow)
        return None


def _items_if(test: Expr, items: Expr = ENDLESS) -> Expr:
    return build.select(test, items, const(0, uint64))


def _distance(start: Expr, end: Expr) -> Expr:
    return cast(call("subtract", end, start), uint64)


def _until_overflow(first: Expr) -> Expr:
    return ENDLESS if first is FIRST else _distance(first, const(-(2**63)))


def hoist_partition_bounds(kernel: Kernel, wide: VectorBody, index: Var) -> tuple[Body, Body]:
    """Returns the code that starts a stretch, and the code that is left for each vector.

    In `wide`, each `Assume` counts its items from FIRST. In what is left, it counts from `index`.
    """
    local, written = temporaries(wide.body), written_arrays(wide.body)
    changing = walk.assigned(wide.body) | {index, *wide.totals}
    is_reached = True  # whether every vector gets this far, unless a hoisted statement stops it

    def can_move(statement: Statement, *, is_certain: bool) -> bool:
        target = walk.target(statement)
        if not changing.isdisjoint(walk.reads(statement)):
            return False
        if target and (target.wide or target not in local):
            return False
        if isinstance(statement, Load) and (kernel.overlap or statement.array in written):
            return False
        return isinstance(statement, Assign) or (
            is_certain and is_reached and isinstance(statement, Assume | Check | Index | Load)
        )

    def split(body: Body, *, is_certain: bool) -> tuple[Body, Body]:
        nonlocal is_reached
        moved: list[Statement] = []
        kept: list[Statement] = []
        for statement in body:
            if can_move(statement, is_certain=is_certain):
                changing.difference_update(walk.assigned((statement,)))
                moved.append(statement)
                if isinstance(statement, Assume):
                    moved.append(Assign(REACH, call("min", REACH, statement.items)))
                continue
            is_reached &= not isinstance(statement, Assume | Check | Exit | Index)
            if isinstance(statement, Assume):
                kept.append(
                    Assume(_items_left(statement.items, index), position=statement.position)
                )
            elif isinstance(statement, If) and changing.isdisjoint(walk.reads(statement)):
                taken, other = (
                    split(side, is_certain=is_certain) for side in walk.bodies(statement)
                )
                moved.append(dataclasses.replace(statement, body=taken[0], orelse=other[0]))
                kept.append(dataclasses.replace(statement, body=taken[1], orelse=other[1]))
            else:

                def rest_of(inner: Body) -> Body:
                    early, late = split(inner, is_certain=False)
                    moved.extend(early)
                    return late

                kept.append(walk.map_bodies(statement, rest_of))
        return tuple(moved), tuple(kept)

    start, rest = split(wide.body, is_certain=True)
    return (Assign(FIRST, index), Assign(REACH, ENDLESS), *start), rest


def _items_left(items: Expr, index: Var) -> Expr:
    done = cast(call("subtract", index, FIRST), uint64)
    return call("subtract", call("max", items, done), done)
