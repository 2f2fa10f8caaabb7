"""Lets an inner loop's updates wait until the loops around it have ended.

A search through neighbouring cells finds a few terms in each. A loop over those would be
mispredicted for every cell, and would keep the next cell's vectors from starting.

    for cell in cells:                  ->      for cell in cells: terms += found(cell)
        for term in found(cell):                for term in terms: total += term
            total += term
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pkport.analysis.effects import may_fault, written_arrays
from pkport.analysis.variables import count_readers, reachable
from pkport.dtypes import int64, uint64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.build import call, compare, const

_PLAIN = ir.Assign | ir.Index | ir.Check | ir.Load | ir.If | ir.For


@dataclass(frozen=True)
class Nest:
    """The loops around an inner one. They only pass its carried variables on, by `copies`."""

    loop: ir.For
    around: tuple[ir.Statement, ...]  # its statements at any depth, but for the inner loop's
    copies: frozenset[ir.Statement]
    before: ir.Body  # these two take the place of the copies
    after: ir.Body


class _NotDeferrableError(Exception):
    pass


def deferring_nest(
    body: ir.Body,
    inner: ir.For,
    updates: ir.Body,
    carried: Collection[ir.Var],
    readers: Counter[ir.Var],
) -> Nest | None:
    """The outermost loop of `body` for whose end the `updates` of `inner` can wait."""
    own = set(walk.statements((inner,)))
    inputs, written = walk.all_reads(updates).difference(carried), written_arrays(updates)
    for loop in walk.of_kind(body, ir.For):
        around = tuple(step for step in walk.statements((loop,)) if step not in own)
        if loop is inner or inner not in walk.statements(loop.body):
            continue
        if not all(
            isinstance(step, _PLAIN)
            and walk.target(step) not in inputs
            and not (isinstance(step, ir.Load) and (step.array in written or step.array.is_atomic))
            and not (isinstance(step, ir.For) and inner not in walk.statements(step.body))
            for step in around
        ):
            continue
        try:
            return _coalesce(Nest(loop, around, frozenset(), (), ()), inner, carried, readers)
        except _NotDeferrableError:
            continue
    return None


def defer_updates(nest: Nest, inner: ir.For, replacement: ir.Body, updates: ir.Body) -> ir.Body:
    """The nest with a `replacement` for its inner loop, and then the `updates` that still wait."""
    failed, end = ir.Var("failed", int64), ir.Label("nest")
    faults: list[ir.Check] = []

    def leave_unless(check: ir.Check) -> ir.Statement:
        """A waiting update's fault comes first."""
        number = const(len(faults) + 1)
        faults.append(dataclasses.replace(check, condition=compare("not_equal", failed, number)))
        leave = ir.Assign(failed, number), ir.Exit(end)
        return ir.If(call("rarely", build.invert(check.condition)), leave)

    def visit(body: ir.Body) -> ir.Body:
        return tuple(new for old in body if old not in nest.copies for new in change(old))

    def change(step: ir.Statement) -> Iterable[ir.Statement]:
        match step:
            case ir.For() if step is inner:
                return replacement
            case ir.Check() if may_fault(updates):
                return [leave_unless(step)]
            case ir.Index(target, value, extent, message) if message and may_fault(updates):
                is_inside = compare("less", build.cast(target, uint64), build.cast(extent, uint64))
                shown = step.shown or (value, extent)
                check = ir.Check(is_inside, message, shown, position=step.position)
                return dataclasses.replace(step, message=None), leave_unless(check)
        return [walk.map_bodies(step, visit)]

    loops = visit((nest.loop,))
    if faults:
        loops = ir.Assign(failed, const(0)), ir.Block(end, loops)
    return *nest.before, *loops, *updates, *faults, *nest.after


def _coalesce(
    nest: Nest, inner: ir.For, carried: Collection[ir.Var], readers: Counter[ir.Var]
) -> Nest:
    """Copy coalescing: keeps each carried value in the inner loop's variable for the whole nest."""
    pairs = {
        step: {step.target, step.value}
        for step in nest.around
        if isinstance(step, ir.Assign) and isinstance(step.value, ir.Var)
    }
    inside, assigned = count_readers((nest.loop,)), walk.assigned((nest.loop,))
    for var in carried:
        names = reachable([var], lambda name: (v for p in pairs.values() if name in p for v in p))
        copies = [step for step, pair in pairs.items() if pair <= names]
        others = (step for step in nest.around if step not in copies)
        used = {name for step in others for name in (walk.target(step), *walk.reads(step))}
        used |= (walk.all_reads([inner]) | walk.assigned((inner,))) - {var}
        first = next(s for s in walk.statements((nest.loop,)) if s is inner or s in copies)
        (source,) = {var} if first is inner else walk.reads(first)
        holders = _holders((nest.loop,), {source}, inner, var, copies)
        outputs = {name for name in names & assigned if readers[name] > inside[name]}
        if names & used or not outputs <= holders:
            raise _NotDeferrableError
        targets = dict.fromkeys(step.target for step in copies)
        nest = dataclasses.replace(
            nest,
            copies=nest.copies.union(copies),
            before=(*nest.before, ir.Assign(var, source)),
            after=(*nest.after, *(ir.Assign(name, var) for name in targets if name in outputs)),
        )
    return nest


def _holders(
    body: ir.Body, holders: set[ir.Var], inner: ir.For, var: ir.Var, copies: list[ir.Assign]
) -> set[ir.Var]:
    """The variables that surely hold the latest value of `var` after `body`."""
    for step in body:
        if step is inner or step in copies:
            if not holders >= ({var} if step is inner else walk.reads(step)):
                raise _NotDeferrableError
            holders = {var} if step is inner else holders | walk.assigned((step,))
        elif isinstance(step, ir.If):
            taken, other = (_holders(s, holders, inner, var, copies) for s in walk.bodies(step))
            holders = taken & other
        elif isinstance(step, ir.For):
            while not holders <= (after := _holders(step.body, holders, inner, var, copies)):
                holders = holders & after
    return holders
