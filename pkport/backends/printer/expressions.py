"""Prints expressions, and collects the vector types and helper functions that they need."""

from __future__ import annotations

import re

from pkport.backends.printer.identifiers import Names, literal, scalar_type, short_type
from pkport.backends.vector_target import VectorTarget
from pkport.dtypes import DType, as_dtype, bool_, float32, int8, int32, int64, uint8
from pkport.ir.nodes import Array, Call, Const, Expr, Extent, Var

# A spelling that can stand as an operand with no parentheses: a call, a member or a subscript.
_TIGHT = re.compile(r"[\w{}<>]+[({].*[)}]|\{0\}(\.\w+|\[.*\])")
_BITWISE = re.compile(r"\{0\} [&|^] \{1\}")


class ExpressionPrinter:
    def __init__(self, target: VectorTarget) -> None:
        self.target = target
        self.names = Names()
        self.width = 1
        self.lane_bytes = 8  # the most that a mask needs
        self.types: dict[str, str] = {}
        self.helpers: dict[str, str] = {}

    def name(self, thing: Var | Array) -> str:
        return self.names.of(thing, thing.name)

    def extent(self, array: Array, axis: int) -> str:
        return self.names.of((array, axis, "extent"), f"{array.name}_n{axis}")

    def stride(self, array: Array, axis: int) -> str:
        return self.names.of((array, axis, "stride"), f"{array.name}_s{axis}")

    def type(self, dtype: DType, wide: bool) -> str:
        if not wide:
            return scalar_type(dtype)
        if dtype is bool_:
            size = self.mask_type().itemsize
            return self._vector(f"i{8 * size}", f"i{8 * size}", size, self.width)
        return self._vector(short_type(dtype), scalar_type(dtype), dtype.itemsize, self.width)

    def _vector(self, short: str, element: str, size: int, width: int) -> str:
        name = f"{short}x{width}"
        self.types[name] = f"typedef {element} {name} __attribute__((vector_size({size * width})));"
        return name

    def converted(self, vector: str, source: DType, dtype: DType) -> str:
        """g++ converts lane by lane unless the width at most doubles or halves."""
        while source is not dtype:
            if (
                self.width <= 8
                and 1 in (source.itemsize, dtype.itemsize)
                and source.itemsize != dtype.itemsize
            ):
                # So few bytes are no vector to g++ at all.
                if source.itemsize == 1 or source is int32:
                    source = int32 if source.itemsize == 1 else dtype
                    vector = f"pk_convert_bytes<{self.type(source, True)}>({vector})"
                else:
                    vector, source = self.converted(vector, source, int32), int32
                continue
            if source is int32 and dtype is int64:
                return f"pk_widen<{self.type(dtype, True)}>({vector})"
            is_near = max(source.itemsize, dtype.itemsize) <= 2 * min(
                source.itemsize, dtype.itemsize
            )
            if is_near and (
                source.is_integer == dtype.is_integer or min(source.itemsize, dtype.itemsize) >= 4
            ):
                source = dtype
            else:
                size = (
                    source.itemsize * 2
                    if source.itemsize < dtype.itemsize
                    else source.itemsize // 2
                )
                source = as_dtype(f"i{size if source.is_integer else 4}")
            vector = f"__builtin_convertvector({vector}, {self.type(source, True)})"
        return vector

    def as_bytes(self, mask: str) -> str:
        return self.converted(f"({mask} & 1)", self.mask_type(), uint8)

    def mask_type(self) -> DType:
        return as_dtype(f"i{min(self.target.vector_bytes // self.width, self.lane_bytes)}")

    def as_mask(self, comparison: str, compared: DType = int8) -> str:
        own = as_dtype(f"i{compared.itemsize}")
        return self.converted(f"({self.type(own, True)})({comparison})", own, self.mask_type())

    def operand(self, expr: Expr) -> str:
        text, is_tight = self._print(expr)
        return text if is_tight else f"({text})"

    def __call__(self, expr: Expr) -> str:
        return self._print(expr)[0]

    def _print(self, expr: Expr) -> tuple[str, bool]:
        match expr:
            case Var():
                return self.name(expr), True
            case Const():
                return literal(expr), True
            case Extent(array, axis):
                return self.extent(array, axis), True
        spelling = self._spelling(expr)
        is_tight = bool(_TIGHT.fullmatch(spelling))
        is_call = is_tight and not spelling.startswith("{0}")
        args = map(self if is_call else self.operand, expr.args)
        text = self._fill(spelling, expr, list(args), expr.wide)
        is_lane_by_lane = spelling.startswith("pk_each_")
        if (
            expr.wide
            and expr.dtype is bool_
            and expr.args[0].dtype is not bool_
            and not is_lane_by_lane
        ):
            return self.as_mask(text, expr.args[0].dtype), False
        if not expr.wide and not is_tight and _is_computed_in_int(expr, spelling):
            return f"{scalar_type(expr.dtype)}({text})", True
        return text, is_tight

    def _fill(self, spelling: str, expr: Call, args: list[str], wide: bool) -> str:
        suffix = "f" * (expr.args[0].dtype.part is float32)
        return spelling.format(*args, T=self.type(expr.dtype, wide), f=suffix)

    def _spelling(self, expr: Call) -> str:
        op, first = expr.op, expr.args[0]
        spelling = op.spelling(first.dtype, "cpu").replace("{lib}", "__builtin_")
        if op.vector_routine and first.dtype.kind == "f" and (name := self._routine(expr)):
            return f"{name}({_placeholders(expr)})"
        if not expr.wide:
            return spelling
        if op.name == "select" and first.wide:
            lane = self.mask_type() if expr.dtype is bool_ else as_dtype(f"i{expr.dtype.itemsize}")
            return f"pk_select({self.converted('{0}', self.mask_type(), lane)}, {{1}}, {{2}})"
        if op.name == "convert":
            return self.converted("{0}", first.dtype, expr.dtype)
        if op.name == "invert":
            return "~{0}"
        if first.dtype.kind in op.vector_kinds:
            return spelling
        return f"{self._lane_by_lane(expr, spelling)}({_placeholders(expr)})"

    def _routine(self, expr: Call) -> str | None:
        """A function that takes scalars or vectors to the C library's vector routine."""
        dtype, arity = expr.dtype, len(expr.args)
        symbol = self.target.vector_routine(expr.op.vector_routine or "", arity, dtype.itemsize)
        if symbol is None:
            return None
        name = f"pk_{expr.op.name}_{short_type(dtype)}"
        lanes = self.target.vector_bytes // dtype.itemsize
        full = self._vector(short_type(dtype), scalar_type(dtype), dtype.itemsize, lanes)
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


def _is_computed_in_int(expr: Call, spelling: str) -> bool:
    """Whether C++ gives an int where the IR has a narrower type, which templates would notice."""
    if expr.dtype is bool_:
        return bool(_BITWISE.fullmatch(spelling))
    return expr.dtype.is_integer and expr.dtype.itemsize < 4


def _placeholders(expr: Call) -> str:
    return ", ".join(f"{{{k}}}" for k in range(len(expr.args)))
