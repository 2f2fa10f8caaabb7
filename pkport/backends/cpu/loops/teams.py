"""Teams on a CPU: one core runs all of a team's threads, and nested loops become SIMD."""

from __future__ import annotations

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from pkport.analysis.effects import written_arrays
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.vectorize.cost_model import lane_count, lanes_pay
from pkport.backends.cpu.vectorize.vectorize_items import NoLanesError, run_in_lanes
from pkport.backends.vector_target import VectorTarget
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
    Kernel,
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
from pkport.transforms.inner_loops import with_prefetches


def _partial_sums(totals: Sequence[Accumulator]) -> int:
    """How many a nested reduction has, whatever the vector width."""
    return 16 if all(var.dtype.itemsize <= 4 for total in totals for var in total.variables) else 8


def lower_team(
    kernel: Kernel,
    body: Body,
    target: VectorTarget,
    racy: Collection[Array],
    *,
    in_order: bool,
    with_lanes: bool,
) -> Body:
    """A nested launch that writes one of the `racy` arrays gets no lanes."""
    team = kernel.team
    assert team

    def change(loop: For, totals: list[Accumulator] | None) -> Iterable[Statement]:
        before: Body = ()
        if loop.level is Level.THREAD and not team.is_solo:
            before, loop = nested_launches.own_share(loop, team)
        is_innermost = not any(getattr(each, "level", None) for each in walk.statements(loop.body))
        if totals is None or in_order or not is_innermost:
            return *before, loop
        may_widen = with_lanes and written_arrays(loop.body).isdisjoint(racy)
        in_lanes = _in_lanes(loop, totals, target) if may_widen else None
        return *before, *_interleaved(loop, totals, in_lanes)

    body = nested_launches.rewrite_launches(kernel, body, change)
    if team.is_solo or nested_launches.team_barriers(body):
        return body
    return (For(team.rank, const(0), team.size, ONE, body),)


def _in_lanes(
    loop: For, totals: Sequence[Accumulator], target: VectorTarget
) -> tuple[Lanes, tuple[Var, ...]] | None:
    try:
        wide = run_in_lanes(
            loop.body, loop.target, [var for total in totals for var in total.variables]
        )
    except NoLanesError:
        return None
    inside = list(walk.statements(wide.body))
    loaded = {each.array for each in inside if isinstance(each, Load)}
    if any(
        isinstance(each, Store) and each.array in loaded and any(k.wide for k in each.index)
        for each in inside
    ):
        return None
    width = lane_count(wide.body, target)
    if totals:
        width = min(width, _partial_sums(totals))
    return (
        (Lanes(wide.body, width), wide.totals)
        if lanes_pay(loop.body, wide.body, width, target)
        else None
    )


def _interleaved(
    loop: For, totals: Sequence[Accumulator], in_lanes: tuple[Lanes, tuple[Var, ...]] | None
) -> Body:
    """Passes update the partial sums in turn, in lanes or not, so both ways give the same bits."""
    if in_lanes is None and all(total.is_exact for total in totals):
        return (loop,)
    variables, partial_sums = (
        [var for total in totals for var in total.variables],
        _partial_sums(totals),
    )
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
    if in_lanes:
        lanes, twins = in_lanes
        chunk = const(partial_sums if totals else lanes.width)
        first, part, rest = Var("first", int64), Var("part", int64), Var("rest", int64)
        whole = call(
            "bitwise_and", call("range_length", loop.start, loop.stop, ONE), const(-chunk.value)
        )
        steps.append(Assign(rest, call("add", loop.start, whole)))
        if chunk.value == lanes.width:  # the partial sums stay in registers
            body = (Assign(loop.target, first), *with_prefetches(lanes.body))
            passes = For(first, loop.start, rest, chunk, body)
            steps.append(Lanes(around((passes,), twins, const(0)), lanes.width))
        else:
            lanes = dataclasses.replace(lanes, body=around(lanes.body, twins, part))
            body = (Assign(loop.target, call("add", first, part)), lanes)
            parts = For(part, const(0), chunk, const(lanes.width), body)
            steps.append(For(first, loop.start, rest, chunk, (parts,)))
    place = call("bitwise_and", call("subtract", loop.target, loop.start), const(partial_sums - 1))
    steps.append(
        dataclasses.replace(
            loop, start=rest, body=around(loop.body, variables, place), is_brief=bool(in_lanes)
        )
    )
    if not totals:
        return tuple(steps)

    k, j = Var("k", int64), Var("k", int64)
    identities = (each for total in totals for each in total.identity)
    clear = tuple(Store(array, (k,), each) for array, each in zip(sums, identities, strict=True))
    others = (var for total in totals for var in total.others)
    fold = (
        *(Load(var, array, (j,)) for var, array in zip(others, sums, strict=True)),
        *(each for total in totals for each in total.join),
    )
    reset = (
        Assign(*pair)
        for total in totals
        for pair in zip(total.variables, total.identity, strict=True)
    )
    count = const(partial_sums)
    return nested_launches.isolated(
        totals,
        (For(k, const(0), count, ONE, clear), *steps, *reset, For(j, const(0), count, ONE, fold)),
    )


def kept_across(body: Body) -> dict[Statement, list[Var | Array]]:
    """For each barrier, the variables and lists that a thread may still need after it."""
    local = temporaries(body)
    first: dict[object, int] = {}
    last: defaultdict[object, int] = defaultdict(int)
    owned: dict[Var | Array, None] = {}
    clock = 0

    def visit(statements: Body) -> set[object]:
        nonlocal clock
        seen: set[object] = set()
        for statement in statements:
            start = clock = clock + 1
            array = getattr(statement, "array", None)
            own = [
                each
                for each in (
                    walk.target(statement),
                    array and array.storage is Storage.LIST and array,
                )
                if each
            ]
            owned.update(dict.fromkeys(own))
            here: set[object] = {statement, *walk.reads(statement), *own}
            for each in here:
                first.setdefault(each, start)
                last[each] = start
            for inner in walk.bodies(statement):
                here |= visit(inner)
            clock += 1
            # The next pass of a loop may read whatever is not made anew within each pass.
            for each in here if isinstance(statement, For | Loop) else ():
                if not isinstance(each, Statement) and (each not in local or first[each] <= start):
                    first[each], last[each] = min(first[each], start), clock
            seen |= here
        return seen

    visit(body)
    # A vector lives only within its lanes.
    scalars = [each for each in owned if not (isinstance(each, Var) and each.wide)]
    team_barriers = sorted(nested_launches.team_barriers(body), key=first.__getitem__)
    times = [first[each] for each in team_barriers]
    kept: dict[Statement, list[Var | Array]] = {each: [] for each in team_barriers}
    for each in scalars:
        for k in range(bisect.bisect(times, first[each]), bisect.bisect(times, last[each])):
            kept[team_barriers[k]].append(each)
    return kept
