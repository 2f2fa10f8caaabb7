"""Replaces the stores that fill a list, one for each element, with data or a loop.

A list of constants that nothing else writes is then filled by no item, and lanes can share it.

    w[0] = 1.5; w[1] = 2.5; s = w[k]          ->      s = table[k]
    f[0] = 0; f[1] = 0; ... f[1023] = 0       ->      for k in range(1024): f[k] = 0
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator

from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import ONE, const

_MOST_STORES = 32  # more than this compile faster as a loop


def tabulate_lists(body: ir.Body) -> ir.Body:
    writes = Counter(
        access.array
        for access in walk.accesses(body)
        if access.array.storage is ir.Storage.LIST and not isinstance(access, ir.Load)
    )
    tables: dict[ir.Array, ir.Array] = {}

    def visit(statements: ir.Body) -> ir.Body:
        return tuple(
            new
            for array, run in itertools.groupby(statements, _filled_list)
            for new in (fill(array, [*run]) if array else (walk.map_bodies(s, visit) for s in run))
        )

    def fill(array: ir.Array, run: list[ir.Statement]) -> Iterator[ir.Statement]:
        stores = walk.of_kind(run, ir.Store)
        count = _initial_count(stores)
        values, position = [store.value for store in stores[:count]], stores[0].position
        table = _table(array, values)
        if table and count == writes[array] == array.size:
            tables[array] = table
            return
        k, item = ir.Var("k", int64), ir.Var("item", array.dtype)
        loop: ir.Body
        if count > _MOST_STORES and all(value == values[0] for value in values):
            loop = (ir.Store(array, (k,), values[0]),)
        elif count > _MOST_STORES and table:
            loop = ir.Load(item, table, (k,)), ir.Store(array, (k,), item)
        else:
            yield from stores
            return
        yield ir.For(k, const(0), const(count), ONE, loop, position=position)
        yield from stores[count:]

    def read_table(load: ir.Load) -> list[ir.Load]:
        return [
            dataclasses.replace(load, array=tables[load.array]) if load.array in tables else load
        ]

    if not writes:
        return body
    body = visit(body)
    return walk.rewrite_kind(body, ir.Load, read_table) if tables else body


def _filled_list(statement: ir.Statement) -> ir.Array | None:
    is_list = isinstance(statement, ir.Store) and statement.array.storage is ir.Storage.LIST
    return statement.array if isinstance(statement, ir.Store) and is_list else None


def _initial_count(stores: list[ir.Store]) -> int:
    """How many of the first stores go to the elements 0, 1, 2 and so on."""
    misses = (k for k, store in enumerate(stores) if store.index != (ir.Const(k, int64),))
    return next(misses, len(stores))


def _table(array: ir.Array, values: list[ir.Expr]) -> ir.Array | None:
    constants = tuple(value for value in values if isinstance(value, ir.Const))
    if len(constants) < len(values) or array.dtype.kind == "c" or array.is_temporary:
        return None
    return dataclasses.replace(array, size=len(constants), contents=constants)
