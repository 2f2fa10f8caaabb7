"""Loop interchange for the loops in which a team's threads take every n-th index.

On a GPU that makes neighbouring threads read neighbouring elements. One core must run all threads
for each iteration to do the same, so each iteration gets a barrier.

    for j in range(first + rank, n, size):      ->      for base in range(first, n, size):
        work(j)                                             if rank < n - base: work(base + rank)
                                                            barrier
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pkport.analysis.affine import Strides
from pkport.analysis.aliasing import Aliasing
from pkport.analysis.effects import synchronises
from pkport.analysis.uniformity import Divergence
from pkport.analysis.variables import count_readers, definitions, temporaries
from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import ONE, call, compare, const, invert


def interchange_strided_loops(
    kernel: ir.Kernel, body: ir.Body, divergence: Divergence, is_cut: Callable[[ir.Statement], bool]
) -> ir.Body:
    """Returns `body` itself if it has no such loop. A loop that `is_cut` has barriers already."""
    team = kernel.team
    assert team
    forms, readers = definitions(body, temporaries(body)), count_readers(body)
    changed = []

    def is_positive(expr: ir.Expr) -> bool:
        if isinstance(expr, ir.Call):
            return expr.op.name == "multiply" and all(map(is_positive, expr.args))
        is_small = isinstance(expr, ir.Const) and 0 < expr.value.real < 2**20
        return is_small or expr is team.size or expr in kernel.spans

    def interchange(loop: ir.For) -> ir.Statement | None:
        start, stop, step = (walk.substitute(bound, forms) for bound in walk.operands(loop))
        others = walk.variables(start, stop) - {team.rank}
        if loop.level or step == ONE or not is_positive(step) or divergence.varies(stop, *others):
            return None
        if Strides(team.rank).of(start) != 1 or walk.exits(loop.body) or is_cut(loop):
            return None
        if _may_depend(loop, forms, Aliasing(kernel, body)):
            return None
        base = ir.Var("base", int64)
        is_inside = compare("less", team.rank, call("range_length", base, stop, ONE))
        work = ir.Assign(loop.target, call("add", base, team.rank)), *loop.body
        steps = ir.If(is_inside, work, position=loop.position), ir.Barrier(ir.Level.THREAD)
        first = walk.substitute(start, {team.rank: const(0)})
        changed.append(loop)
        return ir.For(base, first, stop, step, steps, position=loop.position)

    def visit(statements: ir.Body) -> ir.Body:
        result: list[ir.Statement] = []
        for statement in statements:
            if statement in divergence.statements or getattr(statement, "level", None):
                result.append(statement)
                continue
            loop = statement if isinstance(statement, ir.For) else None
            loop = loop or _as_for_loop(statement, result, forms, readers)
            result.append((loop and interchange(loop)) or walk.map_bodies(statement, visit))
        return tuple(result)

    result = visit(body)
    return result if changed else body


def _last_copies(statements: Sequence[ir.Statement]) -> dict[ir.Var, ir.Expr]:
    """What the assignments that end `statements` set, if none of them reads what a later sets."""
    values: dict[ir.Var, ir.Expr] = {}
    for step in reversed(statements):
        if not isinstance(step, ir.Assign) or values.keys() & {step.target, *walk.reads(step)}:
            break
        values[step.target] = step.value
    return values


def _as_for_loop(
    block: ir.Statement,
    earlier: Sequence[ir.Statement],
    forms: dict[ir.Var, ir.Expr],
    readers: Counter[ir.Var],
) -> ir.For | None:
    """Reads `i = start; while i < stop: ...; i += step` as a loop over a range."""
    match block:
        case ir.Block(label, (ir.Loop((ir.If(test, (ir.Exit(end),), ()), *rest)),)) if end is label:
            goes_on, steps = invert(test), tuple(rest)
        case _:
            return None
    if not (isinstance(goes_on, ir.Call) and goes_on.op.name == "less"):
        return None
    counter, stop = goes_on.args
    updates = [step for step in walk.statements(steps) if walk.target(step) is counter]
    starts, ends = _last_copies(earlier), _last_copies(steps)
    if not isinstance(counter, ir.Var) or counter.dtype is not int64 or len(updates) != 1:
        return None
    if counter not in starts.keys() & ends.keys():
        return None
    at = steps.index(updates[0])
    is_read_later = count_readers((block,))[counter] < readers[counter]
    if is_read_later or counter in walk.all_reads(steps[at + 1 :]):
        return None
    sums = [step for step in walk.statements(steps) if walk.target(step) is ends[counter]]
    match sums:
        case [ir.Assign(_, ir.Call(op, (old, step)))] if op.name == "add" and sums[0] in steps[:at]:
            stop, step = walk.substitute(stop, forms), walk.substitute(step, forms)
            if old is counter and walk.assigned(steps).isdisjoint(walk.variables(stop, step)):
                own, work = dataclasses.replace(counter), steps[:at] + steps[at + 1 :]
                work = walk.substitute_all(work, {counter: own})
                return ir.For(own, starts[counter], stop, step, work, position=block.position)
    return None


def _may_depend(loop: ir.For, forms: dict[ir.Var, ir.Expr], aliasing: Aliasing) -> bool:
    """Whether one thread's iterations may read what another's write, other than to update it."""
    shared = [a for a in walk.accesses(loop.body) if a.array.storage is not ir.Storage.LIST]
    loads = [access for access in shared if isinstance(access, ir.Load)]
    writes = [access for access in shared if not isinstance(access, ir.Load)]

    def place(access: ir.Load | ir.Store | ir.Atomic) -> Iterable[object]:
        return access.array, *(walk.substitute(index, forms) for index in access.index)

    return synchronises(loop.body) or any(
        aliasing.may_alias(load, write) and place(load) != place(write)
        for load, write in itertools.product(loads, writes)
    )
