"""The IR as text, for people and for tests."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pkport.ir import nodes
from pkport.ir.nodes import Array, Body, Call, Const, Extent, For, If, Label, Statement, Var
from pkport.ir.primitives import COMPARISONS

_INFIX = {
    **COMPARISONS,
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "and", "or": "or"},
}
# The first line of each statement that has just one form. A name in braces is one of its fields.
_HEADS: dict[type[Statement], str] = {
    nodes.Assign: "{target} = {value}",
    nodes.Address: "{target} = address of {array}[{index}]",
    nodes.Observe: "{target} = shadow of {array}[{index}]",
    nodes.Prefetch: "prefetch past {array}[{index}]",
    nodes.Assume: "assume for {items} items",
    nodes.Print: "print({values})",
    nodes.Poll: "poll",
    nodes.Barrier: "barrier",
    nodes.Combine: "combine {total}",
    nodes.If: "if {condition}:",
    nodes.Lanes: "in {width} lanes:",
    nodes.Loop: "loop:",
    nodes.Block: "block {label}:",
    nodes.Exit: "exit {label}",
}


class Printer:
    """Gives each variable a name of its own, the same one each time."""

    def __init__(self) -> None:
        self._names: dict[Var | Array | Label, str] = {}
        self._uses: Counter[str] = Counter()

    def name(self, thing: Var | Array | Label) -> str:
        if thing not in self._names:
            count = self._uses[thing.name]
            self._uses[thing.name] += 1
            self._names[thing] = f"{thing.name}.{count}" if count else thing.name
        return self._names[thing]

    def show(self, part: Any, *, nested: bool = False) -> str:
        """An expression, a tuple of them, or another field of a statement."""
        match part:
            case Var() | Array() | Label():
                return self.name(part)
            case Const(value):
                return repr(value)
            case Extent(array, axis):
                return f"{self.name(array)}.shape[{axis}]"
            case Call(op, args) if op.name in _INFIX:
                text = f" {_INFIX[op.name]} ".join(self.show(arg, nested=True) for arg in args)
                return f"({text})" if nested else text
            case Call(op, args, dtype):
                return f"{dtype.name if op.name == 'convert' else op.name}({self.show(args)})"
            case nodes.Accumulator(items) | tuple(items):
                return ", ".join(map(self.show, items))
        return str(part)

    def lines(self, body: Body, indent: str = "") -> Iterator[str]:
        for statement in body:
            yield indent + self._fill(_head(statement), statement)
            yield from self.lines(getattr(statement, "body", ()), indent + "  ")
            if isinstance(statement, If) and statement.orelse:
                yield indent + "else:"
                yield from self.lines(statement.orelse, indent + "  ")

    def _fill(self, head: str, statement: Statement) -> str:
        return re.sub(r"{(\w+)}", lambda field: self.show(getattr(statement, field[1])), head)


def _head(statement: Statement) -> str:
    element = "{array}[{index}]" + (" where {mask}" if getattr(statement, "mask", None) else "")
    match statement:
        case nodes.Index(message=message):
            return "{target} = " + ("checked" if message else "wrapped") + "({value}, {extent})"
        case nodes.Load():
            return "{target} = " + element
        case nodes.Store():
            return element + " = {value}"
        case nodes.Atomic(target):
            return ("{target} = " if target else "") + "atomic {op}(" + element + ", {operands})"
        case nodes.Check(message=message) if message.exception:
            return "check {condition} else " + message.exception.__name__
        case For(step=step, level=level, unroll=unroll):
            bounds = "{start}, {stop}" + ("" if step == Const(1, step.dtype) else ", {step}")
            note = f"  # over the {level.name.lower()} level" if level else ""
            if unroll > 1:
                note += f"{',' if note else '  #'} unrolled by {unroll}"
            return "for {target} in range(" + bounds + "):" + note
    return _HEADS[type(statement)]


def format_body(body: Body) -> str:
    return "\n".join(Printer().lines(body))
