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
from pkport.ir.messages import fault, index_fault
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
from pkport.translator.source import deferred_annotations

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
    values: list[Any] = [const(x, bool_) if type(x) is bool else x for x in operands]
    for x in values:
        if not isinstance(x, Expr | int | float | complex):
            raise TypeError(f"{name} takes expressions, not {x!r:.60}; Load an array's element")
    kinds: list[Any] = [x.dtype if isinstance(x, Expr) else type(x) for x in values]
    types, result = function_signature(name, *kinds)
    args = (
        cast(x, dtype) if isinstance(x, Expr) else const(dtype(x), dtype)
        for x, dtype in zip(values, types, strict=True)
    )
    return build.apply(FUNCTIONS[name], tuple(args), result)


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
    deferred_annotations.evaluate(function)
    return IRWorkunit(function.__name__, functools.partial(_build_kernel, function))


def _build_kernel(function: Callable[..., Any], empty: Kernel, *parameters: Array | Var) -> Kernel:
    if empty.pattern is not Pattern.FOR or empty.team:
        raise TypeError(f"'{empty.name}' runs only in a parallel_for over a range")
    keywords = {parameter.name: parameter for parameter in parameters}
    try:
        inspect.signature(function).bind(*empty.indexes, **keywords)
    except TypeError as error:
        raise TypeError(f"kernel '{empty.name}': {error}") from None
    body = tuple(function(*empty.indexes, **keywords) or ())
    for statement in body:
        if not isinstance(statement, Statement):
            raise TypeError(f"kernel '{empty.name}' must give statements, not {statement!r:.60}")
    for statement in walk.statements(body):
        if not all(isinstance(operand, Expr) for operand in walk.operands(statement)):
            raise TypeError(
                f"kernel '{empty.name}': a {type(statement).__name__} holds what is no expression; "
                "write a number as const(1, dtype)"
            )
    verify(dataclasses.replace(empty, body=body))
    return dataclasses.replace(
        empty, body=walk.rewrite(body, _add_checks), race_checks=RaceChecks.ALL
    )


def _add_checks(statement: Statement) -> Iterator[Statement]:
    if isinstance(statement, Load | Store):
        array = statement.array
        indexes = tuple(Var(f"{array.name}_index", int64) for _ in statement.index)
        for axis, (index, value) in enumerate(zip(indexes, statement.index, strict=True)):
            yield Index(index, value, Extent(array, axis), index_fault(array.name, axis))
        statement = dataclasses.replace(statement, index=indexes)
    elif isinstance(statement, For):
        is_moving = build.compare("not_equal", statement.step, const(0))
        yield Check(is_moving, fault(ValueError, "the step of a For must not be zero"))
    yield statement
