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
    Index,
    Kernel,
    Label,
    Load,
    Loop,
    Statement,
    Storage,
    Store,
    Var,
)

Parents = dict[Statement, Body]  # in program order, each with the statements around it


def summing_pass(kernel: Kernel) -> Body | None:
    """None if the terms depend on the running total or on the item's own stores.

    Such a scan can only run in order.
    """
    parents = dict(_with_parents(kernel.body, ()))
    updates = {statement for statement in parents if walk.target(statement) in kernel.totals}
    needed = _slice(updates, parents, kernel)
    if needed is None:
        return None
    # What follows a check may rely on it, to stay in bounds or to raise nothing else.
    for check in _earlier_checks(needed, parents):
        if check not in needed:
            needed |= _slice({check}, parents, kernel) or set()

    def keep(body: Body) -> Body:
        return tuple(walk.map_bodies(each, keep) for each in body if each in needed)

    return keep(kernel.body)


def _slice(wanted: set[Statement], parents: Parents, kernel: Kernel) -> set[Statement] | None:
    """`wanted` and all that it depends on, unless the first pass cannot run some of that."""
    assert kernel.accumulator
    # Where the user promises that the updates are associative, they may read the total freely.
    totals = () if kernel.accumulator.is_free and kernel.accumulator.is_single else kernel.totals
    needed = set(wanted)
    variables: set[Var] = set()
    size = None
    while size != (size := len(needed)):
        blocks: set[Label] = {each.label for each in needed if isinstance(each, Block)}
        lists = {
            each.array
            for each in needed
            if isinstance(each, Load) and each.array.storage is Storage.LIST
        }
        needed.update(each for each in parents if isinstance(each, Store) and each.array in lists)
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
                variables |= _reads_besides_update(statement, totals)
    if not variables.isdisjoint(totals) or any(
        isinstance(statement, Atomic) for statement in needed
    ):
        return None

    order = {statement: number for number, statement in enumerate(parents)}
    loads = [statement for statement in needed if isinstance(statement, Load)]
    for write in parents:
        if isinstance(write, Store | Atomic) and write.array.storage is not Storage.LIST:
            loops = _loops(parents[write])
            for load in loads:
                may_follow = order[load] > order[write] or not loops.isdisjoint(parents[load])
                if may_follow and (kernel.overlap or load.array is write.array):
                    return None
    return needed


def _earlier_checks(needed: set[Statement], parents: Parents) -> list[Statement]:
    """Those that may run before a statement of `needed`."""
    found: list[Statement] = []
    is_early = False
    for statement in reversed(parents):
        is_early = is_early or statement in needed
        if isinstance(statement, Check | Index) and (
            is_early or _loops(parents[statement]) & needed
        ):
            found.append(statement)
    return found


def _loops(statements: Body) -> set[Statement]:
    return {each for each in statements if isinstance(each, For | Loop)}


def _with_parents(body: Body, parents: Body) -> Iterator[tuple[Statement, Body]]:
    for statement in body:
        yield statement, parents
        for inner in walk.bodies(statement):
            yield from _with_parents(inner, (*parents, statement))


def _reads_besides_update(statement: Statement, totals: tuple[Var, ...]) -> set[Var]:
    if not (isinstance(statement, Assign) and (total := statement.target) in totals):
        return walk.reads(statement)
    if isinstance(statement.value, Call) and total in statement.value.args:
        return walk.variables(*(arg for arg in statement.value.args if arg is not total))
    return {total}
