"""`Operator`: an index expression that can be called."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from pkport import _core
from pkport.array import operands
from pkport.array.kernels import mapping
from pkport.backends.interface import Device
from pkport.ir.buffers import Buffer
from pkport.ir.program import KernelLaunch, Program, buffers, map_operands
from pkport.ir.schedule import Schedule
from pkport.operators import arguments, statements
from pkport.operators.records import KernelKey, Record
from pkport.operators.signature import declared_type
from pkport.parallel.launch import Launch
from pkport.parallel.programs import Executor
from pkport.parallel.stage_launches import sample_launch, space_on, target_of
from pkport.runtime import devices, recording
from pkport.strided import Data
from pkport.transforms.program.pipeline import lower_program
from pkport.views import storage

UnitAxes = tuple[int, ...]  # for each input, the axis along which it is contiguous, or -1


class Operator:
    """What `pk.export` returns. Call it with its inputs, by position or by name.

    >>> f = pk.export("row_sums[N] +=! x[N, K]", ["x=int32[N:64, K:64]"])
    >>> f
    <operator row_sums(x: int32[N, K]) -> int64[N]>
    >>> f(x=pk.ones((2, 3), dtype=pk.int32))
    View([3, 3], int64)
    >>> del pk.ops.row_sums
    """

    def __init__(self, name: str | None, record: Record) -> None:
        self.record = record
        self._checked = statements.check(record.ir, record.inputs, record.outputs)
        self.program = self._checked.program
        self.name = [*self._checked.spans][-1].label if name is None else name
        self._lower = functools.cache(self._lower_for)
        self._executor = functools.lru_cache(256)(self._executor_for)

    def __reduce__(self) -> tuple[Any, ...]:
        return Operator, (self.name, self.record)

    def __repr__(self) -> str:
        return f"<operator {self.signature}>"

    @property
    def signature(self) -> str:
        """Its name, inputs and results, as text."""
        inputs = ", ".join(f"{x.name}: {declared_type(x)}" for x in self.program.inputs)
        return f"{self.name}({inputs}) -> {', '.join(map(declared_type, self.program.outputs))}"

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if (torch := sys.modules.get("torch")) and torch.compiler.is_compiling():
            # PyTorch would otherwise trace the NumPy calls below.
            return torch.compiler.disable(self._call)(args, named)
        return self._call(args, named)

    def _call(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        args, arrays, device, executor = self._bind(args, named)
        if recording.current():
            memory = _allocate_all(executor, arrays)
            for launch in executor.launches(memory):
                launch()
            results = [memory[out] for out in executor.program.outputs]
        else:
            results = executor.run(arrays)
        wrap = arguments.wrapper(args, device)
        return tuple(map(wrap, results)) if len(results) > 1 else wrap(results[0])

    def launches(self, /, *args: Any, **named: Any) -> list[Launch]:
        """The kernels that this call would run, in order, for their source and schedules.

        >>> f = pk.export("d[N] = x[N] - 1; norm[] +=! d[N] * d[N]", ["x=float64[N:8]"])
        >>> first, second = f.launches(np.ones(8))
        >>> "fma" in first.source()
        True
        >>> del pk.ops.norm
        """
        _, arrays, _, executor = self._bind(args, named)
        return executor.launches(_allocate_all(executor, arrays))

    def to_torch(self, name: str | None = None) -> Any:
        """Register it with `torch.library`, as "pkport::NAME" by default. Returns the custom op."""
        from pkport.operators import pytorch

        qualified = f"pkport::{self.name}" if name is None else name
        return pytorch.register(self.name, self._checked, self, qualified)

    def _bind(
        self, args: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Sequence[Any], list[Data], Device, Executor]:
        """The arguments in order, their memory, the device that it is on, and what to run."""
        inputs, name = self.program.inputs, self.name
        if named or len(args) != len(inputs):
            args = self._checked.in_order(name, args, named)
        arrays = [arguments.memory_of(name, *pair) for pair in zip(inputs, args, strict=True)]
        device = operands.common_device(name, arrays) if arrays else devices.resolve(None)
        if not device.is_host:
            arrays = [mapping.moved(data, device) for data in arrays]
        shapes = tuple([data.shape for data in arrays])
        unit_axes = tuple([(_core.describe(data) or (0, -1))[1] for data in arrays])
        return args, arrays, device, self._executor(shapes, unit_axes, device, space_on(device))

    def _executor_for(self, shapes: Sequence[Sequence[int]], *variant: Any) -> Executor:
        symbols = self._checked.bind_symbols(self.name, shapes)
        return Executor(self._lower(*variant), symbols)

    def _lower_for(self, unit_axes: UnitAxes, device: Device, space: object) -> Program:
        """`space` is only part of the cache's key: lowering asks for the same one."""
        program = lower_program(_place(self.program, unit_axes, device), target_of)
        # Tuning sees only C-ordered arrays.
        is_tuned = unit_axes == tuple(len(buffer.shape) - 1 for buffer in program.inputs)
        stages, keys = [], list[KernelKey]()
        for stage in program.stages:
            assert isinstance(stage, KernelLaunch)
            # Naming a schedule, if only the default, saves a launch a search for each size.
            schedule = Schedule()
            if is_tuned and self.record.schedules:
                launch = sample_launch(stage)
                keys.append(key := KernelKey.of(launch.schedule_key(), keys))
                schedule = self.record.schedule_for(self.name, key, launch.with_schedule)
            stages.append(dataclasses.replace(stage, schedule=sys.intern(schedule.to_json())))
        return dataclasses.replace(program, stages=stages)


def _place(program: Program, unit_axes: UnitAxes, device: Device) -> Program:
    """Give each buffer a device and an order of axes. Results follow column-major inputs."""
    unit_axis = dict(zip(program.inputs, unit_axes, strict=True))
    is_left = {axis == 0 for buffer, axis in unit_axis.items() if len(buffer.shape) > 1} == {True}
    placed: dict[Any, Any] = {}
    for buffer in dict.fromkeys([*program.inputs, *buffers(program.stages)]):
        order, axis = [*range(len(buffer.shape))], unit_axis.get(buffer, 0 if is_left else -1)
        order = order[::-1] if axis == 0 else sorted(order, key=lambda k: k == axis)
        placed[buffer] = dataclasses.replace(buffer, device=device, order=order)
    stages = [map_operands(stage, lambda x: placed.get(x, x)) for stage in program.stages]
    return Program(
        [placed[x] for x in program.inputs], stages, [placed[x] for x in program.outputs]
    )


def _allocate_all(executor: Executor, arrays: Sequence[Data]) -> dict[Buffer, Data]:
    memory = dict(zip(executor.program.inputs, arrays, strict=True))
    for x in *executor.program.outputs, *executor.lifetimes:
        memory[x] = storage.allocate(executor.shape_of(x), x.dtype, x.device, x.order)
    return memory
