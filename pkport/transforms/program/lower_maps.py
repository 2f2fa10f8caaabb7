"""Lowers a Map to one launch, with an item for each element, or for each short row."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from pkport import strided
from pkport.dtypes import int64
from pkport.ir.buffers import is_number
from pkport.ir.build import const
from pkport.ir.formulas import Formula, Reader
from pkport.ir.nodes import Array, Kernel, Store, Var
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

_LONGEST_ROW, _FEWEST_ROWS, _MOST_UNROLLED = 4, 64, 16  # elements, rows and statements


class _Row(NamedTuple):
    """A row too short for SIMD lanes. An item takes all of it, and lanes lie across the rows."""

    length: int = 0  # 0 if an item is one element
    is_dense: tuple[bool, ...] = ()  # for each array, whether it is a matrix of such rows alone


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
    rank, row = len(extents), _Row()
    if not (target.is_gpu or axes) and _has_short_rows(stage, extents):
        extents, length = extents[:-1], extents[-1]
        arrays = (x for x in (*outs, *inputs) if not is_number(x))
        steps = ((length * x.dtype.itemsize, x.dtype.itemsize) == x.strides for x in arrays)
        row = _Row(cast(int, length), (*steps,))
    kernel = _kernel(stage.label, stage.formula, rank, tuple(bindings), in_place, axes, row)
    domain = LaunchRange(target.space, (0,) * len(kernel.indexes), extents or (1,))
    return KernelLaunch(stage.label, kernel, [*outs, *inputs], domain)


def _has_short_rows(stage: Map, extents: Sequence[Any]) -> bool:
    if not stage.formula.is_pointwise or len(extents) < 2:
        return False
    is_brief = len(stage.formula.body) <= _MOST_UNROLLED and not stage.formula.must_fault
    return bool(is_brief and extents[-1] <= _LONGEST_ROW and extents[-2] >= _FEWEST_ROWS)


@functools.lru_cache(4096)
def _kernel(
    name: str,
    formula: Formula,
    rank: int,
    bindings: tuple[Binding, ...],
    in_place: tuple[tuple[int, int], ...],
    axes: Axes,
    row: _Row,
) -> Kernel:
    """`in_place` pairs each input that another output than the first replaces, with that output.

    For a periodic formula, `axes` has the axis of each loop.
    """
    builder = KernelBuilder(axes)
    names = [axis.name for axis in formula.axes or ()] or [f"i{k}" for k in range(rank or 1)]
    indexes = [Var(index, int64) for index in names]
    builder.loops += indexes[:rank]
    out_name = "out" if formula.is_pointwise else name
    outs = [builder.add_array(out_name, result.dtype, rank) for result in formula.results]

    def old_element(k: int) -> Reader:
        return lambda _: builder.load(outs[k], tuple(builder.loops))

    readers = builder.bind(formula, bindings, {Passing.IN_PLACE: old_element(0)})
    for place, k in in_place:
        readers[place] = old_element(k)
    stores: list[Store] = []
    for column in range(row.length or 1):
        if row.length:
            builder.loops[-1] = const(column)
        point = tuple(builder.loops)
        results = builder.inline(formula, readers, point)
        stores += (Store(out, point, value) for out, value in zip(outs, results, strict=True))
    builder.body += stores
    if not row.length:
        return builder.kernel(name, indexes)
    arrays = (x for x in builder.parameters if isinstance(x, Array))
    dense = tuple((x, (row.length,)) for x in itertools.compress(arrays, row.is_dense))
    return dataclasses.replace(builder.kernel(name, indexes[:-1]), dense_rows=dense)
