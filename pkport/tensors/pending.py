"""Computes the pending values that are still wanted, all together as one fused call."""

from __future__ import annotations

import copy
import functools
import threading
import weakref
from typing import Any

from pkport import _core
from pkport.errors import TracingError
from pkport.graph.rehearsal import as_text
from pkport.runtime import recording
from pkport.tensors.calls import TracedCall
from pkport.tensors.values import LazyValue

# Beyond this many operations the pending values are computed, which bounds the memory that waits
# for them. New data counts as an operation for each so many bytes: 200 MiB fill the room.
MOST_PENDING, BYTES_AN_OPERATION = 8192, 25 * 2**10

_FAULTS = ArithmeticError, IndexError, ValueError


class PendingWork:
    """What one thread has recorded since it last computed."""

    __slots__ = ("has_gradients", "holders", "room")

    def __init__(self) -> None:
        self.holders: list[weakref.ref[Any]] = []  # Tensors, and tape entries that saved values
        self.room = MOST_PENDING
        self.has_gradients = False


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.pending = PendingWork()


local = _ThreadState()


def require_no_trace() -> None:
    """A graph would keep the values that a Tensor has now, and no gradient would pass through."""
    if recording.current():
        raise TracingError(
            "a Tensor cannot be used inside a pk.Graph. Its operations are fused "
            "already; to go on with a View, take pk.asarray(tensor.detach()) beforehand."
        )


def compute_all(*others: LazyValue) -> None:
    require_no_trace()
    wanted = _core.tensors.held()
    pending = local.pending
    pending.holders, pending.room, pending.has_gradients = [], MOST_PENDING, False
    _core.tensors.compute((*wanted, *others))


def make_room(*others: LazyValue) -> None:
    """Compute what is pending although nobody reads it. A fault is kept for its value's reader."""
    wanted = [*_core.tensors.held(), *others]
    try:
        return compute_all(*others)
    except _FAULTS:
        pass
    for value in wanted:
        try:
            _core.tensors.compute([value])
        except _FAULTS as error:
            fail = functools.partial(_fail, copy.copy(error))
            value.call, value.inputs = TracedCall(fail, value.type), ()


def _fail(error: Exception) -> None:
    raise copy.copy(error)  # so that the stored error collects no traceback


def data_of(value: LazyValue) -> Any:
    require_no_trace()
    if value.data is None:
        try:
            compute_all(value)
            return value.data
        except (*_FAULTS, MemoryError):
            pass  # it may be another value's fault, which is raised when that one is read
        _core.tensors.compute([value])
    return value.data


def schedule(value: LazyValue) -> str:
    if value.data is not None:
        return "nothing is pending"
    return as_text(_core.tensors.plans((*_core.tensors.held(), value)))
