"""The hook through which a thread's array calls and launches are traced, for a graph or a plan.

While they are, arrays are traced: they have a shape, strides and an address, but nothing can reach
their elements. The core takes them for arrays on a device that does not exist.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, cast

from pkport import _core, strided
from pkport.backends.interface import Device
from pkport.dtypes import DType
from pkport.errors import TracingError
from pkport.ir.program import Stage
from pkport.strided import Data

F = TypeVar("F", bound=Callable[..., Any])

# With these, `inspect` takes a callable for a function.
_COPIED = (*functools.WRAPPER_ASSIGNMENTS, "__code__", "__defaults__", "__kwdefaults__")


class Recorder(Protocol):
    is_replayed: bool  # so it runs with no Python, and can hold nothing but kernels

    def alias(self, data: Data) -> Any:
        """A traced array that stands for `data`."""

    def allocate(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        device: Device,
        order: Sequence[int],
        zeroed: bool,
    ) -> Any: ...

    def add(self, stage: Stage) -> None: ...

    def call(
        self,
        name: str,
        function: Callable[..., Any],
        outputs: Sequence[Data],
        inputs: Sequence[Data],
    ) -> None:
        """Record `function(*outputs, *inputs)`, which overwrites the outputs."""


current: Callable[[], Recorder | None] = _core.get_recorder


def traced(data: Any) -> Any:
    """`data` itself, or while this thread records, the traced array that stands for it."""
    recorder = current()
    return data if recorder is None else recorder.alias(data)


def in_core(function: F, **options: Any) -> F:
    """`function` behind a callable of the core's, which takes some calls itself."""
    wrapper = _core.array_function(function, **options)
    return cast(F, functools.update_wrapper(wrapper, function, _COPIED))


def overridable(function: F) -> F:
    """Hands a call with a Tensor among its positional arguments to its `__pkport_override__`."""
    return in_core(function, is_overridable=True)


def planned(function: F) -> F:
    """Lets the core repeat calls on small host arrays by the plans of graph/numpy_plans.py.

    The function must have no side effects. Before a `small.call` whose result it returns, it must
    not have looked at any element, since the plan runs only that call.
    """
    return in_core(function, is_planned=True)


def recordable(function: F) -> F:
    """As `overridable` and `planned`, and lets a fused function queue calls and run them later.

    Its results must be Views that depend only on its arguments, which it must be able to trace.
    """
    return in_core(function, is_overridable=True, is_recordable=True, is_planned=True)


def not_a_kernel(name: str) -> TracingError:
    return TracingError(
        f"a graph runs only kernels, with no Python, so it cannot hold {name}. "
        "Do that outside the graph, or use @pk.fuse."
    )


def require_readable(data: Data, *, is_number: bool = False) -> None:
    """Refuse to read elements while recording: they would be stale when the record runs."""
    if current() and (strided.is_traced(data) or not is_number):
        raise TracingError(
            f"the elements of this array of shape {data.shape} are not known while a "
            "pk.Graph records, so nothing can branch on them, print them, hand them to NumPy or "
            "take a shape from them, as masks, nonzero and unique do. Choose with pk.where, or do "
            "this before or after."
        )
    if strided.is_traced(data):
        _core.refuse_traced()


class MemoryWatch:
    """Tells a graph that a View which it uses has been given new memory."""

    def __init__(self) -> None:
        self.arrays: list[Data] = []  # the very objects that the Views had
        self.has_moved = False
        _watches.add(self)

    def refusal(self) -> TracingError:
        return TracingError(
            "a View that this graph uses got new memory from resize or set_precision after it was "
            "recorded; record a new graph"
        )


_watches: weakref.WeakSet[MemoryWatch] = weakref.WeakSet()


def note_move(old: Data) -> None:
    for watch in [*_watches]:
        watch.has_moved |= any(data is old for data in watch.arrays)
