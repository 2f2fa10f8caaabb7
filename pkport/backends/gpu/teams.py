"""Lowers teams for a GPU: a team is a block, and each of its threads is a few lanes of a warp.

Outside a vector range, a thread's lanes all compute the same values, and the first one writes.

    parallel_for(TeamThreadRange(n), work)      ->      for k in range(rank, n, team_size): work(k)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from pkport.analysis.effects import arrays, loaded_arrays, team_barriers
from pkport.analysis.uniformity import Divergence, divergence
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import call, compare, const
from pkport.ir.nodes import (
    Accumulator,
    Assign,
    Atomic,
    Barrier,
    Block,
    Body,
    Combine,
    Exit,
    Expr,
    For,
    If,
    Kernel,
    Label,
    Lanes,
    Level,
    Loop,
    Print,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms import nested_launches


@dataclass(frozen=True)
class GpuTeam:
    lane: Var
    lanes: Var
    has_lanes: bool  # if not, a thread is one lane, whatever vector length was asked for
    may_diverge: bool  # its threads may come to different barriers
    gains_from_threads: bool  # if not, AUTO is one thread, as on a CPU


def lower_team(kernel: Kernel, body: Body) -> tuple[Body, GpuTeam]:
    team = kernel.team
    assert team
    lane, lanes = Var("lane", int64), Var("lanes", int64)
    shared = [loop.target for loop in walk.of_kind(body, For) if loop.level is Level.THREAD]
    varying = divergence(body, [team.rank, *shared], arrays(body, Storage.LIST))
    may_diverge = not varying.statements.isdisjoint(team_barriers(body))
    uses_threads = bool(shared) or team.rank in walk.all_reads(body)
    keeps_order = bool(shared) and kernel.keeps_order
    gains = uses_threads and not (
        may_diverge
        or keeps_order
        or _repeats_effects(kernel, body, varying)
        or _shares_locals(kernel, body)
    )

    def change(loop: For, totals: list[Accumulator] | None) -> Iterable[Statement]:
        if loop.level is Level.THREAD and keeps_order:
            before, share = nested_launches.own_share(loop, team)
            return *before, share
        if loop.level is Level.THREAD:
            return _strided_loop(loop, team.rank, team.size)
        if totals is None:
            return [loop]
        joined = (Combine(Level.VECTOR, total) for total in totals)
        return nested_launches.accumulate_apart(
            totals, (Lanes(_strided_loop(loop, lane, lanes)), *joined)
        )

    body = nested_launches.rewrite_launches(kernel, body, change)
    has_lanes = walk.contains(body, Lanes)
    body = _write_from_first_lane(body, lane) if has_lanes else body
    return body, GpuTeam(lane, lanes, has_lanes, may_diverge, gains)


def _repeats_effects(kernel: Kernel, body: Body, varying: Divergence) -> bool:
    """Whether every thread would make the same update, as code that was tried only on CPUs may."""
    loaded = loaded_arrays(body)

    def repeats(statement: Statement) -> bool:
        if statement in varying.statements or getattr(statement, "level", None) is Level.THREAD:
            return False
        if isinstance(statement, Store):
            is_shared = statement.array.storage is not Storage.LIST
            return is_shared and statement.array in loaded and not varying.varies(*statement.index)
        if isinstance(statement, Atomic | Print) or walk.target(statement) in kernel.totals:
            return True
        return any(any(map(repeats, inner)) for inner in walk.bodies(statement))

    return any(map(repeats, body))


def _shares_locals(kernel: Kernel, body: Body) -> bool:
    """Whether a thread range or the first thread sets a local that other threads then read."""
    assert kernel.team
    is_first = compare("equal", kernel.team.rank, const(0))
    mentions = nested_launches.mentions_in(body)
    joined = (join.total.variables for join in team_barriers(body) if isinstance(join, Combine))
    totals = {*kernel.totals}.union(*joined)
    return any(
        nested_launches.is_used_outside(nested_launches.set_by(part) - totals, part, mentions)
        for part in walk.statements(body)
        if (isinstance(part, For) and part.level is Level.THREAD)
        or (isinstance(part, If) and part.condition == is_first)
    )


def _strided_loop(loop: For, rank: Expr, count: Expr) -> Body:
    """Gives neighbouring ranks neighbouring indexes. A `For` would divide to find its length."""
    position, end = Var("position", int64), Label("range_end")
    steps = (
        If(compare("greater_equal", position, loop.stop), (Exit(end),)),
        Assign(loop.target, position),
        *loop.body,
        Assign(position, call("add", position, count)),
    )
    start = Assign(position, call("add", loop.start, rank))
    return start, Block(end, (Loop(steps),), position=loop.position)


def _write_from_first_lane(body: Body, lane: Var) -> Body:
    result: list[Statement] = []
    for statement in body:
        is_private = isinstance(statement, Store) and statement.array.storage is Storage.LIST
        if isinstance(statement, Store | Atomic | Print) and not is_private:
            is_first = compare("equal", lane, const(0))
            result += Barrier(Level.VECTOR), If(is_first, (statement,)), Barrier(Level.VECTOR)
            if old := walk.target(statement):
                zero, other = const(0, old.dtype), dataclasses.replace(old)
                broadcast = Accumulator((old,), (zero,), (other,), (), (old.dtype,))
                result.append(Combine(Level.VECTOR, broadcast))
        elif isinstance(statement, Lanes):
            result.append(statement)
        else:
            result.append(
                walk.map_bodies(statement, lambda inner: _write_from_first_lane(inner, lane))
            )
    return tuple(result)
