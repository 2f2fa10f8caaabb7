"""Accumulators. Items run in order here, so one value serves a launch and nothing is joined."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.debug import numbers, objects
from pkport.debug.kernel_rewriter import KernelFunction
from pkport.dtypes import DType
from pkport.errors import TranslationError
from pkport.ir import build, reducers, scaled_products
from pkport.ir.primitives import PRIMITIVES
from pkport.translator.binding import type_hints
from pkport.translator.parallelism.accumulation import kept_type


@dataclass(frozen=True)
class Wish:
    """What a launch says of one accumulator."""

    reducer: Any = None  # an instance of a reducer, or its class
    initial: Any = None
    destination: Any = None

    @property
    def kind(self) -> Any:
        return self.reducer if isinstance(self.reducer, type | None) else type(self.reducer)

    @property
    def is_free(self) -> bool:
        """Whether the workunit may read and set the accumulator as it likes."""
        return bool(self.kind and not self.kind.ops)


class OperatorTotal:
    """One number that one operator updates. With no `dtype`, its type follows the terms."""

    def __init__(self, op: str, dtype: DType | None, if_empty: DType, is_logical: bool) -> None:
        self.op, self.dtype, self.is_logical = PRIMITIVES[op], dtype, is_logical
        self.kept = dtype and kept_type(op, dtype)
        self.if_empty = if_empty
        self.is_weak = not dtype
        self.value: Any = None

    def _converted(self, value: Any) -> Any:
        if self.kept:
            return numbers.annotated(value, self.kept)
        value = np.uint64(value) if type(value) is numbers.Unsigned else value
        self.is_weak &= type(value) in dtypes.OF_PYTHON
        own = dtypes.as_dtype(np.asarray(value).dtype)
        is_exact = own is dtypes.uint64 or (own.kind == "b" and "bitwise" in self.op.name)
        wide = dtypes.promote(own, dtypes.float64) if own.kind in "fc" else dtypes.int64
        return numbers.stored(value, own if is_exact else wide)

    def _so_far(self, dtype: DType) -> Any:
        return dtype(build.identity(self.op, dtype).value) if self.value is None else self.value

    def read(self) -> Any:
        value = self._so_far(self.kept or self.if_empty)
        return self.dtype(value) if self.dtype else value.item() if self.is_weak else value

    def combine(self, value: Any, is_subtracted: bool, is_logical: bool) -> Any:
        value = bool(value) if self.is_logical else value
        if is_logical and not isinstance(value, bool | np.bool_):
            raise TypeError(f"`and` and `or` can reduce bools, not {value!r}")
        term, reference = self._converted(value), self.op.reference
        assert reference
        self.value = (np.subtract if is_subtracted else reference)(
            self._so_far(dtypes.as_dtype(term.dtype)), term
        )
        return self.read()

    def overwrite(self, value: Any) -> Any:
        self.value = self._converted(value)
        return self.read()

    def parts(self) -> list[Any]:
        return [self.read()]

    def unrounded(self) -> list[Any]:
        return [self._so_far(self.kept or self.if_empty)]

    def result(self, convert: Callable[[Any], Any]) -> Any:
        return convert(self.read())


class ScaledProduct(OperatorTotal):
    """A floating-point product: `value` is its mantissa, as in `ir/scaled_products.py`."""

    exponent = 0

    def _towards_one(self, x: Any) -> Any:
        _, large, step = scaled_products.scales(dtypes.as_dtype(x.dtype))
        size = abs(x.real) + abs(x.imag)
        steps = int(size > large) - int(size < 1 / large)
        self.exponent += steps
        return _times(x, step**-steps)

    def read(self) -> Any:
        value, most = self._so_far(self.kept or self.if_empty), scaled_products.MOST_STEPS
        for _ in range(min(abs(self.exponent), most)):
            step = scaled_products.scales(dtypes.as_dtype(value.dtype)).step
            value = _times(value, step if self.exponent > 0 else 1 / step)
        return value.item() if self.is_weak else value

    def combine(self, value: Any, is_subtracted: bool, is_logical: bool) -> Any:
        term = self._converted(value)
        mantissa = self._so_far(dtypes.as_dtype(term.dtype))
        self.value = product = mantissa * term
        if product.dtype.kind in "fc":
            safe = scaled_products.scales(dtypes.as_dtype(product.dtype)).safe
            if mantissa and not 1 / safe < abs(product.real) + abs(product.imag) < safe:
                own, other = (self._towards_one(product.dtype.type(x)) for x in (mantissa, term))
                self.value = own * other
        return self.read()

    def overwrite(self, value: Any) -> Any:
        self.exponent = 0
        return super().overwrite(value)

    def unrounded(self) -> list[Any]:
        return [*super().unrounded(), self.exponent]


def _times(x: Any, factor: float) -> Any:
    if x.dtype.kind == "f":
        return x * factor
    return x.dtype.type(complex(x.real * factor, x.imag * factor))


class FreeTotal:
    """A number, a tuple or a struct, shaped like `identity`, that the workunit sets itself."""

    def __init__(self, identity: Any, types: Sequence[DType | None]) -> None:
        self.identity, self.types = identity, types
        self.overwrite(identity)

    def read(self) -> Any:
        return self.value

    def overwrite(self, value: Any) -> Any:
        self.value: Any = _filled(self.identity, iter(self._converted(value)), _as_record)
        return self.value

    def _converted(self, value: Any) -> list[Any]:
        pairs = zip(_leaves(self.identity, value), self.types, strict=True)
        return [numbers.annotated(each, dtype) if dtype else each for each, dtype in pairs]

    def parts(self) -> list[Any]:
        return self._converted(self.value)

    unrounded = parts

    def result(self, convert: Callable[[Any], Any]) -> Any:
        return _filled(self.identity, map(convert, self.parts()), _as_tuple)


Total = OperatorTotal | FreeTotal


def _leaves(shape: Any, value: Any) -> Iterator[Any]:
    if numbers.is_number(shape):
        yield value
        return
    shapes = shape if isinstance(shape, tuple) else tuple(vars(shape).values())
    if not isinstance(value, tuple | list):
        names = getattr(shape, "_fields", ()) if isinstance(shape, tuple) else vars(shape)
        value = [getattr(value, name) for name in names if hasattr(value, name)]
    if len(value) != len(shapes):
        raise TypeError(f"the accumulator has {len(shapes)} parts, and this has {len(value)}")
    for pair in zip(shapes, value, strict=True):
        yield from _leaves(*pair)


def _as_tuple(shape: Any, items: list[Any]) -> Any:
    return getattr(shape, "_make", tuple)(items)


def _as_record(shape: Any, items: list[Any]) -> Any:
    """A workunit assigns to the fields of the built-in reducers' values."""
    if isinstance(shape, reducers.ValLoc | reducers.MinMaxValue):
        return SimpleNamespace(**dict(zip(shape._fields, items, strict=True)))
    return _as_tuple(shape, items)


def _filled(shape: Any, leaves: Iterator[Any], make: Callable[[Any, list[Any]], Any]) -> Any:
    if numbers.is_number(shape):
        return next(leaves)
    if isinstance(shape, tuple):
        return make(shape, [_filled(each, leaves, make) for each in shape])
    struct = copy.copy(shape)
    vars(struct).update({name: _filled(each, leaves, make) for name, each in vars(shape).items()})
    return struct


def begin(
    definition: KernelFunction, name: str, wish: Wish, known: Iterator[DType], *, is_sure: bool
) -> Total:
    """`known` has the type that translating found for each number; if not `is_sure`, a guess."""
    kind, declared = wish.kind, type_hints.scalar_type(definition.declared.get(name))
    if (asked := getattr(wish.reducer, "dtype", None)) is not None:
        declared = dtypes.as_dtype(asked)
    total: Total
    if wish.is_free:
        total = _free_total(wish, declared, known)
    else:
        is_logical, found = bool(kind and kind.is_logical), next(known, None)
        dtype = dtypes.bool_ if is_logical else declared or (found if is_sure else None)
        op = _operator(definition, name, kind)
        is_scaled = scaled_products.is_scaled(op, dtype or found or dtypes.float64)
        if is_scaled:
            next(known, None)  # its exponent's
        total_type = ScaledProduct if is_scaled else OperatorTotal
        total = total_type(op, dtype, found or dtypes.int64, is_logical)
    if wish.initial is not None:
        total.overwrite(wish.initial)
    return total


def _operator(definition: KernelFunction, name: str, kind: Any) -> str:
    found = definition.updates_of(name)
    if kind and found.pure and found.op not in kind.ops:
        raise TranslationError.at(
            definition.source.position(next(iter(found.pure))),
            f"'{name}' is updated with {found.op}, which pk.{kind.__name__} does not do",
            "Change one or the other.",
        )
    return found.op if found.pure or not kind else str(kind.ops[0])


def _free_total(wish: Wish, declared: DType | None, known: Iterator[DType]) -> FreeTotal:
    def extreme(op: str, dtype: DType | None) -> Any:
        if dtype:
            return build.identity(PRIMITIVES[op], dtype).value
        return math.inf if op == "min" else -math.inf

    if issubclass(wish.kind, reducers.MinMax):
        low, high = (next(known, None) or declared for _ in range(2))
        ends = reducers.MinMaxValue(extreme("min", low), extreme("max", high))
        return FreeTotal(ends, (low, high))
    if issubclass(wish.kind, reducers.MinLoc | reducers.MaxLoc):
        dtype, _ = (next(known, None) or declared for _ in range(2))
        op = "min" if issubclass(wish.kind, reducers.MinLoc) else "max"
        return FreeTotal(reducers.ValLoc(extreme(op, dtype), -1), (dtype, dtypes.int64))
    identity = getattr(wish.reducer, "identity", None)
    if not (
        numbers.is_number(identity) or isinstance(identity, tuple) or objects.is_struct(identity)
    ):
        raise TypeError(
            f"a Reducer's identity is a number, a tuple or a classtype, not {identity!r}"
        )
    return FreeTotal(identity, [next(known, None) for _ in _leaves(identity, identity)])
