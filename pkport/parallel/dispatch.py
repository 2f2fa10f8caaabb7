"""The dispatch functions. They live in the core, which comes here for all that is not warm."""

from __future__ import annotations

from typing import Any

from pkport import _core
from pkport._core import parallel_for, parallel_reduce, parallel_scan
from pkport.parallel import policies
from pkport.parallel.request import Request
from pkport.translator import foreign

__all__ = ["parallel_for", "parallel_reduce", "parallel_scan"]


def _specialise(fields: tuple[Any, ...]) -> _core.Variant:
    request = Request.from_core(fields)
    return request.executable().variant(len(request.keywords))


def _interpret(fields: tuple[Any, ...]) -> Any:
    from pkport.parallel.debug.runner import run

    return run(Request.from_core(fields))


_core.set_hooks(
    adapt=foreign.adapt,
    as_policy=policies.as_policy,
    specialise=_specialise,
    interpret=_interpret,
)
