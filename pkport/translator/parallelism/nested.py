"""Translates launches inside a team's workunit, and their ranges."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from pkport import _core
from pkport.dtypes import int64
from pkport.ir import build, hierarchy, reducers
from pkport.ir.build import call, const
from pkport.ir.nodes import (
    Accumulator,
    Assign,
    Body,
    Combine,
    Expr,
    For,
    Level,
    Pattern,
    Statement,
    Var,
)
from pkport.translator.frame import Frame
from pkport.translator.language import calls, expressions, inlining, statements
from pkport.translator.language.conversions import as_int64, convert_annotated, dtype_of, scalar
from pkport.translator.library import randoms
from pkport.translator.library.registry import translates
from pkport.translator.parallelism import reductions, teams
from pkport.translator.parallelism.accumulation import Accumulation, Guess
from pkport.translator.parallelism.reductions import ReductionRequest
from pkport.translator.source import local_names
from pkport.translator.source.decorators import options_of
from pkport.translator.values import (
    NONE,
    Closure,
    Literal,
    NestedRangeValue,
    Number,
    PythonObject,
    SingleValue,
    StructMethod,
    TeamValue,
    TupleValue,
    Value,
    describe,
    is_number,
)

_Function = PythonObject | Closure | StructMethod


def _count(frame: Frame, value: Value) -> Expr:
    """A nested range's bound. A float truncates, as it does in PyKokkos."""
    if dtype_of(bound := scalar(frame.out, value)).kind == "f":
        return frame.out.share(convert_annotated(frame.out, bound, int64))
    return frame.out.share(as_int64(frame.out, value, "a range's bound"))


def _require_team(frame: Frame, team: Value, name: str) -> None:
    if not isinstance(team, TeamValue):
        frame.out.wrong_type(
            f"{name} takes the team first, not {describe(team)}",
            "Launch with a TeamPolicy, and pass the workunit's first parameter.",
        )


def _range(
    level: Level, frame: Frame, team: Value, first: Value, end: Value | None = None, /
) -> Value:
    _require_team(frame, team, "a nested range")
    bounds = (Literal(0), first) if end is None else (first, end)
    start, stop = (_count(frame, bound) for bound in bounds)
    return NestedRangeValue(level, (Number(start), Number(stop)))


translates(hierarchy.TeamThreadRange)(functools.partial(_range, Level.THREAD))
translates(hierarchy.ThreadVectorRange)(functools.partial(_range, Level.VECTOR))


@translates(hierarchy.TeamThreadMDRange)
def _md_range(frame: Frame, team: Value, first: Value, /, *others: Value) -> Value:
    _require_team(frame, team, "a nested range")
    extents = (_count(frame, size) for size in (first, *others))
    bounds = (Number(bound) for extent in extents for bound in (const(0), extent))
    return NestedRangeValue(Level.THREAD, tuple(bounds))


def _single_target(kind: type, frame: Frame, team: Value, /) -> Value:
    _require_team(frame, team, kind.__name__)
    return SingleValue(kind is hierarchy.PerTeam)


translates(hierarchy.PerTeam)(functools.partial(_single_target, hierarchy.PerTeam))
translates(hierarchy.PerThread)(functools.partial(_single_target, hierarchy.PerThread))


def _is_first(frame: Frame) -> Expr:
    return build.compare("equal", teams.team_of(frame).own_rank, const(0))


@translates(hierarchy.single)
def _single(frame: Frame, who: Value, function: Value, /) -> Value:
    if not (isinstance(who, SingleValue) and isinstance(function, _Function)):
        frame.out.wrong_type(
            "single takes pk.PerTeam(team) or pk.PerThread(team), and a function",
            "Write pk.single(pk.PerTeam(team), f).",
        )
    if Level.VECTOR in frame.context.levels or (who.is_per_team and frame.context.levels):
        frame.out.refuse(*hierarchy.SINGLE_IN_LAUNCH)

    test = _is_first(frame) if who.is_per_team else build.TRUE
    expressions.branch(frame, test, lambda: calls.call(frame, function, (), {}))
    return NONE


def _reducer(kind: type, frame: Frame, /) -> Value:
    return PythonObject(kind, None, kind.__name__)


for _kind in vars(reducers).values():
    if reductions.is_reducer(_kind) and _kind is not reducers.Reducer:
        translates(_kind)(functools.partial(_reducer, _kind))


def _launch(
    pattern: Pattern, frame: Frame, /, *args: Value, initial_value: Value | None = None
) -> Value:
    out = frame.out
    if args and isinstance(args[0], Literal) and isinstance(args[0].value, str | None):
        args = args[1:]
    nested_range, function = (*args, None, None)[:2]
    if not (isinstance(nested_range, NestedRangeValue) and isinstance(function, _Function)):
        out.refuse(*hierarchy.BAD_NESTED_LAUNCH)
    if Level.VECTOR in frame.context.levels or nested_range.level in frame.context.levels:
        out.refuse(*hierarchy.BAD_NESTING)
    requests = []
    for extra in (*args[2:], *filter(None, [initial_value])):
        if isinstance(extra, PythonObject) and reductions.is_reducer(extra.value):
            requests.append(reductions.request_for(frame, extra))
        elif is_number(extra):
            requests.append(ReductionRequest(initial=extra))
        else:
            out.wrong_type(
                f"expected a reducer or an initial value, not {describe(extra)}",
                "A nested launch returns its result.",
            )
    if any(request.destination for request in requests) or (requests and pattern is Pattern.FOR):
        out.wrong_type(
            "this nested launch takes no such argument", "Use the value that it returns."
        )
    before, roll_back = frame.scope, out.checkpoint()

    def attempt(guesses: Iterator[Guess]) -> tuple[Value, Sequence[Accumulation]]:
        roll_back()
        frame.scope = dict(before)
        return _NestedLaunch(frame, pattern, nested_range, function, requests, guesses).run()

    return reductions.until_types_settle(attempt)


for _pattern in Pattern:
    _dispatch = getattr(_core, f"parallel_{_pattern.name.lower()}")
    translates(_dispatch)(functools.partial(_launch, _pattern))


class _NestedLaunch:
    """One attempt at translating a nested launch."""

    def __init__(
        self,
        frame: Frame,
        pattern: Pattern,
        nested_range: NestedRangeValue,
        function: Value,
        requests: Sequence[ReductionRequest],
        guesses: Iterator[Guess],
    ) -> None:
        self.frame, self.pattern, self.level = frame, pattern, nested_range.level
        function, self.receiver = calls.unbind(frame, function)
        if not isinstance(function, Closure) and not (
            isinstance(function, PythonObject) and options_of(function.value)
        ):
            frame.out.refuse(
                f"a nested launch cannot run {describe(function)}",
                "Pass an inner function, a lambda or a @pk.function.",
            )
        self.function = function
        self.team = teams.team_of(frame)
        bounds = [bound.expr for bound in nested_range.bounds]
        self.axes = list(zip(bounds[::2], bounds[1::2], strict=True))
        inner = inlining.open_frame(frame, self.function)
        self.names = [arg.arg for arg in local_names.parameters(inner.source.node)]
        self.receiver_name = self.names.pop(0) if self.receiver and self.names else ""
        totals = self.names[len(self.axes) : len(self.names) - (pattern is Pattern.SCAN)]
        if (
            len(self.names) < len(self.axes)
            or bool(totals) != (pattern is not Pattern.FOR)
            or len(requests) not in (0, len(totals))
        ):
            roles = "", ", then the accumulator", ", the accumulator and the final-pass flag"
            frame.out.wrong_type(
                f"this launch's function must take {len(self.axes)} index(es){roles[pattern]}",
                f"It takes ({', '.join(self.names)}).",
            )
        if inner.source.node.name == "<lambda>":
            inner.source = inner.source.with_result_in(local_names.target_for(totals))
        self.source, self.declared = inner.source, inlining.declared_types(inner)
        self.requests = requests or [ReductionRequest()] * len(totals)
        may_read = pattern is Pattern.SCAN
        self.accumulations = [
            reductions.begin(inner, name, self.declared.get(name), request, guesses, may_read)
            for name, request in zip(totals, self.requests, strict=True)
        ]

    def run(self) -> tuple[Value, Sequence[Accumulation]]:
        frame, out = self.frame, self.frame.out
        total = reductions.build_accumulator(frame, self.accumulations)
        # What must happen in order is left to one thread, which then tells the others.
        in_order = self.pattern is Pattern.SCAN or bool(total and total.keeps_order)
        is_shared = self.level is Level.THREAD and not self.team.is_solo
        is_active = _is_first(frame) if in_order and is_shared else build.TRUE
        if total:
            out.emit(*map(Assign, total.variables, total.identity))
            if in_order:
                expressions.branch(frame, is_active, self._start)
        frame.context.levels.append(self.level)
        try:
            with randoms.nested_streams(frame) as self.seed_stream:
                level = None if in_order else self.level
                expressions.branch(frame, is_active, lambda: self._loops(level, total, []))
        finally:
            frame.context.levels.pop()
        if total is None:
            return NONE, ()
        if is_shared:
            combined = dataclasses.replace(total, join=()) if in_order else total
            out.emit(Combine(Level.THREAD, combined))
        if not in_order and any(request.initial for request in self.requests):
            out.emit(*map(Assign, total.others, total.variables))
            out.emit(*map(Assign, total.variables, total.identity))
            self._start()
            out.emit(*total.join)
        results = tuple(accumulation.result(out) for accumulation in self.accumulations)
        return TupleValue(results) if len(results) > 1 else results[0], self.accumulations

    def _start(self) -> None:
        for accumulation, request in zip(self.accumulations, self.requests, strict=True):
            if request.initial:
                accumulation.set(self.frame.out, request.initial)

    def _loops(self, level: Level | None, total: Accumulator | None, indexes: list[Expr]) -> None:
        """Emit the loops over the axes that have no index yet."""
        frame, axes = self.frame, self.axes[len(indexes) :]
        if not axes:
            return self._item(indexes)
        start, stop = axes[0]
        counter, extents = Var(self.names[len(indexes)], int64), []
        if len(axes) > 1 and level and not self.team.is_solo:
            # Collapsing the axes into one loop gives every thread a share.
            extents = [frame.out.share(call("max", end, const(0))) for _, end in axes]
            stop = frame.out.share(functools.reduce(lambda a, b: call("multiply", a, b), extents))

        def inner() -> None:
            self._loops(level, total, [*indexes, *_unravel(frame, counter, extents)])

        def make_loop(body: Body) -> Statement:
            return For(counter, start, stop, const(1), body, level, total if level else None)

        with frame.out.at(frame.out.position):
            frame.scope = statements.loop_to_fixed_point(frame, [], inner, make_loop, [])

    def _item(self, indexes: Sequence[Expr]) -> None:
        inner = inlining.open_frame(self.frame, self.function)
        inner.source = self.source
        inner.accumulations = {total.name: total for total in self.accumulations}
        self.seed_stream(indexes)
        if self.receiver:
            inner.assign(self.receiver_name, self.receiver)
        for name, index in zip(self.names, indexes, strict=False):
            inlining.bind(inner, name, self.declared.get(name), Number(index, weak=True))
        if self.pattern is Pattern.SCAN:
            inlining.bind(inner, self.names[-1], None, Literal(True))
        if inlining.run_body(inner) != NONE:
            self.frame.out.refuse(
                "the function of a nested launch cannot return a value",
                "Update the accumulator, or store into a View.",
            )


def _unravel(frame: Frame, flat: Expr, extents: Sequence[Expr]) -> list[Expr]:
    indexes: list[Expr] = []
    for extent in extents[:0:-1]:
        indexes.insert(0, frame.out.share(call("remainder", flat, extent)))
        flat = frame.out.share(call("floor_divide", flat, extent))
    return [flat, *indexes]
