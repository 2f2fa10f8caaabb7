"""The IR as text, for people and for tests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pkport.ir.nodes import (
    Address,
    Array,
    Assign,
    Assume,
    Atomic,
    Barrier,
    Block,
    Body,
    Call,
    Check,
    Combine,
    Const,
    Exit,
    Expr,
    Extent,
    For,
    If,
    Index,
    Label,
    Lanes,
    Load,
    Loop,
    Observe,
    Poll,
    Prefetch,
    Print,
    Statement,
    Store,
    Var,
)
from pkport.ir.primitives import COMPARISONS

_INFIX = {
    **COMPARISONS,
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "and", "or": "or"},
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

    def expr(self, expr: Expr, *, nested: bool = False) -> str:
        match expr:
            case Var():
                return self.name(expr)
            case Const(value):
                return repr(value)
            case Extent(array, axis):
                return f"{self.name(array)}.shape[{axis}]"
            case Call(op, args) if op.name in _INFIX:
                text = f" {_INFIX[op.name]} ".join(self.expr(arg, nested=True) for arg in args)
                return f"({text})" if nested else text
        name = expr.dtype.name if expr.op.name == "convert" else expr.op.name
        return f"{name}({self._list(expr.args)})"

    def lines(self, body: Body, indent: str = "") -> Iterator[str]:
        for statement in body:
            yield indent + self._head(statement)
            if isinstance(statement, If | For | Loop | Block | Lanes):
                yield from self.lines(statement.body, indent + "  ")
            if isinstance(statement, If) and statement.orelse:
                yield indent + "else:"
                yield from self.lines(statement.orelse, indent + "  ")

    def _list(self, exprs: tuple[Expr, ...]) -> str:
        return ", ".join(map(self.expr, exprs))

    def _element(self, access: Load | Store | Atomic) -> str:
        text = f"{self.name(access.array)}[{self._list(access.index)}]"
        return f"{text} where {self.expr(access.mask)}" if access.mask else text

    def _head(self, statement: Statement) -> str:
        match statement:
            case Assign(target, value):
                return f"{self.name(target)} = {self.expr(value)}"
            case Index(target, value, extent, message):
                kind = "checked" if message else "wrapped"
                return f"{self.name(target)} = {kind}({self._list((value, extent))})"
            case Load(target):
                return f"{self.name(target)} = {self._element(statement)}"
            case Store(value=value):
                return f"{self._element(statement)} = {self.expr(value)}"
            case Atomic(target, op=op, operands=operands):
                text = f"atomic {op.name}({self._element(statement)}, {self._list(operands)})"
                return f"{self.name(target)} = {text}" if target else text
            case Check(condition, message):
                assert message.exception
                return f"check {self.expr(condition)} else {message.exception.__name__}"
            case Assume(items):
                return f"assume for {self.expr(items)} items"
            case Print(values=values):
                return f"print({self._list(values)})"
            case Address(target, array, index):
                return f"{self.name(target)} = address of {self.name(array)}[{self._list(index)}]"
            case Observe(target, array, index):
                return f"{self.name(target)} = shadow of {self.name(array)}[{self._list(index)}]"
            case Prefetch(array, index):
                return f"prefetch past {self.name(array)}[{self._list(index)}]"
            case Poll():
                return "poll"
            case If(condition):
                return f"if {self.expr(condition)}:"
            case For(target, start, stop, step):
                bounds = (start, stop) if step == Const(1, step.dtype) else (start, stop, step)
                level = statement.level
                note = f"  # over the {level.name.lower()} level" if level else ""
                if statement.unroll > 1:
                    note += f"{',' if note else '  #'} unrolled by {statement.unroll}"
                return f"for {self.name(target)} in range({self._list(bounds)}):{note}"
            case Barrier():
                return "barrier"
            case Combine(_, total):
                return f"combine {self._list(total.variables)}"
            case Lanes(_, width):
                return f"in {width} lanes:"
            case Loop():
                return "loop:"
            case Block(label):
                return f"block {self.name(label)}:"
            case Exit(label):
                return f"exit {self.name(label)}"
        raise AssertionError(statement)


def format_body(body: Body) -> str:
    return "\n".join(Printer().lines(body))
