"""Software pipelining: makes some of each vector's writes one vector late.

A processor holds back a load of a bin until it knows where earlier stores go. Indexes that were
worked out a vector ago are known at once, even while the next ones wait for memory. No item reads
the bins, so none can tell.

    k = f(x[i:i + 8]); bins[k] += 1      ->      k = f(x[i:i + 8]); bins[late] += 1; late = k

A load that overlaps only part of an earlier store waits for that to reach the cache, as in a
red-black sweep. So such a store waits until the next vector has loaded.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pkport.analysis.cost import has_loops
from pkport.backends.cpu.vectorize.linear_values import split_constant
from pkport.backends.cpu.vectorize.moves.lane_indexes import is_contiguous_vector, is_scattered
from pkport.dtypes import bool_
from pkport.ir import build, walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Call,
    Expr,
    Extent,
    If,
    Load,
    Prefetch,
    Statement,
    Storage,
    Store,
    Var,
)

_MOST_UPDATES = 4  # each takes registers
_CACHED_BYTES = 1 << 20


@dataclass(frozen=True)
class LateWrites:
    variables: tuple[Var, ...]  # they start as zeros, and last from one vector to the next
    last: Body  # follows a tile's last vector


def exceeds(array: Array, cached_bytes: int) -> Expr:
    """A test that the array is too large for a cache, and so needs a prefetch."""
    extents = (Extent(array, axis) for axis in range(array.rank))
    size = build.fold("multiply", [build.const(array.dtype.itemsize), *extents])
    return build.compare("greater", size, build.const(cached_bytes))


def _stalling_stores(wide: Body) -> Iterator[Store]:
    """Those that are the last access of their array, and of which the next vector loads a part."""
    steps = {e.target: e.value for e in walk.of_kind(wide, Assign) if not e.target.wide}

    def place(access: Load | Store) -> tuple[object, int]:
        index = [walk.substitute(k, steps) for k in access.index]
        start, offset = split_constant(index.pop(access.array.unit_axis or 0))
        return (access.array, start, *index), offset

    last = {access.array: access for access in walk.accesses(wide)}
    stores = [e for e in walk.of_kind(last.values(), Store) if is_contiguous_vector(e)]
    for store in stores:
        if store.array.storage is Storage.PARAMETER:
            row, stored = place(store)
            loads = (load for load in walk.of_kind(wide, Load) if load.array is store.array)
            if any(own == row and offset < stored for own, offset in map(place, loads)):
                yield store


def pipeline_writes(
    wide: Body, binned: Collection[Array], *, overlap: bool
) -> tuple[Body, LateWrites | None]:
    updates = (update for update in wide if isinstance(update, Atomic) and update.array in binned)
    delayed: list[Atomic | Store] = [e for e in updates if not e.mask and is_scattered(e)]
    delayed += () if overlap else _stalling_stores(wide)
    if has_loops(wide) or not 0 < len(delayed) <= _MOST_UPDATES:
        return wide, None
    changes: dict[Statement, Body] = {}
    last: list[Statement] = []
    kept: list[Assign] = []
    flags = {update.is_own for update in walk.of_kind(delayed, Atomic)}

    def keep(value: Expr) -> Expr:
        if isinstance(value, Call) and value.op.name == "splat":
            return dataclasses.replace(value, args=(keep(value.args[0]),))
        if not walk.variables(value) or value in flags:
            return value
        kept.append(Assign(Var("late", value.dtype, value.wide), value))
        return kept[-1].target

    for update in delayed:
        start, is_due = len(kept), Var("is_due", bool_)
        late = walk.map_operands(update, keep)
        kept.append(Assign(is_due, build.TRUE))
        last.append(If(is_due, (late,)))
        hint = If(exceeds(update.array, _CACHED_BYTES), (Prefetch(update.array, update.index, 0),))
        changes[update] = (
            *([hint] if isinstance(update, Atomic) and update.is_implied else []),
            last[-1],
            *kept[start:],
        )
    variables = tuple(save.target for save in kept)
    return walk.replace(wide, changes), LateWrites(variables, tuple(last))
