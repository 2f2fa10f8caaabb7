"""Refuses a kernel that calls another library's function, on a space that has no such function."""

from __future__ import annotations

from pkport.errors import TranslationError
from pkport.ir import walk
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Kernel
from pkport.ir.primitives.special import ON_GPUS
from pkport.runtime.spaces import ExecutionSpace


@deep_trees()
def require_available(kernel: Kernel, space: ExecutionSpace) -> None:
    join = kernel.accumulator.join if kernel.accumulator else ()
    for statement in walk.statements(kernel.body + join):
        for call in walk.calls(statement):
            name = call.op.external.rpartition(".")[2]
            if name and space.kind not in ON_GPUS.get(name, ()):
                assert statement.position
                others = ", ".join(sorted(key for key in ON_GPUS if space.kind in ON_GPUS[key]))
                raise TranslationError.at(
                    statement.position,
                    f"{call.op.external} is not in the math library of the {space.name} space",
                    f"Launch on OpenMP, or call it before the launch. {space.name} has {others}.",
                )
