"""The program for a segment of queued calls. The core finds it again by the segment's structure."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from pkport import _core
from pkport._core import DeviceArray
from pkport.graph.operations import Operation
from pkport.graph.trace import Trace
from pkport.ir.buffers import Buffer
from pkport.runtime.loading import in_parallel
from pkport.strided import Data

# An operand is in input k, or for ~k, in the k-th new buffer, at an offset in bytes.
QueuedCall = tuple[Operation, Sequence[tuple[int, int]]]


class SegmentPlan:
    """`outputs` are the numbers of the new buffers that are still wanted afterwards."""

    def __init__(
        self, calls: Sequence[QueuedCall], inputs: Sequence[DeviceArray], outputs: Sequence[int]
    ) -> None:
        trace = Trace(is_replayed=False)
        arguments = [*map(trace.argument, inputs)]
        results: list[Buffer] = []
        outer_space = _core.set_own_space(calls[0][0].space)
        try:
            for operation, places in calls:
                buffers = [arguments[k] if k >= 0 else results[~k] for k, _ in places]
                results += operation.replay(trace, buffers, [offset for _, offset in places])
            self.executor = trace.compile(arguments, [results[k] for k in outputs])
        finally:
            _core.set_own_space(outer_space)

    def __call__(self, inputs: list[Data], numbers: list[Any]) -> list[Data]:
        return self.executor.run(inputs + numbers)

    def __str__(self) -> str:
        return str(self.executor)


def compile_ahead(plans: Sequence[SegmentPlan]) -> None:
    """Compile on all cores before any kernel runs, so that Ctrl-C in a compile loses no work."""
    # Where no thread can start, as at exit, each launch compiles its own kernel.
    with contextlib.suppress(RuntimeError):
        in_parallel([loader for plan in plans for loader in plan.executor.loaders()])
