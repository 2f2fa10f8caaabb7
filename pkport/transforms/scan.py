"""Derives a scan's first pass: the part of the body that its accumulator's updates need."""

from __future__ import annotations

from collections.abc import Iterator

from pkport.ir import walk
from pkport.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Body,
    Call,
    Check,
    Exit,
    For,
    Kernel,
    Label,
    Load,
    Loop,
    Statement,
    Store,
    Var,
)


def summing_pass(kernel: Kernel) -> Body | None:
    """None if the terms depend on the running total or on the item's own stores.

    Such a scan can only run in order.
    """
    assert kernel.accumulator
    total = kernel.accumulator.var
    parents = dict(_with_parents(kernel.body, ()))
    needed = {statement for statement in parents if walk.target(statement) is total}
    variables: set[Var] = set()
    size = None
    while size != (size := len(needed)):
        blocks: set[Label] = {each.label for each in needed if isinstance(each, Block)}
        for statement in reversed(parents):
            # A check may be all that ends a `while`.
            may_end_loop = isinstance(statement, Check) and any(
                isinstance(parent, Loop) and parent in needed for parent in parents[statement]
            )
            skips_work = isinstance(statement, Exit) and statement.label in blocks
            if (
                statement in needed
                or walk.target(statement) in variables
                or skips_work
                or may_end_loop
            ):
                needed.update((statement, *parents[statement]))
                variables |= _reads_besides_update(statement, total)
    if total in variables or any(isinstance(statement, Atomic) for statement in needed):
        return None

    order = {statement: number for number, statement in enumerate(parents)}
    loads = [statement for statement in needed if isinstance(statement, Load)]
    for write in parents:
        if isinstance(write, Store | Atomic):
            loops = {parent for parent in parents[write] if isinstance(parent, For | Loop)}
            for load in loads:
                may_follow = order[load] > order[write] or not loops.isdisjoint(parents[load])
                if may_follow and (kernel.overlap or load.array is write.array):
                    return None

    def keep(body: Body) -> Body:
        return tuple(walk.map_bodies(each, keep) for each in body if each in needed)

    return keep(kernel.body)


def _with_parents(body: Body, parents: Body) -> Iterator[tuple[Statement, Body]]:
    for statement in body:
        yield statement, parents
        for inner in walk.bodies(statement):
            yield from _with_parents(inner, (*parents, statement))


def _reads_besides_update(statement: Statement, total: Var) -> set[Var]:
    if not (isinstance(statement, Assign) and statement.target is total):
        return walk.reads(statement)
    if isinstance(statement.value, Call) and total in statement.value.args:
        return walk.variables(*(arg for arg in statement.value.args if arg is not total))
    return {total}
