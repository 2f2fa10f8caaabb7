"""Software pipelining: makes each vector's updates of private bins one vector late.

A processor holds back a load of a bin until it knows where earlier stores go. Indexes that were
worked out a vector ago are known at once, even while the next ones wait for memory. No item reads
the bins, so none can tell.

    k = f(x[i:i + 8]); bins[k] += 1      ->      k = f(x[i:i + 8]); bins[late] += 1; late = k
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from pkport.analysis.cost import has_loops
from pkport.backends.cpu.vectorize.vectorize_items import is_scattered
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
    Prefetch,
    Statement,
    Var,
)

_MOST_UPDATES = 4  # each takes registers
_CACHED_BYTES = 1 << 20


@dataclass(frozen=True)
class PipelinedAtomics:
    variables: tuple[Var, ...]  # they start as zeros, and last from one vector to the next
    last: Body  # follows a tile's last vector


def _exceeds_cache(array: Array) -> Expr:
    """A test that the array is too large for the cache, so that its bins need a prefetch."""
    extents = (Extent(array, axis) for axis in range(array.rank))
    size = build.fold("multiply", [build.const(array.dtype.itemsize), *extents])
    return build.compare("greater", size, build.const(_CACHED_BYTES))


def pipeline_atomics(wide: Body, binned: Collection[Array]) -> tuple[Body, PipelinedAtomics | None]:
    updates = (update for update in wide if isinstance(update, Atomic) and update.array in binned)
    delayed = [update for update in updates if not update.mask and is_scattered(update)]
    if has_loops(wide) or not 0 < len(delayed) <= _MOST_UPDATES:
        return wide, None
    changes: dict[Statement, Body] = {}
    last: list[Statement] = []
    kept: list[Assign] = []

    def keep(value: Expr) -> Expr:
        if isinstance(value, Call) and value.op.name == "splat":
            return dataclasses.replace(value, args=(keep(value.args[0]),))
        if not walk.variables(value):
            return value
        kept.append(Assign(Var("late", value.dtype, value.wide), value))
        return kept[-1].target

    for update in delayed:
        start, is_due = len(kept), Var("is_due", bool_)
        index, operands = tuple(map(keep, update.index)), tuple(map(keep, update.operands))
        kept.append(Assign(is_due, build.TRUE))
        last.append(If(is_due, (dataclasses.replace(update, index=index, operands=operands),)))
        hint = If(_exceeds_cache(update.array), (Prefetch(update.array, update.index, 0),))
        changes[update] = *([hint] if update.is_implied else []), last[-1], *kept[start:]
    variables = tuple(save.target for save in kept)
    return walk.replace(wide, changes), PipelinedAtomics(variables, tuple(last))
