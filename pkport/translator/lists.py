"""Lists in a kernel: small arrays of a fixed size, private to an item."""

from __future__ import annotations

from typing import Any

from pkport.ir.build import const
from pkport.ir.nodes import Array, Storage, Store
from pkport.translator import hints
from pkport.translator.conversions import annotated, common_type, operand, scalar
from pkport.translator.emitter import Emitter
from pkport.translator.values import ArrayRef, Group, Value, is_number

LONGEST_LIST = 1024


def made(out: Emitter, name: str, value: Group, annotation: Any) -> Value:
    """A list of numbers, or of equal lists of them, gets memory. Any other is read-only."""
    shape, items = [], list[Value]([value])
    while items and all(isinstance(item, Group) and item.is_list for item in items):
        rows = [item.items for item in items if isinstance(item, Group)]
        if len(set(map(len, rows))) > 1:
            return value
        shape.append(len(rows[0]))
        items = [item for row in rows for item in row]
    if not items or not all(map(is_number, items)):
        return value
    if len(items) > LONGEST_LIST:
        out.refuse(f"a list in a workunit holds at most {LONGEST_LIST} numbers", "Use a View.")
    numbers = [scalar(out, item) for item in items]
    declared = hints.list_element_type(annotation)
    dtype, weak = (declared, False) if declared else common_type(numbers)
    array = Array(name, dtype, 1, 0, Storage.LIST, len(items))
    for k, item in enumerate(numbers):
        out.emit(Store(array, (const(k),), (annotated if declared else operand)(out, item, dtype)))
    found = ArrayRef.dense(array, name, const(0), [const(extent) for extent in shape])
    return ArrayRef(array, found.origin, found.axes, name, weak, is_inferred=not declared)
