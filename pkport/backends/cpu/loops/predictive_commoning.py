"""Predictive commoning: an iteration does not load the element that the one before it stored.

    for j in range(1, n):                ->      last = x[i, 0]
        x[i, j] = f(x[i, j - 1])                 for j in range(1, n):
                                                     last = f(last); x[i, j] = last

Each iteration then touches only elements of its own, so `transpose_strips` can move them in blocks.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from pkport.analysis.cost import has_loops
from pkport.analysis.effects import synchronises
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.loops.loop_indexes import LoopIndexes
from pkport.ir import walk
from pkport.ir.build import compare
from pkport.ir.nodes import Assign, Body, Check, Exit, For, If, Kernel, Load, Statement, Store, Var


def carry_stored_values(kernel: Kernel, body: Body) -> Body:
    if kernel.overlap or synchronises(body):
        return body
    local, changed = temporaries(body, kernel.totals), []

    def change(loop: For) -> Iterable[Statement]:
        if has_loops(loop.body) or walk.contains(loop.body, Check | Exit):
            return [loop]
        indexes, writes = LoopIndexes(loop, local), walk.accesses(loop.body)
        writes = [access for access in writes if not isinstance(access, Load)]
        first_loads: list[Statement] = []
        copies: list[Statement] = []
        changes: dict[Statement, Body] = {}
        for store in loop.body if abs(indexes.step) == 1 else ():
            if not isinstance(store, Store) or store.array.is_atomic:
                continue
            array = store.array
            loads = [
                load
                for load in loop.body
                if isinstance(load, Load) and load.array is array
                if indexes.lead(load, store) == -1
            ]
            if not loads or sum(write.array is array for write in writes) > 1:
                continue
            latest, previous, value = (Var(array.name, array.dtype) for _ in range(3))
            first_loads.append(Load(latest, array, indexes.at(loads[0], loop.start)))
            copies.append(Assign(previous, latest))
            changes |= {load: (Assign(load.target, previous),) for load in loads}
            stored = dataclasses.replace(store, value=value)
            changes[store] = Assign(value, store.value), stored, Assign(latest, value)
        if not changes:
            return [loop]
        changed.append(loop)
        is_entered = compare("less" if indexes.step > 0 else "greater", loop.start, loop.stop)
        loop = dataclasses.replace(loop, body=(*copies, *walk.replace(loop.body, changes)))
        return [If(is_entered, (*first_loads, loop), position=loop.position)]

    result = walk.rewrite_kind(body, For, change)
    return result if changed else body
