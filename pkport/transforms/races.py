"""Refuses updates that provably race, such as `out[0] += x[i]`."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator

from pkport.errors import DataRaceError
from pkport.ir import build, walk
from pkport.ir.analysis import divergence, synchronises, temporaries
from pkport.ir.messages import fault
from pkport.ir.nodes import Assign, Call, Check, Expr, Index, Kernel, Load, Statement, Store, Var


def refuse_races(kernel: Kernel) -> Kernel:
    """Put a check that there is only one item before each update that every item would make."""
    if synchronises(kernel.body):
        return kernel
    checks: defaultdict[Statement, list[Statement]] = defaultdict(list)
    updates = list(_updates(kernel))
    is_empty = functools.reduce(
        build.either, (build.compare("equal", span, build.const(0)) for span in kernel.spans)
    )
    for index, span in zip(kernel.indexes, kernel.spans, strict=True) if updates else ():
        found = divergence(
            kernel.body, [index, *([kernel.accumulator.var] if kernel.accumulator else [])]
        )
        for store in updates:
            if store not in found.statements and not found.varies(*store.index):
                message = fault(
                    DataRaceError,
                    f"every value of '{index.name}' updates the same element of "
                    f"'{store.array.name}', so updates would be lost. Use parallel_reduce, "
                    "an atomic such as pk.atomic_add, or the Serial space.",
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
