"""Where CUDA C++ differs from the host's: overflow, math, atomics, and reaching Python."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import literal, scalar_type
from pkport.backends.printer.source import braced, struct_of
from pkport.backends.printer.statements import MISSED_BARRIER, StatementPrinter
from pkport.backends.vector_target import VectorTarget
from pkport.dtypes import float32
from pkport.errors import TranslationError
from pkport.ir import build, layout
from pkport.ir.messages import Message
from pkport.ir.nodes import (
    Accumulator,
    Address,
    Array,
    Atomic,
    Barrier,
    Call,
    Combine,
    Const,
    Expr,
    For,
    Lanes,
    Level,
    Load,
    Observe,
    Poll,
    Prefetch,
    Statement,
    Store,
)

_MOST_FAULT_WORDS = 500
_WRAPPING = "add", "subtract", "multiply", "negative", "shift_up"
_NATIVE_ATOMICS = (
    "add",
    "subtract",
    "min",
    "max",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "exchange",
    "compare_exchange",
)
_BUILTINS = {
    r"__builtin_(inf|nan)(f?)\((\"\")?\)": r"pk_\1\2()",
    r"__builtin_c(a?(?:sin|cos|tan)h?|exp|log|sqrt)(\{f\}|f)?\(": r"pk_c\1(",
    r"pk_(?=j[01])": "::",
    r"__builtin_popcountl": "__popcll",
    r"__builtin_##": "::",
    r"__builtin_(?!expect|memcpy)": "::",
}


def in_cuda_words(text: str) -> str:
    """NVRTC has the C math functions themselves, and not g++'s builtins for them."""
    for pattern, replacement in _BUILTINS.items():
        text = re.sub(pattern, replacement, text)
    return text.replace("pk_from_c(", "pk_from_c<{T}>(")


class CudaExpressions(ExpressionPrinter):
    def __init__(self) -> None:
        super().__init__(VectorTarget(0, lambda *_: None))

    def _print(self, expr: Expr) -> tuple[str, bool]:
        return (
            (in_cuda_words(literal(expr)), True)
            if isinstance(expr, Const)
            else super()._print(expr)
        )

    def _spelling(self, expr: Call) -> str:
        name, dtype = expr.op.name, expr.dtype
        # NVRTC has no -fwrapv. Types narrower than int are computed in int, which can overflow too.
        if name in _WRAPPING and (dtype.kind == "i" or (dtype.kind == "u" and dtype.itemsize < 4)):
            return f"pk_{name}({', '.join(f'{{{k}}}' for k in range(len(expr.args)))})"
        spelling = in_cuda_words(super()._spelling(expr))
        if name in ("gamma", "lgamma") and dtype is float32:
            # CUDA's single-precision ones are more than 4 ULP off.
            return f"float({spelling.replace('{f}({0})', '(double({0}))')})"
        return spelling


class CudaStatements(StatementPrinter):
    def __init__(self, expr: CudaExpressions, *, is_narrow: bool, synchronises: bool) -> None:
        super().__init__(expr, 0, synchronises=synchronises)
        self.is_narrow = is_narrow
        self.is_quiet = False
        self.bins: set[Array] = set()  # private copies, which nobody reads before a barrier
        self.start_team((), has_lanes=False, may_diverge=False)

    def start_team(
        self, barriers: Sequence[Statement], *, has_lanes: bool, may_diverge: bool
    ) -> None:
        self._barriers = {each: number for number, each in enumerate(barriers)}
        self._barrier_bits = (len(barriers) - 1).bit_length() if may_diverge else 0
        self._lanes_agree = has_lanes  # outside a vector range, they must all take the same path

    def joiner(self, total: Accumulator, struct: str, name: str) -> Iterator[str]:
        """A fault in a combiner is recorded, and its thread goes on to the next barrier."""
        agree, self._lanes_agree = self._lanes_agree, False
        yield f"const auto {name} = [&]({struct} pk_a, {struct} pk_b) {{"
        for k, (var, other) in enumerate(zip(total.variables, total.others, strict=True)):
            both = f"{self.expr(var)} = pk_a.v{k}, {self.expr(other)} = pk_b.v{k}"
            yield f"  {scalar_type(var.dtype)} {both};"
        yield "  [&]() -> int {"
        yield from (f"    {line}" for line in self.join_text(total).splitlines())
        yield from ("    return 0;", "  }();")
        yield from (f"  return {struct}{braced(total.variables, self.expr)};", "};")
        self._lanes_agree = agree

    def _meeting(self, meeting: Barrier | Combine) -> Iterator[str]:
        if meeting.level is Level.THREAD:
            report = self._report(meeting, MISSED_BARRIER, ()).replace(
                "return 1", "return PK_LEFT_BARRIER"
            )
            yield f"if (!pk_all_come({self._barriers[meeting]}, {self._barrier_bits})) {report}"
        elif isinstance(meeting, Barrier):
            yield "__syncwarp(pk_own_lanes());"
        if isinstance(meeting, Combine):
            total, combine = meeting.total, f"pk_combine_{meeting.level.name.lower()}"
            own, identity = (
                f"pk_part{braced(each, self.expr)}" for each in (total.variables, total.identity)
            )
            lines = (
                struct_of(total, "pk_part"),
                *self.joiner(total, "pk_part", "pk_join_parts"),
                f"const pk_part pk_whole = {combine}({own}, {identity}, pk_join_parts);",
                *(f"{self.expr(var)} = pk_whole.v{k};" for k, var in enumerate(total.variables)),
            )
            yield from ("{", *(f"  {line}" for line in lines), "}")

    def _lanes(self, lanes: Lanes) -> Iterator[str]:
        """A lane that faults takes its thread's other lanes with it, once they have finished."""
        self._lanes_agree = False
        yield from ("if (pk_any_own_lane([&]() -> int {", "  int pk_budget = PK_STRIP;")
        yield from (f"  {line}" for line in self._body(lanes.body))
        yield from ("  return 0;", "}())) return 1;")
        self._lanes_agree = True

    def _statement(self, statement: Statement) -> Iterator[str]:
        if isinstance(statement, Poll):
            yield f"if (PK_UNLIKELY((pk_budget -= {self.expr(statement.work)}) < 0)) {{"
            stops = "pk_must_stop(pk_state, pk_site)"
            yield f"  if ({f'pk_any_own_lane({stops})' if self._lanes_agree else stops}) return 1;"
            yield "  pk_budget = PK_STRIP;"
            yield "}"
        elif isinstance(statement, Barrier | Combine):
            yield from self._meeting(statement)
        elif isinstance(statement, Lanes):
            yield from self._lanes(statement)
        elif isinstance(statement, Atomic) and self.synchronises:
            yield from ("__threadfence();", *super()._statement(statement), "__threadfence();")
        else:
            yield from super()._statement(statement)

    def _advance(self, loop: For, counter: str) -> str:
        return f"++{counter}"

    def _report(self, where: Statement, message: Message, values: tuple[Expr, ...]) -> str:
        if self.is_quiet:
            return "return 1;"
        number, stores, words = self._number(where, message, values), "", 0
        for value in values:
            stores += f" *({scalar_type(value.dtype)}*)(pk_values + {words}) = {self.expr(value)};"
            words += layout.words(value.dtype.itemsize)
        if message.exception and words > _MOST_FAULT_WORDS:
            raise TranslationError(
                f"an exception on a GPU can carry {_MOST_FAULT_WORDS} numbers at most"
            )
        claim = (
            f"pk_{'fault' if message.exception else 'print'}(pk_state, pk_site, {number}, {words})"
        )
        text = f"if (i64* pk_values = {claim}) {{{stores} }}" if stores else f"{claim};"
        return f"{{ {text} return 1; }}" if message.exception else text

    def _offset(self, access: Load | Store | Atomic | Prefetch | Address | Observe) -> str:
        array = access.array
        if not self.is_narrow or all(axis == array.unit_axis for axis in range(array.rank)):
            return super()._offset(access)
        # A 64-bit product takes several instructions.
        terms = [
            f"u32({self.expr(index)})"
            + ("" if axis == array.unit_axis else f" * pk_low({self.expr.stride(array, axis)})")
            for axis, index in enumerate(access.index)
        ]
        return f"i32({' + '.join(terms)})"

    def _update(self, atomic: Atomic, place: str, operands: tuple[Expr, ...]) -> str:
        dtype, name = operands[0].dtype, atomic.op.name
        if dtype is not atomic.array.dtype.part:
            return f"pk_atomic(&{place}, {self._updater(atomic, operands)})"
        is_wide_integer = dtype.is_integer and dtype.itemsize == 8
        if atomic.array in self.bins and is_wide_integer and name in ("add", "subtract"):
            term = operands[0] if name == "add" else build.call("negative", operands[0])
            return f"pk_add_in_halves(&{place}, {self.expr(term)})"
        is_native_sum = dtype.kind == "f" and name in ("add", "subtract")
        if is_native_sum or (dtype.is_integer and dtype.itemsize >= 4 and name in _NATIVE_ATOMICS):
            return f"pk_atomic_{name}(&{place}, {', '.join(map(self.expr, operands))})"
        return f"pk_atomic(&{place}, {self._updater(atomic, operands)})"
