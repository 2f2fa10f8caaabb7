"""Prints the statements of one item, or of one vector of items."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from pkport.analysis.effects import arrays
from pkport.analysis.updates import FAMILIES, IDEMPOTENT
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.vectorize.vectorize_items import as_column
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import element_type, quoted, scalar_type
from pkport.dtypes import DType, bool_, uint8
from pkport.errors import Position
from pkport.ir import build, layout, walk
from pkport.ir.messages import Message, fault
from pkport.ir.nodes import (
    Accumulator,
    Address,
    Assign,
    Assume,
    Atomic,
    Block,
    Body,
    Call,
    Check,
    Const,
    Exit,
    Expr,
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
    Storage,
    Store,
    Var,
)
from pkport.transforms.inner_loops import add_polls
from pkport.transforms.simplify import simplify

MISSED_BARRIER = fault(
    RuntimeError, "only some of the team's threads reached this barrier, or this nested reduction"
)
_NATIVE_ATOMICS = {"add": "add", "subtract": "sub"} | {
    f"bitwise_{op}": op for op in ("and", "or", "xor")
}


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


def _stored(dtype: DType) -> DType:
    return uint8 if dtype is bool_ else dtype


class StatementPrinter:
    def __init__(self, expr: ExpressionPrinter, first_report: int, *, synchronises: bool) -> None:
        self.expr = expr
        self.synchronises = synchronises
        self.reports: list[Report] = []
        self._first_report = first_report
        self._local: set[Var] = set()
        self._labels: dict[Label, str] = {}
        self._line: tuple[str, int] | None = None

    def text(self, body: Body, *, outer: Collection[Var] = (), width: int = 1) -> str:
        """`outer` are the variables that the surrounding code declares."""
        self.expr.width, self._line = width, None
        return "\n".join([*self.declarations(body, outer, temporaries(body)), *self._body(body)])

    def shared_text(self, body: Body, width: int) -> str:
        """The code that comes after it can read all its variables."""
        self.expr.width, self._line = width, None
        return "\n".join([*self.declarations(body, (), set()), *self._body(body)])

    def declarations(self, body: Body, outer: Collection[Var], local: set[Var]) -> list[str]:
        """For all but the `local` variables, which are declared where they are set."""
        self._local = local.difference(outer)
        in_lanes = {
            var
            for each in walk.statements(body)
            if isinstance(each, Lanes)
            for var in walk.assigned(each.body)
            if var.wide
        }
        lists = (
            f"{element_type(each.dtype)} {self.expr.name(each)}[{each.size}];"
            for each in arrays(body, Storage.LIST)
        )
        return [*lists, *self._declared(body, {*outer, *in_lanes})]

    def _declared(self, body: Body, skipped: Collection[Var]) -> Iterator[str]:
        for var in dict.fromkeys(
            var for each in walk.statements(body) if (var := walk.target(each))
        ):
            if var not in self._local and var not in skipped:
                yield f"{self.expr.type(var.dtype, var.wide)} {self.expr(var)}{{}};"

    def join_text(self, total: Accumulator) -> str:
        """It may stand in the middle of another body."""
        local, width = self._local, self.expr.width
        text = self.text(
            add_polls(simplify(total.join, total.variables)),
            outer=(*total.variables, *total.others),
        )
        self._local, self.expr.width = local, width
        return text

    def _body(self, body: Body) -> Iterator[str]:
        for statement in body:
            where = statement.position
            if where and (where.file, where.line) != self._line:
                self._line = where.file, where.line
                yield f"#line {where.line} {quoted(where.file)}"
            yield from self._statement(statement)

    def _braces(self, head: str, body: Body) -> Iterator[str]:
        yield f"{head} {{".lstrip()
        yield from (f"  {line}" for line in self._body(body))
        yield "}"

    def _set(self, var: Var, value: str, qualifier: str = "const ") -> str:
        declaration = (
            f"{qualifier}{self.expr.type(var.dtype, var.wide)} " if var in self._local else ""
        )
        return f"{declaration}{self.expr(var)} = {value};"

    def _statement(self, statement: Statement) -> Iterator[str]:
        expr = self.expr
        match statement:
            case Assign(target, value):
                yield self._set(target, expr(value))
            case Index():
                yield from self._index(statement)
            case Load(target):
                yield self._set(target, self._load(statement))
            case Store():
                yield self._store(statement)
            case Address(target, array):
                yield self._set(target, f"(i64)({expr.name(array)} + ({self._offset(statement)}))")
            case Observe(target, array, _, item, site):
                place = f"{expr.name(array)} + ({self._offset(statement)})"
                yield self._set(target, f"pk_observe(pk_caller, {place}, {expr(item)}, {site})")
            case Prefetch(array, index) if any(k.wide for k in index):
                lanes = f"for (int pk_each = 0; pk_each < {expr.width}; ++pk_each)"
                yield f"{{ const auto pk_at = {self._offset(statement)};"
                yield f"  {lanes} __builtin_prefetch({expr.name(array)} + pk_at[pk_each], 1); }}"
            case Prefetch(array, _, ahead, is_far):
                place = f"{expr.name(array)} + ({self._offset(statement)})"
                yield f"__builtin_prefetch((const char*)({place}) + {ahead}{', 0, 2' * is_far});"
            case Atomic(is_own=Var() as is_own):
                yield from self._binned(statement, is_own)
            case Atomic():
                yield from self._atomic(statement)
            case Check(condition, message, values):
                report = self._report(statement, message, values)
                yield f"if (PK_UNLIKELY({expr(build.invert(condition))})) {report}"
            case Assume(items):
                yield f"if (PK_UNLIKELY({expr.operand(items)} < {expr.width})) goto pk_edge;"
            case Print(message, values):
                yield self._report(statement, message, values)
            case Poll(work):
                yield f"if (PK_UNLIKELY((pk_budget -= {expr(work)}) < 0)) {{"
                yield "  if (pk_poll(pk_caller)) return 1;"
                yield "  pk_budget = PK_STRIP;"
                yield "}"
            case If(condition, body, orelse):
                *lines, closing = self._braces(f"if ({expr(condition)})", body)
                yield from lines
                yield from self._braces("} else", orelse) if orelse else [closing]
            case For(target, start, stop, _, body):
                first, k = self._set(target, expr(start), ""), expr(target)
                if statement.unroll > 1:
                    yield f"#pragma GCC unroll {statement.unroll}"
                advance = self._advance(statement, k)
                yield from self._braces(
                    f"for ({first} {k} < {expr.operand(stop)}; {advance})", body
                )
            case Loop(body):
                yield from self._braces("for (;;)", body)
            case Block(label, body):
                name = self._labels[label] = expr.names.fresh(label.name)
                yield from self._braces("", body)
                yield f"{name}:;"
            case Lanes(body, width):
                expr.width = width
                scalars = {var for var in walk.assigned(body) if not var.wide}
                yield "{"
                yield from (
                    f"  {line}" for line in (*self._declared(body, scalars), *self._body(body))
                )
                yield "}"
            case Exit(label):
                yield f"goto {self._labels[label]};"

    def _advance(self, loop: For, counter: str) -> str:
        """In a sparse row, whose checks keep it scalar, g++ would step a pointer for each array."""
        is_row = loop.is_brief and loop.unroll <= 1 and not isinstance(loop.stop, Const)
        if is_row and any(isinstance(each, Index) for each in loop.body):
            return f"{counter} = pk_opaque({counter} + 1)"
        return f"++{counter}"

    def _number(self, where: Statement, message: Message, values: tuple[Expr, ...]) -> int:
        self.reports.append(Report(message, tuple(value.dtype for value in values), where.position))
        return self._first_report + len(self.reports) - 1

    def _report(self, where: Statement, message: Message, values: tuple[Expr, ...]) -> str:
        number = self._number(where, message, values)
        use = "return {};" if message.exception else "if ({}) return 1;"
        if not values:
            return use.format(f"pk_report(pk_caller, {number}, nullptr, 0)")
        fields = " ".join(
            f"alignas(8) {scalar_type(each.dtype)} v{k};" for k, each in enumerate(values)
        )
        given = ", ".join(f"{scalar_type(each.dtype)}({self.expr(each)})" for each in values)
        words = sum(layout.words(value.dtype.itemsize) for value in values)
        call = use.format(f"pk_report(pk_caller, {number}, &pk_values, {words})")
        return f"{{ const struct {{ {fields} }} pk_values{{{given}}}; {call} }}"

    def _index(self, statement: Index) -> Iterator[str]:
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

    def _offset(self, access: Load | Store | Atomic | Prefetch | Address | Observe) -> str:
        array = access.array
        terms = [
            self.expr.operand(index)
            + ("" if axis == array.unit_axis else f" * {self.expr.stride(array, axis)}")
            for axis, index in enumerate(access.index)
        ]
        return " + ".join(terms) or "0"

    def _element(self, access: Load | Store | Atomic) -> str:
        array = access.array
        if array.storage is Storage.SHADOW:
            return f"(*({element_type(array.dtype)}*){self.expr.operand(access.index[0])})"
        name = self.expr.name(array)
        if array.is_atomic and not isinstance(access, Atomic):
            if array.dtype.kind == "c":
                raise TypeError(f"'{array.name}' has the Atomic trait, and complex numbers cannot")
            name = f"((volatile {element_type(array.dtype)}*){name})"
        return f"{name}[{self._offset(access)}]"

    def _vector_access(self, access: Load | Store, in_a_row: str, apart: str, *extra: str) -> str:
        is_apart = any(index.wide for index in access.index)
        place = (
            [self.expr.name(access.array), self._offset(access)]
            if is_apart
            else [f"&{self._element(access)}"]
        )
        name = (apart if is_apart else in_a_row) + ("_where" if access.mask else "")
        vector = self.expr.type(_stored(access.array.dtype), True)
        mask = [self.expr(access.mask)] if access.mask else []
        return f"{name}<{vector}>({', '.join([*place, *extra, *mask])})"

    def _load(self, load: Load) -> str:
        is_bool = load.array.dtype is bool_
        if not load.target.wide:
            return self._element(load) + " != 0" * is_bool
        if column := as_column(load):
            axis, first = column
            vector = self.expr.type(_stored(load.array.dtype), True)
            place = self.address(dataclasses.replace(load, index=first))
            text = f"pk_load_column<{vector}>({place}, {self.expr.stride(load.array, axis)})"
        else:
            text = self._vector_access(load, "pk_load", "pk_gather")
        return (
            f"({self.expr.converted(text, uint8, self.expr.mask_type())} != 0)" if is_bool else text
        )

    def _store(self, store: Store) -> str:
        value = self.expr(store.value)
        if store.array.dtype is bool_ and store.value.wide:
            value = self.expr.as_bytes(self.expr.operand(store.value))
        if store.streams:
            kind = self.expr.type(_stored(store.array.dtype), store.value.wide)
            return (
                f"pk_stream<{kind}>(&{self._element(store)}, {value}, {self.expr(store.streams)});"
            )
        if not store.value.wide:
            return f"{self._element(store)} = {value};"
        return self._vector_access(store, "pk_store", "pk_scatter", value) + ";"

    def address(self, access: Load | Store) -> str:
        return f"&{self._element(access)}"

    def _binned(self, atomic: Atomic, is_own: Var) -> Iterator[str]:
        """A plain update if the thread has bins of its own. Lanes take turns."""
        expr, dtype = self.expr, atomic.array.dtype
        offset, (given,) = self._offset(atomic), atomic.operands
        one, old = Var("term", given.dtype), Var("held", dtype)
        lane = "[pk_each]" if given.wide else ""
        place = f"{expr.name(atomic.array)}[pk_at{lane * any(k.wide for k in atomic.index)}]"
        turns = f"for (int pk_each = 0; pk_each < {expr.width}; ++pk_each) " if lane else ""
        if atomic.mask:
            turns = f"PK_EACH_BIT(pk_each, pk_bits({expr(atomic.mask)})) "
        if isinstance(given, Call) and given.op.name == "splat":
            given, lane = given.args[0], ""
        start = f"{turns}{{ const {scalar_type(one.dtype)} {expr(one)} = pk_given{lane};"
        changed = expr(build.updated(atomic, old, [one]))
        yield "{"
        yield f"  const auto pk_at = {offset};"
        yield f"  const auto pk_given = {expr(given)};"
        yield f"  if ({expr(is_own)}) {{"
        yield f"    {start} auto& {expr(old)} = {place}; {expr(old)} = {changed}; }}"
        yield "  } else {"
        if turns and not atomic.mask:
            yield "#pragma GCC unroll 1"
        shared = dataclasses.replace(atomic, operands=(one,))
        yield f"    {start} {' '.join(self._atomic_at(shared, place))} }}"
        yield from ("  }", "}")

    def _atomic(self, atomic: Atomic) -> Iterator[str]:
        yield from self._atomic_at(atomic, self._element(atomic))

    def _atomic_at(self, atomic: Atomic, place: str) -> Iterator[str]:
        if atomic.array.dtype.kind == "c":
            for member, part in ("re", build.real), ("im", build.imag):
                yield self._update(atomic, f"{place}.{member}", (part(atomic.operands[0]),)) + ";"
            return
        text = self._update(atomic, place, atomic.operands)
        yield self._set(atomic.target, text) if atomic.target else f"{text};"

    def _update(self, atomic: Atomic, place: str, operands: tuple[Expr, ...]) -> str:
        order = "__ATOMIC_ACQ_REL" if self.synchronises else "__ATOMIC_RELAXED"
        dtype = atomic.array.dtype.part
        if dtype.is_integer and (native := _NATIVE_ATOMICS.get(atomic.op.name)):
            return f"__atomic_fetch_{native}(&{place}, {self.expr(operands[0])}, {order})"
        # Most minima and maxima change nothing, and then need not own the cache line.
        seldom_changes = FAMILIES.get(atomic.op.name) in IDEMPOTENT and not self.synchronises
        function = "pk_atomic_if_changed" if seldom_changes else "pk_atomic"
        return f"{function}<{order}>(&{place}, {self._updater(atomic, operands)})"

    def _updater(self, atomic: Atomic, operands: tuple[Expr, ...]) -> str:
        """A lambda from the old element, or one part of a complex one, to the new."""
        old = Var("held", dtype := atomic.array.dtype.part)
        head = f"[&]({scalar_type(dtype)} {self.expr(old)}) -> {element_type(dtype)}"
        return f"{head} {{ return {self.expr(build.updated(atomic, old, operands))}; }}"
