"""Lowers teams for a GPU: a team is a block, and each of its threads is a few lanes.

Outside a vector range, a thread's lanes all compute the same values, and the first one writes.

    parallel_for(TeamThreadRange(n), work)      ->      for k in range(rank, n, team_size): work(k)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from pkport.analysis.effects import arrays, loaded_arrays, team_barriers
from pkport.analysis.uniformity import Divergence, divergence
from pkport.backends.gpu.resolve_schedule import GpuTarget
from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import call, compare, const
from pkport.transforms import nested_launches


@dataclass(frozen=True)
class GpuTeam:
    lane: ir.Var
    lanes: ir.Var
    has_lanes: bool  # if not, a thread is one lane, whatever vector length was asked for
    may_diverge: bool  # its threads may come to different barriers
    gains_from_threads: bool  # if not, AUTO is one thread, as on a CPU


def lower_team(kernel: ir.Kernel, body: ir.Body, target: GpuTarget) -> tuple[ir.Body, GpuTeam]:
    team = kernel.team
    assert team
    lane, lanes = ir.Var("lane", int64), ir.Var("lanes", int64)
    shared = [loop.target for loop in walk.of_kind(body, ir.For) if loop.level is ir.Level.THREAD]
    varying = divergence(body, [team.rank, *shared], arrays(body, ir.Storage.LIST))
    may_diverge = not varying.statements.isdisjoint(team_barriers(body))
    uses_threads = bool(shared) or team.rank in walk.all_reads(body)
    keeps_order = bool(shared) and kernel.keeps_order
    gains = uses_threads and not (
        target.is_cpu
        or may_diverge
        or keeps_order
        or _repeats_effects(kernel, body, varying)
        or _shares_locals(kernel, body)
    )

    def change(loop: ir.For, totals: list[ir.Accumulator] | None) -> Iterable[ir.Statement]:
        if loop.level is ir.Level.THREAD and (keeps_order or target.is_cpu):
            before, share = nested_launches.own_share(loop, team)
            return *before, share
        if loop.level is ir.Level.THREAD:
            return _strided_loop(loop, team.rank, team.size)
        if totals is None or target.is_cpu:
            return [loop]
        joined = (ir.Combine(ir.Level.VECTOR, total) for total in totals)
        return nested_launches.accumulate_apart(
            totals, (ir.Lanes(_strided_loop(loop, lane, lanes)), *joined)
        )

    body = nested_launches.rewrite_launches(kernel, body, change)
    has_lanes = walk.contains(body, ir.Lanes)
    body = _write_from_first_lane(body, lane) if has_lanes else body
    return body, GpuTeam(lane, lanes, has_lanes, may_diverge, gains)


def _repeats_effects(kernel: ir.Kernel, body: ir.Body, varying: Divergence) -> bool:
    """Whether every thread would make the same update, as code that was tried only on CPUs may."""
    loaded = loaded_arrays(body)

    def repeats(statement: ir.Statement) -> bool:
        if statement in varying.statements or getattr(statement, "level", None) is ir.Level.THREAD:
            return False
        if isinstance(statement, ir.Store):
            is_shared = statement.array.storage is not ir.Storage.LIST
            return is_shared and statement.array in loaded and not varying.varies(*statement.index)
        if isinstance(statement, ir.Atomic | ir.Print) or walk.target(statement) in kernel.totals:
            return True
        return any(any(map(repeats, inner)) for inner in walk.bodies(statement))

    return any(map(repeats, body))


def _shares_locals(kernel: ir.Kernel, body: ir.Body) -> bool:
    """Whether a thread range or the first thread sets a local that other threads then read."""
    assert kernel.team
    is_first = compare("equal", kernel.team.rank, const(0))
    mentions = nested_launches.mentions_in(body)
    joined = (join.total.variables for join in team_barriers(body) if isinstance(join, ir.Combine))
    totals = {*kernel.totals}.union(*joined)
    return any(
        nested_launches.is_used_outside(nested_launches.set_by(part) - totals, part, mentions)
        for part in walk.statements(body)
        if (isinstance(part, ir.For) and part.level is ir.Level.THREAD)
        or (isinstance(part, ir.If) and part.condition == is_first)
    )


def _strided_loop(loop: ir.For, rank: ir.Expr, count: ir.Expr) -> ir.Body:
    """Gives neighbouring ranks neighbouring indexes. A `For` would divide to find its length."""
    position, end = ir.Var("position", int64), ir.Label("range_end")
    steps = (
        ir.If(compare("greater_equal", position, loop.stop), (ir.Exit(end),)),
        ir.Assign(loop.target, position),
        *loop.body,
        ir.Assign(position, call("add", position, count)),
    )
    start = ir.Assign(position, call("add", loop.start, rank))
    return start, ir.Block(end, (ir.Loop(steps),), position=loop.position)


def _write_from_first_lane(body: ir.Body, lane: ir.Var) -> ir.Body:
    result: list[ir.Statement] = []
    for statement in body:
        is_private = isinstance(statement, ir.Store) and statement.array.storage is ir.Storage.LIST
        if isinstance(statement, ir.Store | ir.Atomic | ir.Print) and not is_private:
            is_first = compare("equal", lane, const(0))
            result += (
                ir.Barrier(ir.Level.VECTOR),
                ir.If(is_first, (statement,)),
                ir.Barrier(ir.Level.VECTOR),
            )
            if old := walk.target(statement):
                zero, other = const(0, old.dtype), dataclasses.replace(old)
                broadcast = ir.Accumulator((old,), (zero,), (other,), (), (old.dtype,))
                result.append(ir.Combine(ir.Level.VECTOR, broadcast))
        elif isinstance(statement, ir.Lanes):
            result.append(statement)
        else:
            result.append(
                walk.map_bodies(statement, lambda inner: _write_from_first_lane(inner, lane))
            )
    return tuple(result)
