"""What every back end needs to lower a team's nested launches, which are loops with a `level`."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pkport.analysis.effects import arrays, loaded_arrays, written_arrays
from pkport.analysis.uniformity import divergence
from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import ONE, call, const


def rewrite_launches(
    kernel: ir.Kernel,
    body: ir.Body,
    change: Callable[[ir.For, list[ir.Accumulator] | None], Iterable[ir.Statement]],
) -> ir.Body:
    """Replaces each nested launch, inner ones first.

    `change` gets the loop and the accumulators that it updates. It gets None for those if the loop
    carries any other dependence, so that its iterations cannot run side by side in one thread's
    lanes.
    """
    mentions = mentions_in(body)

    def visit(statements: ir.Body, around: Sequence[ir.Accumulator]) -> ir.Body:
        result: list[ir.Statement] = []
        for old in statements:
            # The loops over a box's axes share one accumulator.
            total = old.reduces if isinstance(old, ir.For) else None
            inside = [*around, total] if total and total not in around else around
            new = walk.map_bodies(old, lambda inner: visit(inner, inside))  # noqa: B023
            if isinstance(old, ir.For) and isinstance(new, ir.For) and old.level:
                result += change(new, _updated_accumulators(old, inside, mentions))
            else:
                result.append(new)
        return tuple(result)

    return visit(body, [kernel.accumulator] if kernel.accumulator else [])


def mentions_in(body: ir.Body) -> Counter[object]:
    """How many statements read or write each variable and array."""
    mentions: Counter[object] = Counter()
    for statement in walk.statements(body):
        mentions.update(
            (*walk.reads(statement), walk.target(statement), getattr(statement, "array", None))
        )
    return mentions


def set_by(statement: ir.Statement) -> set[ir.Var | ir.Array]:
    """The variables and lists that are changed inside `statement`."""
    body = sum(walk.bodies(statement), ())
    return {*walk.assigned(body), *written_arrays(body).intersection(arrays(body, ir.Storage.LIST))}


def is_used_outside(
    private: Iterable[ir.Var | ir.Array], part: ir.Statement, mentions: Counter[object]
) -> bool:
    """Whether any of `private` is mentioned outside `part`."""
    inside = mentions_in((part,))
    return any(inside[name] < mentions[name] for name in private)


def _updated_accumulators(
    loop: ir.For, around: Sequence[ir.Accumulator], mentions: Counter[object]
) -> list[ir.Accumulator] | None:
    assigned = walk.assigned(loop.body)
    totals = [total for total in around if not assigned.isdisjoint(total.variables)]
    private = set_by(loop).difference(*(total.variables for total in totals))
    if is_used_outside(private, loop, mentions) or any(total.keeps_order for total in totals):
        return None
    # `y[e] += ...` in a nested loop is a race, but one that a CPU's single thread forgives.
    varying, loaded = divergence(loop.body, [loop.target]), loaded_arrays(loop.body) - private
    stores = walk.of_kind(loop.body, ir.Store)
    has_race = any(store.array in loaded and not varying.varies(*store.index) for store in stores)
    return None if has_race else totals


def own_share(loop: ir.For, team: ir.Team) -> tuple[ir.Body, ir.For]:
    """A thread's part of a thread range: neighbouring indexes, in the order of the ranks."""
    share, start, stop = (ir.Var(name, int64) for name in ("share", "own_start", "own_stop"))
    count = call("range_length", loop.start, loop.stop, ONE)
    skipped = call("min", call("multiply", team.rank, share), count)
    before = (
        ir.Assign(share, call("range_length", const(0), count, team.size)),
        ir.Assign(start, call("add", loop.start, skipped)),
        ir.Assign(stop, call("add", start, call("min", share, call("subtract", count, skipped)))),
    )
    return before, dataclasses.replace(loop, start=start, stop=stop)


def accumulate_apart(totals: Sequence[ir.Accumulator], body: Iterable[ir.Statement]) -> ir.Body:
    """Runs `body` with the `totals` reset, then joins its results to their earlier values."""
    before: list[ir.Statement] = []
    after: list[ir.Statement] = []
    for total in totals:
        earlier = [ir.Var(f"earlier_{var.name}", var.dtype) for var in total.variables]
        before += (
            *map(ir.Assign, earlier, total.variables),
            *map(ir.Assign, total.variables, total.identity),
        )
        after += (
            *map(ir.Assign, total.others, total.variables),
            *map(ir.Assign, total.variables, earlier),
            *total.join,
        )
    return *before, *body, *after
