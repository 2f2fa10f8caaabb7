"""Takes loads out of an item, so that a thread can have many in flight and make them wide.

Items are independent, so the template issues the loads of several before it runs any. Only loads
that cannot fault are taken.

    for i in my_items:       ->      for i in my_items: early[i] = x[i]
        y[i] = f(x[i])               for i in my_items: y[i] = f(early[i])
"""

from __future__ import annotations

from dataclasses import dataclass

from pkport.analysis.accesses import Access
from pkport.analysis.effects import synchronises, written_arrays
from pkport.analysis.symbolic import summarise
from pkport.analysis.variables import temporaries
from pkport.ir import walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Check,
    For,
    Index,
    Kernel,
    Load,
    Loop,
    Statement,
    Storage,
    Var,
)
from pkport.transforms.simplify import elements_as_variables, simplify

SHORT_BODY = 48  # additions; a longer one does not wait for memory
MOST_EARLY_LOADS = 9


@dataclass(frozen=True)
class VectorAccess:
    """A thread's neighbouring elements of an array, moved at once. `element` is one item's."""

    array: Array
    element: Var
    is_read: bool
    is_written: bool


@dataclass(frozen=True)
class EarlyLoads:
    """`body` sets the `values`. It cannot fault, and may run well before the rest of its item."""

    body: Body = ()
    values: tuple[Var, ...] = ()


def contiguous_accesses(kernel: Kernel, body: Body) -> dict[Array, list[Access]]:
    """The accesses of each contiguous array of which every item touches only its own element."""
    if kernel.overlap or len(kernel.indexes) > 1 or synchronises(body):
        return {}
    summary = summarise(kernel, body)
    return {
        array: accesses
        for array, accesses in summary.by_array().items()
        if array.unit_axis == 0
        and is_plain(array)
        and all(a.index == summary.items and not isinstance(a.statement, Atomic) for a in accesses)
        and not all(access.conditions for access in accesses)
    }


def is_plain(array: Array) -> bool:
    return array.storage is Storage.PARAMETER and not array.is_atomic


def vectorize_accesses(
    body: Body, contiguous: dict[Array, list[Access]]
) -> tuple[Body, tuple[VectorAccess, ...]]:
    vectors = []
    for array, accesses in contiguous.items():
        is_read = not accesses[0].writes or bool(accesses[0].conditions)
        is_written = any(access.writes for access in accesses)
        element = Var(f"{array.name}_own", array.dtype)
        vectors.append(VectorAccess(array, element, is_read, is_written))
    elements = {vector.array: vector.element for vector in vectors}
    return elements_as_variables(body, elements), tuple(vectors)


def hoist_loads(kernel: Kernel, body: Body) -> tuple[Body, EarlyLoads]:
    """Splits off the loads that every item makes, from places that need no other load to find."""
    if synchronises(body):
        return body, EarlyLoads()
    numbers = (parameter for parameter in kernel.parameters if isinstance(parameter, Var))
    available = {*kernel.indexes, *kernel.spans, *numbers} - walk.assigned(body)
    local, written = temporaries(body, kernel.totals), set[Array]()
    early: list[Statement] = []
    values: dict[object, Var] = {}
    replaced: dict[Statement, Statement] = {}
    for statement in body:
        is_known = walk.reads(statement) <= available
        match statement:
            case Assign(target) | Index(target, message=None) if is_known and target in local:
                available.add(target)
                early.append(statement)
            case Load(target, array, index) if is_known and is_plain(array):
                is_stale = array in written or (kernel.overlap and written)
                if is_stale or len(values) == MOST_EARLY_LOADS:
                    continue
                if not (value := values.get((array, index))):
                    value = values[array, index] = Var(f"{array.name}_early", array.dtype)
                    early.append(walk.with_target(statement, value))
                replaced[statement] = Assign(target, value, position=statement.position)
            case _ if may_guard(statement):
                break
        written |= written_arrays((statement,))
    loaded = tuple(values.values())
    rest = tuple(replaced.get(statement, statement) for statement in body)
    return rest, EarlyLoads(simplify(tuple(early), loaded), loaded)


def may_guard(statement: Statement) -> bool:
    """Whether a later index may be in range only because of this statement."""
    return walk.contains([statement], Check | For | Loop) or bool(walk.exits((statement,)))
