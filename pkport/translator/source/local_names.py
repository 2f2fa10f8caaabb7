"""Which names a function's syntax makes its own."""

from __future__ import annotations

import ast
import functools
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


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    return [
        each.name if isinstance(each, ast.FunctionDef) else each.id
        for each in nodes
        if isinstance(each, ast.FunctionDef)
        or (isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
    ]


def assigned_in(*nodes: ast.AST) -> list[str]:
    """At any depth."""
    return assigned_names(each for node in nodes for each in ast.walk(node))


@functools.lru_cache(maxsize=256)
def locals_of(node: ast.FunctionDef) -> frozenset[str]:
    outer = {
        name for each in own_nodes(node) if isinstance(each, ast.Nonlocal) for name in each.names
    }
    own = set(assigned_names(own_nodes(node))) - outer
    return frozenset({each.arg for each in parameters(node)} | own)


@functools.lru_cache(maxsize=256)
def only_updated(node: ast.FunctionDef) -> frozenset[str]:
    """Names that it assigns only after reading them: Python would always find them unassigned."""
    updated: set[str] = set()
    fresh = {each.arg for each in parameters(node)}

    def visit(statements: Iterable[ast.stmt], earlier: set[str]) -> None:
        for statement in statements:
            if isinstance(statement, ast.FunctionDef):
                fresh.add(statement.name)
                continue
            head = [each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.expr)]
            read = earlier | _read(head, ast.Lambda)
            for name in assigned_in(*head):
                is_read = name in read or isinstance(statement, ast.AugAssign)
                is_read &= not isinstance(statement, ast.For)
                (updated if is_read else fresh).add(name)
                if is_read:
                    earlier = earlier | {name}
            for body in "body", "orelse":
                visit(getattr(statement, body, ()), read)
            earlier = earlier | _read(head, ast.Lambda, ast.BoolOp, ast.IfExp)

    visit(node.body, set())
    return frozenset(updated - fresh)


def _read(nodes: Iterable[ast.AST], *skipped: type) -> set[str]:
    found, pending = set(), list(nodes)
    while pending:
        if isinstance(each := pending.pop(), ast.Name) and isinstance(each.ctx, ast.Load):
            found.add(each.id)
        elif not isinstance(each, skipped):
            pending += ast.iter_child_nodes(each)
    return found


def enclosing_class(code: CodeType) -> str | None:
    pairs = itertools.pairwise(code.co_qualname.split("."))
    classes = [
        name for name, inner in pairs if "<locals>" not in (name, inner) and name.isidentifier()
    ]
    return classes[-1] if classes else None


def mangle(code: CodeType, name: str) -> str:
    """The name as Python stores it: inside a class, `__x` stands for `_Class__x`."""
    cls = enclosing_class(code)
    is_private = name.startswith("__") and not name.endswith("__")
    return f"_{cls.lstrip('_')}{name}" if cls and is_private else name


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
