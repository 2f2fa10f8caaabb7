"""What every space needs to know of a team's nested launches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pkport.ir import walk
from pkport.ir.analysis import arrays, divergence, written_arrays
from pkport.ir.nodes import (
    Accumulator,
    Assign,
    Barrier,
    Body,
    Combine,
    For,
    Kernel,
    Level,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)


def rewrite_launches(
    kernel: Kernel,
    body: Body,
    change: Callable[[For, list[Accumulator] | None], Iterable[Statement]],
) -> Body:
    """Replace each loop that has a level, inner ones first.

    `change` gets the accumulators that the loop updates; or None if its passes also hand something
    else on to each other, so that they cannot run side by side in one thread's lanes.
    """
    mentions = _mentions(body)

    def visit(statements: Body, around: Sequence[Accumulator]) -> Body:
        result: list[Statement] = []
        for each in statements:
            inside = [*around, each.reduces] if isinstance(each, For) and each.reduces else around
            new = walk.map_bodies(each, lambda inner: visit(inner, inside))  # noqa: B023
            if isinstance(each, For) and isinstance(new, For) and each.level:
                result += change(new, _updated(each, inside, mentions))
            else:
                result.append(new)
        return tuple(result)

    return visit(body, [kernel.accumulator] if kernel.accumulator else [])


def _mentions(body: Body) -> Counter[object]:
    found: Counter[object] = Counter()
    for each in walk.statements(body):
        found.update((*walk.reads(each), walk.target(each), getattr(each, "array", None)))
    return found


def _updated(
    loop: For, around: Sequence[Accumulator], mentions: Counter[object]
) -> list[Accumulator] | None:
    assigned, own = walk.assigned(loop.body), _mentions((loop,))
    totals = [total for total in around if not assigned.isdisjoint(total.variables)]
    private = assigned.union(
        written_arrays(loop.body).intersection(arrays(loop.body, Storage.LIST))
    )
    private = private.difference(*(total.variables for total in totals))
    if any(own[each] < mentions[each] for each in private) or any(
        total.keeps_order for total in totals
    ):
        return None
    # `y[e] += ...` in a nested loop is a race, but one that a CPU's single thread forgives.
    found, inside = divergence(loop.body, [loop.target]), list(walk.statements(loop.body))
    loaded = {each.array for each in inside if isinstance(each, Load)} - private
    if any(
        isinstance(each, Store) and each.array in loaded and not found.varies(*each.index)
        for each in inside
    ):
        return None
    return totals


def isolated(totals: Sequence[Accumulator], body: Iterable[Statement]) -> Body:
    """Run `body` from the identity, and join what it leaves to what there was before."""
    before: list[Statement] = []
    after: list[Statement] = []
    for total in totals:
        earlier = [Var(f"earlier_{var.name}", var.dtype) for var in total.variables]
        before += (
            *map(Assign, earlier, total.variables),
            *map(Assign, total.variables, total.identity),
        )
        after += (
            *map(Assign, total.others, total.variables),
            *map(Assign, total.variables, earlier),
            *total.join,
        )
    return *before, *body, *after


def meetings(body: Body) -> list[Barrier | Combine]:
    """Where a team's threads wait for each other."""
    found = (each for each in walk.statements(body) if isinstance(each, Barrier | Combine))
    return [each for each in found if each.level is Level.THREAD]
