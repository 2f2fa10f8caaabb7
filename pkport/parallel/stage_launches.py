"""Turns a Program's KernelLaunch into a call of a dispatch function."""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pkport import _core
from pkport.analysis.effects import written_arrays
from pkport.backends.interface import Device
from pkport.ir import sizes
from pkport.ir.buffers import Buffer, Role, buffer_of
from pkport.ir.nodes import Array, Kernel, Var
from pkport.ir.program import KernelLaunch, LaunchCounter, LaunchRange
from pkport.ir.sizes import Symbol
from pkport.ir.structure import fingerprint, replace_nodes
from pkport.parallel.launch import Launch
from pkport.parallel.policies import MDRangePolicy, Policy, TeamPolicy
from pkport.parallel.request import DISPATCH, IRWorkunit, Request
from pkport.runtime import spaces
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.spaces import ExecutionSpace
from pkport.transforms.program.kernel_builder import LaunchTarget
from pkport.translator.binding.reads import ReadRecorder
from pkport.translator.values import PythonObject
from pkport.translator.workunit import Translation

_MOST_SHARED = 512
_shared_workunits: dict[Hashable, KernelWorkunit] = {}


class KernelWorkunit(IRWorkunit):
    """A finished kernel, which takes its arguments as keywords in their order.

    For each position in `counters`, it takes the object that has the attribute of that name.
    """

    def __init__(self, kernel: Kernel, counters: Mapping[int, str]) -> None:
        self.__name__ = kernel.name
        self._kernel, self._counters = kernel, counters

    def translate(self, request: Request) -> Translation:
        reads = ReadRecorder()
        for position, (name, value) in enumerate(request.keywords.items()):
            if isinstance(bound := reads.keyword(name, value), PythonObject):
                reads.counter(bound, self._counters[position])
        pairs = zip(self._kernel.arguments, reads.parameters, strict=True)
        arrays = {
            old: new for old, new in pairs if isinstance(old, Array) and isinstance(new, Array)
        }
        written = written_arrays(self._kernel.body + self._kernel.finish)
        overlap = reads.finish({new for old, new in arrays.items() if old in written})
        specialised: dict[Any, Any] = {
            old: dataclasses.replace(old, unit_axis=new.unit_axis)
            for old, new in arrays.items()
            if old.unit_axis != new.unit_axis
        }
        kernel = dataclasses.replace(replace_nodes(self._kernel, specialised), overlap=overlap)
        return Translation(kernel, reads.recorded, returns=False)


@functools.lru_cache(4096)
def _workunit(kernel: Kernel, *counters: tuple[int, str]) -> KernelWorkunit:
    """Equal kernels share one, so a program for another size finds its variants already lowered."""
    if len(_shared_workunits) >= _MOST_SHARED:
        _shared_workunits.clear()
    workunit = KernelWorkunit(kernel, dict(counters))
    return _shared_workunits.setdefault((fingerprint(kernel), counters), workunit)


@functools.cache
def _instance_on(device: Device) -> ExecutionSpaceInstance:
    return ExecutionSpaceInstance(spaces.space_on(device), device=device.index)


def space_on(device: Device) -> ExecutionSpace | ExecutionSpaceInstance:
    """Where pkport's own kernels run. That is never Debug, since no user's code is in them."""
    if not device.is_host:
        return _instance_on(device)
    space = spaces.get_default_space()
    return space if space is ExecutionSpace.Serial else ExecutionSpace.OpenMP


def target_of(device: Device) -> LaunchTarget:
    return LaunchTarget(space_on(device), not device.is_host, _core.get_threads())


@functools.lru_cache(1024)
def policy_for(items: LaunchRange) -> Policy:
    space: Any = items.space
    end: Any = items.end
    if items.team_size:
        return TeamPolicy(space, math.prod(end), items.team_size)
    return MDRangePolicy(items.begin, end, space=space)


@functools.cache
def keywords_for(count: int) -> tuple[str, ...]:
    return tuple(sys.intern(f"x{k}" if k else "out") for k in range(count))


def launch_now(stage: KernelLaunch) -> None:
    """For a kernel that lowering made, whose inputs are real arrays and numbers."""
    keywords = dict(zip(keywords_for(len(stage.inputs)), stage.inputs, strict=True))
    _core.parallel_for(policy_for(stage.range), _workunit(stage.kernel), **keywords)


def bind_launch(
    stage: KernelLaunch, values: Sequence[Any], symbols: Mapping[Symbol, int] | None = None
) -> Launch | None:
    """The call with a value for each input. None if a lowered kernel would have no items."""
    if not (policy := stage.policy):
        end = tuple(sizes.evaluate(size, symbols) for size in stage.range.end)
        if 0 in end:
            return None
        policy = policy_for(stage.range._replace(end=end))
    keywords, counters = dict(zip(keywords_for(len(values)), values, strict=True)), []
    for position, (name, value) in enumerate(keywords.items()):
        if isinstance(value, LaunchCounter):
            keywords[name] = value.owner
            counters.append((position, value.name))
    if stage.schedule:
        keywords["_pkport_schedule"] = stage.schedule
    work = _workunit(stage.kernel, *counters)
    return Launch(DISPATCH[stage.kernel.pattern], stage.label, policy, work, **keywords)


def sample_launch(stage: KernelLaunch) -> Launch:
    """A launch with the same code, on traced arrays. It can be compiled and shown, but not run."""

    def sample(parameter: Array | Var, operand: Any) -> Any:
        if not (buffer := buffer_of(operand)):
            return sizes.evaluate(operand)
        if isinstance(parameter, Var):
            return buffer.dtype(0)
        if buffer is not operand:
            return operand
        shape = (2,) * len(buffer.shape)
        return Buffer.dense(
            Role.ALLOCATED, buffer.dtype, shape, buffer.device, buffer.order
        ).whole()

    values = [*map(sample, stage.kernel.arguments, stage.inputs)]
    one_item = stage.range._replace(end=(1,) * len(stage.range.end))
    is_symbolic = not all(isinstance(size, int) and size for size in stage.range.end)
    launch = bind_launch(
        dataclasses.replace(stage, range=one_item) if is_symbolic else stage, values
    )
    assert launch
    return launch
