"""Computes pending values: all that are still wanted, as the queue of one fused call."""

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
from pkport.tensors.nodes import Node, Op

# Beyond this many operations the pending values are computed, which bounds the memory that waits
# for them. New data counts as an operation for each so many bytes: 200 MiB fill the room.
MOST_PENDING, BYTES_AN_OPERATION = 8192, 25 * 2**10

_FAULTS = ArithmeticError, IndexError, ValueError


class Pending:
    """One thread's Tensors and saved values since it last computed."""

    __slots__ = ("has_gradients", "holders", "room")

    def __init__(self) -> None:
        self.holders: list[weakref.ref[Any]] = []  # Tensors, and Origins that saved values
        self.room = MOST_PENDING
        self.has_gradients = False


class _Local(threading.local):
    def __init__(self) -> None:
        self.pending = Pending()


local = _Local()


def require_no_trace() -> None:
    """A graph would keep the values that a Tensor has now, and no gradient would pass through."""
    if recording.current():
        raise TracingError(
            "a Tensor cannot be used inside a pk.Graph. Its operations are fused "
            "already; to go on with a View, take pk.asarray(tensor.detach()) beforehand."
        )


def compute_all(*others: Node) -> None:
    require_no_trace()
    wanted = _core.tensors.held()
    pending = local.pending
    pending.holders, pending.room, pending.has_gradients = [], MOST_PENDING, False
    _core.tensors.compute((*wanted, *others))


def make_room(*others: Node) -> None:
    """Computes what is pending though nobody reads it, so a fault waits in its own value."""
    wanted = [*_core.tensors.held(), *others]
    try:
        return compute_all(*others)
    except _FAULTS:
        pass
    for node in wanted:
        try:
            _core.tensors.compute([node])
        except _FAULTS as error:
            node.op, node.inputs = Op(functools.partial(_fail, copy.copy(error)), node.spec), ()


def _fail(error: Exception) -> None:
    raise copy.copy(error)  # the one that is kept must gather no frames


def value_of(node: Node) -> Any:
    require_no_trace()
    if node.value is None:
        try:
            compute_all(node)
            return node.value
        except (*_FAULTS, MemoryError):
            pass  # it may be another value's fault, which is raised when that one is read
        _core.tensors.compute([node])
    return node.value


def schedule(node: Node) -> str:
    if node.value is not None:
        return "nothing is pending"
    return as_text(_core.tensors.plans((*_core.tensors.held(), node)))
