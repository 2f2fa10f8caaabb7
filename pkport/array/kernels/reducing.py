"""Runs a fold along some axes. How the work is cut depends on shapes and strides alone."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pkport import strided
from pkport.array.formulas import Formula, Reduction
from pkport.array.kernels import launching
from pkport.array.kernels.launching import Axes, Nest
from pkport.backends.interface import Device
from pkport.dtypes import DType, int64
from pkport.ir import build
from pkport.ir.build import ONE, call, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Body,
    Combine,
    Expr,
    For,
    If,
    Kernel,
    Level,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.ir.reduction_operators import Fold
from pkport.parallel.policies import TeamPolicy
from pkport.runtime import recording
from pkport.runtime.spaces import get_num_threads
from pkport.strided import Data
from pkport.views import storage

_SHORT_ROW = 32  # elements, too few to share out
_CPU_PIECE_BYTES, _GPU_PIECE = 2**16, 4096  # the least that is worth a partial result
_CPU_COLUMNS, _GPU_TEAMS, _GPU_THREADS = 1024, 4096, 2**18  # enough results to keep either busy
_LEAST_BAND, _WIDEST_BAND, _ROWS_A_PASS = 64, 2048, 4


class _Worker(enum.Enum):
    """What computes a result."""

    ITEM = enum.auto()  # and neighbouring items read neighbouring elements
    TEAM = enum.auto()  # whose threads or lanes share a row
    CORE = enum.auto()  # in a plain loop, since a compiler may regroup integers as it likes
    BAND = enum.auto()  # a core, along with its neighbours, so that it reads whole runs of each row


@dataclass(frozen=True)
class _Stage:
    fold: Fold
    formula: Formula
    worker: _Worker
    moves: tuple[Axes, ...]  # of the inputs
    kept: int  # the first loops, which the results are along
    loops: int
    cut: int | None  # the loop that is cut into pieces, each with a partial result
    joins: bool  # the inputs are partial results


def _kernel(stage: _Stage, empty: Kernel, *parameters: Any) -> Kernel:
    fold, kept, is_cut = stage.fold, stage.kept, stage.cut is not None
    total = fold.accumulator()
    count = len(total.variables) if is_cut else 1
    outputs, inputs = parameters[:count], parameters[count : count + len(stage.moves)]
    pieces, *extents, length, width, divisor = parameters[count + len(stage.moves) :]
    body: list[Statement] = []
    place: list[Expr] = [*empty.indexes[: kept + is_cut]]
    if empty.team:
        counts = [pieces] * is_cut + extents[:kept]
        if stage.worker is _Worker.BAND:
            counts[-1] = call("range_length", const(0), counts[-1], width)
        place = _unravelled(empty.indexes[0], counts, body)
    band = None
    if stage.worker is _Worker.BAND:
        band = _Band(total.variables, *_piece(place[-1], width, extents[kept - 1], body))
        place[-1] = band.column
    counters = [Var(f"k{loop}", int64) for loop in range(kept, stage.loops)]
    indexes = [*place[is_cut:], *counters]

    inner: list[Statement] = []
    values = [
        launching.read(
            each, moves, indexes, inner if band or (moves and moves[-1] >= kept) else body
        )
        for each, moves in zip(inputs, stage.moves, strict=True)
    ]
    terms = stage.formula.emit(values, inner)
    position: Expr = counters[0] if counters else const(0)
    for counter, extent in zip(counters[1:], extents[kept + 1 :], strict=True):
        position = call("add", call("multiply", position, extent), counter)
    if stage.joins:
        inner += fold.join(total.variables, terms)
    else:
        inner += fold.step(total.variables, fold.value(terms), position)
    clear: Body = tuple(map(Assign, total.variables, total.identity))
    results = (
        total.variables if is_cut else [fold.result(total.variables, divisor, outputs[0].dtype)]
    )
    finish: Body = tuple(
        Store(out, tuple(place), x) for out, x in zip(outputs, results, strict=True)
    )
    loops = tuple(inner)
    if band:
        clear, finish = band.each(*clear, *band.stores), band.each(*band.loads, *finish)
    elif empty.team and not empty.team.is_solo:
        is_first = build.compare("equal", empty.team.rank, const(0))
        finish = Combine(Level.THREAD, total), If(is_first, finish)
    for loop in reversed(range(kept, stage.loops)):
        ends = const(0), extents[loop]
        start, stop = _piece(place[0], length, extents[loop], body) if loop == stage.cut else ends
        counter, is_last = counters[loop - kept], loop == stage.loops - 1
        if band and is_last:
            loops = band.down(counter, start, stop, loops)
        elif stage.worker is _Worker.TEAM and is_last:
            loops = (For(counter, start, stop, ONE, loops, Level.THREAD, total),)
        else:
            loops = (For(counter, start, stop, ONE, loops),)
    return dataclasses.replace(empty, body=(*body, *clear, *loops, *finish))


def _piece(number: Expr, length: Var, extent: Var, body: list[Statement]) -> tuple[Expr, Expr]:
    start, stop = Var("start", int64), Var("stop", int64)
    body.append(Assign(start, call("multiply", number, length)))
    body.append(Assign(stop, call("min", call("add", start, length), extent)))
    return start, stop


class _Band:
    """Neighbouring columns, whose totals wait in lists while the rows go by."""

    def __init__(self, totals: Sequence[Var], start: Expr, stop: Expr) -> None:
        self.column, self.ends = Var("column", int64), (start, stop)
        at = (call("subtract", self.column, start),)
        lists = [Array(f"{x.name}s", x.dtype, 1, 0, Storage.LIST, _WIDEST_BAND) for x in totals]
        self.loads = [Load(var, each, at) for var, each in zip(totals, lists, strict=True)]
        self.stores = [Store(each, at, var) for var, each in zip(totals, lists, strict=True)]

    def each(self, *body: Statement) -> Body:
        return (For(self.column, *self.ends, ONE, body, is_brief=True),)

    def down(self, row: Var, start: Expr, stop: Expr, step: Body) -> Body:
        """Rows go by in order, several to a pass, which saves most of the totals' traffic."""
        first, most = Var("first_row", int64), const(_ROWS_A_PASS)
        rest = call("subtract", stop, call("remainder", call("subtract", stop, start), most))

        def passes(low: Expr, high: Expr, rows: int) -> For:
            steps = [(Assign(row, call("add", first, const(k))), *step) for k in range(rows)]
            body = self.each(*self.loads, *itertools.chain(*steps), *self.stores)
            return For(first, low, high, const(rows), body)

        return passes(start, rest, _ROWS_A_PASS), passes(rest, stop, 1)


def _unravelled(flat: Expr, extents: Sequence[Expr], body: list[Statement]) -> list[Expr]:
    indexes: list[Expr] = []
    for extent in reversed(extents[1:]):
        index, rest = Var("index", int64), Var("rest", int64)
        body.append(Assign(rest, call("floor_divide", flat, extent)))
        body.append(Assign(index, call("subtract", flat, call("multiply", rest, extent))))
        indexes.append(index)
        flat = rest
    return [flat, *indexes[::-1]][: len(extents)]


def _worker(fold: Fold, nest: Nest, is_on_gpu: bool) -> _Worker:
    (kept, reduced), moves, last = nest.sizes, nest.moves[1], len(nest.extents) - 1
    steps = [abs(step) for step in nest.operands[1].strides]
    fastest = moves[steps.index(min(steps))] if moves else last
    if reduced and kept and fastest == kept - 1:
        # A band relies on the compiler's vectoriser, which gives up on a scaled product's branch.
        is_wide = not (is_on_gpu or fold.is_scaled) and nest.extents[fastest] >= _LEAST_BAND
        return _Worker.BAND if is_wide else _Worker.ITEM
    if not reduced or fold.keeps_order or nest.extents[last] < _SHORT_ROW:
        return _Worker.ITEM
    is_exact = fold.dtype.kind in "iu" and not fold.is_located
    return _Worker.CORE if is_exact and not is_on_gpu else _Worker.TEAM


def _piece_size(worker: _Worker, results: int, terms: int, main: Data, is_on_gpu: bool) -> int:
    """How many terms go into one partial result."""
    is_along_rows = worker in (_Worker.TEAM, _Worker.CORE)
    if is_on_gpu:
        least, items = (_GPU_PIECE, _GPU_TEAMS) if is_along_rows else (_SHORT_ROW, _GPU_THREADS)
        return max(least, terms * results // items)
    size = _CPU_PIECE_BYTES // main.dtype.itemsize
    if is_along_rows:
        return size
    return terms if results >= _CPU_COLUMNS else max(256, 2 * size // results)


def _band_width(columns: int, others: int) -> int:
    """As wide as gives each thread as many bands. No result depends on it."""
    threads = -(-get_num_threads() // others)
    bands = -(-columns // (_WIDEST_BAND * threads)) * threads
    return -(-columns // (bands * _LEAST_BAND)) * _LEAST_BAND


def _run(step: Reduction, formula: Formula, nest: Nest, *, joins: bool) -> None:
    fold = step.fold
    (out, model, *inputs), kept, extents = nest.operands, nest.sizes[0], nest.extents
    gpu = strided.gpu_of(out)
    results, terms = math.prod(extents[:kept]), math.prod(extents[kept:])
    worker = _worker(fold, nest, gpu is not None)
    size = _piece_size(worker, results, terms, model, gpu is not None)
    cut, length, pieces, outputs = None, 0, 1, [out]
    if terms >= 2 * size and not fold.keeps_order:
        cut = max(range(kept, len(extents)), key=extents.__getitem__)
        length = -(-size * extents[cut] // terms)
        pieces = -(-extents[cut] // length)
        shape = pieces, *extents[:kept]
        outputs = [storage.allocate(shape, each.dtype, gpu) for each in fold.identity]
    items: Any = outputs[0].shape
    width, teams = 1, pieces * results
    if worker is _Worker.BAND:
        columns = extents[kept - 1]
        width = _band_width(columns, teams // columns)
        teams = teams // columns * -(-columns // width)
    if worker is not _Worker.ITEM:
        threads = 1 if gpu is None else 32 if extents[-1] < 1024 else 256
        items = TeamPolicy(launching.space_of(out), teams, threads)
    stage = _Stage(fold, formula, worker, nest.moves[2:], kept, len(extents), cut, joins)
    numbers = pieces, *extents, length, width, step.divisor
    launching.run(
        launching.program(step.label, _kernel, stage), items, [*outputs, *inputs, *numbers]
    )
    if cut is not None:
        partial = launching.nest_of(shape, [range(1, kept + 1), [0]], [out, outputs[0], *outputs])
        _run(step, Formula.of_inputs(len(outputs)), partial, joins=True)


def launch(step: Reduction) -> None:
    order, axes = strided.memory_order(step.model), step.axes
    kept = [axis for axis in order if axis not in axes]
    reduced = sorted(axes) if step.fold.is_located else [axis for axis in order if axis in axes]
    nest = launching.nest_of(step.shape, [kept, reduced], [step.out, step.model], step.inputs)
    _run(step, step.formula, nest, joins=False)


def reduce(
    fold: Fold,
    dtype: DType,
    inputs: Sequence[Data],
    axes: Axes,
    device: Device,
    *,
    divisor: float = 1.0,
    out: Data | None = None,
) -> Any:
    """The results, with an extent of 1 along `axes`.

    The first input is not empty, and the others broadcast to its shape. `out` may be one of them.
    """
    model = inputs[0]
    if out is None:
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(model.shape))
        out = storage.allocate(shape, dtype, device, strided.memory_order(model))
    formula = Formula.of_inputs(len(inputs))
    step = Reduction(fold.name, out, formula, inputs, fold, model, axes, float(divisor))
    if recorder := recording.current():
        recorder.add(step)
    else:
        launch(step)
    return out
