"""What a Python expression stands for while it is translated."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pkport.dtypes import PYTHON_TYPE, DType
from pkport.ir.messages import Template
from pkport.ir.nodes import Array, Expr


@dataclass(frozen=True, slots=True)
class Literal:
    """A number, a string or None that is known when translating. Integers may have any size."""

    value: Any
    name: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Number:
    """A run-time scalar. A weak one is a Python number, any other a NumPy scalar."""

    expr: Expr
    weak: bool = False

    @property
    def dtype(self) -> DType:
        return self.expr.dtype


@dataclass(frozen=True, slots=True)
class Group:
    """A tuple. It exists only while translating: each item has variables of its own."""

    items: tuple[Value, ...]
    fields: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ArrayRef:
    """An array, or the part of it that the first few indexes select."""

    array: Array
    prefix: tuple[Expr, ...] = ()

    @property
    def rank(self) -> int:
        return self.array.rank - len(self.prefix)


@dataclass(frozen=True, eq=False, slots=True)
class Host:
    """Any other Python object. `slot` says how a launch finds it again; None, that it is fixed."""

    value: Any
    slot: int | None
    name: str


@dataclass(frozen=True, slots=True)
class Method:
    receiver: Value
    name: str


@dataclass(frozen=True, slots=True)
class Text:
    """A string with run-time values in it."""

    template: Template
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True, slots=True)
class Range:
    start: Expr
    stop: Expr
    step: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Series:
    """What `zip`, `enumerate` and `reversed` give. `item` may emit statements."""

    length: Expr
    item: Callable[[Expr], Value]


@dataclass(frozen=True, slots=True)
class Conflict:
    """Stands where values of no common type meet. Only using it is an error."""

    description: str


Value = Literal | Number | Group | ArrayRef | Host | Method | Text | Range | Series | Conflict
Scalar = Literal | Number

NONE = Literal(None)


def is_number(value: Value) -> bool:
    if isinstance(value, Literal):
        return type(value.value) in PYTHON_TYPE.values()
    return isinstance(value, Number) or (isinstance(value, ArrayRef) and value.rank == 0)


def leaves(value: Value) -> Iterator[Number]:
    """The run-time scalars inside a value that a variable can hold."""
    match value:
        case Number():
            yield value
        case Group(items):
            for item in items:
                yield from leaves(item)
        case ArrayRef(_, prefix):
            yield from map(Number, prefix)


def map_leaves(value: Value, change: Callable[[Number], Number]) -> Value:
    match value:
        case Number():
            return change(value)
        case Group(items, fields):
            return Group(tuple(map_leaves(item, change) for item in items), fields)
        case ArrayRef(array, prefix) if prefix:
            return ArrayRef(array, tuple(change(Number(index)).expr for index in prefix))
    return value


def describe(value: Value) -> str:
    """For error messages: "a float32", "'x' (a rank-2 View)"."""
    match value:
        case Literal(constant, name) | Host(constant, _, name):
            kind = "None" if constant is None else _with_article(type(constant).__name__)
            return f"'{name}' ({kind})" if name else kind
        case Number(expr, weak):
            return _with_article(PYTHON_TYPE[expr.dtype].__name__ if weak else expr.dtype.name)
        case Group(items):
            return f"a tuple of {len(items)}"
        case ArrayRef(array, prefix):
            part = "part of " if prefix else ""
            return f"{part}'{array.name}' (a rank-{array.rank} View of {array.dtype})"
        case Conflict(description):
            return description
        case Method(_, name):
            return f"the method '{name}'"
        case Text():
            return "a str"
    return "an iterator"


def _with_article(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeio" else f"a {noun}"
