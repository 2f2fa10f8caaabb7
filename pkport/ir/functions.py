"""The elementwise array functions, as primitives: rows of the table, or formulas of its rows.

A formula is written once. Given NumPy it is the function's meaning, and given the IR its code.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pkport.dtypes import DType, as_dtype, bool_, complex64, float64, promote
from pkport.ir import build
from pkport.ir.nodes import Expr
from pkport.ir.primitives import PRIMITIVES, OperandType, Primitive, Signature

_SAME_NAME = """
    add bitwise_and bitwise_or bitwise_xor cbrt ceil copysign cos cosh divide equal erf erfc exp
    exp2 fabs floor fmax fmin fmod greater greater_equal hypot isfinite isinf isnan less less_equal
    lgamma log maximum minimum multiply negative nextafter not_equal positive signbit sin
    sinh sqrt square subtract trunc
"""
_OTHER_NAME = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{f"bitwise_{name}": name for name in ("invert", "left_shift", "right_shift")},
    **{"abs": "absolute", "conj": "conjugate", "tgamma": "gamma"},
}
FUNCTIONS = {name: PRIMITIVES[name] for name in _SAME_NAME.split()} | {
    name: PRIMITIVES[row] for name, row in _OTHER_NAME.items()
}


class _InIr:
    """NumPy's names for the primitives. A Python number takes the type of the other operands."""

    real, imag = staticmethod(build.real), staticmethod(build.imag)
    astype = staticmethod(build.cast)

    @staticmethod
    def _alike(operands: tuple[Any, ...]) -> tuple[Expr, ...]:
        dtype = next(each.dtype for each in operands if isinstance(each, Expr))
        return tuple(x if isinstance(x, Expr) else build.const(x, dtype) for x in operands)

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        def call(*operands: Any) -> Expr:
            op, args = PRIMITIVES[name], self._alike(operands)
            return build.apply(op, args, op.signature(*(each.dtype for each in args))[1])

        return call

    def where(self, condition: Expr, *choices: Any) -> Expr:
        return build.select(condition, *self._alike(choices))

    def complex(self, *parts: Any) -> Expr:
        re, im = self._alike(parts)
        return build.call("complex", re, im, dtype=promote(re.dtype, complex64))


class _InNumpy:
    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(np, name))
        return found

    @staticmethod
    def complex(re: Any, im: Any) -> Any:
        z = np.empty(np.shape(re), np.result_type(re, np.complex64))
        z.real, z.imag = re, im
        return z


_DIVISOR = PRIMITIVES["floor_divide"].domain
_IR, _NUMPY = _InIr(), _InNumpy()
Formula = Callable[..., Any]


def _formula(kinds: str, **columns: Any) -> Callable[[Formula], Formula]:
    """`reference`, if given, is a NumPy function that is known to agree with the formula."""

    def register(formula: Formula) -> Formula:
        name = formula.__name__.lstrip("_")
        columns.setdefault("reference", functools.partial(formula, _NUMPY))
        expand = functools.partial(formula, _IR)
        FUNCTIONS[name] = Primitive(name, {kinds: ""}, expand=expand, **columns)
        return formula

    return register


def _all_bools(*operands: OperandType) -> Signature:
    return (bool_,) * len(operands), bool_


def _like_quotient(operand: OperandType) -> Signature:
    dtype = PRIMITIVES["divide"].signature(operand, int)[1]
    return (dtype,), dtype


def _common(*operands: OperandType) -> Signature:
    dtype = as_dtype(np.result_type(*(x if isinstance(x, DType) else x() for x in operands)))
    return (dtype,) * len(operands), dtype


def _choice(condition: OperandType, *choices: OperandType) -> Signature:
    inputs, dtype = _common(*choices)
    return (bool_, *inputs), dtype


@_formula("b", rule=_all_bools, reference=np.logical_and)
def _logical_and(m: Any, a: Any, b: Any) -> Any:
    return m.bitwise_and(a, b)


@_formula("b", rule=_all_bools, reference=np.logical_or)
def _logical_or(m: Any, a: Any, b: Any) -> Any:
    return m.bitwise_or(a, b)


@_formula("b", rule=_all_bools, reference=np.logical_xor)
def _logical_xor(m: Any, a: Any, b: Any) -> Any:
    return m.bitwise_xor(a, b)


@_formula("b", rule=_all_bools, reference=np.logical_not)
def _logical_not(m: Any, x: Any) -> Any:
    return m.invert(x)


@_formula("biufc", rule=_choice)
def _where(m: Any, condition: Any, a: Any, b: Any) -> Any:
    return m.where(condition, a, b)


@_formula("biuf", types=np.maximum)
def _clip(m: Any, x: Any, low: Any, high: Any) -> Any:
    return m.minimum(m.maximum(x, low), high)


@_formula("fc", rule=_like_quotient)
def _reciprocal(m: Any, x: Any) -> Any:
    return m.divide(1, x)


@_formula("fc", types=np.sqrt)
def _rsqrt(m: Any, x: Any) -> Any:
    return m.divide(1, m.sqrt(x))


@_formula("fc", types=np.rint, reference=np.rint)
def _rint(m: Any, x: Any) -> Any:
    return m.complex(m.rint(m.real(x)), m.rint(m.imag(x))) if x.dtype.kind == "c" else m.rint(x)


@_formula("biufc", rule=_common)
def _round(m: Any, x: Any) -> Any:
    return _rint(m, x) if x.dtype.kind in "fc" else m.trunc(x)


@_formula("iufc", types=np.sign, agrees="iuf")
def _sign(m: Any, x: Any) -> Any:
    if x.dtype.kind != "c":
        return m.sign(x)
    return m.where(m.isnan(x), complex(math.nan, math.nan), m.sign(x))


def _is_short_integer(x: Any) -> bool:
    return x.dtype.kind in "iu" and x.dtype.itemsize <= 4


@_formula("iuf", types=np.floor_divide, agrees="iu", domain=_DIVISOR)
def _floor_divide(m: Any, a: Any, b: Any) -> Any:
    if _is_short_integer(a):  # which doubles divide exactly, and in lanes
        return m.astype(m.floor(m.divide(m.astype(a, float64), m.astype(b, float64))), a.dtype)
    if a.dtype.kind != "f":
        return m.floor_divide(a, b)
    return m.where(m.bitwise_or(m.isinf(a), m.isinf(b)), m.divide(a, b), m.floor_divide(a, b))


@_formula("iuf", types=np.remainder, agrees="iuf", domain=_DIVISOR)
def _remainder(m: Any, a: Any, b: Any) -> Any:
    if _is_short_integer(a):
        return m.subtract(a, m.multiply(_floor_divide(m, a, b), b))
    return m.remainder(a, b)


def _c_power(a: Any, b: Any) -> Any:
    """NumPy takes a root for a repeated 0.5, and a root differs at -0 and at -inf."""
    if b.size == 1:
        has_root = b.item() == 0.5
    else:
        has_root = (b.shape != a.shape or 0 in b.strides) and np.count_nonzero(b == 0.5)
    if has_root and np.count_nonzero(a <= 0):
        a = np.where(b == 0.5, np.where(a == -np.inf, np.inf, a + 0), a)
    return np.power(a, b)


@_formula(
    "iufc", types=np.power, reference=_c_power, agrees="iuc", domain=PRIMITIVES["power"].domain
)
def _pow(m: Any, a: Any, b: Any) -> Any:
    return m.power(a, b)


def _gap(m: Any, a: Any, b: Any) -> Any:
    """-|a - b|, which is also 0 for two equal infinities."""
    return m.where(m.equal(a, b), 0, m.negative(m.fabs(m.subtract(a, b))))


@_formula("f", types=np.logaddexp, reference=np.logaddexp)
def _logaddexp(m: Any, a: Any, b: Any) -> Any:
    return m.add(m.maximum(a, b), m.log1p(m.exp(_gap(m, a, b))))


@_formula("f", types=np.logaddexp2, reference=np.logaddexp2)
def _logaddexp2(m: Any, a: Any, b: Any) -> Any:
    return m.add(m.maximum(a, b), m.divide(m.log1p(m.exp2(_gap(m, a, b))), math.log(2)))


@_formula("fc", types=np.expm1, agrees="f")
def _expm1(m: Any, z: Any) -> Any:
    if z.dtype.kind != "c":
        return m.expm1(z)
    x, y, power = m.real(z), m.imag(z), m.exp(z)
    versine = m.multiply(2, m.square(m.sin(m.multiply(y, 0.5))))
    near = m.add(m.subtract(m.multiply(m.expm1(x), m.cos(y)), versine), 0)
    re = m.where(m.less(m.fabs(x), 1), near, m.subtract(m.real(power), 1))
    return m.complex(re, m.imag(power))


@_formula("fc", types=np.log1p, agrees="f")
def _log1p(m: Any, z: Any) -> Any:
    if z.dtype.kind != "c":
        return m.log1p(z)
    x, y = m.real(z), m.imag(z)
    far = m.log(m.complex(m.add(x, 1), y))
    near = m.multiply(m.log1p(m.add(m.multiply(x, m.add(x, 2)), m.square(y))), 0.5)
    return m.complex(m.where(m.less(m.absolute(z), 0.5), near, m.real(far)), m.imag(far))


def _zero_far_out(m: Any, far: Any, other: Any, part: Any) -> Any:
    """At infinity, C gives this zero the sign of sin(2 * other), and the standard that of other."""
    return m.where(m.isinf(far), m.copysign(0, other), part)


@_formula("fc", types=np.tanh, agrees="f")
def _tanh(m: Any, z: Any) -> Any:
    found = m.tanh(z)
    if z.dtype.kind != "c":
        return found
    return m.complex(m.real(found), _zero_far_out(m, m.real(z), m.imag(z), m.imag(found)))


@_formula("fc", types=np.tan, agrees="f")
def _tan(m: Any, z: Any) -> Any:
    found = m.tan(z)
    if z.dtype.kind != "c":
        return found
    return m.complex(_zero_far_out(m, m.imag(z), m.real(z), m.real(found)), m.imag(found))


def _complex_log(m: Any, z: Any, base: float) -> Any:
    natural, scale = m.log(z), 1 / math.log(base)
    return m.complex(m.multiply(m.real(natural), scale), m.multiply(m.imag(natural), scale))


@_formula("fc", types=np.log2, reference=np.log2)
def _log2(m: Any, z: Any) -> Any:
    return _complex_log(m, z, 2) if z.dtype.kind == "c" else m.log2(z)


@_formula("fc", types=np.log10, reference=np.log10)
def _log10(m: Any, z: Any) -> Any:
    return _complex_log(m, z, 10) if z.dtype.kind == "c" else m.log10(z)
