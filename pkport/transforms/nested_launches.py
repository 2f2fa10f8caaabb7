"""What every space needs to know of a team's nested launches."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pkport.analysis.effects import arrays, written_arrays
from pkport.analysis.uniformity import divergence
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, call, const
from pkport.ir.nodes import (
    Accumulator,
    Array,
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
    Team,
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
    mentions = mentions_in(body)

    def visit(statements: Body, around: Sequence[Accumulator]) -> Body:
        result: list[Statement] = []
        for each in statements:
            # The loops over a box's axes share one accumulator.
            total = each.reduces if isinstance(each, For) else None
            inside = [*around, total] if total and total not in around else around
            new = walk.map_bodies(each, lambda inner: visit(inner, inside))  # noqa: B023
            if isinstance(each, For) and isinstance(new, For) and each.level:
                result += change(new, _updated(each, inside, mentions))
            else:
                result.append(new)
        return tuple(result)

    return visit(body, [kernel.accumulator] if kernel.accumulator else [])


def mentions_in(body: Body) -> Counter[object]:
    found: Counter[object] = Counter()
    for each in walk.statements(body):
        found.update((*walk.reads(each), walk.target(each), getattr(each, "array", None)))
    return found


def set_by(statement: Statement) -> set[Var | Array]:
    """The variables and lists that the statements inside it change."""
    body = tuple(each for inner in walk.bodies(statement) for each in inner)
    return {*walk.assigned(body), *written_arrays(body).intersection(arrays(body, Storage.LIST))}


def outlive(private: Iterable[Var | Array], part: Statement, mentions: Counter[object]) -> bool:
    """Whether any of them is mentioned outside `part`."""
    own = mentions_in((part,))
    return any(own[each] < mentions[each] for each in private)


def _updated(
    loop: For, around: Sequence[Accumulator], mentions: Counter[object]
) -> list[Accumulator] | None:
    assigned = walk.assigned(loop.body)
    totals = [total for total in around if not assigned.isdisjoint(total.variables)]
    private = set_by(loop).difference(*(total.variables for total in totals))
    if outlive(private, loop, mentions) or any(total.keeps_order for total in totals):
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


def own_share(loop: For, team: Team) -> tuple[Body, For]:
    """A thread's part of a thread range: neighbouring indexes, in the order of the ranks."""
    share, start, stop = (Var(name, int64) for name in ("share", "own_start", "own_stop"))
    count = call("range_length", loop.start, loop.stop, ONE)
    skipped = call("min", call("multiply", team.rank, share), count)
    before = (
        Assign(share, call("range_length", const(0), count, team.size)),
        Assign(start, call("add", loop.start, skipped)),
        Assign(stop, call("add", start, call("min", share, call("subtract", count, skipped)))),
    )
    return before, dataclasses.replace(loop, start=start, stop=stop)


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


def team_barriers(body: Body) -> list[Barrier | Combine]:
    """Where a team's threads wait for each other."""
    found = (each for each in walk.statements(body) if isinstance(each, Barrier | Combine))
    return [each for each in found if each.level is Level.THREAD]
