"""Standard functions that need no primitive of their own, written in the kernel language."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pkport.ir.intrinsics import fma
from pkport.translator.source.decorators import function


@function
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    gap = abs(a - b)
    return a == b or (
        math.isfinite(gap) and bool(gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))
    )


@function
def numpy_isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    y = b * 1.0
    return np.bool_(a == y or (np.isfinite(y) and abs(a - y) <= atol + rtol * abs(y)))


@function
def isqrt(n: int) -> Any:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = min(int(math.sqrt(n)), 3037000499)
    return root - (root * root > n)


@function
def perm(n: int, k: Any = None) -> Any:
    k = n if k is None else k
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    if k > n:
        return 0
    product = 1
    for factor in range(n, n - k, -1):
        product *= factor
        if not product:
            break
    return product


@function
def factorial(n: int) -> Any:
    return perm(n, n)


@function
def comb(n: int, k: int) -> Any:
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    count = int(k <= n)
    for taken in range(1, min(k, n - k) + 1):
        shared = math.gcd(count, taken)
        factor = (n - taken + 1) // (taken // shared)
        if count // shared > (2**63 - 1) // factor:
            raise OverflowError("the result does not fit in a 64-bit integer")
        count = count // shared * factor
    return count


@function
def lcm(a: Any, b: Any) -> Any:
    shared = np.gcd(a, b)
    return abs(a) // shared * abs(b) if shared else shared


@function
def modf(x: Any) -> Any:
    whole = np.trunc(x)
    return np.copysign(0 if np.isinf(x) else x - whole, x), whole


@function
def round_python_float(x: Any, digits: int) -> Any:
    """Rounds the exact decimal value, so that round(2.675, 2) is 2.67."""
    if not -22 <= digits <= 22:
        raise ValueError("a workunit rounds to at most 22 digits")
    scale = 1.0
    for _ in range(abs(digits)):
        scale *= 10.0
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < 2.0**53:
        return x
    lost = fma(x, scale, -scaled) if digits >= 0 else fma(-scaled, scale, x)
    whole = float(np.rint(scaled))
    if abs(scaled - whole) == 0.5 and lost != 0:
        whole = math.copysign(scaled + math.copysign(0.5, lost), x)
    return whole / scale if digits >= 0 else whole * scale


@function
def round_numpy_float(x: Any, digits: int) -> Any:
    scale = 1.0
    for _ in range(min(abs(digits), 309)):
        scale *= 10.0
    return np.rint(x * scale) / scale if digits >= 0 else np.rint(x / scale) * scale


@function
def round_integer(x: Any, digits: int) -> Any:
    if digits >= 0:
        return x
    if digits < -18:
        raise OverflowError("a workunit rounds an integer by at most 18 digits")
    unit = 10**-digits
    quotient, rest = divmod(x, unit)
    return (quotient + (2 * rest > unit or (2 * rest == unit and quotient % 2 == 1))) * unit


@function
def modular_power(base: int, exponent: int, modulus: int) -> Any:
    if modulus == 0 or exponent < 0:
        raise ValueError(
            "a workunit's pow() needs a modulus other than 0, and no negative exponent"
        )
    size = np.uint64(abs(modulus))
    result, factor = (
        np.uint64(1) % size,
        np.uint64(base % modulus + (modulus < 0) * -modulus) % size,
    )
    while exponent:
        if exponent & 1:
            result = _modular_product(result, factor, size)
        factor = _modular_product(factor, factor, size)
        exponent >>= 1
    return int(result) + (modulus if modulus < 0 and result else 0)


@function
def _modular_product(a: Any, b: Any, modulus: Any) -> Any:
    if modulus <= 2**32:
        return a * b % modulus
    product = np.uint64(0)
    while b:
        if b & 1:
            product = (product + a) % modulus
        a, b = (a + a) % modulus, b >> 1
    return product


@function
def sinc(x: Any) -> Any:
    angle = np.pi * (x if x != 0 else 1e-20)
    return np.sin(angle) / angle


@function
def heaviside(x: Any, at_zero: Any) -> Any:
    return at_zero if x == 0 else np.sign(x) * 0.5 + 0.5


@function
def angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


@function
def phase(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


@function
def polar(z: Any) -> Any:
    return math.hypot(z.real, z.imag), phase(z)


@function
def rect(radius: Any, angle: Any) -> Any:
    height = radius if angle else math.copysign(1, radius)  # so that inf * 0 is avoided
    return complex(radius * math.cos(angle), height * math.sin(angle))


@function
def rsqrt(x: Any) -> Any:
    return 1 / math.sqrt(x)
