"""Recognises the stores that are commutative updates of their element, however they are spelt.

a[k] += x            a[k] = x + a[k]           old = a[k]; a[k] = old + x - y
a[k] = max(x, a[k])  if x > a[k]: a[k] = x     a[k] = x if x > a[k] else a[k]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pkport.analysis.accesses import Access, Evaluation, Summary
from pkport.analysis.affine import leaf_bit
from pkport.analysis.variables import temporaries
from pkport.ir import build, walk
from pkport.ir.nodes import Assign, Check, Expr, If, Index, Load, Statement, Store, Var

# Updates commute if their operations are in the same family.
FAMILIES = {
    **dict.fromkeys(("add", "subtract"), "add"),
    **dict.fromkeys(("multiply", "divide"), "multiply"),
    **dict.fromkeys(("min", "minimum", "fmin"), "min"),
    **dict.fromkeys(("max", "maximum", "fmax"), "max"),
    **{name: name for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
}
IDEMPOTENT = {"min", "max", "bitwise_and", "bitwise_or"}
_ON_BOOLS = {"and": "bitwise_and", "or": "bitwise_or", "add": "bitwise_or", "max": "bitwise_or"} | {
    "multiply": "bitwise_and",
    "min": "bitwise_and",
}
_LONGEST_CHAIN = 16


class OperandAt(NamedTuple):
    """The value that `expr` has just before `statement`."""

    statement: Statement
    expr: Expr


class UpdateStep(NamedTuple):
    op: str
    operand: OperandAt
    is_reversed: bool = False  # the element is the second operand, which matters only to a NaN


@dataclass(frozen=True)
class CommutativeUpdate:
    """`store` has the effect of applying the `steps` to its element, where `condition` holds."""

    store: Store
    steps: tuple[UpdateStep, ...]
    condition: OperandAt | None = None
    needless_load: Load | None = None  # serves only to skip a store that changes nothing


def find_updates(summary: Summary) -> list[CommutativeUpdate]:
    local = temporaries(summary.kernel.body)
    stores = (access for access in summary.accesses if isinstance(access.statement, Store))
    arithmetic = {store: _as_arithmetic(store) for store in stores if not store.array.is_atomic}
    others = {
        s: _as_comparison(s, summary, local) for s, update in arithmetic.items() if not update
    }
    # Half of a conditional swap looks like a maximum.
    overwritten = {store.array for store, update in others.items() if not update}
    extrema = (update for store, update in others.items() if store.array not in overwritten)
    return [update for update in (*arithmetic.values(), *extrema) if update]


def _operand(value: Evaluation, position: int) -> OperandAt:
    assert value.statement
    return OperandAt(value.statement, value.operands[position])


def _condition(store: Access) -> OperandAt | None:
    if not store.choice:
        return None
    statement, test = _operand(store.choice, 0)
    return OperandAt(statement, test if store.conditions[-1].holds else build.invert(test))


def _as_arithmetic(store: Access) -> CommutativeUpdate | None:
    assert isinstance(store.statement, Store) and store.value
    steps = _chain(store.value, store, _LONGEST_CHAIN)
    if not steps or len(families := {FAMILIES[step.op] for step in steps}) > 1:
        return None
    if store.array.dtype.kind == "c" and families != {"add"}:  # its parts change one at a time
        return None
    return CommutativeUpdate(store.statement, tuple(steps), _condition(store))


def _chain(value: Evaluation, store: Access, depth_left: int) -> list[UpdateStep] | None:
    """The steps that lead from the store's old element to `value`."""
    if not depth_left or not value.form.depends & leaf_bit(store.old):
        return None
    value = value.before_widening()
    if value.form == store.old:
        return []
    if (wider := value.before_narrowing()) is not value:
        is_lossless = value.dtype.itemsize >= store.array.dtype.itemsize
        return _chain(wider, store, depth_left - 1) if is_lossless else None
    if value.op == "fma" and (steps := _chain(value.args[2], store, depth_left - 1)) is not None:
        statement, factor = _operand(value, 0)
        product = build.call("multiply", factor, value.operands[1])
        return [*steps, UpdateStep("add", OperandAt(statement, product))]
    op = _ON_BOOLS.get(value.op, value.op) if value.dtype.kind == "b" else value.op
    if op not in FAMILIES:
        return None
    is_extremum = FAMILIES[op] in ("min", "max")
    if is_extremum and value.dtype.is_integer:
        op = FAMILIES[op]
    for side in (0,) if op in ("subtract", "divide") else (0, 1):
        if (steps := _chain(value.args[side], store, depth_left - 1)) is not None:
            is_reversed = side == 1 and is_extremum and value.dtype.kind == "f"
            return [*steps, UpdateStep(op, _operand(value, 1 - side), is_reversed)]
    return None


def _as_comparison(store: Access, summary: Summary, local: set[Var]) -> CommutativeUpdate | None:
    """A store that happens only where its value beats the element is a minimum or a maximum."""
    assert isinstance(store.statement, Store) and store.value
    stored = store.value.form, store.value.before_narrowing().form
    for test, holds, branch in store.conditions[::-1][:_LONGEST_CHAIN]:
        for comparison, is_true, is_sole_use in _comparisons(test, holds):
            for side in 0, 1:
                old, new = comparison.args[side], comparison.args[1 - side]
                if old.before_widening().form != store.old or new.form not in stored:
                    continue
                is_below = comparison.op.startswith("less") ^ (side == 1) ^ (not is_true)
                is_reversed = not is_true and new.dtype.kind == "f"
                op = "max" if is_below else "min"
                steps = (UpdateStep(op, _operand(comparison, 1 - side), is_reversed),)
                load, condition = old.before_widening(), _condition(store)
                is_needless = is_sole_use and old.uses == load.uses == 1
                if is_needless and branch and _only_stores(branch, store, summary, local):
                    assert isinstance(load.statement, Load)
                    return CommutativeUpdate(store.statement, steps, condition, load.statement)
                if store.choice and store.choice.args[0] is comparison:
                    condition = None  # the minimum or maximum makes the whole choice
                return CommutativeUpdate(store.statement, steps, condition)
    return None


def _comparisons(
    test: Evaluation, holds: bool, is_sole_use: bool = True, depth_left: int = 6
) -> Iterator[tuple[Evaluation, bool, bool]]:
    """The comparisons whose outcomes follow from that of `test`.

    Each comes with its outcome, and with whether nothing else uses it.
    """
    is_sole_use &= test.uses == 1
    if test.op == "invert":
        yield from _comparisons(test.args[0], not holds, is_sole_use, depth_left)
    elif test.op.removeprefix("bitwise_") == ("and" if holds else "or"):
        for part in test.args if depth_left else ():
            yield from _comparisons(part, holds, is_sole_use, depth_left - 1)
    elif test.op.startswith(("less", "greater")):
        yield test, holds, is_sole_use


def _only_stores(branch: If, store: Access, summary: Summary, local: set[Var]) -> bool:
    """Whether running the branch when it was not to be taken would change nothing else."""
    return all(
        statement is store.statement
        or isinstance(statement, If)
        or (isinstance(statement, Assign | Load) and statement.target in local)
        or (isinstance(statement, Check | Index) and statement in summary.rechecks)
        for statement in walk.statements(branch.body + branch.orelse)
    )
