"""The plan for a segment of queued calls. The core finds it again by the segment's structure."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import _core
from pkport._core import DeviceArray
from pkport.graph import workspace
from pkport.graph.memory import Block
from pkport.graph.operations import Operation
from pkport.graph.plan import Plan
from pkport.graph.trace import Trace
from pkport.runtime.loading import in_parallel
from pkport.strided import Data

# An operand is in input k, or for ~k, in the k-th block that the calls make, at an offset in bytes.
Call = tuple[Operation, Sequence[tuple[int, int]]]


class SegmentPlan:
    """`outputs` are the numbers of the made blocks that are still wanted afterwards."""

    def __init__(
        self, calls: Sequence[Call], inputs: Sequence[DeviceArray], outputs: Sequence[int]
    ) -> None:
        trace = Trace(is_replayed=False)
        self._inputs = [Block.of(trace, data) for data in inputs]
        made: list[Block] = []
        own_space = _core.set_own_space(calls[0][0].space)
        try:
            for operation, places in calls:
                blocks = [self._inputs[k] if k >= 0 else made[~k] for k, _ in places]
                made += operation.replay(trace, blocks, [offset for _, offset in places])
            self._outputs = [made[k] for k in outputs]
            self.plan = Plan(trace, {*self._outputs})
        finally:
            _core.set_own_space(own_space)
        self._captured: dict[Block, Any] = {block: block.captured for block in trace.captured}
        self._number_blocks = [
            (block, block.number) for block in self.plan.blocks if block.number is not None
        ]

    @functools.cached_property
    def _in_workspace(self) -> _core.BoundSteps:
        places = workspace.places(self.plan.tasks)
        return _core.BoundSteps([task.bind(places) for task in self.plan.tasks])

    @functools.cached_property
    def _elsewhere(self) -> _core.BoundSteps:
        return _core.BoundSteps([task.bind({}) for task in self.plan.tasks])

    def __call__(self, inputs: list[Data], numbers: list[Any]) -> list[Data]:
        memory = self._captured.copy()
        memory.update(zip(self._inputs, inputs))  # noqa: B905 (a keyword is slow)
        for block, place in self._number_blocks:
            memory[block] = np.asarray(numbers[place])
        outputs = []
        for block in self._outputs:
            memory[block] = data = block.allocate()
            outputs.append(data)
        has_workspace = workspace.lock.acquire(False)
        try:
            (self._in_workspace if has_workspace else self._elsewhere).run(memory, numbers)
        finally:
            if has_workspace:
                workspace.lock.release()
        return outputs

    def __str__(self) -> str:
        return str(self.plan) if self.plan.tasks else ""


def compile_ahead(plans: Sequence[SegmentPlan]) -> None:
    """On all cores, and before any kernel runs, so that Ctrl-C in a compile loses no work."""
    loaders = [loader for each in plans for task in each.plan.tasks if (loader := task.loader())]
    # Where no thread can start, as at exit, each launch compiles its own kernel.
    with contextlib.suppress(RuntimeError):
        in_parallel(loaders)
