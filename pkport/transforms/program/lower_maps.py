"""Lowers a Map to one launch, with an item for each element."""

from __future__ import annotations

import functools

from pkport import strided
from pkport.dtypes import int64
from pkport.ir.formulas import Formula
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
from pkport.transforms.program.loop_nests import coalesce


def lower_map(stage: Map, target: LaunchTarget, *, may_alias: bool = True) -> KernelLaunch:
    out, inputs, extents = stage.out, stage.inputs, stage.extents
    if stage.formula.is_pointwise:
        in_place = [strided.is_same(operand, out) for operand in inputs] if may_alias else []
        extents, _, (out, *inputs), moves = coalesce(
            out.shape, [strided.memory_order(out)], [out], inputs
        )
        bindings = pointwise_bindings(inputs, moves[1:])
        if not extents:  # as a loop of one pass, one element shares the kernel of longer arrays
            extents, bindings = (1,), [binding or (0,) for binding in bindings]
            out, *inputs = (
                x
                if binding is Passing.BY_VALUE
                else strided.restrided(x, (1,), (x.dtype.itemsize,))
                for x, binding in zip([out, *inputs], [(0,), *bindings], strict=True)
            )
        if True in in_place:
            bindings = [
                Passing.IN_PLACE if same else x for same, x in zip(in_place, bindings, strict=True)
            ]
            inputs = arguments(inputs, bindings)
    else:
        bindings = indexed_bindings(stage.formula)
    kernel = _kernel(stage.label, stage.formula, len(extents), tuple(bindings))
    domain = LaunchRange(target.space, (0,) * len(kernel.indexes), extents or (1,))
    return KernelLaunch(stage.label, kernel, [out, *inputs], domain)


@functools.lru_cache(4096)
def _kernel(name: str, formula: Formula, rank: int, bindings: tuple[Binding, ...]) -> Kernel:
    builder = KernelBuilder()
    names = [axis.name for axis in formula.axes or ()] or [f"i{k}" for k in range(rank or 1)]
    indexes = [Var(index, int64) for index in names]
    builder.loops += indexes[:rank]
    out = builder.add_array("out" if formula.is_pointwise else name, formula.results[0].dtype, rank)
    point = tuple(builder.loops)
    readers = builder.bind(
        formula, bindings, {Passing.IN_PLACE: lambda _: builder.load(out, point)}
    )
    builder.body.append(Store(out, point, builder.inline(formula, readers, point)[0]))
    return builder.kernel(name, indexes)
