"""Loop fusion of neighbouring launches, whose items each keep to their own part of shared arrays.

    for i: t[i] = f(x[i])                  for i:
    for i: y[i] = g(t[i])        ->            t = f(x[i])
                                               y[i] = g(t)

A temporary that one kernel alone then uses is contracted to a variable.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pkport import strided
from pkport._core import DeviceArray
from pkport.analysis.effects import arrays as arrays_in
from pkport.analysis.effects import written_arrays
from pkport.analysis.symbolic import summarise
from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.buffers import Buffer, buffer_of
from pkport.ir.program import KernelLaunch, LaunchCounter, Stage, Stages, buffers, join_labels
from pkport.ir.structure import clone, replace_nodes
from pkport.transforms.simplify import elements_as_variables

_MOST_STATEMENTS, _MOST_PARAMETERS = 400, 40

# Pairs of an array's axis and an axis of the domain, whose index all accesses have there.
ItemAxes = frozenset[tuple[int, int]]


def fuse_launches(stages: Stages, temporaries: Collection[Buffer]) -> Stages:
    fused: list[Stage] = []
    for stage in stages:
        while fused and isinstance(last := fused[-1], KernelLaunch):
            if not (isinstance(stage, KernelLaunch) and _can_fuse(last, stage)):
                break
            stage = _fuse(last, stage)
            fused.pop()
        fused.append(stage)
    uses = Counter(buffers(fused))
    private = {buffer for buffer in temporaries if uses[buffer] == 1}
    return [
        _contract(stage, private) if isinstance(stage, KernelLaunch) else stage for stage in fused
    ]


def _outside_items(kernel: ir.Kernel) -> ir.Body:
    return kernel.setup + kernel.finish + (kernel.accumulator.join if kernel.accumulator else ())


def _written(*kernels: ir.Kernel) -> set[ir.Array]:
    return written_arrays(tuple(s for k in kernels for s in k.body + _outside_items(k)))


def _windows(launch: KernelLaunch) -> dict[ir.Array, DeviceArray]:
    pairs = zip(launch.kernel.arguments, launch.inputs, strict=True)
    return {parameter: operand for parameter, operand in pairs if isinstance(parameter, ir.Array)}


def _item_axes(launch: KernelLaunch) -> dict[ir.Array, ItemAxes]:
    summary, begin = summarise(launch.kernel), launch.range.begin
    by_array: dict[ir.Array, ItemAxes] = {}
    for access in summary.accesses:
        # A negative index would count from the end, and could meet another item's.
        pairs = enumerate(summary.item_axes(access))
        axes = frozenset((k, axis) for k, axis in pairs if axis is not None and begin[axis] >= 0)
        by_array[access.array] = by_array.get(access.array, axes) & axes
    shared = arrays_in(_outside_items(launch.kernel), ir.Storage.PARAMETER)
    return by_array | dict.fromkeys(shared, frozenset())


def _has_effect(statement: ir.Statement) -> bool:
    """An array function's check, which has no source line, must come before what follows writes."""
    is_check = isinstance(statement, ir.Check | ir.Index) and statement.position is None
    return is_check or isinstance(statement, ir.Atomic | ir.Print)


def _is_fusible(launch: KernelLaunch) -> bool:
    kernel = launch.kernel
    return not (
        kernel.team
        or kernel.pattern is ir.Pattern.SCAN
        or launch.schedule
        or any(isinstance(operand, LaunchCounter | Buffer) for operand in launch.inputs)
        or any(map(_has_effect, walk.statements(kernel.body)))
    )


def _can_fuse(first: KernelLaunch, second: KernelLaunch) -> bool:
    a, b = first.kernel, second.kernel
    if (
        first.range != second.range
        or a.pattern is not ir.Pattern.FOR
        or len(a.parameters + b.parameters) > _MOST_PARAMETERS
        or walk.length(a.body + b.body) > _MOST_STATEMENTS
        or not (_is_fusible(first) and _is_fusible(second))
    ):
        return False
    written, axes_a, axes_b = _written(a, b), _item_axes(first), _item_axes(second)
    shares_memory = False
    for x, window in _windows(first).items():
        for y, other in _windows(second).items():
            if x not in axes_a or y not in axes_b or not strided.may_overlap(window, other):
                continue
            shares_memory = True
            if (x in written or y in written) and not (
                len({axis for _, axis in axes_a[x] & axes_b[y]}) == len(a.indexes)
                and strided.is_same(window, other)
                and strided.has_distinct_elements(window)
            ):
                return False
    return shares_memory


def _fuse(first: KernelLaunch, second: KernelLaunch) -> KernelLaunch:
    second = replace(second, kernel=clone(second.kernel))  # both may be launches of one kernel
    a, b = first.kernel, second.kernel
    inputs, written = dict(zip(a.parameters, first.inputs, strict=True)), _written(a, b)
    same: dict[Any, Any] = dict(zip(b.indexes + b.spans, a.indexes + a.spans, strict=True))
    for y, other in _windows(second).items():
        for x, window in _windows(first).items():
            # How two arguments overlap is the same in each run only if one is written.
            if window.owner is not other.owner and written.isdisjoint((x, y)):
                continue
            if strided.is_same(window, other) and x.is_atomic == y.is_atomic:
                same[y] = x
                inputs[x] = inputs[x] if inputs[x].writeable else other
    inputs |= {
        y: operand for y, operand in zip(b.parameters, second.inputs, strict=True) if y not in same
    }
    b = replace_nodes(b, same)
    kernel = replace(
        b,
        name="fused",
        parameters=tuple(inputs),
        setup=a.setup + b.setup,
        body=a.body + b.body,
        race_checks=max(a.race_checks, b.race_checks),
    )
    label, cost = join_labels(first.label, second.label), first.cost + second.cost
    return replace(first, label=label, kernel=kernel, inputs=[*inputs.values()], cost=cost)


def _contract(launch: KernelLaunch, private: Collection[Buffer]) -> KernelLaunch:
    """Replace with a variable each temporary of which an item has one element to itself."""
    windows = {x: window for x, window in _windows(launch).items() if buffer_of(window) in private}
    if not windows or not _is_fusible(launch):
        return launch
    kernel, item_axes = launch.kernel, _item_axes(launch)
    variables = {
        array: ir.Var(array.name, array.dtype)
        for array in windows
        if len({axis for _, axis in item_axes.get(array, ())}) == len(kernel.indexes)
        and len(item_axes[array]) == array.rank
    }
    if not variables:
        return launch
    pairs = zip(kernel.parameters, launch.inputs, strict=True)
    inputs = {parameter: operand for parameter, operand in pairs if parameter not in variables}
    extents: dict[Any, Any] = {}
    for array in variables:
        for axis, extent in enumerate(windows[array].shape):
            extents[ir.Extent(array, axis)] = var = ir.Var(f"{array.name}_extent", int64)
            inputs[var] = extent
    body = elements_as_variables(kernel.body, variables)
    kernel = replace(kernel, parameters=tuple(inputs), body=body)
    return replace(launch, kernel=replace_nodes(kernel, extents), inputs=[*inputs.values()])
