"""The operators of array reductions and running totals, such as sum, variance and argmax."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pkport import dtypes
from pkport.dtypes import DType, bool_, float64, int64, uint8
from pkport.ir import build, scaled_products
from pkport.ir.build import call, cast, compare, const
from pkport.ir.nodes import Accumulator, Assign, Body, Const, Expr, Var
from pkport.ir.primitives import PRIMITIVES

_NOWHERE = const(int64.limits[1])


def itself(x: Expr) -> Expr:
    return x


def magnitude(x: Expr) -> Expr:
    return call("fabs", x)


def squared_size(x: Expr) -> Expr:
    if x.dtype.kind != "c":
        return call("square", x)
    return call("add", call("square", build.real(x)), call("square", build.imag(x)))


def squared_gap(x: Expr, centre: Expr) -> Expr:
    return squared_size(call("subtract", x, centre))


def product(x: Expr, y: Expr) -> Expr:
    return call("multiply", x, y)


def inner_product(x: Expr, y: Expr) -> Expr:
    return call("multiply", call("conjugate", x) if x.dtype.kind == "c" else x, y)


def widened(dtype: DType) -> DType:
    """Single precision is summed in double, so that a long sum loses nothing."""
    return dtypes.promote(dtype, float64) if dtype.kind in "fc" else dtype


def accumulated(dtype: DType) -> DType:
    """Any other reduction of 16-bit floats runs in float32, and is rounded once."""
    return dtypes.float32 if dtype.is_half else dtype


@dataclass(frozen=True)
class ReductionOperator:
    """How a reduction makes one result of its elements.

    It converts them to `through`, makes a `term` of them, and combines the terms by the primitive
    `op`, in an accumulator of type `dtype`.
    """

    name: str
    op: str
    through: DType
    dtype: DType
    term: Callable[..., Expr] = itself
    is_divided: bool = False  # the total is divided by a number that the launch gives
    is_rooted: bool = False  # the result is the square root of that
    is_located: bool = False  # the result is the position of the first extreme
    contracts: bool = False  # in a sum of products, a multiply may fuse with its add

    @classmethod
    @functools.cache
    def of(cls, name: str, op: str, dtype: DType, *, is_located: bool = False) -> ReductionOperator:
        """Truth values are held in bytes, which compilers run many at a time."""
        if dtype is bool_:
            op = "maximum" if op in ("add", "maximum") else "minimum"
        held = uint8 if dtype is bool_ else widened(dtype) if op == "add" else accumulated(dtype)
        if is_located and held.itemsize < 8:
            # As wide as its position, so that one SIMD mask serves both.
            held = float64 if held.kind == "f" else int64
        return cls(name, op, dtype, held, is_located=is_located)

    @property
    def unlocated(self) -> ReductionOperator:
        """The operator that gives the extreme itself, or this one if it gives no position."""
        return self.of(self.name, self.op, self.through) if self.is_located else self

    @functools.cached_property
    def is_scaled(self) -> bool:
        """Whether it is a floating-point product, whose second variable is its exponent."""
        return scaled_products.is_scaled(self.op, self.dtype)

    @functools.cached_property
    def identity(self) -> tuple[Const, ...]:
        start = build.identity(PRIMITIVES[self.op], self.dtype)
        if self.is_scaled:
            return start, const(0)
        return (start, _NOWHERE) if self.is_located else (start,)

    def accumulator(self) -> Accumulator:
        second = "exponent" if self.is_scaled else "place"
        totals, others = (
            tuple(Var(name, start.dtype) for name, start in zip(names, self.identity, strict=False))
            for names in (("total", second), ("other_total", f"other_{second}"))
        )
        results = tuple(var.dtype for var in totals)
        join = self.join(totals, others)
        return Accumulator(totals, self.identity, others, join, results, is_free=len(totals) > 1)

    def value(self, operands: Sequence[Expr]) -> Expr:
        values = [cast(operand, self.through) for operand in operands]
        if self.term is not itself and self.op == "add":
            values = [cast(value, widened(self.through)) for value in values]
        return cast(self.term(*values), self.dtype)

    def step(self, totals: Sequence[Var], value: Expr, position: Expr) -> Body:
        """The statements that take in a term, which comes after all those so far."""
        if self.is_scaled:
            return scaled_products.multiply(totals[0], totals[1], value)
        if not self.is_located:
            # An extreme tests its first operand for NaN, which then need not wait for the total.
            pair = (value, totals[0]) if self.op in ("maximum", "minimum") else (totals[0], value)
            return (Assign(totals[0], call(self.op, *pair)),)
        return _replace_if(totals, (value, position), self._beats(value, totals[0]))

    def join(self, totals: Sequence[Var], others: Sequence[Expr]) -> Body:
        if self.is_scaled:
            return scaled_products.join(totals[0], totals[1], others[0], others[1])
        if not self.is_located:
            return self.step(totals, others[0], _NOWHERE)
        holds = build.invert(self._beats(totals[0], others[0]))
        is_earlier = call("bitwise_and", holds, compare("less", others[1], totals[1]))
        return _replace_if(
            totals, others, call("bitwise_or", self._beats(others[0], totals[0]), is_earlier)
        )

    def _beats(self, new: Expr, old: Expr) -> Expr:
        """Whether `new` replaces `old` as the extreme. NaN beats every number."""
        is_no_better = compare("less_equal" if self.op == "maximum" else "greater_equal", new, old)
        if self.dtype.kind != "f":
            return build.invert(is_no_better)
        return call("bitwise_and", build.invert(is_no_better), compare("equal", old, old))

    def result(self, totals: Sequence[Var], divisor: Expr, dtype: DType) -> Expr:
        if self.is_located:
            # Nothing was taken if every element is the identity, and then the first one counts.
            return build.select(compare("equal", totals[1], _NOWHERE), const(0), totals[1])
        total = scaled_products.value(totals[0], totals[1]) if self.is_scaled else totals[0]
        if self.is_divided and total.dtype.kind == "c":
            parts = (call("divide", part(total), divisor) for part in (build.real, build.imag))
            total = call("complex", *parts, dtype=total.dtype)
        elif self.is_divided:
            total = call("divide", total, divisor)
        return cast(call("sqrt", total) if self.is_rooted else total, dtype)


def _replace_if(totals: Sequence[Var], new: Sequence[Expr], condition: Expr) -> Body:
    wins = Var("wins", bool_)
    pairs = zip(totals, new, strict=True)
    return Assign(wins, condition), *(Assign(var, build.select(wins, x, var)) for var, x in pairs)
