"""Decides how a reduction's loops are ordered and shared out.

That depends on strides, and on extents or their hints. So no result depends on the number of
threads, and a new value of a symbol compiles nothing.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pkport import strided
from pkport.analysis.cost import cost
from pkport.analysis.variables import reachable
from pkport.dtypes import float32
from pkport.ir import sizes, walk
from pkport.ir.formulas import Formula
from pkport.ir.nodes import Expr, If, Var
from pkport.ir.program import Reduction
from pkport.ir.reduction_operators import ReductionOperator
from pkport.ir.sizes import Size, expected_points
from pkport.transforms.program.kernel_builder import (
    Binding,
    Passing,
    indexed_bindings,
    pointwise_bindings,
)
from pkport.transforms.program.loop_nests import Axes, coalesce

LEAST_BAND, WIDEST_BAND = 64, 2048  # columns
_SHORT_ROW = 32  # elements, too few to share out
_LONG_ROW, _CHEAP_TERM = 512, 12  # elements, and additions
_REUSE, _FEW_RESULTS = 4, 256  # from so many terms for each element read, arithmetic sets the pace
_CPU_PIECE_BYTES, _GPU_PIECE = 2**16, 4096  # the least that is worth a partial result
_CPU_COLUMNS, _GPU_TEAMS, _GPU_THREADS = 1024, 4096, 2**18  # enough results to keep either busy
_CPU_PIECE, _CPU_ROWS, _CPU_PIECES = 2**14, 32, 256  # for an indexed formula


class Worker(enum.Enum):
    """What computes one result."""

    ITEM = enum.auto()  # neighbouring items read neighbouring elements
    BLOCKS = enum.auto()  # an item, which sums float32 in short blocks and carries their errors
    TEAM = enum.auto()  # its threads or lanes share a row
    CORE = enum.auto()  # in a plain loop: a compiler regroups integers; or few complex terms
    BAND = enum.auto()  # a core takes neighbouring results too, to read whole runs of each row


class RowLoop(enum.Flag):
    """The form of the innermost loop, which `row_loops.py` explains."""

    PLAIN = 0
    STREAMS = enum.auto()
    BLOCKS = enum.auto()  # to locate an extreme
    PARTS = enum.auto()  # of a complex sum


class ReductionNest(NamedTuple):
    """The first `kept` loops run over the results, and the others over the terms."""

    extents: tuple[Size, ...]
    kept: int
    out_moves: Axes
    bindings: tuple[Binding, ...]  # of the formula's inputs, and then of the epilogue's
    fastest: int  # the loop along which the largest input is contiguous
    itemsize: int  # of that input
    axes: Axes | None = None  # the loop of each axis of an indexed formula
    is_compute_bound: bool = False
    shares_loads: bool = False  # results along the last kept loop but one load the same vectors


NestAndOperands = tuple[ReductionNest, Any, list[Any]]  # the output, and the inputs


def nest_of(stage: Reduction) -> NestAndOperands:
    return _pointwise_nest(stage) if stage.formula.is_pointwise else _indexed_nest(stage)


def _pointwise_nest(stage: Reduction) -> NestAndOperands:
    order, axes, epilogue = strided.memory_order(stage.model), stage.axes, stage.epilogue
    kept = [axis for axis in order if axis not in axes]
    reduced = sorted(axes) if stage.operator.is_located else [k for k in order if k in axes]
    out, inputs = (epilogue or stage).out, [*stage.inputs, *(epilogue.inputs if epilogue else ())]
    nest = coalesce(stage.model.shape, [kept, reduced], [out, stage.model], inputs)
    bindings = pointwise_bindings(nest.operands[2:], nest.moves[2:])
    for k in range(len(stage.inputs), len(inputs)):
        if inputs[k] is stage.out or strided.is_same(inputs[k], out):
            bindings[k] = Passing.TOTAL if inputs[k] is stage.out else Passing.IN_PLACE
    moves, strides = nest.moves[1], [*map(abs, nest.operands[1].strides)]
    fastest = moves[strides.index(min(strides))] if moves else len(nest.extents) - 1
    out, _, *inputs = nest.operands
    itemsize = stage.model.dtype.itemsize
    loops = ReductionNest(
        nest.extents, nest.sizes[0], nest.moves[0], (*bindings,), fastest, itemsize
    )
    return loops, out, inputs


def _indexed_nest(stage: Reduction) -> NestAndOperands:
    formula, extents, epilogue = stage.formula, stage.extents, stage.epilogue
    kept, reduced = [*range(len(extents) - len(stage.axes))], [*stage.axes]
    buffer_of = dict(zip(formula.parameters, stage.inputs, strict=True))
    loads = [(buffer_of[load.array], _axes_in(stage, load.index)) for load in formula.loads]
    contiguous, elements = reduced, expected_points(extents)
    if loads:
        main, by_axis = max(loads, key=lambda load: expected_points(load[0].shape))
        in_memory = [axis for k in main.order for axis in by_axis[k] if axis in reduced]
        contiguous = (
            [axis for axis in by_axis[main.order[-1]] if axis in reduced] if by_axis else []
        )
        elements = expected_points(main.shape)
        reduced.sort(key=lambda axis: in_memory.index(axis) if axis in in_memory else -1)

    def length(axis: int) -> int:
        return expected_points([extents[axis]])

    is_compute_bound = expected_points(extents) >= _REUSE * elements
    is_compute_bound &= math.prod(map(length, kept)) >= _FEW_RESULTS
    sharing = []
    if is_compute_bound:
        # Each filter of a convolution, say, reads the same rows of the image. The default schedule
        # jams the last loop but one, so such an axis goes there.
        indexing = [{axis for axes in by_axis for axis in axes} for _, by_axis in loads]
        along_vectors = set[int]().union(*(axes for axes in indexing if kept[-1] in axes))
        if sharing := [axis for axis in reversed(kept[:-1]) if axis not in along_vectors]:
            kept.insert(-1, kept.pop(max(sharing, key=length)))
    elif contiguous:
        reduced.append(reduced.pop(reduced.index(max(contiguous, key=length))))
    order = kept + reduced
    loops = tuple(map(order.index, range(len(order))))
    inputs, bindings = [*stage.inputs], indexed_bindings(formula)
    if epilogue:
        pairs = zip(epilogue.inputs, indexed_bindings(epilogue.formula), strict=True)
        inputs += epilogue.inputs
        bindings += (Passing.TOTAL if operand is stage.out else way for operand, way in pairs)
    nest = ReductionNest(
        tuple(extents[axis] for axis in order),
        len(kept),
        loops[: len(kept)],
        tuple(bindings),
        fastest=len(order if contiguous else kept) - 1,
        itemsize=stage.operator.dtype.itemsize,
        axes=loops,
        is_compute_bound=is_compute_bound,
        shares_loads=bool(sharing),
    )
    return nest, (epilogue or stage).out, inputs


def _axes_in(stage: Reduction, index: Sequence[Expr]) -> list[list[int]]:
    """For each part of an index, the axes of the stage that it changes with."""
    sources: dict[Var | None, set[Var]] = {}
    for statement in walk.statements(stage.formula.body):
        target = walk.target(statement.body[-1] if isinstance(statement, If) else statement)
        sources.setdefault(target, set()).update(walk.reads(statement))
    used = (reachable(walk.variables(part), lambda var: sources.get(var, ())) for part in index)
    axes = stage.formula.axes or ()
    return [[k for k, axis in enumerate(axes) if axis in variables] for variables in used]


def keeps_order(nest: ReductionNest, operator: ReductionOperator, is_gpu: bool) -> bool:
    """A product is taken in order, as NumPy's is, but for a long row on a CPU."""
    if is_gpu or nest.axes is not None or nest.fastest < nest.kept or operator.dtype.kind == "c":
        return operator.is_scaled
    return operator.is_scaled and expected_points(nest.extents[nest.kept :]) < _LONG_ROW


def _is_long_complex_sum(nest: ReductionNest, operator: ReductionOperator) -> bool:
    """Lanes can hold its real and imaginary parts, though joining them takes a while."""
    return operator.op == "add" and sizes.evaluate(nest.extents[-1]) >= 2 * _SHORT_ROW


def choose_worker(nest: ReductionNest, operator: ReductionOperator, is_gpu: bool) -> Worker:
    is_pointwise, extents = nest.axes is None, nest.extents
    if nest.is_compute_bound:
        return Worker.BLOCKS if (operator.op, operator.through) == ("add", float32) else Worker.ITEM
    if len(extents) == nest.kept or keeps_order(nest, operator, is_gpu):
        return Worker.ITEM
    # BAND and CORE rely on the C++ compiler's vectoriser, which gives up on checks and gathers.
    is_plain = is_pointwise and not is_gpu
    if nest.fastest == nest.kept - 1:
        is_wide = is_plain and sizes.evaluate(extents[nest.fastest]) >= LEAST_BAND
        return Worker.BAND if is_wide else Worker.ITEM
    # A lone loop has no other work to share out, however small its hint is.
    if sizes.evaluate(extents[-1]) < _SHORT_ROW and (is_pointwise or len(extents) > 1):
        return Worker.ITEM
    is_exact = operator.dtype.kind in "iu" and (
        not operator.is_located or len(extents) == nest.kept + 1
    )
    has_no_lanes = operator.dtype.kind == "c" and not _is_long_complex_sum(nest, operator)
    return Worker.CORE if is_plain and (is_exact or has_no_lanes) else Worker.TEAM


def choose_row_loop(
    nest: ReductionNest, operator: ReductionOperator, worker: Worker, terms: Formula, row: Size
) -> RowLoop:
    """For a CPU, whose innermost loop has `row` iterations. Costly terms hide any waiting."""
    if nest.axes is None and operator.dtype.kind == "c" and worker is Worker.TEAM:
        return RowLoop.PARTS
    if nest.axes is not None or cost(terms.body) > _CHEAP_TERM:
        return RowLoop.PLAIN
    if operator.is_scaled:
        is_shared = worker is Worker.TEAM and sizes.evaluate(row) >= _LONG_ROW
        return RowLoop.STREAMS if is_shared else RowLoop.PLAIN
    is_regrouped = worker is Worker.CORE and operator.dtype.kind != "c"  # by the C++ compiler
    is_long = not (is_regrouped or worker is Worker.BAND) and sizes.evaluate(row) >= _LONG_ROW
    if worker is Worker.ITEM and nest.kept and sizes.evaluate(nest.extents[nest.kept - 1]) >= 8:
        is_long = False  # neighbouring items fill a vector
    form = RowLoop.STREAMS if is_long else RowLoop.PLAIN
    if not operator.is_located:
        return form
    is_one_row = (is_long or worker in (Worker.TEAM, Worker.CORE)) and len(
        nest.extents
    ) == nest.kept + 1
    return form | RowLoop.BLOCKS if is_one_row else RowLoop.PLAIN


def choose_split(nest: ReductionNest, worker: Worker, is_gpu: bool) -> tuple[int, Size] | None:
    """The loop to split into pieces that each have a partial result, and the length of a piece."""
    extents, kept = nest.extents, nest.kept
    if nest.is_compute_bound or kept in (len(extents), strided.MOST_AXES):
        return None
    hints = [expected_points([extent]) for extent in extents]
    results, terms = math.prod(hints[:kept]), math.prod(hints[kept:])
    loop = max(range(kept, len(extents)), key=hints.__getitem__)
    least, most_pieces = _piece_limits(nest, worker in (Worker.TEAM, Worker.CORE), results, is_gpu)
    is_unbounded = not kept and not isinstance(extents[loop], int)
    if most_pieces < 2 or (terms < 2 * least and not is_unbounded):
        return None
    shortest = -(-least * hints[loop] // terms)
    return loop, sizes.combine("max", shortest, sizes.ceil_divide(extents[loop], most_pieces))


def _piece_limits(
    nest: ReductionNest, is_along_rows: bool, results: int, is_gpu: bool
) -> tuple[int, int]:
    """The fewest terms that are worth a partial result, and the most pieces worth having."""
    if is_gpu and is_along_rows:
        return _GPU_PIECE, _GPU_TEAMS // results
    if nest.axes is not None:  # its partial results are joined in one pass, so they must be few
        if is_gpu:
            return _SHORT_ROW, min(_GPU_THREADS // results, _GPU_TEAMS)
        if is_along_rows:
            return _CPU_PIECE, _CPU_PIECES // results
        # An item walks down a column, and the processor follows only so many rows at once.
        return max(_CPU_ROWS, _CPU_PIECE // results), _CPU_PIECES
    if is_gpu:
        return _SHORT_ROW, _GPU_THREADS // results
    elements, unlimited = _CPU_PIECE_BYTES // nest.itemsize, 2**62
    if is_along_rows:  # longer pieces suit the prefetcher, and more pieces suit many cores
        fitting = expected_points(nest.extents) // elements
        return elements * max(math.isqrt(fitting) // 4, 1), unlimited
    return max(256, 2 * elements // results), unlimited if results < _CPU_COLUMNS else 1
