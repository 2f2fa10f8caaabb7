"""Removes checks and loads that are repeated, in a row or on each pass of a loop.

A compiler may not move what can fault, and with it in the way, it neither vectorises nor keeps
values in registers.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from pkport.analysis.cost import has_loops
from pkport.analysis.effects import synchronises, written_arrays
from pkport.analysis.variables import temporaries
from pkport.ir import walk
from pkport.ir.build import ONE, compare
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Check,
    Exit,
    Expr,
    For,
    If,
    Index,
    Kernel,
    Load,
    Print,
    Statement,
    Store,
    Var,
)
from pkport.ir.walk import exits


def remove_repeats(kernel: Kernel, body: Body) -> Body:
    local = temporaries(body).difference(kernel.totals)
    written = written_arrays(body)
    is_shared = synchronises(body) or (kernel.overlap and bool(written))
    constant = {
        each
        for each in kernel.parameters
        if isinstance(each, Array) and not (each in written or each.is_atomic or is_shared)
    }
    body = _reuse(body, local, walk.assigned(body) - local, constant)
    return walk.rewrite(body, lambda each: _hoist(each, local, constant))


def keep_in_registers(kernel: Kernel, body: Body) -> Body:
    """An element that a loop updates on every pass is loaded before it, and stored after it."""
    if kernel.overlap or kernel.team or synchronises(body):
        return body

    def change(loop: Statement) -> Iterable[Statement]:
        if not isinstance(loop, For) or loop.step != ONE or has_loops(loop.body):
            return [loop]
        held = {} if exits(loop.body) else _steady_elements(loop)
        if not held:
            return [loop]

        def in_register(each: Statement) -> Iterable[Statement]:
            match each:
                case Load(target, array) if array in held:
                    return [Assign(target, held[array].target, position=each.position)]
                case Store(array, _, value) if array in held:
                    return [Assign(held[array].target, value, position=each.position)]
            return [each]

        stores = (Store(e.array, e.index, e.target, position=e.position) for e in held.values())
        changed = dataclasses.replace(loop, body=walk.rewrite(loop.body, in_register))
        steps = *held.values(), changed, *stores
        return [If(compare("less", loop.start, loop.stop), steps, position=loop.position)]

    return walk.rewrite(body, change)


def _steady_elements(loop: For) -> dict[Array, Load]:
    changing = walk.assigned((loop,))
    written = {each.array for each in loop.body if isinstance(each, Store)}
    places: defaultdict[Array, set[object]] = defaultdict(set)
    for access in walk.statements(loop.body):
        if isinstance(access, Load | Store | Atomic):
            places[access.array].add(None if isinstance(access, Atomic) else access.index)
    found = {}
    for each in loop.body:
        # A later index may be in range only because of a check.
        if any(isinstance(other, Check) for other in walk.statements((each,))):
            break
        if isinstance(each, Load) and each.array in written and not each.array.is_atomic:
            if changing.isdisjoint(walk.reads(each)) and len(places[each.array]) == 1:
                found[each.array] = dataclasses.replace(
                    each, target=dataclasses.replace(each.target)
                )
    return found


def _reuse(body: Body, local: set[Var], changing: set[Var], constant: set[Array]) -> Body:
    same: dict[Var, Expr] = {}
    known: dict[object, Var | None] = {}

    def visit(statements: Body) -> Body:
        result, count = [], len(known)
        for old in statements:
            each = walk.map_operands(old, lambda expr: walk.substitute(expr, same))
            key, target = _key(each, constant), walk.target(each)
            if (
                key
                and changing.isdisjoint(walk.reads(each))
                and (target is None or target in local)
            ):
                if key in known:
                    if target and (earlier := known[key]):
                        same[target] = earlier
                    continue
                known[key] = target
            result.append(walk.map_bodies(each, visit))
        while len(known) > count:
            known.popitem()
        return tuple(result)

    return visit(body)


def _key(statement: Statement, constant: set[Array]) -> object:
    """Equal for statements of which the second would find what the first did."""
    match statement:
        case Assign(_, value) if value.dtype.is_integer:
            return Assign, value
        case Index(_, value, extent):
            return Index, value, extent, statement.wraps, statement.second_try
        case Check(condition):
            return Check, condition
        case Load(_, array, index) if array in constant:
            return Load, array, index
    return None


def _hoist(loop: Statement, local: set[Var], constant: set[Array]) -> Iterable[Statement]:
    if not isinstance(loop, For) or loop.step != ONE or has_loops(loop.body):
        return [loop]
    changing = walk.assigned((loop,))
    moved: list[Statement] = []
    is_first_fault = True  # a check keeps its place among those that can fault or print
    for each in loop.body:
        is_steady = changing.isdisjoint(walk.reads(each)) and walk.target(each) in local
        can_move = isinstance(each, Assign) or (isinstance(each, Index) and is_first_fault)
        if is_steady and (can_move or (isinstance(each, Load) and each.array in constant)):
            moved.append(each)
            changing -= walk.assigned((each,))
            continue
        inside = list(walk.statements((each,)))
        # A later index may be in range only because of one of these.
        if any(isinstance(other, Check | Exit) for other in inside):
            break
        is_first_fault &= not any(isinstance(other, Index | Print) for other in inside)
    if all(isinstance(each, Assign) for each in moved):
        return [loop]
    gone = set(moved)
    rest = dataclasses.replace(loop, body=tuple(each for each in loop.body if each not in gone))
    return [If(compare("less", loop.start, loop.stop), (*moved, rest), position=loop.position)]
