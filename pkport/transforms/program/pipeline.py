"""From a Program of array expressions to one of kernel launches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from pkport.analysis.cost import cost
from pkport.analysis.effects import written_operands
from pkport.ir.buffers import Buffer, Role, buffer_of, covers_buffer
from pkport.ir.program import (
    KernelLaunch,
    Map,
    Program,
    Reduction,
    Stage,
    Stages,
    buffers,
    map_bodies,
)
from pkport.ir.sizes import expected_points
from pkport.transforms.program.fuse_launches import fuse_launches
from pkport.transforms.program.fuse_producers import fuse_producers
from pkport.transforms.program.kernel_builder import LaunchTarget
from pkport.transforms.program.lower_maps import lower_map
from pkport.transforms.program.lower_reductions import lower_reduction


def lower_program(program: Program, target_of: Callable[[Any], LaunchTarget]) -> Program:
    """Fuse and lower. `target_of` tells how to launch on a device."""

    def lower(stages: Stages, temporaries: set[Buffer], outputs: Collection[Buffer]) -> Stages:
        uses = Counter(buffers(stages))

        def lower_body(body: Stages) -> Stages:
            return lower(body, temporaries & _local_buffers(body, uses), ())

        stages = [map_bodies(stage, lower_body) for stage in stages]
        stages = fuse_producers(stages, temporaries, outputs)
        stages = [launch for stage in stages for launch in lower_stage(stage, target_of)]
        return fuse_launches(stages, temporaries)

    allocated = {buffer for buffer in buffers(program.stages) if buffer.role is Role.ALLOCATED}
    stages = lower(program.stages, allocated.difference(program.outputs), program.outputs)
    return replace(program, stages=stages)


def _local_buffers(body: Stages, uses: Counter[Buffer]) -> set[Buffer]:
    """The buffers that carry no value into a loop's or a branch's body, or out of it."""
    local, seen, uses_inside = set(), set(), Counter(buffers(body))
    for stage in body:
        used = buffers([stage])
        if isinstance(stage, Map | Reduction) and covers_buffer(stage.out):
            if (buffer := buffer_of(stage.out)) and buffer not in seen and used.count(buffer) == 1:
                local.add(buffer)
        seen.update(used)
    return {buffer for buffer in local if uses_inside[buffer] == uses[buffer]}


def lower_stage(stage: Stage, target_of: Callable[[Any], LaunchTarget]) -> Stages:
    if not isinstance(stage, Map | Reduction):
        return [stage]
    out = buffer_of(written_operands(stage)[0])
    assert out

    def allocate(shape: tuple[Any, ...], dtype: Any) -> Any:
        order = range(len(shape))
        if stage.formula.is_pointwise:  # its sizes are integers, and its operands are windows
            return Buffer.dense(Role.ALLOCATED, dtype, shape, out.device, order).whole()
        return Buffer("parts", Role.ALLOCATED, dtype, shape, out.device, order)

    target = target_of(out.device)
    launches: list[KernelLaunch] = (
        [lower_map(stage, target)]
        if isinstance(stage, Map)
        else lower_reduction(stage, target, allocate)
    )
    if not stage.formula.is_pointwise:  # its cost depends on symbols
        return launches
    additions = expected_points(stage.extents) * (cost(stage.formula.body) + 1)
    return [replace(launch, cost=additions) for launch in launches]
