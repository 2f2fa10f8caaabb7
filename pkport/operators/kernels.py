"""Builds a plan's kernel: the loops of its reduction, and the store of its result."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from pkport.dtypes import float32, int64
from pkport.ir import build
from pkport.ir.build import ONE, call, compare, const
from pkport.ir.nodes import Assign, Body, Combine, Expr, For, If, Kernel, Level, Store, Var
from pkport.ir.reduction_operators import Fold
from pkport.operators.emitter import Emitter, Indexes, Place
from pkport.operators.strategy import PIECE, Plan, Worker, fold_of
from pkport.operators.terms import Apply, Definition, Term

_BLOCK = 128  # terms that are added in single precision before their sum joins the total


def build_kernel(plan: Plan, out: Emitter, empty: Kernel) -> Kernel:
    stage, team = plan.stage, empty.team
    result, array = stage.result, out.array(stage.result.tensor)
    if team:
        place = _unravelled(out, empty.indexes[0], [*map(out.size, result.tensor.shape)])
    else:
        place = tuple(empty.indexes[plan.axes.index(axis)] for axis in range(len(result.axes)))
    if reduction := stage.reduction:
        own = tuple(place[axis] for axis in stage.order)
        total = _reduce(plan, out, reduction, dict(zip(reduction.axes, own, strict=True)), empty)
        out.provide(reduction.tensor, own, out.named(build.cast(total, reduction.tensor.dtype)))
    with out.block() as finish:
        finish.append(Store(array, place, out.element(result, place)))
    if team and not team.is_solo:
        finish = [If(compare("equal", team.rank, const(0)), tuple(finish))]
    return dataclasses.replace(empty, body=(*out.body, *finish))


def _unravelled(out: Emitter, flat: Expr, extents: Sequence[Expr]) -> Place:
    place: list[Expr] = []
    for extent in reversed(extents[1:]):
        place.append(out.named(call("remainder", flat, extent), "index"))
        flat = out.named(call("floor_divide", flat, extent), "rest")
    return (flat, *reversed(place))[: len(extents)]


def _reduce(plan: Plan, out: Emitter, reduction: Definition, kept: Indexes, empty: Kernel) -> Expr:
    loops = []
    for name in plan.loops:
        start: Expr = const(0)
        # The default schedule leaves loops that it knows to be short unjammed.
        stop = out.size(reduction.reduced[name], is_hidden=plan.shares is not None)
        if plan.cut and plan.cut[0] == name:
            length = out.size(plan.cut[1])
            start = out.named(call("multiply", kept[PIECE], length), "start")
            stop = out.named(call("min", call("add", start, length), stop), "stop")
        loops.append(For(Var(name, int64), start, stop, ONE, ()))
    indexes = {**kept, **{name: loop.target for name, loop in zip(plan.loops, loops, strict=True)}}
    if plan.worker is Worker.BLOCKS:
        return _sum_in_blocks(out, reduction.value, indexes, loops)

    fold = fold_of(reduction)
    accumulator = fold.accumulator()
    (total,) = accumulator.variables
    with out.block() as step:
        step.append(Assign(total, _updated(out, fold, total, reduction.value, indexes)))
    if plan.worker is Worker.TEAM:
        loops[-1] = dataclasses.replace(loops[-1], level=Level.THREAD, reduces=accumulator)
    out.body += Assign(total, accumulator.identity[0]), *_nested(loops, tuple(step))
    if empty.team and not empty.team.is_solo:
        out.body.append(Combine(Level.THREAD, accumulator))
    return total


def _nested(loops: Sequence[For], body: Body) -> Body:
    for loop in reversed(loops):
        body = (dataclasses.replace(loop, body=body),)
    return body


def _updated(out: Emitter, fold: Fold, total: Var, term: Term, indexes: Indexes) -> Expr:
    is_product = isinstance(term, Apply) and term.op.name == "multiply"
    if fold.op == "add" and is_product and term.dtype is total.dtype and term.dtype.kind == "f":
        assert isinstance(term, Apply)
        return call("fma", *(out.value(each, indexes) for each in term.args), total)
    value = build.cast(out.value(term, indexes), total.dtype)
    return call(fold.op, *((total, value) if fold.op == "add" else (value, total)))


def _sum_in_blocks(out: Emitter, term: Term, indexes: Indexes, loops: Sequence[For]) -> Expr:
    """What rounding drops as a block joins the total starts the next block, so no error builds up.

    Doubles would do as well, in half the lanes and with a conversion for each term.
    """
    total, part, left = Var("total", float32), Var("part", float32), Var("left", int64)
    zero, fold = const(0, float32), Fold("sum", "add", float32, float32)
    with out.block() as step:
        step.append(Assign(part, _updated(out, fold, part, term, indexes)))
    joined = Var("joined", float32)
    dropped = call("subtract", part, call("subtract", joined, total))
    is_finite = compare("less", call("fabs", joined), const(float("inf"), float32))
    carry = (
        Assign(joined, call("add", total, part)),
        Assign(part, build.select(is_finite, dropped, zero)),
        Assign(total, joined),
        Assign(left, const(_BLOCK)),
    )
    step += Assign(left, call("subtract", left, ONE)), If(compare("equal", left, const(0)), carry)
    out.body += Assign(total, zero), Assign(part, zero), Assign(left, const(_BLOCK))
    out.body += _nested(loops, tuple(step))
    return call("add", total, part)
