"""Launches inside a team's workunit."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

from pkport.debug import accumulators, numbers, randoms
from pkport.debug.functions import RewrittenFunctions
from pkport.debug.kernel_rewriter import LaunchRole
from pkport.debug.memory import Item, Site
from pkport.debug.static_facts import StaticFacts
from pkport.debug.teams import DebugMember
from pkport.ir import hierarchy, reducers
from pkport.ir.nodes import Level, Pattern
from pkport.translator.parallelism.reductions import is_reducer
from pkport.translator.source import local_names


def indexes_of_box(begin: Item, end: Item) -> Iterator[Item]:
    """A box's indexes in C order. `itertools.product` would first list every index of each axis."""
    if not begin or any(map(operator.ge, begin, end)):
        return iter([] if begin else [()])
    return (
        (k, *rest) for k in range(begin[0], end[0]) for rest in indexes_of_box(begin[1:], end[1:])
    )


def _member(site: Site, team: Any) -> DebugMember:
    if not isinstance(team, DebugMember):
        site.wrong_type(
            f"expected the team, not {team!r:.60}",
            "Launch with a TeamPolicy, and pass the workunit's first parameter.",
        )
    return team


def single(functions: RewrittenFunctions, site: Site, scope: Any, function: Any, /) -> None:
    member = _member(site, getattr(scope, "value", None))
    is_per_team = isinstance(scope, hierarchy.PerTeam)
    if Level.VECTOR in member.levels or (is_per_team and member.levels):
        site.refuse(*hierarchy.SINGLE_IN_LAUNCH)
    if not (is_per_team and member.rank):
        functions.helper(function)()


def _bounds(nested_range: hierarchy.NestedRange) -> tuple[Item, Item]:
    bounds = tuple(map(int, nested_range.bounds))
    if isinstance(nested_range, hierarchy.TeamThreadMDRange):
        return (0,) * len(bounds), bounds
    begin, end = (0, *bounds)[-2:]
    return (begin,), (end,)


def _spec_of(site: Site, extra: Any) -> accumulators.AccumulatorSpec:
    if is_reducer(extra) and getattr(extra, "result", None) is None:
        return accumulators.AccumulatorSpec(extra)
    if numbers.is_number(extra):
        return accumulators.AccumulatorSpec(initial=extra)
    site.wrong_type(
        f"expected a reducer or an initial value, not {extra!r:.60}",
        "A nested launch returns its result.",
    )


def launch(
    functions: RewrittenFunctions,
    facts: StaticFacts,
    pattern: Pattern,
    site: Site,
    /,
    *args: Any,
    initial_value: Any = None,
) -> Any:
    if args and isinstance(args[0], str | None):
        args = args[1:]
    nested_range, function, *extras = *args, None, initial_value
    definition = functions.definition(function)
    if not (isinstance(nested_range, hierarchy.NestedRange) and definition):
        site.refuse(*hierarchy.BAD_NESTED_LAUNCH)
    member, (begin, end) = _member(site, nested_range.team), _bounds(nested_range)
    level = Level.VECTOR if isinstance(nested_range, hierarchy.ThreadVectorRange) else Level.THREAD
    if Level.VECTOR in member.levels or level in member.levels:
        site.refuse(*hierarchy.BAD_NESTING)
    is_scan = pattern is Pattern.SCAN
    parameters = [arg.arg for arg in local_names.parameters(definition.source.node)]
    parameters = parameters[hasattr(function, "__self__") :]
    names = tuple(parameters[len(begin) : len(parameters) - is_scan])
    specs = [_spec_of(site, extra) for extra in extras if extra is not None]
    if bool(names) == (pattern is Pattern.FOR) or len(specs) not in (0, len(names)):
        site.wrong_type(
            "this launch's function does not take its indexes and its accumulators",
            f"It takes ({', '.join(parameters)}).",
        )
    specs = specs or [accumulators.AccumulatorSpec()] * len(names)
    definition = definition.with_result_in(names)
    role = LaunchRole(names, tuple(spec.is_free for spec in specs), is_scan)
    body = functions.rewrite(function, definition, role)
    types = facts.nested_types(parameters[0], names)
    totals = [
        accumulators.begin(definition, name, spec, types, is_sure=False)
        for name, spec in zip(names, specs, strict=True)
    ]

    indexes, key = indexes_of_box(begin, end), (member.strand.actor.barriers, site.position)
    if level is Level.THREAD:
        # Members take their turns in order, so they can all add to the first one's accumulators.
        totals = member.team.totals.setdefault(key, totals) if totals else totals
        count = math.prod(max(stop - start, 0) for start, stop in zip(begin, end, strict=True))
        in_order = is_scan or any(isinstance(spec.reducer, reducers.Reducer) for spec in specs)
        share = count if in_order else -(-count // member.team.size)
        indexes = itertools.islice(indexes, member.rank * share, (member.rank + 1) * share)
    for index in _enter_each(member, level, indexes):
        body(*index, *totals, *[True] * is_scan)
    if not totals:
        return None
    if level is Level.THREAD:
        member.team_barrier(site)
        member.team.totals.pop(key, None)
    return accumulators.result_of(totals, lambda number: number)


def _enter_each(member: DebugMember, level: Level, indexes: Iterator[Item]) -> Iterator[Item]:
    """Yields each index, with `member` acting as that index for races and random numbers."""
    strand, outer = member.strand, member.strand.actor
    member.launches += 1
    number = member.launches
    member.levels.append(level)
    with randoms.nested_streams(strand, is_of_team=level is Level.THREAD) as seed:
        for index in indexes:
            strand.actor = outer._replace(path=(*outer.path, (number, index)))
            seed(index)
            yield index
    strand.actor = outer
    member.levels.pop()
