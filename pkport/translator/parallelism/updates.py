"""Recognises, in a workunit's syntax, which operator updates its accumulator."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkport.errors import TranslationError
from pkport.ir.depth import deep_trees
from pkport.translator.language.arithmetic import OPERATOR_NAMES
from pkport.translator.source import local_names
from pkport.translator.source.loading import FunctionSource

Resolver = Callable[[ast.expr], Any]  # a dotted name's object; raises LookupError

# The syntax of the operators that reduce. A subtraction belongs to a sum.
_REDUCING = ast.Add, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor
_CHAINS: dict[type, str] = {op: OPERATOR_NAMES[op] for op in _REDUCING} | {ast.Sub: "add"}
_FUNCTIONS: list[tuple[Any, str]] = [
    *((min, "min"), (np.fmin, "min"), (np.minimum, "minimum"), (np.add, "add")),
    *((max, "max"), (np.fmax, "max"), (np.maximum, "maximum"), (np.multiply, "multiply")),
]
_FORMS = (
    "Update it with +=, -=, *=, &=, |=, ^=, `and`, `or`, `{0} = min({0}, x)`, `{0} = max({0}, x)` "
    "or `if x < {0}: {0} = x`, and with the same one throughout."
)


@dataclass(frozen=True)
class Term:
    node: ast.expr
    is_subtracted: bool = False


@dataclass(frozen=True)
class ReductionUpdate:
    op: str
    terms: list[Term]
    is_logical: bool = False
    guard: ast.expr | None = None  # the update happens only where this holds


@dataclass
class ReductionUpdates:
    op: str = "add"
    # The statements that do nothing but combine terms with the accumulator.
    pure: dict[ast.stmt, ReductionUpdate] = field(default_factory=dict)


@deep_trees()
def find(
    source: FunctionSource, name: str, resolve: Resolver, *, any_form: bool
) -> ReductionUpdates:
    """The updates of the accumulator `name`. `any_form` also allows those that fit no reduction."""
    updates = ReductionUpdates()
    matcher = _Matcher(name, resolve)
    ops: list[tuple[str | None, ast.stmt | ast.expr]] = []

    def visit(node: ast.AST) -> None:
        if isinstance(node, ast.stmt) and (update := matcher.statement(node)):
            updates.pure[node] = update
            ops.append((update.op, node))
        elif isinstance(node, ast.If) and (guarded := matcher.guarded(node)):
            ops.append((guarded[0].op, node))
            for child in ast.iter_child_nodes(node):
                if child is not guarded[1]:
                    visit(child)
        elif isinstance(node, ast.FunctionDef | ast.Lambda) and node is not source.node:
            if isinstance(node, ast.FunctionDef) and not _shadows(node, name):
                for child in node.body:
                    visit(child)
        elif isinstance(node, ast.Name):
            if node.id == name and isinstance(node.ctx, ast.Store):
                ops.append((None, node))
        else:
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.BinOp):
                    visit(child)

    visit(source.node)
    for op, node in ops:
        if not any_form and (op is None or op != ops[0][0]):
            problem = "fits no reduction" if op is None else f"mixes {op} with {ops[0][0]}"
            raise TranslationError.at(
                source.position(node), f"this update of '{name}' {problem}", _FORMS.format(name)
            )
    if len({op for op, _ in ops}) > 1:
        updates.pure.clear()
    updates.op = ops[0][0] or "add" if ops else "add"
    return updates


def is_update(value: ast.expr, name: str, resolve: Resolver) -> bool:
    """Whether `name = value` would be a reduction's update."""
    assignment = ast.Assign([ast.Name(name, ast.Store())], value)
    return _Matcher(name, resolve).statement(assignment) is not None


def _shadows(function: ast.FunctionDef, name: str) -> bool:
    return name in local_names.locals_of(function) - local_names.only_updated(function)


def _bool_op(op: ast.boolop, operands: list[ast.expr], whole: ast.expr) -> ast.expr:
    return ast.copy_location(ast.BoolOp(op, operands), whole) if operands[1:] else operands[0]


@dataclass(frozen=True)
class _Matcher:
    name: str
    resolve: Resolver

    def statement(self, node: ast.stmt) -> ReductionUpdate | None:
        match node:
            case ast.AugAssign(target, op, value) if (
                self._is_accumulator(target) and type(op) in _CHAINS
            ):
                return ReductionUpdate(_CHAINS[type(op)], [Term(value, isinstance(op, ast.Sub))])
            case ast.Assign([target], value) if self._is_accumulator(target):
                return self._expression(value)
            case ast.If(body=[_], orelse=[]) if guarded := self.guarded(node):
                return guarded[0]
        return None

    def guarded(self, node: ast.If) -> tuple[ReductionUpdate, ast.stmt] | None:
        """The update of `if x < acc:` with `acc = x` in its body, and that assignment."""
        test, guard = node.test, None
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            *others, test = test.values
            guard = _bool_op(ast.And(), others, node.test)
        for statement in node.body:
            match statement:
                case ast.Assign([target], value) if self._is_accumulator(target):
                    if op := self._selection_op(test, value):
                        return ReductionUpdate(op, [Term(value)], guard=guard), statement
        return None

    def _is_accumulator(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id == self.name

    def _selection_op(self, test: ast.expr, value: ast.expr) -> str | None:
        """The operator, min or max, that takes `value` exactly when `test` holds."""
        match test:
            case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() as op], [right]):
                for other, total, less in (left, right, "min"), (right, left, "max"):
                    if self._is_accumulator(total) and ast.dump(other) == ast.dump(value):
                        greater = "max" if less == "min" else "min"
                        return less if isinstance(op, ast.Lt | ast.LtE) else greater
        return None

    def _expression(self, node: ast.expr) -> ReductionUpdate | None:
        match node:
            case ast.BinOp(op=op) if type(op) in _CHAINS:
                return self._other_terms(_CHAINS[type(op)], self._chain(node, _CHAINS[type(op)]))
            case ast.BoolOp(op, values):
                name = "bitwise_and" if isinstance(op, ast.And) else "bitwise_or"
                others = [value for value in values if not self._is_accumulator(value)]
                if len(others) == len(values) - 1:
                    term = Term(_bool_op(op, others, node))
                    return ReductionUpdate(name, [term], is_logical=True)
            case ast.Call(function, args, []) if chosen := self._function(function):
                return self._other_terms(chosen, [Term(arg) for arg in args])
            case ast.IfExp(test, value, total) if self._is_accumulator(total):
                if chosen := self._selection_op(test, value):
                    return ReductionUpdate(chosen, [Term(value)])
            case ast.IfExp(test, total, value) if self._is_accumulator(total):
                if chosen := self._selection_op(test, value):
                    return ReductionUpdate("max" if chosen == "min" else "min", [Term(value)])
        return None

    def _function(self, node: ast.expr) -> str | None:
        with contextlib.suppress(LookupError):
            function = self.resolve(node)
            return next((op for candidate, op in _FUNCTIONS if candidate is function), None)
        return {"fmin": "min", "fmax": "max"}.get(getattr(node, "id", ""))

    def _chain(self, node: ast.expr, op: str) -> list[Term]:
        """`acc + x - y` as its terms. Parts that do not hold the accumulator stay whole."""
        terms: list[Term] = []
        while isinstance(node, ast.BinOp) and _CHAINS.get(type(node.op)) == op:
            terms.append(Term(node.right, isinstance(node.op, ast.Sub)))
            is_last = self._is_accumulator(node.right)
            node = node.left
            if is_last:
                break
        return [Term(node), *terms[::-1]]

    def _other_terms(self, op: str, terms: list[Term]) -> ReductionUpdate | None:
        """The update by the other terms, if the accumulator occurs once and is not subtracted."""
        totals = [term for term in terms if self._is_accumulator(term.node)]
        if len(totals) != 1 or totals[0].is_subtracted or len(terms) < 2:
            return None
        return ReductionUpdate(op, [term for term in terms if term is not totals[0]])
