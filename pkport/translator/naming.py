"""Which names a function's syntax makes its own."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType


def parameters(node: ast.FunctionDef | ast.Lambda) -> list[ast.arg]:
    args = node.args
    return [
        *args.posonlyargs,
        *args.args,
        *args.kwonlyargs,
        *filter(None, (args.vararg, args.kwarg)),
    ]


def own_nodes(node: ast.FunctionDef) -> Iterator[ast.AST]:
    """All of its body, but for the insides of inner functions."""
    pending: list[ast.AST] = list(node.body)
    while pending:
        yield (each := pending.pop())
        if not isinstance(each, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(each)


def assigned(nodes: Iterable[ast.AST]) -> list[str]:
    return [
        each.name if isinstance(each, ast.FunctionDef) else each.id
        for each in nodes
        if isinstance(each, ast.FunctionDef)
        or (isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
    ]


def locals_of(node: ast.FunctionDef) -> set[str]:
    outer = {
        name for each in own_nodes(node) if isinstance(each, ast.Nonlocal) for name in each.names
    }
    return {each.arg for each in parameters(node)} | set(assigned(own_nodes(node))) - outer


def only_updated(node: ast.FunctionDef) -> set[str]:
    """Names that it assigns, but first reads: Python would always find them unassigned."""
    first_read: dict[str, tuple[int, int]] = {}
    first_set: dict[str, tuple[int, int]] = {each.arg: (0, 0) for each in parameters(node)}
    # A statement sets its targets once it has evaluated the rest.
    ends = {
        target: each
        for each in own_nodes(node)
        if isinstance(each, ast.Assign | ast.AugAssign | ast.AnnAssign)
        for target in (each.targets if isinstance(each, ast.Assign) else [each.target])
    }
    for each in own_nodes(node):
        if isinstance(each, ast.Name):
            statement = ends.get(each)
            if isinstance(each.ctx, ast.Load) or isinstance(statement, ast.AugAssign):
                place = each.lineno, each.col_offset
                first_read[each.id] = min(first_read.get(each.id, place), place)
            if isinstance(each.ctx, ast.Store):
                last = statement or each
                place = last.end_lineno or 0, last.end_col_offset or 0
                first_set[each.id] = min(first_set.get(each.id, place), place)
    return {name for name, place in first_set.items() if first_read.get(name, place) < place}


def enclosing_class(code: CodeType) -> str | None:
    pairs = itertools.pairwise(code.co_qualname.split("."))
    classes = [
        name for name, inner in pairs if "<locals>" not in (name, inner) and name.isidentifier()
    ]
    return classes[-1] if classes else None


def as_definition(node: ast.Lambda, statement: ast.stmt | None = None) -> ast.FunctionDef:
    """The `def` that does what a lambda does or, given one, runs `statement`."""
    body = ast.copy_location(statement or ast.Return(node.body), node.body)
    definition = ast.parse("def f(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.name, definition.args, definition.body = "<lambda>", node.args, [body]
    return ast.fix_missing_locations(ast.copy_location(definition, node))


def with_result_in(node: ast.FunctionDef, target: ast.expr | None) -> ast.FunctionDef:
    """A lambda's definition, changed to assign its value to `target`, or to drop it."""
    (returned,) = node.body
    assert isinstance(returned, ast.Return) and returned.value
    statement = ast.Assign([target], returned.value) if target else ast.Expr(returned.value)
    return as_definition(ast.copy_location(ast.Lambda(node.args, returned.value), node), statement)


def target_for(accumulators: list[str]) -> ast.expr | None:
    """Where a reduction's lambda puts its value."""
    names: list[ast.expr] = [ast.Name(name, ast.Store()) for name in accumulators]
    return ast.Tuple(names, ast.Store()) if len(names) > 1 else names[0] if names else None


def element_of(view: str, indexes: list[str]) -> ast.expr:
    key = ast.Tuple([ast.Name(index, ast.Load()) for index in indexes], ast.Load())
    return ast.Subscript(ast.Name(view, ast.Load()), key, ast.Store())
