"""From a record to the launches that run it, and the lifetimes of their temporaries."""

from __future__ import annotations

import functools
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pkport import _core
from pkport._core import DeviceArray
from pkport.array.formulas import COPY, Map, Reduction
from pkport.array.kernels import mapping, reducing
from pkport.graph import inlining, merging
from pkport.graph import steps as each_step
from pkport.graph.memory import Block, Part, made_block
from pkport.graph.steps import Called, Launched, Number, Step
from pkport.graph.trace import Trace
from pkport.ir.nodes import Pattern
from pkport.ir.primitives import FUNCTIONS
from pkport.parallel.detached import Counter, detach, keywords_for
from pkport.parallel.launch import Launch
from pkport.parallel.request import DISPATCH
from pkport.runtime import profiling
from pkport.runtime.spaces import ExecutionSpace
from pkport.strided import Data

_BRIEF = 2**17  # additions, which one core does in about the time that sharing them out would take
_LOADERS = {
    Pattern.FOR: _core.load_for,
    Pattern.REDUCE: _core.load_reduce,
    Pattern.SCAN: _core.load_scan,
}


class Task:
    """A step that is ready to run, with the blocks that it is the first and the last to use."""

    def __init__(self, step: Launched | Called) -> None:
        self.step = step
        self.starts: list[Block] = []
        self.ends: list[Block] = []
        operands = each_step.operands(step)
        self._values = [x.owner if isinstance(x, Counter) else x for x in operands]
        self._parts = [(k, Part(x)) for k, x in enumerate(operands) if isinstance(x, DeviceArray)]
        self._numbers = [(k, x.place) for k, x in enumerate(operands) if isinstance(x, Number)]
        if isinstance(step, Launched):
            counters = {k: x.name for k, x in enumerate(operands) if isinstance(x, Counter)}
            self._names = keywords_for(len(operands))
            extras = {"_pkport_schedule": step.schedule} if step.schedule else {}
            self._launch = Launch(
                DISPATCH[step.kernel.pattern],
                step.label,
                step.policy,
                detach(step.kernel, counters),
                **extras,
            )

    def bind(self, fixed: Mapping[Block, Data]) -> tuple[Any, ...]:
        """As one of `_core.BoundSteps`, whose runs give the memory that is not `fixed`."""
        values, parts = self._values.copy(), []
        for k, part in self._parts:
            values[k] = part.within(fixed[part.block]) if part.block in fixed else None
            if values[k] is None:
                is_plain = not (part.is_whole or part.is_part) and part.block.gpu is None
                within = None if part.is_whole else part.within
                parts.append((k, part.block, within, part.layout if is_plain else None))
        if isinstance(self.step, Launched):
            # A Launch would make a dict of the keywords each time.
            launch, first = self._launch, len(self._launch.args)
            function, names = launch.func, (*self._names, *launch.keywords)
            values = [*launch.args, *values, *launch.keywords.values()]
        else:
            function, names, first = self.step.function, (), 0
        return (
            *(function, values, names),
            [(first + k, *rest) for k, *rest in parts],
            [(first + k, place) for k, place in self._numbers],
            *([x for x in each if x not in fixed] for each in (self.starts, self.ends)),
            isinstance(self.step, Launched) and self.step.cost <= _BRIEF,
        )

    def launch(self, memory: Mapping[Block, Data]) -> Launch:
        values = self._values.copy()
        for k, part in self._parts:
            values[k] = part.within(memory[part.block])
        return self._with(values)

    def _with(self, values: Sequence[Any]) -> Launch:
        own, keywords = self._launch, dict(zip(self._names, values, strict=True))
        return Launch(own.func, *own.args, **keywords, **own.keywords)

    def _sample_launch(self) -> Launch:
        return self._with([x.sample if isinstance(x, Number) else x for x in self._values])

    def loader(self) -> Callable[[], None] | None:
        """Compiles its kernel on any thread. None unless it has one for the host."""
        step = self.step
        if isinstance(step, Called) or step.policy.space is ExecutionSpace.Cuda:
            return None
        launch = self._sample_launch()
        load = functools.partial(_LOADERS[step.kernel.pattern], *launch.args, **launch.keywords)
        return profiling.charged_to(step.label)(load)

    def describe(self) -> str:
        step = self.step
        if isinstance(step, Called):
            return f"call {step.label}"
        bounds = step.policy._pkport_range[1:]
        extents = " x ".join(
            str(end - begin) for begin, end in zip(bounds[::2], bounds[1::2], strict=True)
        )
        loops = textwrap.indent(self._sample_launch().loop_tree(), "  ")
        return f"kernel {step.label}, over {extents} on {step.policy.space.name}\n{loops}"


class Plan:
    def __init__(self, trace: Trace, visible: Collection[Block]) -> None:
        """The `visible` blocks outlive a run. Other blocks that the trace made may never exist."""
        steps = merging.merge(_lowered(trace, inlining.inline(trace.steps, visible)), visible)
        self.tasks = [Task(step) for step in steps if isinstance(step, Launched | Called)]
        self.blocks = {part.block for task in self.tasks for _, part in task._parts}
        users: defaultdict[Block | None, list[Task]] = defaultdict(list)
        for task in self.tasks:
            for data in each_step.arrays(task.step):
                users[made_block(data)].append(task)
        for block, tasks in users.items():
            if block and block not in visible:
                tasks[0].starts.append(block)
                tasks[-1].ends.append(block)

    def __str__(self) -> str:
        return "\n".join(task.describe() for task in self.tasks) or "nothing to run"


def _lowered(trace: Trace, steps: Sequence[Step]) -> list[Step]:
    """Formulas become kernels by the code that runs them when nothing records."""
    recorded, trace.steps = trace.steps, []
    try:
        with trace.active():
            for step in steps:
                if not isinstance(step, Map | Reduction):
                    trace.steps.append(step)
                    continue
                first = len(trace.steps)
                mapping.launch(step) if isinstance(step, Map) else reducing.launch(step)
                trace.steps[first:] = [
                    replace(each, cost=_cost(step)) if isinstance(each, Launched) else each
                    for each in trace.steps[first:]
                ]
        return trace.steps
    finally:
        trace.steps = recorded


def _cost(step: Map | Reduction) -> float:
    """A function that is made of others counts as a dear one, unless it only chooses."""
    ops = (FUNCTIONS[each.name] for each in step.formula.instructions if each.name != COPY)
    each = sum(
        80 if op.formula and op.name not in inlining.CHEAP_FORMULAS else op.cost for op in ops
    )
    return math.prod(step.shape) * (each + len(step.inputs) + 1)
