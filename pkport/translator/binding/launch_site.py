"""What a launch asks of a workunit, and the role that gives each of its parameters."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from pkport import classifier, strided
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Pattern
from pkport.translator.binding import type_hints
from pkport.translator.parallelism.reductions import is_reducer
from pkport.translator.source import loading, local_names
from pkport.translator.source.decorators import Options, options_of

DESTINATION = "pk_destination"  # what a lambda that stores its value calls the View


@dataclass(frozen=True)
class LaunchSite:
    work: Any
    pattern: Pattern
    rank: int
    keywords: Mapping[str, Any]
    extras: tuple[Any, ...] = ()  # what follows the workunit: reducers, initial values or Views
    initial: Any = None  # from `initial_value=`
    in_order: bool = False
    team_size: int | None = None  # under a TeamPolicy: 1 if it is sure to be, else 0
    is_distributed: bool = False


@dataclass(frozen=True)
class ParameterRoles:
    """A workunit's parameter names, by their role."""

    function: FunctionType
    options: Options
    source: loading.FunctionSource  # a lambda's is changed to put its value where it belongs
    receiver: list[str]  # `self`, for a method
    indexes: list[str]  # or the team
    accumulators: list[str]
    final: list[str]  # a scan's flag
    users: list[str]


def is_destination(extra: Any) -> bool:
    """Whether it is a View for a result. One element read from a View is a number."""
    return not getattr(extra, "_is_element", False) and isinstance(
        classifier.model_of(extra), strided.DATA_TYPES
    )


def _usage(site: LaunchSite) -> TypeError:
    extra = {Pattern.FOR: ""}.get(
        site.pattern, "[, a reducer or initial_value for each accumulator]"
    )
    return TypeError(
        f"parallel_{site.pattern.name.lower()}: expected ([label,] policy, workunit{extra}), "
        "followed by the workunit's own arguments as keywords"
    )


@deep_trees()
def parameters_of(site: LaunchSite) -> ParameterRoles:
    """Raises TypeError unless the launch's arguments are those that the workunit takes."""
    is_method = isinstance(site.work, MethodType)
    function = site.work.__func__ if is_method else site.work
    options = options_of(function)
    is_lambda = options is not None and function.__code__.co_name == "<lambda>"
    if not (options and (options.is_workunit or is_lambda)):
        name = getattr(function, "__qualname__", None) or type(function).__name__
        raise TypeError(f"'{name}' is not a workunit; decorate a function with @pk.workunit")
    title = f"workunit '{function.__name__}'"
    found = inspect.signature(function, follow_wrapped=False).parameters
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in found.values()):
        raise TypeError(f"{title} cannot take *args or **kwargs; name each parameter")
    if site.team_size is not None and site.pattern is Pattern.SCAN:
        raise TypeError(
            "parallel_scan takes no TeamPolicy; scan inside a team with a nested launch"
        )
    code = loading.find(function)
    names, first = list(found), is_method + site.rank
    count = int(site.pattern is not Pattern.FOR)
    is_scan = site.pattern is Pattern.SCAN
    changed = set(local_names.assigned_in(code.node))
    # Further accumulators are the parameters that get no argument, and that the workunit updates.
    for name in names[first + 1 : len(names) - is_scan] if count else ():
        is_given = name in site.keywords or found[name].default is not inspect.Parameter.empty
        is_marked = isinstance(found[name].annotation, type_hints.AccAnnotation) or count < len(
            site.extras
        )
        if is_given or not (is_marked or name in changed or is_lambda):
            break
        count += 1
    leading = first + count + is_scan
    if len(names) < leading or not set(names[:leading]).isdisjoint(site.keywords):
        index = (
            "the team"
            if site.team_size is not None
            else "an index"
            if site.rank == 1
            else f"{site.rank} indexes"
        )
        roles = [index, *["the accumulator"] * bool(count), *["the final-pass flag"] * is_scan]
        raise TypeError(
            f"for this launch, the first parameters of {title} must be {', then '.join(roles)}, "
            f"with no keyword for them; it takes ({', '.join(names)})"
        )
    stores = is_lambda and not count and len(site.extras) == 1 and is_destination(site.extras[0])
    if len(site.extras) not in (0, count) and not stores:
        raise _usage(site)
    if site.initial is not None and not all(
        is_reducer(each) or is_destination(each) for each in site.extras
    ):
        raise TypeError(f"parallel_{site.pattern.name.lower()}: got two initial values")
    for name in site.keywords:
        if name not in names:
            raise TypeError(f"{title} has no parameter '{name}'; it takes ({', '.join(names)})")
    for name in names[leading:]:
        if name not in site.keywords and found[name].default is inspect.Parameter.empty:
            remedy = f"pass it as {name}=..."
            is_marked = isinstance(found[name].annotation, type_hints.AccAnnotation)
            if not count and name == names[first] and (is_marked or is_lambda or name in changed):
                remedy += ", or launch with parallel_reduce if it is an accumulator"
            elif name == names[first] and len(name) == 1 and not count and not is_lambda:
                remedy += ", or launch over an MDRangePolicy with another axis if it is an index"
            raise TypeError(f"{title} is missing its argument '{name}'; {remedy}")
    indexes, accumulators = names[is_method:first], names[first : first + count]
    if is_lambda:
        target = (
            local_names.element_of(DESTINATION, indexes)
            if stores
            else local_names.target_for(accumulators)
        )
        code = dataclasses.replace(code, node=local_names.with_result_in(code.node, target))
    return ParameterRoles(
        function,
        options,
        code,
        names[:is_method],
        indexes,
        accumulators,
        names[first + count : leading],
        names[leading:],
    )
