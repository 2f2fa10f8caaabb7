"""Lists in a kernel, whose elements have one type."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pkport.debug import numbers
from pkport.dtypes import DType, int64


def _common_type(values: list[Any]) -> tuple[DType, bool]:
    """As for a local, a Python int among `values` asks for at least 64 bits."""
    dtype, weak = numbers.type_for(values)
    is_narrow = dtype.is_integer and dtype.itemsize < 8
    return int64 if is_narrow and int in map(type, values) else dtype, weak


@dataclass
class _ElementType:
    """The type that a list's rows share. With no annotation, it widens to hold what is stored."""

    kind: tuple[DType, bool]  # a dtype, and whether it is weak
    is_declared: bool
    rows: list[TypedList] = field(default_factory=list)

    def convert(self, value: Any) -> Any:
        if self.is_declared:
            return numbers.stored(value, self.kind[0])
        if (wider := _common_type([numbers.declared(0, self.kind), value])) != self.kind:
            self.kind = wider
            for row in self.rows:
                row[:] = [numbers.declared(x, wider) if numbers.is_number(x) else x for x in row]
        return numbers.declared(value, self.kind)


class TypedList(list[Any]):
    """Converts what is stored in it. Like a View, a list of lists takes `xs[i, j]`."""

    def __init__(self, items: Iterable[Any], element: _ElementType) -> None:
        super().__init__(items)
        self._element = element
        element.rows.append(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *(self[0].shape if isinstance(self[0], TypedList) else ())

    def extent(self, axis: int) -> int:
        return self.shape[axis]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self[key[0]][key[1:]] if key[1:] else self[key[0]]
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, tuple):
            (self[key[:-1]] if key[1:] else self)[key[-1]] = value
        elif numbers.is_number(value):
            super().__setitem__(key, self._element.convert(numbers.as_held(value)))
        else:
            super().__setitem__(key, value)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def typed(value: Any, declared: DType | None) -> Any:
    """A new list of numbers, or of lists of them, as a kernel keeps it. Anything else stays."""
    leaves = list(map(numbers.as_held, _leaves(value))) if type(value) is list else []
    if not leaves or not all(map(numbers.is_number, leaves)):
        return value
    element = _ElementType((declared, False) if declared else _common_type(leaves), bool(declared))
    rows: dict[int, TypedList] = {}  # a row that appears twice stays one

    def convert(item: Any) -> Any:
        if isinstance(item, TypedList):
            return item
        if isinstance(item, list):
            return rows.setdefault(id(item), TypedList(map(convert, item), element))
        return numbers.declared(item, element.kind)

    return convert(value)
