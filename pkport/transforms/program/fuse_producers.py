"""Producer-consumer fusion: a temporary is computed where it is read, and never stored.

    t[i] = a[i] * b[i]
    s[j] = sum(t[j, k] for k)      ->      y[j] = sqrt(sum(a[j, k] * b[j, k] for k))
    y[j] = sqrt(s[j])

A Map is inlined into all its readers, and so may be recomputed, as inside a stencil. A Reduction
takes in the one Map that reads it, as its epilogue. Indexed stages are composed here, by
substituting indexes, and pointwise ones in `fuse_pointwise`. The two kinds do not fuse together.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pkport import strided
from pkport.analysis.cost import cost
from pkport.analysis.effects import written_operands
from pkport.analysis.stage_order import StageOrder
from pkport.ir import walk
from pkport.ir.buffers import Buffer, buffer_of, covers_buffer, may_overlap
from pkport.ir.formulas import Formula, FormulaBuilder, Indexes, Reader, identity
from pkport.ir.nodes import Array, Body, Expr, Load, Var
from pkport.ir.program import (
    Map,
    Reduction,
    Stage,
    Stages,
    buffers,
    map_operands,
)
from pkport.ir.sizes import expected_points
from pkport.transforms.program.delay_stores import delay_stores
from pkport.transforms.program.find_rolls import find_rolls
from pkport.transforms.program.fuse_pointwise import fuse_pointwise
from pkport.transforms.program.loop_nests import rearrange
from pkport.transforms.program.split_stacks import split_stacks
from pkport.transforms.program.trim_copies import trim_copies

MOST_LOADS = 200  # in a formula; the C++ compiler's time grows with their square
_MOST_STATEMENTS, _DEEPEST_BRANCH = 3000, 120  # more take seconds to compile
_STORING = 64  # additions for each element: about what storing and loading it costs

Expression = Map | Reduction


def fuse_producers(
    stages: Stages, temporaries: Collection[Buffer], outputs: Collection[Buffer]
) -> Stages:
    """Both kinds of buffer start with no contents, and only `outputs` are read afterwards."""
    stages, slabs = split_stacks(trim_copies(stages, temporaries), temporaries)
    stages = [*find_rolls(stages, temporaries)]
    stages, versions = _rename_overwritten(stages, {*temporaries, *slabs, *outputs})
    removable = {*temporaries, *slabs, *versions}
    stages = fuse_pointwise([*delay_stores(stages, removable)], removable)
    remaining: dict[int, Stage] = dict(enumerate(stages))
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    order = StageOrder(stages)
    for place, stage in remaining.items():
        for buffer in buffers([stage]):
            users[buffer].add(place)

    # Readers first: by the time a temporary's turn comes, its readers may have become one.
    for place in reversed(range(len(stages))):
        producer = remaining[place]
        if not isinstance(producer, Expression) or len(written_operands(producer)) > 1:
            continue
        if not (temporary := buffer_of(producer.out)) or temporary not in removable:
            continue
        later = [k for k in users[temporary] if k > place]
        readers = [reader for k in later if isinstance(reader := remaining[k], Expression)]
        fused: list[Expression] | None  # the new readers, or None if the producer must stay
        if not later:
            fused = None if producer.formula.must_fault else []
        elif (
            len(readers) < len(later)
            or order.next_write(producer.out, place) < math.inf
            or temporary in map(buffer_of, producer.inputs)
            or any(order.next_write(x, place) < max(later) for x in producer.inputs)
            or (producer.formula.must_fault and order.next_visible_write(place) < max(later))
        ):
            continue
        else:
            fused = _fuse(producer, readers)
        if fused is not None:
            del remaining[place]
            remaining.update(zip(later, fused, strict=True))
            for buffer in buffers([producer]):
                users[buffer].discard(place)
                users[buffer].update(later if buffer is not temporary else ())
    return [*remaining.values()]


def _rename_overwritten(stages: Stages, renamable: set[Buffer]) -> tuple[Stages, list[Buffer]]:
    """Where a buffer is overwritten whole, as by `t += x`, its old contents get a new buffer."""
    first_use: dict[Buffer, int] = {}
    for place, stage in enumerate(stages):
        for buffer in buffers([stage]):
            first_use.setdefault(buffer, place)
    earlier: dict[Buffer | None, Buffer] = {}

    def rename(operand: Any) -> Any:
        if (buffer := buffer_of(operand)) not in earlier:
            return operand
        assert buffer
        if buffer is operand:
            return earlier[buffer]
        return earlier[buffer].window(operand, operand.address - buffer.address)

    renamed, versions = list[Stage](), []
    for place, stage in reversed([*enumerate(stages)]):
        out = buffer_of(stage.out) if isinstance(stage, Map) and covers_buffer(stage.out) else None
        if isinstance(stage, Map) and out and out in renamable and first_use[out] < place:
            window, earlier[out] = rename(stage.out), out.at_new_address()
            versions.append(earlier[out])
            renamed.append(replace(stage, out=window, inputs=[*map(rename, stage.inputs)]))
        else:
            renamed.append(map_operands(stage, rename) if earlier else stage)
    return renamed[::-1], versions


def _fuse(producer: Expression, readers: Sequence[Expression]) -> list[Expression] | None:
    """The readers with the producer inside them, or None if that is impossible or unprofitable."""
    kinds = {stage.formula.is_pointwise for stage in (producer, *readers)}
    if len(kinds) > 1 or not covers_buffer(producer.out):
        return None
    if isinstance(producer, Reduction):
        reader, *others = readers
        is_sole_map = isinstance(reader, Map) and not (others or reader.more_outs)
        fused = isinstance(reader, Map) and is_sole_map and _with_epilogue(producer, reader)
        return [fused] if fused else None
    if producer.formula.is_pointwise or not _is_worth_inlining(producer, readers):
        return None
    inlined = [_inline(producer, reader, written_operands(reader)[0]) for reader in readers]
    return None if None in inlined else inlined  # type: ignore[return-value]


def _parts(stage: Expression) -> list[Expression]:
    return [stage, stage.epilogue] if isinstance(stage, Reduction) and stage.epilogue else [stage]


def _loads_of(out: Any, reader: Expression) -> list[tuple[Load, Any]]:
    """Each load of the buffer of `out` in the reader's formula, with the input that it reads."""
    pairs = zip(reader.formula.parameters, reader.inputs, strict=True)
    windows = {array: operand for array, operand in pairs if buffer_of(operand) is buffer_of(out)}
    return [(load, windows[load.array]) for load in reader.formula.loads if load.array in windows]


def _is_worth_inlining(producer: Map, readers: Sequence[Expression]) -> bool:
    elements, work = expected_points(producer.extents), cost(producer.formula.body)
    evaluations = sum(
        expected_points(part.extents) * len(_loads_of(producer.out, part))
        for reader in readers
        for part in _parts(reader)
    )
    if evaluations <= elements or work <= 1:  # a load and no more, as in a transpose
        return True
    return (evaluations - elements) * round(work) <= _STORING * elements


def _inline(producer: Map, reader: Expression, out: Any) -> Expression | None:
    """`reader`, which ends by writing `out`, with a copy of the producer for each load of it."""
    if isinstance(reader, Reduction) and reader.epilogue:
        if not (epilogue := _inline(producer, reader.epilogue, out)):
            return None
        reader = replace(reader, epilogue=epilogue)  # type: ignore[arg-type]
    if not (loads := _loads_of(producer.out, reader)):
        return reader
    if _is_too_long(reader.formula, producer.formula, len(loads)):
        return None
    if any(may_overlap(source, out) for source in producer.inputs):
        return None
    builder = FormulaBuilder()
    readers: list[Reader] = [
        functools.partial(_element, builder, producer)
        if buffer_of(operand) is buffer_of(producer.out)
        else _reader(builder, parameter, operand)
        for parameter, operand in zip(reader.formula.parameters, reader.inputs, strict=True)
    ]
    axes = reader.formula.axes
    results = builder.inline(reader.formula, readers, axes or (), is_moved=True)
    formula, inputs = builder.finish(axes, results)
    return replace(reader, formula=formula, inputs=inputs)


def _reader(builder: FormulaBuilder, parameter: Array | Var, operand: Any) -> Reader:
    """Reads an operand that stays an input of the formula that is being built."""
    if isinstance(parameter, Var):
        return lambda _: builder.size(operand)
    array = builder.array(operand, parameter.name, parameter.dtype, parameter.rank)
    return functools.partial(builder.load, array)


def _element(builder: FormulaBuilder, producer: Map, index: Indexes) -> Expr:
    def compute() -> Expr:
        pairs = zip(producer.formula.parameters, producer.inputs, strict=True)
        readers = [_reader(builder, parameter, operand) for parameter, operand in pairs]
        return builder.inline(producer.formula, readers, index)[0]

    return builder.once((producer, index), compute)


def _is_too_long(reader: Formula, producer: Formula, copies: int) -> bool:
    def depth(body: Body) -> int:
        return 1 + max((depth(inner) for line in body for inner in walk.bodies(line)), default=0)

    return (
        walk.length(reader.body) + copies * walk.length(producer.body) > _MOST_STATEMENTS
        or len(reader.loads) + copies * (len(producer.loads) - 1) > MOST_LOADS
        or depth(reader.body) + depth(producer.body) > _DEEPEST_BRANCH
    )


def _with_epilogue(reduction: Reduction, reader: Map) -> Reduction | None:
    """Possible if the reader takes each of the reduction's results just once."""
    loads = _loads_of(reduction.out, reader)
    if len({identity(window) for _, window in loads}) != 1:
        return None
    if any(may_overlap(operand, reader.out) for operand in reduction.inputs):
        return None
    load, window = loads[0]
    if reader.formula.is_pointwise:
        # An epilogue may not get SIMD lanes, so it must be short beside the reduction.
        terms = expected_points(reduction.extents[axis] for axis in reduction.axes)
        is_each_once = covers_buffer(window) and window.size == reader.out.size
        if not is_each_once or reader.formula.is_periodic or cost(reader.formula.body) > terms:
            return None
        totals = strided.broadcast(window, reader.out.shape)
        if not (moved := rearrange([reader.out, *reader.inputs], totals, reduction.out)):
            return None
        inputs = [
            reduction.out if buffer_of(operand) is buffer_of(window) else operand
            for operand in moved[1:]
        ]
        out = strided.broadcast(moved[0], reduction.out.shape)
        return replace(reduction, epilogue=replace(reader, out=out, inputs=inputs))
    axes, own_axes = reader.formula.axes or (), reduction.formula.axes or ()
    is_each_once = len(loads) == 1 and len(load.index) == len(axes) and {*load.index} == {*axes}
    if not is_each_once or load not in reader.formula.body:
        return None
    order = [load.index.index(axis) for axis in axes] + [*reduction.axes]
    extents = tuple(reduction.extents[k] for k in order)
    if extents[: len(axes)] != reader.extents:
        return None
    formula = replace(reduction.formula, axes=tuple(own_axes[k] for k in order))
    return replace(reduction, formula=formula, extents=extents, epilogue=reader)
