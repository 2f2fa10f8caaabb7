"""Computes pending values: all that are still wanted, as one fused program for each structure."""

from __future__ import annotations

import copy
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from pkport import _core
from pkport.errors import TracingError
from pkport.graph.fusing import Fused
from pkport.runtime import devices, recording
from pkport.tensors.nodes import Node, Op

# Beyond this many operations, or as many MiB of new data, the pending values are computed. That
# bounds a program's size, and the memory that waits for it.
MOST_PENDING = 200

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


class _Program:
    """Replays a structure on Views.

    That lists the values, results first: None for an argument, or an Op and its inputs' places.
    """

    def __init__(self, results: int, structure: tuple[Any, ...]) -> None:
        steps: list[tuple[Op | None, list[int]]] = []
        for each in structure:
            if type(each) is int:
                steps[-1][1].append(each)
            else:
                steps.append((each, []))
        given = [k for k, (op, _) in enumerate(steps) if op is None]
        order = _depth_first([inputs for _, inputs in steps], results)
        ops = [op for op, _ in steps if op]
        self.faulty_gpus = {op.spec.gpu for op in ops if op.may_fault and op.spec.gpu is not None}

        def tensors(*arguments: Any) -> tuple[Any, ...]:
            values = dict(zip(given, arguments, strict=True))
            for k in order:
                op, inputs = steps[k]
                if op:
                    values[k] = op.run(*map(values.__getitem__, inputs))
            return tuple(values[k] for k in range(results))

        self.fused = Fused(tensors)


def _depth_first(inputs: Sequence[Sequence[int]], results: int) -> list[int]:
    """Each after its inputs, and as soon after them as may be."""
    order: dict[int, None] = {}
    stack = [(k, False) for k in reversed(range(results))]
    while stack:
        k, is_ready = stack.pop()
        if is_ready:
            order[k] = None
        elif k not in order:
            stack += (k, True), *((each, False) for each in reversed(inputs[k]))
    return [*order]


_program = functools.lru_cache(256)(_Program)


def _plan(wanted: Sequence[Node]) -> tuple[list[Node], _Program, list[Any]]:
    """The pending ones, the program that gives their values, and its arguments."""
    results, structure, arguments = _core.tensors.structure_of(wanted)
    return results, _program(len(results), structure), arguments


def _compute(wanted: Sequence[Node]) -> None:
    results, program, arguments = _plan(wanted)
    if not results:
        return
    values = program.fused(*arguments)
    for gpu in program.faulty_gpus:  # what a fault left must never count as a value
        devices.gpu(gpu).wait()
    for node, value in zip(results, values, strict=True):
        node.value = value
        node.inputs = ()


def require_no_trace() -> None:
    """A trace would keep the values that a Tensor has now, and no gradient would pass through."""
    if recording.current():
        raise TracingError(
            "a Tensor cannot be used inside @pk.fuse or a pk.Graph. Its operations are fused "
            "already; to go on with a View, take pk.asarray(tensor.detach()) beforehand."
        )


def compute_all(*others: Node) -> None:
    require_no_trace()
    wanted = _core.tensors.held()
    pending = local.pending
    pending.holders, pending.room, pending.has_gradients = [], MOST_PENDING, False
    _compute((*wanted, *others))


def make_room(*others: Node) -> None:
    """Computes what is pending though nobody reads it, so a fault waits in its own value."""
    wanted = [*_core.tensors.held(), *others]
    try:
        return compute_all(*others)
    except _FAULTS:
        pass
    for node in wanted:
        try:
            _compute([node])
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
        _compute([node])
    return node.value


def schedule(node: Node) -> str:
    if node.value is not None:
        return "nothing is pending"
    _, program, arguments = _plan((*_core.tensors.held(), node))
    text: str = program.fused.schedule(*arguments)
    return text
