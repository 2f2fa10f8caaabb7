"""Turns a small branch that only computes into a choice between two values."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable

from pkport.analysis.variables import temporaries
from pkport.ir import build, walk
from pkport.ir.nodes import Assign, Body, Expr, If, Statement, Var


def without_branches(body: Body, keep: Iterable[Var], is_wanted: Callable[[If], bool]) -> Body:
    local = temporaries(body).difference(keep)

    def change(branch: Statement) -> Iterable[Statement]:
        if not isinstance(branch, If) or not is_wanted(branch):
            return [branch]
        if not all(isinstance(each, Assign) for each in (*branch.body, *branch.orelse)):
            return [branch]
        chosen = Var("chosen", branch.condition.dtype)
        steps = [Assign(chosen, branch.condition, position=branch.position)]
        taken: dict[Var, Expr] = {}
        other: dict[Var, Expr] = {}
        for side, values in (branch.body, taken), (branch.orelse, other):
            for each in side:
                assert isinstance(each, Assign)
                fresh, value = dataclasses.replace(each.target), walk.substitute(each.value, values)
                steps.append(Assign(fresh, value, position=each.position))
                values[each.target] = fresh
        local.update(each.target for each in steps)
        for var in taken | other:
            if var not in local:
                value = build.select(chosen, taken.get(var, var), other.get(var, var))
                steps.append(Assign(var, value, position=branch.position))
        return steps

    return walk.rewrite(body, change)
