"""The dispatch functions. They live in the core, which calls this module on a cold launch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from pkport import _core, classifier
from pkport._core import parallel_for, parallel_reduce, parallel_scan
from pkport.ir.nodes import Pattern
from pkport.parallel import policies
from pkport.parallel.request import IRWorkunit, Request
from pkport.runtime.spaces import ExecutionSpace
from pkport.translator.binding.launch_site import parameters_of

__all__ = ["parallel_for", "parallel_reduce", "parallel_scan"]


def _specialise(fields: tuple[Any, ...]) -> _core.Variant:
    request = Request.from_core(fields)
    return request.executable().variant(len(request.keywords), len(request.extras))


def _interpret(fields: tuple[Any, ...]) -> Any:
    request = Request.from_core(fields)
    if isinstance(request.work, list | tuple):
        return _run_list(request)
    if isinstance(request.work, IRWorkunit):
        raise TypeError(f"'{request.work.__name__}' is IR, with no Python for Debug to run")
    from pkport.debug.runner import run

    return run(request)


def _run_list(request: Request) -> None:
    """`parallel_for(policy, [first, second], args_0={...}, args_1={...})`."""
    names = [f"args_{k}" for k in range(len(request.work))]
    if request.pattern is not Pattern.FOR or request.extras:
        raise TypeError("only parallel_for takes a list of workunits, and nothing else by position")
    for name, value in request.keywords.items():
        if name not in names or not isinstance(value, dict):
            raise TypeError(
                f"a list of workunits takes the dicts {', '.join(names)}, and not '{name}'"
            )
    steps = [
        (work, request.keywords.get(name, {}))
        for work, name in zip(request.work, names, strict=True)
    ]
    for work, arguments in steps:
        parameters_of(request._replace(work=work, keywords=arguments).site())
    pieces: Iterable[Any] = [request.policy]
    if request.space is ExecutionSpace.Serial and not request.team:
        # Only here may an item depend on what a later workunit did for an earlier item.
        indexes = itertools.product(*map(range, request.begin, request.end))
        pieces = (
            policies.MDRangePolicy(at, [k + 1 for k in at], space=request.space) for at in indexes
        )
    for piece in pieces:
        for work, arguments in steps:
            parallel_for(request.label, piece, work, **arguments)


_core.set_hooks(
    adapt=classifier.adapt,
    as_policy=policies.as_policy,
    specialise=_specialise,
    interpret=_interpret,
)
