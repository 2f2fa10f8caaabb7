"""Removes the copies, jumps and unused values that translation leaves behind.

t = i; unused = x[t]; y[t] = 0      ->      y[i] = 0
"""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pkport.analysis.variables import reachable, temporaries
from pkport.ir import build, walk
from pkport.ir import nodes as ir

_DEEPEST_ELSE = 16


def simplify(body: ir.Body, keep: Collection[ir.Var] = ()) -> ir.Body:
    """Scalar replacement of lists, jump removal, copy propagation and dead code elimination."""
    variables = _list_variables(body)
    body = elements_as_variables(body, variables)
    changed = _propagate_copies(_drop_unused(_drop_jumps(body, frozenset(), 0), keep), keep)
    if floats := {var for var in variables.values() if var.dtype.kind == "f"}:
        changed = _read_in_place(changed, floats, keep)
    return zero_unassigned(_drop_unused(changed, keep), body, keep)


def zero_unassigned(changed: ir.Body, body: ir.Body, keep: Collection[ir.Var]) -> ir.Body:
    """Puts zero for each variable that `changed` still reads, but that only `body` assigned."""
    lost = walk.assigned(body) - walk.assigned(changed) - set(keep)
    zeros = {var: build.const(0, var.dtype) for var in lost}
    is_read = lost and lost & walk.all_reads(changed)
    return walk.substitute_all(changed, zeros) if is_read else changed


def _list_variables(body: ir.Body) -> dict[Any, ir.Var]:
    """A list that is only ever indexed by constants needs no memory."""
    accesses = [
        access for access in walk.statements(body) if isinstance(access, ir.Load | ir.Store)
    ]
    dynamic = {
        access.array
        for access in accesses
        if not all(isinstance(k, ir.Const) for k in access.index)
    }
    return {
        (access.array, access.index): ir.Var(access.array.name, access.array.dtype)
        for access in accesses
        if access.array.storage is ir.Storage.LIST
        and not (access.array in dynamic or access.array.is_temporary or access.array.contents)
    }


def elements_as_variables(body: ir.Body, variables: Mapping[Any, ir.Var]) -> ir.Body:
    """Makes loads and stores use variables. A key is a whole array, or an array and an index."""

    def change(access: ir.Statement) -> Iterable[ir.Statement]:
        if isinstance(access, ir.Load | ir.Store):
            if var := variables.get(access.array) or variables.get((access.array, access.index)):
                pair = (access.target, var) if isinstance(access, ir.Load) else (var, access.value)
                return [ir.Assign(*pair, position=access.position)]
        return [access]

    return walk.rewrite(body, change) if variables else body


def _drop_jumps(body: ir.Body, at_end: frozenset[ir.Label], depth: int) -> ir.Body:
    """`at_end` holds the labels that falling off the end of `body` leads to anyway."""
    result: list[ir.Statement] = []
    for number, statement in enumerate(body):
        is_last = number + 1 == len(body)
        if isinstance(statement, ir.If) and not is_last and depth < _DEEPEST_ELSE:
            # `if c: return`, then more, is an if and an else.
            if is_last := _ends_with_exit(statement.body, at_end):
                orelse = statement.orelse + body[number + 1 :]
                statement = dataclasses.replace(statement, orelse=orelse)
            elif is_last := _ends_with_exit(statement.orelse, at_end):
                statement = dataclasses.replace(statement, body=statement.body + body[number + 1 :])
        labels = (
            at_end if is_last and isinstance(statement, ir.If | ir.Block | ir.Exit) else frozenset()
        )
        match statement:
            case ir.Exit(label) if label in labels:
                pass
            case ir.Block(label, inner):
                inner = _drop_jumps(inner, labels | {label}, depth)
                is_left = label in walk.exits(inner)
                result += [dataclasses.replace(statement, body=inner)] if is_left else inner
            case _:
                inside = functools.partial(_drop_jumps, at_end=labels, depth=depth + 1)
                result.append(walk.map_bodies(statement, inside))
        if is_last:
            break
    return tuple(result)


def _ends_with_exit(body: ir.Body, labels: frozenset[ir.Label]) -> bool:
    return bool(body) and isinstance(body[-1], ir.Exit) and body[-1].label in labels


def _propagate_copies(body: ir.Body, keep: Collection[ir.Var]) -> ir.Body:
    local = temporaries(body, keep)
    changing = walk.assigned(body) - local
    values: dict[ir.Var, ir.Expr] = {}
    for statement in walk.statements(body):
        if isinstance(statement, ir.Assign) and statement.target in local:
            value = walk.substitute(statement.value, values)
            if not isinstance(value, ir.Call) and value not in changing:
                values[statement.target] = value
    return walk.substitute_all(body, values)


def _read_in_place(body: ir.Body, sources: set[ir.Var], keep: Collection[ir.Var]) -> ir.Body:
    """Replaces each copy of one of `sources` whose last use comes before that changes again."""
    local, clock = temporaries(body, keep), itertools.count()
    copies: dict[ir.Var, tuple[ir.Var, int]] = {}  # the source, and when
    last_use: dict[ir.Var, int] = {}
    changes: defaultdict[ir.Var, list[int]] = defaultdict(list)

    def visit(statements: ir.Body) -> None:
        for statement in statements:
            now = next(clock)
            last_use.update(dict.fromkeys(walk.reads(statement), now))
            match statement:
                case ir.Assign(target) if target in sources and target not in local:
                    changes[target].append(now)
                case ir.Assign(target, ir.Var() as source) if source in sources and target in local:
                    copies[target] = source, now
            for inner in walk.bodies(statement):
                visit(inner)
            if isinstance(statement, ir.For | ir.Loop):  # it reads earlier copies until it ends
                earlier = (
                    v for v in walk.all_reads([statement]) if v in copies and copies[v][1] < now
                )
                last_use.update(dict.fromkeys(earlier, next(clock)))

    def is_current(copy: ir.Var) -> bool:
        source, made = copies[copy]
        times = changes[source]
        following = bisect.bisect(times, made)
        return following == len(times) or times[following] >= last_use.get(copy, made)

    visit(body)
    unchanged = {copy: copies[copy][0] for copy in filter(is_current, copies)}
    return walk.substitute_all(body, {k: v for k, v in unchanged.items() if v not in unchanged})


def _drop_unused(body: ir.Body, keep: Collection[ir.Var]) -> ir.Body:
    sources: defaultdict[ir.Var, set[ir.Var]] = defaultdict(set)
    pending = list(keep)
    for statement in walk.statements(body):
        match statement:
            case ir.Assign(target) | ir.Load(target) | ir.Index(target, message=None):
                sources[target] |= walk.reads(statement)
            case _:
                pending += walk.reads(statement)
    used = reachable(pending, sources.__getitem__)

    def tidy(statement: ir.Statement) -> Iterable[ir.Statement]:
        match statement:
            case ir.Assign(target) | ir.Load(target) | ir.Index(target, message=None) if (
                target not in used
            ):
                return ()
            case ir.Atomic(ir.Var() as target) if target not in used:
                return [dataclasses.replace(statement, target=None)]
            case ir.If(ir.Const(value), inner, orelse):
                return inner if value else orelse
            case ir.If(_, (), ()) | ir.For(body=()) | ir.Check(ir.Const(True)):
                return ()
            case ir.If(condition, (), orelse):
                return tidy(ir.If(build.invert(condition), orelse, position=statement.position))
            case ir.If(condition, (ir.Check(ir.Const(False)) as check,), ()):
                return [dataclasses.replace(check, condition=build.invert(condition))]
        return [statement]

    return walk.rewrite(body, tidy)
