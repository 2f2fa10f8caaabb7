"""The dependences between a Program's stages: how far down the list some work may move."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from typing import Any

from pkport.analysis.effects import written_operands
from pkport.ir.buffers import Buffer, Role, buffer_of, may_overlap
from pkport.ir.program import Map, Reduction, Stages, operands

_MOST_TESTS = 128  # of overlap, after which a search takes the next candidate for a conflict

_Accesses = defaultdict[Buffer | None, list[tuple[int, Any]]]  # by alias class: place and operand


def is_allocated(operand: Any) -> bool:
    """Whether it is the Program's own memory, which nobody sees if a stage faults."""
    return (buffer := buffer_of(operand)) is not None and buffer.role is Role.ALLOCATED


def _alias_class(operand: Any) -> Buffer | None:
    return buffer_of(operand) if is_allocated(operand) else None


def _is_memory(operand: Any) -> bool:
    return (buffer := buffer_of(operand)) is not None and buffer.role is not Role.SCALAR


class StageOrder:
    """A *place* is a stage's position in the list. A search that finds none gives infinity."""

    def __init__(self, stages: Stages) -> None:
        self._writes: _Accesses = defaultdict(list)
        self._uses: _Accesses = defaultdict(list)
        self._faults: list[int] = []
        for place, stage in enumerate(stages):
            for operand in written_operands(stage):
                self._writes[_alias_class(operand)].append((place, operand))
            for operand in filter(_is_memory, operands(stage)):
                self._uses[_alias_class(operand)].append((place, operand))
            if not isinstance(stage, Map | Reduction) or stage.formula.must_fault:
                self._faults.append(place)

    def users(self, buffer: Buffer, after: int) -> list[int]:
        """The later places at which an allocated buffer is read or written."""
        return [*dict.fromkeys(place for place, _ in self._uses[buffer] if place > after)]

    def next_write(self, operand: Any, after: int) -> float:
        return _next_overlap(self._writes, operand, after)

    def next_use(self, operand: Any, after: int) -> float:
        return _next_overlap(self._uses, operand, after)

    def next_visible_write(self, after: int) -> float:
        """The next write to the user's memory."""
        writes = self._writes[None]
        k = bisect.bisect_right(writes, after, key=lambda write: write[0])
        return writes[k][0] if k < len(writes) else math.inf

    def next_fault(self, after: int) -> float:
        """The next stage that may raise."""
        k = bisect.bisect_right(self._faults, after)
        return self._faults[k] if k < len(self._faults) else math.inf


def _next_overlap(accesses: _Accesses, operand: Any, after: int) -> float:
    if not _is_memory(operand):
        return math.inf
    listed = accesses[_alias_class(operand)]
    first = bisect.bisect_right(listed, after, key=lambda access: access[0])
    for tests, (place, other) in enumerate(listed[first : first + _MOST_TESTS + 1]):
        if tests == _MOST_TESTS or may_overlap(operand, other):
            return place
    return math.inf
