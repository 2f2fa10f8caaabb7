"""Definite assignment: which variables a body may read before it has set them."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from pkport.analysis.variables import temporaries
from pkport.ir import walk
from pkport.ir.nodes import Block, Body, Call, Exit, Expr, For, If, Label, Loop, Var

# Each variable that is surely set, or set where a test has an outcome. None if unreachable.
_Known = set[Var | tuple[Var, Expr, bool]]
_ARM_OUTCOMES = {"select": (True, False), "and": (True,), "or": (False,)}


class Liveness(NamedTuple):
    exposed: set[Var]  # may be read before the body sets them
    killed: set[Var]  # set on every path to the body's end


def liveness(body: Body) -> Liveness:
    """It follows `if c: x = a[i]` into `x if c else 0`, which is how a choice loads its arms."""
    changing = walk.assigned(body) - temporaries(body)
    exposed: set[Var] = set()
    arrivals: defaultdict[Label, list[_Known]] = defaultdict(list)

    def look(expr: Expr, known: _Known, outcomes: tuple[tuple[Expr, bool], ...]) -> None:
        if isinstance(expr, Var) and expr not in known:
            if not any((expr, *outcome) in known for outcome in outcomes):
                exposed.add(expr)
        elif isinstance(expr, Call):
            test, *arms = expr.args
            look(test, known, outcomes)
            holds = _ARM_OUTCOMES.get(expr.op.name)
            for k, arm in enumerate(arms):
                look(arm, known, (*outcomes, (test, holds[k])) if holds else outcomes)

    def meet(paths: list[_Known | None]) -> _Known | None:
        reached = [known for known in paths if known is not None]
        return set.intersection(*reached) if reached else None

    def visit(statements: Body, known: _Known) -> _Known | None:
        for statement in statements:
            for operand in walk.operands(statement):
                look(operand, known, ())
            after: _Known | None = known
            match statement:
                case If(test, taken, other):
                    ends = [visit(taken, set(known)), visit(other, set(known))]
                    after = meet(ends)
                    if after is not None and changing.isdisjoint(walk.reads(statement)):
                        for end, holds in zip(ends, (True, False), strict=True):
                            only_here = (end or after) - after
                            after |= {(v, test, holds) for v in only_here if isinstance(v, Var)}
                case For(target, body=inner):
                    visit(inner, known | {target})
                case Loop(inner):
                    visit(inner, known)
                    after = None
                case Block(label, inner):
                    after = meet([visit(inner, known), *arrivals.pop(label, ())])
                case Exit(label):
                    arrivals[label].append(known)
                    after = None
                case _ if assigned := walk.target(statement):
                    known.add(assigned)
            if after is None:
                return None
            known = after
        return known

    end = visit(body, set()) or set()
    return Liveness(exposed, {var for var in end if isinstance(var, Var)})
