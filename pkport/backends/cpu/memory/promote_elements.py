"""Scalar promotion of an item's own elements that it stores in branches, in loops or repeatedly.

In lanes each such store would be masked, and a load after it would wait for it to reach the cache.

    p[i] = f(x)                    ->      own = f(x)
    if p[i] < cut: p[i] = 0                if own < cut: own = 0
                                           p[i] = own
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict

from pkport.analysis.effects import synchronises
from pkport.analysis.variables import closed_forms
from pkport.dtypes import bool_
from pkport.ir import build, walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Const,
    Expr,
    If,
    Kernel,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms.simplify import simplify

_MOST_ELEMENTS = 16  # of one array

_Access = Load | Store | Atomic
_Place = tuple[Expr, ...]


def promote_own_elements(kernel: Kernel, body: Body) -> Body:
    if kernel.overlap or synchronises(body):
        return body
    forms, inputs = closed_forms(kernel, body), {*kernel.indexes, *kernel.spans, *kernel.parameters}
    arrays: defaultdict[Array, defaultdict[_Place, list[_Access]]]
    arrays = defaultdict(lambda: defaultdict(list))
    for access in walk.accesses(body):
        if access.array.storage is Storage.PARAMETER and not access.array.is_atomic:
            place = tuple(walk.substitute(k, forms) for k in access.index)
            arrays[access.array][place].append(access)

    changes: dict[Statement, Body] = {}
    last_stores: list[Statement] = []
    top_level = set(body)
    for array, places in arrays.items():
        if len(places) > _MOST_ELEMENTS or not all(
            itertools.starmap(_are_distinct, itertools.combinations(places, 2))
        ):
            continue
        for place, accesses in places.items():
            stores = walk.of_kind(accesses, Store)
            variables = walk.variables(*place)
            # An element that other items share, such as a flag, must be seen by them.
            if not set(kernel.indexes) <= variables <= inputs or walk.contains(accesses, Atomic):
                continue
            is_first_certain = accesses[0] in top_level
            is_plain = not stores or (len(stores) == 1 and set(accesses) <= top_level)
            if is_plain or (len(stores) < len(accesses) and not is_first_certain):
                continue
            own, is_stored = Var(array.name, array.dtype), Var("is_stored", bool_)
            for access in accesses:
                if isinstance(access, Store):
                    changes[access] = Assign(own, access.value), Assign(is_stored, build.TRUE)
                elif isinstance(access, Load):
                    first = [walk.with_target(access, own)] * (access is accesses[0])
                    changes[access] = *first, Assign(access.target, own)
            store = dataclasses.replace(stores[-1], index=place, value=own)
            is_certain = _always_runs_one(body, set(stores))
            last_stores.append(store if is_certain else If(is_stored, (store,)))
    if not changes:
        return body
    return simplify((*walk.replace(body, changes), *last_stores), kernel.totals)


def _are_distinct(a: _Place, b: _Place) -> bool:
    return any(type(j) is type(k) is Const and j != k for j, k in zip(a, b, strict=True))


def _always_runs_one(body: Body, wanted: set[Store]) -> bool:
    for statement in body:
        sides = walk.bodies(statement) if isinstance(statement, If) else []
        if statement in wanted or (sides and all(_always_runs_one(s, wanted) for s in sides)):
            return True
        if walk.exits((statement,)):
            break
    return False
