"""Runs the loads of several iterations of an inner loop together, where checks stop the compiler.

A gather's check is made for the whole batch at once, before any iteration has had an effect. If an
index is negative or out of range, the loop as it was takes over, so only that one ever faults.

    for k in range(lo, hi):        ->      for each batch of range(lo, hi):
        s += x[checked(c[k])]                  j0, j1 = c[k], c[k + 1]
                                               if not (j0 < len(x) and j1 < len(x)): break
                                               x0, x1 = x[j0], x[j1]
                                               s += x0; s += x1
                                           for k in what is left: s += x[checked(c[k])]
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pkport.analysis.cost import cost, is_innermost_unit_loop, trip_count
from pkport.analysis.effects import region_of, synchronises, written_arrays
from pkport.analysis.variables import temporaries
from pkport.backends.gpu.hoist_loads import MOST_EARLY_LOADS, SHORT_BODY, is_plain, may_guard
from pkport.dtypes import int32, int64, uint32, uint64
from pkport.ir import build, walk
from pkport.ir.build import ONE, call, cast, compare, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Block,
    Body,
    Call,
    Exit,
    Expr,
    For,
    If,
    Index,
    Kernel,
    Label,
    Load,
    Statement,
    Var,
)
from pkport.transforms.rename_variables import renamed

Renaming = Mapping[Var, Var]


@dataclass(frozen=True)
class Phase:
    """Statements with no effects, and the tests that must hold before the next phase may run."""

    body: Body
    tests: tuple[Expr, ...]


@dataclass(frozen=True)
class SplitIteration:
    """A loop's body as the `phases` that can run ahead of earlier iterations, and the `rest`."""

    phases: tuple[Phase, ...]
    rest: Body

    @property
    def ahead(self) -> Body:
        return tuple(statement for phase in self.phases for statement in phase.body)

    def run_ahead(self, copies: Sequence[Renaming], require: Callable[[Expr], Body]) -> Body:
        """Each phase for all `copies`, and then what `require` makes of all their tests."""
        body: list[Statement] = []
        for phase in self.phases:
            body += (statement for copy in copies for statement in renamed(phase.body, copy))
            if tests := [walk.substitute(test, copy) for copy in copies for test in phase.tests]:
                body += require(build.join_tests(build.both, tests))
        return tuple(body)


def is_batchable(loop: For, local: Collection[Var]) -> bool:
    """Whether the loop is short, and runs all its iterations unless an index is out of range."""
    is_simple = is_innermost_unit_loop(loop) and not any(map(may_guard, loop.body))
    return is_simple and loop.target in local and cost(loop.body) <= SHORT_BODY


def split_iteration(
    body: Body,
    inputs: Iterable[Var],
    local: Collection[Var],
    is_unchanged: Callable[[Array], bool],
) -> SplitIteration:
    """Runs ahead whatever follows from the `inputs`, and from arrays that do not change."""
    phase_of = dict.fromkeys(inputs, 0)
    bodies: defaultdict[int, list[Statement]] = defaultdict(list)
    tests: defaultdict[int, list[Expr]] = defaultdict(list)
    conversions: dict[Expr, Expr] = {}
    rest, loads = [], 0
    for statement in body:
        target, reads = walk.target(statement), walk.reads(statement)
        if isinstance(statement, Load):
            can_move = is_plain(statement.array) and is_unchanged(statement.array)
            can_move &= loads < MOST_EARLY_LOADS
        else:
            can_move = isinstance(statement, Assign | Index)
        if not (can_move and target and target in local and reads <= phase_of.keys()):
            rest.append(statement)
            continue
        phase = max((phase_of[var] for var in reads), default=0)
        match statement:
            case Index(_, value, extent, message) if message:
                test, value = _speculate(conversions.get(value, value), extent)
                tests[phase].append(test)
                statement = Assign(target, cast(value, target.dtype), position=statement.position)
                phase += 1
            case Assign(_, Call(op) as value) if op.name == "convert":
                conversions[target] = value
        loads += isinstance(statement, Load)
        phase_of[target] = phase
        bodies[phase].append(statement)
    numbers = range(max(bodies, default=0) + 1)
    phases = (Phase(tuple(bodies[n]), tuple(dict.fromkeys(tests[n]))) for n in numbers)
    return SplitIteration(tuple(phases), tuple(rest))


def _speculate(index: Expr, extent: Expr) -> tuple[Expr, Expr]:
    """A test that an index is in range as it stands, and its value if so."""
    match index:
        case Call(op, (narrow,), dtype) if op.name == "convert" and dtype.itemsize == 8:
            if narrow.dtype.is_integer and narrow.dtype.itemsize <= 4:
                # One instruction, where 64 bits take three.
                limit = call("min", cast(extent, uint64), const(2**31, uint64))
                index = cast(narrow, uint32)
                return compare("less", index, cast(limit, uint32)), index
    return compare("less", cast(index, uint64), cast(extent, uint64)), index


def fresh_copies(variables: Collection[Var], count: int) -> list[Renaming]:
    return [{var: dataclasses.replace(var) for var in variables} for _ in range(count)]


def batch_iterations(kernel: Kernel, body: Body, count: int) -> Body:
    """`body` has its polls, so the length of an innermost loop fits in 32 bits."""
    local = temporaries(body, kernel.totals)

    def change(loop: For) -> Iterable[Statement]:
        checks = [check for check in loop.body if isinstance(check, Index) and check.message]
        if not (checks and is_batchable(loop, local) and trip_count(loop) >= count):
            return [loop]
        written = {region_of(kernel, array) for array in written_arrays(loop.body)}
        inputs = walk.all_reads(loop.body) - walk.assigned(loop.body)
        iteration = split_iteration(
            loop.body, inputs, local, lambda array: region_of(kernel, array) not in written
        )
        # A check before any load marks the copy that versioning keeps for rare cases.
        if not walk.contains(iteration.phases[0].body, Load) or (
            not loop.is_brief and _checks_before_loading(loop)
        ):
            return [loop]
        return _batched(loop, iteration, walk.assigned((loop,)) & local, count)

    return body if count == 1 or synchronises(body) else walk.rewrite_kind(body, For, change)


def _checks_before_loading(loop: For) -> bool:
    return isinstance(next(s for s in loop.body if isinstance(s, Index | Load)), Index)


def _batched(loop: For, iteration: SplitIteration, own: set[Var], count: int) -> Body:
    """Whole batches, and then a shorter one in which spare places repeat the last one's loads."""
    resume, left, done = Var("resume", int64), Var("left", int32), Label("batches_end")

    def require(test: Expr) -> Body:
        return (If(build.invert(test), (Exit(done),)),)

    def batch(offsets: Sequence[Expr]) -> tuple[Body, list[Body]]:
        copies = fresh_copies(own, len(offsets))
        counters = (
            Assign(copy[loop.target], call("add", resume, cast(offset, int64)))
            for copy, offset in zip(copies, offsets, strict=True)
        )
        ahead = *counters, *iteration.run_ahead(copies, require)
        return ahead, [renamed(iteration.rest, copy) for copy in copies]

    places = [const(place, int32) for place in range(count)]
    ahead, rests = batch(places)
    advance = Assign(resume, call("add", resume, const(count)))
    whole = *ahead, *(statement for rest in rests for statement in rest), advance

    last = call("subtract", left, places[1])
    ahead, rests = batch([places[0], *(call("min", place, last) for place in places[1:-1])])
    guarded = (If(compare("less", k, left), rest) for k, rest in zip(places, rests, strict=False))
    shorter = *ahead, *guarded, Assign(resume, loop.stop)

    length = cast(call("subtract", loop.stop, loop.start), uint32)
    size = const(count, uint32)
    batches = (
        For(Var("batch", uint32), const(0, uint32), call("floor_divide", length, size), ONE, whole),
        Assign(left, cast(call("remainder", length, size), int32)),
        If(compare("greater", left, places[0]), shorter),
    )
    return (
        Assign(resume, loop.start),
        Block(done, batches, position=loop.position),
        dataclasses.replace(loop, start=resume),
    )
