"""Lists in a kernel: small arrays of a fixed size, private to an item."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from pkport.dtypes import DType, int64
from pkport.errors import TranslationError
from pkport.ir.build import const
from pkport.ir.nodes import Array, Storage, Store, Var
from pkport.translator.binding import type_hints
from pkport.translator.builder import IRBuilder
from pkport.translator.language.conversions import common_type, convert_annotated, operand, scalar
from pkport.translator.limits import LimitError
from pkport.translator.values import (
    ArrayRef,
    Number,
    Scalar,
    TupleValue,
    Value,
    describe,
    is_number,
)

LONGEST_LIST = 1024


class WiderListError(Exception):
    """A list needs another dtype, so the kernel must be translated again."""


def made(out: IRBuilder, name: str, value: TupleValue, annotation: Any) -> Value:
    """A list of numbers, or of equal lists of them, gets memory. Any other is read-only."""
    shape, items = [], list[Value]([value])
    while items and all(isinstance(item, TupleValue) and item.is_list for item in items):
        rows = [item.items for item in items if isinstance(item, TupleValue)]
        if len(set(map(len, rows))) > 1:
            return value
        shape.append(len(rows[0]))
        items = [item for row in rows for item in row]
    if not items or not all(map(is_number, items)):
        return value
    if len(items) > LONGEST_LIST:
        out.refuse(f"a list in a workunit holds at most {LONGEST_LIST} numbers", "Use a View.")
    numbers = [scalar(out, item) for item in items]
    declared = type_hints.list_element_type(annotation)
    learnt = out.learnt.list_types.get(out.position)
    stored = [Number(Var(name, learnt[0]), learnt[1])] if learnt else []
    dtype, weak = (declared, False) if declared else _holding([*numbers, *stored])
    array = Array(name, dtype, 1, 0, Storage.LIST, len(items))
    for k, item in enumerate(numbers):
        out.emit(
            Store(
                array, (const(k),), (convert_annotated if declared else operand)(out, item, dtype)
            )
        )
    found = ArrayRef.dense(array, name, const(0), [const(extent) for extent in shape])
    return ArrayRef(array, found.origin, found.axes, name, weak, None if declared else out.position)


def _holding(numbers: Sequence[Scalar]) -> tuple[DType, bool]:
    """As for a local, a Python int among them asks for at least 64 bits."""
    dtype, weak = common_type(numbers)
    has_python_int = (int64, True) in (common_type([each]) for each in numbers)
    return int64 if has_python_int and dtype.is_integer and dtype.itemsize < 8 else dtype, weak


def make_room(out: IRBuilder, target: ArrayRef, value: Scalar) -> None:
    """A list with no annotation takes the promotion of all that is stored into it."""
    if place := target.inferred_at:
        dtype, weak = out.widened.get(target.array, (target.array.dtype, target.weak))
        if (wanted := _holding([Number(Var(target.name, dtype), weak), value])) != (dtype, weak):
            if out.learnt.list_types.get(place) == wanted:
                out.wrong_type(
                    f"{describe(target)} cannot hold {describe(value)}",
                    "Annotate it, as in xs: List[float] = [0, 0].",
                )
            out.learnt.list_types[place] = out.widened[target.array] = wanted


@contextlib.contextmanager
def widening(out: IRBuilder) -> Iterator[None]:
    """An attempt goes on past a list that is too narrow, so that it finds the other such lists."""
    try:
        yield
    except TranslationError as error:
        if isinstance(error, LimitError) or not out.widened:
            raise
    if out.widened:
        raise WiderListError
