"""Where CUDA C++ differs from the host's: overflow, math, atomics, and reaching Python."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pkport.codegen.expressions import ExpressionPrinter
from pkport.codegen.names import element_type, literal, scalar_type
from pkport.codegen.statements import StatementPrinter
from pkport.dtypes import float32
from pkport.errors import TranslationError
from pkport.ir import layout
from pkport.ir.messages import Message
from pkport.ir.nodes import Atomic, Call, Const, Expr, Load, Poll, Statement, Store, Var
from pkport.transforms.schedule import Target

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
        super().__init__(Target(0, lambda *_: None))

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

    def _statement(self, statement: Statement) -> Iterator[str]:
        if isinstance(statement, Poll):
            yield f"if (PK_UNLIKELY((pk_budget -= {self.expr(statement.work)}) < 0)) {{"
            yield "  if (pk_must_stop(pk_state, pk_site)) return 1;"
            yield "  pk_budget = PK_STRIP;"
            yield "}"
        elif isinstance(statement, Atomic) and self.synchronises:
            yield from ("__threadfence();", *super()._statement(statement), "__threadfence();")
        else:
            yield from super()._statement(statement)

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

    def _offset(self, access: Load | Store | Atomic) -> str:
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
        is_native_sum = dtype.kind == "f" and name in ("add", "subtract")
        if is_native_sum or (dtype.is_integer and dtype.itemsize >= 4 and name in _NATIVE_ATOMICS):
            return f"pk_atomic_{name}(&{place}, {', '.join(map(self.expr, operands))})"
        old = Var("held", dtype)
        head = f"[&]({scalar_type(dtype)} {self.expr(old)}) -> {element_type(dtype)}"
        changed = self.expr(Call(atomic.op, (old, *operands), dtype))
        return f"pk_atomic(&{place}, {head} {{ return {changed}; }})"
