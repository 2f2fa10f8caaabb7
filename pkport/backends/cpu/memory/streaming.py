"""Streaming: in a launch too large for the cache, loads are prefetched and stores bypass it.

The core tells each tile whether its launch is that large, so no size needs code of its own. Each
row of a tile then moves both its ends on to a cache line, as its neighbours do, so that even a
narrow tile writes whole lines.

    y[i:i + 8] = x[i:i + 8]      ->      if is_large: prefetch x a page ahead
                                         y[i:i + 8] = x[i:i + 8], non-temporal if is_large
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from pkport.analysis.affine import Strides
from pkport.analysis.cost import HEAVY_ITEM, cost
from pkport.analysis.variables import closed_forms
from pkport.backends.cpu.lowered_kernel import CpuLoop
from pkport.backends.cpu.processor import this_cpu
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.vectorize.linear_values import split_constant
from pkport.backends.cpu.vectorize.moves.lane_indexes import as_column, is_contiguous_vector
from pkport.backends.cpu.vectorize.moves.row_runs import find_runs, is_whole_row
from pkport.backends.cpu.vectorize.vectorize_items import has_vector_form
from pkport.backends.scheduling.resolved import ResolvedSchedule
from pkport.dtypes import bool_, int64
from pkport.ir import walk
from pkport.ir.build import call, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Body,
    Const,
    Expr,
    If,
    Kernel,
    Load,
    Pattern,
    Prefetch,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms.version_loops import PAGE

IS_LARGE = Var("is_large", bool_)
NEXT_TURN = Var("next_turn", int64)  # in a scan, the items from one of a thread's tiles to its next
_CROSSED_BYTES = 8 * 2**20
_SIDEWAYS = 512  # bytes
_LONGEST_STREAMED_ROW = 4  # an item that fills a longer one does not wait for memory
_MOST_STREAMS = 8  # a core has about a dozen buffers for lines on their way in or out


def stream_memory(
    scheduler: Scheduler, loop: CpuLoop, *, is_scan: bool, is_grouped: bool
) -> CpuLoop:
    """Chooses the schedule's `stream`, and applies it."""
    kernel, streamed = scheduler.kernel, loop
    obstacle = "no array is read or written item by item in lanes, outside inner loops"
    if is_grouped:
        obstacle = "its items run in groups"
    elif is_scan and not scheduler.obstacle():
        if (body := _stream_scan(kernel, loop.scalar)) is not loop.scalar:
            streamed, obstacle = dataclasses.replace(loop, scalar=body), ""
    elif loop.wide and scheduler.guarded:
        body, leader = stream_vectors(kernel, loop.wide.body, loop.width)
        body = _stream_rows(kernel, body)
        if body is not loop.wide.body:
            wide = dataclasses.replace(loop.wide, body=body)
            streamed, obstacle = dataclasses.replace(loop, wide=wide, leader=leader), ""
    if not scheduler.choose_when("stream", obstacle, pays=cost(loop.item) < HEAVY_ITEM):
        return loop
    if streamed.wide and streamed.leader and scheduler.requested.tile is None:
        scheduler.choose(tile=_tile_for_streams(scheduler.schedule, streamed.wide.body))
    return streamed


def fewest_large_items(
    kernel: Kernel, body: Body, streamed: Body, cached_bytes: int, *, is_crossed: bool
) -> float:
    """The number of items from which a launch counts as large.

    A store that bypasses the cache costs the next launch. Prefetches alone start sooner, where the
    last-level cache is slow. Stores that go across rows are slow long before the cache is
    full.
    """
    if is_crossed:
        cached_bytes = _CROSSED_BYTES
    elif this_cpu().target.has_slow_cache and not any(
        store.streams for store in walk.of_kind(streamed, Store)
    ):
        cached_bytes //= 8
    # An array that is broadcast along an axis of the launch takes little room.
    accesses = (access for access in body if isinstance(access, Load | Store) and access.index)
    arrays = {access.array for access in accesses if not {*access.index} < {*kernel.indexes}}
    rows = (array.dtype.itemsize * max(kernel.dense_strides(array), default=1) for array in arrays)
    return cached_bytes / max(1, sum(rows))


def is_mere_copy(wide: Body) -> bool:
    """Whether a vector body does little but move a few elements."""
    return (
        all(isinstance(statement, Assign | Load | Store | Prefetch) for statement in wide)
        and len(walk.accesses(wide)) <= _MOST_STREAMS
        and all(has_vector_form(expr) for expr in walk.all_calls(wide) if expr.wide)
    )


def stream_vectors(kernel: Kernel, wide: Body, width: int) -> tuple[Body, Store | None]:
    """The streamed body, and the store at whose cache lines the rows are to be cut."""
    accesses = (
        e for e in wide if isinstance(e, Load | Store) and e.array.storage is not Storage.LIST
    )
    in_a_row = [access for access in accesses if is_contiguous_vector(access) and not access.mask]
    forms, inputs = closed_forms(kernel, wide), {*kernel.indexes, *kernel.spans, *kernel.parameters}
    stores, leader = [], None
    for store in _write_only(kernel, wide, in_a_row) if kernel.pattern is Pattern.FOR else ():
        index = tuple(walk.substitute(index, forms) for index in store.index)
        if store.array.dtype.itemsize * width >= 16 and walk.variables(*index) <= inputs:
            stores.append(store)
            leader = leader or dataclasses.replace(store, index=index)
    others = [access for access in in_a_row if access not in stores]
    body = _add_streams(wide, stores, others, None)
    hints = list(_column_hints(kernel, wide, forms, width))[:_MOST_STREAMS]
    # Last, where every index has its value.
    return (*body, If(IS_LARGE, tuple(hints))) if hints else body, leader


def _stream_rows(kernel: Kernel, wide: Body) -> Body:
    """Marks the stores of short dense rows that are written whole and never read."""
    if kernel.overlap or kernel.pattern is not Pattern.FOR:
        return wide
    uses = Counter(access.array for access in walk.accesses(wide))
    runs = (run for run in find_runs(kernel, wide) if is_whole_row(kernel, run))
    runs = (run for run in runs if len(run) <= _LONGEST_STREAMED_ROW)
    stores = walk.of_kind((a for run in runs if len(run) == uses[run[0].array] for a in run), Store)
    return walk.replace(wide, {s: (dataclasses.replace(s, streams=IS_LARGE),) for s in stores})


def _column_hints(
    kernel: Kernel, wide: Body, forms: dict[Var, Expr], width: int
) -> Iterator[Prefetch]:
    """Prefetches for loads down a column, which moves sideways from row to row of a tile.

    Its lanes take turns to fetch ahead.
    """
    for load in wide:
        if isinstance(load, Load) and (column := as_column(load)):
            (axis, first), along = column, load.array.unit_axis
            if along is None or walk.variables(walk.substitute(first[along], forms)).isdisjoint(
                kernel.indexes
            ):
                continue
            turn = call("bitwise_and", first[along], const(width - 1))
            index = *first[:axis], call("add", first[axis], turn), *first[axis + 1 :]
            yield Prefetch(load.array, index, _SIDEWAYS)


def _tile_for_streams(schedule: ResolvedSchedule, wide: Body) -> tuple[int, ...]:
    """Where only the stores go along a row, two cache lines of each row are enough.

    The loads then go along only a few columns at once, which the processor can fetch ahead.
    """
    inside = [access for access in wide if isinstance(access, Load | Store)]
    is_crossed = len(schedule.order) > 1 and schedule.tile[schedule.order[-2]] > 0
    if not is_crossed or any(
        access.array.rank > 1 and is_contiguous_vector(access)
        for access in inside
        if not (isinstance(access, Store) and access.streams)
    ):
        return schedule.tile
    size = min(access.array.dtype.itemsize for access in inside if isinstance(access, Store))
    return tuple(128 // size * (axis == schedule.order[-1]) for axis in range(len(schedule.tile)))


def _stream_scan(kernel: Kernel, body: Body) -> Body:
    """Makes a thread prefetch its next tile while it writes the current one."""
    forms, index = closed_forms(kernel, body), kernel.indexes[-1]
    in_a_row = [
        access
        for access in body
        if isinstance(access, Load | Store)
        and access.array.rank == 1
        and access.array.unit_axis == 0
        and access.array.storage is Storage.PARAMETER
        and not access.array.is_atomic
        and Strides(index).of(walk.substitute(access.index[0], forms)) == 1
    ]
    stores = [
        access
        for access in _write_only(kernel, body, in_a_row)
        if access.array.dtype.itemsize >= 4 and access.array.dtype.kind != "c"
    ]
    return _add_streams(body, stores, walk.of_kind(in_a_row, Load), NEXT_TURN)


def _write_only(kernel: Kernel, body: Body, accesses: list[Load | Store]) -> list[Store]:
    uses = Counter(access.array for access in walk.accesses(body))
    stores = [store for store in walk.of_kind(accesses, Store) if uses[store.array] == 1]
    return [] if kernel.overlap or len(stores) > _MOST_STREAMS else stores


def _add_streams(
    body: Body, stores: list[Store], fetched: Sequence[Load | Store], by: Var | None
) -> Body:
    """Makes `stores` non-temporal, and prefetches `fetched` a page, or `by` items, ahead."""
    rows: dict[tuple[Array, tuple[Expr, ...]], Load | Store] = {}
    steps = {step.target: step.value for step in body if isinstance(step, Assign)}
    offsets: dict[Statement, list[int]] = {}
    for access in fetched:
        across = [k for axis, k in enumerate(access.index) if axis != access.array.unit_axis]
        parts = {k: split_constant(walk.substitute(k, steps)) for k in across}
        offsets[access] = [parts[k][1] for k in across]
        # A stencil's other rows were its foremost one a moment ago.
        key = access.array, tuple(k if isinstance(k, Const) else parts[k][0] for k in across)
        rows[key] = max(rows.get(key, access), access, key=offsets.__getitem__)
    changes: dict[Statement, Body] = {
        store: (dataclasses.replace(store, streams=IS_LARGE),) for store in stores
    }
    hints = tuple(
        Prefetch(access.array, (call("add", access.index[0], by),), 0, is_far=True)
        if by
        else Prefetch(access.array, access.index, PAGE, is_far=True)
        for access in list(rows.values())[: 2 * _MOST_STREAMS]
    )
    # Under one test, and last, where every index has its value.
    return (
        (*walk.replace(body, changes), If(IS_LARGE, hints))
        if hints
        else walk.replace(body, changes)
    )
