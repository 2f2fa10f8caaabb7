"""Makes the functions that Debug runs out of those that the user wrote."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Mapping
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from pkport.debug import objects
from pkport.debug.rewrite import HOOKS, Rewriter
from pkport.debug.scopes import Definition, Outside, Role
from pkport.ir.depth import deep_trees
from pkport.translator.binding import type_hints
from pkport.translator.source import loading, local_names
from pkport.translator.source.decorators import options_of

_INNER = "__pkport_definition__"  # on a function that rewritten code has defined


def mark_inner(definition: Definition, function: FunctionType) -> FunctionType:
    setattr(function, _INNER, definition)
    return function


class Functions:
    """Each function is rewritten once in a launch for each role that it plays."""

    def __init__(self, hooks: object, atomic: frozenset[str]) -> None:
        self._hooks, self.atomic = CellType(hooks), atomic
        self.constants: list[Any] = []
        self._definitions: dict[tuple[FunctionType, int], Definition] = {}
        self._lambdas: dict[tuple[Definition, tuple[str, ...]], Definition] = {}
        self._codes: dict[tuple[Definition, Role | None], CodeType] = {}

    def _constant(self, value: Any) -> ast.expr:
        self.constants.append(value)
        table = ast.Attribute(ast.Name(HOOKS, ast.Load()), "constants", ast.Load())
        return ast.Subscript(table, ast.Constant(len(self.constants) - 1), ast.Load())

    def define(
        self,
        function: FunctionType,
        receiver: Any,
        found: loading.FunctionSource | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> Definition:
        is_own = objects.is_functor(receiver) and local_names.enclosing_class(function.__code__)
        outside = Outside(function, receiver if is_own else None, extra or {}, self.atomic)
        declared = {
            name: type_hints.evaluate_or_none(each, outside.resolve)
            for name, each in function.__annotations__.items()
        }
        return Definition(found or loading.find(function), outside, declared)

    def definition(self, callee: Any) -> Definition | None:
        """None unless it is a function or a method that a kernel can call."""
        function, receiver = getattr(callee, "__func__", callee), getattr(callee, "__self__", None)
        if inner := isinstance(function, FunctionType) and getattr(function, _INNER, None):
            assert isinstance(inner, Definition)
            return inner
        if not options_of(function):
            return None
        key = function, id(receiver) if objects.is_functor(receiver) else 0
        if key not in self._definitions:
            self._definitions[key] = self.define(function, receiver)
        return self._definitions[key]

    def with_result_in(self, definition: Definition, totals: tuple[str, ...]) -> Definition:
        """A lambda, changed to assign its value to the accumulators. A `def` stays as it is."""
        if definition.source.node.name != "<lambda>":
            return definition
        if (definition, totals) not in self._lambdas:
            node = local_names.with_result_in(
                definition.source.node, local_names.target_for(list(totals))
            )
            found = dataclasses.replace(definition.source, node=node)
            self._lambdas[definition, totals] = Definition(
                found, definition.outside, definition.declared, definition.enclosing
            )
        return self._lambdas[definition, totals]

    def helper(self, callee: Any) -> Any:
        """What to call in place of `callee`."""
        definition = self.definition(callee)
        return (
            self.made(callee, definition, None)
            if definition and not definition.enclosing
            else callee
        )

    def made(self, callee: Any, definition: Definition, role: Role | None) -> Any:
        if isinstance(callee, MethodType):
            return MethodType(self.made(callee.__func__, definition, role), callee.__self__)
        old = callee.__code__
        if (definition, role) not in self._codes:
            with deep_trees():
                node = Rewriter(definition, role, self._constant).function()
            extra = () if HOOKS in old.co_freevars else (HOOKS,)
            self._codes[definition, role] = loading.compile_like(node, old, extra)
        code = self._codes[definition, role]
        cells = dict(zip(old.co_freevars, callee.__closure__ or (), strict=True))
        closure = tuple(self._hooks if name == HOOKS else cells[name] for name in code.co_freevars)
        result = FunctionType(code, callee.__globals__, None, callee.__defaults__, closure)
        result.__kwdefaults__ = callee.__kwdefaults__
        return result
