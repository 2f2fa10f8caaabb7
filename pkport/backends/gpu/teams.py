"""Teams on a GPU: a team is a block, and each of its threads is a few lanes of a warp.

Outside a vector range, a thread's lanes all compute the same values, and the first one writes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from pkport.analysis.effects import arrays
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
    Load,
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
    has_lanes: bool  # else a thread is one lane, whatever vector length was asked for
    may_diverge: bool  # its threads may come to different barriers
    gains_from_threads: bool  # else AUTO is one thread, as on a CPU


def lower_team(kernel: Kernel, body: Body) -> tuple[Body, GpuTeam]:
    team = kernel.team
    assert team
    lane, lanes = Var("lane", int64), Var("lanes", int64)
    shared = [
        each.target
        for each in walk.statements(body)
        if isinstance(each, For) and each.level is Level.THREAD
    ]
    found = divergence(body, [team.rank, *shared], arrays(body, Storage.LIST))
    may_diverge = any(each in found.statements for each in nested_launches.team_barriers(body))
    uses_threads = bool(shared) or any(
        team.rank in walk.reads(each) for each in walk.statements(body)
    )
    keeps_order = bool(shared and kernel.accumulator and kernel.accumulator.keeps_order)
    gains = uses_threads and not (
        may_diverge
        or keeps_order
        or _repeats_effects(kernel, body, found)
        or _shares_locals(kernel, body)
    )

    def change(loop: For, totals: list[Accumulator] | None) -> Iterable[Statement]:
        if loop.level is Level.THREAD and keeps_order:
            before, own = nested_launches.own_share(loop, team)
            return *before, own
        if loop.level is Level.THREAD:
            return _strided(loop, team.rank, team.size)
        if totals is None:
            return [loop]
        joined = (Combine(Level.VECTOR, total) for total in totals)
        return nested_launches.isolated(totals, (Lanes(_strided(loop, lane, lanes)), *joined))

    body = nested_launches.rewrite_launches(kernel, body, change)
    has_lanes = any(isinstance(each, Lanes) for each in walk.statements(body))
    return _written_once(body, lane) if has_lanes else body, GpuTeam(
        lane, lanes, has_lanes, may_diverge, gains
    )


def _repeats_effects(kernel: Kernel, body: Body, found: Divergence) -> bool:
    """Whether every thread would make the same update, as code that was tried only on CPUs may."""
    loaded = {each.array for each in walk.statements(body) if isinstance(each, Load)}

    def repeats(statement: Statement) -> bool:
        if statement in found.statements or getattr(statement, "level", None) is Level.THREAD:
            return False
        if isinstance(statement, Store):
            is_shared = statement.array.storage is not Storage.LIST
            return is_shared and statement.array in loaded and not found.varies(*statement.index)
        if isinstance(statement, Atomic | Print) or walk.target(statement) in kernel.totals:
            return True
        return any(repeats(each) for inner in walk.bodies(statement) for each in inner)

    return any(map(repeats, body))


def _shares_locals(kernel: Kernel, body: Body) -> bool:
    """Whether a thread range or the first thread sets a local for others, who have their own."""
    assert kernel.team
    is_first, mentions = (
        compare("equal", kernel.team.rank, const(0)),
        nested_launches.mentions_in(body),
    )
    totals = {*kernel.totals}.union(
        *(
            each.total.variables
            for each in nested_launches.team_barriers(body)
            if isinstance(each, Combine)
        )
    )
    return any(
        nested_launches.outlive(nested_launches.set_by(each) - totals, each, mentions)
        for each in walk.statements(body)
        if (isinstance(each, For) and each.level is Level.THREAD)
        or (isinstance(each, If) and each.condition == is_first)
    )


def _strided(loop: For, own: Expr, count: Expr) -> Body:
    """Neighbours take neighbouring indexes. A `For` would divide to find its length."""
    position, end = Var("position", int64), Label("range_end")
    passes = (
        If(compare("greater_equal", position, loop.stop), (Exit(end),)),
        Assign(loop.target, position),
        *loop.body,
        Assign(position, call("add", position, count)),
    )
    return Assign(position, call("add", loop.start, own)), Block(
        end, (Loop(passes),), position=loop.position
    )


def _written_once(body: Body, lane: Var) -> Body:
    result: list[Statement] = []
    for statement in body:
        is_private = isinstance(statement, Store) and statement.array.storage is Storage.LIST
        if isinstance(statement, Store | Atomic | Print) and not is_private:
            is_first = compare("equal", lane, const(0))
            result += Barrier(Level.VECTOR), If(is_first, (statement,)), Barrier(Level.VECTOR)
            if old := walk.target(statement):
                zero = const(0, old.dtype)
                told = Accumulator((old,), (zero,), (dataclasses.replace(old),), (), (old.dtype,))
                result.append(Combine(Level.VECTOR, told))
        elif isinstance(statement, Lanes):
            result.append(statement)
        else:
            result.append(walk.map_bodies(statement, lambda inner: _written_once(inner, lane)))
    return tuple(result)
