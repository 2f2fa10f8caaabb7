"""`@pk.fuse`: run a function's body, queue its array calls, and run those as few kernels."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

from pkport import _core
from pkport.graph import operations, plans, segments
from pkport.graph.rehearsal import Rehearsal
from pkport.graph.stand_ins import StandIns
from pkport.runtime.spaces import is_uvm_enabled
from pkport.views import small

_core.set_describers(operations.of_call, operations.of_launch, operations.CONSTANT_TYPES)
_core.set_planner(segments.SegmentPlan, segments.compile_ahead)
_core.set_call_planner(plans.call_and_plan, small.TABLES["pow"])
os.register_at_fork(before=_core.flush_all_queues, after_in_child=_core.forget_other_threads)


class Fused:
    """A function whose array calls and launches are merged into fewer kernels.

    Its body runs on every call. The kernels run when it needs their values, or when it ends.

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

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _FusedMethod(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle it as a function is pickled: by name if the name leads to it, else by value."""
        name = getattr(self, "__qualname__", "")
        named: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            named = getattr(named, part, None)
        if named is not self:
            return Fused, (self._function,)
        is_in_script = self.__module__ == "__main__" and isinstance(self._function, FunctionType)
        return (Fused, (self._named_copy,)) if is_in_script else name

    @functools.cached_property
    def _named_copy(self) -> FunctionType:
        """A copy of the function, whose qualified name leads to that copy.

        joblib sends a script's functions by value, and pickle by name. The copy works for both.
        """
        original = cast(FunctionType, self._function)
        copy = FunctionType(
            original.__code__,
            original.__globals__,
            None,
            original.__defaults__,
            original.__closure__,
        )
        functools.update_wrapper(copy, original)
        del copy.__dict__["__wrapped__"]
        copy.__kwdefaults__, copy.__qualname__ = (
            original.__kwdefaults__,
            f"{original.__qualname__}._named_copy",
        )
        return copy

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        # Python may touch managed memory at any time, so work on it cannot be deferred.
        if not _core.may_start_queue() or is_uvm_enabled():
            return self._function(*args, **keywords)
        return self._run(args, keywords, None)

    def _run(self, args: Any, keywords: dict[str, Any], rehearsal: Rehearsal | None) -> Any:
        queue = _core.CallQueue(rehearsal)
        if _core.need_no_stand_ins(args, keywords):
            return _core.call_queueing(queue, self._function, args, keywords, None)
        stand_ins = StandIns(self._function, args, keywords)
        for view in stand_ins.unshared:
            queue.trust(view)
        result = _core.call_queueing(
            queue, self._function, stand_ins.args, stand_ins.keywords, stand_ins.kind
        )
        return stand_ins.restored(result)

    def schedule(self, /, *args: Any, **keywords: Any) -> str:
        """The kernels that a call with these arguments runs, as text.

        It makes that call, and then gives the arrays that pkport wrote their old elements.
        """
        rehearsal = Rehearsal()
        _core.flush_own_queue()
        try:
            self._run(args, keywords, rehearsal)
        finally:
            rehearsal.undo()
        return str(rehearsal)


class _FusedMethod(functools.partial[Any]):
    def schedule(self, /, *args: Any, **keywords: Any) -> str:
        assert isinstance(self.func, Fused)
        return self.func.schedule(*self.args, *args, **keywords)


fuse = Fused
