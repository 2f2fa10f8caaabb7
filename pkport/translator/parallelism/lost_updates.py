"""Refuses a parameter that is updated like an accumulator, but is only an item's private copy."""

from __future__ import annotations

import ast
import functools
from typing import Any

from pkport.dtypes import bool_
from pkport.ir.nodes import Var
from pkport.ir.primitives import PRIMITIVES
from pkport.translator.binding import type_hints
from pkport.translator.frame import Frame
from pkport.translator.language.conversions import dtype_of
from pkport.translator.parallelism import updates
from pkport.translator.source import local_names
from pkport.translator.values import ArrayRef, Number, Scalar, Value, is_number

_PURE = {"abs", "bool", "float", "int", *PRIMITIVES}
_REDUCE = "Launch with parallel_reduce, with no argument for it, and use the launch's result."
_SCAN = "Launch with parallel_scan, with no argument for it or for the final-pass flag."


def _only_sets(statement: ast.AST, names: frozenset[str]) -> bool:
    match statement:
        case ast.Assign(targets):
            parts = (part for target in targets for part in getattr(target, "elts", [target]))
            return all(getattr(part, "id", None) in names for part in parts)
        case ast.AugAssign(ast.Name(name)):
            return name in names
        case ast.If(_, body, orelse):
            return all(_only_sets(inner, names) for inner in (*body, *orelse))
    return False


def _may_have_effect(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name not in _PURE
    return False


@functools.lru_cache(maxsize=256)
def _unused_updates(function: ast.FunctionDef) -> dict[str, ast.Name]:
    """The parameters that are assigned, and read only to assign such parameters."""
    mentions = [child for child in ast.walk(function) if isinstance(child, ast.Name)]
    stores = {name.id: name for name in reversed(mentions) if isinstance(name.ctx, ast.Store)}
    loads = {name for name in mentions if isinstance(name.ctx, ast.Load)}
    unused = frozenset(arg.arg for arg in local_names.parameters(function) if arg.arg in stores)
    while unused:
        only_sets = functools.partial(_only_sets, names=unused)
        setters = filter(only_sets, local_names.walk(function.body, only_sets))
        idle = set(local_names.walk(setters, _may_have_effect))
        used = unused & {name.id for name in loads - idle}
        if not used:
            break
        unused -= used
    return {name: stores[name] for name in unused}


def _is_accumulator(frame: Frame, value: Value) -> bool:
    """Whether `value` is the copy that reading an accumulator gives."""
    var = value.expr if isinstance(value, Number) else None
    return isinstance(var, Var) and frame.accumulation(var.name) is not None


def _is_augmented(function: ast.FunctionDef, name: str) -> bool:
    updates = (node for node in ast.walk(function) if isinstance(node, ast.AugAssign))
    return name in local_names.assigned_names(update.target for update in updates)


def require_used(frame: Frame, name: str, value: Value) -> None:
    """Refuse a lost assignment to the parameter `name`. A struct or a list may change in place."""
    store = _unused_updates(frame.source.node).get(name)
    if not store or not (is_number(value) or isinstance(value, ArrayRef)):
        return
    if frame.caller and not _is_accumulator(frame.caller, value):
        return
    if isinstance(value, ArrayRef) and value.rank and _is_augmented(frame.source.node, name):
        return  # `view += x` is refused later, with a better message
    remedy = "Return the term, and update the accumulator with it." if frame.caller else _REDUCE
    if isinstance(value, ArrayRef):
        remedy = f"To store into the View, index it, as in {name}[i] = x. {remedy}"
    with frame.at(store):
        frame.out.wrong_type(
            f"this assignment to the parameter '{name}' is lost: nothing reads it", remedy
        )


def require_no_accumulator(
    frame: Frame, arguments: dict[str, Value], annotations: dict[str, Any]
) -> None:
    """Refuse a parallel_for whose first argument after the indexes is used as an accumulator."""
    names, function = list(arguments), frame.source.node
    if not names or not is_number(arguments[names[0]]):
        return
    flag = arguments[names[1]] if names[1:] else None
    has_flag = isinstance(flag, Scalar) and is_number(flag) and dtype_of(flag) is bool_
    is_scan = has_flag and any(word in names[1].lower() for word in ("final", "last"))
    if function.name == "<lambda>":
        (statement,) = function.body
        is_total = isinstance(statement, ast.Expr) and updates.is_update(
            statement.value, names[0], frame.outer_object
        )
    else:
        is_marked = isinstance(annotations.get(names[0]), type_hints.AccAnnotation)
        is_total = (is_marked or is_scan) and names[0] in local_names.assigned_in(function)
    if is_total:
        frame.out.wrong_type(
            f"'{names[0]}' is an accumulator, and a parallel_for would lose its updates",
            _SCAN if is_scan else _REDUCE,
        )
