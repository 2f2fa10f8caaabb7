"""Vectorises the independent part of a loop inside an item, and runs the rest in order.

That suits a walk along a list of neighbours, which sums or appends under a condition. The vectors
have no effects, so at any index out of range they give up, and the loop as it was takes over.

    for k in range(n):              ->      for each strip of range(n):
        d = x[i] - x[j[k]]                      for k in strip, 8 at a time:
        if d < reach:                               d = x[i] - x[j[k:k + 8]]
            total += 1 / d                          terms += compress(1 / d, d < reach)
                                                for term in terms: total += term
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from pkport.analysis.cost import cost, is_innermost_unit_loop, trip_count
from pkport.analysis.effects import synchronises, written_arrays
from pkport.analysis.privatization import private_variables
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import count_readers, reachable, temporaries, users_of
from pkport.backends.cpu.loops.eliminate_redundancy import promote_to_registers
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.cost_model import gathers_in, lane_count, statement_cost
from pkport.backends.cpu.vectorize.moves.gathers import (
    LoadSpilledPieces,
    LookUp,
    Stages,
    replace_gathers,
)
from pkport.backends.cpu.vectorize.moves.lane_indexes import is_contiguous_vector, is_scattered
from pkport.backends.cpu.vectorize.partial.count_trips import count_trips
from pkport.backends.cpu.vectorize.partial.defer_updates import defer_updates, deferring_nest
from pkport.backends.cpu.vectorize.partial.distribute_loops import (
    Distribution,
    HandOver,
    distribute_loop,
)
from pkport.backends.cpu.vectorize.partial.speculate import speculate
from pkport.backends.cpu.vectorize.vectorize_items import NotVectorizableError, vectorize_items
from pkport.dtypes import DType, int32, int64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.build import ONE, call, compare, const
from pkport.transforms.rename_variables import clone
from pkport.transforms.version_loops import PAGE, Remainder, without_affine_checks

_STRIP = 128  # iterations
_MOST_LANES = 16
_FEWEST_TRIPS = 4
_TYPICAL_TRIPS = 16  # a loop must gain at this length
_MOST_STATEMENTS = 400
_ROWS_AHEAD = 8
# In additions:
_START = 70  # for each run of the loop
_TERM = 2.5
_GATHERED = 3  # for an element
_MISPREDICTED = 20  # for a branch on a comparison of floats. Those on integers are often regular


@dataclass(frozen=True, eq=False, slots=True)
class StoreCompressed(ir.Store):
    """Stores the lanes that are on side by side. It may overwrite a whole vector's memory."""


@dataclass(frozen=True, eq=False, slots=True)
class OrderedLoop(ir.For):
    """A short loop that the C++ compiler would only slow down by vectorising it."""


def vectorize_partially(kernel: ir.Kernel, body: ir.Body, target: VectorTarget) -> ir.Body:
    """Returns `body` itself if no loop gains."""
    if not walk.contains(body, ir.For):
        return body
    counted = count_trips(body, kernel.totals) if walk.contains(body, ir.Exit) else body
    changes = dict(_vectorized_loops(kernel, counted, walk.of_kind(counted, ir.For), target))

    def visit(steps: ir.Body) -> ir.Body:
        return tuple(
            new for old in steps for new in changes.get(old) or [walk.map_bodies(old, visit)]
        )

    return visit(counted) if changes else body


def suits_inner_lanes(kernel: ir.Kernel, body: ir.Body, target: VectorTarget) -> bool:
    """Whether a loop gains that reads its length from memory, or filters a list by a cut-off.

    Lanes across such items would gather every operand, and wait for the longest loop.
    """
    body = count_trips(body, kernel.totals) if walk.contains(body, ir.Exit) else body
    if not (loops := [loop for loop in walk.of_kind(body, ir.For) if _is_candidate(loop)]):
        return False
    loaded = reachable(
        (load.target for load in walk.of_kind(body, ir.Load)), users_of(body).__getitem__
    )
    ragged = loaded & divergence(body, kernel.indexes).varying
    loops = [
        loop
        for loop in loops
        if ragged & walk.reads(loop)
        or (ragged & walk.all_reads(gathers_in(loop)) and _branches_on_floats(loop.body))
    ]
    return any(_vectorized_loops(kernel, body, loops, target))


def _is_candidate(loop: ir.For) -> bool:
    if not is_innermost_unit_loop(loop) or loop.is_brief or trip_count(loop) < _TYPICAL_TRIPS:
        return False
    others = ir.Block | ir.Exit | ir.Lanes | ir.Barrier | ir.Combine | ir.Observe | ir.Print
    return walk.length(loop.body) <= _MOST_STATEMENTS and not walk.contains(loop.body, others)


def _vectorized_loops(
    kernel: ir.Kernel, body: ir.Body, loops: list[ir.For], target: VectorTarget
) -> Iterator[tuple[ir.Statement, ir.Body]]:
    """For each of the `loops` that gains, it or a loop around it, and what replaces that."""
    in_lanes = set(walk.statements(walk.of_kind(body, ir.Lanes)))
    loops = [loop for loop in loops if _is_candidate(loop) and loop not in in_lanes]
    if kernel.overlap or target.vector_bytes < 32 or not loops:
        return
    local, readers = temporaries(body, kernel.totals), count_readers(body)
    readers.update(kernel.totals)
    shared = written_arrays(body) if synchronises(body) else set()
    for loop in (loop for loop in loops if loop.target in local):
        steps, tests, _ = without_affine_checks(loop, local)
        private = local | private_variables(loop, readers)
        targets = map(walk.target, walk.statements(loop.body))
        carried = [var for var in dict.fromkeys(targets) if var and var not in private]
        (copy,) = clone((dataclasses.replace(loop, body=steps),), private)
        assert isinstance(copy, ir.For)
        parts = distribute_loop(copy, carried, shared | written_arrays(loop.body))
        if not _defeats_compilers(copy, parts, carried):
            continue
        try:
            strips = _Strips(kernel, copy, parts, target)
        except NotVectorizableError:
            continue
        nest = parts.is_filtered and deferring_nest(body, loop, parts.ordered, carried, readers)
        if nest:
            deferred = strips.deferred(loop, tests)
            nested = defer_updates(nest, loop, deferred, strips.updates())
            yield nest.loop, (ir.Assign(strips.count, const(0)), *nested)
        else:
            yield loop, strips.immediate(loop, tests)


def _defeats_compilers(loop: ir.For, parts: Distribution, carried: list[ir.Var]) -> bool:
    """Whether the C++ compiler is sure to leave the loop scalar."""
    appends = parts.is_filtered and bool(carried) and walk.contains(loop.body, ir.Store)
    has_checks = walk.contains(loop.body, ir.Index | ir.Check)
    return has_checks or appends or any(var.dtype.kind == "f" for var in carried)


def _held_type(dtype: DType) -> DType:
    """The type in which a term is handed over."""
    if dtype.kind == "c" or dtype.is_half:
        raise NotVectorizableError(f"a term is a {dtype.name}")
    return dtype if dtype.itemsize >= 4 else int32


class _Strips:
    """Builds the strips of one distributed loop. Raises NotVectorizableError if they do not pay."""

    def __init__(
        self, kernel: ir.Kernel, loop: ir.For, parts: Distribution, target: VectorTarget
    ) -> None:
        self.kernel, self.parts, self.counter = kernel, parts, loop.target
        self.start, self.stop = ir.Var("start", int64), ir.Var("stop", int64)
        self.count, self.filled = ir.Var("count", int64), ir.Var("filled", int64)
        self.given_up = ir.Label("in_order")
        size = (1 + parts.is_filtered) * _STRIP + _MOST_LANES
        self.lists = {
            term: ir.Array("terms", _held_type(term.dtype), 1, 0, ir.Storage.LIST, size)
            for term in parts.terms or (loop.target,)
        }
        place = call("subtract", loop.target, self.start)
        saves = [
            ir.Store(to, (place,), build.cast(term, to.dtype)) for term, to in self.lists.items()
        ]
        steps = walk.rewrite_kind(parts.independent, HandOver, lambda _: saves)
        self.before, steps = speculate(steps, loop.target)
        is_present = ir.If(compare("less", place, call("subtract", self.stop, self.start)), steps)
        wide = vectorize_items((is_present,), loop.target, (), shared=[*self.lists.values()]).body
        match wide:
            case (*masks, ir.If(ir.Call(op), inner)) if op.name == "any_lane" and len(masks) == 2:
                wide = *masks, *inner  # some lane is always present
        self.width = lane_count(wide, target)
        wide = walk.rewrite_kind(wide, ir.Load, _with_prefetch)
        self.stages = replace_gathers(kernel, wide, self.width, loop.target, place, _STRIP)
        gain = _gain(parts, steps, self.stages, self.width, target)
        work = cost(parts.independent) + cost(parts.ordered) / (4 if parts.is_filtered else 1)
        if gain < max(_START / _TYPICAL_TRIPS, work / 5):
            raise NotVectorizableError("they would be no faster")
        self.fewest_trips = max(math.ceil(_START / gain), _FEWEST_TRIPS)

    def immediate(self, loop: ir.For, tests: list[ir.Expr]) -> ir.Body:
        """Runs the ordered part after each strip."""
        strip = ir.Assign(self.count, const(0)), *self._vectors(), *self.updates()
        return *self._loop(loop, tests, strip), self._remainder(loop)

    def deferred(self, loop: ir.For, tests: list[ir.Expr]) -> ir.Body:
        """Runs the ordered part only when the lists are nearly full, or the remainder needs it."""

        def flush() -> ir.Body:
            return *self.updates(), ir.Assign(self.count, const(0))

        is_full = call("rarely", compare("greater", self.count, const(_STRIP)))
        strips = self._loop(loop, tests, (ir.If(is_full, flush()), *self._vectors()))
        return *strips, ir.If(
            compare("less", self.start, loop.stop), (*flush(), self._remainder(loop))
        )

    def updates(self) -> ir.Body:
        """A new copy of the ordered part, as a loop over the terms."""
        place = ir.Var("place", int64)
        loads = {
            term: ir.Load(ir.Var("term", to.dtype), to, (place,)) for term, to in self.lists.items()
        }
        terms = {term: build.cast(load.target, term.dtype) for term, load in loads.items()}
        steps = *loads.values(), *walk.substitute_all(self.parts.ordered, terms)
        loop = OrderedLoop(place, const(0), self.count, ONE, steps, is_brief=True)
        private = walk.assigned(steps).difference(self.parts.carried)
        return promote_to_registers(self.kernel, clone((loop,), private))

    def _remainder(self, loop: ir.For) -> ir.For:
        return Remainder(loop.target, self.start, loop.stop, ONE, loop.body, position=loop.position)

    def _loop(self, loop: ir.For, tests: list[ir.Expr], strip: ir.Body) -> ir.Body:
        start, stop = self.start, self.stop
        left = call("subtract", loop.stop, start)
        strip = (
            ir.Assign(stop, call("add", start, call("min", left, const(_STRIP)))),
            *strip,
            ir.Poll(call("subtract", stop, start)),
            ir.Assign(start, stop),
            ir.If(compare("equal", start, loop.stop), (ir.Exit(self.given_up),)),
        )
        is_long = compare("greater_equal", left, const(self.fewest_trips))
        pays = build.join_tests(
            build.both, [is_long, compare("less", start, loop.stop), *dict.fromkeys(tests)]
        )
        strips = *walk.rewrite_kind(self.before, ir.Check, self._give_up), ir.Loop(strip)
        return ir.Assign(start, loop.start, position=loop.position), ir.Block(
            self.given_up, (ir.If(pays, strips),)
        )

    def _vectors(self) -> ir.Body:
        """Adds one strip's terms to the lists."""
        number, width = ir.Var("vector", int64), self.width
        length = call("subtract", self.stop, self.start)
        vectors = call(
            "shift_down", call("add", length, const(width - 1)), const(width.bit_length() - 1)
        )
        first = ir.Assign(
            self.counter, call("add", self.start, call("multiply", number, const(width)))
        )
        steps = self.stages.tables
        for stage in filter(None, (self.stages.offsets, self.stages.rest)):
            stage = walk.rewrite_kind(
                walk.rewrite_kind(stage, ir.Store, self._save), ir.Check, self._give_up
            )
            loop = ir.For(number, const(0), vectors, ONE, (first, *stage), is_brief=True)
            steps += clone((loop,), walk.assigned((loop,)) - {self.filled})
        return (
            ir.Assign(self.filled, self.count if self.parts.is_filtered else length),
            ir.Lanes(steps, width),
            ir.Assign(self.count, self.filled),
        )

    def _give_up(self, check: ir.Check) -> ir.Body:
        failed = call("rarely", build.invert(check.condition))
        return (ir.If(failed, (ir.Exit(self.given_up),), position=check.position),)

    def _save(self, store: ir.Store) -> Iterator[ir.Statement]:
        lists = [*self.lists.values()]
        if store.array not in lists or not (self.parts.is_filtered and store.mask):
            yield dataclasses.replace(store, mask=None)
            return
        yield StoreCompressed(store.array, (self.filled,), store.value, store.mask)
        if store.array is lists[-1]:
            kept = dataclasses.replace(call("count_lanes", store.mask, dtype=int64), wide=False)
            yield ir.Assign(self.filled, call("add", self.filled, kept))


def _gain(
    parts: Distribution, scalar: ir.Body, stages: Stages, width: int, target: VectorTarget
) -> float:
    """The additions that vectors save in one iteration."""
    saved = sum(expr.op.cost for expr in walk.all_calls(scalar) if expr.op.name != "convert")
    saved += len(walk.of_kind(scalar, ir.Load)) - len(parts.terms) * _TERM
    saved += _MISPREDICTED * (parts.loses_branches and _branches_on_floats(scalar))
    for step in walk.statements(stages.rest):
        if isinstance(step, LoadSpilledPieces):
            saved -= 1
        elif isinstance(step, ir.Load) and is_scattered(step):
            saved -= (
                1
                if isinstance(step, LookUp) and not step.spilled and step.array.rank > 1
                else _GATHERED
            )
        elif isinstance(step, ir.Assign):
            saved -= statement_cost(step, width, target) / width
    return saved


def _branches_on_floats(body: ir.Body) -> bool:
    tests = {
        step.target: step.value
        for step in walk.of_kind(body, ir.Assign)
        if step.target.dtype.kind == "b"
    }
    conditions = (walk.substitute(branch.condition, tests) for branch in walk.of_kind(body, ir.If))
    return any(
        isinstance(expr, ir.Call)
        and expr.op.name.startswith(("less", "greater"))
        and expr.args[0].dtype.kind == "f"
        for expr in walk.subexpressions(*conditions)
    )


def _with_prefetch(load: ir.Load) -> ir.Body:
    """Fetches what a later item will read. Mispredicted row ends keep the processor from that."""
    if not is_contiguous_vector(load) or load.array.storage is not ir.Storage.PARAMETER:
        return (load,)
    if load.array.rank != 2 or load.array.unit_axis != 1:
        return ir.Prefetch(load.array, load.index, PAGE), load
    row, column = load.index
    ahead = call("add", row, const(_ROWS_AHEAD, row.dtype))
    return ir.Prefetch(load.array, (ahead, column), 0), load
