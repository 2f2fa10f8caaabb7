"""Lowers a Reduction to a launch, or to one for partial results and another that joins them.

y[i] = sum(x[i, k] for k)    ->    for p, i: parts[p, i] = sum(x[i, k] for k in piece p)
                                   for i:    y[i] = sum(parts[p, i] for p)
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pkport import dtypes
from pkport.dtypes import DType, float32, float64, int64
from pkport.ir import build, formulas, sizes
from pkport.ir import nodes as ir
from pkport.ir.build import ONE, call, compare, const
from pkport.ir.formulas import Formula
from pkport.ir.program import KernelLaunch, LaunchRange, Reduction, join_labels
from pkport.ir.reduction_operators import ReductionOperator
from pkport.ir.sizes import Size
from pkport.transforms.program.kernel_builder import (
    KernelBuilder,
    LaunchTarget,
    Passing,
    arguments,
)
from pkport.transforms.program.reduction_strategy import (
    LEAST_BAND,
    WIDEST_BAND,
    ReductionNest,
    RowLoop,
    Worker,
    choose_row_loop,
    choose_split,
    choose_worker,
    keeps_order,
    nest_of,
)
from pkport.transforms.program.row_loops import RowLoops

_ROWS_A_PASS = 4
_UNROLLED = 4  # terms; each shorter row gets a kernel of its own, with no loop
_BLOCK = 128  # terms that are added in single precision before their sum joins the total
_LONG_ROW = 1024  # elements, from which a row gets a whole block of a GPU's threads, not a warp

Allocator = Callable[[tuple[Any, ...], DType], Any]


class _Recipe(NamedTuple):
    """All that the code of one pass depends on."""

    name: str
    operator: ReductionOperator
    formula: Formula
    epilogue: Formula | None
    dtypes: tuple[DType, DType]  # of the reduction's result, and of what is stored
    is_gpu: bool
    nest: ReductionNest  # with 0 for each extent that is a parameter
    worker: Worker = Worker.ITEM
    split: int | None = None  # the loop that is split, if the results are partial
    joins: bool = False  # the inputs are partial results
    row_loop: RowLoop = RowLoop.PLAIN


class _Pass(NamedTuple):
    kernel: ir.Kernel
    range: LaunchRange
    numbers: tuple[Size, ...]
    partial_shape: tuple[Size, ...] | None  # None for the last pass


def lower_reduction(
    stage: Reduction, target: LaunchTarget, allocate: Allocator
) -> list[KernelLaunch]:
    """`allocate` gives a C-ordered array for partial results."""
    (nest, out, inputs), operator, epilogue = nest_of(stage), stage.operator, stage.epilogue
    if nest.axes is None:
        labels = stage.label, join_labels(stage.label, epilogue.label) if epilogue else stage.label
    else:  # an indexed stage is named after the buffer that it writes
        labels = f"{stage.label} in parts", (epilogue or stage).label
    types = dtypes.as_dtype(stage.out.dtype), dtypes.as_dtype(out.dtype)
    last = epilogue.formula if epilogue else None
    recipe = _Recipe(labels[1], operator, stage.formula, last, types, target.is_gpu, nest)
    terms, launches = inputs[: len(stage.inputs)], []
    for kernel, items, numbers, shape in _passes(recipe, labels[0], target):
        if shape:
            outputs, others = [allocate(shape, start.dtype) for start in operator.identity], []
        else:
            outputs, others = [out], arguments(inputs, nest.bindings)[len(stage.inputs) :]
        values = [*outputs, *terms, *others, *numbers, stage.divisor]
        launches.append(KernelLaunch(kernel.name, kernel, values, items))
        terms = outputs
    return launches


@functools.lru_cache(1024)
def _passes(recipe: _Recipe, partial_name: str, target: LaunchTarget) -> list[_Pass]:
    """Split the reduction while that pays. An indexed one is split at most once."""
    nest, operator, kept = recipe.nest, recipe.operator, recipe.nest.kept
    is_indexed = nest.axes is not None
    # On a GPU, an indexed reduction's partial results are joined as its terms were.
    if not (is_indexed and recipe.joins):
        recipe = recipe._replace(worker=choose_worker(nest, operator, target.is_gpu))
    elif not target.is_gpu:
        recipe = recipe._replace(worker=Worker.ITEM)
    may_split = not (keeps_order(nest, operator, target.is_gpu) or (is_indexed and recipe.joins))
    if not (split := may_split and choose_split(nest, recipe.worker, target.is_gpu)):
        return [_pass(recipe, target, 1, 0)]
    pieces, types = sizes.ceil_divide(nest.extents[split[0]], split[1]), operator.identity
    first = recipe._replace(name=partial_name, epilogue=None, split=split[0])
    bindings = ((kept, *range(kept)),) * len(types) + nest.bindings[
        len(recipe.formula.parameters) :
    ]
    nest = nest._replace(
        extents=(*nest.extents[:kept], pieces),
        bindings=bindings,
        fastest=max(kept - 1, 0),
        itemsize=operator.dtype.itemsize,
    )
    formula = formulas.unchanged(*(start.dtype for start in types))
    join = recipe._replace(formula=formula, nest=nest, joins=True)
    return [_pass(first, target, pieces, split[1]), *_passes(join, partial_name, target)]


def _pass(recipe: _Recipe, target: LaunchTarget, pieces: Size, length: Size) -> _Pass:
    nest, is_split = recipe.nest, recipe.split is not None
    results = (pieces,) * is_split + nest.extents[: nest.kept]
    end, width, team_size = results or (1,), 1, 0
    if recipe.worker is Worker.BAND:
        width = _band_width(end, target.threads)
        end = *end[:-1], sizes.ceil_divide(end[-1], width)
    if recipe.worker not in (Worker.ITEM, Worker.BLOCKS):
        row = sizes.evaluate(nest.extents[-1])
        team_size = 1 if not target.is_gpu else 32 if row < _LONG_ROW else 256
    if not (target.is_gpu or recipe.joins) and len(nest.extents) > nest.kept:
        longest = length if recipe.split == len(nest.extents) - 1 else nest.extents[-1]
        row_loop = choose_row_loop(nest, recipe.operator, recipe.worker, recipe.formula, longest)
        recipe = recipe._replace(row_loop=row_loop)
    # The default schedule leaves loops that it knows to be short unjammed.
    is_fixed = nest.axes is not None and not nest.shares_loads
    in_code = tuple(n if is_fixed and isinstance(n, int) else 0 for n in nest.extents)
    if nest.axes is None and not target.is_gpu and len(nest.extents) > nest.kept:
        if (
            not (is_split or recipe.joins)
            and (row := sizes.evaluate(nest.extents[-1])) <= _UNROLLED
        ):
            in_code = *in_code[:-1], row
    kernel = _kernel(recipe._replace(nest=nest._replace(extents=in_code, itemsize=0, fastest=0)))
    items = LaunchRange(target.space, (0,) * len(end), end, team_size)
    return _Pass(
        kernel, items, (pieces, *nest.extents, length, width), results if is_split else None
    )


def _band_width(items: Sequence[Any], threads: int) -> int:
    """The width that gives each thread as many bands. No result depends on it."""
    *others, columns = items
    threads = -(-threads // math.prod(others))
    bands = -(-columns // (WIDEST_BAND * threads)) * threads
    return int(-(-columns // (bands * LEAST_BAND)) * LEAST_BAND)


@functools.lru_cache(4096)
def _kernel(recipe: _Recipe) -> ir.Kernel:
    return _ReductionBuilder(recipe).build()


class _ReductionBuilder(KernelBuilder):
    def __init__(self, recipe: _Recipe) -> None:
        """Declare the parameters, in the order of the launch's inputs."""
        super().__init__()
        self.recipe, self.total = recipe, recipe.operator.accumulator()
        self.is_split, count = recipe.split is not None, len(recipe.formula.parameters)
        types = [var.dtype for var in self.total.variables] if self.is_split else recipe.dtypes[1:]
        rank = recipe.nest.kept + 1 if self.is_split else len(recipe.nest.out_moves)
        self.outputs = [
            self.add_array("out" if recipe.nest.axes is None else recipe.name, dtype, rank)
            for dtype in types
        ]
        self.terms = self.bind(recipe.formula, recipe.nest.bindings[:count], {})
        if recipe.epilogue:
            others = {
                Passing.TOTAL: lambda _: self.named(self.result()),
                Passing.IN_PLACE: lambda _: self.element(self.outputs[0], recipe.nest.out_moves),
            }
            self.epilogue = self.bind(recipe.epilogue, recipe.nest.bindings[count:], others)
        self.pieces = self.add_number("pieces")
        numbers = [self.add_number(f"extent{loop}") for loop in range(len(recipe.nest.extents))]
        self.extents: list[ir.Expr] = [
            const(fixed) if fixed else number
            for number, fixed in zip(numbers, recipe.nest.extents, strict=True)
        ]
        self.length, self.width = self.add_number("length"), self.add_number("width")
        self.divisor = self.add_number("divisor", float64)
        self.sum: ir.Expr | None = None  # in place of the accumulator, for Worker.BLOCKS

    def build(self) -> ir.Kernel:
        recipe, kept, worker = self.recipe, self.recipe.nest.kept, self.recipe.worker
        names = [f"i{loop}" if loop < kept else f"k{loop}" for loop in range(len(self.extents))]
        for axis, loop in zip(recipe.formula.axes or (), recipe.nest.axes or (), strict=False):
            names[loop] = axis.name
        indexes = [ir.Var(name, int64) for name in ["piece"] * self.is_split + names[:kept]]
        counters = [ir.Var(name, int64) for name in names[kept:]]
        point: list[ir.Expr] = [*indexes]
        team = band = None
        if worker not in (Worker.ITEM, Worker.BLOCKS):
            team, indexes = ir.Team.new(is_solo=not recipe.is_gpu), [ir.Var("league_rank", int64)]
            counts = [self.pieces] * self.is_split + self.extents[:kept]
            if worker is Worker.BAND:
                counts[-1] = call("range_length", const(0), counts[-1], self.width)
            point = self.unravel(indexes[0], counts)
        if worker is Worker.BAND:
            band = _Band(self.total, *self.piece(point[-1], self.width, self.extents[kept - 1]))
            point[-1] = band.column
        self.loops = [*point[self.is_split :], *counters]
        if not band:
            for read, binding in zip(self.terms, recipe.nest.bindings, strict=False):
                if isinstance(binding, tuple) and all(loop < kept for loop in binding):
                    read(())  # it is the same for every term, so it is loaded before the loops

        clear, body = self.accumulate(counters)
        for loop in reversed(range(kept, len(self.extents))):
            start, stop = const(0), self.extents[loop]
            bounds = (
                self.piece(point[0], self.length, stop) if loop == recipe.split else (start, stop)
            )
            counter, is_innermost = counters[loop - kept], loop == len(self.extents) - 1
            if band and is_innermost:
                body = band.down_rows(counter, *bounds, body)
            elif is_innermost and recipe.row_loop is not RowLoop.PLAIN:
                body = self.row_loop(*bounds)
            elif worker is Worker.TEAM and is_innermost:
                body = (ir.For(counter, *bounds, ONE, body, ir.Level.THREAD, self.total),)
            else:
                body = (ir.For(counter, *bounds, ONE, body),)
        finish = self.store(point)
        if band:
            clear, finish = band.across(*clear, *band.stores), band.across(*band.loads, *finish)
        elif team and not team.is_solo:
            finish = (
                ir.Combine(ir.Level.THREAD, self.total),
                ir.If(compare("equal", team.rank, const(0)), finish),
            )
        self.body += *clear, *body, *finish
        return self.kernel(recipe.name, indexes or [ir.Var("i", int64)], team)

    def row_loop(self, start: ir.Expr, stop: ir.Expr) -> ir.Body:
        recipe, operator = self.recipe, self.recipe.operator

        def term(k: ir.Expr) -> ir.Expr:
            self.loops[-1] = self.named(k, "k")
            return self.named(operator.unlocated.value(self.inline(recipe.formula, self.terms)))

        has_lanes, has_streams = recipe.worker is Worker.TEAM, RowLoop.STREAMS in recipe.row_loop
        with self.scope() as body:
            RowLoops(self, operator, term, has_lanes, has_streams).reduce(self.total, start, stop)
        return tuple(body)

    def point_of(self, formula: Formula) -> list[ir.Expr]:
        return [
            self.loops[loop] for loop in (self.recipe.nest.axes or ())[: len(formula.axes or ())]
        ]

    def accumulate(self, counters: Sequence[ir.Var]) -> tuple[ir.Body, ir.Body]:
        """The statements that clear the accumulator, and those that take in one term."""
        recipe, operator, totals = self.recipe, self.recipe.operator, self.total.variables
        clear: ir.Body = tuple(map(ir.Assign, totals, self.total.identity))
        with self.scope() as body:
            terms = self.inline(recipe.formula, self.terms, self.point_of(recipe.formula))
            if recipe.joins:
                body += operator.join(totals, terms)
            elif recipe.worker is Worker.BLOCKS:
                clear = self.add_in_blocks(terms[0])
            elif operator.contracts and terms[0].dtype is totals[0].dtype:
                body.append(ir.Assign(totals[0], self.add(totals[0], terms[0])))
            else:
                position: ir.Expr = counters[0] if counters else const(0)
                for counter, extent in zip(
                    counters[1:], self.extents[recipe.nest.kept + 1 :], strict=True
                ):
                    position = call("add", call("multiply", position, extent), counter)
                body += operator.step(totals, operator.value(terms), position)
        return clear, tuple(body)

    def add(self, total: ir.Var, term: ir.Expr) -> ir.Expr:
        """`total + term`, as a fused multiply-add if the term is a product of floats."""
        match self.body:
            case [*_, ir.Assign(target, ir.Call(op, factors))] if target is term:
                if op.name == "multiply" and term.dtype.kind == "f":
                    return call("fma", *factors, total)
        return call("add", total, term)

    def add_in_blocks(self, term: ir.Expr) -> ir.Body:
        """Compensated summation: what rounding drops as a block joins the total starts the next.

        Doubles would do as well, in half the lanes and with a conversion for each term. Returns
        the statements that clear its variables.
        """
        total, part, joined = (ir.Var(name, float32) for name in ("total", "part", "joined"))
        left, zero = ir.Var("left", int64), const(0, float32)
        dropped = call("subtract", part, call("subtract", joined, total))
        is_finite = compare("less", call("fabs", joined), const(math.inf, float32))
        carry = (
            ir.Assign(joined, call("add", total, part)),
            ir.Assign(part, build.select(is_finite, dropped, zero)),
            ir.Assign(total, joined),
            ir.Assign(left, const(_BLOCK)),
        )
        self.body.append(ir.Assign(part, self.add(part, term)))
        self.body.append(ir.Assign(left, call("subtract", left, ONE)))
        self.body.append(ir.If(compare("equal", left, const(0)), carry))
        self.sum = call("add", total, part)
        return ir.Assign(total, zero), ir.Assign(part, zero), ir.Assign(left, const(_BLOCK))

    def result(self) -> ir.Expr:
        operator, dtype = self.recipe.operator, self.recipe.dtypes[0]
        return self.sum or operator.result(self.total.variables, self.divisor, dtype)

    def store(self, point: Sequence[ir.Expr]) -> ir.Body:
        if self.is_split:
            pairs = zip(self.outputs, self.total.variables, strict=True)
            return tuple(ir.Store(parts, tuple(point), total) for parts, total in pairs)
        with self.scope() as body:
            if epilogue := self.recipe.epilogue:
                (value,) = self.inline(epilogue, self.epilogue, self.point_of(epilogue))
            else:
                value = self.result()
            index = tuple(self.loops[loop] for loop in self.recipe.nest.out_moves)
            body.append(ir.Store(self.outputs[0], index, value))
        return tuple(body)

    def piece(self, number: ir.Expr, length: ir.Var, extent: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        start = self.named(call("multiply", number, length), "start")
        return start, self.named(call("min", call("add", start, length), extent), "stop")

    def unravel(self, flat: ir.Expr, extents: Sequence[ir.Expr]) -> list[ir.Expr]:
        indexes: list[ir.Expr] = []
        for extent in reversed(extents[1:]):
            rest = self.named(call("floor_divide", flat, extent), "rest")
            indexes.append(
                self.named(call("subtract", flat, call("multiply", rest, extent)), "index")
            )
            flat = rest
        return [flat, *reversed(indexes)][: len(extents)]


class _Band:
    """Neighbouring columns, whose totals wait in lists while the rows go by."""

    def __init__(self, total: ir.Accumulator, start: ir.Expr, stop: ir.Expr) -> None:
        self.column, self.bounds = ir.Var("column", int64), (start, stop)
        index = (call("subtract", self.column, start),)
        lists = {
            var: ir.Array(f"{var.name}s", var.dtype, 1, 0, ir.Storage.LIST, WIDEST_BAND)
            for var in total.variables
        }
        self.loads = [ir.Load(var, totals, index) for var, totals in lists.items()]
        self.stores = [ir.Store(totals, index, var) for var, totals in lists.items()]

    def across(self, *body: ir.Statement) -> ir.Body:
        return (ir.For(self.column, *self.bounds, ONE, body, is_brief=True),)

    def down_rows(self, row: ir.Var, start: ir.Expr, stop: ir.Expr, step: ir.Body) -> ir.Body:
        """Rows go by in order, several to a pass, which saves most of the totals' traffic."""
        first, most = ir.Var("first_row", int64), const(_ROWS_A_PASS)
        rest = call("subtract", stop, call("remainder", call("subtract", stop, start), most))

        def passes(low: ir.Expr, high: ir.Expr, rows: int) -> ir.For:
            steps = [(ir.Assign(row, call("add", first, const(k))), *step) for k in range(rows)]
            body = self.across(*self.loads, *itertools.chain(*steps), *self.stores)
            return ir.For(first, low, high, const(rows), body)

        return passes(start, rest, _ROWS_A_PASS), passes(rest, stop, 1)
