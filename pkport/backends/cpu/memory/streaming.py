"""For a launch that is too large for the cache: reads are asked for early, and writes bypass it.

The core tells each tile whether its launch is that large, so no size needs code of its own. Each
row of a tile then moves both its ends on to a cache line, as its neighbours do, so that even a
narrow tile writes whole lines.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pkport.analysis.strides import Strides
from pkport.analysis.variables import formulas
from pkport.backends.cpu.vectorize.vectorize_items import as_column
from pkport.backends.scheduling.resolved import ResolvedSchedule
from pkport.dtypes import bool_, int64
from pkport.ir import walk
from pkport.ir.build import call, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Call,
    Expr,
    If,
    Kernel,
    Load,
    Prefetch,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms.inner_loops import PAGE

IS_LARGE = Var("is_large", bool_)
NEXT_TURN = Var("next_turn", int64)  # in a scan, the items from one of a thread's tiles to its next
_CROSSED_BYTES = 8 * 2**20
_SIDEWAYS = 512  # bytes
_MOST_STREAMS = 8  # a core has about a dozen buffers for lines on their way in or out


@dataclass(frozen=True)
class Streamed:
    body: Body
    leader: Store | None  # rows are cut where this store starts a cache line


def fewest_large_items(body: Body, streamed: Body, cached_bytes: int, *, is_crossed: bool) -> float:
    """A store that bypasses the cache costs the next launch, and an early read costs nothing.

    Stores that go across rows are slow long before the cache is full.
    """
    if is_crossed:
        cached_bytes = _CROSSED_BYTES
    elif not any(isinstance(each, Store) and each.streams for each in streamed):
        cached_bytes //= 8
    arrays = {each.array for each in body if isinstance(each, Load | Store) and each.index}
    return cached_bytes / max(1, sum(array.dtype.itemsize for array in arrays))


def is_mere_copy(wide: Body) -> bool:
    """Whether it does little but move a few elements."""
    inside = list(walk.statements(wide))
    exprs = (expr for each in inside for expr in walk.subexpressions(*walk.operands(each)))
    calls = [each for each in exprs if isinstance(each, Call) and each.wide]
    return (
        all(isinstance(each, Assign | Load | Store | Prefetch) for each in inside)
        and sum(isinstance(each, Load | Store) for each in inside) <= _MOST_STREAMS
        and all(each.args[0].dtype.kind in each.op.vector_kinds for each in calls)
    )


def streamed_vectors(kernel: Kernel, wide: Body, width: int, *, may_store: bool) -> Streamed:
    in_a_row = [
        each
        for each in wide
        if isinstance(each, Load | Store)
        and _is_wide(each)
        and not (each.mask or any(index.wide for index in each.index))
    ]
    known, given = formulas(kernel, wide), {*kernel.indexes, *kernel.spans, *kernel.parameters}
    stores, leader = [], None
    for store in _write_only(kernel, wide, in_a_row) if may_store else ():
        index = tuple(walk.substitute(each, known) for each in store.index)
        if store.array.dtype.itemsize * width >= 16 and walk.variables(*index) <= given:
            stores.append(store)
            leader = leader or dataclasses.replace(store, index=index)
    others = [each for each in in_a_row if each not in stores]
    body = _changed(wide, stores, others, None)
    hints = list(_column_hints(kernel, wide, known, width))[:_MOST_STREAMS]
    # Last, where every index has its value.
    return Streamed((*body, If(IS_LARGE, tuple(hints))) if hints else body, leader)


def _column_hints(
    kernel: Kernel, wide: Body, known: dict[Var, Expr], width: int
) -> Iterator[Prefetch]:
    """A column moves sideways from row to row of a tile. Its lanes take turns to fetch ahead."""
    for load in wide:
        if isinstance(load, Load) and (column := as_column(load)):
            (axis, first), along = column, load.array.unit_axis
            if along is None or walk.variables(walk.substitute(first[along], known)).isdisjoint(
                kernel.indexes
            ):
                continue
            turn = call("bitwise_and", first[along], const(width - 1))
            index = *first[:axis], call("add", first[axis], turn), *first[axis + 1 :]
            yield Prefetch(load.array, index, _SIDEWAYS)


def tile_for_streams(schedule: ResolvedSchedule, wide: Body) -> ResolvedSchedule:
    """Where only the stores go along a row, two cache lines of each row are enough.

    The loads then go along only a few columns at once, which the processor can fetch ahead.
    """
    inside = [each for each in wide if isinstance(each, Load | Store)]
    is_crossed = len(schedule.order) > 1 and schedule.tile[schedule.order[-2]] > 0
    if not is_crossed or any(
        each.array.rank > 1 and not any(k.wide for k in each.index) and _is_wide(each)
        for each in inside
        if not (isinstance(each, Store) and each.streams)
    ):
        return schedule
    size = min(each.array.dtype.itemsize for each in inside if isinstance(each, Store))
    tile = [128 // size if axis == schedule.order[-1] else 0 for axis in range(len(schedule.tile))]
    return dataclasses.replace(schedule, tile=tuple(tile))


def _is_wide(access: Load | Store) -> bool:
    return (access.target if isinstance(access, Load) else access.value).wide


def streamed_scan(kernel: Kernel, body: Body) -> Body:
    """While it writes one tile, a thread fetches the next, which it would otherwise wait for."""
    known, index = formulas(kernel, body), kernel.indexes[-1]
    in_a_row = [
        each
        for each in body
        if isinstance(each, Load | Store)
        and each.array.rank == 1
        and each.array.unit_axis == 0
        and each.array.storage is Storage.PARAMETER
        and not each.array.is_atomic
        and Strides(index).of(walk.substitute(each.index[0], known)) == 1
    ]
    stores = [
        each
        for each in _write_only(kernel, body, in_a_row)
        if each.array.dtype.itemsize >= 4 and each.array.dtype.kind != "c"
    ]
    return _changed(body, stores, [each for each in in_a_row if isinstance(each, Load)], NEXT_TURN)


def _write_only(kernel: Kernel, body: Body, accesses: list[Load | Store]) -> list[Store]:
    uses = Counter(
        each.array for each in walk.statements(body) if isinstance(each, Load | Store | Atomic)
    )
    stores = [each for each in accesses if isinstance(each, Store) and uses[each.array] == 1]
    return [] if kernel.overlap or len(stores) > _MOST_STREAMS else stores


def _changed(body: Body, stores: list[Store], fetched: list[Load | Store], by: Var | None) -> Body:
    rows: dict[tuple[Array, tuple[Expr, ...]], Load | Store] = {}
    for access in fetched:
        across = (k for axis, k in enumerate(access.index) if axis != access.array.unit_axis)
        rows.setdefault((access.array, tuple(across)), access)
    hinted = list(rows.values())[: 2 * _MOST_STREAMS]

    def change(each: Statement) -> Iterable[Statement]:
        if isinstance(each, Store) and each in stores:
            return [dataclasses.replace(each, streams=IS_LARGE)]
        if isinstance(each, Load | Store) and each in hinted:
            index = (call("add", each.index[0], by),) if by else each.index
            hint = Prefetch(each.array, index, 0 if by else PAGE, is_far=True)
            return [If(IS_LARGE, (hint,)), each]
        return [each]

    return tuple(new for old in body for new in change(old)) if stores or hinted else body
