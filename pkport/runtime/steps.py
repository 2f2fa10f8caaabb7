"""The executor's one list of steps. The core runs it, so no Python runs between two calls.

A run is given a *frame*: a list of slots, which the steps read and write by index. Wherever a step
takes a value, it may be a constant, a `FromSlot`, a `SlotWindow` or a `SlotFunction`.

>>> import operator
>>> from pkport.runtime.steps import CallStep, ForStep, FromSlot, step_list
>>> add = CallStep(operator.add, [FromSlot(0), FromSlot(1)], result=0)
>>> frame = [0, None]
>>> step_list([ForStep(1, 0, 5, 1, [add])]).run(frame)
>>> frame
[10, 4]
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from pkport._core import FrozenLaunch, StepArgument, StepList


class FromSlot(NamedTuple):
    """The value that a slot holds."""

    slot: int


class SlotWindow(NamedTuple):
    """A strided window of the ndarray in a slot. Strides and offset are in bytes, and unchecked."""

    slot: int
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


class SlotFunction(NamedTuple):
    """`function(frame[slot])`, evaluated each time that its step runs."""

    slot: int
    function: Callable[[Any], Any]


class CallStep(NamedTuple):
    """`frame[result] = function(*args, **keywords)`. A launch is a call of `parallel_for`."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    keywords: Mapping[str, Any] = MappingProxyType({})
    result: int | None = None  # None drops the result
    is_brief: bool = False  # the launch is too short to share among threads, despite inner loops


class ReleaseStep(NamedTuple):
    """`frame[slot] = None`, which frees a temporary."""

    slot: int


class ForStep(NamedTuple):
    """Runs `body` for each index of `range(start, stop, step)`, which is evaluated once."""

    counter: int  # the slot that gets `counter_type(index)`
    start: Any
    stop: Any
    step: Any
    body: Sequence[Step]
    counter_type: Callable[[int], Any] = int


class WhileStep(NamedTuple):
    """Runs `header`, then `body` if `condition` is true, and repeats until it is false."""

    header: Sequence[Step]
    condition: Any
    body: Sequence[Step]


class BranchStep(NamedTuple):
    condition: Any
    then: Sequence[Step]
    otherwise: Sequence[Step] = ()


# A FrozenLaunch comes from `_core.freeze`. A back end can replay a list that holds only those.
Step = CallStep | ReleaseStep | ForStep | WhileStep | BranchStep | FrozenLaunch


def step_list(steps: Iterable[Step]) -> StepList:
    """Hand `steps` to the core. The list keeps no state, so threads may run it at the same time."""
    core = StepList()
    for step in steps:
        match step:
            case CallStep(function, args, keywords, result, is_brief):
                arguments = [*map(_argument, (*args, *keywords.values()))]
                core.add_call(function, arguments, tuple(keywords), result, is_brief)
            case ReleaseStep(slot):
                core.add_release(slot)
            case ForStep(counter, start, stop, stride, body, counter_type):
                bounds = _argument(start), _argument(stop), _argument(stride)
                core.add_for(counter, *bounds, counter_type, step_list(body))
            case WhileStep(header, condition, body):
                core.add_while(step_list(header), _argument(condition), step_list(body))
            case BranchStep(condition, then, otherwise):
                core.add_branch(_argument(condition), step_list(then), step_list(otherwise))
            case FrozenLaunch():
                core.add_frozen(step)
            case _:
                raise TypeError(f"{step!r} is not a step")
    return core


def _argument(value: Any) -> StepArgument:
    if isinstance(value, FromSlot):
        return StepArgument(value.slot, None)
    if isinstance(value, SlotWindow | SlotFunction):
        return StepArgument(*value)
    return StepArgument(None, value)
