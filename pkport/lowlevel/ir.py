"""Kernels written directly in the IR, which are launched as workunits are."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pkport.dtypes import bool_, int64
from pkport.ir import build, walk
from pkport.ir.build import cast, const
from pkport.ir.messages import Slot, fault
from pkport.ir.nodes import (
    Array,
    Assign,
    Check,
    Expr,
    Extent,
    For,
    If,
    Index,
    Kernel,
    Load,
    Pattern,
    RaceChecks,
    Statement,
    Store,
    Var,
)  # fmt: skip
from pkport.ir.primitives import FUNCTIONS, function_signature
from pkport.ir.verify import InvalidKernelError, verify
from pkport.parallel.request import IRWorkunit

__all__ = [
    "Assign", "Extent", "For", "If", "InvalidKernelError", "Load", "Store", "Var", "call", "cast",
    "const", "kernel",
]  # fmt: skip


def call(name: str, *operands: Expr | float) -> Expr:
    """`pk.<name>` of expressions and numbers, with its promotion. An integer over 0 gives 0.

    >>> from pkport.lowlevel import ir
    >>> ir.call("add", ir.Var("x", pk.float32), 1).dtype
    pkport.float32
    """
    if name not in FUNCTIONS:
        raise ValueError(f"{name!r} is no elementwise function, such as 'add', 'exp' or 'where'")
    given: list[Any] = [const(x, bool_) if type(x) is bool else x for x in operands]
    for each in given:
        if not isinstance(each, Expr | int | float | complex):
            raise TypeError(f"{name} takes expressions, not {each!r:.60}; Load an array's element")
    kinds: list[Any] = [x.dtype if isinstance(x, Expr) else type(x) for x in given]
    types, dtype = function_signature(name, *kinds)
    args = (
        cast(x, wanted) if isinstance(x, Expr) else const(wanted(x), wanted)
        for x, wanted in zip(given, types, strict=True)
    )
    return build.apply(FUNCTIONS[name], tuple(args), dtype)


def kernel(function: Callable[..., Iterable[Statement]]) -> IRWorkunit:
    """Work for `parallel_for` whose body is the statements that `function` gives.

    It gets a Var for each index, and then by keyword a Var for each number and an Array for each
    array. It is called again only for other dtypes, ranks or strides.

    >>> from pkport.lowlevel import ir
    >>> @ir.kernel
    ... def squares(i, out):
    ...     yield ir.Store(out, (i,), ir.call("multiply", i, i))
    >>> pk.parallel_for(4, squares, out=(out := np.zeros(4, np.int64)))
    >>> out
    array([0, 1, 4, 9])
    """
    return IRWorkunit(function.__name__, functools.partial(_built, function), RaceChecks.ALL)


def _built(function: Callable[..., Any], empty: Kernel, *parameters: Array | Var) -> Kernel:
    if empty.pattern is not Pattern.FOR or empty.team:
        raise TypeError(f"'{empty.name}' runs only in a parallel_for over a range")
    keywords = {each.name: each for each in parameters}
    try:
        inspect.signature(function).bind(*empty.indexes, **keywords)
    except TypeError as error:
        raise TypeError(f"kernel '{empty.name}': {error}") from None
    body = tuple(function(*empty.indexes, **keywords) or ())
    for each in body:
        if not isinstance(each, Statement):
            raise TypeError(f"kernel '{empty.name}' must give statements, not {each!r:.60}")
    for each in walk.statements(body):
        if not all(isinstance(operand, Expr) for operand in walk.operands(each)):
            raise TypeError(
                f"kernel '{empty.name}': a {type(each).__name__} holds what is no expression; "
                "write a number as const(1, dtype)"
            )
    verify(dataclasses.replace(empty, body=body))
    return dataclasses.replace(empty, body=walk.rewrite(body, _checked))


def _checked(statement: Statement) -> Iterator[Statement]:
    if isinstance(statement, Load | Store):
        array = statement.array
        indexes = tuple(Var(f"{array.name}_index", int64) for _ in statement.index)
        for axis, (index, given) in enumerate(zip(indexes, statement.index, strict=True)):
            text = f" is out of bounds for axis {axis} of '{array.name}' with size "
            message = fault(IndexError, "index ", Slot(), text, Slot())
            yield Index(index, given, Extent(array, axis), message)
        statement = dataclasses.replace(statement, index=indexes)
    elif isinstance(statement, For):
        is_moving = build.compare("not_equal", statement.step, const(0))
        yield Check(is_moving, fault(ValueError, "the step of a For must not be zero"))
    yield statement
