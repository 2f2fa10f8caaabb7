"""What a launch asks of a workunit, and the role that gives each of its parameters."""

from __future__ import annotations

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
from pkport.view_fields import is_element

DESTINATION = "pk_destination"  # the name of the View into which a lambda's value is stored


@dataclass(frozen=True)
class LaunchSite:
    work: Any
    pattern: Pattern
    rank: int
    keywords: Mapping[str, Any]
    extras: tuple[Any, ...] = ()  # what follows the workunit: reducers, initial values or Views
    initial: Any = None  # from `initial_value=`
    in_order: bool = False
    team_size: int | None = None  # under a TeamPolicy: 1 if teams have one thread, else 0
    is_distributed: bool = False


@dataclass(frozen=True)
class ParameterRoles:
    """A workunit's parameter names, by their role."""

    function: FunctionType
    options: Options
    source: loading.FunctionSource  # a lambda's body is rewritten into an assignment
    receiver: list[str]  # `self`, for a method
    indexes: list[str]  # or the team
    accumulators: list[str]
    final: list[str]  # a scan's flag
    users: list[str]  # the rest, which take the launch's keywords


def is_destination(extra: Any) -> bool:
    """Whether `extra` is a View for a result. An element that was read from a View is not."""
    return not is_element(extra) and isinstance(classifier.model_of(extra), strided.DATA_TYPES)


@deep_trees()
def parameters_of(site: LaunchSite) -> ParameterRoles:
    """Give each parameter its role. Raises TypeError if the launch's arguments do not fit."""
    is_method = isinstance(site.work, MethodType)
    function = site.work.__func__ if is_method else site.work
    options = options_of(function)
    is_lambda = options is not None and function.__code__.co_name == "<lambda>"
    if not (options and (options.is_workunit or is_lambda)):
        name = getattr(function, "__qualname__", None) or type(function).__name__
        raise TypeError(f"'{name}' is not a workunit; decorate a function with @pk.workunit")
    launch, title = f"parallel_{site.pattern.name.lower()}", f"workunit '{function.__name__}'"
    signature = inspect.signature(function, follow_wrapped=False).parameters
    if any(arg.kind in (arg.VAR_POSITIONAL, arg.VAR_KEYWORD) for arg in signature.values()):
        raise TypeError(f"{title} cannot take *args or **kwargs; name each parameter")
    if site.team_size is not None and site.pattern is Pattern.SCAN:
        raise TypeError(
            "parallel_scan takes no TeamPolicy; scan inside a team with a nested launch"
        )
    source = loading.find(function)
    names, first = list(signature), is_method + site.rank
    count = int(site.pattern is not Pattern.FOR)
    is_scan = site.pattern is Pattern.SCAN
    changed = set(local_names.assigned_in(source.node))

    def has_argument(name: str) -> bool:
        return name in site.keywords or signature[name].default is not inspect.Parameter.empty

    def may_accumulate(name: str) -> bool:
        is_marked = isinstance(signature[name].annotation, type_hints.AccAnnotation)
        return is_marked or is_lambda or name in changed

    # Further accumulators are the parameters that get no argument, and that the workunit updates.
    for name in names[first + 1 : len(names) - is_scan] if count else ():
        if has_argument(name) or not (may_accumulate(name) or count < len(site.extras)):
            break
        count += 1
    leading = first + count + is_scan
    if len(names) < leading or not set(names[:leading]).isdisjoint(site.keywords):
        index = "an index" if site.rank == 1 else f"{site.rank} indexes"
        index = index if site.team_size is None else "the team"
        roles = [index, *["the accumulator"] * bool(count), *["the final-pass flag"] * is_scan]
        raise TypeError(
            f"for this launch, the first parameters of {title} must be {', then '.join(roles)}, "
            f"with no keyword for them; it takes ({', '.join(names)})"
        )
    stores = is_lambda and not count and len(site.extras) == 1 and is_destination(site.extras[0])
    if len(site.extras) not in (0, count) and not stores:
        extras = "[, a reducer or initial_value for each accumulator]" if count else ""
        raise TypeError(
            f"{launch}: expected ([label,] policy, workunit{extras}), "
            "followed by the workunit's own arguments as keywords"
        )
    has_initial = not all(is_reducer(extra) or is_destination(extra) for extra in site.extras)
    if site.initial is not None and has_initial:
        raise TypeError(f"{launch}: got two initial values")
    for name in site.keywords:
        if name not in names:
            raise TypeError(f"{title} has no parameter '{name}'; it takes ({', '.join(names)})")
    for name in names[leading:]:
        if not has_argument(name):
            remedy = f"pass it as {name}=..."
            if not count and name == names[first] and may_accumulate(name):
                remedy += ", or launch with parallel_reduce if it is an accumulator"
            elif name == names[first] and len(name) == 1 and not count and not is_lambda:
                remedy += ", or launch over an MDRangePolicy with another axis if it is an index"
            raise TypeError(f"{title} is missing its argument '{name}'; {remedy}")
    indexes, accumulators = names[is_method:first], names[first : first + count]
    if is_lambda:
        element = local_names.element_of(DESTINATION, indexes) if stores else None
        source = source.with_result_in(element or local_names.target_for(accumulators))
    receiver, final, users = names[:is_method], names[first + count : leading], names[leading:]
    return ParameterRoles(function, options, source, receiver, indexes, accumulators, final, users)
