"""Gives each value of a variable a temporary of its own, as far as no paths join."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection

from pkport.analysis.variables import temporaries
from pkport.ir import walk
from pkport.ir.build import const
from pkport.ir.nodes import Assign, Body, Expr, For, Loop, Statement, Var
from pkport.transforms.simplify import simplify


def with_temporaries(body: Body, keep: Collection[Var]) -> Body:
    """Other transforms follow temporaries alone. `keep` names the variables read after `body`."""
    changing = walk.assigned(body) - temporaries(body) - set(keep)

    def visit(statements: Body, outer: dict[Var, Expr]) -> Body:
        result: list[Statement] = []
        latest = dict(outer)
        for old in statements:
            each = walk.map_operands(old, functools.partial(walk.substitute, values=latest))
            if isinstance(each, Assign) and each.target in changing:
                latest[each.target] = fresh = dataclasses.replace(each.target)
                result.append(dataclasses.replace(each, target=fresh))
                result.append(dataclasses.replace(each, value=fresh))
                continue
            spoiled = walk.assigned((each,))
            after = {var: value for var, value in latest.items() if var not in spoiled}
            inside = after if isinstance(each, For | Loop) else latest
            result.append(walk.map_bodies(each, functools.partial(visit, outer=inside)))
            latest = after
        return tuple(result)

    at_first: dict[Var, Expr] = {var: const(0, var.dtype) for var in changing}
    return simplify(visit(body, at_first), keep) if changing else body
