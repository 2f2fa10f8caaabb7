"""Runs the passes of an item's own loop in lanes, where they are provably independent.

That suits an item that walks along its own row. Lanes across such items would gather and scatter.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable

from pkport.analysis.cost import has_loops
from pkport.analysis.effects import synchronises, written_arrays
from pkport.analysis.strides import Strides
from pkport.analysis.variables import formulas, temporaries
from pkport.backends.cpu.vectorize.cost_model import lane_count, lanes_pay
from pkport.backends.cpu.vectorize.vectorize_items import (
    NoLanesError,
    count_readers,
    is_too_long,
    run_in_lanes,
)
from pkport.backends.vector_target import VectorTarget
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, call, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Call,
    Check,
    Expr,
    For,
    If,
    Index,
    Kernel,
    Lanes,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.ir.walk import exits
from pkport.transforms.inner_loops import renamed, with_prefetches


def passes_in_lanes(kernel: Kernel, body: Body, target: VectorTarget) -> Body:
    """`body` itself if no loop gains. A loop of plain arithmetic is left to the C++ compiler."""
    if kernel.overlap or synchronises(body) or not has_loops(body):
        return body
    local, known = temporaries(body).difference(kernel.totals), formulas(kernel, body)
    changed, readers = [], count_readers(body)

    def change(loop: Statement) -> Iterable[Statement]:
        if not isinstance(loop, For) or loop.step != ONE or has_loops(loop.body):
            return [loop]
        if exits(loop.body) or loop.target not in local or not _needs_lanes(loop.body):
            return [loop]
        if is_too_long(loop.body):
            return [loop]
        steps, updates = _without_updates(loop, local)
        if not _is_independent(
            dataclasses.replace(loop, body=steps), local, _own(loop, readers, local), known
        ):
            return [loop]
        try:
            new = _in_lanes(loop, steps, updates, local, target)
        except NoLanesError:
            return [loop]
        changed.append(loop)
        return new

    result = walk.rewrite(body, change)
    return result if changed else body


def _needs_lanes(body: Body) -> bool:
    inside = list(walk.statements(body))
    exprs = (expr for each in inside for expr in walk.subexpressions(*walk.operands(each)))
    return any(isinstance(each, Call) and each.op.vector_routine for each in exprs)


def _without_updates(loop: For, local: set[Var]) -> tuple[Body, list[Assign]]:
    """Takes out each `total = op(total, term)` whose total nothing else in the loop looks at.

    Its terms stay behind, in new temporaries.
    """
    steps, updates = list(loop.body), []
    for copy in loop.body:
        if not isinstance(copy, Assign) or copy.target in local:
            continue
        total = copy.target
        update = next(
            (e for e in steps if walk.target(e) is copy.value and copy.value in local), copy
        )
        if not isinstance(update, Assign) or not isinstance(value := update.value, Call):
            continue
        terms = {arg: Var("term", arg.dtype) for arg in value.args if arg is not total}
        saves = [Assign(var, term, position=update.position) for term, var in terms.items()]
        rest = [new for e in steps for new in (saves if e is update else [] if e is copy else [e])]
        used = {var for each in walk.statements(rest) for var in walk.reads(each)}
        if total in value.args and not {total, update.target} & (used | walk.assigned((*rest,))):
            steps = rest
            local.update(terms.values())
            value = dataclasses.replace(value, args=tuple(terms.get(e, e) for e in value.args))
            updates.append(Assign(total, value, position=update.position))
    return tuple(steps), updates


def _own(loop: For, readers: Counter[Var], local: set[Var]) -> set[Var]:
    """The variables that every pass sets before it reads them, and nothing else reads."""
    inside = count_readers((loop,))
    stale: set[Var] = set()
    sides: dict[Expr, list[set[Var | None]]] = {}  # by condition, what is set either way

    def look(expr: Expr, fresh: set[Var | None]) -> None:
        if isinstance(expr, Var) and expr not in fresh:
            stale.add(expr)
        for number, arg in enumerate(expr.args if isinstance(expr, Call) else ()):
            assert isinstance(expr, Call)
            is_arm = number and expr.op.name == "select" and expr.args[0] in sides
            look(arg, fresh | sides[expr.args[0]][number - 1] if is_arm else fresh)

    def visit(statements: Body, fresh: set[Var | None]) -> set[Var | None]:
        for each in statements:
            for operand in walk.operands(each):
                look(operand, fresh)
            ends = [visit(inner, set(fresh)) for inner in walk.bodies(each)]
            if isinstance(each, If) and each.condition in local and statements is loop.body:
                sides[each.condition] = ends
            fresh |= ends[0] & ends[1] if isinstance(each, If) else {walk.target(each)}
        return fresh

    visit(loop.body, set())
    return {var for var in walk.assigned(loop.body) - stale if inside[var] == readers[var]}


def _is_independent(loop: For, local: set[Var], own: set[Var], known: dict[Var, Expr]) -> bool:
    """A loop that can fault is not: the earliest pass's fault is the one to raise."""
    changing, inside = walk.assigned(loop.body), list(walk.statements(loop.body))
    if not changing - local <= own or any(
        isinstance(each, Check | Index | Atomic) for each in inside
    ):
        return False
    for array in written_arrays(loop.body):
        first, *others = {
            tuple(walk.substitute(index, known) for index in each.index)
            for each in inside
            if isinstance(each, Load | Store) and each.array is array
        }
        if others or array.unit_axis is None:
            return False
        along, *across = first[array.unit_axis], *first[: array.unit_axis]
        across += first[array.unit_axis + 1 :]
        if Strides(loop.target, changing).of(along) != 1:
            return False
        if not walk.variables(*across).isdisjoint({loop.target, *changing}):
            return False
    return True


def _in_lanes(
    loop: For, steps: Body, updates: list[Assign], local: set[Var], target: VectorTarget
) -> Body:
    """The terms of the updates wait in lists, to be added in the loop's own order."""
    first, rest, lane = Var("first", int64), Var("rest", int64), Var("lane", int64)
    saves: list[Statement] = []
    folds: list[Statement] = []
    for update in updates:
        assert isinstance(update.value, Call)
        args = list(update.value.args)
        for number, term in enumerate(args):
            if term is not update.target:
                terms = Array("terms", term.dtype, 1, 0, Storage.LIST, target.vector_bytes // 4)
                args[number] = held = Var("term", term.dtype)
                saves.append(Store(terms, (call("subtract", loop.target, first),), term))
                folds.append(Load(held, terms, (lane,)))
        value = dataclasses.replace(update.value, args=tuple(args))
        folds.append(dataclasses.replace(update, value=value))
    lists = [each.array for each in saves if isinstance(each, Store)]
    wide = run_in_lanes((*steps, *saves), loop.target, (), shared=lists).body
    width = lane_count(wide, target)
    if not lanes_pay(steps, wide, width, target):
        raise NoLanesError("they would be no faster")
    whole = call("bitwise_and", call("range_length", loop.start, loop.stop, ONE), const(-width))
    passes: Body = (Lanes((Assign(loop.target, first), *with_prefetches(wide)), width),)
    if folds:
        passes += (For(lane, const(0), const(width), ONE, tuple(folds)),)
    return (
        Assign(rest, call("add", loop.start, whole)),
        For(first, loop.start, rest, const(width), passes, position=loop.position),
        *renamed((dataclasses.replace(loop, start=rest, is_brief=True),), local),
    )
