"""The executor of a Program: it binds lowered stages to memory, as the core's list of steps."""

from __future__ import annotations

import functools
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pkport import _core, strided
from pkport._core import DeviceArray
from pkport.backends.interface import HOST, device_of
from pkport.ir import sizes
from pkport.ir.buffers import Buffer, Role, buffer_of
from pkport.ir.nodes import Var
from pkport.ir.program import (
    Branch,
    ForLoop,
    KernelLaunch,
    LibraryCall,
    Program,
    Stage,
    WhileLoop,
    all_stages,
    bodies,
    buffers,
)
from pkport.ir.sizes import Symbol
from pkport.parallel import arenas
from pkport.parallel.launch import Launch
from pkport.parallel.stage_launches import bind_launch, device_for, sample_launch
from pkport.runtime import profiling
from pkport.runtime.steps import (
    BranchStep,
    CallStep,
    ForStep,
    FromSlot,
    ReleaseStep,
    SlotFunction,
    SlotWindow,
    Step,
    WhileStep,
    step_list,
)
from pkport.runtime.transfers import copy_block
from pkport.strided import Data
from pkport.transforms.program.plan_memory import lifetimes

_BRIEF = 2**17  # additions, which one core does in about the time that sharing them out would take

Memory = Mapping[Buffer, Data]


class Executor:
    """Runs a lowered Program, for one value of each of its symbols."""

    def __init__(self, program: Program, symbols: Mapping[Symbol, int] | None = None) -> None:
        self.program, self._symbols = program, symbols
        self.lifetimes = lifetimes(program)
        counters = (loop.counter for loop in all_stages(program.stages) if type(loop) is ForLoop)
        used = dict.fromkeys(
            [*program.inputs, *program.outputs, *buffers(program.stages), *counters]
        )
        self._slots = {buffer: slot for slot, buffer in enumerate(used)}
        self._outputs = slice(len(program.inputs), len(program.inputs) + len(program.outputs))
        # Three more slots hold what a loop or a branch has read from arrays.
        self.slots = len(used) + 3
        self._empty_slots: list[Any] = [None] * (self.slots - len(program.inputs))

    def shape_of(self, buffer: Buffer) -> tuple[int, ...]:
        return tuple(sizes.evaluate(size, self._symbols) for size in buffer.shape)

    def run(self, inputs: Sequence[Any]) -> list[Data]:
        """Takes an array or a number for each input, and returns the outputs."""
        frame = [*inputs, *self._empty_slots]
        # A second thread allocates its temporaries, and does not wait for the workspace.
        if arenas.workspace_lock.acquire(False):
            try:
                self._steps_in_workspace.run(frame)
            finally:
                arenas.workspace_lock.release()
        else:
            self._steps_elsewhere.run(frame)
        return frame[self._outputs]

    @functools.cached_property
    def _steps_in_workspace(self) -> _core.StepList:
        return step_list(self.steps(arenas.in_workspace(self.lifetimes, self.shape_of)))

    @functools.cached_property
    def _steps_elsewhere(self) -> _core.StepList:
        return step_list(self.steps({}))

    def steps(self, fixed: Memory) -> list[Step]:
        """The steps allocate the outputs, and each temporary that is not `fixed` while it lives."""
        before: list[list[Step]] = [[] for _ in self.program.stages]
        after: list[list[Step]] = [[] for _ in self.program.stages]
        for buffer, (first, last) in self.lifetimes.items():
            if buffer not in fixed:
                before[first].append(self._allocation(buffer))
                after[last].append(ReleaseStep(self._slots[buffer]))
        steps: list[Step] = [*map(self._allocation, self.program.outputs)]
        for place, stage in enumerate(self.program.stages):
            steps += *before[place], *self._steps([stage], fixed), *after[place]
        return steps

    def _allocation(self, buffer: Buffer) -> Step:
        return CallStep(arenas.allocator(buffer, self.shape_of(buffer)), result=self._slots[buffer])

    def _steps(self, stages: Sequence[Stage], fixed: Memory) -> list[Step]:
        steps: list[Step] = []
        for stage in stages:
            if isinstance(stage, KernelLaunch):
                pairs = zip(stage.kernel.arguments, stage.inputs, strict=True)
                values = [self.argument(x, fixed, isinstance(taker, Var)) for taker, x in pairs]
                if launch := bind_launch(stage, values, self._symbols):
                    is_brief = stage.cost <= _BRIEF
                    steps.append(
                        CallStep(launch.func, launch.args, launch.keywords, None, is_brief)
                    )
            elif isinstance(stage, LibraryCall):
                values = [self.argument(x, fixed) for x in (*stage.outputs, *stage.inputs)]
                steps.append(CallStep(stage.function, values))
            else:
                assert isinstance(stage, ForLoop | WhileLoop | Branch)
                steps += self._control_steps(stage, fixed)
        return steps

    def _control_steps(self, stage: ForLoop | WhileLoop | Branch, fixed: Memory) -> list[Step]:
        reads: list[Step] = [
            CallStep(_number_in, [self.argument(x, fixed, True)], result=len(self._slots) + k)
            for k, x in enumerate(stage.inputs)
        ]
        numbers = [FromSlot(len(self._slots) + k) for k in range(len(reads))]
        body = self._steps(stage.body, fixed)
        if isinstance(stage, WhileLoop):
            return [WhileStep([*self._steps(stage.header, fixed), *reads], numbers[0], body)]
        if isinstance(stage, Branch):
            return [*reads, BranchStep(numbers[0], body, self._steps(stage.orelse, fixed))]
        start, stop, step = numbers
        slot, number_type = self._slots[stage.counter], stage.counter.dtype.dtype.type
        return [*reads, ForStep(slot, start, stop, step, body, number_type)]

    def argument(self, operand: Any, fixed: Memory, by_value: bool = False) -> Any:
        """How a step finds an operand in the frame, or the operand's value if that is constant."""
        if not (buffer := buffer_of(operand)):
            return sizes.evaluate(operand, self._symbols)
        if (memory := fixed.get(buffer, buffer.memory)) is not None:
            return window_in(memory, operand)
        slot = self._slots[buffer]
        if buffer.role is Role.SCALAR and not by_value:
            return SlotFunction(slot, lambda number: window_in(np.asarray(number), operand))
        if buffer.role is Role.SCALAR or _is_whole(operand, buffer):
            return FromSlot(slot)
        if buffer.device.is_host and operand.dtype == buffer.dtype.dtype:
            return SlotWindow(slot, *_layout(operand, buffer))
        return SlotFunction(slot, lambda memory: window_in(memory, operand))

    def launches(self, memory: Memory) -> list[Launch]:
        """For a program of launches alone, given all its buffers but the constant ones."""
        launches = []
        for stage in self.program.stages:
            assert isinstance(stage, KernelLaunch)
            values = [self.argument(operand, memory) for operand in stage.inputs]
            launches.append(bind_launch(stage, values, self._symbols))
        return [launch for launch in launches if launch]

    def loaders(self) -> list[Callable[[], None]]:
        """For each kernel on the host, a function that compiles it on any thread."""
        loaders: list[Callable[[], None]] = []
        for stage in all_stages(self.program.stages):
            if isinstance(stage, KernelLaunch) and device_for(stage.range).is_host:
                launch = sample_launch(stage)
                load = functools.partial(
                    _core.load_ahead, launch.func, *launch.args, **launch.keywords
                )
                loaders.append(profiling.charged_to(stage.label)(load))
        return loaders

    def __str__(self) -> str:
        return _describe(self.program.stages)


def _describe(stages: Sequence[Stage]) -> str:
    lines: list[str] = []
    for stage in stages:
        match stage:
            case KernelLaunch(label, range=(_, begin, end, team_size)):
                launch = sample_launch(stage)
                extents = [sizes.evaluate(high) - low for low, high in zip(begin, end, strict=True)]
                shown = " x ".join(map(str, [math.prod(extents)] if team_size else extents))
                head = f"kernel {label}, over {shown} on {launch.args[1].space.name}"
                lines += head, textwrap.indent(launch.loop_tree(), "  ")
            case LibraryCall(label):
                lines.append(f"call {label}")
            case _:
                inner = (textwrap.indent(_describe(body), "  ") for body in bodies(stage))
                lines += f"{type(stage).__name__}:", "\nand:\n".join(inner)
    return "\n".join(lines)


def _layout(window: DeviceArray, buffer: Buffer) -> tuple[Any, Any, int]:
    return window.shape, window.strides, window.address - buffer.address if window.size else 0


def _is_whole(operand: Any, buffer: Buffer) -> bool:
    if operand is buffer:
        return True
    is_alike = operand.dtype == buffer.dtype.dtype
    return bool(is_alike) and _layout(operand, buffer) == (buffer.shape, buffer.strides, 0)


def window_in(memory: Data, operand: Any) -> Any:
    """The real array that an operand stands for, given the real memory of its buffer."""
    buffer = buffer_of(operand)
    assert buffer
    if _is_whole(operand, buffer):
        return memory
    is_complex_part = operand.dtype != buffer.dtype.dtype
    start = strided.part(memory, 0) if is_complex_part else memory
    return strided.restrided(start, *_layout(operand, buffer))


def _number_in(value: Any) -> Any:
    """A number, or the only element of an array on any device."""
    if not device_of(value).is_host:
        copy_block(on_host := HOST.allocate_like(value), value)
        value = on_host
    return np.asarray(value).item()
