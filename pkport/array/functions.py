"""`pk.sqrt` and its kin: one meaning on Views, on numbers and in kernels, which is NumPy's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pkport import dtypes
from pkport._core import DeviceArray
from pkport.array import elementwise
from pkport.array.creation import as_data, asarray
from pkport.ir.primitives import PRIMITIVES
from pkport.translator import arithmetic, indexing
from pkport.translator.frame import Frame
from pkport.translator.registry import handler_of, translates
from pkport.translator.values import Literal, Value
from pkport.views.view import share

_NUMBERS = int, float, complex, np.number, np.bool_
_NOT_GIVEN: Any = object()


class Unary(Protocol):
    def __call__(
        self, x: Any = ..., /, profiler_name: str | None = None, *, view: Any = ...
    ) -> Any: ...


class Binary(Protocol):
    def __call__(self, x1: Any, x2: Any, /, profiler_name: str | None = None) -> Any: ...


def _dtype(number: Any) -> dtypes.DType:
    return dtypes.as_dtype(np.asarray(number).dtype)


def _compute(name: str, *operands: Any) -> Any:
    """A primitive: numbers give a NumPy scalar, and anything else gives a View."""
    if not all(isinstance(each, _NUMBERS) for each in operands):
        plain = [x.data[()] if getattr(x, "_is_element", False) else x for x in operands]
        if not all(isinstance(each, _NUMBERS) for each in plain):
            return elementwise.apply(name, operands)
        return share(np.asarray(_compute(name, *plain)))[()]  # an element again, with no launch
    op = PRIMITIVES[name]
    assert op.reference
    types: list[Any] = [
        type(x) if type(x) in (int, float, complex) else _dtype(x) for x in operands
    ]
    inputs, _ = op.signature(*types)
    with np.errstate(all="ignore"):
        return op.reference(*(dtype(x) for dtype, x in zip(inputs, operands, strict=True)))


def _in_kernel(name: str, frame: Frame, *operands: Value) -> Value:
    return arithmetic.apply(frame.out, name, *operands)


def _publish(function: Any, name: str, summary: str, arguments: str, result: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"{summary}, of numbers or element by element.\n\n"
        f">>> print(pk.{name}({arguments}))\n{result}\n"
    )
    return function


def _unary(
    name: str,
    summary: str,
    argument: str,
    result: str,
    primitive: str = "",
    *,
    formula: Callable[[Any], Any] | None = None,
    handler: Callable[..., Value] | None = None,
) -> Unary:
    """It is the primitive of its own name, or another, or a formula with its handler."""
    compute = formula or functools.partial(_compute, primitive or name)

    # PyKokkos names the operand `view`, and takes a label for its profiler.
    def function(
        x: Any = _NOT_GIVEN, /, profiler_name: str | None = None, *, view: Any = _NOT_GIVEN
    ) -> Any:
        if (x is _NOT_GIVEN) == (view is _NOT_GIVEN) or not isinstance(profiler_name, str | None):
            raise TypeError(f"{name} takes one number or array")
        return compute(view if x is _NOT_GIVEN else x)

    translates(function)(handler or (lambda frame, x, /: _in_kernel(primitive or name, frame, x)))
    published: Unary = _publish(function, name, summary, argument, result)
    return published


def _binary(name: str, summary: str, arguments: str, result: str, primitive: str = "") -> Binary:
    def function(x1: Any, x2: Any, /, profiler_name: str | None = None) -> Any:
        return _compute(primitive or name, x1, x2)

    translates(function)(lambda frame, x, y, /: _in_kernel(primitive or name, frame, x, y))
    published: Binary = _publish(function, name, summary, arguments, result)
    return published


def _round(x: Any) -> Any:
    kind = _dtype(x).kind if isinstance(x, _NUMBERS) else as_data(x).dtype.kind
    return _compute("rint" if kind in "fc" else "trunc", x)


def _inverse(frame: Frame, x: Value, /) -> Value:
    return _in_kernel("divide", frame, Literal(1), x)


abs = _unary("abs", "The absolute value", "-2", "2", "absolute")
acos = _unary("acos", "The inverse cosine", "1", "0.0", "arccos")
acosh = _unary("acosh", "The inverse hyperbolic cosine", "1", "0.0", "arccosh")
asin = _unary("asin", "The inverse sine", "0", "0.0", "arcsin")
asinh = _unary("asinh", "The inverse hyperbolic sine", "0", "0.0", "arcsinh")
atan = _unary("atan", "The inverse tangent", "0", "0.0", "arctan")
atan2 = _binary("atan2", "The angle of the point (x2, x1)", "0, 1", "0.0", "arctan2")
atanh = _unary("atanh", "The inverse hyperbolic tangent", "1", "inf", "arctanh")
cbrt = _unary("cbrt", "The cube root", "-8", "-2.0")
ceil = _unary("ceil", "The whole number at or above", "1.5", "2.0")
conj = _unary("conj", "The complex conjugate", "1 + 2j", "(1-2j)", "conjugate")
copysign = _binary("copysign", "The size of x1 with the sign of x2", "2, -1", "-2.0")
cos = _unary("cos", "The cosine", "0", "1.0")
cosh = _unary("cosh", "The hyperbolic cosine", "0", "1.0")
erf = _unary("erf", "The error function", "0", "0.0")
erfc = _unary("erfc", "One minus the error function", "0", "1.0")
exp = _unary("exp", "The exponential", "0", "1.0")
exp2 = _unary("exp2", "The power of two", "3", "8.0")
expm1 = _unary("expm1", "The exponential minus one", "1e-20", "1e-20")
fabs = _unary("fabs", "The absolute value as a float", "-2", "2.0")
floor = _unary("floor", "The whole number at or below", "1.5", "1.0")
fmax = _binary("fmax", "The greater that is no NaN", "1, pk.nan", "1.0")
fmin = _binary("fmin", "The lesser that is no NaN", "1, pk.nan", "1.0")
fmod = _binary("fmod", "The remainder with the sign of x1", "-7, 4", "-3")
hypot = _binary("hypot", "The length of (x1, x2)", "3, 4", "5.0")
isfinite = _unary("isfinite", "The test for being neither infinite nor NaN", "pk.inf", "False")
isinf = _unary("isinf", "The test for an infinity", "pk.inf", "True")
isnan = _unary("isnan", "The test for NaN", "pk.nan", "True")
lgamma = _unary("lgamma", "The logarithm of the gamma function's size", "1", "0.0")
log = _unary("log", "The natural logarithm", "0", "-inf")
log10 = _unary("log10", "The logarithm to base 10", "100", "2.0")
log1p = _unary("log1p", "The logarithm of one more", "1e-20", "1e-20")
log2 = _unary("log2", "The logarithm to base 2", "8", "3.0")
negative = _unary("negative", "The negation", "2", "-2")
positive = _unary("positive", "The same value", "2", "2")
pow = _binary("pow", "x1 to the power x2", "2, 3", "8", "power")
remainder = _binary("remainder", "The remainder with the sign of x2", "-7, 4", "1")
rint = _unary("rint", "The nearest whole float, with halves to even", "2.5", "2.0")
sign = _unary("sign", "The sign as -1, 0 or 1", "-2", "-1")
sin = _unary("sin", "The sine", "0", "0.0")
sinh = _unary("sinh", "The hyperbolic sine", "0", "0.0")
sqrt = _unary("sqrt", "The square root", "pk.asarray([4.0, 9.0])", "[2. 3.]")
square = _unary("square", "The square", "3", "9")
tan = _unary("tan", "The tangent", "0", "0.0")
tanh = _unary("tanh", "The hyperbolic tangent", "0", "0.0")
tgamma = _unary("tgamma", "The gamma function", "4", "6.0", "gamma")
trunc = _unary("trunc", "The whole part", "-1.5", "-1.0")
reciprocal = _unary(
    *("reciprocal", "The reciprocal", "4", "0.25"),
    formula=lambda x: _compute("divide", 1, x),
    handler=_inverse,
)
rsqrt = _unary(
    *("rsqrt", "The reciprocal of the square root", "4", "0.5"),
    formula=lambda x: _compute("divide", 1, _compute("sqrt", x)),
    handler=lambda frame, x, /: _inverse(frame, _in_kernel("sqrt", frame, x)),
)
round = _unary(
    *("round", "The nearest whole number, with halves to even", "2.5", "2.0"),
    formula=_round,
    handler=handler_of(np.round),
)


def real(x: Any, /) -> Any:
    """The real part. Where a dtype is expected, `pk.real` itself means the default precision.

    >>> pk.real(1 + 2j), pk.View([1], pk.real).dtype
    (1.0, pkport.float64)
    """
    if isinstance(x, _NUMBERS):
        return x.real
    data = as_data(x)
    if isinstance(data, np.ndarray):
        return asarray(data.real, copy=True)
    kind = dtypes.ALL.index(dtypes.as_dtype(data.dtype).part)
    where = data.device, False, data.owner, data.stream
    parts = DeviceArray(data.address, kind, data.shape, data.strides, *where)
    return asarray(share(parts), copy=True)


real.names_default_precision = True  # type: ignore[attr-defined]
translates(real)(lambda frame, z, /: indexing.attribute(frame, z, "real"))
