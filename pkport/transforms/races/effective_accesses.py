"""Narrows each access to where it has an effect, for the race analysis and its dry run.

s = u[i - 1] + u[i + 1]                    if i % 2:
if i % 2:                          ->          s = u[i - 1] + u[i + 1]
    u[i] = s                                   u[i] = s

u[i] = u[max(i, 1)]                ->      if i != max(i, 1): u[i] = u[max(i, 1)]
"""

from __future__ import annotations

import dataclasses

from pkport.analysis.accesses import Summary
from pkport.analysis.symbolic import resummarise
from pkport.analysis.variables import temporaries
from pkport.ir import build, walk
from pkport.ir.nodes import Assign, Atomic, Barrier, Body, Combine, If, Load, Statement, Store, Var


def effective_accesses(summary: Summary) -> Summary:
    body = _skip_self_copies(summary)
    return resummarise(summary, _sink(body, temporaries(body, summary.kernel.totals)))


def _skip_self_copies(summary: Summary) -> Body:
    changes: dict[Statement, Body] = {}
    for access in summary.accesses:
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
        changes[store] = (If(build.join_tests(build.either, differs), (store,)),)
    return walk.replace(summary.kernel.body, changes)


def _sink(body: Body, local: set[Var]) -> Body:
    """Moves what only one arm of the last branch uses into that arm. Other statements are kept."""
    branches = [(k, branch) for k, branch in enumerate(body) if isinstance(branch, If)]
    for k, branch in branches[-1:]:
        body = *_sink_into(body[:k], branch, body[k + 1 :], local), *body[k + 1 :]
    changed = ((old, walk.map_bodies(old, lambda inner: _sink(inner, local))) for old in body)
    return tuple(old if walk.bodies(new) == walk.bodies(old) else new for old, new in changed)


def _sink_into(before: Body, branch: If, after: Body, local: set[Var]) -> Body:
    elsewhere = walk.all_reads(after) | walk.reads(branch)
    in_arms = [walk.all_reads(branch.body), walk.all_reads(branch.orelse)]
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
        elsewhere |= walk.all_reads((statement,))
        changed |= walk.assigned((statement,))
        if walk.contains([statement], Store | Atomic | Barrier | Combine):
            changed.add(Load)
    if not any(moved):
        return *before, branch
    arms = ((*reversed(early), *arm) for early, arm in zip(moved, walk.bodies(branch), strict=True))
    return *reversed(kept), dataclasses.replace(branch, body=next(arms), orelse=next(arms))
