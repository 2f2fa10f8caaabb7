"""Python's operators on scalars: NumPy's type rules, and Python's exceptions."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

from pkport.dtypes import PYTHON_TYPE, DType, bool_, float32, float64, int64, uint64
from pkport.ir import build
from pkport.ir.build import cast, const
from pkport.ir.messages import fault
from pkport.ir.nodes import Assign, Call, Const, Expr, If
from pkport.ir.primitives import COMPARISONS, PRIMITIVES, OperandType, Primitive
from pkport.translator.builder import IRBuilder
from pkport.translator.language import unsigned
from pkport.translator.language.conversions import (
    cast_value,
    common_type,
    dtype_of,
    fits,
    is_unsigned_int,
    is_weak,
    operand,
    scalar,
)
from pkport.translator.limits import LONGEST_INTEGER
from pkport.translator.values import Literal, Number, Scalar, Value

# For each operator's syntax: its primitive, and Python's function.
_SYNTAX: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
}
OPERATOR_NAMES = {syntax: name for syntax, (name, _) in _SYNTAX.items()}
OPERATORS: dict[str, Callable[..., Any]] = dict(_SYNTAX.values(), absolute=abs)
_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_MIRRORED |= {b: a for a, b in _MIRRORED.items()}
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_WRAPPING = ("add", "subtract", "multiply", *_BITWISE)


class _HugeIntegerError(Exception):
    """Literals would combine to an integer that is over the limit."""


def special_name(name: str, prefix: str = "") -> str:
    """The method for the operator `name`. `prefix` is "r" if reflected, or "i" if in place."""
    if prefix == "r" and name in COMPARISONS:
        name, prefix = _MIRRORED.get(name, name), ""
    stem = OPERATORS[name].__name__.strip("_") if name in OPERATORS else name
    return f"__{prefix}{stem}__"


def python_operator(out: IRBuilder, name: str, *values: Value) -> Scalar:
    """`a + b`, `-a`, `a < b`: Python numbers give a Python number."""
    operands = [scalar(out, value) for value in values]
    try:
        if (folded := _fold(name, operands)) is not None:
            return folded
    except _HugeIntegerError:
        out.over_limit(f"{LONGEST_INTEGER:,} bits in an integer", "No dtype holds it.")
    if not all(map(is_weak, operands)):
        if name == "invert" and out.reads.flag_bits and dtype_of(operands[0]) is int64:
            return _inverted_flags(out, operand(out, operands[0], int64))
        result = apply(out, name, *operands)
        # An unsigned int that takes in bytes, as in `h ^= data[k]`, is still a Python int.
        has_uint64 = any(dtype_of(value) is uint64 and not is_weak(value) for value in operands)
        return Number(result.expr, weak=result.dtype is uint64 and not has_uint64)
    if name not in COMPARISONS and all(dtype_of(value).kind in "biu" for value in operands):
        kinds = [
            unsigned.IntOperand(
                is_unsigned_int(value),
                int(value.value) if isinstance(value, Literal) else None,
                isinstance(value, Number) and value.is_part,
            )
            for value in operands
        ]
        if unsigned.computes_unsigned(name, kinds):
            expr = _on_unsigned(out, name, operands)
            if unsigned.stays_unsigned(name, kinds):
                return Number(expr, True, unsigned.gives_part(name, kinds))
            return Number(cast(expr, int64), True)
    # A `pk.Const` is no literal, but an operation on constants still folds.
    constants = [*map(_as_literal, operands)]
    with contextlib.suppress(_HugeIntegerError):
        if (folded := _fold(name, constants)) is not None:
            return Number(const(folded.value, dtype_of(folded)), weak=True)
    if name not in _BITWISE:
        operands = [_bool_as_int(value) for value in operands]
    if name in _WRAPPING and all(dtype_of(value) is int64 for value in operands):
        operands = [
            Number(const(value.value), weak=True) if isinstance(value, Literal) else value
            for value in operands
        ]
    if name in COMPARISONS and (exact := _compare_int_with_float(out, name, *operands)):
        return Number(exact, weak=True)
    if name == "divide" and any(dtype_of(value).kind == "c" for value in operands):
        dtype = common_type(operands)[0]
        quotient = build.call("python_divide", *(operand(out, value, dtype) for value in operands))
        return Number(quotient, weak=True)
    if name == "divide" and any(map(is_unsigned_int, operands)):
        operands = [Number(operand(out, value, float64), weak=True) for value in operands]
    if name == "divide" and all(map(_is_int64, operands)):
        integers = (out.share(operand(out, value, int64)) for value in operands)
        return Number(_quotient(out, *integers), weak=True)
    if name.endswith("_shift") and dtype_of(operands[1]).is_integer:
        operands[1] = _shift_count(out, operands[1])
    return Number(apply(out, name, *operands).expr, weak=True)


def _inverted_flags(out: IRBuilder, flags: Expr) -> Number:
    """An IntFlag inverts only its class's bits, and a variable does not remember that class."""

    def class_bits(expr: Expr) -> int | None:
        if isinstance(expr, Call) and expr.op.name in _BITWISE:
            left, right = map(class_bits, expr.args)
            return left if left == right else None
        return out.reads.flag_bits.get(expr)

    if (bits := class_bits(flags)) is None:
        out.refuse(
            "~ cannot tell here whether its operand is an IntFlag or an integer",
            "Apply it to the members, as in ~(F.A | F.B), or write x ^ -1 for an integer.",
        )
    return Number(build.call("bitwise_and", build.call("invert", flags), const(bits)))


def _on_unsigned(out: IRBuilder, name: str, operands: Sequence[Scalar]) -> Expr:
    """An operator on Python ints, modulo 2**64. If it cannot wrap, its operands must fit."""
    left, right = operands[0], operands[-1]
    if name == "remainder" and right == Literal(2**64):
        return cast_value(out, left, uint64)
    if name.endswith("_shift"):
        right = _shift_count(out, right)
    if name in _WRAPPING:
        args = [cast_value(out, value, uint64) for value in operands]
    else:
        args = [operand(out, value, uint64) for value in (left, right)[: len(operands)]]
    return apply(out, name, *map(Number, args)).expr


def _shift_count(out: IRBuilder, value: Scalar) -> Number:
    if isinstance(value, Number) and value.dtype is uint64:
        return Number(cast(build.call("min", value.expr, const(64, uint64)), int64), weak=True)
    count = out.share(operand(out, value, int64))
    message = fault(ValueError, "negative shift count")
    out.check(build.compare("greater_equal", count, const(0)), message)
    return Number(count, weak=True)


def apply(out: IRBuilder, primitive: str | Primitive, *values: Value) -> Number:
    """The primitive, as NumPy's function of that name would compute it."""
    op = PRIMITIVES[primitive] if isinstance(primitive, str) else primitive
    name = op.name
    operands = [scalar(out, value) for value in values]
    if name in COMPARISONS and all(dtype_of(value).is_integer for value in operands):
        return Number(_compare_integers(out, name, *operands))
    try:
        inputs, result = op.signature(*_operand_types(operands))
    except TypeError as error:
        remedy = "Convert the operand first, as with int(x) or np.float32(x)."
        out.wrong_type(str(error), "For a power, write **." if name == "bitwise_xor" else remedy)
    args = tuple(operand(out, value, dtype) for value, dtype in zip(operands, inputs, strict=True))
    if name == "power" or op.decomposition or op.domain_for(result):
        args = tuple(map(out.share, args))
        check_operand(out, op, args[-1])
    if name == "power" and result in (float32, float64) and _is_variable_integer(operands[1]):
        return Number(
            _whole_power(out, args[0], operand(out, operands[1], dtype_of(operands[1])), args[1])
        )
    return Number(out.bounded(contracted(out, name, args) or build.apply(op, args, result)))


def _is_variable_integer(value: Scalar) -> bool:
    return isinstance(_as_literal(value), Number) and dtype_of(value).is_integer


def _whole_power(out: IRBuilder, base: Expr, exponent: Expr, rounded: Expr) -> Expr:
    """A float to an integer's power. `rounded` is that integer as a float."""
    limit = const(build.LARGEST_WHOLE_POWER, rounded.dtype)
    is_large = build.compare("greater", build.call("fabs", rounded), limit)
    power = out.variable("power", build.call("whole_power", base, cast(exponent, int64)))
    out.emit(If(is_large, (Assign(power, build.call("power", base, rounded)),)))
    return power


def check_operand(out: IRBuilder, op: Primitive, right: Expr) -> None:
    for check in build.domain_checks(op, right):
        out.check(check.condition, check.message)


def extreme(out: IRBuilder, name: str, values: Sequence[Value]) -> Scalar:
    """Python's `min` or `max`."""
    operands = [scalar(out, value) for value in values]
    dtype, weak = common_type(operands)
    if dtype.kind == "c":
        out.wrong_type("complex numbers have no order", "Compare abs(z), or z.real.")
    if all(isinstance(value, Literal) for value in operands):
        return (min if name == "min" else max)(operands, key=lambda value: value.value)  # type: ignore[union-attr]
    result = operand(out, operands[0], dtype)
    for value in operands[1:]:
        result = build.call(name, out.share(result), operand(out, value, dtype))
    return Number(result, weak)


def _operand_types(operands: Sequence[Scalar]) -> list[OperandType]:
    beside_signed = any(not is_weak(value) and dtype_of(value).kind == "i" for value in operands)
    beside_real = any(dtype_of(value).kind in "fc" for value in operands)
    types: list[OperandType] = []
    for value in operands:
        if is_unsigned_int(value):
            types.append(int if beside_real else int64 if beside_signed else uint64)
            continue
        dtype = dtype_of(value)
        widens = beside_signed and dtype is int64 and isinstance(value, Number)
        stays_weak = is_weak(value) and dtype is not bool_ and not widens
        types.append(PYTHON_TYPE[dtype] if stays_weak else dtype)
    return types


def _as_literal(value: Scalar) -> Scalar:
    if isinstance(value, Number) and isinstance(value.expr, Const):
        return Literal(value.expr.value)
    return value


def _bool_as_int(value: Scalar) -> Scalar:
    if dtype_of(value) is not bool_:
        return value
    if isinstance(value, Literal):
        return Literal(int(value.value))
    return Number(cast(value.expr, int64), weak=True)


def _fold(name: str, operands: Sequence[Scalar]) -> Literal | None:
    """Evaluate an operator on literals exactly, so that `2**64 - 1` means what it says."""
    constants = [_bool_as_int(value) if name == "invert" else value for value in operands]
    values = [value.value for value in constants if isinstance(value, Literal)]
    if len(values) < len(operands):
        return None
    if name in ("power", "left_shift") and all(isinstance(value, int) for value in values):
        bits_a_step = values[0].bit_length() - 1 if name == "power" else 1
        if values[1] < 0:
            return None
        if values[0] and bits_a_step * values[1] > LONGEST_INTEGER:
            raise _HugeIntegerError
    try:
        result = OPERATORS[name](*values)
    except (ArithmeticError, TypeError, ValueError):
        return None
    turned_complex = isinstance(result, complex) and complex not in map(type, values)
    if isinstance(result, int) and result.bit_length() > LONGEST_INTEGER:
        raise _HugeIntegerError
    return None if turned_complex else Literal(result)


def _compare_integers(out: IRBuilder, name: str, a: Scalar, b: Scalar) -> Expr:
    """Compare two integers exactly, whatever their widths and signs."""
    types: list[DType] = []
    for value, other in (a, b), (b, a):
        if not isinstance(value, Literal):
            types.append(value.dtype)
        elif fits(value.value, dtype_of(other)):
            types.append(dtype_of(other))
        else:
            # The literal is outside the other's range, so all that range compares as 0 does.
            pair = [side.value if isinstance(side, Literal) else 0 for side in (a, b)]
            return const(OPERATORS[name](*pair), bool_)
    inputs, _ = PRIMITIVES[name].signature(*types)
    exprs = [operand(out, value, dtype) for value, dtype in zip((a, b), inputs, strict=True)]
    is_mixed = set(inputs) == {int64, uint64}
    return build.compare(name, *(map(out.share, exprs) if is_mixed else exprs))


def _compare_int_with_float(out: IRBuilder, name: str, a: Scalar, b: Scalar) -> Expr | None:
    """Compare a Python int with a Python float exactly. None where rounding does no harm."""
    integer, real = (a, b) if dtype_of(a) is int64 else (b, a)
    if dtype_of(real) is not float64 or dtype_of(integer) is not int64:
        return None
    if any(isinstance(value, Literal) and abs(value.value) < 2**53 for value in (a, b)):
        return None
    if isinstance(integer, Literal) and not fits(integer.value, int64):
        return None
    k, x = out.share(operand(out, integer, int64)), out.share(operand(out, real, float64))

    def ordered(of_integer: Expr, of_real: Expr) -> Expr:
        return build.compare(name, *((of_integer, of_real)[:: 1 if integer is a else -1]))

    # Only a tie is in doubt, and then x is a whole number of at most 2**63.
    is_past = build.compare("equal", x, const(2.0**63, float64))
    tie = build.select(is_past, ordered(const(0), const(1)), ordered(k, cast(x, int64)))
    rounded = cast(k, float64)
    return build.select(build.compare("equal", rounded, x), tie, ordered(rounded, x))


def _is_int64(value: Scalar) -> bool:
    return dtype_of(value) is int64 and (isinstance(value, Number) or fits(value.value, int64))


def _quotient(out: IRBuilder, a: Expr, b: Expr) -> Expr:
    """Python's `a / b` on ints, which rounds once, where NumPy first rounds each operand."""
    quotient = out.variable("quotient", build.call("divide", cast(a, float64), cast(b, float64)))
    is_large = build.FALSE
    for value in a, b:
        for name, limit in ("greater", 2**53), ("less", -(2**53)):
            is_large = build.either(is_large, build.compare(name, value, const(limit)))
    out.emit(If(is_large, (Assign(quotient, build.call("exact_quotient", a, b, dtype=float64)),)))
    return quotient


def contracted(out: IRBuilder, name: str, args: tuple[Expr, ...]) -> Expr | None:
    """An fma for `a * b + c`. Left to the C++ compiler, contraction would differ by space."""
    if not (out.contract and name in ("add", "subtract") and args[0].dtype.kind == "f"):
        return None
    a, b = args
    if isinstance(a, Call) and a.op.name == "multiply":
        return build.call("fma", *a.args, b if name == "add" else build.call("negative", b))
    if isinstance(b, Call) and b.op.name == "multiply":
        x, y = b.args
        return build.call("fma", x if name == "add" else build.call("negative", x), y, a)
    return None
