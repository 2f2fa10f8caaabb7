"""Collects the statements of a kernel, and knows which source position they come from."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from pkport.dtypes import DType
from pkport.errors import KernelTypeError, Position, TranslationError
from pkport.ir import walk
from pkport.ir.build import FALSE, TRUE
from pkport.ir.messages import Message
from pkport.ir.nodes import Assign, Body, Call, Check, Expr, Statement, Var

MOST_STATEMENTS = 50_000


class Unreachable(Exception):
    """The code being translated never gets past this point: it always raises."""


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class _Gap(Statement):
    later: list[Statement]


class Emitter:
    def __init__(self, position: Position, *, checked: bool, contract: bool) -> None:
        self.position = position
        self.checked = checked
        self.contract = contract
        self._statements: list[Statement] = []
        self._count = 0
        # What earlier attempts stored into the list made at each place: a dtype, and if weak.
        self.list_types: dict[Position, tuple[DType, bool]] = {}

    def emit(self, *statements: Statement) -> None:
        self._count += len(statements)
        if self._count > MOST_STATEMENTS:
            self.refuse(
                f"this workunit is over the limit of {MOST_STATEMENTS:,} statements",
                "Each call of a @pk.function is expanded in place: call it from a loop instead.",
            )
        for statement in statements:
            if statement.position is None:
                object.__setattr__(statement, "position", self.position)
        self._statements += statements

    def extend(self, statements: list[Statement]) -> None:
        """Add what `into` collected earlier."""
        self._statements += statements

    @contextmanager
    def into(self, statements: list[Statement] | None = None) -> Iterator[list[Statement]]:
        """Send statements to another list for a while."""
        outer = self._statements
        self._statements = [] if statements is None else statements
        try:
            yield self._statements
        finally:
            self._statements = outer

    @contextmanager
    def at(self, position: Position) -> Iterator[None]:
        outer, self.position = self.position, position
        try:
            yield
        finally:
            self.position = outer

    def gap(self) -> list[Statement]:
        """Leave room here for statements that are not known yet."""
        gap = _Gap([])
        self._statements.append(gap)
        return gap.later

    def variable(self, name: str, value: Expr) -> Var:
        var = Var(name, value.dtype)
        self.emit(Assign(var, value))
        return var

    def share(self, value: Expr) -> Expr:
        """An expression with the same value that costs nothing to repeat."""
        return self.variable("t", value) if isinstance(value, Call) else value

    def check(self, condition: Expr, message: Message, *values: Expr) -> None:
        if condition != TRUE:
            self.emit(Check(condition, message, values))

    def fail(self, message: Message, *values: Expr) -> NoReturn:
        """Raise at run time, if an item gets here."""
        self.check(FALSE, message, *values)
        raise Unreachable

    def refuse(self, problem: str, remedy: str) -> NoReturn:
        raise TranslationError.at(self.position, problem, remedy)

    def wrong_type(self, problem: str, remedy: str) -> NoReturn:
        raise KernelTypeError.at(self.position, problem, remedy)


def close_gaps(statements: list[Statement]) -> Body:
    return walk.rewrite(
        tuple(statements),
        lambda each: close_gaps(each.later) if isinstance(each, _Gap) else (each,),
    )
