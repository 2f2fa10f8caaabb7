"""Lowers a Map to one launch, with an item for each element."""

from __future__ import annotations

import functools

from pkport import strided
from pkport.dtypes import int64
from pkport.ir.formulas import Formula, Reader
from pkport.ir.nodes import Kernel, Store, Var
from pkport.ir.program import KernelLaunch, LaunchRange, Map
from pkport.transforms.program.kernel_builder import (
    Binding,
    KernelBuilder,
    LaunchTarget,
    Passing,
    arguments,
    indexed_bindings,
    pointwise_bindings,
)
from pkport.transforms.program.loop_nests import Axes, coalesce


def lower_map(stage: Map, target: LaunchTarget, *, may_alias: bool = True) -> KernelLaunch:
    outs, inputs, extents = [stage.out, *stage.more_outs], stage.inputs, stage.extents
    replaced: list[int | None] = []  # for each input, the output that is the same elements
    axes: Axes = ()
    if stage.formula.is_pointwise:
        if may_alias:
            matches = ((k for k, out in enumerate(outs) if strided.is_same(x, out)) for x in inputs)
            replaced = [next(numbers, None) for numbers in matches]
        count, groups = len(outs), [strided.memory_order(stage.out)]
        if stage.formula.is_periodic:  # each axis keeps a loop of its own
            axes = tuple(axis for axis in groups[0] if extents[axis] != 1)
            groups = [(axis,) for axis in axes]
        extents, _, operands, moves = coalesce(stage.out.shape, groups, outs, inputs)
        bindings = pointwise_bindings(operands[count:], moves[count:])
        if not extents:  # as a loop of one pass, one element shares the kernel of longer arrays
            extents, bindings = (1,), [binding or (0,) for binding in bindings]
            operands = [
                x
                if binding is Passing.BY_VALUE
                else strided.restrided(x, (1,), (x.dtype.itemsize,))
                for x, binding in zip(operands, [*[(0,)] * count, *bindings], strict=True)
            ]
        outs, inputs = operands[:count], operands[count:]
        if replaced:
            pairs = zip(replaced, bindings, strict=True)
            bindings = [binding if k is None else Passing.IN_PLACE for k, binding in pairs]
            inputs = arguments(inputs, bindings)
    else:
        bindings = indexed_bindings(stage.formula)
    in_place = tuple((place, k) for place, k in enumerate(replaced) if k)
    kernel = _kernel(stage.label, stage.formula, len(extents), tuple(bindings), in_place, axes)
    domain = LaunchRange(target.space, (0,) * len(kernel.indexes), extents or (1,))
    return KernelLaunch(stage.label, kernel, [*outs, *inputs], domain)


@functools.lru_cache(4096)
def _kernel(
    name: str,
    formula: Formula,
    rank: int,
    bindings: tuple[Binding, ...],
    in_place: tuple[tuple[int, int], ...],
    axes: Axes,
) -> Kernel:
    """`in_place` pairs each input that another output than the first replaces, with that output.

    For a periodic formula, `axes` has the axis of each loop.
    """
    builder = KernelBuilder(axes)
    names = [axis.name for axis in formula.axes or ()] or [f"i{k}" for k in range(rank or 1)]
    indexes = [Var(index, int64) for index in names]
    builder.loops += indexes[:rank]
    out_name, point = "out" if formula.is_pointwise else name, tuple(builder.loops)
    outs = [builder.add_array(out_name, result.dtype, rank) for result in formula.results]

    def old_element(k: int) -> Reader:
        return lambda _: builder.load(outs[k], point)

    readers = builder.bind(formula, bindings, {Passing.IN_PLACE: old_element(0)})
    for place, k in in_place:
        readers[place] = old_element(k)
    results = builder.inline(formula, readers, point)
    builder.body += (Store(out, point, value) for out, value in zip(outs, results, strict=True))
    return builder.kernel(name, indexes)
