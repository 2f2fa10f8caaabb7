"""Lowers teams for a CPU: one core runs all of a team's threads, and nested loops are vectorised.

parallel_for(ThreadVectorRange(n), work)      ->      for rank in range(team_size):
                                                          for k in range(0, n, 8): work(k:k + 8)
"""

from __future__ import annotations

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from pkport.analysis.effects import loaded_arrays, team_barriers, written_arrays
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.cost_model import lane_count, vectorizing_pays
from pkport.backends.cpu.vectorize.vectorize_inner_loops import end_of_vectors, prefetch_rows
from pkport.backends.cpu.vectorize.vectorize_items import (
    NotVectorizableError,
    is_scattered,
    vectorize_items,
)
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, call, const
from pkport.ir.nodes import (
    Accumulator,
    Array,
    Assign,
    Body,
    Expr,
    For,
    Lanes,
    Level,
    Load,
    Loop,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms import nested_launches


def _partial_sums(totals: Sequence[Accumulator]) -> int:
    """How many partial sums a nested reduction has, whatever the vector width."""
    return 16 if all(var.dtype.itemsize <= 4 for total in totals for var in total.variables) else 8


def lower_team(scheduler: Scheduler, body: Body, racy: Collection[Array]) -> Body:
    """A nested launch that writes one of the `racy` arrays is not vectorised."""
    team = scheduler.kernel.team
    assert team

    def change(loop: For, totals: list[Accumulator] | None) -> Iterable[Statement]:
        before: Body = ()
        if loop.level is Level.THREAD and not team.is_solo:
            before, loop = nested_launches.own_share(loop, team)
        is_innermost = not any(inner.level for inner in walk.of_kind(loop.body, For))
        if totals is None or scheduler.in_order or not is_innermost:
            return *before, loop
        may_vectorize = scheduler.guarded and written_arrays(loop.body).isdisjoint(racy)
        vectorized = _vectorize(loop, totals, scheduler.target) if may_vectorize else None
        return *before, *_interleave(loop, totals, vectorized)

    body = nested_launches.rewrite_launches(scheduler.kernel, body, change)
    if team.is_solo or team_barriers(body):
        return body
    return (For(team.rank, const(0), team.size, ONE, body),)


def _vectorize(
    loop: For, totals: Sequence[Accumulator], target: VectorTarget
) -> tuple[Lanes, tuple[Var, ...]] | None:
    variables = [var for total in totals for var in total.variables]
    try:
        wide = vectorize_items(loop.body, loop.target, variables)
    except NotVectorizableError:
        return None
    loaded = loaded_arrays(wide.body)
    if any(
        store.array in loaded and is_scattered(store) for store in walk.of_kind(wide.body, Store)
    ):
        return None
    width = lane_count(wide.body, target)
    if totals:
        width = min(width, _partial_sums(totals))
    pays = vectorizing_pays(loop.body, wide.body, width, target)
    return (Lanes(wide.body, width), wide.totals) if pays else None


def _interleave(
    loop: For, totals: Sequence[Accumulator], vectorized: tuple[Lanes, tuple[Var, ...]] | None
) -> Body:
    """Makes iterations update the partial sums in turn, so that vectorising changes no bits."""
    if vectorized is None and all(total.is_exact for total in totals):
        return (loop,)
    variables = [var for total in totals for var in total.variables]
    partial_sums = _partial_sums(totals)
    sums = [
        Array(f"{var.name}_sums", var.dtype, 1, 0, Storage.LIST, partial_sums) for var in variables
    ]

    def around(body: Body, holders: Sequence[Var], place: Expr) -> Body:
        pairs = list(zip(holders, sums, strict=True))
        return (
            *(Load(var, array, (place,)) for var, array in pairs),
            *body,
            *(Store(array, (place,), var) for var, array in pairs),
        )

    steps: list[Statement] = []
    rest = loop.start
    if vectorized:
        lanes, vector_totals = vectorized
        chunk = const(size := partial_sums if totals else lanes.width)
        first, part, rest = Var("first", int64), Var("part", int64), Var("rest", int64)
        steps.append(Assign(rest, end_of_vectors(loop, size)))
        if size == lanes.width:  # the partial sums stay in registers
            body = (Assign(loop.target, first), *prefetch_rows(lanes.body))
            vector_loop = For(first, loop.start, rest, chunk, body)
            steps.append(Lanes(around((vector_loop,), vector_totals, const(0)), lanes.width))
        else:
            lanes = dataclasses.replace(lanes, body=around(lanes.body, vector_totals, part))
            body = (Assign(loop.target, call("add", first, part)), lanes)
            parts = For(part, const(0), chunk, const(lanes.width), body)
            steps.append(For(first, loop.start, rest, chunk, (parts,)))
    place = call("bitwise_and", call("subtract", loop.target, loop.start), const(partial_sums - 1))
    steps.append(
        dataclasses.replace(
            loop, start=rest, body=around(loop.body, variables, place), is_brief=bool(vectorized)
        )
    )
    if not totals:
        return tuple(steps)

    k, j = Var("k", int64), Var("k", int64)
    identities = [identity for total in totals for identity in total.identity]
    clear = tuple(Store(array, (k,), value) for array, value in zip(sums, identities, strict=True))
    others = (var for total in totals for var in total.others)
    fold = (
        *(Load(var, array, (j,)) for var, array in zip(others, sums, strict=True)),
        *(statement for total in totals for statement in total.join),
    )
    reset, count = map(Assign, variables, identities), const(partial_sums)
    return nested_launches.accumulate_apart(
        totals,
        (For(k, const(0), count, ONE, clear), *steps, *reset, For(j, const(0), count, ONE, fold)),
    )


def live_across_barriers(body: Body) -> dict[Statement, list[Var | Array]]:
    """For each barrier, the variables and lists that a thread may still need after it."""
    local = temporaries(body)
    first: dict[object, int] = {}
    last: defaultdict[object, int] = defaultdict(int)
    private: dict[Var | Array, None] = {}
    clock = 0

    def visit(statements: Body) -> set[object]:
        nonlocal clock
        seen: set[object] = set()
        for statement in statements:
            start = clock = clock + 1
            array = getattr(statement, "array", None)
            is_list = array and array.storage is Storage.LIST
            storage = [*filter(None, (walk.target(statement), array if is_list else None))]
            private.update(dict.fromkeys(storage))
            here: set[object] = {statement, *walk.reads(statement), *storage}
            for name in here:
                first.setdefault(name, start)
                last[name] = start
            for inner in walk.bodies(statement):
                here |= visit(inner)
            clock += 1
            # The next iteration of a loop may read whatever is not made anew within each iteration.
            for name in here if isinstance(statement, For | Loop) else ():
                if not isinstance(name, Statement) and (name not in local or first[name] <= start):
                    first[name], last[name] = min(first[name], start), clock
            seen |= here
        return seen

    visit(body)
    # A vector lives only within its lanes.
    scalars = [name for name in private if not (isinstance(name, Var) and name.wide)]
    barriers = sorted(team_barriers(body), key=first.__getitem__)
    times = [first[barrier] for barrier in barriers]
    live: dict[Statement, list[Var | Array]] = {barrier: [] for barrier in barriers}
    for name in scalars:
        for k in range(bisect.bisect(times, first[name]), bisect.bisect(times, last[name])):
            live[barriers[k]].append(name)
    return live
