"""Uniformity analysis: which values and statements differ between items."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pkport.analysis.variables import reachable, temporaries, users_of
from pkport.ir import walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Block,
    Body,
    Call,
    Exit,
    Expr,
    For,
    If,
    Label,
    Load,
    Statement,
    Var,
)

# Each such primitive, and the one that joins its results for two vectors.
ACROSS_LANES = {"lanes_min": "min", "lanes_max": "max", "all_lanes": "and"}


@dataclass
class Divergence:
    """What differs between items that differ in the seed variables."""

    varying: set[Var]
    labels: set[Label] = field(default_factory=set)  # blocks that only some of the items leave
    statements: set[Statement] = field(default_factory=set)  # run by only some of the items

    def varies(self, *exprs: Expr) -> bool:
        return not self.varying.isdisjoint(walk.variables(*exprs))


def is_across_lanes(statement: Statement) -> bool:
    """Whether it joins the values of all the items that run in step."""
    value = statement.value if isinstance(statement, Assign) else None
    return isinstance(value, Call) and value.op.name in ACROSS_LANES


def divergence(
    body: Body, seeds: Iterable[Var], private: Collection[Array] = (), *, in_step: bool = False
) -> Divergence:
    """What differs between items that differ in `seeds`, or in the `private` arrays.

    Items that run `in_step` share the counter of a loop that they all begin alike.
    """
    result = Divergence(set(seeds))
    local = temporaries(body)
    open_blocks: list[Label] = []

    def visit(statements: Body, split: int) -> None:
        """`split` is 0 if all items come here, or else 1 + the blocks open where they parted."""
        for statement in statements:
            if split:
                result.statements.add(statement)
            varies = result.varies(*walk.operands(statement)) or isinstance(statement, Atomic)
            varies |= isinstance(statement, Load) and statement.array in private
            varies &= not is_across_lanes(statement)
            target = walk.target(statement)
            differs = varies
            if in_step and isinstance(statement, For) and target in local:
                differs = result.varies(statement.start, statement.step)
            if target and (differs or (split and target not in local)):
                result.varying.add(target)
            if isinstance(statement, Exit) and split > open_blocks.index(statement.label) + 1:
                result.labels.add(statement.label)
            if not walk.bodies(statement):
                continue
            # Items that leave a block miss the rest of it, and later iterations of its loops.
            left = walk.exits((statement,)) & result.labels
            after = max([split, *(open_blocks.index(label) + 2 for label in left)])
            if isinstance(statement, Block):
                open_blocks.append(statement.label)
            inside = split if isinstance(statement, If | Block) else after
            for inner in walk.bodies(statement):
                visit(inner, len(open_blocks) + 1 if varies else inside)
            if isinstance(statement, Block):
                open_blocks.pop()
            split = after

    size, sweeps = None, 0
    while size != (size := (len(result.varying), len(result.labels))):
        if (sweeps := sweeps + 1) > 2:
            # A loop may hand a value back through many variables, and a sweep finds only one.
            users = users_of(walk.rewrite(body, lambda old: () if is_across_lanes(old) else (old,)))
            result.varying |= reachable(result.varying, users.__getitem__)
        visit(body, 0)
    return result
