"""Common subexpressions, loop-invariant code motion and scalar promotion, for checks and loads.

The C++ compiler may not move what can fault, and with a check in the way, it neither vectorises nor
keeps values in registers.

    for k in range(n):                   ->      if n > 0:
        y[i] += a[checked(p[i]), k]                  row = checked(p[i]); s = y[i]
                                                     for k in range(n): s += a[row, k]
                                                     y[i] = s
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from pkport.analysis.cost import is_innermost_unit_loop
from pkport.analysis.effects import are_distinct_elements, synchronises, written_arrays
from pkport.analysis.variables import temporaries
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import compare
from pkport.transforms.simplify import elements_as_variables

_MOST_PROMOTED = 16  # elements; more would not fit in registers


def eliminate_redundancy(kernel: ir.Kernel, body: ir.Body) -> ir.Body:
    local = temporaries(body, kernel.totals)
    written = written_arrays(body)
    is_shared = synchronises(body) or (kernel.overlap and bool(written))
    read_only = {
        array
        for array in kernel.parameters
        if isinstance(array, ir.Array) and not (array in written or array.is_atomic or is_shared)
    }
    body = _reuse_results(body, local, walk.assigned(body) - local, read_only)
    return walk.rewrite_kind(body, ir.For, lambda loop: _hoist_invariants(loop, local, read_only))


def promote_to_registers(kernel: ir.Kernel, body: ir.Body) -> ir.Body:
    """An element that every iteration updates is loaded before the loop, and stored after it."""
    if kernel.overlap or kernel.team or synchronises(body):
        return body

    def change(loop: ir.For) -> Iterable[ir.Statement]:
        is_plain = is_innermost_unit_loop(loop) and not walk.exits(loop.body)
        if not (is_plain and (held := _invariant_elements(loop))):
            return [loop]
        stores = (ir.Store(e.array, e.index, e.target, position=e.position) for e in held.values())
        registers = {element: load.target for element, load in held.items()}
        changed = dataclasses.replace(loop, body=elements_as_variables(loop.body, registers))
        steps = *held.values(), changed, *stores
        return [ir.If(compare("less", loop.start, loop.stop), steps, position=loop.position)]

    return walk.rewrite_kind(body, ir.For, change)


def _invariant_elements(loop: ir.For) -> dict[object, ir.Load]:
    """For each element that every iteration updates and no other index can name, a fresh load."""
    changing = walk.assigned((loop,))
    written = {(store.array, store.index) for store in loop.body if isinstance(store, ir.Store)}
    accesses = walk.accesses(loop.body)
    loads: dict[object, ir.Load] = {}
    for load in loop.body if len(written) <= _MOST_PROMOTED else ():
        if walk.contains([load], ir.Check):  # a later index may be in range only because of it
            break
        if not isinstance(load, ir.Load) or (load.array, load.index) not in written:
            continue
        is_apart = all(
            are_distinct_elements(load, other)
            or (other.index == load.index and not isinstance(other, ir.Atomic))
            for other in accesses
            if other.array is load.array
        )
        if is_apart and changing.isdisjoint(walk.reads(load)) and not load.array.is_atomic:
            loads[load.array, load.index] = walk.with_target(load, dataclasses.replace(load.target))
    return loads


def _reuse_results(
    body: ir.Body, local: set[ir.Var], changing: set[ir.Var], read_only: set[ir.Array]
) -> ir.Body:
    same: dict[ir.Var, ir.Expr] = {}
    available: dict[object, ir.Var | None] = {}

    def visit(statements: ir.Body) -> ir.Body:
        result, count = [], len(available)
        for old in statements:
            new = walk.substitute_operands(old, same)
            key, target = _key(new, read_only), walk.target(new)
            if key and changing.isdisjoint(walk.reads(new)) and (target is None or target in local):
                if key in available:
                    if target and (earlier := available[key]):
                        same[target] = earlier
                    continue
                available[key] = target
            result.append(walk.map_bodies(new, visit))
        while len(available) > count:
            available.popitem()
        return tuple(result)

    return visit(body)


def _key(statement: ir.Statement, read_only: set[ir.Array]) -> object:
    """A key that is equal for statements with the same result, or None if it may change."""
    match statement:
        case ir.Assign(_, value) if value.dtype.is_integer:
            return ir.Assign, value
        case ir.Index(_, value, extent):
            return ir.Index, value, extent, statement.wraps, statement.second_try
        case ir.Check(condition):
            return ir.Check, condition
        case ir.Load(_, array, index) if array in read_only:
            return ir.Load, array, index
    return None


def _hoist_invariants(
    loop: ir.For, local: set[ir.Var], read_only: set[ir.Array]
) -> Iterable[ir.Statement]:
    if not is_innermost_unit_loop(loop):
        return [loop]
    changing = walk.assigned((loop,))
    moved: list[ir.Statement] = []
    is_first_fault = True  # a check keeps its place among those that can fault or print
    for statement in loop.body:
        can_move = (
            isinstance(statement, ir.Assign)
            or (isinstance(statement, ir.Index) and is_first_fault)
            or (isinstance(statement, ir.Load) and statement.array in read_only)
        )
        if can_move and walk.target(statement) in local and not changing & walk.reads(statement):
            moved.append(statement)
            changing -= walk.assigned((statement,))
            continue
        if walk.contains([statement], ir.Check | ir.Exit):  # a later index may rely on one of these
            break
        is_first_fault &= not walk.contains([statement], ir.Index | ir.Print)
    if all(isinstance(statement, ir.Assign) for statement in moved):
        return [loop]
    rest = dataclasses.replace(loop, body=walk.replace(loop.body, dict.fromkeys(moved, ())))
    return [ir.If(compare("less", loop.start, loop.stop), (*moved, rest), position=loop.position)]
