"""Makes the functions that Debug runs out of those that the user wrote."""

from __future__ import annotations

from collections.abc import Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

from pkport.debug import objects, rewriter
from pkport.debug.kernel_rewriter import DEFINITION, KernelFunction, KernelRewriter, LaunchRole
from pkport.ir.depth import deep_trees
from pkport.translator.binding import classes
from pkport.translator.source import loading, local_names
from pkport.translator.source.decorators import options_of


class RewrittenFunctions:
    """One launch's functions. Each is rewritten once for each role that it plays."""

    def __init__(self, hooks: object, atomic: frozenset[str]) -> None:
        self._hooks, self.atomic = hooks, atomic
        self.constants: list[Any] = []
        self._definitions: dict[tuple[FunctionType, int], KernelFunction] = {}
        self._codes: dict[tuple[KernelFunction, LaunchRole | None], CodeType] = {}

    def define(
        self,
        function: FunctionType,
        receiver: Any,
        source: loading.FunctionSource | None = None,
        bindings: Mapping[str, Any] | None = None,
    ) -> KernelFunction:
        is_method = objects.is_functor(receiver) and local_names.enclosing_class(function.__code__)
        members = classes.members_of(type(receiver)) if is_method else {}
        return KernelFunction(
            function,
            source or loading.find(function),
            function.__annotations__,
            {name: members[name] for name in members if classes.is_member(receiver, name)},
            functor=receiver,
            atomic=self.atomic,
            bindings=bindings or {},
        )

    def definition(self, callee: Any) -> KernelFunction | None:
        """None unless `callee` is a function or a method that a kernel can call."""
        function, receiver = getattr(callee, "__func__", callee), getattr(callee, "__self__", None)
        if isinstance(inner := getattr(function, DEFINITION, None), KernelFunction):
            return inner
        if not options_of(function):
            return None
        key = function, id(receiver) if objects.is_functor(receiver) else 0
        if key not in self._definitions:
            self._definitions[key] = self.define(function, receiver)
        return self._definitions[key]

    def helper(self, callee: Any) -> Any:
        """What to call in place of `callee`. An inner function is rewritten already."""
        definition = self.definition(callee)
        if not definition or definition.enclosing:
            return callee
        return self.rewrite(callee, definition, None)

    def rewrite(self, callee: Any, definition: KernelFunction, role: LaunchRole | None) -> Any:
        if isinstance(callee, MethodType):
            return MethodType(self.rewrite(callee.__func__, definition, role), callee.__self__)
        if (definition, role) not in self._codes:
            with deep_trees():
                code = KernelRewriter(definition, self.constants, role).compile(callee.__code__)
            self._codes[definition, role] = code
        return rewriter.with_code(callee, self._codes[definition, role], self._hooks)
