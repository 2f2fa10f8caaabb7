"""Where variables are set and read."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from pkport.ir import walk
from pkport.ir.nodes import Assign, Body, Expr, For, Index, Kernel, Load, Statement, Var

T = TypeVar("T")
_DEEPEST_FORMULA = 8
_LARGEST_DEFINITION = 16  # operations


def temporaries(body: Body, keep: Iterable[Var] = ()) -> set[Var]:
    """The variables that are set in one place, and read only later in the same scope.

    `keep`, here and in the transforms, names the variables that are read after `body`.
    """
    assignments: Counter[Var] = Counter()
    escaping = set(keep)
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


def closed_forms(kernel: Kernel, body: Body) -> dict[Var, Expr]:
    """Each temporary that can be written with only indexes, parameters and loop counters."""
    local = temporaries(body, kernel.totals)
    inputs = {*kernel.indexes, *kernel.spans, *kernel.parameters}
    forms: dict[Var, Expr] = {}
    for statement in walk.statements(body):
        if isinstance(statement, For) and statement.target in local:
            inputs.add(statement.target)
        elif isinstance(statement, Assign) and statement.target in local:
            value = walk.substitute(statement.value, forms)
            if walk.variables(value) <= inputs and getattr(value, "depth", 0) < _DEEPEST_FORMULA:
                forms[statement.target] = value
    return forms


def definitions(body: Body, local: set[Var]) -> dict[Var, Expr]:
    """The value of each integer or test among the `local` temporaries, where that stays true."""
    changing = walk.assigned(body) - local
    values: dict[Var, Expr] = {}
    for step in walk.of_kind(body, Assign):
        if step.target.dtype.kind in "bi" and changing.isdisjoint({step.target, *walk.reads(step)}):
            value = walk.substitute(step.value, values)
            if getattr(value, "size", 0) < _LARGEST_DEFINITION:
                values[step.target] = value
    return values


def reachable(starts: Iterable[T], successors: Callable[[T], Iterable[T]]) -> set[T]:
    """The nodes of a graph that can be reached from `starts`, which are among them."""
    seen: set[T] = set()
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += successors(node)
    return seen


def count_readers(body: Body) -> Counter[Var]:
    return Counter(var for statement in walk.statements(body) for var in walk.reads(statement))


def users_of(body: Iterable[Statement]) -> defaultdict[Var, list[Var]]:
    """The def-use graph: for each variable, those whose values are computed from it."""
    users: defaultdict[Var, list[Var]] = defaultdict(list)
    for statement in walk.statements(body):
        if isinstance(statement, Assign | Index | Load):
            inputs = statement.index if isinstance(statement, Load) else walk.operands(statement)
            for var in walk.variables(*inputs):
                users[var].append(statement.target)
    return users
