"""The derivatives of the elementwise functions, by the names that `FUNCTIONS` has.

A row has a formula for each operand, or None where that gets no gradient. A formula takes the
functions as `m`, the result's gradient as `g`, and then only those that it needs of the operands
(`a`, `b`, `c`) and the result (`out`), so that no other is kept. At ties and kinks it gives what
PyTorch does. Factors are applied in an order in which no step overflows or underflows before the
result does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

Formula = Callable[..., Any]

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
# Each is a Bernoulli number B(2n) over 2n, from the last term to the first.
_DIGAMMA_SERIES = 1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12
_DIGAMMA_SHIFT = 10  # from here up, the series is exact to double precision


def unchanged(m: Any, g: Any) -> Any:
    return g


def _flat(m: Any, g: Any) -> Any:
    """Zero, even where `g` is infinite."""
    return m.where(g == 0, g, 0)


def _digamma(m: Any, x: Any) -> Any:
    z = m.where(x < 0, 1 - x, x)
    far = z + _DIGAMMA_SHIFT
    series, inverse_square = 0.0, 1 / (far * far)
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) * inverse_square
    found = m.log(far) - 0.5 / far - series
    for k in range(_DIGAMMA_SHIFT):
        found = found - 1 / (z + k)
    part = x - m.rint(x)
    reflected = m.where(part == 0, math.nan, found - math.pi / m.tan(math.pi * part))
    return m.where(x < 0, reflected, found)


def _shared(m: Any, g: Any, loses: Any, ties: Any) -> Any:
    return m.where(loses, 0, m.where(ties, 0.5 * g, g))


def _over_squares(m: Any, g: Any, top: Any, other: Any) -> Any:
    """g * top / (top**2 + other**2), or 0 where both are."""
    scale = m.maximum(m.abs(top), m.abs(other))
    top, other = top / scale, other / scale
    return m.where(scale == 0, 0, g * (top / (top * top + other * other)) / scale)


def _cosine(m: Any, a: Any, b: Any) -> Any:
    """a / hypot(a, b), also where that length overflows or is subnormal."""
    scale = m.maximum(m.abs(a), m.abs(b))
    x, y = a / scale, b / scale
    return m.where(m.isinf(b), a / scale, x / m.sqrt(x * x + y * y))


def _logistic(m: Any, exp: Any, a: Any, b: Any) -> Any:
    """exp(a) / (exp(a) + exp(b)), which is a half for two equal infinities too."""
    ratio = exp(m.where(a == b, 0, -m.abs(a - b)))
    return m.where(a < b, ratio, 1) / (1 + ratio)


def _tanh(m: Any, g: Any, a: Any) -> Any:
    """1 - tanh(a)**2 would cancel: in float32 it is 0 from a = 9 up."""
    decay = m.exp(-m.abs(a))
    sech = 2 * decay / (1 + decay * decay)
    return g * sech * sech


DERIVATIVES: dict[str, tuple[Formula | None, ...]] = {
    **dict.fromkeys(("ceil", "floor", "rint", "round", "sign", "trunc"), (_flat,)),
    **dict.fromkeys(("positive", "conj"), (unchanged,)),
    **dict.fromkeys(("abs", "fabs"), (lambda m, g, a: g * m.sign(a),)),
    "negative": (lambda m, g: -g,),
    "add": (unchanged, unchanged),
    "subtract": (unchanged, lambda m, g: -g),
    "multiply": (lambda m, g, b: g * b, lambda m, g, a: g * a),
    "divide": (lambda m, g, b: g / b, lambda m, g, b, out: -g * (out / b)),
    "floor_divide": (_flat, _flat),
    "remainder": (unchanged, lambda m, g, a, b: -g * m.floor_divide(a, b)),
    "fmod": (unchanged, lambda m, g, a, b: -g * m.sign(a) * m.sign(b) * (m.abs(a) // m.abs(b))),
    "reciprocal": (lambda m, g, out: -g * out * out,),
    "square": (lambda m, g, a: 2 * (g * a),),
    "sqrt": (lambda m, g, out: g / (2 * out),),
    "rsqrt": (lambda m, g, out: -0.5 * g * out * out * out,),
    "cbrt": (lambda m, g, out: g / (3 * out * out),),
    "pow": (
        lambda m, g, a, b: m.where(b == 0, 0, g * (b * a ** (b - 1))),
        lambda m, g, a, b, out: g * m.where((a == 0) & (b >= 0), 0, out * m.log(a)),
    ),
    "hypot": (lambda m, g, a, b: g * _cosine(m, a, b), lambda m, g, a, b: g * _cosine(m, b, a)),
    "exp": (lambda m, g, out: g * out,),
    "exp2": (lambda m, g, out: g * out * _LN2,),
    "expm1": (lambda m, g, a: g * m.exp(a),),
    "log": (lambda m, g, a: g / a,),
    "log2": (lambda m, g, a: g / (a * _LN2),),
    "log10": (lambda m, g, a: g * (1 / _LN10) / a,),
    "log1p": (lambda m, g, a: g / (a + 1),),
    "logaddexp": (
        lambda m, g, a, b: g * _logistic(m, m.exp, a, b),
        lambda m, g, a, b: g * _logistic(m, m.exp, b, a),
    ),
    "logaddexp2": (
        lambda m, g, a, b: g * _logistic(m, m.exp2, a, b),
        lambda m, g, a, b: g * _logistic(m, m.exp2, b, a),
    ),
    "sin": (lambda m, g, a: g * m.cos(a),),
    "cos": (lambda m, g, a: -g * m.sin(a),),
    "tan": (lambda m, g, out: g * (1 + out * out),),
    "asin": (lambda m, g, a: g / m.sqrt((1 - a) * (1 + a)),),
    "acos": (lambda m, g, a: -g / m.sqrt((1 - a) * (1 + a)),),
    "atan": (lambda m, g, a: m.where(m.abs(a) > 1, g / a / (a + 1 / a), g / (1 + a * a)),),
    "atan2": (
        lambda m, g, a, b: _over_squares(m, g, b, a),
        lambda m, g, a, b: _over_squares(m, -g, a, b),
    ),
    "sinh": (lambda m, g, a: g * m.cosh(a),),
    "cosh": (lambda m, g, a: g * m.sinh(a),),
    "tanh": (_tanh,),
    "asinh": (lambda m, g, a: g / m.hypot(a, 1),),
    "acosh": (lambda m, g, a: g / m.sqrt(a - 1) / m.sqrt(a + 1),),
    "atanh": (lambda m, g, a: g / ((1 - a) * (1 + a)),),
    "erf": (lambda m, g, a: g * _ERF_SLOPE * m.exp(-a * a),),
    "erfc": (lambda m, g, a: g * -_ERF_SLOPE * m.exp(-a * a),),
    "lgamma": (lambda m, g, a: g * _digamma(m, a),),
    "tgamma": (lambda m, g, a, out: g * out * _digamma(m, a),),
    "copysign": (lambda m, g, a, out: g * (m.sign(a) * m.sign(out)), _flat),
    "nextafter": (lambda m, g, a, b: m.where(a == b, 0, g), _flat),
    "maximum": (
        lambda m, g, a, b: _shared(m, g, a < b, a == b),
        lambda m, g, a, b: _shared(m, g, b < a, a == b),
    ),
    "minimum": (
        lambda m, g, a, b: _shared(m, g, a > b, a == b),
        lambda m, g, a, b: _shared(m, g, b > a, a == b),
    ),
    "fmax": (
        lambda m, g, a, b: m.where((a >= b) | m.isnan(b), g, 0),
        lambda m, g, a, b: m.where((a >= b) | m.isnan(b), 0, g),
    ),
    "fmin": (
        lambda m, g, a, b: m.where((a <= b) | m.isnan(b), g, 0),
        lambda m, g, a, b: m.where((a <= b) | m.isnan(b), 0, g),
    ),
    "where": (None, lambda m, g, a: m.where(a, g, 0), lambda m, g, a: m.where(a, 0, g)),
    "clip": (
        lambda m, g, a, b, c: m.where((a >= b) & (a <= c), g, 0),
        lambda m, g, a, b, out: m.where((out == b) & (a != b), g, 0),
        lambda m, g, a, b, c, out: m.where(((a > c) | (b > c)) & (out != b), g, 0),
    ),
}
