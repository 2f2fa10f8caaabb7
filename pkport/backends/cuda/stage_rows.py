"""Coalesces the loads of ragged rows, such as a sparse matrix's, through shared memory.

Where the rows of a warp's items lie end to end, its lanes load and gather for neighbouring
elements, of whichever row. Each lane then takes its own row's terms in order, so no bit changes.

    for k in range(lo, hi):        ->      for each chunk of the warp's rows:
        s += a[k] * x[c[k]]                    for k in lane's share: terms[k] = a[k] * x[c[k]]
                                               for k in chunk and in range(lo, hi): s += terms[k]
                                           for k in what is left: s += a[k] * x[c[k]]

The last loop takes over if rows are scattered, very short or long, or if an index needs its check.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pkport.analysis.accesses import Access, Summary
from pkport.analysis.affine import unwrapped
from pkport.analysis.effects import may_fault, region_of, synchronises, written_arrays
from pkport.analysis.symbolic import summarise
from pkport.analysis.variables import temporaries
from pkport.backends.gpu.batch_iterations import (
    Phase,
    SplitIteration,
    fresh_copies,
    is_batchable,
    split_iteration,
)
from pkport.backends.gpu.resolve_schedule import GpuSchedule, is_grid
from pkport.dtypes import bool_, int32, int64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.build import ONE, call, cast, compare, const
from pkport.ir.nodes import Assign, Body, Expr, For, Statement, Var
from pkport.transforms.rename_variables import renamed
from pkport.transforms.version_loops import UncheckedLoop, without_affine_checks

WARP = 32
_BLOCK_BYTES = 16 * 1024  # of shared memory; the rest stays a cache for the gathers
_MOST_BATCHES = 2  # in a chunk
_MOST_CHUNKS = 4  # with longer rows, too few lanes would have terms in each


@dataclass(frozen=True, eq=False, slots=True)
class WarpCall(Statement):
    """A call of one of the prelude's functions that a warp's lanes make together."""

    target: Var | None
    function: str
    operands: tuple[Expr, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class WarpBuffer(Statement):
    """Places `array` at `offset` bytes into the warp's own shared memory."""

    array: ir.Array
    offset: int


def bytes_for_each_warp(body: Body) -> int:
    buffers = walk.of_kind(body, WarpBuffer)
    return max((b.offset + b.array.size * b.array.dtype.itemsize for b in buffers), default=0)


def stage_rows(kernel: ir.Kernel, body: Body, choices: GpuSchedule) -> Body:
    is_suitable = is_grid(kernel) and len(kernel.indexes) == 1 and not choices.bins
    if not (is_suitable and walk.contains(body, For)) or synchronises(body):
        return body
    local, summary = temporaries(body, kernel.totals), summarise(kernel, body)
    written = {region_of(kernel, array) for array in written_arrays(body)}
    numbers = {x for x in kernel.parameters if isinstance(x, Var)} - walk.assigned(body)
    batch, room = WARP * choices.shape.passes, _BLOCK_BYTES * WARP // choices.shape.threads

    def is_unchanged(array: ir.Array) -> bool:
        return region_of(kernel, array) not in written

    def change(loop: For) -> Iterable[Statement]:
        if not is_batchable(loop, local):
            return [loop]
        unchecked = without_affine_checks(loop, local)
        streams = [
            access
            for access in summary.accesses
            if access.statement in loop.body
            and is_unchanged(access.array)
            and _walks_a_row(summary, access, unchecked)
        ]
        if not streams:
            return [loop]
        position = Var("position", int64)
        by_position = walk.replace(unchecked.body, _loads_by_position(streams, position))
        iteration = split_iteration(by_position, {position, *numbers}, local, is_unchanged)
        iteration = min(_with_terms_ahead(iteration), iteration, key=_term_bytes)
        if not 0 < _term_bytes(iteration) * batch <= room or may_fault(iteration.rest):
            return [loop]
        chunk = batch * min(room // (_term_bytes(iteration) * batch), _MOST_BATCHES)
        own = walk.assigned((loop,)) & local | walk.assigned(iteration.ahead) | {position}
        index = walk.substitute(streams[0].statement.index[0], unchecked.values)
        begin = walk.substitute(index, {loop.target: loop.start})
        return _StagedLoop(loop, iteration, position, own, batch, chunk).body(
            begin, unchecked.tests
        )

    return walk.rewrite_kind(body, For, change)


def _walks_a_row(summary: Summary, access: Access, loop: UncheckedLoop) -> bool:
    """Whether it is a load of `array[starts[i] + k]` that needs no check of its own."""
    if access.array.rank != 1 or access.array.unit_axis != 0:
        return False
    index = walk.substitute(access.statement.index[0], loop.values)
    if walk.variables(index) & walk.assigned(loop.body):
        return False
    match unwrapped(access.index[0]).minus(access.loops[-1].counter).terms:
        case ((start, 1),) if start.op == "load" and start.args:
            return unwrapped(start.args[0]).stride(summary.items[0]) == 1
    return False


def _loads_by_position(streams: Sequence[Access], position: Var) -> dict[Statement, Body]:
    """Respells the loads that keep a constant distance from the first, which is at `position`."""
    loads: dict[Statement, Body] = {}
    for access in streams:
        distance = unwrapped(access.index[0]).minus(unwrapped(streams[0].index[0]))
        if not distance.terms:
            index = call("add", position, const(distance.constant))
            loads[access.statement] = (dataclasses.replace(access.statement, index=(index,)),)
    return loads


def _terms(iteration: SplitIteration) -> list[Var]:
    """What the rest of an iteration needs from the lane that ran ahead."""
    needed = walk.all_reads(iteration.rest)
    return [var for var in map(walk.target, iteration.ahead) if var and var in needed]


def _term_bytes(iteration: SplitIteration) -> int:
    return sum(term.dtype.itemsize for term in _terms(iteration))


def _with_terms_ahead(iteration: SplitIteration) -> SplitIteration:
    """Also computes the `a * x` of `s + a * x` ahead."""
    ahead, terms = walk.assigned(iteration.ahead), dict[Expr, Var]()

    def extract(expr: Expr) -> Expr:
        if not isinstance(expr, ir.Call):
            return expr
        if (reads := walk.variables(expr)) and reads <= ahead:
            return terms.setdefault(expr, Var("term", expr.dtype))
        return dataclasses.replace(expr, args=tuple(map(extract, expr.args)))

    rest = walk.rewrite(iteration.rest, lambda old: [walk.map_operands(old, extract)])
    computing = Phase(tuple(Assign(term, expr) for expr, term in terms.items()), ())
    return SplitIteration((*iteration.phases, computing), rest)


def _int(value: int) -> Expr:
    return const(value, int32)


def _plus(a: Expr, b: Expr | int) -> Expr:
    """The sum, in the type of `a`."""
    return call("add", a, const(b, a.dtype) if isinstance(b, int) else cast(b, a.dtype))


def _minus(a: Expr, b: Expr) -> Expr:
    return call("subtract", a, b)


class _StagedLoop:
    """Builds the staged form of `loop`, each of whose iterations has the variables `own`.

    A warp loads a batch of elements at a time, and its buffers hold a chunk. A place is the 32-bit
    distance of an element from the start of the warp's first row.
    """

    def __init__(
        self,
        loop: For,
        iteration: SplitIteration,
        position: Var,
        own: set[Var],
        batch: int,
        chunk: int,
    ) -> None:
        self.loop, self.iteration, self.position, self.own = loop, iteration, position, own
        self.batch, self.chunk = batch, chunk
        self.buffers = {
            term: ir.Array(f"{term.name}_staged", term.dtype, 1, 0, ir.Storage.SCRATCH, chunk)
            for term in _terms(iteration)
        }
        self.done = ir.Label("staging_end")
        self.first = Var("first", int64)  # the position of place 0
        self.span = Var("span", int32)  # the number of places
        self.lane = Var("lane", int32)
        self.resume = Var("resume", int64)  # the lane's next iteration
        self.place = Var("place", int32)  # of that iteration's element
        self.row_end = Var("row_end", int32)

    def body(self, begin: Expr, tests: Sequence[Expr]) -> Body:
        """A row starts at position `begin`, and unless it is empty, is in range under `tests`."""
        loop, length = self.loop, _minus(self.loop.stop, self.loop.start)
        is_empty = compare("equal", loop.start, loop.stop)
        is_safe = build.either(is_empty, build.join_tests(build.both, tests))
        limits = _int(self.batch), _int(_MOST_CHUNKS * self.chunk)
        sizes = (self.chunk * term.dtype.itemsize for term in self.buffers)
        staging = (
            *map(WarpBuffer, self.buffers.values(), itertools.accumulate(sizes, initial=0)),
            WarpCall(self.span, "pk_warp_span", (begin, length, is_safe, *limits)),
            ir.If(compare("equal", self.span, _int(0)), (ir.Exit(self.done),)),
            WarpCall(self.first, "pk_warp_first", (begin,)),
            WarpCall(self.lane, "pk_warp_lane"),
            Assign(self.place, cast(_minus(begin, self.first), int32)),
            Assign(self.row_end, _plus(self.place, length)),
            self._in_pieces(_int(0), self.span, self.chunk, self._run_chunk),
        )
        remaining = dataclasses.replace(loop, start=self.resume)
        return (
            Assign(self.resume, loop.start),
            ir.Block(self.done, staging, position=loop.position),
            ir.If(compare("less", self.resume, loop.stop), (remaining,)),
        )

    def _in_pieces(self, start: Expr, stop: Expr, size: int, work: Callable[[Var], Body]) -> For:
        """A last piece that is less than a batch starts earlier, so that every lane can load."""
        number, piece = Var("number", int32), Var("piece", int32)
        count = call(
            "shift_down", _plus(_minus(stop, start), size - 1), _int(size.bit_length() - 1)
        )
        place = _plus(start, call("multiply", number, _int(size)))
        locate = Assign(piece, call("min", place, _minus(self.span, _int(self.batch))))
        return For(number, _int(0), count, ONE, (locate, *work(piece)), is_brief=True)

    def _run_chunk(self, chunk: Var) -> Body:
        end, count, slot = Var("chunk_end", int32), Var("count", int32), Var("slot", int32)
        first_slot = _minus(self.place, chunk)
        take = (
            Assign(self.loop.target, _plus(self.resume, _minus(slot, first_slot))),
            *(ir.Load(term, buffer, (slot,)) for term, buffer in self.buffers.items()),
            *self.iteration.rest,
        )
        take = renamed(take, *fresh_copies(self.own, 1))
        left = _minus(call("min", self.row_end, end), self.place)
        return (
            Assign(end, call("min", _plus(chunk, self.chunk), self.span)),
            self._in_pieces(chunk, end, self.batch, lambda batch: self._load_batch(chunk, batch)),
            WarpCall(None, "__syncwarp"),
            Assign(count, call("max", left, _int(0))),
            For(slot, first_slot, _plus(first_slot, count), ONE, take, is_brief=True, unroll=4),
            Assign(self.resume, _plus(self.resume, count)),
            Assign(self.place, _plus(self.place, count)),
        )

    def _load_batch(self, chunk: Var, batch: Var) -> Body:
        def require(test: Expr) -> Body:
            agreed = Var("all_in_range", bool_)
            leave = ir.If(build.invert(agreed), (ir.Exit(self.done),))
            return WarpCall(agreed, "pk_warp_all", (test,)), leave

        copies, place = fresh_copies(self.own, self.batch // WARP), _plus(batch, self.lane)
        position, slot = _plus(self.first, place), _minus(place, chunk)
        return (
            *(
                Assign(own[self.position], _plus(position, WARP * n))
                for n, own in enumerate(copies)
            ),
            *self.iteration.run_ahead(copies, require),
            WarpCall(None, "__syncwarp"),  # other lanes may still be using these slots
            *(
                ir.Store(buffer, (_plus(slot, WARP * n),), own[term])
                for n, own in enumerate(copies)
                for term, buffer in self.buffers.items()
            ),
        )
