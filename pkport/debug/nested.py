"""Launches inside a team's workunit."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

from pkport.debug import numbers, randoms, totals
from pkport.debug.forecast import Forecast
from pkport.debug.functions import RewrittenFunctions
from pkport.debug.kernel_rewriter import LaunchRole
from pkport.debug.memory import Place
from pkport.debug.races import Item
from pkport.debug.teams import Member
from pkport.errors import KernelTypeError, TranslationError
from pkport.ir import hierarchy, reducers
from pkport.ir.nodes import Level, Pattern
from pkport.translator.parallelism.reductions import is_reducer
from pkport.translator.source import local_names


def box(begin: Item, end: Item) -> Iterator[Item]:
    """Its indexes in C's order. `itertools.product` would first list every index of each axis."""
    if not begin or any(map(operator.ge, begin, end)):
        return iter([] if begin else [()])
    return ((k, *rest) for k in range(begin[0], end[0]) for rest in box(begin[1:], end[1:]))


def _member(place: Place, team: Any) -> Member:
    if not isinstance(team, Member):
        raise KernelTypeError.at(
            place.position,
            f"expected the team, not {team!r:.60}",
            "Launch with a TeamPolicy, and pass the workunit's first parameter.",
        )
    return team


def single(functions: RewrittenFunctions, place: Place, who: Any, function: Any, /) -> None:
    member = _member(place, getattr(who, "value", None))
    is_per_team = isinstance(who, hierarchy.PerTeam)
    if Level.VECTOR in member.levels or (is_per_team and member.levels):
        raise TranslationError.at(
            place.position,
            "this single would run once for each index of the nested launch around it",
            "Move it out of that launch.",
        )
    if not (is_per_team and member.rank):
        functions.helper(function)()


def _bounds(spread: hierarchy.NestedRange) -> tuple[Item, Item]:
    bounds = tuple(map(int, spread.bounds))
    if isinstance(spread, hierarchy.TeamThreadMDRange):
        return (0,) * len(bounds), bounds
    begin, end = (0, *bounds)[-2:]
    return (begin,), (end,)


def _wish(place: Place, extra: Any) -> totals.Wish:
    if is_reducer(extra) and getattr(extra, "result", None) is None:
        return totals.Wish(extra)
    if numbers.is_number(extra):
        return totals.Wish(initial=extra)
    raise KernelTypeError.at(
        place.position,
        f"expected a reducer or an initial value, not {extra!r:.60}",
        "A nested launch returns its result.",
    )


def launch(
    functions: RewrittenFunctions,
    forecast: Forecast,
    pattern: Pattern,
    place: Place,
    /,
    *args: Any,
    initial_value: Any = None,
) -> Any:
    where = place.position
    spread, function, *extras = *args[isinstance((*args, 0)[0], str | None) :], None, initial_value
    definition = functions.definition(function)
    if not (isinstance(spread, hierarchy.NestedRange) and definition):
        raise TranslationError.at(
            where,
            "inside a workunit, a launch takes a nested range and a function",
            "Launch with a TeamPolicy and use pk.TeamThreadRange(team, n), or write a for loop.",
        )
    member, (begin, end) = _member(place, spread.team), _bounds(spread)
    level = Level.VECTOR if isinstance(spread, hierarchy.ThreadVectorRange) else Level.THREAD
    if Level.VECTOR in member.levels or level in member.levels:
        raise TranslationError.at(
            where,
            "only a ThreadVectorRange can be nested in another range, and only in a thread range",
            "Write a for loop.",
        )
    is_scan = pattern is Pattern.SCAN
    parameters = [arg.arg for arg in local_names.parameters(definition.source.node)]
    parameters = parameters[hasattr(function, "__self__") :]
    names = tuple(parameters[len(begin) : len(parameters) - is_scan])
    wishes = [_wish(place, each) for each in extras if each is not None]
    if bool(names) == (pattern is Pattern.FOR) or len(wishes) not in (0, len(names)):
        raise KernelTypeError.at(
            where,
            "this launch's function does not take its indexes and its accumulators",
            f"It takes ({', '.join(parameters)}).",
        )
    wishes = wishes or [totals.Wish()] * len(names)
    definition = definition.with_result_in(names)
    role = LaunchRole(tuple(zip(names, (wish.is_free for wish in wishes), strict=True)), is_scan)
    body = functions.rewrite(function, definition, role)
    known = forecast.nested_types(parameters[0], names)
    sums = [
        totals.begin(definition, name, wish, known, is_sure=False)
        for name, wish in zip(names, wishes, strict=True)
    ]

    indexes, key = box(begin, end), (member.strand.actor.barriers, where)
    if level is Level.THREAD:
        # Members take their turns in order, so they can all add to the first one's accumulators.
        sums = member.team.totals.setdefault(key, sums) if sums else sums
        count = math.prod(max(stop - start, 0) for start, stop in zip(begin, end, strict=True))
        in_order = is_scan or any(isinstance(wish.reducer, reducers.Reducer) for wish in wishes)
        share = count if in_order else -(-count // member.team.size)
        indexes = itertools.islice(indexes, member.rank * share, (member.rank + 1) * share)
    for index in _entered(member, level, indexes):
        body(*index, *sums, *[True] * is_scan)
    if not sums:
        return None
    if level is Level.THREAD:
        member.team_barrier(place)
        member.team.totals.pop(key, None)
    results = tuple(each.result(lambda number: number) for each in sums)
    return results if len(results) > 1 else results[0]


def _entered(member: Member, level: Level, indexes: Iterator[Item]) -> Iterator[Item]:
    """Makes `member` act as each index in turn."""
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
