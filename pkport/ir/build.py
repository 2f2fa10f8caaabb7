"""Constructors for expressions. They spell out conversions, and pick cheaper equivalent forms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.dtypes import DType, bool_, int32, int64, uint8, uint64
from pkport.ir.messages import fault
from pkport.ir.nodes import Atomic, Call, Check, Const, Expr
from pkport.ir.primitives import COMPARISONS, PRIMITIVES, Primitive
from pkport.ir.primitives.table import operation_named

TRUE: Expr = Const(True, bool_)
ONE: Expr = Const(1, int64)
FALSE: Expr = Const(False, bool_)
LARGEST_WHOLE_POWER = 1024  # beyond it, a float32's `whole_power` would lose its last bits
_LARGEST_PLAIN_POWER = 5  # each plain product may add an ULP of error
_LONGEST_CHAIN = 24


def const(value: Any, dtype: DType = int64) -> Const:
    """`value` as a `dtype`. Integers wrap."""
    if dtype.is_integer:
        low, high = dtype.limits
        return Const((int(value) - low) % (high - low + 1) + low, dtype)
    with np.errstate(over="ignore"):
        return Const(dtype(value).item(), dtype)


def call(name: str, *args: Expr, dtype: DType | None = None) -> Call:
    """A call with no simplification. By default it has the first operand's type."""
    wide, depth, size = False, 0, 0
    for arg in args:
        wide |= arg.wide
        if isinstance(arg, Call):
            depth, size = max(depth, arg.depth), size + arg.size
    return Call(PRIMITIVES[name], args, dtype or args[0].dtype, wide, depth + 1, size + 1)


def fold(name: str, operands: Iterable[Expr]) -> Expr:
    """Joins the operands by a binary primitive, from left to right."""
    return functools.reduce(functools.partial(call, name), operands)


def invert(condition: Expr) -> Expr:
    match condition:
        case Const(value):
            return Const(not value, bool_)
        case Call(op, (operand,)) if op.name == "invert":
            return operand
    return call("invert", condition)


def both(a: Expr, b: Expr) -> Expr:
    if isinstance(a, Const):
        return b if a.value else a
    return (a if b.value else b) if isinstance(b, Const) else call("and", a, b)


def either(a: Expr, b: Expr) -> Expr:
    if isinstance(a, Const):
        return a if a.value else b
    return (b if b.value else a) if isinstance(b, Const) else call("or", a, b)


def join_tests(op: Callable[[Expr, Expr], Expr], tests: Sequence[Expr]) -> Expr:
    """Joins `tests` by `both` or `either`, in a tree that is shallow however many there are."""
    if len(tests) <= _LONGEST_CHAIN:
        return functools.reduce(op, tests, TRUE if op is both else FALSE)
    half = len(tests) // 2
    return op(join_tests(op, tests[:half]), join_tests(op, tests[half:]))


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    if isinstance(condition, Const):
        return a if condition.value else b
    if b in (condition, FALSE):
        return both(condition, a)
    if a in (condition, TRUE):
        return either(condition, b)
    return call("select", condition, a, b, dtype=a.dtype)


# The constructors that fold away a constant condition, by their primitives' names.
CHOICES: dict[str, Callable[..., Expr]] = {"and": both, "or": either, "select": select}


def compare(name: str, a: Expr, b: Expr) -> Expr:
    """Compare two values of one type, or an int64 with a uint64, exactly."""
    if isinstance(a, Const) and isinstance(b, Const):
        return Const(bool(getattr(np, name)(a.dtype(a.value), b.dtype(b.value))), bool_)
    if a.dtype is not b.dtype:
        signed = a if a.dtype is int64 else b
        if_negative = compare(name, const(-(a is signed)), const(-(b is signed)))
        otherwise = compare(name, cast(a, uint64), cast(b, uint64))
        return select(compare("less", signed, const(0)), if_negative, otherwise)
    if a.dtype is bool_:
        a, b = cast(a, uint8), cast(b, uint8)
    return call(name, a, b, dtype=bool_)


def real(value: Expr) -> Expr:
    return call("real", value, dtype=value.dtype.part) if value.dtype.kind == "c" else value


def imag(value: Expr) -> Expr:
    if value.dtype.kind != "c":
        return const(0, value.dtype)
    return call("imag", value, dtype=value.dtype.part)


def cast(value: Expr, dtype: DType) -> Expr:
    """Convert as `astype` does. Floats that do not fit an integer give what NumPy gives on x86."""
    source = value.dtype
    if source is dtype:
        return value
    if dtype is bool_:
        return compare("not_equal", value, const(0, source))
    if source.kind == "c" and dtype.kind != "c":
        return cast(real(value), dtype)
    if source.kind == "f" and dtype.is_integer:
        return _float_to_integer(cast(value, dtypes.float32) if source.is_half else value, dtype)
    if isinstance(value, Const):
        return const(source(value.value), dtype)
    if source is bool_:
        return select(value, const(1, dtype), const(0, dtype))
    if dtype.kind == "c" and source.kind != "c":
        return call("complex", cast(value, dtype.part), const(0, dtype.part), dtype=dtype)
    return call("convert", value, dtype=dtype)


def _float_to_integer(value: Expr, dtype: DType) -> Expr:
    if dtype is uint64:
        half = const(2.0**63, value.dtype)
        upper = cast(cast(call("subtract", value, half), int64), uint64)
        upper = call("bitwise_xor", upper, const(2**63, uint64))
        return select(
            compare("greater_equal", value, half), upper, cast(cast(value, int64), uint64)
        )
    through = int64 if dtype in (int64, dtypes.uint32) else int32
    safe = call("keep_below", value, const(-through.limits[0], value.dtype))
    return cast(call("convert", safe, dtype=through), dtype)


def apply(op: Primitive, args: tuple[Expr, ...], dtype: DType) -> Expr:
    """Call `op` on operands that already have the types of its signature."""
    if op.decomposition:
        expanded: Expr = op.decomposition(_InIR(), *args)
        return expanded
    if op.name in COMPARISONS:
        return compare(op.name, *args)
    if len(args) == 2 and isinstance(args[1], Const):
        return _strength_reduce(op.name, args[0], args[1]) or call(op.name, *args, dtype=dtype)
    return call(op.name, *args, dtype=dtype)


class _InIR:
    """The `m` with which a primitive's decomposition builds IR. See `Primitive.decomposition`."""

    real, imag, astype = staticmethod(real), staticmethod(imag), staticmethod(cast)

    @staticmethod
    def _typed(operands: tuple[Any, ...]) -> tuple[Expr, ...]:
        """A Python number takes the type of the other operands."""
        dtype = next(x.dtype for x in operands if isinstance(x, Expr))
        return tuple(x if isinstance(x, Expr) else const(x, dtype) for x in operands)

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        def function(*operands: Any) -> Expr:
            op, args = operation_named(name), self._typed(operands)
            return apply(op, args, op.signature(*(arg.dtype for arg in args))[1])

        return function

    def where(self, condition: Expr, *choices: Any) -> Expr:
        return select(condition, *self._typed(choices))

    def complex(self, *parts: Any) -> Expr:
        re, im = self._typed(parts)
        return call("complex", re, im, dtype=dtypes.promote(re.dtype, dtypes.complex64))


def atomic_result(atomic: Atomic, old: Expr, operands: Sequence[Expr]) -> Expr:
    """The value that `atomic` stores in an element that held `old`."""
    args = cast(old, operands[0].dtype), *operands
    return cast(call(atomic.op.name, *args[:: -1 if atomic.is_reversed else 1]), old.dtype)


def domain_checks(op: Primitive, right: Expr) -> list[Check]:
    """The checks that fault if an integer operation is undefined for this right operand."""
    if not (domain := op.domain_for(right.dtype)):
        return []
    condition = compare(domain.comparison, right, const(0, right.dtype))
    is_certain = condition == TRUE or (right.dtype.kind == "u" and domain.comparison != "not_equal")
    return [] if is_certain else [Check(condition, fault(domain.exception, domain.text))]


def _strength_reduce(name: str, x: Expr, constant: Const) -> Expr | None:
    value, dtype = constant.value, x.dtype
    if name == "power" and dtype.kind in "iuf":
        return _constant_power(x, value)
    if not (dtype.is_integer and isinstance(value, int)):
        return None
    if name in ("left_shift", "right_shift") and 0 <= value < 8 * dtype.itemsize:
        return call("shift_up" if name == "left_shift" else "shift_down", x, constant)
    if name == "floor_divide" and value > 0 and value.bit_count() == 1:
        return call("shift_down", x, const(value.bit_length() - 1, dtype))
    if name == "remainder" and value > 0 and value.bit_count() == 1:
        return call("bitwise_and", x, const(value - 1, dtype))
    return None


def _constant_power(x: Expr, exponent: Any) -> Expr | None:
    """A whole power as products, and a half one with a root. Either is within 4 ULP of pow."""
    one = const(1, x.dtype)
    if exponent in (0, 1, 2):
        return (one, x, call("square", x))[int(exponent)]
    if x.dtype.is_integer:
        return _repeated_product(x, exponent) if exponent > 0 else None
    if exponent == -1:
        return call("divide", one, x)
    if not abs(exponent) <= LARGEST_WHOLE_POWER or exponent % 0.5:
        return None
    if x.dtype.is_half:
        widened = _constant_power(cast(x, dtypes.float32), exponent)
        return widened and cast(widened, x.dtype)
    whole = int(exponent)
    if whole == exponent:
        if 0 < whole <= _LARGEST_PLAIN_POWER:
            return _repeated_product(x, whole)
        if whole % 2 == 0 and abs(whole) > 2 * _LARGEST_PLAIN_POWER:  # room for one plain square
            return call("square", call("whole_power", x, const(whole // 2)))
        return call("whole_power", x, const(whole))
    if not whole:
        return _square_root(x) if exponent > 0 else call("divide", one, _square_root(x))
    # Both factors lie on one side of 1, so neither overflows or underflows before their product.
    base = x if exponent > 0 else call("divide", one, x)
    if abs(whole) == 1 or whole in (2, 3):
        factor = _repeated_product(call("fabs", base), abs(whole))
    else:
        factor = call("whole_power", call("fabs", x), const(whole))
    return call("multiply", factor, _square_root(base))


def _repeated_product(x: Expr, count: int) -> Expr:
    if count == 1:
        return x
    even = call("square", _repeated_product(x, count // 2))
    return call("multiply", even, x) if count % 2 else even


def _square_root(x: Expr) -> Expr:
    """pow(x, 0.5), which differs from sqrt at minus zero and minus infinity."""
    is_minus_infinity = compare("equal", x, const(-np.inf, x.dtype))
    return select(is_minus_infinity, const(np.inf, x.dtype), call("fabs", call("sqrt", x)))


@functools.cache
def identity(op: Primitive, dtype: DType) -> Const:
    """The identity element of `op`, such as 0 for add."""
    if op.name in ("add", "bitwise_or", "bitwise_xor"):
        return const(0, dtype)
    if op.name == "multiply":
        return const(1, dtype)
    if op.name == "bitwise_and":
        return const(-1, dtype)
    low, high = (
        dtype.limits if dtype.is_integer else (0, 1) if dtype is bool_ else (-np.inf, np.inf)
    )
    return const(high if "min" in op.name else low, dtype)
