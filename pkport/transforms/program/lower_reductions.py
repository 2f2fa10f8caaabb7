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
from pkport.ir.build import ONE, call, compare, const
from pkport.ir.formulas import Formula
from pkport.ir.nodes import (
    Accumulator,
    Array,
    Assign,
    Body,
    Call,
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
    Team,
    Var,
)
from pkport.ir.program import KernelLaunch, LaunchRange, Reduction, join_labels
from pkport.ir.reduction_operators import ReductionOperator
from pkport.ir.sizes import Size
from pkport.transforms.program.kernel_builder import (
    Binding,
    KernelBuilder,
    LaunchTarget,
    Passing,
    arguments,
)
from pkport.transforms.program.loop_nests import Axes
from pkport.transforms.program.reduction_strategy import (
    LEAST_BAND,
    WIDEST_BAND,
    ReductionNest,
    Worker,
    choose_split,
    choose_worker,
    nest_of,
)

_ROWS_A_PASS = 4
_BLOCK = 128  # terms that are added in single precision before their sum joins the total
_LONG_ROW = 1024  # elements, from which a row gets a whole block of a GPU's threads, not a warp

Allocator = Callable[[tuple[Any, ...], DType], Any]


class _Recipe(NamedTuple):
    """All that a kernel's code depends on."""

    name: str
    operator: ReductionOperator
    worker: Worker
    is_gpu: bool
    formula: Formula
    epilogue: Formula | None
    bindings: tuple[Binding, ...]
    axes: Axes | None
    extents: tuple[int | None, ...]  # those that are in the code
    kept: int
    split: int | None  # the loop that is split, if the results are partial
    joins: bool  # the inputs are partial results
    dtypes: tuple[DType, DType]  # of the reduction's result, and of what is stored
    out_moves: Axes


def lower_reduction(
    stage: Reduction, target: LaunchTarget, allocate: Allocator
) -> list[KernelLaunch]:
    """`allocate` gives a C-ordered array for partial results."""
    nest, formula, operator = nest_of(stage), stage.formula, stage.operator
    worker = choose_worker(nest, operator, target.is_gpu)
    launches: list[KernelLaunch] = []
    while not (operator.keeps_order or (launches and nest.axes is not None)):
        if not (split := choose_split(nest, worker, target.is_gpu)):
            break
        count, kept = len(formula.parameters), nest.kept
        shape = sizes.ceil_divide(nest.extents[split[0]], split[1]), *nest.extents[:kept]
        parts = [allocate(shape, start.dtype) for start in operator.identity]
        terms = nest._replace(inputs=nest.inputs[:count], bindings=nest.bindings[:count])
        launches.append(
            _launch(stage, formula, terms, worker, target, split, parts, bool(launches))
        )
        formula = formulas.unchanged(*(start.dtype for start in operator.identity))
        nest = nest._replace(
            extents=(*shape[1:], shape[0]),
            inputs=[*parts, *nest.inputs[count:]],
            bindings=[*[(kept, *range(kept))] * len(parts), *nest.bindings[count:]],
            fastest=max(kept - 1, 0),
            itemsize=operator.dtype.itemsize,
        )
        if nest.axes is None:
            worker = choose_worker(nest, operator, target.is_gpu)
        elif not target.is_gpu:
            worker = Worker.ITEM
    return [
        *launches,
        _launch(stage, formula, nest, worker, target, None, [nest.out], bool(launches)),
    ]


def _launch(
    stage: Reduction,
    formula: Formula,
    nest: ReductionNest,
    worker: Worker,
    target: LaunchTarget,
    split: tuple[int, Size] | None,
    outputs: Sequence[Any],
    joins: bool,
) -> KernelLaunch:
    extents, kept, epilogue = nest.extents, nest.kept, None if split else stage.epilogue
    label = stage.label
    if nest.axes is not None:  # an indexed stage is named after the buffer that it writes
        label = f"{label} in parts" if split else (epilogue or stage).label
    elif epilogue:
        label = join_labels(label, epilogue.label)
    pieces, length = (outputs[0].shape[0], split[1]) if split else (1, 0)
    items, width, team_size = [*[pieces] * bool(split), *extents[:kept]], 1, 0
    if worker is Worker.BAND:
        width = _band_width(items, target.threads)
        items[-1] = sizes.ceil_divide(items[-1], width)
    if worker not in (Worker.ITEM, Worker.BLOCKS):
        team_size = (
            1 if not target.is_gpu else 32 if sizes.evaluate(extents[-1]) < _LONG_ROW else 256
        )
    # The default schedule leaves loops that it knows to be short unjammed.
    is_fixed = nest.axes is not None and not nest.shares_loads
    recipe = _Recipe(
        name=label,
        operator=stage.operator,
        worker=worker,
        is_gpu=target.is_gpu,
        formula=formula,
        epilogue=epilogue.formula if epilogue else None,
        bindings=tuple(nest.bindings),
        axes=nest.axes,
        extents=tuple(n if is_fixed and isinstance(n, int) else None for n in extents),
        kept=kept,
        split=split[0] if split else None,
        joins=joins,
        dtypes=(dtypes.as_dtype(stage.out.dtype), dtypes.as_dtype(nest.out.dtype)),
        out_moves=nest.out_moves,
    )
    inputs = [*outputs, *arguments(nest.inputs, nest.bindings)]
    inputs += pieces, *extents, length, width, stage.divisor
    domain = LaunchRange(target.space, (0,) * (len(items) or 1), tuple(items) or (1,), team_size)
    return KernelLaunch(label, _kernel(recipe), inputs, domain)


def _band_width(items: Sequence[Any], threads: int) -> int:
    """The width that gives each thread as many bands. No result depends on it."""
    *others, columns = items
    threads = -(-threads // math.prod(others))
    bands = -(-columns // (WIDEST_BAND * threads)) * threads
    return int(-(-columns // (bands * LEAST_BAND)) * LEAST_BAND)


@functools.lru_cache(4096)
def _kernel(recipe: _Recipe) -> Kernel:
    return _ReductionBuilder(recipe).build()


class _ReductionBuilder(KernelBuilder):
    def __init__(self, recipe: _Recipe) -> None:
        """Declare the parameters, in the order of `_launch`'s inputs."""
        super().__init__()
        self.recipe, self.total = recipe, recipe.operator.accumulator()
        self.is_split, count = recipe.split is not None, len(recipe.formula.parameters)
        types = [var.dtype for var in self.total.variables] if self.is_split else recipe.dtypes[1:]
        rank = recipe.kept + 1 if self.is_split else len(recipe.out_moves)
        self.outputs = [
            self.add_array("out" if recipe.axes is None else recipe.name, dtype, rank)
            for dtype in types
        ]
        self.terms = self.bind(recipe.formula, recipe.bindings[:count], {})
        if recipe.epilogue:
            others = {
                Passing.TOTAL: lambda _: self.named(self.result()),
                Passing.IN_PLACE: lambda _: self.element(self.outputs[0], recipe.out_moves),
            }
            self.epilogue = self.bind(recipe.epilogue, recipe.bindings[count:], others)
        self.pieces = self.add_number("pieces")
        numbers = [self.add_number(f"extent{loop}") for loop in range(len(recipe.extents))]
        self.extents: list[Expr] = [
            number if fixed is None else const(fixed)
            for number, fixed in zip(numbers, recipe.extents, strict=True)
        ]
        self.length, self.width = self.add_number("length"), self.add_number("width")
        self.divisor = self.add_number("divisor", float64)
        self.sum: Expr | None = None  # in place of the accumulator, for Worker.BLOCKS

    def build(self) -> Kernel:
        recipe, kept, worker = self.recipe, self.recipe.kept, self.recipe.worker
        names = [f"i{loop}" if loop < kept else f"k{loop}" for loop in range(len(self.extents))]
        for axis, loop in zip(recipe.formula.axes or (), recipe.axes or (), strict=False):
            names[loop] = axis.name
        indexes = [Var(name, int64) for name in ["piece"] * self.is_split + names[:kept]]
        counters = [Var(name, int64) for name in names[kept:]]
        point: list[Expr] = [*indexes]
        team = band = None
        if worker not in (Worker.ITEM, Worker.BLOCKS):
            team, indexes = Team.new(is_solo=not recipe.is_gpu), [Var("league_rank", int64)]
            counts = [self.pieces] * self.is_split + self.extents[:kept]
            if worker is Worker.BAND:
                counts[-1] = call("range_length", const(0), counts[-1], self.width)
            point = self.unravel(indexes[0], counts)
        if worker is Worker.BAND:
            band = _Band(self.total, *self.piece(point[-1], self.width, self.extents[kept - 1]))
            point[-1] = band.column
        self.loops = [*point[self.is_split :], *counters]
        if not band:
            for read, binding in zip(self.terms, recipe.bindings, strict=False):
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
            elif worker is Worker.TEAM and is_innermost:
                body = (For(counter, *bounds, ONE, body, Level.THREAD, self.total),)
            else:
                body = (For(counter, *bounds, ONE, body),)
        finish = self.store(point)
        if band:
            clear, finish = band.across(*clear, *band.stores), band.across(*band.loads, *finish)
        elif team and not team.is_solo:
            finish = (
                Combine(Level.THREAD, self.total),
                If(compare("equal", team.rank, const(0)), finish),
            )
        self.body += *clear, *body, *finish
        return self.kernel(recipe.name, indexes or [Var("i", int64)], team)

    def point_of(self, formula: Formula) -> list[Expr]:
        return [self.loops[loop] for loop in (self.recipe.axes or ())[: len(formula.axes or ())]]

    def accumulate(self, counters: Sequence[Var]) -> tuple[Body, Body]:
        """The statements that clear the accumulator, and those that take in one term."""
        recipe, operator, totals = self.recipe, self.recipe.operator, self.total.variables
        clear: Body = tuple(map(Assign, totals, self.total.identity))
        with self.scope() as body:
            terms = self.inline(recipe.formula, self.terms, self.point_of(recipe.formula))
            if recipe.joins:
                body += operator.join(totals, terms)
            elif recipe.worker is Worker.BLOCKS:
                clear = self.add_in_blocks(terms[0])
            elif operator.contracts and terms[0].dtype is totals[0].dtype:
                body.append(Assign(totals[0], self.add(totals[0], terms[0])))
            else:
                position: Expr = counters[0] if counters else const(0)
                for counter, extent in zip(
                    counters[1:], self.extents[recipe.kept + 1 :], strict=True
                ):
                    position = call("add", call("multiply", position, extent), counter)
                body += operator.step(totals, operator.value(terms), position)
        return clear, tuple(body)

    def add(self, total: Var, term: Expr) -> Expr:
        """`total + term`, as a fused multiply-add if the term is a product of floats."""
        match self.body:
            case [*_, Assign(target, Call(op, factors))] if target is term:
                if op.name == "multiply" and term.dtype.kind == "f":
                    return call("fma", *factors, total)
        return call("add", total, term)

    def add_in_blocks(self, term: Expr) -> Body:
        """Compensated summation: what rounding drops as a block joins the total starts the next.

        Doubles would do as well, in half the lanes and with a conversion for each term. Returns
        the statements that clear its variables.
        """
        total, part, joined = (Var(name, float32) for name in ("total", "part", "joined"))
        left, zero = Var("left", int64), const(0, float32)
        dropped = call("subtract", part, call("subtract", joined, total))
        is_finite = compare("less", call("fabs", joined), const(math.inf, float32))
        carry = (
            Assign(joined, call("add", total, part)),
            Assign(part, build.select(is_finite, dropped, zero)),
            Assign(total, joined),
            Assign(left, const(_BLOCK)),
        )
        self.body.append(Assign(part, self.add(part, term)))
        self.body.append(Assign(left, call("subtract", left, ONE)))
        self.body.append(If(compare("equal", left, const(0)), carry))
        self.sum = call("add", total, part)
        return Assign(total, zero), Assign(part, zero), Assign(left, const(_BLOCK))

    def result(self) -> Expr:
        operator, dtype = self.recipe.operator, self.recipe.dtypes[0]
        return self.sum or operator.result(self.total.variables, self.divisor, dtype)

    def store(self, point: Sequence[Expr]) -> Body:
        if self.is_split:
            pairs = zip(self.outputs, self.total.variables, strict=True)
            return tuple(Store(parts, tuple(point), total) for parts, total in pairs)
        with self.scope() as body:
            if epilogue := self.recipe.epilogue:
                (value,) = self.inline(epilogue, self.epilogue, self.point_of(epilogue))
            else:
                value = self.result()
            index = tuple(self.loops[loop] for loop in self.recipe.out_moves)
            body.append(Store(self.outputs[0], index, value))
        return tuple(body)

    def piece(self, number: Expr, length: Var, extent: Expr) -> tuple[Expr, Expr]:
        start = self.named(call("multiply", number, length), "start")
        return start, self.named(call("min", call("add", start, length), extent), "stop")

    def unravel(self, flat: Expr, extents: Sequence[Expr]) -> list[Expr]:
        indexes: list[Expr] = []
        for extent in reversed(extents[1:]):
            rest = self.named(call("floor_divide", flat, extent), "rest")
            indexes.append(
                self.named(call("subtract", flat, call("multiply", rest, extent)), "index")
            )
            flat = rest
        return [flat, *reversed(indexes)][: len(extents)]


class _Band:
    """Neighbouring columns, whose totals wait in lists while the rows go by."""

    def __init__(self, total: Accumulator, start: Expr, stop: Expr) -> None:
        self.column, self.bounds = Var("column", int64), (start, stop)
        index = (call("subtract", self.column, start),)
        lists = {
            var: Array(f"{var.name}s", var.dtype, 1, 0, Storage.LIST, WIDEST_BAND)
            for var in total.variables
        }
        self.loads = [Load(var, totals, index) for var, totals in lists.items()]
        self.stores = [Store(totals, index, var) for var, totals in lists.items()]

    def across(self, *body: Statement) -> Body:
        return (For(self.column, *self.bounds, ONE, body, is_brief=True),)

    def down_rows(self, row: Var, start: Expr, stop: Expr, step: Body) -> Body:
        """Rows go by in order, several to a pass, which saves most of the totals' traffic."""
        first, most = Var("first_row", int64), const(_ROWS_A_PASS)
        rest = call("subtract", stop, call("remainder", call("subtract", stop, start), most))

        def passes(low: Expr, high: Expr, rows: int) -> For:
            steps = [(Assign(row, call("add", first, const(k))), *step) for k in range(rows)]
            body = self.across(*self.loads, *itertools.chain(*steps), *self.stores)
            return For(first, low, high, const(rows), body)

        return passes(start, rest, _ROWS_A_PASS), passes(rest, stop, 1)
