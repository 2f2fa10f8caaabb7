"""Prints the statements of one item, in any dialect."""

from __future__ import annotations

import abc
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pkport.analysis.effects import arrays
from pkport.analysis.variables import temporaries
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import element_type, quoted, scalar_type
from pkport.dtypes import DType, bool_
from pkport.errors import Position
from pkport.ir import build, layout, walk
from pkport.ir import nodes as ir
from pkport.ir.messages import Message, fault
from pkport.transforms.add_polls import add_polls
from pkport.transforms.simplify import simplify

Located = ir.Load | ir.Store | ir.Atomic | ir.Prefetch | ir.Address | ir.Observe
MISSED_BARRIER = fault(
    RuntimeError, "only some of the team's threads reached this barrier, or this nested reduction"
)


@dataclass(frozen=True)
class Report:
    """A place where the kernel prints or faults. Each value takes whole 64-bit words."""

    message: Message
    dtypes: tuple[DType, ...]
    position: Position | None

    def deliver(self, words: bytes) -> None:
        offset, values = 0, []
        for dtype in self.dtypes:
            values.append(np.frombuffer(words, dtype.dtype, 1, offset)[0])
            offset += 8 * layout.words(dtype.itemsize)
        self.message.deliver(values, self.position)


def assigned_in_lanes(body: ir.Body) -> set[ir.Var]:
    return {var for region in walk.of_kind(body, ir.Lanes) for var in walk.assigned(region.body)}


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


class StatementPrinter(abc.ABC):
    """A back end defines the three abstract methods, and extends `_statement` for its own nodes."""

    leave = "return 1;"  # ends an item that must stop
    constant = "static const"  # qualifies a table

    def __init__(self, expr: ExpressionPrinter, first_report: int, *, synchronises: bool) -> None:
        self.expr = expr
        self.synchronises = synchronises
        self.reports: list[Report] = []
        self._first_report = first_report
        self._local: set[ir.Var] = set()
        self._labels: dict[ir.Label, str] = {}
        self._line: tuple[str, int] | None = None

    def text(self, body: ir.Body, *, outer: Collection[ir.Var] = ()) -> str:
        """`outer` are the variables that the surrounding code declares."""
        self._line = None
        return "\n".join([*self.declarations(body, outer, temporaries(body)), *self._body(body)])

    def declarations(
        self, body: ir.Body, outer: Collection[ir.Var], local: set[ir.Var]
    ) -> list[str]:
        """Declares the variables of `body`, but for the `local` ones: `_set` declares those."""
        self._local = local.difference(outer)
        in_lanes = (var for var in assigned_in_lanes(body) if var.wide)
        lists = self._declare_lists(arrays(body, ir.Storage.LIST))
        return [*lists, *self._declare_targets(body, {*outer, *in_lanes})]

    def _declare_lists(self, lists: list[ir.Array]) -> Iterator[str]:
        return map(self._list_declaration, lists)

    def _list_declaration(self, array: ir.Array) -> str:
        declarator = f"{element_type(array.dtype)} {self.expr(array)}[{array.size}]"
        if not array.contents:
            return f"{declarator};"
        return f"{self.constant} {declarator} = {{{', '.join(map(self.expr, array.contents))}}};"

    def _declare_targets(self, body: ir.Body, skipped: Collection[ir.Var]) -> Iterator[str]:
        for var in dict.fromkeys(map(walk.target, walk.statements(body))):
            if var and var not in self._local and var not in skipped:
                yield self.expr.declaration(var)

    def join_text(self, total: ir.Accumulator) -> str:
        """Prints the accumulator's join, which may stand in the middle of another body."""
        local, join = self._local, add_polls(simplify(total.join, total.variables))
        text = self.text(join, outer=(*total.variables, *total.others))
        self._local = local
        return text

    def _body(self, body: ir.Body) -> Iterator[str]:
        for statement in body:
            where = statement.position
            if where and (where.file, where.line) != self._line:
                self._line = where.file, where.line
                yield f"#line {where.line} {quoted(where.file)}"
            yield from self._statement(statement)

    def _braces(self, head: str, body: ir.Body) -> Iterator[str]:
        yield f"{head} {{".lstrip()
        yield from indented(self._body(body))
        yield "}"

    def _set(self, var: ir.Var, value: str, qualifier: str = "const ") -> str:
        declaration = (
            f"{qualifier}{self.expr.type(var.dtype, var.wide)} " if var in self._local else ""
        )
        return f"{declaration}{self.expr(var)} = {value};"

    def _statement(self, statement: ir.Statement) -> Iterator[str]:
        expr = self.expr
        match statement:
            case ir.Assign(target, value):
                yield self._set(target, expr(value))
            case ir.Index():
                yield from self._index(statement)
            case ir.Load(target):
                yield self._set(target, self._load(statement))
            case ir.Store():
                yield self._store(statement)
            case ir.Address(target, array):
                yield self._set(target, f"(i64)({expr(array)} + ({self._offset(statement)}))")
            case ir.Atomic():
                yield from self._atomic_at(statement, self._element(statement))
            case ir.Check(condition, message, values):
                report = self._report(statement, message, values)
                yield f"if (PK_UNLIKELY({expr(build.invert(condition))})) {report}"
            case ir.Print(message, values):
                yield self._report(statement, message, values)
            case ir.Poll(work):
                yield f"if (PK_UNLIKELY((pk_budget -= {expr(work)}) < 0)) {{"
                yield f"  if ({self._must_stop()}) {self.leave}"
                yield "  pk_budget = PK_STRIP;"
                yield "}"
            case ir.If(condition, body, orelse):
                *lines, closing = self._braces(f"if ({expr(condition)})", body)
                yield from lines
                yield from self._braces("} else", orelse) if orelse else [closing]
            case ir.For(target, start, stop, _, body):
                first, k = self._set(target, expr(start), ""), expr(target)
                head = f"for ({first} {k} < {expr.operand(stop)}; {self._advance(statement, k)})"
                yield from self._braces(head, body)
            case ir.Loop(body):
                yield from self._braces("for (;;)", body)
            case ir.Block(label, body):
                name = self._labels[label] = expr.names.fresh(label.name)
                yield from self._braces("", body)
                yield f"{name}:;"
            case ir.Exit(label):
                yield f"goto {self._labels[label]};"

    @abc.abstractmethod
    def _must_stop(self) -> str:
        """The condition that a `Poll` tests."""

    @abc.abstractmethod
    def _report(self, where: ir.Statement, message: Message, values: tuple[ir.Expr, ...]) -> str:
        """A statement that sends a message to Python, and returns if the message is a fault."""

    @abc.abstractmethod
    def _update(self, atomic: ir.Atomic, place: str, operands: tuple[ir.Expr, ...]) -> str:
        """An expression that updates `place` atomically, and gives its old value."""

    def pointer_type(self, array: ir.Array) -> str:
        return f"{element_type(array.dtype)}*"

    def _advance(self, loop: ir.For, counter: str) -> str:
        return f"++{counter}"

    def _load(self, load: ir.Load) -> str:
        return self._element(load) + " != 0" * (load.array.dtype is bool_)

    def _store(self, store: ir.Store) -> str:
        value = self.expr(store.value)
        return f"{self._element(store)} = {value};"

    def _add_report(
        self, where: ir.Statement, message: Message, values: tuple[ir.Expr, ...]
    ) -> int:
        """Returns the number by which the generated code names the report."""
        self.reports.append(Report(message, tuple(value.dtype for value in values), where.position))
        return self._first_report + len(self.reports) - 1

    def _index(self, statement: ir.Index) -> Iterator[str]:
        value, message = statement.value, statement.message
        index, extent = self.expr(statement.target), self.expr(statement.extent)
        yield self._set(statement.target, self.expr(value), "")
        is_signed = statement.wraps and value.dtype.kind == "i"
        if statement.second_try:
            again = self.expr(statement.second_try)
            yield f"if (PK_UNLIKELY((u64){index} >= (u64){extent})) {index} = {again};"
        if message:
            report = self._report(statement, message, statement.shown or (value, statement.extent))
            wraps = f" && (u64)({index} += {extent}) >= (u64){extent}" if is_signed else ""
            yield f"if (PK_UNLIKELY((u64){index} >= (u64){extent}){wraps}) {report}"
        elif is_signed:
            yield f"if (PK_UNLIKELY({index} < 0)) {index} += {extent};"

    def _offset(self, access: Located) -> str:
        array = access.array
        terms = [
            self.expr.operand(index)
            + ("" if axis == array.unit_axis else f" * {self.expr.stride(array, axis)}")
            for axis, index in enumerate(access.index)
        ]
        return " + ".join(terms) or "0"

    def _element(self, access: ir.Load | ir.Store | ir.Atomic) -> str:
        array = access.array
        if array.storage is ir.Storage.SHADOW:
            return f"(*({element_type(array.dtype)}*){self.expr.operand(access.index[0])})"
        name = self.expr(array)
        if array.is_atomic and not isinstance(access, ir.Atomic):
            if array.dtype.kind == "c":
                raise TypeError(f"'{array.name}' has the Atomic trait, and complex numbers cannot")
            name = f"((volatile {self.pointer_type(array)}){name})"
        return f"{name}[{self._offset(access)}]"

    def _atomic_at(self, atomic: ir.Atomic, place: str) -> Iterator[str]:
        if atomic.array.dtype.kind != "c":
            yield from self._real_atomic(atomic, place, atomic.operands)
            return
        for member, part in ("re", build.real), ("im", build.imag):
            yield from self._real_atomic(atomic, f"{place}.{member}", (part(atomic.operands[0]),))

    def _real_atomic(
        self, atomic: ir.Atomic, place: str, operands: tuple[ir.Expr, ...]
    ) -> Iterator[str]:
        text = self._update(atomic, place, operands)
        yield self._set(atomic.target, text) if atomic.target else f"{text};"

    def _updater(self, atomic: ir.Atomic, operands: tuple[ir.Expr, ...]) -> str:
        """For dialects of C++: a lambda from the old element (or complex part) to the new one."""
        old = ir.Var("held", dtype := atomic.array.dtype.part)
        head = f"[&]({scalar_type(dtype)} {self.expr(old)}) -> {element_type(dtype)}"
        return f"{head} {{ return {self.expr(build.atomic_result(atomic, old, operands))}; }}"
