"""Runs a launch on the Debug space."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport.debug import numbers, totals
from pkport.debug.forecast import Forecast
from pkport.debug.hooks import DebugHooks
from pkport.debug.kernel_rewriter import LaunchRole
from pkport.debug.memory import Watcher, adapted
from pkport.debug.nested import box
from pkport.debug.races import Actor, Strand
from pkport.debug.teams import Team
from pkport.errors import DeviceError
from pkport.ir.nodes import Pattern
from pkport.ir.random import RandomPool
from pkport.parallel.request import STAGE, Request
from pkport.runtime import profiling
from pkport.translator.binding import type_hints
from pkport.translator.binding.launch_site import (
    DESTINATION,
    ParameterRoles,
    is_destination,
    parameters_of,
)
from pkport.translator.language.conversions import fits
from pkport.translator.parallelism.reductions import is_reducer


def _require_fit(function: FunctionType, name: str, annotation: Any, value: Any) -> None:
    """Translating leaves this check of an argument to the compiled kernel."""
    dtype, value = type_hints.scalar_type(annotation), numbers.plain(value)
    if dtype and dtype.is_integer and isinstance(value, int | np.integer):
        if not fits(int(value), dtype):
            subject = f"argument '{name}' of workunit '{function.__name__}'"
            raise OverflowError(f"{subject}: {value} out of bounds for {dtype}")


def _on_host(name: str, value: Any, *, is_atomic: bool = False) -> Any:
    found = adapted(value, is_atomic=is_atomic)
    if (gpu := strided.gpu_of(found)) is not None:
        raise DeviceError.on_host(name, gpu, "Debug")
    return found


def _arguments(
    request: Request, names: ParameterRoles, declared: Mapping[str, Any]
) -> dict[str, Any]:
    defaults = inspect.signature(names.function, follow_wrapped=False).parameters
    found = {}
    for name in names.users:
        value, annotation = request.keywords.get(name, defaults[name].default), declared.get(name)
        _require_fit(names.function, name, annotation, value)
        value = _on_host(name, value, is_atomic=name in names.options.atomic)
        if isinstance(annotation, type_hints.ConstAnnotation):
            value = _as_python(value)
            value = annotation.element(value) if annotation.element else value
        if name in request.keywords or defaults[name].kind is not inspect.Parameter.POSITIONAL_ONLY:
            found[name] = value
    return found


def _wishes(request: Request, count: int) -> list[totals.Wish]:
    if not count:
        return []
    is_spread = count > 1 and isinstance(request.initial, tuple | list)
    initials = (
        request.initial
        if is_spread
        else [request.initial] * (count if request.initial is None else 1)
    )
    if len(initials) != count:
        raise TypeError(
            f"initial_value needs a tuple with a value for each of the {count} accumulators"
        )
    wishes = []
    for extra, initial in zip(request.extras or [None] * count, initials, strict=True):
        if is_reducer(extra):
            result = _on_host("result", getattr(extra, "result", None))
            wishes.append(totals.Wish(extra, initial, result))
        elif is_destination(extra):
            wishes.append(totals.Wish(None, initial, _on_host("result", extra)))
        else:
            wishes.append(totals.Wish(None, initial if extra is None else extra))
    return wishes


def _require_room(destination: Any, count: int) -> None:
    if not (isinstance(destination, np.ndarray) and destination.ndim <= 1):
        raise TypeError("a reduction's result goes into a View of rank 0 or 1")
    strided.begin_write(destination, "'result'", ", and the launch writes to it")
    if destination.size != count:
        raise ValueError(f"the result has {count} number(s), and its View has {destination.size}")


def _as_python(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic | np.ndarray) else number


def _result(sums: Sequence[totals.Total], wishes: Sequence[totals.Wish]) -> Any:
    for total, wish in zip(sums, wishes, strict=True):
        if (view := wish.destination) is not None:
            view.flat = [
                numbers.stored(each, dtypes.as_dtype(view.dtype)) for each in total.parts()
            ]
    if all(wish.destination is not None for wish in wishes):
        return None
    results = tuple(total.result(_as_python) for total in sums)
    return results if len(results) > 1 else results[0]


def _run_items(request: Request, watcher: Watcher, body: Callable[..., None]) -> None:
    for item in box(request.begin, request.end):
        if request.team:
            Team(item[0], request.end[0], request.policy._pkport_team, watcher, body).run()
        else:
            watcher.strand = Strand(Actor(item))
            body(*item)


def run(request: Request) -> Any:
    names, forecast = parameters_of(request.site()), Forecast(request.site())
    receiver = request.work.__self__ if names.receiver else None
    stores = request.extras and not names.accumulators
    extra = {DESTINATION: _on_host("view", request.extras[0])} if stores else {}
    hooks = DebugHooks(forecast, names.options.atomic)
    definition = hooks.functions.define(names.function, receiver, names.source, extra)
    keywords = _arguments(request, names, definition.declared)

    wishes, known, sums = _wishes(request, len(names.accumulators)), iter(forecast.types), []
    if is_partial := STAGE in request.keywords:
        wishes = [totals.Wish(wish.reducer) for wish in wishes]
    for name, wish in zip(names.accumulators, wishes, strict=True):
        _require_fit(names.function, "initial_value", definition.declared.get(name), wish.initial)
        sums.append(totals.begin(definition, name, wish, known, is_sure=True))
        if wish.destination is not None:
            _require_room(wish.destination, len(sums[-1].parts()))

    is_scan = request.pattern is Pattern.SCAN
    role = LaunchRole(
        tuple(zip(names.accumulators, (w.is_free for w in wishes), strict=True)), is_scan
    )
    function = hooks.functions.rewrite(request.work, definition, role)
    at_hand = *keywords.values(), *getattr(receiver, "__dict__", {}).values()
    hooks.draws.at_hand = [each for each in at_hand if isinstance(each, RandomPool)]
    for pool in forecast.pools:
        hooks.draws.use(pool)

    others = *sums, *[True] * is_scan
    size = sum(value.nbytes for value in keywords.values() if isinstance(value, np.ndarray))
    with profiling.launching(request.label, request.work, size), np.errstate(all="ignore"):
        _run_items(request, hooks.watcher, lambda *item: function(*item, *others, **keywords))
        if is_partial:  # one rank's, which pkport.distributed joins with the others'
            return [number for each in sums for number in each.unrounded()]
        return _result(sums, wishes)
