"""Makes each vector's updates of private bins one vector late.

A processor holds back a load of a bin until it knows where earlier stores go. Indexes that were
worked out a vector ago are known at once, even while the next ones wait for memory. No item reads
the bins, so none can tell.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from pkport.analysis.cost import has_loops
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
class LateUpdates:
    variables: tuple[Var, ...]  # they start as zeros, and last from one vector to the next
    last: Body  # follows a tile's last vector


def _may_wait(each: Statement, binned: Collection[Array]) -> bool:
    if not isinstance(each, Atomic) or each.array not in binned or each.mask:
        return False
    return any(index.wide for index in each.index)


def _exceeds_cache(array: Array) -> Expr:
    """Then the updates wait for memory, unless their elements are fetched a vector early."""
    size: Expr = build.const(array.dtype.itemsize)
    for axis in range(array.rank):
        size = build.call("multiply", size, Extent(array, axis))
    return build.compare("greater", size, build.const(_CACHED_BYTES))


def with_late_updates(wide: Body, binned: Collection[Array]) -> tuple[Body, LateUpdates | None]:
    if has_loops(wide) or not 0 < sum(_may_wait(each, binned) for each in wide) <= _MOST_UPDATES:
        return wide, None
    body: list[Statement] = []
    last: list[Statement] = []
    kept: list[Assign] = []

    def keep(value: Expr) -> Expr:
        if isinstance(value, Call) and value.op.name == "splat":
            return dataclasses.replace(value, args=(keep(value.args[0]),))
        if not walk.variables(value):
            return value
        kept.append(Assign(Var("late", value.dtype, value.wide), value))
        return kept[-1].target

    for each in wide:
        if not (isinstance(each, Atomic) and _may_wait(each, binned)):
            body.append(each)
            continue
        start, is_due = len(kept), Var("is_due", bool_)
        index, operands = tuple(map(keep, each.index)), tuple(map(keep, each.operands))
        kept.append(Assign(is_due, build.TRUE))
        last.append(If(is_due, (dataclasses.replace(each, index=index, operands=operands),)))
        if each.is_implied:
            body.append(If(_exceeds_cache(each.array), (Prefetch(each.array, each.index, 0),)))
        body += last[-1], *kept[start:]
    return tuple(body), LateUpdates(tuple(each.target for each in kept), tuple(last))
