"""The state of translating one function: a workunit, or a helper at one of its calls."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from pkport.dtypes import DType, int64
from pkport.errors import Position
from pkport.ir.messages import fault
from pkport.ir.nodes import Label
from pkport.translator import hints
from pkport.translator.accumulation import Accumulation
from pkport.translator.conversions import annotated, number
from pkport.translator.emitter import Emitter
from pkport.translator.reads import Reads
from pkport.translator.scopes import Binding, Junction, Scope
from pkport.translator.source import FunctionSource
from pkport.translator.values import (
    Group,
    Host,
    Literal,
    Number,
    Range,
    Series,
    Text,
    Value,
    describe,
    is_number,
    map_leaves,
)

Inliner = Callable[["Frame", Host, Sequence[Value], Mapping[str, Value]], Value]


@dataclass
class Frame:
    out: Emitter
    reads: Reads
    inline: Inliner
    function: Host
    source: FunctionSource
    caller: Frame | None = None
    call_site: Position | None = None
    accumulation: Accumulation | None = None
    scope: Scope = field(default_factory=dict)
    declared: dict[str, tuple[DType, bool]] = field(default_factory=dict)  # dtype, and if weak
    loops: list[tuple[Junction, Junction]] = field(default_factory=list)  # break, continue
    returns: Junction = field(default_factory=lambda: Junction(Label("done")))
    result: Any = None  # the return annotation

    def at(self, node: ast.stmt | ast.expr | ast.arg) -> AbstractContextManager[None]:
        # pkport's own helpers are reported at the user's call.
        if self.function.slot is None:
            return self.out.at(self.out.position)
        return self.out.at(self.source.position(node, self.call_site))

    def is_local(self, name: str) -> bool:
        code = self.function.value.__code__
        return self.mangled(name) in code.co_varnames + code.co_cellvars

    def mangled(self, name: str) -> str:
        """The name as Python stores it: inside a class, `__x` stands for `_Class__x`."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        code = self.function.value.__code__
        known: tuple[str, ...] = code.co_names + code.co_varnames + code.co_freevars
        return next((each for each in known if each.endswith(name)), name)

    def read(self, name: str) -> Value:
        """The value of a local."""
        if self.accumulation and name == self.accumulation.name:
            return self.accumulation.read(self.out)
        binding = self.scope.get(name)
        if binding and not binding.is_set:
            return binding.value
        message = fault(UnboundLocalError, f"local variable '{name}' is read before it is assigned")
        if not (binding and binding.is_set):
            self.out.fail(message)
        self.out.check(binding.is_set, message)
        self.scope[name] = Binding(binding.value, None, binding.stays_wide)
        return binding.value

    def assign(self, name: str, value: Value, *, keeps_type: bool = False) -> None:
        """`keeps_type` says that the user has just chosen the value's type."""
        out = self.out
        if self.accumulation and name == self.accumulation.name:
            self.accumulation.overwrite(out, value)
            return
        if isinstance(value, Range | Series | Text):
            out.refuse(
                f"a workunit cannot keep {describe(value)} in a variable",
                "Write it where it is used.",
            )
        stays_wide = not keeps_type and name in self.scope and self.scope[name].stays_wide
        if name in self.declared:
            dtype, weak = self.declared[name]
            value = Number(annotated(out, value, dtype), weak)
        elif stays_wide and isinstance(value, Number) and is_narrow(value):
            value = Number(annotated(out, value, int64))
        value = map_leaves(
            self.at_run_time(value), lambda leaf: Number(out.variable(name, leaf.expr), leaf.weak)
        )
        if isinstance(value, Number):
            stays_wide = value.dtype.is_integer and (value.weak or stays_wide)
        self.scope[name] = Binding(value, None, stays_wide)

    def at_run_time(self, value: Value) -> Value:
        if isinstance(value, Group):
            return Group(tuple(map(self.at_run_time, value.items)), value.fields)
        return number(self.out, value) if isinstance(value, Literal) and is_number(value) else value

    def outer_object(self, node: ast.expr) -> Any:
        """The Python object that a dotted name refers to. Raises LookupError."""
        found = self.outer_value(node)
        if not isinstance(found, Host):
            raise LookupError
        return self.reads.pin(found)

    def outer_value(self, node: ast.expr) -> Value | None:
        match node:
            case ast.Name(name) if name in self.scope:
                return self.scope[name].value
            case ast.Name(name) if not self.is_local(name):
                return self.reads.name(self.function, name)
            case ast.Attribute(base, name) if isinstance(owner := self.outer_value(base), Host):
                return self.reads.attribute(owner, name)
        return None

    def annotation(self, node: ast.expr) -> Any:
        try:
            return hints.evaluate(node, self.outer_object)
        except LookupError as error:
            raise hints.unknown(self.out.position, error) from None


def is_narrow(value: Number) -> bool:
    return value.dtype.is_integer and value.dtype.itemsize < 8
