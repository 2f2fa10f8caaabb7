"""Takes a small list out of memory although a variable indexes it, as a pivot's row does.

Each such access chooses among the few elements that its index can reach. The list then needs only
variables, so the item can be vectorised, and a GPU keeps it in registers.

    p = 1 if c else 0; s = a[p]; a[p] = t      ->      s = a1 if p == 1 else a0
                                                       a0 = t if p == 0 else a0
                                                       a1 = t if p == 1 else a1
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Iterable, Iterator

from pkport.dtypes import int64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.transforms.rename_variables import rename_variables
from pkport.transforms.simplify import simplify

_MOST_CHOICES = 9  # for one access
_MOST_SELECTS = 600  # in all
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}

Values = frozenset[int] | None  # None if there are many, or they are unknown


def select_elements(body: ir.Body, keep: Collection[ir.Var]) -> ir.Body:
    """Changes nothing unless that frees every list that is written. Loops keep their lists."""
    accesses = [access for access in walk.accesses(body) if _is_listed(access)]
    written = {access.array for access in accesses if isinstance(access, ir.Store)}
    dynamic = [x for x in accesses if x.array in written and not isinstance(x.index[0], ir.Const)]
    if not dynamic or any(array.is_temporary for array in written):
        return body
    reach = _Reach(body)
    choices = {
        access: sorted(k for k in reach.places.get(access) or () if 0 <= k < access.array.size)
        for access in dynamic
    }
    if not all(choices.values()) or sum(map(len, choices.values())) > _MOST_SELECTS:
        return body
    changes: dict[ir.Statement, Iterable[ir.Statement]] = {
        access: _selected(access, places) for access, places in choices.items()
    }
    changes |= {k: [ir.Assign(k.target, k.value, position=k.position)] for k in reach.in_range}
    return rename_variables(simplify(walk.replace(body, changes), keep), keep)


def _is_listed(access: ir.Load | ir.Store | ir.Atomic) -> bool:
    return access.array.storage is ir.Storage.LIST


def _selected(access: ir.Load | ir.Store | ir.Atomic, places: list[int]) -> Iterator[ir.Statement]:
    array, (index,), where = access.array, access.index, access.position
    if isinstance(access, ir.Store):
        stored = ir.Var("stored", array.dtype)
        yield ir.Assign(stored, access.value, position=where)
    chosen: ir.Expr | None = None
    for k in map(build.const, places):
        held = ir.Var(array.name, array.dtype)
        is_here = build.compare("equal", index, k) if len(places) > 1 else build.TRUE
        yield ir.Load(held, array, (k,), position=where)
        if isinstance(access, ir.Store):
            yield ir.Store(array, (k,), build.select(is_here, stored, held), position=where)
        else:
            chosen = build.select(is_here, held, chosen) if chosen else held
    if isinstance(access, ir.Load) and chosen:
        yield ir.Assign(access.target, chosen, position=where)


class _Reach:
    """A value-set analysis of the int64 variables, outside loops."""

    def __init__(self, body: ir.Body) -> None:
        self.places: dict[ir.Statement, Values] = {}  # of each access to a list
        self.in_range: list[ir.Index] = []
        self._visit(body, {})

    def _visit(self, body: ir.Body, values: dict[ir.Expr, Values]) -> dict[ir.Expr, Values]:
        """Returns all that `body` may assign to each variable, since it may be left anywhere."""
        assigned: dict[ir.Expr, Values] = {}
        for statement in body:
            new: dict[ir.Expr, Values] = {}
            if isinstance(statement, ir.Load | ir.Store) and _is_listed(statement):
                self.places[statement] = _evaluate(statement.index[0], values)
            if isinstance(statement, ir.If | ir.Block):
                paths = [self._visit(inner, dict(values)) for inner in walk.bodies(statement)]
                paths += [{}] * isinstance(statement, ir.Block)  # it may be left at once
                for var in itertools.chain(*paths):
                    new[var] = _union([path.get(var, values.get(var)) for path in paths])
            elif isinstance(statement, ir.Assign | ir.Index) and statement.target.dtype is int64:
                new[statement.target] = self._defined(statement, values)
            else:
                new = dict.fromkeys(walk.assigned((statement,)))
            values |= new
            assigned |= {var: _union([assigned.get(var, x), x]) for var, x in new.items()}
        return assigned

    def _defined(self, statement: ir.Assign | ir.Index, values: dict[ir.Expr, Values]) -> Values:
        possible = _evaluate(statement.value, values)
        match statement:
            case ir.Assign():
                return possible
            case ir.Index(extent=ir.Const(int(extent))):
                if possible and min(possible) >= 0 and max(possible) < extent:
                    self.in_range.append(statement)
                    return possible
                return frozenset(range(extent)) if extent <= _MOST_CHOICES else None
        return None


def _evaluate(expr: ir.Expr, values: dict[ir.Expr, Values]) -> Values:
    match expr:
        case ir.Const(int(value)) if expr.dtype is int64:
            return frozenset([value])
        case ir.Call(op, (_, *arms)) if op.name == "select":
            return _union([_evaluate(arm, values) for arm in arms])
        case ir.Call(op, args) if op.name in _ARITHMETIC and expr.dtype is int64:
            pairs = itertools.product(*(_evaluate(arg, values) or () for arg in args))
            wrapped = (build.const(_ARITHMETIC[op.name](*pair)).value for pair in pairs)
            return _union([frozenset(int(value.real) for value in wrapped)])
        case ir.Var():
            return values.get(expr)
    return None


def _union(parts: list[Values]) -> Values:
    known = [part for part in parts if part]
    values = frozenset().union(*known)
    return values if len(known) == len(parts) and len(values) <= _MOST_CHOICES else None
