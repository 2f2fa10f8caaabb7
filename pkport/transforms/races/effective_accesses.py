"""Narrows each access to where it has an effect, for the race analysis and its dry run.

s = u[i - 1] + u[i + 1]                    if i % 2:
if i % 2:                          ->          s = u[i - 1] + u[i + 1]
    u[i] = s                                   u[i] = s

u[i] = u[max(i, 1)]                ->      if i != max(i, 1): u[i] = u[max(i, 1)]
"""

from __future__ import annotations

import dataclasses

from pkport.analysis.symbolic import summarise
from pkport.analysis.variables import temporaries
from pkport.ir import build, walk
from pkport.ir.nodes import (
    Assign,
    Atomic,
    Barrier,
    Body,
    Combine,
    If,
    Kernel,
    Load,
    Statement,
    Store,
    Var,
)


def effective_accesses(kernel: Kernel) -> Kernel:
    kernel = dataclasses.replace(kernel, body=_without_silent_copies(kernel))
    local = temporaries(kernel.body).difference(kernel.totals)
    return dataclasses.replace(kernel, body=_sunk(kernel.body, local))


def _without_silent_copies(kernel: Kernel) -> Body:
    changes: dict[Statement, Body] = {}
    for access in summarise(kernel).accesses:
        if (load := access.source) is None:
            continue
        if load not in changes:
            saved = (Assign(Var("source", index.dtype), index) for index in load.index)
            changes[load] = *saved, load
        sources = [step.target for step in changes[load] if isinstance(step, Assign)]
        store = access.statement
        differs = [
            build.compare("not_equal", *pair) for pair in zip(store.index, sources, strict=True)
        ]
        changes[store] = (If(build.joined(build.either, differs), (store,)),)
    return walk.rewrite(kernel.body, lambda statement: changes.get(statement, (statement,)))


def _sunk(body: Body, local: set[Var]) -> Body:
    """Moves what only one arm of the last branch uses into that arm."""
    branches = [k for k, statement in enumerate(body) if isinstance(statement, If)]
    if branches:
        before, (branch, *after) = body[: branches[-1]], body[branches[-1] :]
        assert isinstance(branch, If)
        body = *_sunk_into(before, branch, after, local), *after
    return tuple(
        walk.map_bodies(statement, lambda inner: _sunk(inner, local)) for statement in body
    )


def _sunk_into(before: Body, branch: If, after: list[Statement], local: set[Var]) -> Body:
    def reads(body: Body) -> set[Var]:
        return {var for statement in walk.statements(body) for var in walk.reads(statement)}

    elsewhere = reads((*after,)) | walk.reads(branch)
    in_arms = [reads(branch.body), reads(branch.orelse)]
    moved: list[list[Statement]] = [[], []]
    kept: list[Statement] = []
    changed: set[object] = set()  # by what stays between a statement and the branch
    for statement in reversed(before):
        target, operands = walk.target(statement), walk.reads(statement)
        users = [k for k, used in enumerate(in_arms) if target in used]
        is_free = isinstance(statement, Assign) or (
            isinstance(statement, Load) and Load not in changed
        )
        if is_free and target in local and target not in elsewhere and len(users) == 1:
            if changed.isdisjoint(operands):
                moved[users[0]].append(statement)
                in_arms[users[0]] |= operands
                continue
        kept.append(statement)
        elsewhere |= reads((statement,))
        changed |= walk.assigned((statement,))
        if any(
            isinstance(s, Store | Atomic | Barrier | Combine) for s in walk.statements([statement])
        ):
            changed.add(Load)
    arms = ((*reversed(early), *arm) for early, arm in zip(moved, walk.bodies(branch), strict=True))
    return *reversed(kept), dataclasses.replace(branch, body=next(arms), orelse=next(arms))
