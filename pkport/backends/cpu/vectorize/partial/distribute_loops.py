"""Loop distribution: splits a loop's body into what is independent, and what must stay in order.

The independent part only reads and computes. It hands *terms* to the ordered part, which has the
sums, stores and atomics. Iterations whose ordered part would do nothing hand over none.

    d = x[i] - x[j[k]]       ->      independent:  d = x[i] - x[j[k]]
    if d < reach:                                  if d < reach: term = 1 / d; hand over
        total += 1 / d               ordered:      total += term
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pkport.analysis.variables import temporaries
from pkport.ir import build, walk
from pkport.ir import nodes as ir

_LARGEST_FORMULA = 64  # calls


@dataclass(frozen=True, eq=False, slots=True)
class HandOver(ir.Statement):
    """The place in the independent part where an iteration's terms are complete."""


@dataclass(frozen=True)
class Distribution:
    independent: ir.Body  # with one `HandOver`
    ordered: ir.Body
    terms: tuple[ir.Var, ...]
    carried: Collection[ir.Var]
    is_filtered: bool  # whether only some iterations hand over
    loses_branches: bool  # whether some branch around ordered statements is left out of that part


def distribute_loop(
    loop: ir.For, carried: Collection[ir.Var], unstable: Collection[ir.Array]
) -> Distribution:
    """The body has no loops or exits. Only the `carried` variables outlive an iteration.

    Loads from the `unstable` arrays stay in order.
    """
    changing = walk.assigned((loop,))
    steps = _nest_conditions(loop.body, _ordered_statements(loop.body, carried, unstable)[1])
    in_order, ordered_variables = _ordered_statements(steps, carried, unstable)
    filters = _filters(steps, (), (), in_order, carried, ordered_variables)
    assignments = [walk.target(statement) for statement in walk.statements(steps)]
    terms: list[ir.Var] = []

    def split(body: ir.Body, known: dict[ir.Expr, ir.Var], is_kept: bool) -> list[ir.Body]:
        independent: list[ir.Statement] = []
        ordered: list[ir.Statement] = []

        def with_terms(expr: ir.Expr) -> ir.Expr:
            used = walk.variables(expr)
            if used.isdisjoint(changing):
                return expr
            if not used.isdisjoint(ordered_variables):
                if isinstance(expr, ir.Call):
                    return dataclasses.replace(expr, args=tuple(map(with_terms, expr.args)))
                return expr
            if expr not in known or any(assignments.count(var) > 1 for var in used):
                known[expr] = ir.Var("term", expr.dtype)
                terms.append(known[expr])
                independent.append(ir.Assign(known[expr], expr, position=statement.position))
            return known[expr]

        for statement in body:
            if statement in in_order:
                ordered += walk.rewrite((statement,), lambda s: [walk.map_operands(s, with_terms)])
            elif not isinstance(statement, ir.If) or not _among((statement,), in_order):
                independent.append(statement)
            elif statement in filters:
                sides = [statement.body, statement.orelse]
                kept = filters[statement]
                sides[kept], work = split(sides[kept], dict(known), is_kept)
                sides[1 - kept] = tuple(s for s in sides[1 - kept] if s not in in_order)
                independent.append(dataclasses.replace(statement, body=sides[0], orelse=sides[1]))
                ordered += work
                is_kept = False
            else:
                condition = with_terms(statement.condition)
                taken, other = (split(side, dict(known), False) for side in walk.bodies(statement))
                independent.append(dataclasses.replace(statement, body=taken[0], orelse=other[0]))
                ordered.append(ir.If(condition, taken[1], other[1], position=statement.position))
        return [(*independent, *[HandOver()] * is_kept), tuple(ordered)]

    independent, ordered = split(steps, {}, True)
    sums, without_branches = _add_unconditionally(ordered, carried, ordered_variables)
    independent = walk.rewrite_kind(independent, HandOver, lambda end: [*sums, end])
    needed = walk.all_reads(without_branches)
    terms = [term for term in (*terms, *(step.target for step in sums)) if term in needed]
    loses_branches = bool(filters or sums)
    return Distribution(
        independent, without_branches, tuple(terms), carried, bool(filters), loses_branches
    )


def _nest_conditions(body: ir.Body, variables: set[ir.Var]) -> ir.Body:
    """Gives the part of an `and` that reads none of the ordered `variables` a branch of its own.

    if near and count < room: append      ->      if near:
                                                      if count < room: append
    """
    result: list[ir.Statement] = []
    for old in body:
        step = walk.map_bodies(old, lambda inner: _nest_conditions(inner, variables))
        if isinstance(step, ir.If) and all(isinstance(copy, ir.Assign) for copy in step.orelse):
            tests = _conjuncts(step.condition)
            free = [test for test in tests if variables.isdisjoint(walk.variables(test))]
            if 0 < len(free) < len(tests):
                rest = build.join_tests(build.both, [test for test in tests if test not in free])
                inner = dataclasses.replace(step, condition=rest)
                orelse = tuple(dataclasses.replace(copy) for copy in step.orelse)
                step = ir.If(
                    build.join_tests(build.both, free), (inner,), orelse, position=old.position
                )
                match result[-1:]:  # where a short circuit loads the rest's operands
                    case [ir.If(condition, first, ())] if condition == step.condition:
                        if walk.assigned(first).isdisjoint(walk.variables(condition)):
                            step = dataclasses.replace(step, body=(*first, inner))
                            result.pop()
        result.append(step)
    return tuple(result)


def _conjuncts(condition: ir.Expr) -> list[ir.Expr]:
    if isinstance(condition, ir.Call) and condition.op.name == "and":
        return [test for arg in condition.args for test in _conjuncts(arg)]
    return [condition]


def _add_unconditionally(
    ordered: ir.Body, carried: Collection[ir.Var], variables: set[ir.Var]
) -> tuple[list[ir.Assign], ir.Body]:
    """Turns branches that only add terms into sums of new terms. Also returns their assignments.

    if a: s += x              ->      term = x if a else y if b else -0.0
    elif b: s += y                    s += term
    """
    local = temporaries(ordered, carried)
    sums: list[ir.Assign] = []
    result: list[ir.Statement] = []
    for step in ordered:
        values = _final_values((step,), {}, variables) if isinstance(step, ir.If) else None
        outputs = {var: value for var, value in (values or {}).items() if var not in local}
        others = (other for other in ordered if other is not step) if outputs else ()
        later = walk.all_reads(others).union(carried)
        bases = {
            var: walk.variables(value) & variables for var, value in outputs.items() if var in later
        }
        terms = {
            var: addend(outputs[var], *base)
            for var, base in bases.items()
            if len(base) == 1 and base.isdisjoint(outputs.keys() - {var})
        }
        if not bases or not all(map(terms.get, bases)):
            result.append(step)
            continue
        for var, term in terms.items():
            assert term
            sums.append(ir.Assign(ir.Var("term", var.dtype), term, position=step.position))
            total = build.call("add", *bases[var], sums[-1].target)
            result.append(ir.Assign(var, total, position=step.position))
    return sums, tuple(result)


def _final_values(
    body: ir.Body, values: dict[ir.Var, ir.Expr], variables: set[ir.Var]
) -> dict[ir.Var, ir.Expr] | None:
    """A formula for each variable, if the body only computes, and branches only on terms."""
    values = dict(values)
    for step in body:
        if isinstance(step, ir.Assign):
            values[step.target] = walk.substitute(step.value, values)
        elif isinstance(step, ir.If) and variables.isdisjoint(walk.reads(step)):
            taken, other = (_final_values(side, values, variables) for side in walk.bodies(step))
            if taken is None or other is None:
                return None
            for var in taken | other:
                a, b = taken.get(var, var), other.get(var, var)
                values[var] = (
                    a if a is b else build.call("select", step.condition, a, b, dtype=a.dtype)
                )
        else:
            return None
        if any(getattr(value, "size", 0) > _LARGEST_FORMULA for value in values.values()):
            return None
    return values


def addend(value: ir.Expr, total: ir.Var) -> ir.Expr | None:
    """What must be added to `total` to give exactly `value`."""
    if total.dtype.kind not in "iuf" or total.dtype.is_half:
        return None
    if value is total:
        return build.const(-0.0, total.dtype)  # adding 0.0 would turn -0.0 into 0.0
    match value:
        case ir.Call(op, (condition, a, b)) if op.name == "select":
            taken, other = addend(a, total), addend(b, total)
            if taken and other and total not in walk.variables(condition):
                return build.select(condition, taken, other)
        case ir.Call(op, (a, b)) if op.name in ("add", "subtract"):
            if op.name == "add" and b is total:
                a, b = b, a
            if a is total and total not in walk.variables(b):
                return b if op.name == "add" else build.call("negative", b)
    return None


def _among(body: Iterable[ir.Statement], in_order: set[ir.Statement]) -> list[ir.Statement]:
    """The statements of `body` that are in order, or have such a one inside."""
    return [step for step in body if not in_order.isdisjoint(walk.statements((step,)))]


def _ordered_statements(
    body: ir.Body, carried: Collection[ir.Var], unstable: Collection[ir.Array]
) -> tuple[set[ir.Statement], set[ir.Var]]:
    """The statements that have effects or depend on other iterations, and what they assign."""
    in_order: set[ir.Statement] = set()
    variables = set(carried)
    size = None
    while size != (size := len(in_order)):
        follows_check = False  # an index may be in range only because of that
        for statement in walk.statements(body):
            if (
                not isinstance(statement, ir.Assign | ir.Index | ir.Check | ir.If | ir.Load)
                or not variables.isdisjoint({walk.target(statement), *walk.reads(statement)})
                or (
                    isinstance(statement, ir.Load)
                    and (follows_check or statement.array in unstable or statement.array.is_atomic)
                )
            ):
                in_order.update(walk.statements((statement,)))
                variables |= walk.assigned((statement,))
            follows_check |= statement in in_order and isinstance(statement, ir.Check | ir.Index)
    return in_order, variables


def _filters(
    body: ir.Body,
    before: ir.Body,
    after: ir.Body,
    in_order: set[ir.Statement],
    carried: Collection[ir.Var],
    variables: set[ir.Var],
) -> dict[ir.Statement, int]:
    """The nest of branches outside which the ordered part does nothing, and the side of each.

    `before` and `after` are the ordered statements around `body`.
    """
    steps = _among(body, in_order)
    for number, branch in enumerate(steps):
        if isinstance(branch, ir.If) and branch not in in_order:
            earlier, later = (*before, *steps[:number]), (*steps[number + 1 :], *after)
            sides = walk.bodies(branch)
            for side in 0, 1:
                skipped = *earlier, *_among(sides[1 - side], in_order), *later
                if _changes_nothing(skipped, carried, variables):
                    inner = _filters(sides[side], earlier, later, in_order, carried, variables)
                    return {branch: side, **inner}
    return {}


def _changes_nothing(steps: ir.Body, carried: Collection[ir.Var], variables: set[ir.Var]) -> bool:
    """Whether the steps only copy the `variables`, and leave the `carried` ones as they were."""
    sources: dict[ir.Var, ir.Var] = {}
    for step in steps:
        match step:
            case ir.Assign(target, ir.Var() as source) if source in variables:
                sources[target] = sources.get(source, source)
            case _:
                return False
    return all(sources.get(var, var) is var for var in carried)
