"""Which values and statements differ between items."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pkport.analysis.variables import reached, temporaries
from pkport.ir import walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Block,
    Body,
    Exit,
    Expr,
    For,
    If,
    Index,
    Label,
    Load,
    Statement,
    Var,
)
from pkport.ir.walk import exits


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
