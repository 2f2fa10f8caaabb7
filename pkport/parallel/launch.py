"""`pk.prepare`: a dispatch call that is bound and not yet run."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from pkport import _core
from pkport.parallel.policies import AUTO, Policy, RangePolicy
from pkport.parallel.request import Request
from pkport.runtime import spaces
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import ExecutionSpace
from pkport.translator.site import parameters_of

_PARSERS: dict[Any, Callable[..., tuple[Any, ...]]] = {
    _core.parallel_for: _core.parse_for,
    _core.parallel_reduce: _core.parse_reduce,
    _core.parallel_scan: _core.parse_scan,
}


class Launch(functools.partial[Any]):
    """Call it to run it, as often as wanted. Each run sees the arrays and globals of that time."""

    def _executable(self, space: ExecutionSpace | None) -> Executable:
        request = Request.from_core(_PARSERS[self.func](*self.args, **self.keywords))
        request = dataclasses.replace(request, space=spaces.resolve(space or request.space))
        if request.team:
            is_solo = request.space is not ExecutionSpace.Cuda and request.policy.team_size in (
                1,
                AUTO,
            )
            request = dataclasses.replace(request, team=1 if is_solo else 2)
        if request.space is ExecutionSpace.Debug:
            raise ValueError(
                "the Debug space compiles nothing; name another, as in source(pk.OpenMP)"
            )
        return request.executable()

    def loop_tree(self, space: ExecutionSpace | None = None) -> str:
        """The scheduled loops, with the index checks that remain in them."""
        return self._executable(space).plan.loop_tree()

    def source(self, space: ExecutionSpace | None = None) -> str:
        """The generated code, for the policy's own space by default."""
        return self._executable(space).source().text

    def binary(self, space: ExecutionSpace | None = None, *, arch: str | None = None) -> bytes:
        """A shared library or, for Cuda, a cubin. Given an `arch` ("sm_90"), it needs no GPU."""
        return self._executable(space).binary(arch)


def prepare(dispatch: Callable[..., Any], /, *positional: Any, **arguments: Any) -> Launch:
    """Bind a call of `parallel_for`, `parallel_reduce` or `parallel_scan` without running it.

    >>> @pk.workunit
    ... def count(i, x):
    ...     x[i] += 1
    >>> x = np.zeros(2)
    >>> launch = pk.prepare(pk.parallel_for, 2, count, x=x)
    >>> launch(), launch(), x
    (None, None, array([2., 2.]))
    """
    if not any(dispatch is known for known in _PARSERS):
        raise TypeError(
            f"prepare takes parallel_for, parallel_reduce or parallel_scan, not {dispatch!r}"
        )
    request = Request.from_core(_PARSERS[dispatch](*positional, **arguments))
    if not isinstance(request.work, list | tuple):
        parameters_of(request.site())
    # A count fixes the space now, as a policy does.
    policy = request.policy
    if not isinstance(policy, Policy):
        policy = RangePolicy(request.space, 0, request.end[0])
    return Launch(dispatch, request.label, policy, request.work, *request.extras, **arguments)
