"""Refuses updates that provably race, such as `out[0] += x[i]`."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator

from pkport.errors import DataRaceError
from pkport.ir import build, walk
from pkport.ir.analysis import arrays, divergence, synchronises, temporaries
from pkport.ir.messages import fault
from pkport.ir.nodes import (
    Assign,
    Call,
    Check,
    Expr,
    For,
    Index,
    Kernel,
    Level,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)


def refuse_races(kernel: Kernel) -> Kernel:
    """Put a check that there is only one item before each update that every item would make."""
    if synchronises(kernel.body):
        return kernel
    checks: defaultdict[Statement, list[Statement]] = defaultdict(list)
    updates = list(_updates(kernel))
    is_empty = functools.reduce(
        build.either, (build.compare("equal", span, build.const(0)) for span in kernel.spans)
    )
    private = [*arrays(kernel.body, Storage.LIST), *arrays(kernel.body, Storage.SCRATCH)]
    axes = [
        (index, span, [index]) for index, span in zip(kernel.indexes, kernel.spans, strict=True)
    ]
    unproven: set[Statement] = set()
    if (team := kernel.team) and not team.is_solo:
        shared = [
            each
            for each in walk.statements(kernel.body)
            if isinstance(each, For) and each.level is Level.THREAD
        ]
        axes.append((team.rank, team.size, [team.rank, *(each.target for each in shared)]))
        unproven = set(walk.statements(shared))  # the range may have one index
    for index, span, seeds in axes if updates else ():
        found = divergence(kernel.body, [*seeds, *kernel.totals], private)
        for store in updates:
            is_unproven = store in found.statements or (
                store in unproven and index not in kernel.indexes
            )
            if not is_unproven and not found.varies(*store.index) and store.array not in private:
                remedy = "pk.single" if index not in kernel.indexes else "the Serial space"
                message = fault(
                    DataRaceError,
                    f"every value of '{index.name}' updates the same element of "
                    f"'{store.array.name}', so updates would be lost. Use parallel_reduce, "
                    f"an atomic such as pk.atomic_add, or {remedy}.",
                )
                is_alone = build.either(build.compare("equal", span, build.const(1)), is_empty)
                checks[store].append(Check(is_alone, message, position=store.position))
    # Where nothing can skip the update, the launch is refused before any item runs.
    early = tuple(check for statement in kernel.body for check in checks.pop(statement, ()))
    body = walk.rewrite(kernel.body, lambda each: (*checks.get(each, ()), each))
    return dataclasses.replace(kernel, setup=kernel.setup + early, body=body)


def _updates(kernel: Kernel) -> Iterator[Store]:
    """The stores whose value comes from a load of the same element."""
    local = temporaries(kernel.body)
    setters: defaultdict[Var, list[Statement]] = defaultdict(list)
    loaded = set()
    numbers: dict[object, int] = {}

    def number(expr: Expr) -> int:
        """The same for expressions that differ only in the temporaries that they go through."""
        key = (expr.op, expr.dtype, *map(number, expr.args)) if isinstance(expr, Call) else expr
        return numbers.setdefault(key, len(numbers))

    for statement in walk.statements(kernel.body):
        if target := walk.target(statement):
            setters[target].append(statement)
        if isinstance(statement, Assign | Index) and statement.target in local:
            numbers[statement.target] = number(statement.value)
        if isinstance(statement, Load):
            loaded.add(statement.array)

    def reads_itself(store: Store) -> bool:
        pending, seen = list(walk.variables(store.value)), set()
        while pending:
            for setter in setters[pending.pop()]:
                if isinstance(setter, Load) and setter.array is store.array:
                    if [*map(number, setter.index)] == [*map(number, store.index)]:
                        return True
                elif isinstance(setter, Assign) and setter not in seen:
                    seen.add(setter)
                    pending += walk.reads(setter)
        return False

    for statement in walk.statements(kernel.body):
        if isinstance(statement, Store) and statement.array in loaded and reads_itself(statement):
            yield statement
