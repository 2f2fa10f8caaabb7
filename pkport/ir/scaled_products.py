"""Floating-point products in which no partial product overflows or underflows.

A product is held as a mantissa and an integer exponent, and stands for
`mantissa * 2 ** (exponent * step)`. While a plain multiplication stays well in range it is all that
runs. Otherwise both factors are first scaled towards 1. Scaling by a power of two is exact, so the
result has the bits that a float with an unlimited exponent would give.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pkport.dtypes import DType, int64
from pkport.ir import build
from pkport.ir.build import call, compare, const
from pkport.ir.nodes import Assign, Body, Expr, If, Var

MOST_STEPS = 3  # so many steps take any mantissa out of the range of floats


class Scales(NamedTuple):
    """Powers of two for one precision."""

    safe: float  # a plain product is kept if its size is within this factor of 1
    large: float  # a factor is scaled if its size is not within this factor of 1
    step: float  # the scale factor, after which any product of two is `safe`


@functools.cache
def scales(dtype: DType) -> Scales:
    info = np.finfo(dtype.dtype)
    third = (info.nmant - info.minexp) // 3  # of the exponent of the least subnormal
    return Scales(2.0 ** (info.maxexp * 7 // 8), 2.0**third, 2.0 ** (2 * third))


def is_scaled(op: str | None, dtype: DType) -> bool:
    return op == "multiply" and dtype.kind in "fc"


def _size(x: Expr) -> Expr:
    if x.dtype.kind == "f":
        return call("fabs", x)
    return call("add", call("fabs", build.real(x)), call("fabs", build.imag(x)))


def _times(x: Expr, factor: Expr) -> Expr:
    if x.dtype.kind == "f":
        return call("multiply", x, factor)
    parts = (call("multiply", part(x), factor) for part in (build.real, build.imag))
    return call("complex", *parts, dtype=x.dtype)


def _by_sign(is_positive: Expr, is_negative: Expr, values: tuple[float, ...], dtype: DType) -> Expr:
    positive, negative, neither = (const(value, dtype) for value in values)
    return build.select(is_positive, positive, build.select(is_negative, negative, neither))


def _towards_one(x: Expr, exponent: Var) -> tuple[Body, Expr]:
    """Scales `x` by at most one step, which is added to `exponent`."""
    real, (_, large, step) = x.dtype.part, scales(x.dtype)
    is_large = compare("greater", _size(x), const(large, real))
    is_small = compare("less", _size(x), const(1 / large, real))
    count = Assign(exponent, call("add", exponent, _by_sign(is_large, is_small, (1, -1, 0), int64)))
    return (count,), _times(x, _by_sign(is_large, is_small, (1 / step, step, 1), real))


def multiply(mantissa: Var, exponent: Var, term: Expr) -> Body:
    """Multiplies the product by `term`."""
    dtype, safe = mantissa.dtype, scales(mantissa.dtype).safe
    factor, product = Var("factor", dtype), Var("product", dtype)
    is_safe = build.both(
        compare("less", _size(product), const(safe, dtype.part)),
        compare("greater", _size(product), const(1 / safe, dtype.part)),
    )
    is_settled = build.either(is_safe, compare("equal", mantissa, const(0, dtype)))
    left_steps, left = _towards_one(mantissa, exponent)
    right_steps, right = _towards_one(factor, exponent)
    rescale = *left_steps, *right_steps, Assign(product, call("multiply", left, right))
    return (
        Assign(factor, term),
        Assign(product, call("multiply", mantissa, factor)),
        If(build.invert(is_settled), rescale),
        Assign(mantissa, product),
    )


def combine(mantissa: Var, exponent: Var, terms: Sequence[Expr]) -> tuple[Body, Var]:
    """One term that stands for four real ones, and which need not wait for the mantissa.

    It is their plain product if that stays in range. Otherwise the first three are multiplied in
    here, and it is the last.
    """
    dtype, safe = mantissa.dtype, scales(mantissa.dtype).safe
    left, right, term = (Var(name, dtype) for name in ("left", "right", "term"))
    *earlier, last = terms
    least = const(1 / safe, dtype)
    # An overflow in either pair shows in the term, and an underflow may not.
    tests = (compare("greater", _size(x), least) for x in (left, right, term))
    is_large_enough = functools.reduce(_and, tests)
    is_zero = compare("equal", mantissa, const(0, dtype))
    is_settled = _and(
        call("bitwise_or", is_large_enough, is_zero),
        compare("less", _size(term), const(safe, dtype)),
    )
    one_by_one = (step for factor in earlier for step in multiply(mantissa, exponent, factor))
    return (
        Assign(left, call("multiply", *terms[:2])),
        Assign(right, call("multiply", *terms[2:])),
        Assign(term, call("multiply", left, right)),
        If(build.invert(is_settled), (*one_by_one, Assign(term, last))),
    ), term


def _and(a: Expr, b: Expr) -> Expr:
    return call("bitwise_and", a, b)


def join(mantissa: Var, exponent: Var, other_mantissa: Expr, other_exponent: Expr) -> Body:
    added = Assign(exponent, call("add", exponent, other_exponent))
    return added, *multiply(mantissa, exponent, other_mantissa)


def value(mantissa: Expr, exponent: Expr) -> Expr:
    """The product as a plain number."""
    real, step, scaled = mantissa.dtype.part, scales(mantissa.dtype).step, mantissa
    # Processors are slow to underflow, so a product that surely would is multiplied by 0 instead.
    is_finite = compare("less", _size(mantissa), const(np.inf, real))
    vanishes = build.both(compare("less_equal", exponent, const(-MOST_STEPS)), is_finite)
    scaled = _times(scaled, build.select(vanishes, const(0, real), const(1, real)))
    for k in range(MOST_STEPS):
        signs = compare("greater", exponent, const(k)), compare("less", exponent, const(-k))
        scaled = _times(scaled, _by_sign(*signs, (step, 1 / step, 1), real))
    return build.select(compare("equal", exponent, const(0)), mantissa, scaled)
