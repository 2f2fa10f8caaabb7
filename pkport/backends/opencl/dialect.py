"""OpenCL C 1.2 as a dialect, and its statements for atomics, faults and printing."""

from __future__ import annotations

import cmath
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from pkport.analysis.effects import arrays
from pkport.analysis.variables import temporaries
from pkport.backends.gpu.dialect import GPU_HEADERS, GpuStatements
from pkport.backends.printer.dialect import C_HEADER, Dialect
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import element_type, scalar_type
from pkport.backends.printer.statements import MISSED_BARRIER, indented
from pkport.dtypes import DType, float32, float64
from pkport.ir import build, walk
from pkport.ir import nodes as ir

OPENCL_DIALECT = Dialect(
    name="opencl",
    templates=Path(__file__).with_name("templates"),
    headers=(C_HEADER, *GPU_HEADERS, "opencl.h"),
    library="",
    infinity="INFINITY",
    nan="pk_nan()",
    wraps=False,
    float_suffix="",
    cast="({T})({0})",
    zeroed=" = {0}",
    has_templates=False,
    name_suffix="_",
)
# The operations that call the driver's math library: these, and any that cost as much as this.
_ROUNDINGS, _LIBRARY_COST = ("rint", "floor", "ceil", "trunc"), 16
_NATIVE_ATOMICS = {
    "add": "add",
    "subtract": "sub",
    "exchange": "xchg",
    "compare_exchange": "cmpxchg",
    "min": "min",
    "max": "max",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}


class OpenCLExpressions(ExpressionPrinter):
    """Notes the parameters that the code reads, so that no unused double is declared."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(OPENCL_DIALECT)
        self._numbers = {value for value in kernel.parameters if isinstance(value, ir.Var)}
        self.read: set[ir.Var] = set()
        self.narrowed: dict[ir.Var, ir.Var] = {}  # the float32 of a float64 parameter
        self.in_frame: dict[object, str] = {}  # the places of what outlives a team's turn

    def _print(self, expr: ir.Expr | ir.Array) -> tuple[str, bool]:
        match expr:
            case ir.Var() | ir.Array() if expr in self.in_frame:
                return self.in_frame[expr], True
            case ir.Call(op, (ir.Var() as var,), dtype) if var in self._numbers:
                if op.name == "convert" and (var.dtype, dtype) == (float64, float32):
                    expr = self.narrowed.setdefault(var, ir.Var(f"{var.name}_f32", float32))
            case ir.Var():
                self.read.add(expr)
        return super()._print(expr)

    def _fill(self, spelling: str, expr: ir.Call, args: Sequence[str], wide: bool) -> str:
        if expr.op.cost >= _LIBRARY_COST or expr.op.name in _ROUNDINGS:
            args = [*map(self._hidden, args, (arg.dtype for arg in expr.args))]
        text = super()._fill(spelling, expr, args, wide)
        if expr.op.name == "convert" and expr.args[0].dtype.kind == "f" and expr.dtype.is_integer:
            return f"{self.dialect.prelude.for_type('pk_truncated', expr.dtype)}({text}, pk_site)"
        return text

    def _hidden(self, text: str, dtype: DType) -> str:
        if not (function := {"f": "pk_hidden", "c": "pk_complex_hidden"}.get(dtype.kind)):
            return text
        return f"{self.dialect.prelude.for_type(function, dtype.part)}({text}, pk_site)"

    def _literal(self, constant: ir.Const) -> str:
        text = super()._literal(constant)
        # These two are floats, and would pick a math function's float overload.
        is_special = constant.dtype is float64 and not cmath.isfinite(constant.value)
        return self.cast(text, float64) if is_special else text


class OpenCLStatements(GpuStatements):
    expr: OpenCLExpressions
    address_space = "__global "
    print_arguments = "pk_state, pk_prints"
    fence = "pk_fence();"
    constant = "const"  # OpenCL C has no static variables in functions

    def __init__(self, expr: OpenCLExpressions, *, is_narrow: bool, synchronises: bool) -> None:
        super().__init__(expr, is_narrow=is_narrow, synchronises=synchronises)
        self.unshared: Collection[ir.Array] = ()  # only one work-item can reach these

    def pointer_type(self, array: ir.Array) -> str:
        return f"{_address_space(array)} {element_type(array.dtype)}*"

    def team_fields(
        self, body: ir.Body, resume: ir.Var, totals: Sequence[ir.Var]
    ) -> dict[str, Any]:
        """A resumable body's text, and the members of the frame in which its variables live."""
        expr, lists = self.expr, arrays(body, ir.Storage.LIST)
        self._line, self._local = None, temporaries(body, (resume, *totals))
        targets = dict.fromkeys((resume, *map(walk.target, walk.statements(body))))
        elsewhere = {*self._local, *totals}
        scalars = [var for var in targets if var and var not in elsewhere]
        fields: dict[str, Any] = {
            "team_variables": [f"{scalar_type(var.dtype)} {expr(var)};" for var in scalars],
            "team_lists": [*map(self._list_declaration, lists)],
        }
        places: dict[object, str] = {var: f"pk_own->of_team.{expr(var)}" for var in scalars}
        places |= {array: f"pk_own->{expr(array)}" for array in lists}
        expr.in_frame = places | {var: f"pk_own->total.v{k}" for k, var in enumerate(totals)}
        self.leave = "{ pk_own->stopped = true; goto pk_left; }"
        text = "\n".join(self._body(body))
        cleared = [f"{expr(var)} = ({scalar_type(var.dtype)}){{0}};" for var in scalars]
        fields |= {"body": text, "resume": expr(resume), "clear": "\n".join(cleared)}
        expr.in_frame = {}
        return fields

    def report_missed(self, barriers: list[ir.Barrier]) -> int:
        """Adds a report for each barrier, and returns the first one's number."""
        first = len(self.reports)
        for barrier in barriers:
            self._add_report(barrier, MISSED_BARRIER, ())
        return first

    def _must_stop(self) -> str:
        return "pk_must_stop(pk_state, pk_cancel, pk_site)"

    def _real_atomic(
        self, atomic: ir.Atomic, place: str, operands: tuple[ir.Expr, ...]
    ) -> Iterator[str]:
        dtype, is_shared = atomic.array.dtype.part, atomic.array not in self.unshared
        is_shared &= atomic.array.storage is not ir.Storage.LIST
        is_native = atomic.op.name in _NATIVE_ATOMICS and not (
            atomic.is_reversed and atomic.op.name == "subtract"
        )
        is_word = dtype is operands[0].dtype and dtype.is_integer and dtype.itemsize >= 4
        if is_shared and is_native and is_word:
            yield from super()._real_atomic(atomic, place, operands)
            return
        old = ir.Var("held", dtype)
        held, changed = self.expr(old), self.expr(build.atomic_result(atomic, old, operands))
        if is_shared:
            yield f"{scalar_type(dtype)} {held};"
            loop = _swap_loop(_address_space(atomic.array), dtype, place, held, changed)
            yield from ("{", *indented(loop), "}")
        else:
            yield from (f"const {scalar_type(dtype)} {held} = {place};", f"{place} = {changed};")
        if atomic.target:
            yield self._set(atomic.target, held)

    def _update(self, atomic: ir.Atomic, place: str, operands: tuple[ir.Expr, ...]) -> str:
        prefix = "atom" if atomic.array.dtype.itemsize == 8 else "atomic"
        arguments = ", ".join((f"&{place}", *map(self.expr, operands)))
        return f"{prefix}_{_NATIVE_ATOMICS[atomic.op.name]}({arguments})"


def _address_space(array: ir.Array) -> str:
    if array.storage is ir.Storage.LIST:
        return "__private"
    return "__local" if array.storage is ir.Storage.SCRATCH and not array.level else "__global"


def _swap_loop(space: str, dtype: DType, place: str, held: str, changed: str) -> Iterator[str]:
    """Sets `place` to `changed`. A narrow element is swapped as part of the word around it."""
    word, swap = ("u64", "atom_cmpxchg") if dtype.itemsize == 8 else ("u32", "atomic_cmpxchg")
    pointer, kind = f"volatile {space} {word}*", scalar_type(dtype)
    if dtype.itemsize >= 4:
        yield f"{pointer} const pk_word = ({pointer})&{place};"
        unpacked, packed = f"(({kind})pk_seen)", f"({word})({changed})"
        if dtype.kind == "f":
            as_bits = "as_ulong" if word == "u64" else "as_uint"
            unpacked, packed = f"as_{kind}(pk_seen)", f"{as_bits}({changed})"
    else:
        mask, element = (1 << 8 * dtype.itemsize) - 1, element_type(dtype)
        yield f"const int pk_byte = (size_t)&{place} & 3, pk_shift = 8 * pk_byte;"
        yield f"{pointer} const pk_word = ({pointer})(({space} char*)&{place} - pk_byte);"
        unpacked = f"({element})(pk_seen >> pk_shift)"
        packed = f"(pk_seen & ~({mask}U << pk_shift)) | ((u32)({changed}) & {mask}) << pk_shift"
    yield f"for ({word} pk_found = *pk_word, pk_seen = ~pk_found; pk_found != pk_seen;) {{"
    yield "  pk_seen = pk_found;"
    yield f"  {held} = {unpacked};"
    yield f"  pk_found = {swap}(pk_word, pk_seen, {packed});"
    yield "}"
