"""Vectorises a loop inside an item, where its iterations are provably independent.

That suits an item that walks along its own row. Lanes across such items would gather and scatter.

    for j in range(n):               ->      for j in range(0, n - n % 8, 8):
        y[i, j] = exp(x[i, j])                   y[i, j:j + 8] = exp(x[i, j:j + 8])
                                             (a scalar loop for the rest)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from pkport.analysis.affine import Strides
from pkport.analysis.cost import has_loops, is_innermost_unit_loop
from pkport.analysis.effects import synchronises, written_arrays
from pkport.analysis.privatization import private_variables
from pkport.analysis.variables import closed_forms, count_readers, temporaries
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.cost_model import lane_count, vectorizing_pays
from pkport.backends.cpu.vectorize.moves.lane_indexes import is_contiguous_vector
from pkport.backends.cpu.vectorize.vectorize_items import (
    NotVectorizableError,
    calls_routines,
    is_too_long,
    vectorize_items,
)
from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import ONE, call, const
from pkport.transforms.rename_variables import clone
from pkport.transforms.version_loops import PAGE


def vectorize_inner_loops(kernel: ir.Kernel, body: ir.Body, target: VectorTarget) -> ir.Body:
    """Returns `body` itself if no loop gains. Plain arithmetic is left to the C++ compiler."""
    if kernel.overlap or synchronises(body) or not has_loops(body):
        return body
    local, forms = temporaries(body, kernel.totals), closed_forms(kernel, body)
    readers = count_readers(body)

    def change(loop: ir.For) -> Iterable[ir.Statement]:
        if not is_innermost_unit_loop(loop) or walk.exits(loop.body) or loop.target not in local:
            return [loop]
        if not (loop.suits_lanes or calls_routines(loop.body)) or is_too_long(loop.body):
            return [loop]
        steps, updates = _split_off_reductions(loop, local)
        private = local | private_variables(loop, readers)
        if not is_independent(dataclasses.replace(loop, body=steps), private, forms):
            return [loop]
        try:
            return _vectorize(loop, steps, updates, local, target)
        except NotVectorizableError:
            return [loop]

    result = walk.rewrite_kind(body, ir.For, change)
    return result if walk.contains(result, ir.Lanes) else body


def end_of_vectors(loop: ir.For, width: int) -> ir.Expr:
    """Where the loop's whole vectors end, and its scalar remainder begins."""
    match loop.start, loop.stop:
        case ir.Const(int(start)), ir.Const(int(stop)):  # so that the loop needs no polls
            return const(start + (max(stop - start, 0) & -width))
    trips = call("range_length", loop.start, loop.stop, ONE)
    return call("add", loop.start, call("bitwise_and", trips, const(-width)))


def prefetch_rows(wide: ir.Body) -> ir.Body:
    """Prefetches a page ahead in a matrix's rows. A processor's own prefetcher stops at pages."""
    result: list[ir.Statement] = []
    for statement in wide:
        if isinstance(statement, ir.Load | ir.Store) and statement.array.rank > 1:
            if is_contiguous_vector(statement):
                result.append(ir.Prefetch(statement.array, statement.index, PAGE))
        result.append(statement)
    return tuple(result)


def _split_off_reductions(loop: ir.For, local: set[ir.Var]) -> tuple[ir.Body, list[ir.Assign]]:
    """Takes out each `total = op(total, term)` whose total nothing else in the loop looks at.

    Its terms stay behind, in new temporaries.
    """
    steps, updates = list(loop.body), []
    for copy in loop.body:
        if not isinstance(copy, ir.Assign) or copy.target in local:
            continue
        total = copy.target
        update = next(
            (e for e in steps if walk.target(e) is copy.value and copy.value in local), copy
        )
        if not isinstance(update, ir.Assign) or not isinstance(value := update.value, ir.Call):
            continue
        terms = {arg: ir.Var("term", arg.dtype) for arg in value.args if arg is not total}
        saves = [ir.Assign(var, term, position=update.position) for term, var in terms.items()]
        rest = [new for e in steps for new in (saves if e is update else [] if e is copy else [e])]
        used = walk.all_reads(rest)
        if total in value.args and not {total, update.target} & (used | walk.assigned((*rest,))):
            steps = rest
            local.update(terms.values())
            value = dataclasses.replace(value, args=tuple(terms.get(e, e) for e in value.args))
            updates.append(ir.Assign(total, value, position=update.position))
    return tuple(steps), updates


def is_independent(loop: ir.For, private: set[ir.Var], forms: dict[ir.Var, ir.Expr]) -> bool:
    """Whether the iterations can run at once. Those that can fault must do so in order."""
    changing = walk.assigned(loop.body)
    if not changing <= private or walk.contains(loop.body, ir.Check | ir.Index | ir.Atomic):
        return False
    for array in written_arrays(loop.body):
        first, *others = {
            tuple(walk.substitute(index, forms) for index in access.index)
            for access in walk.accesses(loop.body)
            if access.array is array
        }
        if others or array.unit_axis is None:
            return False
        across = list(first)
        along = across.pop(array.unit_axis)
        if Strides(loop.target, changing).of(along) != 1:
            return False
        if not walk.variables(*across).isdisjoint({loop.target, *changing}):
            return False
    return True


def _vectorize(
    loop: ir.For, steps: ir.Body, updates: list[ir.Assign], local: set[ir.Var], target: VectorTarget
) -> ir.Body:
    """The terms of the `updates` are stored in lists, and then added in the loop's own order."""
    first, rest, lane = ir.Var("first", int64), ir.Var("rest", int64), ir.Var("lane", int64)
    saves: list[ir.Store] = []
    folds: list[ir.Statement] = []
    for update in updates:
        assert isinstance(update.value, ir.Call)
        args = list(update.value.args)
        for number, term in enumerate(args):
            if term is not update.target:
                terms = ir.Array(
                    "terms", term.dtype, 1, 0, ir.Storage.LIST, target.vector_bytes // 4
                )
                args[number] = held = ir.Var("term", term.dtype)
                saves.append(ir.Store(terms, (call("subtract", loop.target, first),), term))
                folds.append(ir.Load(held, terms, (lane,)))
        value = dataclasses.replace(update.value, args=tuple(args))
        folds.append(dataclasses.replace(update, value=value))
    lists = [*written_arrays((*steps, *saves))]  # each lane has its own elements of these
    wide = vectorize_items((*steps, *saves), loop.target, (), shared=lists).body
    width = lane_count(wide, target)
    if not vectorizing_pays(steps, wide, width, target):
        raise NotVectorizableError("they would be no faster")

    vector_body: ir.Body = (ir.Lanes((ir.Assign(loop.target, first), *prefetch_rows(wide)), width),)
    if folds:
        vector_body += (ir.For(lane, const(0), const(width), ONE, tuple(folds)),)
    end = end_of_vectors(loop, width)
    stop = end if isinstance(end, ir.Const) else rest
    return (
        ir.Assign(rest, end),
        ir.For(first, loop.start, stop, const(width), vector_body, position=loop.position),
        *clone((dataclasses.replace(loop, start=stop, is_brief=True),), local),
    )
