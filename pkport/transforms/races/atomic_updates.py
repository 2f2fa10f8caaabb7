"""Rewrites commutative updates as atomics.

old = a[k]; a[k] = old + x - y      ->      atomic add(a[k], x); atomic subtract(a[k], y)
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection

from pkport.analysis.accesses import Summary
from pkport.analysis.updates import FAMILIES, CommutativeUpdate, OperandAt
from pkport.ir import build, walk
from pkport.ir.nodes import Assign, Atomic, Body, Const, Expr, If, Index, Kernel, Statement, Var
from pkport.ir.primitives import PRIMITIVES
from pkport.transforms.simplify import simplify


def make_updates_atomic(summary: Summary, updates: Collection[CommutativeUpdate]) -> Kernel:
    kernel = summary.kernel
    if not updates:
        return kernel
    saves: defaultdict[Statement, list[Statement]] = defaultdict(list)
    # A repeated check would keep alive the branch that it stands in, and the load that it tests.
    replaced: dict[Statement, Body] = {
        check: (dataclasses.replace(check, message=None),) if isinstance(check, Index) else ()
        for check in summary.rechecks
    }

    def save(operand: OperandAt) -> Expr:
        if isinstance(operand.expr, Const):
            return operand.expr
        var = Var("term", operand.expr.dtype)
        statement, value = operand
        saves[statement].append(Assign(var, value, position=statement.position))
        return var

    for update in updates:
        store, dtype = update.store, update.store.array.dtype
        atomics = []
        for op, operand, is_reversed in update.steps:
            term = save(operand)
            if dtype.is_integer and FAMILIES[op] not in ("min", "max"):
                term = build.cast(term, dtype)  # which wraps as the result would
            atomics.append(
                Atomic(
                    None,
                    store.array,
                    store.index,
                    PRIMITIVES[op],
                    (term,),
                    is_implied=True,
                    is_reversed=is_reversed,
                    position=store.position,
                )
            )
        branch = update.condition and If(
            save(update.condition), (*atomics,), position=store.position
        )
        replaced[store] = (branch,) if branch else (*atomics,)
        if load := update.needless_load:
            identity = build.identity(PRIMITIVES[update.steps[0].op], dtype)
            replaced[load] = (Assign(load.target, identity, position=load.position),)

    def rewrite(body: Body) -> Body:
        result: list[Statement] = []
        for statement in body:
            result += saves.get(statement, ())
            result += replaced.get(statement, [walk.map_bodies(statement, rewrite)])
        return tuple(result)

    return dataclasses.replace(kernel, body=simplify(rewrite(kernel.body), kernel.totals))
