"""Scalar privatization: which variables a body sets before it reads them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pkport.analysis.variables import count_readers
from pkport.ir import nodes as ir
from pkport.ir import walk

Facts = frozenset[tuple[object, bool]]  # conditions, each with its value


class Liveness(NamedTuple):
    exposed: set[ir.Var]  # may be read before the body sets them
    killed: set[ir.Var]  # set on every path to the body's end


def private_variables(loop: ir.For, readers: Counter[ir.Var]) -> set[ir.Var]:
    """The variables that every iteration sets before it reads them, and nothing else reads.

    `readers` counts them in the whole body.
    """
    inside, fresh = count_readers((loop,)), walk.assigned(loop.body) - liveness(loop.body).exposed
    return {var for var in fresh if inside[var] == readers[var]}


def liveness(body: ir.Body) -> Liveness:
    """A variable that is set under a condition may be read under the same, as in an `and`."""
    unseen = Counter(map(walk.target, walk.statements(body)))  # the assignments to come
    at_exits: defaultdict[ir.Label, list[set[ir.Var]]] = defaultdict(list)  # what is set by then
    set_under: defaultdict[ir.Var | None, list[Facts]] = defaultdict(list)
    stale: set[ir.Var] = set()

    def facts(condition: ir.Expr, value: bool) -> Facts:
        match condition:
            case ir.Call(op, (operand,)) if op.name == "invert":
                return facts(operand, not value)
            case ir.Call(op, (a, b)) if op.name == ("and" if value else "or"):
                return facts(a, value) | facts(b, value)
        will_change = any(unseen[var] for var in walk.variables(condition))
        return frozenset([(object() if will_change else condition, value)])

    def is_set(var: ir.Var | None, known: Facts) -> bool:
        return any(needed <= known for needed in set_under[var])

    def surely_set(known: Facts) -> Iterator[ir.Var]:
        return (var for var in set_under if var and is_set(var, known))

    def look(expr: ir.Expr, known: Facts) -> None:
        if isinstance(expr, ir.Var) and not is_set(expr, known):
            stale.add(expr)
        elif isinstance(expr, ir.Call):
            values = {"select": (True, False), "and": (True,), "or": (False,)}.get(expr.op.name)
            for number, arg in enumerate(expr.args):
                look(
                    arg,
                    known | facts(expr.args[0], values[number - 1]) if values and number else known,
                )

    def visit(statements: ir.Body, known: Facts) -> None:
        for statement in statements:
            for operand in walk.operands(statement):
                look(operand, known)
            if isinstance(statement, ir.If):
                taken, other = (known | facts(statement.condition, v) for v in (True, False))
                visit(statement.body, taken)
                visit(statement.orelse, other)
                for var in walk.assigned((statement,)):
                    if is_set(var, taken) and is_set(var, other):
                        set_under[var].append(known)
            elif isinstance(statement, ir.Exit):
                at_exits[statement.label].append({*surely_set(known)})
            else:
                # What a loop or a block sets holds only inside, since it may be left early.
                inner = walk.bodies(statement)
                inside = known | {(statement, True)} if inner else known
                if target := walk.target(statement):
                    unseen[target] -= 1
                    set_under[target].append(inside)
                for steps in inner:
                    visit(steps, inside)
                if isinstance(statement, ir.Block):
                    ends = at_exits.pop(statement.label, [])
                    if not (statement.body and isinstance(statement.body[-1], ir.Loop)):
                        ends.append({*surely_set(inside)})
                    for var in set.intersection(*ends) if ends else ():
                        if not is_set(var, known):
                            set_under[var].append(known)

    visit(body, frozenset())
    return Liveness(stale, {*surely_set(frozenset())})
