"""Gives each value of a variable a temporary of its own, as SSA does, up to where paths join.

Other transforms follow only temporaries.

    k = i; k = k + 1; use(k)      ->      k1 = i; k2 = k1 + 1; use(k2)
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping

from pkport.analysis.variables import temporaries
from pkport.ir import walk
from pkport.ir.build import const
from pkport.ir.nodes import Assign, Body, Expr, For, Loop, Statement, Var
from pkport.transforms.simplify import simplify


def rename_variables(body: Body, keep: Collection[Var]) -> Body:
    changing = walk.assigned(body) - temporaries(body) - set(keep)

    def visit(statements: Body, outer: dict[Var, Expr]) -> Body:
        result: list[Statement] = []
        latest = dict(outer)
        for old in statements:
            new = walk.substitute_operands(old, latest)
            if isinstance(new, Assign) and new.target in changing:
                latest[new.target] = fresh = dataclasses.replace(new.target)
                result.append(dataclasses.replace(new, target=fresh))
                result.append(dataclasses.replace(new, value=fresh))
                continue
            spoiled = walk.assigned((new,))
            after = {var: value for var, value in latest.items() if var not in spoiled}
            inside = after if isinstance(new, For | Loop) else latest
            result.append(walk.map_bodies(new, functools.partial(visit, outer=inside)))
            latest = after
        return tuple(result)

    at_first: dict[Var, Expr] = {var: const(0, var.dtype) for var in changing}
    return simplify(visit(body, at_first), keep) if changing else body


def clone(body: Body, local: set[Var]) -> Body:
    """A copy of `body` that has its own variables for the `local` ones that it assigns."""
    return renamed(body, {var: dataclasses.replace(var) for var in walk.assigned(body) & local})


def renamed(body: Body, fresh: Mapping[Var, Var]) -> Body:
    def rename(statement: Statement) -> Iterable[Statement]:
        if (target := walk.target(statement)) and target in fresh:
            statement = walk.with_target(statement, fresh[target])
        return [walk.substitute_operands(statement, fresh)]

    return walk.rewrite(body, rename)
