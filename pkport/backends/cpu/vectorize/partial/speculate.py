"""Speculation: makes a loop's checks fewer and stricter, for code that can give up and start again.

What is the same in every iteration moves out, even from a branch. Checks of one index become one.

    a = x[checked(j)]                     ->      give up unless t < len(w)
    if a > 0:                                     for each iteration:
        b = w[checked(t)] * y[checked(j)]             give up unless j < min(len(x), len(y))
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from pkport.analysis.cost import cost
from pkport.analysis.variables import reachable, temporaries
from pkport.dtypes import int64, uint64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.build import compare, const
from pkport.ir.messages import fault

WORTH_A_BRANCH = 48  # additions; vectors whose lanes all skip it seldom follow a pattern
_GIVES_UP = fault(IndexError, "")  # never raised


def speculate(body: ir.Body, counter: ir.Var) -> tuple[ir.Body, ir.Body]:
    """Returns what goes before the loop, and its new body. A `Check` in either means to give up.

    The `body` has no effects, and hands no value to the next iteration. After the checks before it,
    each of its loads from a parameter is safe with zero for the indexes that change.
    """
    local, changing = temporaries(body), {counter, *walk.assigned(body)}
    before: list[ir.Statement] = []

    def is_invariant(*exprs: ir.Expr) -> bool:
        return changing.isdisjoint(walk.variables(*exprs))

    def hoist(statement: ir.Statement) -> Iterable[ir.Statement]:
        if isinstance(statement, ir.Load) and statement.array.storage is ir.Storage.PARAMETER:
            before.extend(
                _in_range(k if is_invariant(k) else const(0), ir.Extent(statement.array, axis))
                for axis, k in enumerate(statement.index)
            )
        elif not isinstance(statement, ir.Assign | ir.Index):
            return [statement]
        if statement.target not in local or not is_invariant(*walk.operands(statement)):
            return [statement]
        changing.discard(statement.target)
        before.append(statement)
        return []

    body = walk.rewrite(body, hoist)
    body, extents = _merge_indexes(body, local | {counter}, changing)
    body = _load_early(body, extents, local, changing)
    hoisted = walk.rewrite_kind(tuple(before), ir.Index, _as_check)
    once = {step.condition if isinstance(step, ir.Check) else step: step for step in hoisted[::-1]}
    first = set(once.values())
    return (
        tuple(step for step in hoisted if step in first),
        walk.rewrite_kind(body, ir.Index, _as_check),
    )


def _merge_indexes(
    body: ir.Body, local: set[ir.Var], changing: set[ir.Var]
) -> tuple[ir.Body, dict[ir.Expr, list[ir.Expr]]]:
    """Checks an index against the least of its extents, unless a branch tests it in between.

    Also returns the extents that each checked variable is within.
    """
    formulas = {step.target: walk.reads(step) for step in walk.of_kind(body, ir.Assign)}
    extents: dict[ir.Index, list[ir.Expr]] = {}
    merged: dict[ir.Index, ir.Index] = {}

    def inputs(*exprs: ir.Expr) -> set[ir.Var]:
        return changing & reachable(walk.variables(*exprs), lambda var: formulas.get(var, ()))

    def visit(statements: ir.Body, checked: dict[ir.Expr, ir.Index]) -> None:
        for step in statements:
            if isinstance(step, ir.If):
                tested = inputs(step.condition)
                for side in walk.bodies(step):
                    visit(side, {k: v for k, v in checked.items() if tested.isdisjoint(inputs(k))})
            elif isinstance(step, ir.Index) and changing.isdisjoint(walk.variables(step.extent)):
                if changing & walk.variables(step.target, step.value) <= local:
                    if (first := checked.setdefault(step.value, step)) is not step:
                        merged[step] = first
                    extents.setdefault(first, []).append(step.extent)

    visit(body, {})
    changes: dict[ir.Index, ir.Body] = dict.fromkeys(merged, ())
    for first, limits in extents.items():
        changes[first] = (
            dataclasses.replace(first, extent=build.fold("min", dict.fromkeys(limits))),
        )
    same = {step.target: first.target for step, first in merged.items()}
    body = walk.substitute_all(walk.replace(body, changes), same)
    return body, {first.target: limits for first, limits in extents.items()}


def _load_early(
    body: ir.Body, extents: dict[ir.Expr, list[ir.Expr]], local: set[ir.Var], changing: set[ir.Var]
) -> ir.Body:
    """Moves loads out of cheap branches where they are safe, so that they need not wait for it."""

    def change(branch: ir.If) -> Iterable[ir.Statement]:
        if cost((branch,)) >= WORTH_A_BRANCH:
            return [branch]
        inner = walk.assigned((branch,))
        moved: dict[object, ir.Load] = {}
        same: dict[ir.Var, ir.Var] = {}
        for load in walk.of_kind((branch,), ir.Load):
            is_safe = all(
                changing.isdisjoint(walk.variables(k))
                or (k not in inner and ir.Extent(load.array, axis) in extents.get(k, ()))
                for axis, k in enumerate(load.index)
            )
            if is_safe and load.target in local and load.array.storage is ir.Storage.PARAMETER:
                same[load.target] = moved.setdefault((load.array, load.index), load).target
        rest = walk.rewrite_kind(
            (branch,), ir.Load, lambda load: [load] * (load.target not in same)
        )
        return *moved.values(), *walk.substitute_all(rest, same)

    return walk.rewrite_kind(body, ir.If, change)


def _in_range(index: ir.Expr, extent: ir.Expr) -> ir.Check:
    return ir.Check(
        compare("less", build.cast(index, uint64), build.cast(extent, uint64)), _GIVES_UP
    )


def _as_check(index: ir.Index) -> ir.Body:
    """Only an index that is in range as it stands lets the code go on."""
    value = ir.Assign(index.target, build.cast(index.value, int64), position=index.position)
    return value, _in_range(index.target, index.extent)
