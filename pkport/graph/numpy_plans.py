"""Plans for eager calls on small host arrays, which are nearly all overhead.

The plain call shows what its plan is:

| The plain call | Later calls with the same key |
| --- | --- |
| Ended in `small.call` of a function of its arrays | Call that function at once |
| Gave a View of its one array's memory | Make the same window of their array |
| Read no array, and gave a few elements | Copy those |
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pkport import _core, strided
from pkport.view_fields import is_atomic, is_element, is_owner, memory_of
from pkport.views import small
from pkport.views.storage import Layout, Trait
from pkport.views.view import View

_MOST_COPIED = 2**13  # bytes; more would gain from starting on a cache line


class NumpyPlan(NamedTuple):
    """`finish(function(*arrays, *constants))`, or else a `window` at `offset` bytes."""

    function: Callable[..., Any] | None = None
    constants: Sequence[Any] = ()
    finish: Callable[[Any], Any] | None = None
    window: NDArray[Any] | None = None  # the core takes only its layout
    offset: int = 0


@contextlib.contextmanager
def watching() -> Iterator[list[small.NumpyCall]]:
    """Collects this thread's uses of `small.call`."""
    calls: list[small.NumpyCall] = []
    small.watcher.calls = calls
    try:
        yield calls
    finally:
        small.watcher.calls = None


def plan_of(
    function: Any, values: Sequence[Any], result: Any, calls: list[small.NumpyCall]
) -> NumpyPlan | None:
    """The plan for `function(*values)`, which has just made these `calls` and given `result`."""
    is_unchanged = calls and calls[-1].array_uses == _core.array_uses()
    arrays = [*_arrays_in(values)]
    if not all(type(data) is np.ndarray for data in arrays):
        return None
    if is_unchanged and (plan := _repeating(calls[-1], arrays, result)):
        return plan
    if not _is_plain(result) or any(result is value for value in values):
        return None
    data: Any = memory_of(result)
    if len(arrays) == 1 and np.may_share_memory(data, arrays[0]):
        offset = strided.address(data) - strided.address(arrays[0])
        is_part = not is_owner(result) and not is_element(result)
        return NumpyPlan(window=data, offset=offset) if is_part else None
    is_like_new = is_owner(result) and is_element(result) == (not data.ndim)
    if not is_like_new or not small.is_small(data) or data.nbytes >= _MOST_COPIED:
        return None
    if not arrays:
        return NumpyPlan(np.ndarray.copy, [data.copy()])
    if getattr(function, "reads_no_elements", False) and not [*_arrays_in(values[1:])]:
        return NumpyPlan(lambda _, constant: constant.copy(), [data.copy()])
    return None


def _arrays_in(values: Sequence[Any]) -> Iterator[Any]:
    """Their memory, in the order in which the core lists it."""
    for value in values:
        if isinstance(value, tuple | list):
            yield from _arrays_in(value)
        elif isinstance(value, View):
            yield memory_of(value)
        elif isinstance(value, strided.DATA_TYPES):
            yield value


def _is_plain(result: Any) -> bool:
    """Whether it is a host View that has nothing but its memory to tell its layout and trait."""
    if type(result) is not View or type(memory_of(result)) is not np.ndarray or is_atomic(result):
        return False
    return {*vars(result).values()} <= {Layout.LayoutRight, Trait.TraitDefault}


def _repeating(call: small.NumpyCall, arrays: list[Any], result: Any) -> NumpyPlan | None:
    leading, constants = call.arguments[: len(arrays)], call.arguments[len(arrays) :]
    if not _are_same(leading, arrays) or _may_go_stale((call.function, *constants), arrays):
        return None
    if result is call.result:
        return NumpyPlan(call.function, constants)
    if isinstance(call.result, tuple) and _are_same(call.result, [result]):
        return NumpyPlan(call.function, constants, operator.itemgetter(0))
    if isinstance(call.result, tuple) and hasattr(result, "_make"):
        finish = functools.partial(tuple.__new__, type(result))
        return (
            NumpyPlan(call.function, constants, finish) if _are_same(call.result, result) else None
        )
    return None


def _are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _may_go_stale(value: Any, arrays: list[Any]) -> bool:
    """Whether `value` refers to this call's arrays, or to a list that the caller could change."""
    parts: Any = ()
    if isinstance(value, np.ndarray):
        return any(np.may_share_memory(value, data) for data in arrays)
    if isinstance(value, tuple):
        parts = value
    elif isinstance(value, functools.partial):
        parts = value.func, *value.args, *value.keywords.values()
    elif isinstance(value, FunctionType):
        parts = [cell.cell_contents for cell in value.__closure__ or ()]
    return isinstance(value, View | list) or any(_may_go_stale(x, arrays) for x in parts)
