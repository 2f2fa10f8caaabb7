"""Keeps the best element so far in a variable, where a search would load it again by its index.

Otherwise each iteration waits for a load whose address the one before it chose.

    for j in range(1, n):                  ->      held = x[best]
        if x[j] > x[best]: best = j                for j in range(1, n):
                                                       if x[j] > held: best, held = j, x[j]
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from pkport.analysis.cost import is_innermost_unit_loop
from pkport.analysis.effects import synchronises, written_arrays
from pkport.analysis.variables import count_readers
from pkport.backends.cpu.vectorize.if_conversion import if_convert
from pkport.ir import walk
from pkport.ir.build import compare, select
from pkport.ir.nodes import Assign, Body, Call, Expr, For, If, Index, Kernel, Load, Statement, Var

_LONGEST_SEARCH = 24  # statements


def carry_best_elements(kernel: Kernel, body: Body) -> Body:
    changed: list[For] = []

    def change(loop: For) -> Body:
        is_short = is_innermost_unit_loop(loop) and walk.length(loop.body) <= _LONGEST_SEARCH
        checks = walk.of_kind(loop.body, Index) if is_short else []
        if len(checks) != 1 or written_arrays(loop.body) or synchronises(body):
            return (loop,)
        live = count_readers(body) - count_readers((loop,))
        if not (carried := _carried(loop, checks[0], {*kernel.totals, *live})):
            return (loop,)
        changed.append(loop)
        return carried

    result = walk.rewrite_kind(body, For, change)
    return result if changed else body


def _carried(loop: For, check: Index, live: Collection[Var]) -> Body | None:
    best = check.value
    if not isinstance(best, Var) or check not in loop.body:
        return None
    steps = if_convert(loop.body, {best, *live}, lambda _: True)
    if not all(isinstance(step, Assign | Index | Load) for step in steps):
        return None
    values: dict[Var, Expr] = {}
    loads: dict[object, Load] = {}
    for step in steps:
        if isinstance(step, Assign):
            values[step.target] = walk.substitute(step.value, values)
        elif isinstance(step, Load) and not step.array.is_atomic and best not in values:
            loads[step.array, tuple(walk.substitute(k, values) for k in step.index)] = step
    match values.get(best):
        case Call(op, (is_better, new, old)) if op.name == "select" and old is best:
            changing = walk.assigned(steps) | {loop.target}
        case _:
            return None
    targets = [walk.target(step) for step in steps]
    if len(set(targets)) < len(targets) or not walk.variables(is_better).isdisjoint(values):
        return None
    for load in [load for load in loads.values() if check.target in load.index]:
        rival = loads.get((load.array, tuple(new if k is check.target else k for k in load.index)))
        reads = walk.reads(load) - {check.target}
        if not rival or new is not loop.target or not changing.isdisjoint(reads):
            continue
        held, first = dataclasses.replace(load.target), dataclasses.replace(check.target)
        start = walk.substitute_operands(walk.with_target(load, held), {check.target: first})
        replaced: dict[Statement, Body] = {load: (Assign(load.target, held),)}
        update = Assign(held, select(is_better, rival.target, held))
        is_used = sum(check.target in walk.reads(step) for step in steps) > 1
        replaced |= {} if is_used else {check: ()}
        steps = walk.replace((*steps, update), replaced)
        search = walk.with_target(check, first), start, dataclasses.replace(loop, body=steps)
        return (If(compare("less", loop.start, loop.stop), search, position=loop.position),)
    return None
