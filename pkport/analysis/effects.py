"""The side effects of a body: which arrays it touches, and whether it faults, prints or waits."""

from __future__ import annotations

from typing import Any

from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.program import KernelLaunch, LibraryCall, Map, Reduction, Stage, bodies


def written_arrays(body: ir.Body) -> set[ir.Array]:
    return {access.array for access in walk.accesses(body) if not isinstance(access, ir.Load)}


def written_operands(stage: Stage) -> list[Any]:
    """The operands that a stage of a Program may write."""
    match stage:
        case Reduction(epilogue=Map(out=out)) | Reduction(out=out):
            return [out]
        case Map():
            return [stage.out, *stage.more_outs]
        case LibraryCall():
            return [*stage.outputs]
        case KernelLaunch(kernel=kernel):
            stored = written_arrays(kernel.body + kernel.finish)
            pairs = zip(kernel.arguments, stage.inputs, strict=True)
            return [operand for parameter, operand in pairs if parameter in stored]
    return [out for body in bodies(stage) for inner in body for out in written_operands(inner)]


def region_of(kernel: ir.Kernel, array: ir.Array) -> ir.Array | None:
    """The array's alias class: itself, or None for all parameters if some of them overlap."""
    return None if kernel.overlap and array.storage is ir.Storage.PARAMETER else array


def loaded_arrays(body: ir.Body) -> set[ir.Array]:
    return {load.array for load in walk.of_kind(body, ir.Load)}


def arrays(body: ir.Body, storage: ir.Storage) -> list[ir.Array]:
    """The arrays of one kind that the body accesses, in order of first use."""
    accessed = dict.fromkeys(access.array for access in walk.accesses(body))
    return [array for array in accessed if array.storage is storage]


def are_distinct_elements(a: ir.Load | ir.Store, b: ir.Load | ir.Store | ir.Atomic) -> bool:
    """Whether the accesses are of one array, and have different constants for some index."""
    return a.array is b.array and any(
        type(j) is type(k) is ir.Const and j != k for j, k in zip(a.index, b.index, strict=True)
    )


def may_fault(body: ir.Body) -> bool:
    checks = (check for check in walk.statements(body) if isinstance(check, ir.Check | ir.Index))
    return any(check.message is not None for check in checks)


def prints(body: ir.Body) -> bool:
    return walk.contains(body, ir.Print)


def synchronises(body: ir.Body) -> bool:
    """Whether items look at the results of atomics, as they would to take a lock."""
    return any(atomic.target for atomic in walk.of_kind(body, ir.Atomic))


def team_barriers(body: ir.Body) -> list[ir.Barrier | ir.Combine]:
    """The statements at which a team's threads wait for each other."""
    return [
        barrier
        for barrier in walk.statements(body)
        if isinstance(barrier, ir.Barrier | ir.Combine) and barrier.level is ir.Level.THREAD
    ]
