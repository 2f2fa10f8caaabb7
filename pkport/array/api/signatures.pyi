# What editors and type checkers see of the functions that are made from the table of primitives.
# tests/ir/test_primitives.py checks the list against the table, and prints any missing line.

# mypy: disable-error-code="overload-overlap"

from typing import Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from pkport.classifier import TensorBase
from pkport.views.declarations import Values
from pkport.views.view import View

_Scalar: TypeAlias = complex | np.generic
_I = TypeVar("_I", covariant=True)  # what ints give
_F = TypeVar("_F", covariant=True)  # what floats give

class _Unary(Protocol[_I, _F]):
    @overload
    def __call__(self, x: int, /) -> _I: ...
    @overload
    def __call__(self, x: float, /) -> _F: ...
    @overload
    def __call__(self, x: _Scalar | TensorBase, /, profiler_name: str | None = None) -> Any: ...
    @overload
    def __call__(self, x: Values, /, profiler_name: str | None = None) -> View: ...
    @overload
    def __call__(self, *, view: Values, profiler_name: str | None = None) -> View: ...

class _Binary(Protocol[_I, _F]):
    @overload
    def __call__(self, x1: int, x2: int, /) -> _I: ...
    @overload
    def __call__(self, x1: float, x2: float, /) -> _F: ...
    @overload
    def __call__(self, x1: _Scalar, x2: _Scalar, /) -> Any: ...
    @overload
    def __call__(self, x1: TensorBase, x2: TensorBase | Values, /) -> Any: ...
    @overload
    def __call__(self, x1: Values, x2: TensorBase, /) -> Any: ...
    @overload
    def __call__(self, x1: Values, x2: Values, /, profiler_name: str | None = None) -> View: ...

abs: _Unary[int, float]
acos: _Unary[float, float]
acosh: _Unary[float, float]
add: _Binary[int, float]
asin: _Unary[float, float]
asinh: _Unary[float, float]
atan: _Unary[float, float]
atan2: _Binary[float, float]
atanh: _Unary[float, float]
bitwise_and: _Binary[int, float]
bitwise_invert: _Unary[int, float]
bitwise_left_shift: _Binary[int, float]
bitwise_or: _Binary[int, float]
bitwise_right_shift: _Binary[int, float]
bitwise_xor: _Binary[int, float]
cbrt: _Unary[float, float]
ceil: _Unary[int, float]
conj: _Unary[int, float]
copysign: _Binary[float, float]
cos: _Unary[float, float]
cosh: _Unary[float, float]
divide: _Binary[float, float]
equal: _Binary[bool, bool]
erf: _Unary[float, float]
erfc: _Unary[float, float]
exp: _Unary[float, float]
exp2: _Unary[float, float]
expm1: _Unary[float, float]
fabs: _Unary[float, float]
floor: _Unary[int, float]
floor_divide: _Binary[int, float]
fmax: _Binary[int, float]
fmin: _Binary[int, float]
fmod: _Binary[int, float]
greater: _Binary[bool, bool]
greater_equal: _Binary[bool, bool]
hypot: _Binary[float, float]
isfinite: _Unary[bool, bool]
isinf: _Unary[bool, bool]
isnan: _Unary[bool, bool]
less: _Binary[bool, bool]
less_equal: _Binary[bool, bool]
lgamma: _Unary[float, float]
log: _Unary[float, float]
log10: _Unary[float, float]
log1p: _Unary[float, float]
log2: _Unary[float, float]
logaddexp: _Binary[float, float]
logaddexp2: _Binary[float, float]
logical_and: _Binary[bool, bool]
logical_not: _Unary[bool, bool]
logical_or: _Binary[bool, bool]
logical_xor: _Binary[bool, bool]
maximum: _Binary[int, float]
minimum: _Binary[int, float]
multiply: _Binary[int, float]
negative: _Unary[int, float]
nextafter: _Binary[float, float]
not_equal: _Binary[bool, bool]
positive: _Unary[int, float]
pow: _Binary[int, float]
reciprocal: _Unary[float, float]
remainder: _Binary[int, float]
rint: _Unary[float, float]
round: _Unary[int, float]
rsqrt: _Unary[float, float]
sign: _Unary[int, float]
signbit: _Unary[bool, bool]
sin: _Unary[float, float]
sinh: _Unary[float, float]
sqrt: _Unary[float, float]
square: _Unary[int, float]
subtract: _Binary[int, float]
tan: _Unary[float, float]
tanh: _Unary[float, float]
tgamma: _Unary[float, float]
trunc: _Unary[int, float]
