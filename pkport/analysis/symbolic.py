"""Symbolic execution of a kernel's body, which gives its access summary.

It follows every assignment, so an index is the same form whichever variables and helpers it went
through. Where a branch joins, a variable becomes a choice; around a loop, an unknown.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pkport.analysis.accesses import (
    Access,
    Condition,
    Evaluation,
    LaunchValues,
    LoopScope,
    Summary,
    launch_constants,
)
from pkport.analysis.affine import (
    DATA,
    MUTABLE,
    ONE,
    SPAN,
    SYNCHRONISED,
    VARYING,
    ZERO,
    AffineForm,
    Algebra,
)
from pkport.analysis.effects import region_of, written_arrays
from pkport.analysis.variables import reachable, temporaries
from pkport.dtypes import DType, bool_, int64
from pkport.ir import build, walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Barrier,
    Block,
    Body,
    Call,
    Check,
    Combine,
    Const,
    Exit,
    Expr,
    Extent,
    For,
    If,
    Index,
    Kernel,
    Label,
    Level,
    Load,
    Loop,
    Statement,
    Storage,
    Store,
    Var,
)

_UNKNOWN = VARYING | DATA | MUTABLE
_STORES_LOOKED_PAST = 3


def summarise(
    kernel: Kernel,
    body: Body | None = None,
    *,
    launch: LaunchValues | None = None,
    knows_team_size: bool = True,
) -> Summary:
    """The accesses of `body`, or the kernel's. A `launch` puts numbers in place of symbols."""
    interpreter = _Interpreter(_empty_summary(kernel, launch, knows_team_size))
    return interpreter.run(kernel.body if body is None else body)


def resummarise(summary: Summary, body: Body) -> Summary:
    """The summary of the same kernel with another body. An unchanged body costs nothing."""
    kernel = summary.kernel
    return summary if body == kernel.body else summarise(dataclasses.replace(kernel, body=body))


def _empty_summary(kernel: Kernel, launch: LaunchValues | None, knows_team_size: bool) -> Summary:
    algebra, axes, team = Algebra(), range(len(kernel.indexes)), kernel.team
    for name in launch_constants(kernel):
        if team and name is team.size and not knows_team_size:
            # A team's size is not data, but what it decides is just as open.
            algebra.bind(name, algebra.leaf("size", int64, name, DATA if launch else 0))
        elif launch:
            algebra.bind(name, algebra.of(Const(launch.numbers[name], name.dtype)))
        else:
            algebra.of(name)
    for array in (parameter for parameter in kernel.parameters if isinstance(parameter, Array)):
        for axis, window in enumerate(array.windows):
            algebra.bind(Extent(array, axis), algebra.of(window.size))
    if launch:
        first = tuple(map(AffineForm.of_constant, launch.begin))
        last = tuple(AffineForm.of_constant(end - 1) for end in launch.end)
    else:
        first, last = (
            tuple(algebra.atom(end, int64, (), axis, SPAN) for axis in axes)
            for end in ("first", "last")
        )
    items = tuple(algebra.leaf("item", int64, axis, VARYING) for axis in axes)
    for axis in axes:
        algebra.bind(kernel.indexes[axis], items[axis])
        algebra.bind(kernel.spans[axis], last[axis].minus(first[axis]).plus(1))
    if team:
        rank = algebra.leaf("rank", int64, team, VARYING, (algebra.of(team.own_size),))
        algebra.bind(team.rank, rank)
    return Summary(kernel, algebra, items, first, last, launch)


def _follows(earlier: tuple[Condition, ...], current: tuple[Condition, ...]) -> bool:
    """Whether the `earlier` conditions must hold where the `current` ones do."""
    if not earlier:
        return True
    shared, last = len(earlier) - 1, earlier[-1]
    nearby = ((test.form, holds) for test, holds, _ in current[shared : shared + 4])
    outcome, is_same_path = (last.test.form, last.holds), earlier[:shared] == current[:shared]
    return is_same_path and outcome in reachable(nearby, _implied_outcomes)


def _implied_outcomes(outcome: tuple[AffineForm, bool]) -> list[tuple[AffineForm, bool]]:
    """The outcomes of a test's parts that follow from the outcome of the whole."""
    test, holds = outcome
    if test.atom and test.atom.op in ("invert", "and" if holds else "or"):
        return [(part, holds != (test.atom.op == "invert")) for part in test.atom.args]
    return []


def _resolve_select(value: Evaluation, test: Evaluation, holds: bool) -> Evaluation:
    """The arm that `value` takes if it selects on `test`, or else `value` itself."""
    if value.op == "select" and value.args[0].form == test.form:
        return value.args[1 if holds else 2]
    if value.op == "select" and value.args[0].op == "invert":
        if value.args[0].args[0].form == test.form:
            return value.args[2 if holds else 1]
    return value


def _split_off_choice(store: Access) -> None:
    """Treats `a[k] = new if test else a[k]` as a store of `new` where `test` holds."""
    assert store.value
    if (choice := store.value.before_narrowing()).op == "select":
        test, *arms = choice.args
        for holds, (new, kept) in (True, arms), (False, arms[::-1]):
            if kept.before_widening().form == store.old:
                store.choice, store.value = choice, new
                store.conditions += (Condition(test, holds),)
                return


class _Memory(NamedTuple):
    """The contents of an array: those of `before`, changed by a store to `element`."""

    number: int
    before: _Memory | None = None
    element: tuple[AffineForm, ...] = ()


@dataclass
class _State:
    """What is known at one point of the body."""

    variables: dict[Var, Evaluation]  # all except the temporaries
    memory: dict[Array | None, _Memory]  # under None, that of all parameters where they overlap
    conditions: tuple[Condition, ...] = ()
    is_synchronised: bool = False  # one of the conditions tests the result of an atomic

    def assume(self, *conditions: Condition) -> None:
        self.conditions += conditions
        self.is_synchronised |= any(test.form.depends & SYNCHRONISED for test, _, _ in conditions)

    def assuming(self, *conditions: Condition) -> _State:
        copy = dataclasses.replace(self, variables=dict(self.variables), memory=dict(self.memory))
        copy.assume(*conditions)
        return copy


class _Interpreter:
    def __init__(self, summary: Summary) -> None:
        self.summary, self.kernel, self.algebra = summary, summary.kernel, summary.algebra
        self.temporaries: dict[Var, Evaluation] = {}
        self.arrivals: defaultdict[Label, list[_State]] = defaultdict(list)
        self.loops: tuple[LoopScope, ...] = ()
        self.selected: list[tuple[Evaluation, bool]] = []  # the tests of the enclosing selects
        # For each test that a check has made, the conditions under which it was made.
        self.checked: dict[AffineForm, tuple[Condition, ...]] = {}
        self.order: dict[Var, int] = {}  # numbers the variables as they are first set
        self.loaded: dict[Load, tuple[AffineForm, ...]] = {}
        self.barriers = self.versions = 0
        self.may_hold_lock = False

    def run(self, body: Body) -> Summary:
        totals = self.kernel.totals
        self.local = temporaries(body, totals)
        self.changing = walk.assigned(body) - self.local
        self.written = dict.fromkeys(region_of(self.kernel, a) for a in written_arrays(body))
        self._forget(totals, (), start := _State({}, {}))
        self._body(body, start)
        return self.summary

    def _unknown(self, dtype: DType, flags: int = 0) -> Evaluation:
        return Evaluation(self.algebra.leaf("unknown", dtype, object(), _UNKNOWN | flags), dtype)

    def _evaluate(self, expr: Expr, statement: Statement, state: _State) -> Evaluation:
        if isinstance(expr, Call):
            if expr.op.name == "select":
                test = self._use(expr.args[0], statement, state)
                arms = zip(expr.args[1:], (True, False), strict=True)
                args = test, *(self._arm(arm, statement, state, test, holds) for arm, holds in arms)
            elif expr.op.name in ("and", "or"):
                test = self._use(expr.args[0], statement, state)
                args = test, self._arm(expr.args[1], statement, state, test, expr.op.name == "and")
            else:
                args = tuple(self._use(arg, statement, state) for arg in expr.args)
            forms = tuple(arg.form for arg in args)
            form = self.algebra.apply(expr.op.name, forms, expr.dtype, args[0].dtype)
            return Evaluation(form, expr.dtype, expr.op.name, args, statement, expr.args)
        if isinstance(expr, Var):
            if value := self.temporaries.get(expr) or state.variables.get(expr):
                for test, holds in self.selected:
                    value = _resolve_select(value, test, holds)
                return value
            if expr in self.changing:
                return self._unassigned(expr.dtype)
        return Evaluation(self.algebra.of(expr), expr.dtype)

    def _arm(
        self, arm: Expr, statement: Statement, state: _State, test: Evaluation, holds: bool
    ) -> Evaluation:
        """Evaluates `x` in `x if test else y` or `test and x`, given the outcome of `test`.

        Its loads stand in an earlier branch on the same test, and this sees through that branch's
        join.
        """
        self.selected.append((test, holds))
        value = self._use(arm, statement, state)
        self.selected.pop()
        return value

    def _unassigned(self, dtype: DType) -> Evaluation:
        return Evaluation(self.algebra.of(build.const(0, dtype)), dtype)

    def _use(self, expr: Expr, statement: Statement, state: _State) -> Evaluation:
        value = self._evaluate(expr, statement, state)
        value.use()
        return value

    def _set(self, var: Var, value: Evaluation, state: _State) -> None:
        if var in self.kernel.totals:
            value.use()
        self.order.setdefault(var, len(self.order))
        (self.temporaries if var in self.local else state.variables)[var] = value

    def _forget(
        self, variables: Iterable[Var], arrays: Iterable[Array | None], state: _State
    ) -> None:
        for var in variables:
            if lost := state.variables.get(var):
                lost.use()
            self.order.setdefault(var, len(self.order))
            state.variables[var] = self._unknown(var.dtype)
        for region in arrays:
            state.memory[region] = self._memory()

    def _memory(self, before: _Memory | None = None, index: tuple[AffineForm, ...] = ()) -> _Memory:
        self.versions += 1
        return _Memory(self.versions, before, index)

    def _body(self, body: Body, state: _State | None) -> _State | None:
        """Returns the state at the end of `body`, or None if that is never reached."""
        for statement in body:
            if state is None:
                break
            state = self._statement(statement, state)
        return state

    def _statement(self, statement: Statement, state: _State) -> _State | None:
        match statement:
            case Assign(target, value):
                self._set(target, self._evaluate(value, statement, state), state)
            case Index(target, value, extent):
                form, size = (self._use(e, statement, state).form for e in (value, extent))
                if statement.second_try:
                    form = self._unknown(int64).form
                elif statement.wraps and value.dtype.kind == "i":
                    form = self.algebra.index(form, size)
                self._note_check(statement, self.algebra.atom("within", bool_, (form, size)), state)
                self._set(target, Evaluation(form, int64), state)
            case Check(condition):
                self._note_check(statement, self._use(condition, statement, state).form, state)
            case Load() | Store() | Atomic():
                self._access(statement, state)
            case If():
                return self._branch(statement, state)
            case For() | Loop():
                return self._loop(statement, state)
            case Block():
                return self._block(statement, state)
            case Exit(label):
                self.arrivals[label].append(state)
                return None
            case Barrier(level) | Combine(level):
                self.barriers += level is Level.THREAD
                joined = statement.total.variables if isinstance(statement, Combine) else ()
                self._forget(joined, self.written, state)
            case _:
                for operand in walk.operands(statement):
                    self._use(operand, statement, state)
                if result := walk.target(statement):
                    self._set(result, self._unknown(result.dtype), state)
        return state

    def _note_check(self, statement: Check | Index, test: AffineForm, state: _State) -> None:
        if test in self.checked and _follows(self.checked[test], state.conditions):
            self.summary.rechecks.add(statement)
        elif statement.message:
            self.checked[test] = state.conditions

    def _access(self, statement: Load | Store | Atomic, state: _State) -> None:
        array, region = statement.array, region_of(self.kernel, statement.array)
        index = tuple(self._use(expr, statement, state).form for expr in statement.index)
        is_synchronised = self.may_hold_lock or state.is_synchronised
        access = Access(
            statement, index, state.conditions, self.loops, self.barriers, is_synchronised
        )
        if array.storage in (Storage.PARAMETER, Storage.SCRATCH):
            self.summary.accesses.append(access)
        if isinstance(statement, Store):
            access.value = self._use(statement.value, statement, state)
            access.old = self._element(array, index, state)
            load = access.value.statement
            if isinstance(load, Load) and load.array is array and load in self.loaded:
                if self._element(array, self.loaded[load], state) == access.value.form:
                    access.source = load
            _split_off_choice(access)
            before = state.memory.get(region, _Memory(0)) if region else None
            state.memory[region] = self._memory(before, index)
        elif isinstance(statement, Load) and not array.is_atomic:
            form = access.old = self._element(array, index, state)
            self.loaded[statement] = index
            self._set(statement.target, Evaluation(form, array.dtype, "load", (), statement), state)
        else:
            self._atomic(statement, state)

    def _atomic(self, statement: Load | Atomic, state: _State) -> None:
        if isinstance(statement, Atomic):
            for operand in statement.operands:
                self._use(operand, statement, state)
            self._forget((), [region_of(self.kernel, statement.array)], state)
            self.may_hold_lock |= "exchange" in statement.op.name
        if statement.target:
            self._set(statement.target, self._unknown(statement.array.dtype, SYNCHRONISED), state)
            self.may_hold_lock |= bool(self.loops) and isinstance(self.loops[-1].statement, Loop)

    def _element(self, array: Array, index: tuple[AffineForm, ...], state: _State) -> AffineForm:
        if (region := region_of(self.kernel, array)) not in self.written:
            return self.algebra.atom("load", array.dtype, index, array, DATA)
        memory = state.memory.get(region, _Memory(0))
        for _ in range(_STORES_LOOKED_PAST):
            pairs = zip(index, memory.element, strict=False)
            if not (memory.before and any(not (a.terms or b.terms) and a != b for a, b in pairs)):
                break
            memory = memory.before
        return self.algebra.leaf("load", array.dtype, (array, memory.number), _UNKNOWN, index)

    def _branch(self, branch: If, state: _State) -> _State | None:
        test = self._use(branch.condition, branch, state)
        if not test.form.terms:
            return self._body(branch.body if test.form.constant else branch.orelse, state)
        taken = self._body(branch.body, state.assuming(Condition(test, True, branch)))
        other = self._body(branch.orelse, state.assuming(Condition(test, False, branch)))
        if not (taken and other):
            return taken or other
        outer = len(state.conditions)
        if len(taken.conditions) + len(other.conditions) > 2 * outer + 2:  # an arm may exit
            paths = tuple(self._conjunction(arm.conditions[outer:]) for arm in (taken, other))
            either = self.algebra.apply("or", paths, bool_, bool_)
            state.assume(Condition(Evaluation(either, bool_), True))
        state.variables = dict(taken.variables)
        for var in self._differing_variables([taken, other]):
            a, b = (arm.variables.get(var) or self._unassigned(var.dtype) for arm in (taken, other))
            form = self.algebra.apply("select", (test.form, a.form, b.form), var.dtype, bool_)
            operands = (branch.condition,)
            state.variables[var] = Evaluation(
                form, var.dtype, "select", (test, a, b), branch, operands, True
            )
        self._join_memory(state, [taken, other])
        return state

    def _differing_variables(self, arrivals: list[_State]) -> list[Var]:
        first, *others = (arrival.variables.items() for arrival in arrivals)
        variables = {var for other in others for var, _ in first ^ other}
        return sorted(variables, key=self.order.__getitem__)

    def _conjunction(self, conditions: Iterable[Condition]) -> AffineForm:
        result = ONE
        for test, holds, _ in conditions:
            part = test.form if holds else self.algebra.apply("invert", (test.form,), bool_, bool_)
            result = self.algebra.apply("and", (result, part), bool_, bool_)
        return result

    def _join_memory(self, state: _State, arrivals: list[_State]) -> None:
        for region in dict.fromkeys(region for arrival in arrivals for region in arrival.memory):
            first, *others = (arrival.memory.get(region) for arrival in arrivals)
            is_same = all(other is first for other in others)
            state.memory[region] = first if first and is_same else self._memory()

    def _block(self, block: Block, state: _State) -> _State | None:
        end = self._body(block.body, state.assuming())
        arrivals = [*self.arrivals.pop(block.label, ()), *filter(None, [end])]
        if not arrivals:
            return None
        state.variables = dict(arrivals[0].variables)
        for var in self._differing_variables(arrivals):
            for value in filter(None, (arrival.variables.get(var) for arrival in arrivals)):
                value.use()
            state.variables[var] = self._unknown(var.dtype)
        self._join_memory(state, arrivals)
        if walk.exits((block,)):
            state.assume(Condition(self._unknown(bool_), True))
        return state

    def _loop(self, loop: For | Loop, state: _State) -> _State | None:
        bounds = [self._use(bound, loop, state).form for bound in walk.operands(loop)]
        scope = LoopScope(loop, self.algebra.leaf("counter", int64, loop, VARYING), *bounds)
        targets = map(walk.target, walk.statements([loop]))
        carried = [var for var in dict.fromkeys(targets) if var and var not in self.local]
        regions = dict.fromkeys(region_of(self.kernel, a) for a in written_arrays(loop.body))
        if walk.contains(loop.body, Barrier | Combine):
            regions = self.written
        initial = {var: self._evaluate(var, loop, state).form for var in carried}
        self._forget(carried, regions, state)
        heads = {var: state.variables[var] for var in carried}

        # Whether an iteration happens also depends on the exits that earlier ones did not take.
        may_stop = [Condition(self._unknown(bool_), True)] if walk.exits(loop.body) else []
        inside = state.assuming(*may_stop)
        if isinstance(loop, For):
            inside.assume(self._enter(loop, scope, inside))
        self.loops += (scope,)
        end = self._body(loop.body, inside)
        self.loops = self.loops[:-1]

        for var, head in heads.items() if end else ():
            assert end and head.form.atom
            end.variables[var].use()
            step = end.variables[var].form.minus(head.form)
            if var.dtype is int64 and not step.depends & VARYING:
                stepped = initial[var].plus(self.algebra.product(step, scope.counter))
                self.summary.inductions[head.form.atom] = stepped
        self._forget(carried, regions, state)
        state.assume(*may_stop)
        return state if isinstance(loop, For) else None

    def _enter(self, loop: For, scope: LoopScope, state: _State) -> Condition:
        """Sets the loop's target, and gives the condition that it is within the bounds."""
        algebra = self.algebra
        value = algebra.apply("add", (scope.start, algebra.product(scope.step, scope.counter)))
        self._set(loop.target, Evaluation(value, int64), state)
        rises = algebra.apply("greater", (scope.step, ZERO), bool_)
        ends = (algebra.apply(op, (value, scope.stop), bool_) for op in ("less", "greater"))
        is_inside = algebra.apply("select", (rises, *ends), bool_, bool_)
        return Condition(Evaluation(is_inside, bool_), True)
