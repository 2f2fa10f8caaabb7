"""Producer-consumer fusion: a temporary is computed where it is read, and never stored.

    t[i] = a[i] * b[i]
    s[j] = sum(t[j, k] for k)      ->      y[j] = sqrt(sum(a[j, k] * b[j, k] for k))
    y[j] = sqrt(s[j])

A Map is inlined into all its readers, and so may be recomputed, as inside a stencil. A Reduction
takes in the one Map that reads it, as its epilogue. Pointwise stages are composed by rearranging
strides and indexed ones by substituting indexes, and the two kinds do not fuse with each other.
"""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pkport import strided
from pkport.analysis.cost import cost
from pkport.analysis.effects import written_operands
from pkport.ir import walk
from pkport.ir.buffers import Buffer, Role, buffer_of, covers_buffer, may_overlap
from pkport.ir.formulas import Formula, FormulaBuilder, Indexes, Reader, identity
from pkport.ir.nodes import Array, Body, Expr, Load, Var
from pkport.ir.program import (
    Map,
    Reduction,
    Stage,
    Stages,
    buffers,
    join_labels,
    map_operands,
)
from pkport.ir.sizes import expected_points
from pkport.transforms.program.loop_nests import rearrange

MOST_LOADS = 200  # in a formula; the C++ compiler's time grows with their square
_MOST_STATEMENTS, _DEEPEST_BRANCH = 3000, 120  # more take seconds to compile
# Past these, a pointwise kernel runs out of registers and of streams that can be prefetched.
_MOST_OPERATIONS, _MOST_ARRAYS, _MOST_INPUTS = 128, 16, 96
_STORING = 64  # additions for each element: about what storing and loading it costs
_CHEAP, _MOST_COPIES = 3, 3  # a function of so few additions may be computed in so many places

Expression = Map | Reduction


def fuse_producers(
    stages: Stages, temporaries: Collection[Buffer], outputs: Collection[Buffer]
) -> Stages:
    """Both kinds of buffer start with no contents, and only `outputs` are read afterwards."""
    stages, versions = _rename_overwritten(stages, {*temporaries, *outputs})
    removable = {*temporaries, *versions}
    remaining: dict[int, Stage] = dict(enumerate(stages))
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    writers: defaultdict[Buffer | None, list[int]] = defaultdict(list)

    def alias_class(operand: Any) -> Buffer | None:
        return buffer if (buffer := buffer_of(operand)) in removable else None

    def stores(alias: Buffer | None, after: int, before: int) -> Iterator[Any]:
        places = writers[alias]
        between = places[bisect.bisect_right(places, after) : bisect.bisect_left(places, before)]
        return (out for k in between if k in remaining for out in written_operands(remaining[k]))

    def can_move(producer: Expression, start: int, stop: int) -> bool:
        """It must pass no write to its inputs, nor, if it can fault, one to the user's arrays."""
        if producer.formula.must_fault and not all(map(_is_allocated, stores(None, start, stop))):
            return False
        pairs = ((x, out) for x in producer.inputs for out in stores(alias_class(x), start, stop))
        return not any(may_overlap(*pair) for pair in pairs)

    for place, stage in remaining.items():
        for buffer in buffers([stage]):
            users[buffer].add(place)
        for written in {*map(alias_class, written_operands(stage))}:
            writers[written].append(place)

    # Readers first: by the time a temporary's turn comes, its readers may have become one.
    for place in reversed(range(len(stages))):
        producer = remaining[place]
        if not isinstance(producer, Expression) or not (temporary := alias_class(producer.out)):
            continue
        later = [k for k in users[temporary] if k > place]
        readers = [reader for k in later if isinstance(reader := remaining[k], Expression)]
        fused: list[Expression] | None  # the new readers, or None if the producer must stay
        if not later:
            fused = None if producer.formula.must_fault else []
        elif (
            len(readers) < len(later)
            or writers[temporary][-1] != place
            or temporary in map(buffer_of, producer.inputs)
            or not can_move(producer, place, max(later))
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
        fused = isinstance(reader, Map) and not others and _with_epilogue(producer, reader)
        return [fused] if fused else None
    if not _is_worth_inlining(producer, readers):
        return None
    inlined = [_inline(producer, reader, written_operands(reader)[0]) for reader in readers]
    return None if None in inlined else inlined  # type: ignore[return-value]


def _is_allocated(operand: Any) -> bool:
    return (buffer := buffer_of(operand)) is not None and buffer.role is Role.ALLOCATED


def _parts(stage: Expression) -> list[Expression]:
    return [stage, stage.epilogue] if isinstance(stage, Reduction) and stage.epilogue else [stage]


def _loads_of(out: Any, reader: Expression) -> list[tuple[Load, Any]]:
    """Each load of the buffer of `out` in the reader's formula, with the input that it reads."""
    pairs = zip(reader.formula.parameters, reader.inputs, strict=True)
    windows = {array: operand for array, operand in pairs if buffer_of(operand) is buffer_of(out)}
    return [(load, windows[load.array]) for load in reader.formula.loads if load.array in windows]


def _is_worth_inlining(producer: Map, readers: Sequence[Expression]) -> bool:
    formula, elements = producer.formula, expected_points(producer.extents)
    sites = [
        (part, window)
        for reader in readers
        for part in _parts(reader)
        for _, window in _loads_of(producer.out, part)
    ]
    if formula.is_pointwise:  # two loads of one window become one
        sites = [*{(part, identity(window)): (part, window) for part, window in sites}.values()]
    evaluations = sum(expected_points(part.extents) for part, _ in sites)
    if formula.must_fault:
        # Each element must still be tried, and a fault must leave the user's arrays as they were.
        is_apart = all(_is_allocated(written_operands(reader)[0]) for reader in readers)
        return (
            is_apart and len(sites) == 1 and evaluations == elements and covers_buffer(sites[0][1])
        )
    work = cost(formula.body)
    if evaluations <= elements or work <= 1:  # a load and no more, as in a transpose
        return True
    if formula.is_pointwise:
        # Array calls come one function at a time. If each might repeat _STORING additions, a long
        # chain of them would repeat many times that.
        return work - len(formula.loads) <= _CHEAP and len(sites) <= _MOST_COPIES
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
    builder, is_pointwise = FormulaBuilder(), reader.formula.is_pointwise
    readers: list[Reader] = []
    for parameter, operand in zip(reader.formula.parameters, reader.inputs, strict=True):
        if buffer_of(operand) is not buffer_of(producer.out):
            readers.append(_reader(builder, parameter, operand))
            continue
        inputs = (
            rearrange(producer.inputs, producer.out, operand) if is_pointwise else producer.inputs
        )
        if inputs is None:
            return None
        for source in inputs:
            if may_overlap(source, out):
                if not (is_pointwise and isinstance(reader, Map) and strided.is_same(source, out)):
                    return None
        readers.append(functools.partial(_element, builder, producer, inputs, identity(operand)))
    axes = reader.formula.axes
    results = builder.inline(reader.formula, readers, axes or (), is_moved=True)
    formula, inputs = builder.finish(axes, results)
    if not is_pointwise:
        return replace(reader, formula=formula, inputs=inputs)
    if (
        len(formula.body) - len(formula.loads) > _MOST_OPERATIONS
        or sum(operand.size > 1 for operand in inputs) > _MOST_ARRAYS
        or len(inputs) > _MOST_INPUTS
    ):
        return None
    label = join_labels(producer.label, reader.label)
    return replace(reader, label=label, formula=formula, inputs=inputs)


def _reader(builder: FormulaBuilder, parameter: Array | Var, operand: Any) -> Reader:
    """Reads an operand that stays an input of the formula that is being built."""
    if isinstance(parameter, Var):
        return lambda _: builder.size(operand)
    array = builder.array(operand, parameter.name, parameter.dtype, parameter.rank)
    return functools.partial(builder.load, array)


def _element(
    builder: FormulaBuilder, producer: Map, inputs: Sequence[Any], window: Any, index: Indexes
) -> Expr:
    def compute() -> Expr:
        pairs = zip(producer.formula.parameters, inputs, strict=True)
        readers = [_reader(builder, parameter, operand) for parameter, operand in pairs]
        return builder.inline(producer.formula, readers, index)[0]

    return builder.once((window, index), compute)


def _is_too_long(reader: Formula, producer: Formula, copies: int) -> bool:
    if reader.is_pointwise:
        return False  # its own limits are lower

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
        if not is_each_once or cost(reader.formula.body) > terms:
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
