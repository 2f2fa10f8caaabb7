"""One trace of a fused function: making it, telling whether it holds, and running it."""

from __future__ import annotations

import copy
import dataclasses
import functools
import gc
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkport import _core, strided
from pkport._core import as_result
from pkport.errors import TracingError
from pkport.graph import workspace
from pkport.graph.arguments import Arguments, leaves, rebuilt
from pkport.graph.captures import Captures
from pkport.graph.memory import Block, Part, block_of
from pkport.graph.numbers import Number
from pkport.graph.plan import Plan
from pkport.graph.trace import Trace
from pkport.runtime import recording
from pkport.strided import Data
from pkport.translator import foreign
from pkport.views.view import View, share


def _overlaps(arrays: Sequence[Data], written: Sequence[int]) -> list[tuple[int, int, int]]:
    """How the written arrays lie within the others, which decides what may be fused."""
    spans = [*map(strided.bounds, arrays)]
    return [
        (k, other, low - spans[k][0])
        for k in written
        for other, (low, high) in enumerate(spans)
        if other != k and low < spans[k][1] and spans[k][0] < high
    ]


@dataclass(frozen=True)
class _Result:
    part: Part
    is_element: bool
    is_owner: bool
    is_sole: bool  # it is all of a new block, which no earlier result is
    argument: int | None  # if it is that very argument


@dataclass(frozen=True)
class _Constant:
    """An array that the function made without pkport, of which each call gives a copy."""

    array: Any


def _result_rebuilt(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """A result may also be in a dataclass, or in any kind of dict."""

    def within(each: Any) -> Any:
        is_record = dataclasses.is_dataclass(each) and not isinstance(
            each, type | _Result | _Constant
        )
        if not (is_record or isinstance(each, dict)):
            return leaf(each)
        names = [x.name for x in dataclasses.fields(each)] if is_record else [*each]
        old = [getattr(each, name) if is_record else each[name] for name in names]
        new = _result_rebuilt(old, leaf)
        if all(map(operator.is_, old, new)):
            return each
        each = copy.copy(each)
        for name, item in zip(names, new, strict=True):
            (object.__setattr__ if is_record else operator.setitem)(each, name, item)
        return each

    return rebuilt(value, within)


class Traced:
    """`changes` names Python state that the function changes, so that this may run only once."""

    def __init__(self, function: Callable[..., Any], given: Any) -> None:
        arguments = Arguments(given, needs_roles=True)
        self._captures = captures = Captures(function, arguments.objects)
        trace = Trace(
            is_replayed=False, known=[*captures.arrays, *arguments.arrays], knows=captures.knows
        )
        self.numbers, self._lookups = trace.numbers, trace.lookups
        self._arguments = [
            Block.of(trace.numbers, x, argument=k) for k, x in enumerate(arguments.arrays)
        ]
        with captures.as_views() as original_of:
            parts = self._record(function, given, arguments, trace, original_of)
            trace.finish()
        self.changes = captures.settle()
        self._left = _left_behind([*self._arguments, *trace.blocks])
        if self._left:
            self.changes = self.changes or "something that keeps one of its Views"
        parts += (part for _, part in self._left)
        self._visible = {part.block for part in parts if part.block.is_made}
        self.plan = Plan(trace, self._visible)
        used = self.plan.blocks | {part.block for part in parts}
        self._number_blocks = [block for block in used if block.number is not None]
        self._captured: dict[Block, Any] = {x: x.captured for x in trace.captured if x in used}
        outside, written = [*self._arguments, *self._captured], self.plan.written()
        self._written = [k for k, block in enumerate(outside) if block in written]
        self._overlaps = _overlaps([*arguments.arrays, *self._captured.values()], self._written)

    def _record(
        self,
        function: Callable[..., Any],
        given: Any,
        arguments: Arguments,
        trace: Trace,
        original_of: Callable[[Any], Any],
    ) -> list[Part]:
        """Returns the arrays among the results."""
        views = [*map(_stand_in, self._arguments, arguments.arrays, arguments.originals)]
        numbers = [trace.numbers.new(each) for each in arguments.numbers]
        supplies = {id(arguments.arrays): iter(views), id(arguments.numbers): iter(numbers)}
        roles = iter(arguments.roles)
        args, keywords = rebuilt(
            given, lambda x: x if (role := next(roles)) is None else next(supplies[id(role)])
        )
        before = leaves((args, keywords))
        with trace.active():
            returned = function(*args, **keywords)
        after = leaves((args, keywords))
        if len(before) != len(after) or any(map(operator.is_not, before, after)):
            raise TracingError(
                "a fused function cannot change a list or a dict among its arguments; "
                "return the new items"
            )
        parts: list[Part] = []

        def result(value: Any) -> Any:
            if isinstance(value, View) and block_of(value._array):
                part = Part(trace.alias(value._array))
                is_sole = part.block.is_made and part.is_whole and not part.is_read_only
                is_sole = is_sole and all(each.block is not part.block for each in parts)
                parts.append(part)
                same = next((k for k, each in enumerate(views) if each is value), None)
                return _Result(part, value._is_element, part.block.is_made, is_sole, same)
            is_array = isinstance(value := original_of(value), View | np.ndarray)
            is_new = is_array and not trace.is_known(foreign.adapt(value))
            return _Constant(copy.copy(value)) if is_new else value

        self._returned = _result_rebuilt(returned, result)
        self._is_flat = type(returned) is tuple and all(type(x) is _Result for x in self._returned)
        return parts

    @functools.cached_property
    def _in_workspace(self) -> _core.BoundSteps:
        places = workspace.places(self.plan.tasks)
        return _core.BoundSteps([task.bind(places) for task in self.plan.tasks])

    @functools.cached_property
    def _elsewhere(self) -> _core.BoundSteps:
        return _core.BoundSteps([task.bind({}) for task in self.plan.tasks])

    def numbers_for(self, arguments: Arguments) -> list[Any] | None:
        """None if this trace does not hold for them."""
        if self._written:
            arrays = [*arguments.arrays, *self._captured.values()]
            if _overlaps(arrays, self._written) != self._overlaps:
                return None
        for lookup, found in self._lookups:
            if lookup() != found:
                return None
        return self.numbers.evaluate(arguments.numbers) if self._captures.hold() else None

    def run(self, arguments: Arguments, numbers: list[Any]) -> Any:
        memory = self._captured.copy()
        memory.update(zip(self._arguments, arguments.arrays))  # noqa: B905 (a keyword is slow)
        for block in self._number_blocks:
            memory[block] = np.asarray(numbers[block.number or 0])
        for block in self._visible:
            memory[block] = block.allocate()
        has_workspace = workspace.lock.acquire(False)
        try:
            (self._in_workspace if has_workspace else self._elsewhere).run(memory, numbers)
        finally:
            if has_workspace:
                workspace.lock.release()

        for view, part in self._left:
            view._array = part.for_user(memory[part.block])

        def result(value: Any) -> Any:
            if type(value) is _Constant:
                return copy.copy(value.array)
            if type(value) is not _Result:
                return numbers[value.place] if isinstance(value, Number) else value
            if value.argument is not None:
                return arguments.originals[value.argument]
            found = memory[value.part.block]
            view = as_result(found if value.is_sole else value.part.for_user(found))
            view._is_element, view._is_owner = value.is_element, value.is_owner
            return view

        if self._is_flat:
            return tuple(map(result, self._returned))
        if type(self._returned) is _Result:
            return result(self._returned)
        return _result_rebuilt(self._returned, result)


def _left_behind(blocks: Sequence[Block]) -> list[tuple[View, Part]]:
    """The traced Views that outlive the call, in an attribute say, and so need memory."""
    if any(block.live_views() for block in blocks):
        gc.collect()
    views = (view for block in blocks for view in block.live_views())
    return [(view, Part(view._array)) for view in views if block_of(view._array)]  # type: ignore[arg-type]


def _stand_in(block: Block, data: Data, original: Any) -> View:
    recording.require_readable(data)
    view = share(block.whole(writeable=strided.is_writeable(data)))
    if isinstance(original, View):
        view._is_element, view._is_atomic = original._is_element, original._is_atomic
    return view
