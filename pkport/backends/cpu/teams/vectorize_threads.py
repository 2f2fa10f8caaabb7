"""Runs a team's threads in SIMD lanes, where that gives what running them in turn would.

One test before the loop covers its affine indexes, and the distances between the elements that
neighbouring threads read and write. If it fails, the scalar loop runs every thread.

    for rank in range(h):              ->      rest = h & -8 if 2 * h <= n and not -8 < h < 0 else 0
        s[rank] += s[checked(rank + h)]        for rank in range(0, rest, 8):
                                                   s[rank:rank + 8] += s[rank + h:rank + h + 8]
                                               (the loop as it was, from `rest` on)
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping

from pkport.analysis.affine import Algebra, Strides
from pkport.analysis.aliasing import Aliasing
from pkport.analysis.effects import arrays
from pkport.backends.cpu.loops.interleave_sums import count_partial_sums, interleave_sums
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.vectorize.cost_model import lane_count, vectorizing_pays
from pkport.backends.cpu.vectorize.vectorize_items import NotVectorizableError, vectorize_items
from pkport.dtypes import bool_, int64, uint64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.build import ONE, call, cast, compare, const
from pkport.transforms.rename_variables import clone
from pkport.transforms.version_loops import Remainder

_Access = ir.Load | ir.Store | ir.Atomic
_LARGEST_FORMULA = 32  # operations
_MOST_TESTS = 32
_LONGEST_STRIDE = 2**31  # so that a team's last index cannot wrap around to its first


def vectorize_threads(
    scheduler: Scheduler,
    loop: ir.For,
    outcomes: Mapping[ir.Expr, ir.Expr],
    aliasing: Aliasing,
    local: set[ir.Var],
) -> ir.Body:
    """`loop` carries no variable from one thread to the next, but for the kernel's totals.

    Whenever it has several iterations, its tests have these `outcomes`.
    """
    kernel = scheduler.kernel
    is_nested = any(inner.level for inner in walk.of_kind(loop.body, ir.For))
    if scheduler.in_order or is_nested or not loop.suits_lanes:
        return (loop,)
    total = kernel.accumulator
    totals = [total] if total and walk.assigned(loop.body) & {*total.variables} else []
    try:
        long = dataclasses.replace(loop, body=_specialize(loop.body, outcomes))
        lanes, vector_totals, is_safe = _vectorize(scheduler, long, totals, aliasing, local)
    except NotVectorizableError:
        return interleave_sums(loop, totals, None)
    remainder = Remainder(loop.target, loop.start, loop.stop, ONE, loop.body, is_brief=True)
    if totals:
        return interleave_sums(remainder, totals, (lanes, vector_totals), is_safe)
    count, vector = ir.Var("vectors", int64), ir.Var("vector", int64)
    threads = call("subtract", call("max", loop.stop, loop.start), loop.start)
    whole = call("shift_down", threads, const(lanes.width.bit_length() - 1))

    def first_of(number: ir.Var) -> ir.Expr:
        return call("add", loop.start, call("multiply", number, const(lanes.width)))

    steps = ir.Assign(loop.target, first_of(vector)), lanes
    return (
        ir.Assign(count, build.select(is_safe, whole, const(0))),
        ir.For(vector, const(0), count, ONE, steps, is_brief=True),
        *clone((dataclasses.replace(remainder, start=first_of(count)),), {loop.target, *local}),
    )


def assuming(test: ir.Expr, outcomes: Mapping[ir.Expr, ir.Expr]) -> ir.Expr:
    """Simplifies a test, of whose variables some have known `outcomes`."""
    if not isinstance(test, ir.Call):
        return outcomes.get(test, test)
    fold = build.invert if test.op.name == "invert" else build.CHOICES.get(test.op.name)
    if fold and test.dtype is bool_:
        return fold(*(assuming(arg, outcomes) for arg in test.args))
    return test


def _specialize(body: ir.Body, outcomes: Mapping[ir.Expr, ir.Expr]) -> ir.Body:
    def change(branch: ir.If) -> Iterable[ir.Statement]:
        if isinstance(test := assuming(branch.condition, outcomes), ir.Const):
            return branch.body if test.value else branch.orelse
        return [dataclasses.replace(branch, condition=test)]

    return walk.rewrite_kind(body, ir.If, change)


def _vectorize(
    scheduler: Scheduler,
    loop: ir.For,
    totals: list[ir.Accumulator],
    aliasing: Aliasing,
    local: set[ir.Var],
) -> tuple[ir.Lanes, tuple[ir.Var, ...], ir.Expr]:
    """The vector body, its totals, and the test under which it may run."""
    if not scheduler.guarded:
        raise NotVectorizableError("its indexes are checked one by one")
    kernel, target, indexes = scheduler.kernel, scheduler.target, _AffineIndexes(loop, local)
    by_rank = {*arrays(loop.body, ir.Storage.LIST)} - {*arrays(kernel.body, ir.Storage.LIST)}
    variables = kernel.totals if totals else ()
    wide = vectorize_items(indexes.unchecked, loop.target, variables, shared=[*by_rank])
    width = lane_count(wide.body, target)
    if totals:
        width = min(width, count_partial_sums(totals))
    tests = [*dict.fromkeys([*indexes.tests, *indexes.distance_tests(aliasing, width, by_rank)])]
    if len(tests) > _MOST_TESTS or not vectorizing_pays(loop.body, wide.body, width, target):
        raise NotVectorizableError("they would be no faster")
    return ir.Lanes(wide.body, width), wide.totals, build.join_tests(build.both, tests)


class _AffineIndexes:
    """The loop's body without the checks that its `tests` make, and the forms of its indexes."""

    def __init__(self, loop: ir.For, local: set[ir.Var]) -> None:
        self.loop, self.local = loop, local
        self.changing = walk.assigned(loop.body)
        self.strides = Strides(loop.target, self.changing)
        self.values: dict[ir.Var, ir.Expr] = {}
        self.tests: list[ir.Expr] = []
        self.unchecked = self._body(loop.body, build.TRUE)

    def _is_invariant(self, expr: ir.Expr) -> bool:
        return walk.variables(expr).isdisjoint({self.loop.target, *self.changing})

    def _stride(self, expr: ir.Expr) -> int | None:
        stride = self.strides.of(expr)
        return stride if abs(stride or 0) < _LONGEST_STRIDE else None

    def _body(self, body: ir.Body, path: ir.Expr) -> ir.Body:
        return tuple(self._statement(statement, path) for statement in body)

    def _statement(self, statement: ir.Statement, path: ir.Expr) -> ir.Statement:
        """`path` is an invariant condition without which the statement is not reached."""
        match statement:
            case ir.If(test, taken, other) if self._is_invariant(test):
                taken = self._body(taken, build.both(path, test))
                other = self._body(other, build.both(path, build.invert(test)))
                return dataclasses.replace(statement, body=taken, orelse=other)
            case ir.Assign(var, given) | ir.Index(var, given) if var in self.local:
                value = walk.substitute(given, self.values)
                if given.dtype is not int64 or getattr(value, "size", 0) > _LARGEST_FORMULA:
                    return statement
                if isinstance(statement, ir.Index):
                    if self._stride(value) is None or not self._is_invariant(statement.extent):
                        return statement
                    self.tests.append(
                        build.either(build.invert(path), self._is_within(value, statement.extent))
                    )
                elif walk.variables(value) & (self.changing - self.local):
                    return statement
                self.values[var] = value
                return ir.Assign(var, given, position=statement.position)
        return walk.map_bodies(statement, lambda inner: self._body(inner, path))

    def _is_within(self, index: ir.Expr, extent: ir.Expr) -> ir.Expr:
        ends = self.loop.start, call("subtract", self.loop.stop, ONE)
        first, last = (cast(walk.substitute(index, {self.loop.target: e}), uint64) for e in ends)
        return compare("less", call("max", first, last), cast(extent, uint64))

    def distance_tests(
        self, aliasing: Aliasing, width: int, by_rank: set[ir.Array]
    ) -> Iterator[ir.Expr]:
        """In the `by_rank` lists, each thread keeps to its own elements."""
        loops = [s for s in walk.statements(self.unchecked) if isinstance(s, ir.For | ir.Loop)]
        repeated = set(walk.accesses(loops))
        shared = [access for access in walk.accesses(self.unchecked) if access.array not in by_rank]
        for a, b in itertools.combinations(shared, 2):
            # Of two stores either may be the last, and atomics have no order.
            if type(a) is not type(b) and aliasing.may_alias(a, b):
                yield from self._distance_test(a, b, width)
                if a in repeated and b in repeated:
                    yield from self._distance_test(b, a, width)

    def _distance_test(self, earlier: _Access, later: _Access, width: int) -> Iterator[ir.Expr]:
        """`later`, in one lane, must not touch what `earlier` does in a higher lane."""
        if earlier.array is not later.array:
            raise NotVectorizableError("its arrays overlap")
        algebra, tests = Algebra(), []
        for indexes in zip(earlier.index, later.index, strict=True):
            a, b = (walk.substitute(index, self.values) for index in indexes)
            stride = self._stride(a)
            if not stride or stride != self._stride(b):
                continue
            gap = algebra.of(b).minus(algebra.of(a))
            if not gap.terms:
                lanes, rest = divmod(gap.constant, stride)
                if rest or not 0 < lanes < width:
                    return
                continue
            a, b = (walk.substitute(x, {self.loop.target: const(0)}) for x in (a, b))
            ahead = call("subtract", b, a) if stride > 0 else call("subtract", a, b)
            least = const(abs(stride) * (width - 1), uint64)
            tests.append(
                compare("greater_equal", cast(call("subtract", ahead, ONE), uint64), least)
            )
        if not tests:
            raise NotVectorizableError("its threads may depend on each other")
        yield tests[0]
