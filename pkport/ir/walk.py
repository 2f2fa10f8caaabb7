"""Traversals that work on any node, so that a transform names only the nodes it cares about."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pkport.ir.nodes import Body, Call, Combine, Expr, Statement, Var

S = TypeVar("S", bound=Statement)


def _fields_of(kind: type[Statement]) -> tuple[tuple[str, ...], ...]:
    """The names of the fields that hold one expression, several, and a body."""
    fields = dataclasses.fields(kind)
    groups = ("Expr", "Expr | None"), ("tuple[Expr, ...]",), ("Body",)
    return tuple(tuple(field.name for field in fields if field.type in group) for group in groups)


class _FieldTable(dict[type[Statement], tuple[tuple[str, ...], ...]]):
    def __missing__(self, kind: type[Statement]) -> tuple[tuple[str, ...], ...]:
        return self.setdefault(kind, _fields_of(kind))


_FIELDS = _FieldTable()


def operands(statement: Statement) -> list[Expr]:
    """The expressions that the statement itself evaluates."""
    single, several, _ = _FIELDS[type(statement)]
    found = [value for name in single if (value := getattr(statement, name)) is not None]
    for name in several:
        found += getattr(statement, name)
    return [*statement.total.variables] if isinstance(statement, Combine) else found


def bodies(statement: Statement) -> list[Body]:
    return [getattr(statement, name) for name in _FIELDS[type(statement)][2]]


def target(statement: Statement) -> Var | None:
    """The variable that the statement sets."""
    return getattr(statement, "target", None)


def statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement at any depth, in program order."""
    pending = list(body)[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(bodies(statement)):
            pending += inner[::-1]


def subexpressions(*roots: Expr) -> Iterator[Expr]:
    pending = list(roots)
    while pending:
        expr = pending.pop()
        yield expr
        if isinstance(expr, Call):
            pending += expr.args


def variables(*roots: Expr) -> set[Var]:
    return {expr for expr in subexpressions(*roots) if isinstance(expr, Var)}


def reads(statement: Statement) -> set[Var]:
    return variables(*operands(statement))


def assigned(body: Body) -> set[Var]:
    return {var for statement in statements(body) if (var := target(statement))}


def map_operands(statement: S, change: Callable[[Expr], Expr]) -> S:
    single, several, _ = _FIELDS[type(statement)]
    changes: dict[str, Any] = {}
    for name in single:
        if (old := getattr(statement, name)) is not None and (new := change(old)) is not old:
            changes[name] = new
    for name in several:
        if getattr(statement, name):
            changes[name] = tuple(map(change, getattr(statement, name)))
    return dataclasses.replace(statement, **changes) if changes else statement


def map_bodies(statement: S, change: Callable[[Body], Body]) -> S:
    changes: dict[str, Any] = {
        name: change(getattr(statement, name)) for name in _FIELDS[type(statement)][2]
    }
    return dataclasses.replace(statement, **changes) if changes else statement


def rewrite(body: Body, change: Callable[[Statement], Iterable[Statement]]) -> Body:
    """Replace each statement, inner ones first, with any number of statements."""
    return tuple(
        new for old in body for new in change(map_bodies(old, lambda inner: rewrite(inner, change)))
    )


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    if isinstance(expr, Var):
        return values.get(expr, expr)
    if isinstance(expr, Call):
        args = tuple(substitute(arg, values) for arg in expr.args)
        if any(new is not old for new, old in zip(args, expr.args, strict=True)):
            return Call(expr.op, args, expr.dtype, expr.wide, expr.depth)
    return expr
