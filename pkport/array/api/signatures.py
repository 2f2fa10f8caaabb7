"""The types of the elementwise functions: numbers give a number, and Views a View."""

# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, overload

if TYPE_CHECKING:
    import numpy as np

    from pkport.classifier import TensorBase
    from pkport.views.declarations import Values as Operand
    from pkport.views.view import View

    Scalar = complex | np.generic

# What ints give, and what floats give.
I = TypeVar("I", covariant=True)  # noqa: E741
F = TypeVar("F", covariant=True)

Test = Literal[
    "equal", "greater", "greater_equal", "isfinite", "isinf", "isnan", "less", "less_equal",
    "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal", "signbit",
]  # fmt: skip
KeepsInts = Literal[
    "abs", "add", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "ceil", "conj", "floor", "floor_divide", "fmax", "fmin",
    "fmod", "maximum", "minimum", "multiply", "negative", "positive", "pow", "remainder", "round",
    "sign", "square", "subtract", "trunc",
]  # fmt: skip


class Unary(Protocol[I, F]):
    @overload
    def __call__(self, x: int, /) -> I: ...
    @overload
    def __call__(self, x: float, /) -> F: ...
    @overload
    def __call__(self, x: Scalar | TensorBase, /, profiler_name: str | None = None) -> Any: ...
    @overload
    def __call__(self, x: Operand, /, profiler_name: str | None = None) -> View: ...
    @overload
    def __call__(self, *, view: Operand, profiler_name: str | None = None) -> View: ...


class Binary(Protocol[I, F]):
    @overload
    def __call__(self, x1: int, x2: int, /) -> I: ...
    @overload
    def __call__(self, x1: float, x2: float, /) -> F: ...
    @overload
    def __call__(self, x1: Scalar, x2: Scalar, /) -> Any: ...
    @overload
    def __call__(self, x1: TensorBase, x2: TensorBase | Operand, /) -> Any: ...
    @overload
    def __call__(self, x1: Operand, x2: TensorBase, /) -> Any: ...
    @overload
    def __call__(self, x1: Operand, x2: Operand, /, profiler_name: str | None = None) -> View: ...
