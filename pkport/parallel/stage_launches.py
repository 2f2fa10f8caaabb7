"""Turns a Program's KernelLaunch into a call of a dispatch function."""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pkport import _core
from pkport.backends.interface import HOST, Device
from pkport.ir import sizes
from pkport.ir.buffers import Buffer, Role, buffer_of
from pkport.ir.nodes import Array, Kernel, Var
from pkport.ir.program import KernelLaunch, LaunchCounter, LaunchRange
from pkport.ir.sizes import Symbol
from pkport.ir.structure import fingerprint, replace_nodes
from pkport.parallel.launch import Launch
from pkport.parallel.policies import MDRangePolicy, Policy, TeamPolicy
from pkport.parallel.request import DISPATCH, IRWorkunit
from pkport.runtime import spaces
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.spaces import ExecutionSpace
from pkport.transforms.program.kernel_builder import LaunchTarget

_MOST_SHARED = 512
_shared_workunits: dict[Hashable, IRWorkunit] = {}


def _specialise(kernel: Kernel, _: Kernel, *parameters: Array | Var) -> Kernel:
    """Tell a finished kernel along which axis each array of a launch is contiguous."""
    arrays = {
        old: dataclasses.replace(old, unit_axis=new.unit_axis)
        for old, new in zip(kernel.arguments, parameters, strict=True)
        if isinstance(old, Array) and isinstance(new, Array) and old.unit_axis != new.unit_axis
    }
    return replace_nodes(kernel, arrays)


@functools.lru_cache(4096)
def _workunit(kernel: Kernel, *counters: tuple[int, str]) -> IRWorkunit:
    """Equal kernels share one, so a program for another size finds its variants already lowered."""
    if len(_shared_workunits) >= _MOST_SHARED:
        _shared_workunits.clear()
    workunit = IRWorkunit(kernel.name, functools.partial(_specialise, kernel), dict(counters))
    return _shared_workunits.setdefault((fingerprint(kernel), counters), workunit)


@functools.cache
def _instance_on(device: Device) -> ExecutionSpaceInstance:
    return ExecutionSpaceInstance(ExecutionSpace(device.backend.space), device=device.index)


def space_on(device: Device) -> ExecutionSpace | ExecutionSpaceInstance:
    """Where pkport's own kernels run. That is never Debug, since no user's code is in them."""
    if not device.is_host:
        return _instance_on(device)
    space = spaces.get_default_space()
    return space if space is ExecutionSpace.Serial else ExecutionSpace.OpenMP


def device_for(items: LaunchRange) -> Device:
    return getattr(items.space, "device", HOST)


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
