"""The accumulator of a reduction or a scan: its type, and the IR of its updates."""

from __future__ import annotations

from dataclasses import dataclass, field

from pkport import dtypes
from pkport.dtypes import DType, bool_, int64, uint64
from pkport.ir import build
from pkport.ir.nodes import Accumulator, Assign, Call, Const, Expr, Var
from pkport.ir.primitives import PRIMITIVES
from pkport.translator.conversions import annotated, common_type, dtype_of, number, scalar
from pkport.translator.emitter import Emitter
from pkport.translator.updates import Updates
from pkport.translator.values import Number, Scalar, Value, describe

_ARITHMETIC = ("add", "multiply")


def kept_type(op: str, dtype: DType) -> DType:
    """A float32 sum is kept in float64, and rounded once at the end."""
    return dtypes.promote(dtype, dtypes.float64) if op == "add" and dtype.kind in "fc" else dtype


@dataclass
class Accumulation:
    """One attempt at a type. Without an annotation, the next attempt uses `wanted_type`."""

    name: str
    updates: Updates
    dtype: DType
    weak: bool
    is_declared: bool
    may_read: bool
    terms: list[Scalar] = field(default_factory=list)
    var: Var = field(init=False)

    def __post_init__(self) -> None:
        self.var = Var(self.name, kept_type(self.updates.op, self.dtype))

    def read(self, out: Emitter) -> Number:
        self._require_order(out)
        return Number(out.variable(self.name, build.cast(self.var, self.dtype)), self.weak)

    def overwrite(self, out: Emitter, value: Value) -> None:
        self._require_order(out)
        out.emit(Assign(self.var, self.converted(out, value)))

    def combine(self, out: Emitter, value: Value, *, is_subtracted: bool, is_logical: bool) -> None:
        term, op = scalar(out, value), self.updates.op
        if is_logical and dtype_of(term) is not bool_:
            out.wrong_type(
                f"`and` and `or` can reduce bools, not {describe(term)}",
                "Write a comparison, or bool(x).",
            )
        name = "subtract" if is_subtracted else op
        for dtype in self.var.dtype, dtype_of(term):
            if PRIMITIVES[op if dtype is dtype_of(term) else name].spelling(dtype) is None:
                out.wrong_type(f"{name} cannot reduce {dtype}", "Convert the value first.")
        expr = self.converted(out, term)
        is_product = (
            isinstance(expr, Call) and expr.op.name == "multiply" and expr.dtype.kind == "f"
        )
        if out.contract and name == "add" and is_product and isinstance(expr, Call):
            out.emit(Assign(self.var, build.call("fma", *expr.args, self.var)))
        else:
            out.emit(Assign(self.var, build.call(name, self.var, expr)))

    def converted(self, out: Emitter, value: Value) -> Expr:
        """A term or an initial value, in the type that the accumulator is kept in."""
        term = scalar(out, value)
        self.terms.append(term)
        if self.is_declared or common_type([term, Number(self.var)])[0].kind == self.dtype.kind:
            return annotated(out, term, self.var.dtype)
        # Either a mix of signs, or an attempt that will be dropped.
        return build.cast(number(out, term).expr, self.var.dtype)

    def wanted_type(self) -> tuple[DType, bool]:
        if self.is_declared or not self.terms:
            return self.dtype, self.weak
        dtype, weak = common_type(self.terms)
        if dtype.kind in "fc":
            dtype = dtypes.promote(dtype, dtypes.float64)
        elif self.updates.op in _ARITHMETIC and dtype is not uint64:
            dtype = int64
        return dtype, weak

    def describe(self, initial: Expr | None) -> Accumulator:
        op = PRIMITIVES[self.updates.op]
        identity: Const = build.identity(op, self.var.dtype)
        return Accumulator(self.var, op, identity, self.dtype, initial)

    def _require_order(self, out: Emitter) -> None:
        if not self.may_read:
            out.refuse(
                f"a parallel reduction cannot read '{self.name}', which holds only a part of it",
                "Use parallel_scan for a running total, or the Serial space.",
            )
