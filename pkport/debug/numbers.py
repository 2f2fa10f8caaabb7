"""A kernel's arithmetic on Python and NumPy scalars, where it differs from Python's own."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pkport import _core, dtypes
from pkport.dtypes import DType
from pkport.ir import intrinsics
from pkport.ir.build import const
from pkport.ir.primitives import COMPARISONS
from pkport.translator.language import unsigned
from pkport.translator.language.arithmetic import OPERATORS
from pkport.translator.language.conversions import common_type
from pkport.translator.library.math_functions import OF_CMATH, OF_MATH
from pkport.translator.limits import LONGEST_INTEGER
from pkport.translator.values import Literal, Number, Scalar

_PYTHON = bool, int, float, complex
# By a Python int's role, the integers that it widens. In role "-" it has done so already.
_WIDENED: dict[str, Any] = {
    **{"l": (), "-": (), " ": np.signedinteger},
    "w": np.signedinteger | np.uint8 | np.uint16 | np.uint32,
}


class Unsigned(int):
    """A Python int that a compiled kernel holds as a uint64: see `unsigned.py`."""

    is_part = False


def plain(value: Any) -> Any:
    """A rank-0 array gives its element."""
    if type(value) is Unsigned:
        return int(value)
    if isinstance(value, np.ndarray | _core.ViewBase) and np.ndim(value) == 0:  # type: ignore[arg-type, unused-ignore]
        return np.asarray(value)[()]
    return value


def as_held(value: Any) -> Any:
    """A number as a variable holds it."""
    if type(value) is Unsigned:
        return value
    return Unsigned(value) if type(value) is int and 2**63 <= value < 2**64 else plain(value)


def is_number(value: Any) -> bool:
    return isinstance(plain(value), (*_PYTHON, np.number, np.bool_))


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer | np.bool_)


def operate(name: str, operands: tuple[Any, ...], roles: str = "--") -> Any:
    """`roles` marks each operand: "l" for a literal, "w" if it is read to update a 64-bit local."""
    values = [plain(value) for value in operands]
    python = OPERATORS[name]
    if (
        not all(isinstance(value, (*_PYTHON, np.generic)) for value in values)
        or name in COMPARISONS
    ):
        return python(*values)
    if all(map(_is_integer, values)):
        if name in ("floor_divide", "remainder") and not values[1]:
            raise ZeroDivisionError("integer division or modulo by zero")
        if name == "power" and values[1] < 0:
            raise ValueError("integers to negative integer powers are not allowed")
        if set(roles) != {"l"} and (result := _on_unsigned(name, operands, roles)) is not None:
            return result
    if all(type(value) in _PYTHON for value in values):
        is_literal = all(map(_is_literal, operands, roles))
        return _on_python_numbers(name, values, is_literal=is_literal)
    return python(*_widened(values, roles))


def _is_literal(value: Any, role: str) -> bool:
    """A global that no int64 holds counts as one."""
    return role == "l" or (type(value) is int and not -(2**63) <= value < 2**63)


def _on_unsigned(name: str, operands: tuple[Any, ...], roles: str) -> Any:
    """The result of an operator on integers, if it works on uint64s. Otherwise None."""
    values, python = list(map(plain, operands)), OPERATORS[name]
    if not all(isinstance(value, int) for value in values):
        kinds_beside = {value.dtype.kind for value in values if isinstance(value, np.generic)}
        if Unsigned not in map(type, operands) or "i" in kinds_beside:
            return None
        result = python(*map(np.uint64, values))
        is_weak = result.dtype == np.uint64 and np.uint64 not in map(type, values)
        return Unsigned(result) if is_weak else result
    kinds = [
        unsigned.IntOperand(
            type(value) is Unsigned,
            int(value) if _is_literal(value, role) else None,
            type(value) is Unsigned and value.is_part,
        )
        for value, role in zip(operands, roles, strict=False)
    ]
    if all(x.literal is not None for x in kinds) or not unsigned.computes_unsigned(name, kinds):
        return None
    if name in ("floor_divide", "remainder") and values[1] != 2**64 and min(values) < 0:
        raise OverflowError(f"Python integer {min(values)} out of bounds for uint64")
    result = _on_python_numbers(name, values, is_literal=False)
    if not unsigned.stays_unsigned(name, kinds):
        return result
    held = Unsigned(result % 2**64)
    held.is_part = unsigned.gives_part(name, kinds)
    return held


def _widened(values: list[Any], roles: str) -> list[Any]:
    """A Python int that is no literal makes a narrower integer beside it 64 bits wide."""
    return [
        np.int64(value) if type(value) is int and isinstance(other, _WIDENED[role]) else value
        for value, other, role in zip(values, values[::-1], roles, strict=False)
    ]


def call_operator(function: Callable[..., Any], roles: str, /, *args: Any, **keywords: Any) -> Any:
    """Call a ufunc, `pow` or `divmod`, whose two arguments combine as an operator's do."""
    is_pair = len(args) == len(roles) == 2 and Unsigned not in map(type, args)
    values = _widened(list(map(plain, args)), roles) if is_pair else args
    return function(*values, **keywords)


def extreme(function: Callable[..., Any], roles: str, /, *args: Any, **keywords: Any) -> Any:
    """`min` or `max`, whose result has the common type of what it chooses from."""
    result = plain(function(*args, **keywords))
    values = list(map(as_held, args[0] if len(args) == 1 and isinstance(args[0], tuple) else args))
    if set(roles) == {"l"} or not all(isinstance(each, (*_PYTHON, np.number)) for each in values):
        return result
    dtype, weak = type_for(values, roles)
    return declared(result, (dtype, weak))


def type_for(values: list[Any], roles: str = "") -> tuple[DType, bool]:
    """The dtype that holds any of `values`, and whether it is weak."""
    return common_type(list(map(_as_operand, values, roles.ljust(len(values)))))


def _as_operand(value: Any, role: str) -> Scalar:
    if role == "l":
        return Literal(value)
    weak = dtypes.uint64 if type(value) is Unsigned else dtypes.OF_PYTHON.get(type(value))
    return Number(const(0, weak or dtypes.as_dtype(type(value))), weak=bool(weak))


def _combine(name: str, empty: int, values: Any, /, start: Any = None) -> Any:
    """`sum` or `math.prod`."""
    total, role = empty if start is None else start, "l"
    for value in values:
        total, role = operate(name, (total, value), f"{role} "), " "
    return total


def _on_python_numbers(name: str, values: list[Any], *, is_literal: bool) -> Any:
    python = OPERATORS[name]
    if all(isinstance(value, int) for value in values) and (name != "divide" or values[1]):
        if name == "power" and not (is_literal and values[1] <= LONGEST_INTEGER):
            return const(pow(values[0], values[1], 2**64)).value
        if name == "invert":
            values[0] = int(values[0])  # Python warns of ~True
        if name == "left_shift":
            values[1] = min(values[1], LONGEST_INTEGER)
        result = python(*values)
        return result if is_literal or isinstance(result, bool | float) else const(result).value
    if any(isinstance(value, complex) for value in values):
        try:
            return python(*values)
        except ArithmeticError:
            return complex(python(*map(np.complex128, values)))
    return python(*map(np.float64, values)).item()


def to_int(value: Any) -> int:
    if type(value) is Unsigned:
        return value
    value = plain(value)
    whole = int(value)
    if isinstance(value, float | np.floating) and not -(2**63) <= whole < 2**63:
        raise OverflowError(f"cannot convert float {value} to a 64-bit integer")
    return int(const(whole).value.real) if isinstance(value, np.uint64) else whole


def stored(value: Any, dtype: DType) -> Any:
    """Convert as `astype` does."""
    value = plain(value)
    if not is_number(value):
        raise TypeError(f"expected a number, not {value!r:.60}")
    if isinstance(value, complex | np.complexfloating) and dtype.kind not in "bc":
        raise TypeError(f"converting a complex number to {dtype} would lose its imaginary part")
    if isinstance(value, int):
        return dtype(const(value, dtype).value)
    return np.asarray(value).astype(dtype.dtype)[()]


def annotated(value: Any, dtype: DType) -> Any:
    value = plain(value)
    if dtype.is_integer and isinstance(value, float | np.floating):
        value = int(value) if dtype is dtypes.uint64 and 0 <= value < 2**64 else to_int(value)
    return stored(value, dtype)


def declared(value: Any, kind: tuple[DType, bool]) -> Any:
    """`kind` is a dtype, and whether it is weak."""
    dtype, weak = kind
    if weak and dtype is dtypes.int64 and type(as_held(value)) is Unsigned:
        dtype = dtypes.uint64
    converted = annotated(value, dtype)
    if weak and dtype is dtypes.uint64:
        return Unsigned(converted)
    return converted.item() if weak else converted


def assigned(wide: set[str], name: str, value: Any, keeps_type: bool) -> Any:
    """What a local takes. `wide` holds the locals that started from a Python int."""
    value = as_held(value) if type(value) is int else value
    stays_wide = name in wide and not keeps_type and isinstance(value, np.integer)
    (wide.add if stays_wide or type(value) in (int, Unsigned) else wide.discard)(name)
    return np.int64(value) if stays_wide and value.itemsize < 8 else value


def _reals(values: tuple[Any, ...]) -> list[Any]:
    strong = {type(value) for value in map(plain, values) if type(value) not in _PYTHON}
    return [
        stored(value, dtypes.float32 if strong == {np.float32} else dtypes.float64)
        for value in values
    ]


def _as_python(value: Any) -> Any:
    return value if isinstance(value, np.float32) else value.item()


def _ieee(reference: Any, *values: Any) -> Any:
    return _as_python(reference(*_reals(values)))


def _ieee_complex(reference: Any, z: Any) -> Any:
    return reference(np.complex128(plain(z))).item()


def _whole(rounding: Any, x: Any) -> int:
    return to_int(rounding(x) if isinstance(plain(x), float | np.floating) else x)


def _log(*values: Any) -> Any:
    return _as_python(functools.reduce(np.divide, map(np.log, _reals(values))))


def _complex_log(*values: Any) -> Any:
    first, *base = (_ieee_complex(np.log, value) for value in values)
    return operate("divide", (first, *base)) if base else first


def _cast(dtype: DType, *parts: Any) -> Any:
    value = complex(*parts) if len(parts) == 2 else (*parts, 0)[0]
    return dtype(value) if type(value) is int else annotated(value, dtype)


def _comb(n: Any, k: Any) -> int:
    if min(k, int(n) - int(k)) > 64 or (count := math.comb(n, k)) >= 2**63:
        raise OverflowError("the result does not fit in a 64-bit integer")
    return count


def _perm(n: Any, k: Any = None) -> Any:
    # A product of this many neighbours has wrapped to zero.
    k = n if k is None else k
    return const(math.perm(n, min(k, 128) if k <= n else k)).value


def _dividing(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    if _is_integer(plain(x)) and _is_integer(plain(y)) and not y:
        raise ZeroDivisionError("integer division or modulo by zero")
    return ufunc(x, y)


def _ufunc(name: str, *values: Any) -> Any:
    values = tuple(np.uint64(value) if type(value) is Unsigned else value for value in values)
    if all(type(value) in _PYTHON for value in values):
        values = tuple(np.asarray(value)[()] for value in values)
    return operate(name, values)


def _substitutes() -> dict[Any, Callable[..., Any]]:
    partial = functools.partial
    found: dict[Any, Callable[..., Any]] = {
        int: lambda x=0: to_int(x),
        abs: lambda x: operate("absolute", (x,)),
        pow: lambda x, y, mod=None: (
            operate("power", (x, y)) if mod is None else pow(*map(int, (x, y, mod)))
        ),
        divmod: lambda x, y: (operate("floor_divide", (x, y)), operate("remainder", (x, y))),
        round: lambda x, ndigits=None: _whole(np.rint, x) if ndigits is None else round(x, ndigits),
        sum: partial(_combine, "add", 0),
        math.prod: partial(_combine, "multiply", 1),
        math.log: _log,
        math.hypot: lambda *values: _as_python(functools.reduce(np.hypot, _reals((0.0, *values)))),
        math.ldexp: lambda x, k: _as_python(
            np.ldexp(_reals((x,))[0], max(-4096, min(int(k), 4096)))
        ),
        math.factorial: _perm,
        math.perm: _perm,
        math.comb: _comb,
        math.lcm: lambda *values: const(math.lcm(*values)).value,
        cmath.log: _complex_log,
        cmath.log10: lambda z: _complex_log(z, 10),
        np.fmod: partial(_dividing, np.fmod),
        np.divmod: partial(_dividing, np.divmod),
    }
    for name in "floor", "ceil", "trunc":
        found[getattr(math, name)] = partial(_whole, getattr(np, name))
    for name in "degrees", "radians":
        found[getattr(math, name)] = partial(_ieee, getattr(np, name))
    for bessel in intrinsics.cyl_bessel_j0, intrinsics.cyl_bessel_j1:
        found[bessel] = partial(_ieee, bessel)
    for module, table, function in (math, OF_MATH, _ieee), (cmath, OF_CMATH, _ieee_complex):
        for name, primitive in table.items():
            found[getattr(module, name)] = partial(function, primitive.reference)
    for name in OPERATORS:
        found[getattr(np, name)] = partial(_ufunc, name)
    for dtype in dtypes.ALL:
        found[dtype] = found[dtype.dtype.type] = partial(_cast, dtype)
    return found


SUBSTITUTES = {id(original): substitute for original, substitute in _substitutes().items()}
