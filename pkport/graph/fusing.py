"""`@pk.fuse`: trace a function once for each signature, and run its steps as few kernels."""

from __future__ import annotations

import functools
import threading
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pkport.graph.arguments import Arguments
from pkport.graph.tracing import Traced
from pkport.runtime import recording
from pkport.runtime.spaces import ExecutionSpace, get_default_space

_MOST_SIGNATURES, _MOST_TRACES = 64, 16  # the latter for one signature
_MOST_CHANGING = 2  # traces in a row that change state; a first call may only be setting up

# A trace puts Views in the place of outer arrays for a while, so there is one at a time.
_tracing = threading.RLock()


@dataclass
class _Signature:
    objects: list[Any]  # whose ids are in its key, or weak references that end it when they go
    traces: list[Traced] = field(default_factory=list)
    changing: int = 0


class Fused:
    """A function that is traced once for each signature, and then runs as a few kernels.

    Its array calls and launches are merged where that changes no result. Numbers among the
    arguments are taken anew on each call. Python's own side effects happen only while it is traced.

    >>> @pk.fuse
    ... def distances(a, b, scale):
    ...     return pk.sum((scale * (a - b)) ** 2, axis=1)
    >>> with pk.profile() as profile:
    ...     print(distances(np.ones((2, 3)), np.zeros(3), 2.0))
    [12. 12.]
    >>> profile.launches
    1
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"fuse takes a function, not {function!r:.60}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._signatures: dict[tuple[Any, ...], _Signature] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined, no-any-return]

    def _signature(self, arguments: Arguments) -> _Signature:
        key, signatures = tuple(arguments.key), self._signatures
        if found := signatures.get(key):
            return found

        def watched(each: Any) -> Any:
            is_weak = type(each).__weakrefoffset__
            return weakref.ref(each, lambda _: signatures.pop(key, None)) if is_weak else each

        for oldest in [*signatures][: 1 - _MOST_SIGNATURES]:
            signatures.pop(oldest, None)
        return signatures.setdefault(key, _Signature([*map(watched, arguments.objects)]))

    def _find(self, given: Any, arguments: Arguments) -> tuple[Traced, list[Any]] | None:
        """None if the function must run as it is."""
        signature = self._signature(arguments)
        if found := _holding(signature, arguments):
            return found
        if signature.changing >= _MOST_CHANGING:
            return None
        with _tracing:
            if found := _holding(signature, arguments):
                return found
            traced = Traced(self._function, given)
        signature.changing = signature.changing + 1 if traced.changes else 0
        if not traced.changes:
            signature.traces = [traced, *signature.traces[: _MOST_TRACES - 1]]
        numbers = traced.numbers.evaluate(arguments.numbers)
        assert numbers is not None
        return traced, numbers

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if recording.current() or get_default_space() is ExecutionSpace.Debug:
            return self._function(*args, **keywords)
        arguments = Arguments((args, keywords))
        if not (found := self._find((args, keywords), arguments)):
            return self._function(*args, **keywords)
        traced, numbers = found
        result = traced.run(arguments, numbers)
        if traced.changes and self._signature(arguments).changing == _MOST_CHANGING:
            warnings.warn(
                f"this function changes Python state on each call ({traced.changes}), so from now "
                "on it runs unfused. Update arrays in place, or return the new values.",
                RuntimeWarning,
                stacklevel=2,
            )
        return result

    def schedule(self, /, *args: Any, **keywords: Any) -> str:
        """The kernels that a call with these arguments runs, as text.

        It runs none, unless tracing changed Python state, which must then be made to agree.
        """
        arguments = Arguments((args, keywords))
        if not (found := self._find((args, keywords), arguments)):
            return "it runs unfused, since it changes Python state"
        if found[0].changes:
            found[0].run(arguments, found[1])
        return str(found[0].plan)


def _holding(signature: _Signature, arguments: Arguments) -> tuple[Traced, list[Any]] | None:
    for traced in signature.traces:
        if (numbers := traced.numbers_for(arguments)) is not None:
            return traced, numbers
    return None


class _Bound(functools.partial[Any]):
    def schedule(self, /, *args: Any, **keywords: Any) -> str:
        assert isinstance(self.func, Fused)
        return self.func.schedule(*self.args, *args, **keywords)


fuse = Fused
