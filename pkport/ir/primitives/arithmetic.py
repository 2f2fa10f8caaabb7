"""The rows of arithmetic, roots, signs and rounding."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from pkport.dtypes import DType, as_dtype, float32, float64, kind_of
from pkport.ir.primitives.libm import libm_row, on_complex, on_gpus, on_reals, scalar_function
from pkport.ir.primitives.table import (
    PRIMITIVES,
    Domain,
    OperandType,
    Signature,
    call,
    flat,
    row,
    simd_row,
    unchanged,
)

_DIVISOR = Domain("not_equal", ZeroDivisionError, "integer division or modulo by zero")
_EXPONENT = Domain(
    "greater_equal",
    ValueError,
    "integers to negative integer powers are not allowed; write 10.0**-3, not 10**-3",
)


def common_type(*operands: OperandType) -> Signature:
    dtype = as_dtype(np.result_type(*(x if isinstance(x, DType) else x() for x in operands)))
    return (dtype,) * len(operands), dtype


def _quotient_type(operand: OperandType) -> Signature:
    return common_type(PRIMITIVES["divide"].signature(operand, int)[1])


def _is_short_integer(x: Any) -> bool:
    return x.dtype.kind in "iu" and x.dtype.itemsize <= 4


def _floor_divide(m: Any, a: Any, b: Any) -> Any:
    if _is_short_integer(a):  # floats of twice their size divide these exactly, in SIMD lanes
        exact = float64 if a.dtype.itemsize == 4 else float32
        return m.astype(m.floor(m.divide(m.astype(a, exact), m.astype(b, exact))), a.dtype)
    if a.dtype.kind == "i":
        return m.long_floor_divide(a, b)
    if kind_of(a.dtype) != "f":
        return m.floor_divide(a, b)
    return m.where(m.bitwise_or(m.isinf(a), m.isinf(b)), m.divide(a, b), m.floor_divide(a, b))


def _remainder(m: Any, a: Any, b: Any) -> Any:
    if _is_short_integer(a) or a.dtype.kind == "i":
        return m.subtract(a, m.multiply(_floor_divide(m, a, b), b))
    return m.remainder(a, b)


def _c_power(a: Any, b: Any) -> Any:
    """C's pow. NumPy takes a square root for a repeated 0.5, which differs at -0 and at -inf."""
    exponent = np.asarray(b)
    if exponent.size == 1:
        has_root = exponent.item() == 0.5
    else:
        has_root = (b.shape != a.shape or 0 in b.strides) and np.count_nonzero(b == 0.5)
    if has_root and kind_of(a.dtype) == "f" and np.count_nonzero(a <= 0):
        a = np.where(b == 0.5, np.where(a == -np.inf, np.inf, a + 0), a)
    return np.power(a, b)


def _cosine(m: Any, a: Any, b: Any) -> Any:
    """a / hypot(a, b), also where that length overflows or is subnormal."""
    scale = m.maximum(m.abs(a), m.abs(b))
    x, y = a / scale, b / scale
    return m.where(m.isinf(b), a / scale, x / m.sqrt(x * x + y * y))


def _sign(m: Any, x: Any) -> Any:
    if x.dtype.kind != "c":
        return m.sign(x)
    return m.where(m.isnan(x), complex(math.nan, math.nan), m.sign(x))


def _rint(m: Any, x: Any) -> Any:
    return m.complex(m.rint(m.real(x)), m.rint(m.imag(x))) if x.dtype.kind == "c" else m.rint(x)


simd_row(
    "add",
    {"b": "{0} | {1}", "iuf": "{0} + {1}", "c": call("pk_complex_add", 2)},
    overflows=True,
    doc=("The sum", "1, 2", "3"),
    derivative=(unchanged, unchanged),
)
simd_row(
    "subtract",
    {"iuf": "{0} - {1}", "c": call("pk_complex_subtract", 2)},
    overflows=True,
    doc=("The difference", "1, 2", "-1"),
    derivative=(unchanged, lambda m, g: -g),
)
simd_row(
    "multiply",
    {"b": "{0} & {1}", "iuf": "{0} * {1}", "c": call("pk_complex_multiply", 2)},
    overflows=True,
    doc=("The product", "2, 3", "6"),
    derivative=(lambda m, g, b: g * b, lambda m, g, a: g * a),
)
simd_row(
    "divide",
    {
        float32: {"opencl": call("pk_divide", 2)},  # OpenCL's own may be 2.5 ULP off
        "f": "{0} / {1}",
        "c": call("pk_complex_divide", 2),
    },
    cost=8,
    doc=("The quotient", "1, 2", "0.5"),
    derivative=(lambda m, g, b: g / b, lambda m, g, b, out: -g * (out / b)),
)
row(
    "reciprocal",
    decomposition=lambda m, x: m.divide(1, x),
    types=_quotient_type,
    agrees="f",
    doc=("The reciprocal", "4", "0.25"),
    derivative=lambda m, g, out: -g * out * out,
)
simd_row("fma", {"f": call("pk_fma", 3)}, reference=scalar_function("fma"), types=np.hypot)

row(
    "floor_divide",
    {"iu": call("pk_int_floor_divide", 2), "f": call("pk_floor_divide", 2)},
    decomposition=_floor_divide,
    kinds="iuf",
    agrees="iu",
    domain=_DIVISOR,
    vector_kinds="f",
    cost=16,
    doc=("The quotient, rounded down", "-7, 2", "-4"),
    derivative=(flat, flat),
)
simd_row(
    "long_floor_divide",  # of int64, where the divisor is unknown and many are divided at once
    {"i": {"cpu": call("pk_long_floor_divide", 2), **on_gpus(call("pk_int_floor_divide", 2))}},
    types=np.floor_divide,
    reference=np.floor_divide,
    cost=16,
)
row(
    "remainder",
    {"iu": call("pk_int_remainder", 2), "f": call("pk_remainder", 2)},
    decomposition=_remainder,
    kinds="iuf",
    agrees="iuf",
    domain=_DIVISOR,
    vector_kinds="f",
    cost=16,
    doc=("The remainder with the sign of x2", "-7, 4", "1"),
    derivative=(unchanged, lambda m, g, a, b: -g * m.floor_divide(a, b)),
)
libm_row(
    "fmod",
    {"iu": call("pk_int_fmod", 2), "f": call("pk_fmod", 2)},
    vector_kinds="f",
    vector_routine=None,
    domain=_DIVISOR,
    cost=16,
    doc=("The remainder with the sign of x1", "-7, 4", "-3"),
    derivative=(unchanged, lambda m, g, a, b: -g * m.sign(a) * m.sign(b) * (m.abs(a) // m.abs(b))),
)
row(
    "ieee_remainder",
    {"f": on_reals("remainder", 2)},
    types=np.hypot,
    reference=scalar_function("remainder"),
    translates=(math.remainder,),
    cost=40,
)
row("gcd", {"iu": call("pk_gcd", 2)}, cost=60)

simd_row(
    "square",
    {"iuf": call("pk_square"), "c": call("pk_complex_square")},
    doc=("The square", "3", "9"),
    derivative=lambda m, g, a: 2 * (g * a),
)
libm_row(
    "pow",
    {"iu": call("pk_int_power", 2), "c": call("pk_complex_power", 2)},
    reference=_c_power,
    agrees="iuc",
    domain=_EXPONENT,
    cost=60,
    doc=("x1 to the power x2", "2, 3", "8"),
    derivative=(
        lambda m, g, a, b: m.where(b == 0, 0, g * (b * a ** (b - 1))),
        lambda m, g, a, b, out: g * m.where((a == 0) & (b >= 0), 0, out * m.log(a)),
    ),
)
simd_row(
    "sqrt",
    {"f": "pk_sqrt({0})", **on_complex("sqrt")},
    translates=(math.sqrt, cmath.sqrt),
    cost=10,
    doc=("The square root", "pk.asarray([4.0, 9.0])", "[2. 3.]"),
    derivative=lambda m, g, out: g / (2 * out),
)
row(
    "rsqrt",
    decomposition=lambda m, x: m.divide(1, m.sqrt(x)),
    types=np.sqrt,
    doc=("The reciprocal of the square root", "4", "0.5"),
    derivative=lambda m, g, out: -0.5 * g * out * out * out,
)
libm_row(
    "cbrt",
    doc=("The cube root", "-8", "-2.0"),
    derivative=lambda m, g, out: g / (3 * out * out),
)
libm_row(
    "hypot",
    translates=(),  # math.hypot takes any number of arguments
    doc=("The length of (x1, x2)", "3, 4", "5.0"),
    derivative=(lambda m, g, a, b: g * _cosine(m, a, b), lambda m, g, a, b: g * _cosine(m, b, a)),
)

simd_row("positive", {"iufc": "{0}"}, doc=("The same value", "2", "2"), derivative=unchanged)
simd_row(
    "negative",
    {"iuf": "-{0}", "c": call("pk_complex_negative")},
    overflows=True,
    doc=("The negation", "2", "-2"),
    derivative=lambda m, g: -g,
)
simd_row(
    "conjugate",
    {"iuf": "{0}", "c": "pk_conjugate({0})"},
    public="conj",
    doc=("The complex conjugate", "1 + 2j", "(1-2j)"),
    derivative=unchanged,
)
simd_row(
    "absolute",
    {"bu": "{0}", "i": "pk_abs({0})", "f": "pk_fabs({0})", "c": "pk_norm({0})"},
    public="abs",
    doc=("The absolute value", "-2", "2"),
    derivative=lambda m, g, a: g * m.sign(a),
)
simd_row(
    "fabs",
    {"f": "pk_fabs({0})"},
    translates=(math.fabs,),
    doc=("The absolute value as a float", "-2", "2.0"),
    derivative=lambda m, g, a: g * m.sign(a),
)
simd_row(
    "sign",
    {"iuf": "pk_sign({0})", "c": "pk_direction({0})"},
    decomposition=_sign,
    kinds="iufc",
    agrees="iuf",
    cost=3,
    doc=("The sign as -1, 0 or 1", "-2", "-1"),
    derivative=flat,
)
simd_row(
    "copysign",
    {"f": call("pk_copysign", 2)},
    translates=(math.copysign,),
    doc=("The size of x1 with the sign of x2", "2, -1", "-2.0"),
    derivative=(lambda m, g, a, out: g * (m.sign(a) * m.sign(out)), flat),
)

for _name, _doc in (
    ("floor", ("The whole number at or below", "1.5", "1.0")),
    ("ceil", ("The whole number at or above", "1.5", "2.0")),
    ("trunc", ("The whole part", "-1.5", "-1.0")),
):
    simd_row(_name, {"biu": "{0}", "f": call(f"pk_{_name}")}, doc=_doc, derivative=flat)
simd_row(
    "rint",
    {"f": "pk_rint({0})"},
    decomposition=_rint,
    agrees="fc",
    doc=("The nearest whole float, with halves to even", "2.5", "2.0"),
    derivative=flat,
)
row(
    "round",
    decomposition=lambda m, x: _rint(m, x) if kind_of(x.dtype) in "fc" else m.trunc(x),
    kinds="biufc",
    types=common_type,
    doc=("The nearest whole number, with halves to even", "2.5", "2.0"),
    derivative=flat,
)
libm_row(
    "nextafter",
    {"f": {"cpu": call("pk_nextafter", 2), **on_gpus(on_reals("nextafter", 2))}},
    vector_kinds="f",
    vector_routine=None,
    cost=16,
    doc=("The next float after x1 towards x2", "0.0, 1.0", "5e-324"),
    derivative=(lambda m, g, a, b: m.where(a == b, 0, g), flat),
)
row("ldexp", {"f": call("pk_ldexp", 2)}, cost=16)
