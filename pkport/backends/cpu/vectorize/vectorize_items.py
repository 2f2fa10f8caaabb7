"""Runs neighbouring items together, one in each SIMD lane.

A value that is the same for all of them stays a scalar, and so does one that counts up with the
index: the scalar is the first lane's. Where items take different branches, each branch runs under a
mask. Code under a mask runs only while some lane is on, unless it is harmless with none.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pkport.analysis.cost import cost
from pkport.analysis.strides import Strides
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import reached, temporaries
from pkport.backends.cpu.vectorize.if_conversion import without_branches
from pkport.dtypes import DType, bool_, int64, uint64
from pkport.ir import build, walk
from pkport.ir.build import call, compare, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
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
    Prefetch,
    Print,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.ir.walk import exits

Mask = Var | None  # None when every lane is on
_WORTH_A_BRANCH = 12  # additions
_ROWS_AHEAD = const(8)
_MOST_STATEMENTS = 1000
_MOST_SCATTERED = 48  # past either of these, lanes take seconds to compile
_DEEPEST_NESTING = 50  # what follows an early exit lies one level deeper than the exit


class NoLanesError(Exception):
    """Says why a body cannot run in lanes."""


@dataclass(frozen=True)
class WideBody:
    body: Body
    totals: tuple[Var, ...]  # the accumulator's variables, as vectors


def is_too_long(body: Body) -> bool:
    return sum(1 for _ in walk.statements(body)) > _MOST_STATEMENTS


def run_in_lanes(
    body: Body, index: Var, totals: Sequence[Var], *, shared: Sequence[Array] = ()
) -> WideBody:
    """The body for `index`, `index + 1` and so on at once. It suits any number of lanes.

    It may store into a list only if that is `shared` by the lanes.
    """
    if is_too_long(body):
        raise NoLanesError("the body is very long")
    for each in walk.statements(body):
        if isinstance(each, Print):
            raise NoLanesError("it prints")
        if isinstance(each, Atomic) and not each.is_own:
            raise NoLanesError("it uses an atomic")
        if (
            isinstance(each, Store)
            and each.array.storage is Storage.LIST
            and each.array not in shared
        ):
            raise NoLanesError("it indexes a list by a variable")
        if isinstance(each, Load | Store) and each.array.is_atomic:
            raise NoLanesError("it uses an atomic")
    if any(var.dtype.kind == "c" for var in totals):
        raise NoLanesError("it computes with complex numbers")
    found = divergence(body, [index, *totals], in_step=True)
    body = without_branches(
        body, totals, lambda each: found.varies(each.condition) and _is_small(each)
    )
    widener = _Widener(body, index, totals)
    return WideBody(widener.run(body, None), tuple(map(widener.twin, totals)))


def first_lanes_only(wide: Body, count: Expr, lane: DType) -> Body:
    """The lanes from `count` on are switched off for good, so what they hold never matters."""
    present, limit = Var("present", bool_, True), call("min", count, const(2**16))
    numbers = dataclasses.replace(call("count_from", const(0, lane)), wide=True)

    def narrowed(expr: Expr) -> Expr:
        if not isinstance(expr, Call):
            return expr
        args = tuple(map(narrowed, expr.args))
        if not expr.wide and args[-1].wide:
            args = *args[:-1], _within(present, args[-1])
        return dataclasses.replace(expr, args=args)

    def change(old: Statement) -> list[Statement]:
        each = walk.map_operands(old, narrowed)
        if not isinstance(each, Load | Store | Atomic) or each.array.storage is Storage.PACK:
            return [each]
        values = [each.target] if isinstance(each, Load) else walk.operands(each)
        if not any(value.wide for value in values):
            return [each]
        return [
            dataclasses.replace(each, mask=_within(present, each.mask) if each.mask else present)
        ]

    is_present = compare("less", numbers, _splat(build.cast(limit, lane)))
    return Assign(present, is_present), *walk.rewrite(wide, change)


def as_column(load: Load) -> tuple[int, tuple[Expr, ...]] | None:
    """If all lanes read neighbours along an axis with a stride: that, and the first index."""
    match [(axis, each) for axis, each in enumerate(load.index) if each.wide]:
        case [(axis, Call(op, (first,)))] if op.name == "count_from" and not load.mask:
            if axis != load.array.unit_axis:
                return axis, (*load.index[:axis], first, *load.index[axis + 1 :])
    return None


def _is_small(branch: If) -> bool:
    operands = (expr for each in walk.statements((branch,)) for expr in walk.operands(each))
    calls = (expr for expr in walk.subexpressions(*operands) if isinstance(expr, Call))
    return all(cost(side) < _WORTH_A_BRANCH for side in walk.bodies(branch)) and all(
        expr.args[0].dtype.kind in expr.op.vector_kinds for expr in calls
    )


def _splat(value: Expr) -> Expr:
    return dataclasses.replace(call("splat", value), wide=True)


def _any(mask: Expr, op: str = "any_lane") -> Expr:
    return dataclasses.replace(call(op, mask), wide=False)


def _within(mask: Mask, condition: Expr) -> Expr:
    return call("bitwise_and", mask, condition) if mask else condition


class _Widener:
    def __init__(self, body: Body, index: Var, totals: Sequence[Var]) -> None:
        seeds = [index, *totals]
        self.found = divergence(body, seeds, in_step=True)
        self.local = temporaries(body).difference(seeds)
        self.readers = count_readers(body) + Counter(seeds)
        self.strides = Strides(index, self.found.varying)
        self.twins: dict[Var, Var] = {}
        # For each statement under way: the blocks that it may leave, and the lanes that have.
        self.leaving: list[tuple[set[Label], Var]] = []
        self.unblended: set[Statement] = set()
        self.results: dict[Var, Var] = {}  # for a variable that runs on in lanes that have left
        self.output: list[Statement] = []
        self.depth = 0
        self.scattered = 0

    def twin(self, var: Var) -> Var:
        return self.twins.setdefault(var, Var(var.name, var.dtype, wide=True))

    def run(self, body: Body, mask: Mask, loop_end: Label | None = None) -> Body:
        """With `loop_end`, `mask` is a loop's own: it loses the lanes that leave the loop."""
        self.depth += 1
        if self.depth > _DEEPEST_NESTING:
            raise NoLanesError("its branches nest very deeply")
        outer, self.output = self.output, []
        for number, statement in enumerate(body):
            start, rest = len(self.output), body[number + 1 :]
            targets = exits((statement,)) & self.found.labels if rest or loop_end else set()
            gone = self._run_leaving(statement, targets, mask, body[:number])
            self.output[start:] = [
                each if each.position else dataclasses.replace(each, position=statement.position)
                for each in self.output[start:]
            ]
            if not gone:
                continue
            remaining = _within(mask, call("invert", gone))
            if loop_end and mask:
                self._narrow_loop(mask, remaining, loop_end)
            else:
                self._under(remaining, rest)
                break
        result, self.output = tuple(self.output), outer
        self.depth -= 1
        return result

    def _run_leaving(
        self, statement: Statement, targets: set[Label], mask: Mask, earlier: Body
    ) -> Var | None:
        """Returns the lanes that it sends to the `targets`. Some of those may be off already."""
        match statement:
            case If(condition, (Exit() as jump,), ()) if targets:
                gone = self._variable("leaving", self._wide(condition, mask))
                self._statement(jump, self._variable("mask", _within(mask, gone)), earlier)
                return gone
        if targets:
            self.leaving.append((targets, self._variable("leaving", _splat(build.FALSE))))
        self._statement(statement, mask, earlier)
        return self.leaving.pop()[1] if targets else None

    def _narrow_loop(self, active: Var, remaining: Expr, end: Label) -> None:
        self.output += Assign(active, remaining), If(call("invert", _any(active)), (Exit(end),))

    def _variable(self, name: str, value: Expr) -> Var:
        var = Var(name, value.dtype, value.wide)
        self.output.append(Assign(var, value))
        return var

    def _counts(self, expr: Expr) -> bool:
        """Whether each lane's value is one more than the last lane's."""
        return self.strides.of(expr) == 1

    def _wide(self, expr: Expr, mask: Mask) -> Expr:
        if expr.dtype.kind == "c":
            raise NoLanesError("it computes with complex numbers")
        if not self.found.varies(expr):
            return _splat(expr)
        if self._counts(expr):
            return dataclasses.replace(call("count_from", expr), wide=True)
        if isinstance(expr, Var):
            return self.twin(expr)
        assert isinstance(expr, Call)
        name, args = expr.op.name, [self._wide(arg, mask) for arg in expr.args]
        if name == "select" and not self.found.varies(expr.args[0]):
            args[0] = expr.args[0]
        elif mask and expr.op.vector_routine and expr.dtype.kind == "f":
            # What a switched-off lane holds could send the routine down its slow path.
            args = [
                call("select", mask, arg, _splat(const(1, arg.dtype)), dtype=arg.dtype)
                for arg in args
            ]
        return call(f"bitwise_{name}" if name in ("and", "or") else name, *args, dtype=expr.dtype)

    def _set(self, target: Var, value: Expr, mask: Mask) -> None:
        twin = self.twin(target)
        if mask and target not in self.local:
            value = call("select", mask, value, twin, dtype=value.dtype)
        self.output.append(Assign(twin, value))

    def _statement(self, statement: Statement, mask: Mask, earlier: Body) -> None:
        varies = self.found.varies(*walk.operands(statement))
        match statement:
            case Assign(target) | Index(target) | Load(target) if target not in self.found.varying:
                self.output.append(statement)
            case Assign(target, value) if target in self.local and self._counts(value):
                self.strides.follow(target, 1)
                self.output.append(statement)
            case Assign(target, value) if statement in self.unblended:
                self._set(target, self._wide(value, mask), None)
                if mask and (result := self.results.get(target)):
                    latest = build.select(mask, self.twin(target), result)
                    self.output.append(Assign(result, latest))
            case Assign(target, value):
                self._set(target, self._wide(value, mask), mask)
            case Index(target) | Load(target) if not varies:
                scalar = dataclasses.replace(target)
                self.output.append(dataclasses.replace(statement, target=scalar))
                self._set(target, self._wide(scalar, mask), mask)
            case Index():
                self._index(statement, mask)
            case Load(target):
                self._prefetch_rows(statement)
                loaded = (
                    self.twin(target)
                    if target in self.local
                    else Var(target.name, target.dtype, True)
                )
                self.output.append(
                    Load(loaded, statement.array, self._address(statement, mask), mask)
                )
                if target not in self.local:
                    self._set(target, loaded, mask)
            case Store(array, _, value) if varies:
                self.output.append(
                    Store(array, self._address(statement, mask), self._wide(value, mask), mask)
                )
            case Atomic(index=index, operands=operands):
                at = tuple(self._wide(k, mask) if self.found.varies(k) else k for k in index)
                given = tuple(self._wide(each, mask) for each in operands)
                self.output.append(
                    dataclasses.replace(statement, index=at, operands=given, mask=mask)
                )
            case Check() if varies:
                self._check(statement, mask)
            case If(condition, body, orelse) if varies:
                chosen = self._variable("chosen", self._wide(condition, mask))
                self._under(_within(mask, chosen), body)
                self._under(_within(mask, call("invert", chosen)), orelse)
            case For() | Loop() if varies or exits((statement,)) & self.found.labels:
                self._loop(statement, mask, earlier)
            case Exit(label) if label in self.found.labels:
                self.output += (
                    Assign(gone, call("bitwise_or", gone, mask or _splat(build.TRUE)))
                    for targets, gone in self.leaving
                    if label in targets
                )
            case _:
                self.output.append(walk.map_bodies(statement, lambda inner: self.run(inner, mask)))

    def _under(self, condition: Expr, body: Body) -> None:
        if body:
            mask = self._variable("mask", condition)
            masked = self.run(body, mask)
            is_free = (
                cost(body) < _WORTH_A_BRANCH
                and not any(map(_is_lane_by_lane, masked))
                and all(map(_is_harmless, masked))
            )
            only_checks = len(body) > 1 and all(isinstance(each, Check) for each in body)
            if only_checks or (isinstance(body[-1], Check) and body[-1].condition == build.FALSE):
                self.output.append(If(_any(mask, "rarely_any_lane"), masked))
            else:
                self.output += masked if is_free else [If(_any(mask), masked)]

    def _address(self, access: Load | Store, mask: Mask) -> tuple[Expr, ...]:
        if access.array.dtype.kind == "c":
            raise NoLanesError("it computes with complex numbers")
        index = access.index
        moving = [axis for axis, each in enumerate(index) if self.found.varies(each)]
        if moving == [access.array.unit_axis] and self._counts(index[moving[0]]):
            return index
        if not moving:
            raise NoLanesError("every item writes the same element")
        self.scattered += 1
        if self.scattered > _MOST_SCATTERED:
            raise NoLanesError("it has very many scattered accesses")
        return tuple(
            self._wide(each, mask) if axis in moving else each for axis, each in enumerate(index)
        )

    def _prefetch_rows(self, load: Load) -> None:
        """While each lane walks along its own row, sweep through the rows that come next."""
        if self.depth > 1 and load.array.rank == 2 and load.array.unit_axis == 1:
            row, column = load.index
            if self._counts(row) and not (isinstance(column, Const) or self.found.varies(column)):
                ahead = call("add", row, _ROWS_AHEAD), call("multiply", column, _ROWS_AHEAD)
                self.output.append(Prefetch(load.array, ahead, 0))

    def _index(self, statement: Index, mask: Mask) -> None:
        given = self._variable("given", self._wide(statement.value, mask))
        extent = self._wide(statement.extent, mask)
        index = self._variable("index", build.cast(given, int64))
        outside = _within(
            mask, compare("greater_equal", build.cast(index, uint64), build.cast(extent, uint64))
        )
        outer, self.output = self.output, []
        if statement.wraps and given.dtype.kind == "i":
            is_negative = compare("less", index, _splat(const(0)))
            self.output.append(
                Assign(index, build.select(is_negative, call("add", index, extent), index))
            )
        if statement.second_try:
            again = self._wide(statement.second_try, mask)
            self.output.append(Assign(index, build.select(outside, again, index)))
        if statement.message:
            check = Check(build.FALSE, statement.message, position=statement.position)
            shown = [self._wide(each, mask) for each in statement.shown]
            self._fault(outside, check, shown or [given, extent])
            self.output = [If(_any(outside, "rarely_any_lane"), tuple(self.output))]
        self.output = outer + self.output
        self._set(statement.target, index, mask)

    def _check(self, check: Check, mask: Mask) -> None:
        failed = _within(mask, call("invert", self._wide(check.condition, mask)))
        self._fault(failed, check, [self._wide(value, mask) for value in check.values])

    def _fault(self, condition: Expr, check: Check, values: Sequence[Expr]) -> None:
        failed = self._variable("failed", condition)
        firsts = tuple(
            dataclasses.replace(call("first_lane", value, failed), wide=False) for value in values
        )
        self.output.append(
            dataclasses.replace(check, condition=call("invert", _any(failed)), values=firsts)
        )

    def _loop(self, loop: For | Loop, mask: Mask, earlier: Body) -> None:
        # A lane that has left never looks again at a variable that lives only for this loop.
        readers = count_readers((loop,))
        own = {
            var
            for each in earlier
            if (var := walk.target(each)) and readers[var] == self.readers[var]
        }
        # One that decides who leaves would wait in each pass for the mask, which waits for it.
        # So a copy runs on in every lane, and only the result, which nothing waits for, is masked.
        carried = self.found.varying - self.local - own
        copied = [var for var in _deciding(loop) if var in carried]
        for var in copied:
            self.results[var] = self.twin(var)
            self.twins[var] = self._variable(var.name, self.twin(var))
        own.update(copied)
        self.unblended.update(each for each in loop.body if walk.target(each) in own)

        active, end = self._variable("active", mask or _splat(build.TRUE)), Label("all_left")
        if isinstance(loop, Loop) or not self.found.varies(*walk.operands(loop)):
            changed: Statement = dataclasses.replace(loop, body=self.run(loop.body, active, end))
        elif isinstance(loop.step, Const) and loop.step.value in (1, -1):
            stop = self._variable("stop", self._wide(loop.stop, mask))
            step: Expr = loop.step
            counter, start = loop.target, loop.start
            if self.found.varies(counter):
                counter, start, step = self.twin(counter), self._wide(start, mask), _splat(step)
            self.output.append(Assign(counter, start))
            outer, self.output = self.output, []
            goes_on = compare(
                "less" if loop.step.value == 1 else "greater", self._wide(loop.target, mask), stop
            )
            self._narrow_loop(active, _within(active, goes_on), end)
            self.output += self.run(loop.body, active, end)
            changed = Loop((*self.output, Assign(counter, call("add", counter, step))))
            self.output = outer
        else:
            raise NoLanesError("an inner loop's bounds differ between items, and its step is not 1")
        self.output.append(Block(end, (changed,)))
        self.twins.update((var, self.results.pop(var)) for var in copied)


def _deciding(loop: For | Loop) -> list[Var]:
    """The variables that its exits depend on, and that only plain steps of its own body set."""
    steps = [each for each in loop.body if isinstance(each, Assign)]
    others = tuple(each for each in loop.body if not isinstance(each, Assign))
    sources: defaultdict[Var, set[Var]] = defaultdict(set)
    for each in walk.statements(loop.body):
        if target := walk.target(each):
            sources[target] |= walk.reads(each)
    tests = (each.condition for each in others if isinstance(each, If) and exits((each,)))
    found = reached(walk.variables(*tests), sources.__getitem__) - walk.assigned(others)
    found.discard(walk.target(loop))
    return [*dict.fromkeys(each.target for each in steps if each.target in found)]


def count_readers(body: Body) -> Counter[Var]:
    return Counter(var for statement in walk.statements(body) for var in walk.reads(statement))


def _is_harmless(statement: Statement) -> bool:
    """Whether it may run with no lane switched on."""
    match statement:
        case Load(mask=mask) | Store(mask=mask) | Atomic(mask=mask):
            return mask is not None
        case Check(condition) | If(condition):
            return any(var.wide and var.dtype is bool_ for var in walk.variables(condition))
    return isinstance(statement, Assign | Prefetch)


def _is_lane_by_lane(statement: Statement) -> bool:
    calls = (
        expr for expr in walk.subexpressions(*walk.operands(statement)) if isinstance(expr, Call)
    )
    return any(expr.wide and expr.args[0].dtype.kind not in expr.op.vector_kinds for expr in calls)
