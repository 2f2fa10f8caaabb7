"""The rows of exponentials, logarithms, trigonometry and special functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from pkport.dtypes import float32
from pkport.ir.primitives.libm import libm_row, on_reals, scalar_function
from pkport.ir.primitives.table import row

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
# Each is a Bernoulli number B(2n) over 2n, from the last term to the first.
_DIGAMMA_SERIES = 1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12
_DIGAMMA_SHIFT = 10  # from here up, the series is exact to double precision


def _expm1(m: Any, z: Any) -> Any:
    if z.dtype.kind != "c":
        return m.expm1(z)
    x, y, power = m.real(z), m.imag(z), m.exp(z)
    versine = m.multiply(2, m.square(m.sin(m.multiply(y, 0.5))))
    near = m.add(m.subtract(m.multiply(m.expm1(x), m.cos(y)), versine), 0)
    re = m.where(m.less(m.fabs(x), 1), near, m.subtract(m.real(power), 1))
    return m.complex(re, m.imag(power))


def _log1p(m: Any, z: Any) -> Any:
    if z.dtype.kind != "c":
        return m.log1p(z)
    x, y = m.real(z), m.imag(z)
    far = m.log(m.complex(m.add(x, 1), y))
    near = m.multiply(m.log1p(m.add(m.multiply(x, m.add(x, 2)), m.square(y))), 0.5)
    return m.complex(m.where(m.less(m.absolute(z), 0.5), near, m.real(far)), m.imag(far))


def _complex_log(m: Any, z: Any, base: float) -> Any:
    natural, scale = m.log(z), 1 / math.log(base)
    return m.complex(m.multiply(m.real(natural), scale), m.multiply(m.imag(natural), scale))


def _gap(m: Any, a: Any, b: Any) -> Any:
    """-|a - b|, which is also 0 for two equal infinities."""
    return m.where(m.equal(a, b), 0, m.negative(m.fabs(m.subtract(a, b))))


def _logistic(m: Any, exp: Any, a: Any, b: Any) -> Any:
    """exp(a) / (exp(a) + exp(b)), which is a half for two equal infinities too."""
    ratio = exp(m.where(a == b, 0, -m.abs(a - b)))
    return m.where(a < b, ratio, 1) / (1 + ratio)


def _zero_at_infinity(m: Any, far: Any, other: Any, part: Any) -> Any:
    """Where `far` is infinite, the array API wants `other`'s sign, and C gives sin(2 * other)'s."""
    return m.where(m.isinf(far), m.copysign(0, other), part)


def _tan(m: Any, z: Any) -> Any:
    w = m.tan(z)
    if z.dtype.kind != "c":
        return w
    return m.complex(_zero_at_infinity(m, m.imag(z), m.real(z), m.real(w)), m.imag(w))


def _tanh(m: Any, z: Any) -> Any:
    w = m.tanh(z)
    if z.dtype.kind != "c":
        return w
    return m.complex(m.real(w), _zero_at_infinity(m, m.real(z), m.imag(z), m.imag(w)))


def _tanh_derivative(m: Any, g: Any, a: Any) -> Any:
    """1 - tanh(a)**2 would cancel: in float32 it is 0 from a = 9 up."""
    decay = m.exp(-m.abs(a))
    sech = 2 * decay / (1 + decay * decay)
    return g * sech * sech


def _over_squares(m: Any, g: Any, top: Any, other: Any) -> Any:
    """g * top / (top**2 + other**2), or 0 where both are 0."""
    scale = m.maximum(m.abs(top), m.abs(other))
    top, other = top / scale, other / scale
    return m.where(scale == 0, 0, g * (top / (top * top + other * other)) / scale)


def _digamma(m: Any, x: Any) -> Any:
    z = m.where(x < 0, 1 - x, x)
    far = z + _DIGAMMA_SHIFT
    series, inverse_square = 0.0, 1 / (far * far)
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) * inverse_square
    digamma = m.log(far) - 0.5 / far - series
    for k in range(_DIGAMMA_SHIFT):
        digamma = digamma - 1 / (z + k)
    part = x - m.rint(x)
    reflected = m.where(part == 0, math.nan, digamma - math.pi / m.tan(math.pi * part))
    return m.where(x < 0, reflected, digamma)


_complex_row = functools.partial(libm_row, is_complex=True)

_complex_row("exp", doc=("The exponential", "0", "1.0"), derivative=lambda m, g, out: g * out)
libm_row("exp2", doc=("The power of two", "3", "8.0"), derivative=lambda m, g, out: g * out * _LN2)
libm_row(
    "expm1",
    decomposition=_expm1,
    agrees="f",
    doc=("The exponential minus one", "1e-20", "1e-20"),
    derivative=lambda m, g, a: g * m.exp(a),
)
_complex_row(
    "log",
    translates=(),  # math.log and cmath.log also take a base
    doc=("The natural logarithm", "0", "-inf"),
    derivative=lambda m, g, a: g / a,
)
libm_row(
    "log2",
    decomposition=lambda m, z: _complex_log(m, z, 2) if z.dtype.kind == "c" else m.log2(z),
    agrees="fc",
    doc=("The logarithm to base 2", "8", "3.0"),
    derivative=lambda m, g, a: g / (a * _LN2),
)
libm_row(
    "log10",
    decomposition=lambda m, z: _complex_log(m, z, 10) if z.dtype.kind == "c" else m.log10(z),
    agrees="fc",
    doc=("The logarithm to base 10", "100", "2.0"),
    derivative=lambda m, g, a: g * (1 / _LN10) / a,
)
libm_row(
    "log1p",
    decomposition=_log1p,
    agrees="f",
    doc=("The logarithm of one more", "1e-20", "1e-20"),
    derivative=lambda m, g, a: g / (a + 1),
)
row(
    "logaddexp",
    decomposition=lambda m, a, b: m.add(m.maximum(a, b), m.log1p(m.exp(_gap(m, a, b)))),
    kinds="f",
    agrees="f",
    doc=("log(exp(x1) + exp(x2))", "1000, 0", "1000.0"),
    derivative=(
        lambda m, g, a, b: g * _logistic(m, m.exp, a, b),
        lambda m, g, a, b: g * _logistic(m, m.exp, b, a),
    ),
)
row(
    "logaddexp2",
    decomposition=lambda m, a, b: m.add(
        m.maximum(a, b), m.divide(m.log1p(m.exp2(_gap(m, a, b))), _LN2)
    ),
    kinds="f",
    agrees="f",
    doc=("log2(2**x1 + 2**x2)", "3, 3", "4.0"),
    derivative=(
        lambda m, g, a, b: g * _logistic(m, m.exp2, a, b),
        lambda m, g, a, b: g * _logistic(m, m.exp2, b, a),
    ),
)

_complex_row("sin", doc=("The sine", "0", "0.0"), derivative=lambda m, g, a: g * m.cos(a))
_complex_row("cos", doc=("The cosine", "0", "1.0"), derivative=lambda m, g, a: -g * m.sin(a))
_complex_row(
    "tan",
    decomposition=_tan,
    agrees="f",
    doc=("The tangent", "0", "0.0"),
    derivative=lambda m, g, out: g * (1 + out * out),
)
_complex_row(
    "asin",
    doc=("The inverse sine", "0", "0.0"),
    derivative=lambda m, g, a: g / m.sqrt((1 - a) * (1 + a)),
)
_complex_row(
    "acos",
    doc=("The inverse cosine", "1", "0.0"),
    derivative=lambda m, g, a: -g / m.sqrt((1 - a) * (1 + a)),
)
_complex_row(
    "atan",
    doc=("The inverse tangent", "0", "0.0"),
    derivative=lambda m, g, a: m.where(m.abs(a) > 1, g / a / (a + 1 / a), g / (1 + a * a)),
)
libm_row(
    "atan2",
    doc=("The angle of the point (x2, x1)", "0, 1", "0.0"),
    derivative=(
        lambda m, g, a, b: _over_squares(m, g, b, a),
        lambda m, g, a, b: _over_squares(m, -g, a, b),
    ),
)

_complex_row(
    "sinh", doc=("The hyperbolic sine", "0", "0.0"), derivative=lambda m, g, a: g * m.cosh(a)
)
_complex_row(
    "cosh", doc=("The hyperbolic cosine", "0", "1.0"), derivative=lambda m, g, a: g * m.sinh(a)
)
_complex_row(
    "tanh",
    decomposition=_tanh,
    agrees="f",
    doc=("The hyperbolic tangent", "0", "0.0"),
    derivative=_tanh_derivative,
)
_complex_row(
    "asinh",
    doc=("The inverse hyperbolic sine", "0", "0.0"),
    derivative=lambda m, g, a: g / m.hypot(a, 1),
)
_complex_row(
    "acosh",
    doc=("The inverse hyperbolic cosine", "1", "0.0"),
    derivative=lambda m, g, a: g / m.sqrt(a - 1) / m.sqrt(a + 1),
)
_complex_row(
    "atanh",
    doc=("The inverse hyperbolic tangent", "1", "inf"),
    derivative=lambda m, g, a: g / ((1 - a) * (1 + a)),
)

libm_row(
    "erf",
    doc=("The error function", "0", "0.0"),
    derivative=lambda m, g, a: g * _ERF_SLOPE * m.exp(-a * a),
)
libm_row(
    "erfc",
    doc=("One minus the error function", "0", "1.0"),
    derivative=lambda m, g, a: g * -_ERF_SLOPE * m.exp(-a * a),
)
# CUDA's single-precision gamma functions are more than 4 ULP off.
libm_row(
    "tgamma",
    {float32: {"cuda": "float({lib}tgamma(double({0})))"}},
    name="gamma",
    vector_routine=None,
    doc=("The gamma function", "4", "6.0"),
    derivative=lambda m, g, a, out: g * out * _digamma(m, a),
)
libm_row(
    "lgamma",
    {float32: {"cuda": "float({lib}lgamma(double({0})))"}},
    vector_routine=None,
    doc=("The logarithm of the gamma function's size", "1", "0.0"),
    derivative=lambda m, g, a: g * _digamma(m, a),
)
for _name in "j0", "j1":
    # clang has no builtins for these, so the CPU's prelude declares them. OpenCL's defines them.
    _spelling = {**dict.fromkeys(("cpu", "opencl"), f"pk_{_name}({{0}})"), "cuda": on_reals(_name)}
    row(
        f"bessel_{_name}",
        {"f": _spelling},
        types=np.cbrt,
        reference=scalar_function(_name),
        cost=40,
    )
