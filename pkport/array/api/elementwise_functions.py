"""`pk.sqrt` and its kin: one meaning on Views, on numbers and in kernels."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np

from pkport import dtypes, strided
from pkport._core import as_result, call_small
from pkport.array import elementwise, operands
from pkport.array.api.signatures import Binary, KeepsInts, Test, Unary
from pkport.array.kernels.mapping import copy_of
from pkport.array.operands import NOT_GIVEN, as_data
from pkport.classifier import NUMBERS, PYTHON_NUMBERS, tensor_among
from pkport.ir.functions import FUNCTIONS
from pkport.ir.primitives import COMPARISONS
from pkport.runtime.recording import overridable, recordable
from pkport.translator.language import arithmetic
from pkport.translator.library.registry import handler_of, translates
from pkport.views import small, storage
from pkport.views.view import View, share

F = TypeVar("F")


def compute(name: str, *values: Any) -> Any:
    """Numbers give a NumPy scalar, and anything else gives a View."""
    if (found := call_small(small.TABLES[name], *values)) is not None:
        return found
    if (tensor := tensor_among(*values)) is not None:
        return tensor.__pkport_override__(name)(*values)
    if not all(isinstance(each, NUMBERS) for each in values):
        return as_result(elementwise.apply(name, *values))
    if name in COMPARISONS and all(type(each) is int for each in values):
        return np.bool_(arithmetic.OPERATORS[name](*values))
    types: list[Any] = [
        type(x) if type(x) in PYTHON_NUMBERS else dtypes.as_dtype(np.result_type(x)) for x in values
    ]
    return np.asarray(small.quietly(small.meaning(name, *types), *values))[()]


def _publish(function: Any, name: str, summary: str, arguments: str, result: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"{summary}, of numbers or element by element.\n\n"
        f">>> print(pk.{name}({arguments}))\n{result}\n"
    )
    return function


def _require_label(name: str, label: Any, wanted: str) -> None:
    if not isinstance(label, str):
        raise TypeError(f"{name} takes {wanted}, and then only a label, not {label!r:.40}")


@overload
def _unary(name: Test, summary: str, argument: str, result: str) -> Unary[bool, bool]: ...  # type: ignore[overload-overlap]
@overload
def _unary(name: KeepsInts, summary: str, argument: str, result: str) -> Unary[int, float]: ...  # type: ignore[overload-overlap]
@overload
def _unary(name: str, summary: str, argument: str, result: str) -> Unary[float, float]: ...
def _unary(name: str, summary: str, argument: str, result: str) -> Any:
    table = small.TABLES[name]

    # PyKokkos names the operand `view`, and takes a label for its profiler.
    def function(
        x: Any = NOT_GIVEN, /, profiler_name: str | None = None, *, view: Any = NOT_GIVEN
    ) -> Any:
        if profiler_name is not None:
            _require_label(name, profiler_name, "one number or array")
        if view is NOT_GIVEN and (found := call_small(table, x)) is not None:
            return found
        return compute(name, operands.sole_operand(name, x, view))

    translates(function)(lambda frame, x, /: arithmetic.apply(frame.out, FUNCTIONS[name], x))
    return _publish(function, name, summary, argument, result)


@overload
def _binary(name: Test, summary: str, arguments: str, result: str) -> Binary[bool, bool]: ...  # type: ignore[overload-overlap]
@overload
def _binary(name: KeepsInts, summary: str, arguments: str, result: str) -> Binary[int, float]: ...  # type: ignore[overload-overlap]
@overload
def _binary(name: str, summary: str, arguments: str, result: str) -> Binary[float, float]: ...
def _binary(name: str, summary: str, arguments: str, result: str) -> Any:
    table = small.TABLES[name]

    def function(x1: Any, x2: Any, /, profiler_name: str | None = None) -> Any:
        if profiler_name is not None:
            _require_label(name, profiler_name, "two numbers or arrays")
        found = call_small(table, x1, x2)
        return compute(name, x1, x2) if found is None else found

    translates(function)(lambda frame, x, y, /: arithmetic.apply(frame.out, FUNCTIONS[name], x, y))
    return _publish(function, name, summary, arguments, result)


def in_kernels_as(model: Any) -> Callable[[F], F]:
    """In a workunit, the function is translated as this one of NumPy's is."""

    def register(function: F) -> F:
        handler = handler_of(model)
        assert handler
        translates(function)(handler)
        return function

    return register


abs = _unary("abs", "The absolute value", "-2", "2")
acos = _unary("acos", "The inverse cosine", "1", "0.0")
acosh = _unary("acosh", "The inverse hyperbolic cosine", "1", "0.0")
add = _binary("add", "The sum", "1, 2", "3")
asin = _unary("asin", "The inverse sine", "0", "0.0")
asinh = _unary("asinh", "The inverse hyperbolic sine", "0", "0.0")
atan = _unary("atan", "The inverse tangent", "0", "0.0")
atan2 = _binary("atan2", "The angle of the point (x2, x1)", "0, 1", "0.0")
atanh = _unary("atanh", "The inverse hyperbolic tangent", "1", "inf")
bitwise_and = _binary("bitwise_and", "The bits that both have", "6, 3", "2")
bitwise_invert = _unary("bitwise_invert", "The other bits", "0", "-1")
bitwise_left_shift = _binary("bitwise_left_shift", "The bits of x1 moved up by x2", "1, 3", "8")
bitwise_or = _binary("bitwise_or", "The bits that either has", "6, 3", "7")
bitwise_right_shift = _binary("bitwise_right_shift", "The bits of x1 moved down by x2", "8, 3", "1")
bitwise_xor = _binary("bitwise_xor", "The bits that only one has", "6, 3", "5")
cbrt = _unary("cbrt", "The cube root", "-8", "-2.0")
ceil = _unary("ceil", "The whole number at or above", "1.5", "2.0")
conj = _unary("conj", "The complex conjugate", "1 + 2j", "(1-2j)")
copysign = _binary("copysign", "The size of x1 with the sign of x2", "2, -1", "-2.0")
cos = _unary("cos", "The cosine", "0", "1.0")
cosh = _unary("cosh", "The hyperbolic cosine", "0", "1.0")
divide = _binary("divide", "The quotient", "1, 2", "0.5")
equal = _binary("equal", "The test x1 == x2", "pk.asarray([1, 2]), 2", "[False  True]")
erf = _unary("erf", "The error function", "0", "0.0")
erfc = _unary("erfc", "One minus the error function", "0", "1.0")
exp = _unary("exp", "The exponential", "0", "1.0")
exp2 = _unary("exp2", "The power of two", "3", "8.0")
expm1 = _unary("expm1", "The exponential minus one", "1e-20", "1e-20")
fabs = _unary("fabs", "The absolute value as a float", "-2", "2.0")
floor = _unary("floor", "The whole number at or below", "1.5", "1.0")
floor_divide = _binary("floor_divide", "The quotient, rounded down", "-7, 2", "-4")
fmax = _binary("fmax", "The greater that is no NaN", "1, pk.nan", "1.0")
fmin = _binary("fmin", "The lesser that is no NaN", "1, pk.nan", "1.0")
fmod = _binary("fmod", "The remainder with the sign of x1", "-7, 4", "-3")
greater = _binary("greater", "The test x1 > x2", "1, 1", "False")
greater_equal = _binary("greater_equal", "The test x1 >= x2", "1, 1", "True")
hypot = _binary("hypot", "The length of (x1, x2)", "3, 4", "5.0")
isfinite = _unary("isfinite", "The test for being neither infinite nor NaN", "pk.inf", "False")
isinf = _unary("isinf", "The test for an infinity", "pk.inf", "True")
isnan = _unary("isnan", "The test for NaN", "pk.nan", "True")
less = _binary("less", "The test x1 < x2", "1, 1", "False")
less_equal = _binary("less_equal", "The test x1 <= x2", "1, 1", "True")
lgamma = _unary("lgamma", "The logarithm of the gamma function's size", "1", "0.0")
log = _unary("log", "The natural logarithm", "0", "-inf")
log10 = _unary("log10", "The logarithm to base 10", "100", "2.0")
log1p = _unary("log1p", "The logarithm of one more", "1e-20", "1e-20")
log2 = _unary("log2", "The logarithm to base 2", "8", "3.0")
logaddexp = _binary("logaddexp", "log(exp(x1) + exp(x2))", "1000, 0", "1000.0")
logaddexp2 = _binary("logaddexp2", "log2(2**x1 + 2**x2)", "3, 3", "4.0")
logical_and = _binary("logical_and", "The test that both are true", "True, 0.0", "False")
logical_not = _unary("logical_not", "The test for being false", "0.0", "True")
logical_or = _binary("logical_or", "The test that either is true", "True, 0.0", "True")
logical_xor = _binary("logical_xor", "The test that only one is true", "True, 2", "False")
maximum = _binary("maximum", "The greater, or NaN if either is", "1, pk.nan", "nan")
minimum = _binary("minimum", "The lesser, or NaN if either is", "1, 2", "1")
multiply = _binary("multiply", "The product", "2, 3", "6")
negative = _unary("negative", "The negation", "2", "-2")
nextafter = _binary("nextafter", "The next float after x1 towards x2", "0.0, 1.0", "5e-324")
not_equal = _binary("not_equal", "The test x1 != x2", "1, 2", "True")
positive = _unary("positive", "The same value", "2", "2")
pow = _binary("pow", "x1 to the power x2", "2, 3", "8")
reciprocal = _unary("reciprocal", "The reciprocal", "4", "0.25")
remainder = _binary("remainder", "The remainder with the sign of x2", "-7, 4", "1")
rint = _unary("rint", "The nearest whole float, with halves to even", "2.5", "2.0")
round = _unary("round", "The nearest whole number, with halves to even", "2.5", "2.0")
rsqrt = _unary("rsqrt", "The reciprocal of the square root", "4", "0.5")
sign = _unary("sign", "The sign as -1, 0 or 1", "-2", "-1")
signbit = _unary("signbit", "The test for a minus sign", "-0.0", "True")
sin = _unary("sin", "The sine", "0", "0.0")
sinh = _unary("sinh", "The hyperbolic sine", "0", "0.0")
sqrt = _unary("sqrt", "The square root", "pk.asarray([4.0, 9.0])", "[2. 3.]")
square = _unary("square", "The square", "3", "9")
subtract = _binary("subtract", "The difference", "1, 2", "-1")
tan = _unary("tan", "The tangent", "0", "0.0")
tanh = _unary("tanh", "The hyperbolic tangent", "0", "0.0")
tgamma = _unary("tgamma", "The gamma function", "4", "6.0")
trunc = _unary("trunc", "The whole part", "-1.5", "-1.0")


def _binds(bound: Any, dtype: Any, side: int) -> bool:
    """A Python int beyond an integer type's range, on its own side, clips nothing."""
    if type(bound) is not int or dtype.kind not in "iu":
        return bound is not None
    value, limit = operator.index(bound), dtypes.as_dtype(dtype).limits[side]
    return value < limit if side else value > limit


@in_kernels_as(np.clip)
def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """`x` with what is below `min` or above `max` replaced by that bound.

    >>> print(pk.clip(pk.asarray([1, 5, 9]), 2, 6))
    [2 5 6]
    """
    if (tensor := tensor_among(x, min, max)) is not None:
        return tensor.__pkport_override__("clip")(x, min, max)
    if isinstance(x, View):
        dtype = x.dtype.dtype
    else:
        dtype = np.result_type(x) if isinstance(x, NUMBERS) else as_data(x).dtype
    has_low, has_high = _binds(min, dtype, 0), _binds(max, dtype, 1)
    if has_low and has_high:
        return compute("clip", x, min, max)
    if has_low or has_high:
        return compute("maximum", x, min) if has_low else compute("minimum", x, max)
    return x if isinstance(x, NUMBERS) else as_result(copy_of(as_data(x)))


@in_kernels_as(np.real)
@overridable
def real(x: Any, /) -> Any:
    """The real part. Where a dtype is expected, `pk.real` itself means the default precision.

    >>> pk.real(1 + 2j), pk.View([1], pk.real).dtype
    (1.0, pkport.float64)
    """
    return x.real if isinstance(x, NUMBERS) else _part(x, 0)


real.names_default_precision = True  # type: ignore[attr-defined]


@in_kernels_as(np.imag)
@overridable
def imag(x: Any, /) -> Any:
    """The imaginary part. That of a complex array is over the same memory, as its real part is.

    >>> pk.imag(pk.asarray([1 + 2j]))
    View([2.], float64)
    """
    return x.imag if isinstance(x, NUMBERS) else _part(x, 1)


@recordable
def _part(x: Any, which: int) -> View:
    data = as_data(x)
    if data.dtype.kind == "c":
        return share(strided.part(data, which))
    if not which:
        return share(data)
    zero = storage.allocate((), operands.dtype_of(data), strided.gpu_of(data), zeroed=True)
    return share(strided.viewed(zero, np.broadcast_to, data.shape))
