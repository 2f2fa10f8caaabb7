"""Scalar privatization: which of a loop's variables carry no value between iterations."""

from __future__ import annotations

from collections import Counter, defaultdict

from pkport.analysis.variables import count_readers
from pkport.ir import nodes as ir
from pkport.ir import walk

Facts = frozenset[tuple[object, bool]]  # conditions, each with its value


def private_variables(loop: ir.For, readers: Counter[ir.Var]) -> set[ir.Var]:
    """The variables that every iteration sets before it reads them, and nothing else reads.

    The loop has no loops or exits inside. `readers` counts them in the whole body. One that is set
    under a condition may be read under the same, as the second operand of an `and` is.
    """
    unseen = Counter(map(walk.target, walk.statements(loop.body)))  # the assignments to come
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
            elif target := walk.target(statement):
                unseen[target] -= 1
                set_under[target].append(known)

    visit(loop.body, frozenset())
    inside = count_readers((loop,))
    return {var for var in walk.assigned(loop.body) - stale if inside[var] == readers[var]}
