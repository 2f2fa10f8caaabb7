"""Lowers teams for a CPU: one core runs all of a team's threads, and nested loops are vectorised.

The body is split at its barriers into loops over the threads. Where that fails, the barriers stay,
and `team_codegen` prints the threads as coroutines.

parallel_for(ThreadVectorRange(team, n), work)      ->      for k in range(0, n, 8): work(k:k + 8)
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable

from pkport.analysis.effects import team_barriers, written_arrays
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.loops.interleave_sums import interleave_sums, vectorize_with_sums
from pkport.backends.cpu.memory.privatize_atomics import as_plain_update
from pkport.backends.cpu.resolve_schedule import Scheduler
from pkport.backends.cpu.teams.split_at_barriers import split_at_barriers
from pkport.backends.cpu.teams.thread_loops import lower_thread_loops, split_into_rows
from pkport.ir import walk
from pkport.ir.build import ONE, const
from pkport.ir.nodes import (
    Accumulator,
    Array,
    Atomic,
    Body,
    For,
    Level,
    Loop,
    Statement,
    Storage,
    Var,
)
from pkport.transforms import nested_launches
from pkport.transforms.simplify import simplify


def lower_team(scheduler: Scheduler, body: Body, racy: Collection[Array]) -> Body:
    """A nested launch that writes one of the `racy` arrays is not vectorised."""
    kernel, team = scheduler.kernel, scheduler.kernel.team
    assert team

    def change(loop: For, totals: list[Accumulator] | None) -> Iterable[Statement]:
        before: Body = ()
        if loop.level is Level.THREAD and not (team.is_solo or split):
            before, loop = nested_launches.own_share(loop, team)
        is_innermost = not any(inner.level for inner in walk.of_kind(loop.body, For))
        if totals is None or scheduler.in_order or not is_innermost:
            return *before, loop
        may_vectorize = scheduler.guarded and written_arrays(loop.body).isdisjoint(racy)

        def lower(row: For) -> Body:
            vectorized = (
                vectorize_with_sums(kernel, row, totals, scheduler.target)
                if may_vectorize
                else None
            )
            return interleave_sums(row, totals, vectorized)

        return *before, *split_into_rows(loop, local, lower)

    split = None if team.is_solo else split_at_barriers(kernel, body)
    if split:
        body = simplify(split, kernel.totals)
    body = walk.rewrite_kind(body, Atomic, _update_scratch_plainly)
    local = temporaries(body, kernel.totals)
    body = nested_launches.rewrite_launches(kernel, body, change)
    if split:
        return lower_thread_loops(scheduler, body)
    if team.is_solo or team_barriers(body):
        return body
    return (For(team.rank, const(0), team.size, ONE, body),)


def _update_scratch_plainly(atomic: Atomic) -> Iterable[Statement]:
    """No other core touches a team's scratch."""
    return as_plain_update(atomic) if atomic.array.storage is Storage.SCRATCH else [atomic]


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
