"""Predictive commoning: an iteration does not load the element that the one before it had.

    for j in range(1, n):                ->      last = x[i, 0]
        x[i, j] = f(x[i, j - 1])                 for j in range(1, n):
                                                     last = f(last); x[i, j] = last

An iteration then touches each row once, so `transpose_strips` can move that in blocks.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator

from pkport.analysis.cost import has_loops
from pkport.analysis.effects import synchronises
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.loops.loop_indexes import LoopIndexes
from pkport.ir import walk
from pkport.ir.build import compare
from pkport.ir.nodes import Assign, Body, Check, Exit, For, If, Kernel, Load, Statement, Store, Var

_MOST_ACCESSES = 32


def carry_elements(kernel: Kernel, body: Body) -> Body:
    if kernel.overlap or synchronises(body):
        return body
    local, changed = temporaries(body, kernel.totals), []

    def change(loop: For) -> Iterable[Statement]:
        if has_loops(loop.body) or walk.contains(loop.body, Check | Exit):
            return [loop]
        indexes = LoopIndexes(loop, local)
        first_loads: list[Statement] = []
        copies: list[Statement] = []
        changes: dict[Statement, Body] = {}
        saves: dict[Statement, Body] = {}
        for source, loads in _reuses(loop, indexes):
            array = source.array
            latest, previous = Var(array.name, array.dtype), Var(array.name, array.dtype)
            first_loads.append(Load(latest, array, indexes.at(loads[0], loop.start)))
            copies.append(Assign(previous, latest))
            changes |= {load: (Assign(load.target, previous),) for load in loads}
            value = source.target if isinstance(source, Load) else source.value
            saves[source] = (Assign(latest, value),)
        if not changes:
            return [loop]
        changed.append(loop)
        steps = (new for old in loop.body for new in changes.get(old, (old,)) + saves.get(old, ()))
        is_entered = compare("less" if indexes.step > 0 else "greater", loop.start, loop.stop)
        loop = dataclasses.replace(loop, body=(*copies, *steps))
        return [If(is_entered, (*first_loads, loop), position=loop.position)]

    result = walk.rewrite_kind(body, For, change)
    return result if changed else body


def _reuses(loop: For, indexes: LoopIndexes) -> Iterator[tuple[Load | Store, list[Load]]]:
    """Each access whose element the next iteration loads, and those loads."""
    writes = Counter(e.array for e in walk.accesses(loop.body) if not isinstance(e, Load))
    certain = [e for e in loop.body if isinstance(e, Load | Store) and not e.array.is_atomic]
    if abs(indexes.step) != 1 or len(certain) > _MOST_ACCESSES:
        return
    waiting = walk.of_kind(certain, Load)
    for source in certain:
        if writes[source.array] == isinstance(source, Store):
            same = (load for load in waiting if load.array is source.array)
            if loads := [load for load in same if indexes.lead(load, source) == -1]:
                waiting = [load for load in waiting if load not in loads]
                yield source, loads
