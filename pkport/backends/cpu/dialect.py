"""The CPU's dialect, which is the C++ that g++ and clang share, and its vector expressions."""

from __future__ import annotations

from pathlib import Path

from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.moves.lane_indexes import ComplexParts
from pkport.backends.printer.dialect import CPP_HEADERS, Dialect
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import scalar_type, short_type
from pkport.dtypes import (
    DType,
    as_dtype,
    bool_,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
)
from pkport.ir import build
from pkport.ir.nodes import Array, Call, Expr, Extent, Var
from pkport.ir.primitives.table import call

CPU_DIALECT = Dialect(
    name="cpu",
    templates=Path(__file__).with_name("templates"),
    headers=(
        *CPP_HEADERS,
        "host.h",
        "lanes.h",
        "gathers.h",
        "half.h",
        "exact_math.h",
        "powers.h",
        "tiles.h",
    ),
    library="__builtin_",
    infinity="__builtin_inf{f}()",
    nan='__builtin_nan{f}("")',
    wraps=True,  # under -fwrapv
)

# g++ would do these in two halves.
_WIDENINGS = {
    **dict.fromkeys([(int16, int32), (uint16, int32), (int32, int64)], "pk_widen"),
    (float32, float64): "pk_widen_floats",
}


def _signed(size: int) -> DType:
    return as_dtype(f"i{size}")


class CpuExpressions(ExpressionPrinter):
    """Also prints SIMD vectors, and collects the types and helper functions that they need."""

    def __init__(self, target: VectorTarget) -> None:
        super().__init__(CPU_DIALECT)
        self.target = target
        self.width = 1
        self.lane_bytes = 8  # the most that a lane of a mask needs
        self.types: dict[str, str] = {}
        self.helpers: dict[str, str] = {}

    def type(self, dtype: DType, wide: bool) -> str:
        if not wide:
            return scalar_type(dtype)
        return self._vector(self.mask_type() if dtype is bool_ else dtype, self.width)

    def extent(self, array: Array, axis: int) -> str:
        if isinstance(array, ComplexParts):
            return "2" if axis == array.unit_axis else self.extent(array.whole, axis)
        return super().extent(array, axis)

    def stride(self, array: Array, axis: int) -> str:
        if isinstance(array, ComplexParts):
            whole = array.whole
            return "2" if axis == whole.unit_axis else f"(2 * {self.stride(whole, axis)})"
        return super().stride(array, axis)

    def stored_type(self, dtype: DType, wide: bool = True) -> str:
        """Bools are bytes in memory, and masks in a vector."""
        return self.type(uint8 if dtype is bool_ else dtype, wide)

    def _vector(self, dtype: DType, width: int) -> str:
        name, size = f"{short_type(dtype)}x{width}", dtype.itemsize * width
        self.types[name] = (
            f"typedef {scalar_type(dtype)} {name} __attribute__((vector_size({size})));"
        )
        return name

    def converted(self, vector: str, source: DType, dtype: DType) -> str:
        """Goes in steps: g++ converts lane by lane unless the size at most doubles or halves."""
        while source is not dtype:
            least, most = sorted((source.itemsize, dtype.itemsize))
            if least == 1 < most and (self.width <= 8 or most > 2):  # g++ would go lane by lane
                if source.itemsize == 1 or source is int32:
                    source = int32 if source.itemsize == 1 else dtype
                    vector = f"pk_convert_bytes<{self.type(source, True)}>({vector})"
                else:
                    vector, source = self.converted(vector, source, int32), int32
                continue
            before = source
            if most <= 2 * least and (source.is_integer == dtype.is_integer or least >= 4):
                source = dtype
            else:
                size = least * 2 if source.itemsize < dtype.itemsize else most // 2
                source = _signed(size if source.is_integer else 4)
            if widen := _WIDENINGS.get((before, source)):
                vector = f"{widen}<{self.type(source, True)}>({vector})"
            else:
                vector = f"__builtin_convertvector({vector}, {self.type(source, True)})"
        return vector

    def mask_type(self) -> DType:
        return _signed(min(self.target.vector_bytes // self.width, self.lane_bytes))

    def as_bytes(self, mask: str) -> str:
        return self.converted(f"({mask} & 1)", self.mask_type(), uint8)

    def as_mask(self, comparison: str, compared: DType = int8) -> str:
        lane = _signed(compared.itemsize)
        return self.converted(f"({self.type(lane, True)})({comparison})", lane, self.mask_type())

    def _print(self, expr: Expr | Array) -> tuple[str, bool]:
        if isinstance(expr, ComplexParts):
            return f"(({scalar_type(expr.dtype)}*){self(expr.whole)})", True
        if not isinstance(expr, Call):
            return super()._print(expr)
        name, first, last = expr.op.name, expr.args[0], expr.args[-1]
        if name == "absolute" and first.dtype.kind == "c":  # by the routine that lanes call
            return self._print(build.call("hypot", build.real(first), build.imag(first)))
        truncates = name == "convert" and first.dtype.kind == "f" and expr.dtype.is_integer
        if expr.dtype is int64 and not expr.wide:
            if truncates:
                return f"pk_to_i64({self(first)})", True
            if name == "remainder" and isinstance(last, Var | Extent):
                return f"pk_wrapped({self(first)}, {self(last)})", True
        text, is_tight = super()._print(expr)
        if truncates:
            return f"pk_truncated({text})", True
        compares = expr.dtype is bool_ and first.dtype is not bool_
        if compares and expr.wide and first.dtype.kind in expr.op.vector_kinds:
            return self.as_mask(text, first.dtype), False
        return text, is_tight

    def _spelling(self, expr: Call) -> str:
        op, first, spelling = expr.op, expr.args[0], super()._spelling(expr)
        if op.vector_routine and first.dtype.kind == "f" and (name := self._routine(expr)):
            spelling = call(name, len(expr.args))
            return f"pk_refine_cbrt({spelling}, {{0}})" if op.name == "cbrt" else spelling
        if not expr.wide:
            is_product = op.name == "multiply" and expr.dtype.kind == "f"
            return call("pk_product", 2) if is_product else spelling
        if op.name == "select" and first.wide:
            lane = self.mask_type() if expr.dtype is bool_ else _signed(expr.dtype.itemsize)
            return f"pk_select({self.converted('{0}', self.mask_type(), lane)}, {{1}}, {{2}})"
        if op.name == "shuffle":
            return spelling.replace("{lanes}", ", ".join(map(self, expr.args[2:])))
        if op.name == "convert":
            return self.converted("{0}", first.dtype, expr.dtype)
        if op.name == "invert":
            return "~{0}"
        if op.name == "whole_power":
            is_shared = isinstance(exponent := expr.args[1], Call) and exponent.op.name == "splat"
            return spelling.replace("{1}", "{1}[0]") if is_shared else call("pk_whole_powers", 2)
        if first.dtype.kind in op.vector_kinds:
            return spelling
        return call(self._lane_by_lane(expr, spelling), len(expr.args))

    def _routine(self, expr: Call) -> str | None:
        """Defines a function that passes scalars or vectors to the C library's vector routine."""
        dtype, arity = expr.dtype, len(expr.args)
        symbol = self.target.vector_routine(expr.op.vector_routine or "", arity, dtype.itemsize)
        if symbol is None:
            return None
        name = f"pk_{expr.op.name}_{short_type(dtype)}"
        full = self._vector(dtype, self.target.vector_bytes // dtype.itemsize)
        letters = "xy"[:arity]
        padded = ", ".join(f"pk_padded<{full}>({x})" for x in letters)
        self.helpers[name] = (
            f'extern "C" __attribute__((const)) {full} {symbol}({", ".join([full] * arity)});\n'
            f"template <class T> PK_INLINE T {name}({', '.join(f'T {x}' for x in letters)}) {{\n"
            f"  return pk_unpadded<T>({symbol}({padded}));\n"
            "}"
        )
        return name

    def _lane_by_lane(self, expr: Call, spelling: str) -> str:
        """Defines a function of vectors that applies a scalar spelling to each lane."""
        result = self.type(expr.dtype, True)
        types = [self.type(arg.dtype, True) for arg in expr.args]
        name = f"pk_each_{expr.op.name}_{'_'.join(types)}"
        parameters = ", ".join(f"{kind} x{k}" for k, kind in enumerate(types))
        lanes = [f"{scalar_type(arg.dtype)}(x{k}[lane])" for k, arg in enumerate(expr.args)]
        value = self._fill(spelling, expr, lanes, False)
        if expr.dtype.kind in "biu":
            value = f"pk_opaque({scalar_type(expr.dtype)}({value}))"
        self.helpers[name] = (
            f"PK_INLINE {result} {name}({parameters}) {{\n"
            f"  {result} result{{}};\n"
            f"  PK_EACH_LANE({result}) result[lane] = {'-' * (expr.dtype is bool_)}({value});\n"
            "  return result;\n}"
        )
        return name
