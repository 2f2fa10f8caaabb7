"""Facts about a body that several transforms need."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from pkport.ir import walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Barrier,
    Block,
    Body,
    Call,
    Combine,
    Const,
    Exit,
    Expr,
    For,
    If,
    Index,
    Kernel,
    Label,
    Lanes,
    Load,
    Loop,
    Print,
    Statement,
    Storage,
    Store,
    Var,
)

T = TypeVar("T")
_DEEPEST_FORMULA = 8


def written_arrays(body: Body) -> set[Array]:
    return {each.array for each in walk.statements(body) if isinstance(each, Store | Atomic)}


def arrays(body: Body, storage: Storage) -> list[Array]:
    accesses = (each for each in walk.statements(body) if isinstance(each, Load | Store | Atomic))
    return list(dict.fromkeys(each.array for each in accesses if each.array.storage is storage))


def synchronises(body: Body) -> bool:
    """Whether items look at the results of atomics, as they would to take a lock."""
    return any(isinstance(each, Atomic) and each.target for each in walk.statements(body))


def has_loops(body: Body) -> bool:
    return any(isinstance(each, For | Loop) for each in walk.statements(body))


def exits(body: Body) -> set[Label]:
    """The labels outside `body` that it can leave to."""
    inside = list(walk.statements(body))
    own = {each.label for each in inside if isinstance(each, Block)}
    return {each.label for each in inside if isinstance(each, Exit)} - own


def temporaries(body: Body) -> set[Var]:
    """The variables that are set in one place, and read only later in the same scope."""
    assignments: Counter[Var] = Counter()
    escaping: set[Var] = set()
    visible: set[Var] = set()

    def visit(statements: Body, declared: list[Var]) -> None:
        visible.update(declared)
        for statement in statements:
            escaping.update(walk.reads(statement) - visible)
            target = walk.target(statement)
            for inner in walk.bodies(statement):
                visit(inner, [target] if target else [])
            if target:
                assignments[target] += 1
                if not isinstance(statement, For):
                    declared.append(target)
                    visible.add(target)
        visible.difference_update(declared)

    visit(body, [])
    return {var for var, count in assignments.items() if count == 1} - escaping


def formulas(kernel: Kernel, body: Body) -> dict[Var, Expr]:
    """The temporaries that follow from the indexes, parameters and loop counters alone."""
    local = temporaries(body).difference(kernel.totals)
    given = {*kernel.indexes, *kernel.spans, *kernel.parameters}
    found: dict[Var, Expr] = {}
    for each in walk.statements(body):
        if isinstance(each, For) and each.target in local:
            given.add(each.target)
        elif isinstance(each, Assign) and each.target in local:
            value = walk.substitute(each.value, found)
            if walk.variables(value) <= given and getattr(value, "depth", 0) < _DEEPEST_FORMULA:
                found[each.target] = value
    return found


@dataclass
class Divergence:
    """What differs between items that differ in the seed variables."""

    varying: set[Var]
    labels: set[Label] = field(default_factory=set)  # blocks that only some of the items leave
    statements: set[Statement] = field(default_factory=set)  # run by only some of the items

    def varies(self, *exprs: Expr) -> bool:
        return not self.varying.isdisjoint(walk.variables(*exprs))


def divergence(
    body: Body, seeds: Iterable[Var], private: Collection[Array] = (), *, in_step: bool = False
) -> Divergence:
    """What is loaded from the `private` arrays differs too.

    Items that run `in_step` share the counter of a loop that they all begin alike.
    """
    found = Divergence(set(seeds))
    local = temporaries(body)
    open_blocks: list[Label] = []

    def visit(statements: Body, split: int) -> None:
        """`split` counts the open blocks that only some of their items have come here from."""
        for statement in statements:
            if split:
                found.statements.add(statement)
            varies = found.varies(*walk.operands(statement)) or isinstance(statement, Atomic)
            varies |= isinstance(statement, Load) and statement.array in private
            target = walk.target(statement)
            differs = varies
            if in_step and isinstance(statement, For) and target in local:
                differs = found.varies(statement.start, statement.step)
            if target and (differs or (split and target not in local)):
                found.varying.add(target)
            if isinstance(statement, Exit) and split > open_blocks.index(statement.label) + 1:
                found.labels.add(statement.label)
            if not walk.bodies(statement):
                continue
            # Those who leave a block are missing from the rest of it, and from later loop passes.
            left = exits((statement,)) & found.labels
            after = max([split, *(open_blocks.index(label) + 2 for label in left)])
            if isinstance(statement, Block):
                open_blocks.append(statement.label)
            inside = split if isinstance(statement, If | Block) else after
            for inner in walk.bodies(statement):
                visit(inner, len(open_blocks) + 1 if varies else inside)
            if isinstance(statement, Block):
                open_blocks.pop()
            split = after

    size, passes = None, 0
    while size != (size := (len(found.varying), len(found.labels))):
        if (passes := passes + 1) > 2:
            # A loop may hand a value back through many variables, and a pass finds only one.
            found.varying |= _computed_from(body, found.varying)
        visit(body, 0)
    return found


def _computed_from(body: Body, sources: Iterable[Var]) -> set[Var]:
    users: defaultdict[Var, list[Var]] = defaultdict(list)
    for each in walk.statements(body):
        if isinstance(each, Assign | Index | Load):
            for var in walk.reads(each):
                users[var].append(each.target)
    return reached(sources, users.__getitem__)


def reached(starts: Iterable[T], steps: Callable[[T], Iterable[T]]) -> set[T]:
    """`starts`, and all that any number of `steps` lead to."""
    found: set[T] = set()
    pending = list(starts)
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += steps(each)
    return found


def trip_count(loop: For) -> float:
    match loop.start, loop.stop, loop.step:
        case Const(int(start)), Const(int(stop)), Const(int(step)) if step:
            return max(0, -((start - stop) // step))
    return math.inf


def cost(body: Body) -> float:
    """A rough count of additions' worth of work. Infinite if a loop's length is unknown."""
    total = 0.0
    for statement in body:
        calls = walk.subexpressions(*walk.operands(statement))
        total += sum(expr.op.cost for expr in calls if isinstance(expr, Call))
        match statement:
            case Load() | Store():
                total += 1
            case Atomic():
                total += 60
            case Loop() | Print():
                return math.inf
            case For() if trip_count(statement):
                total += trip_count(statement) * (1 + cost(statement.body))
            case Barrier() | Combine():
                total += 20
            case If() | Block() | Lanes():
                total += sum(map(cost, walk.bodies(statement)))
    return total
