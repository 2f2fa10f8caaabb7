"""Derives a scan's first pass: the part of the body that its accumulator's updates need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from pkport.analysis.variables import reached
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
    Load,
    Loop,
    Statement,
    Storage,
    Store,
    Var,
)

Graph = defaultdict[object, list[object]]
Parents = dict[Statement, Body]  # in program order, each with the statements around it


def summing_pass(kernel: Kernel) -> Body | None:
    """None if the terms depend on the running total or on the item's own stores.

    Such a scan can only run in order.
    """
    parents = dict(_with_parents(kernel.body, ()))
    updates: set[object] = {each for each in parents if walk.target(each) in kernel.totals}
    needs, barred = _dependences(kernel, parents)
    needed = reached(updates, needs.__getitem__)
    if not needed.isdisjoint(barred):
        return None
    users: Graph = defaultdict(list)
    for user, things in needs.items():
        for each in things:
            users[each].append(user)
    # What follows a check may rely on it, to stay in bounds or to raise nothing else.
    checks = set[object](_earlier_checks(needed, parents)) - reached(barred, users.__getitem__)
    needed |= reached(checks, needs.__getitem__)

    def keep(body: Body) -> Body:
        return tuple(walk.map_bodies(each, keep) for each in body if each in needed)

    return keep(kernel.body)


def _dependences(kernel: Kernel, parents: Parents) -> tuple[Graph, set[object]]:
    """What each statement, variable and list needs, and what the first pass cannot have."""
    assert kernel.accumulator
    # Where the user promises that the updates are associative, they may read the total freely.
    totals = () if kernel.accumulator.is_free and kernel.accumulator.is_single else kernel.totals
    totals = tuple(var for var in totals if var not in kernel.accumulator.mantissas)
    needs: Graph = defaultdict(list)
    barred: set[object] = {*totals}
    written: set[object] = set()  # so far, or by a later pass of a loop that is open
    for each, around in parents.items():
        needs[each] += *around[-1:], *_reads_besides_update(each, totals)
        if target := walk.target(each):
            needs[target].append(each)
        if not _loops(around):
            inside = walk.statements((each,)) if isinstance(each, For | Loop) else [each]
            writes = (other.array for other in inside if isinstance(other, Store | Atomic))
            written.update(array for array in writes if array.storage is not Storage.LIST)
        match each:
            case Atomic():
                barred.add(each)
            case Load(_, array) if array in written or (kernel.overlap and written):
                barred.add(each)
            case Load(_, array) if array.storage is Storage.LIST:
                needs[each].append(array)
            case Store(array):
                needs[array].append(each)
            case Block(label):
                needs[each].append(label)
            case Exit(label):
                needs[label].append(each)
            case Check():
                # It may be all that ends a `while`.
                for loop in (other for other in around if isinstance(other, Loop)):
                    needs[loop].append(each)
    return needs, barred


def _earlier_checks(needed: set[object], parents: Parents) -> list[Statement]:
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
