"""Where variables are set and read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from pkport.ir import walk
from pkport.ir.nodes import (
    Assign,
    Body,
    Expr,
    For,
    Kernel,
    Var,
)

T = TypeVar("T")
_DEEPEST_FORMULA = 8


def temporaries(body: Body) -> set[Var]:
    """The variables that are set in one place, and read only later in the same scope."""
    assignments: Counter[Var] = Counter()
    escaping: set[Var] = set()
    visible: set[Var] = set()

    def visit(statements: Body, declared: list[Var]) -> None:
        visible.update(declared)
        for statement in statements:
            escaping.update(walk.reads(statement) - visible)
            target = walk.target(statement)
            for inner in walk.bodies(statement):
                visit(inner, [target] if target else [])
            if target:
                assignments[target] += 1
                if not isinstance(statement, For):
                    declared.append(target)
                    visible.add(target)
        visible.difference_update(declared)

    visit(body, [])
    return {var for var, count in assignments.items() if count == 1} - escaping


def formulas(kernel: Kernel, body: Body) -> dict[Var, Expr]:
    """The temporaries that follow from the indexes, parameters and loop counters alone."""
    local = temporaries(body).difference(kernel.totals)
    given = {*kernel.indexes, *kernel.spans, *kernel.parameters}
    found: dict[Var, Expr] = {}
    for each in walk.statements(body):
        if isinstance(each, For) and each.target in local:
            given.add(each.target)
        elif isinstance(each, Assign) and each.target in local:
            value = walk.substitute(each.value, found)
            if walk.variables(value) <= given and getattr(value, "depth", 0) < _DEEPEST_FORMULA:
                found[each.target] = value
    return found


def reached(starts: Iterable[T], steps: Callable[[T], Iterable[T]]) -> set[T]:
    """`starts`, and all that any number of `steps` lead to."""
    found: set[T] = set()
    pending = list(starts)
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += steps(each)
    return found
