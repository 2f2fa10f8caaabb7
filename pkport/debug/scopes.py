"""What each name in a function means: a local, an outer function's, a member or a math function."""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from pkport.debug import objects
from pkport.dtypes import DType
from pkport.errors import Position
from pkport.translator.binding import bare_names, type_hints
from pkport.translator.library.math_functions import BARE_NAMES
from pkport.translator.parallelism import updates
from pkport.translator.source import local_names
from pkport.translator.source.loading import FunctionSource


@dataclass(frozen=True)
class Outside:
    """The names around a function that no kernel has defined."""

    function: FunctionType
    functor: Any = None  # if the function is its method
    extra: Mapping[str, Any] = field(default_factory=dict)  # ahead of Python's own
    atomic: frozenset[str] = frozenset()  # what the launch's workunit declares atomic

    def resolve(self, node: ast.expr) -> Any:
        return type_hints.resolve_for(self.function, node)

    def substitute(self, name: str, position: Position, *, is_called: bool) -> Any:
        """What a kernel finds under `name`. Raises LookupError where Python finds the same."""
        code = self.function.__code__
        if name in self.extra:
            return self.extra[name]
        if name in code.co_varnames + code.co_cellvars:
            raise LookupError
        try:
            found = self.resolve(ast.Name(name))
        except LookupError:
            found = bare_names.ABSENT
        if not is_called and bare_names.is_member(self.functor, name):
            member = getattr(self.functor, name)
            bare_names.require_unambiguous(name, found, member, position)
            return objects.member(self.functor, name, self.atomic)
        if bare_names.yields_to_math(found):
            return BARE_NAMES[name]
        raise LookupError


@dataclass(eq=False)
class Definition:
    """A function as its author wrote it."""

    source: FunctionSource
    outside: Outside
    declared: Mapping[str, Any]  # the annotations of its parameters and its result
    enclosing: Scope | None = None
    _updates: dict[str, updates.ReductionUpdates] = field(default_factory=dict)

    @functools.cached_property
    def parameters(self) -> list[str]:
        return [each.arg for each in local_names.parameters(self.source.node)]

    def updates_of(self, name: str) -> updates.ReductionUpdates:
        if name not in self._updates:
            resolve = self.outside.resolve
            self._updates[name] = updates.find(self.source, name, resolve, any_form=False)
        return self._updates[name]


@dataclass(frozen=True)
class Role:
    """What a launch makes of a function."""

    totals: tuple[tuple[str, bool], ...] = ()  # each accumulator, and whether it is free
    is_scan: bool = False


class Scope:
    """The locals of one function."""

    def __init__(self, definition: Definition, role: Role | None) -> None:
        node, self.enclosing = definition.source.node, definition.enclosing
        self.depth: int = self.enclosing.depth + 1 if self.enclosing else 0
        # As in PyKokkos, an inner function can update an outer name without `nonlocal`.
        self.borrowed = {
            name
            for name in (local_names.only_updated(node) if self.enclosing else ())
            if self.enclosing and self.enclosing.owner(name)
        }
        self.names = local_names.locals_of(node) - self.borrowed
        self.totals = dict(role.totals if role else ())
        self.is_scan = bool(role and role.is_scan)
        self.declared: dict[str, tuple[DType, bool]] = {
            name: (dtype, each is int)
            for name, each in definition.declared.items()
            if (dtype := type_hints.scalar_type(each))
        }

    def owner(self, name: str) -> Scope | None:
        return self if name in self.names else self.enclosing and self.enclosing.owner(name)

    def visible_totals(self) -> dict[str, bool]:
        outer = self.enclosing.visible_totals() if self.enclosing else {}
        return {name: each for name, each in outer.items() if name not in self.names} | self.totals
