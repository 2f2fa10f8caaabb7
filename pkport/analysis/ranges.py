"""Range analysis: bounds on each index over a whole launch, as the instructions of a guard.

The body is interpreted over intervals. Their ends depend on the launch's arguments, so each
interval is an instruction that the core evaluates before the launch.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from pkport.analysis.affine import OPPOSITES, AffineForm, Algebra
from pkport.analysis.counter_bounds import CounterBounds
from pkport.analysis.guard import GuardBuilder, GuardOp, Interval
from pkport.analysis.variables import temporaries
from pkport.dtypes import int64
from pkport.ir import build, walk
from pkport.ir.nodes import (
    Assign,
    Block,
    Body,
    Call,
    Check,
    Combine,
    Const,
    Exit,
    Expr,
    Extent,
    For,
    If,
    Index,
    Kernel,
    Label,
    Loop,
    Statement,
    Var,
)

# The intervals that hold at one point of the body, beyond those of the temporaries. None stands for
# a point that cannot be reached. A compound expression is keyed by the terms of its affine form, so
# its spelling does not matter.
Facts = dict[Var | tuple[object, ...], Interval]

_ARITHMETIC = {
    "add": GuardOp.ADD,
    "subtract": GuardOp.SUBTRACT,
    "multiply": GuardOp.MULTIPLY,
    "floor_divide": GuardOp.FLOOR_DIVIDE,
    "remainder": GuardOp.REMAINDER,
    "bitwise_and": GuardOp.BITWISE_AND,
    **dict.fromkeys(("min", "minimum"), GuardOp.MINIMUM),
    **dict.fromkeys(("max", "maximum"), GuardOp.MAXIMUM),
}
_WITHIN = [GuardOp.AT_LEAST, GuardOp.AT_MOST]
# What `a op b` says of a, and what it says of b.
_COMPARISONS = {
    "less": ([GuardOp.BELOW], [GuardOp.ABOVE]),
    "less_equal": ([GuardOp.AT_MOST], [GuardOp.AT_LEAST]),
    "greater": ([GuardOp.ABOVE], [GuardOp.BELOW]),
    "greater_equal": ([GuardOp.AT_LEAST], [GuardOp.AT_MOST]),
    "equal": (_WITHIN, _WITHIN),
    "not_equal": ([GuardOp.EXCEPT], [GuardOp.EXCEPT]),
}

_MOST_INFERENCES = 64  # from one condition
_DEEPEST_CONDITION = 2  # a choice inside a condition is looked at several times


def bounded_indexes(kernel: Kernel, body: Body, guard: GuardBuilder) -> dict[Index, Expr]:
    """The value of each `Index` that the launch's arguments bound. `guard` gets its check."""
    analysis = _RangeAnalysis(kernel, body, guard)
    team = kernel.team
    analysis.visit(body, {team.rank: guard.below(guard.argument(team.size))} if team else {})
    return analysis.bounded


class _RangeAnalysis:
    def __init__(self, kernel: Kernel, body: Body, guard: GuardBuilder) -> None:
        self.guard = guard
        self.axes = {index: axis for axis, index in enumerate(kernel.indexes)}
        self.changing = walk.assigned(body) - temporaries(body)
        self.algebra = Algebra()
        self.counter_bounds = CounterBounds(self.changing)
        self.bounded: dict[Index, Expr] = {}
        self.has_compound_facts = False
        self.arrivals: defaultdict[Label, list[Facts | None]] = defaultdict(list)
        # A definition holds until one of the variables in it is assigned again.
        self.versions: Counter[Var] = Counter()
        self.definitions: dict[Var, tuple[Expr, dict[Var, int]]] = {}
        self.of_temporaries: Facts = {}
        self.launch_constants: set[object] = {*guard.offsets}
        self.inferences = 0
        self.nesting = 0  # of the conditions that are being assumed

    def visit(self, body: Body, facts: Facts | None) -> Facts | None:
        for statement in body:
            if facts is None:
                break
            facts = self._statement(statement, facts)
        return facts

    def _statement(self, statement: Statement, facts: Facts) -> Facts | None:
        if target := walk.target(statement):
            bounds = self._assigned_value(statement, facts)
            self._forget([target], facts)
            if bounds != self.guard.anything and not isinstance(statement, For):
                (facts if target in self.changing else self.of_temporaries)[target] = bounds
        match statement:
            case Assign(target, value) if target not in self.changing:
                self.counter_bounds.define(target, value)
                sources = walk.variables(value)
                self.definitions[target] = value, {var: self.versions[var] for var in sources}
                if sources <= self.launch_constants:
                    self.launch_constants.add(target)
            case Check(condition):
                return None if condition == build.FALSE else self._add(condition, True, facts)
            case If(condition, body, orelse):
                starts = [self._assuming(condition, holds, facts) for holds in (True, False)]
                return self._meet([self.visit(body, starts[0]), self.visit(orelse, starts[1])])
            case For(counter, body=body):
                self._forget(walk.assigned(body), facts)
                with self.counter_bounds.inside(statement):
                    self.visit(body, facts | {counter: bounds})
            case Loop(body):
                self._forget(walk.assigned(body), facts)
                self.visit(body, dict(facts))
                return None
            case Combine(_, total):
                self._forget(total.variables, facts)
            case Block(label, body):
                return self._meet([self.visit(body, facts), *self.arrivals[label]])
            case Exit(label):
                self.arrivals[label].append(facts)
                return None
        return facts

    def _forget(self, variables: Iterable[Var], facts: Facts) -> None:
        for var in variables:
            facts.pop(var, None)
            self.versions[var] += 1

    def _assigned_value(self, statement: Statement, facts: Facts) -> Interval:
        guard = self.guard
        match statement:
            case Assign(_, value):
                return self._interval(value, facts)
            case For(_, start, stop, step):
                ends = (self._interval(end, facts) for end in (start, stop, step))
                return guard.combine(GuardOp.RANGE, *ends)
            case Index(_, value, extent):
                may_wrap = statement.wraps and value.dtype is int64
                if may_wrap and isinstance(value, Const) and int(value.value.real) < 0:
                    value = build.call("add", extent, value)
                bounds, limit = self._interval(value, facts), self._interval(extent, facts)
                if (
                    bounds.is_bounded
                    and limit.is_bounded
                    and walk.variables(extent) <= self.launch_constants
                ):
                    bounds = self._tightened(value, bounds, facts)
                    guard.combine(GuardOp.WITHIN, bounds, limit)
                    self.bounded[statement] = value
                    return bounds
        return guard.anything

    def _tightened(self, index: Expr, bounds: Interval, facts: Facts) -> Interval:
        """Narrows the `bounds` of an index by how its loops' bounds depend on its other terms."""
        guard = self.guard
        for side, op in (1, GuardOp.AT_MOST), (-1, GuardOp.AT_LEAST):
            forms, used = self.counter_bounds.of(index, side)
            values = [self._of_form(form, facts) for form in used]
            if all(value.is_bounded for value in values):
                for value in values:
                    guard.combine(
                        GuardOp.WITHIN, self._shifted(value, 2**60), guard.constant(2**61)
                    )
                for form in forms:
                    bounds = guard.combine(op, bounds, self._of_form(form, facts))
        return bounds

    def _of_form(self, form: AffineForm, facts: Facts) -> Interval:
        guard, total = self.guard, self.guard.constant(form.constant)
        for atom, times in form.terms:
            if not isinstance(atom.source, Var | Extent):
                return guard.anything
            term = self._interval(atom.source, facts)
            scaled = guard.combine(GuardOp.MULTIPLY, term, guard.constant(times))
            total = guard.combine(GuardOp.ADD, total, scaled)
        return total

    def _shifted(self, bounds: Interval, offset: int) -> Interval:
        guard = self.guard
        return guard.combine(GuardOp.ADD, bounds, guard.constant(offset)) if offset else bounds

    def _interval(self, expr: Expr, facts: Facts) -> Interval:
        guard = self.guard
        if expr.dtype is not int64:
            return guard.anything
        if isinstance(expr, Var) and (bounds := facts.get(expr) or self.of_temporaries.get(expr)):
            return bounds
        if not isinstance(expr, Var | Const) and self.has_compound_facts:
            form = self.algebra.of(expr)
            if bounds := facts.get(form.terms):
                return self._shifted(bounds, form.constant)
        match expr:
            case Const(int(value)):
                return self.guard.constant(value)
            case Extent():
                return guard.argument(expr)
            case Var() if expr in self.axes:
                return guard.leaf(GuardOp.AXIS, self.axes[expr])
            case Var() if expr in guard.offsets:
                return guard.argument(expr)
            case Call(op, args):
                return self._call(op.name, args, facts)
        return guard.anything

    def _call(self, name: str, args: tuple[Expr, ...], facts: Facts) -> Interval:
        guard, zero = self.guard, self.guard.constant(0)
        if name == "select":
            is_deep = self.nesting >= _DEEPEST_CONDITION
            arms = (facts if is_deep else self._assuming(args[0], b, facts) for b in (True, False))
            return guard.combine(GuardOp.EITHER, *map(self._interval, args[1:], arms))
        bounds = [self._interval(arg, facts) for arg in args]
        match name, args:
            case _ if name in _ARITHMETIC:
                return guard.combine(_ARITHMETIC[name], *bounds)
            case "convert", (Var() as var,) if var in guard.offsets and var.dtype.is_integer:
                return guard.argument(var)
            case "negative", _:
                return guard.combine(GuardOp.SUBTRACT, zero, bounds[0])
            case "shift_up" | "shift_down", (_, Const(int(bits))) if bits < 63:
                op = GuardOp.MULTIPLY if name == "shift_up" else GuardOp.FLOOR_DIVIDE
                return guard.combine(op, bounds[0], self.guard.constant(1 << bits))
            case "range_length", (_, _, Const(1)) if all(operand.is_bounded for operand in bounds):
                end = guard.combine(GuardOp.MAXIMUM, *bounds[:2])
                return guard.combine(GuardOp.SUBTRACT, end, bounds[0])
        return guard.anything

    def _assuming(self, condition: Expr, holds: bool, facts: Facts) -> Facts:
        return self._add(condition, holds, dict(facts))

    def _add(self, condition: Expr, holds: bool, facts: Facts) -> Facts:
        outer, self.inferences = self.inferences, 0
        self.nesting += 1
        self._assume(condition, holds, facts)
        self.nesting -= 1
        self.inferences = outer
        return facts

    def _assume(self, condition: Expr, holds: bool, facts: Facts) -> None:
        self.inferences += 1
        if self.inferences > _MOST_INFERENCES:
            return
        match condition:
            case Var() if definition := self._definition(condition):
                self._assume(definition, holds, facts)
            case Call(op, (inner,)) if op.name == "invert":
                self._assume(inner, not holds, facts)
            case Call(op, parts) if op.name.removeprefix("bitwise_") == ("and" if holds else "or"):
                for part in parts:
                    self._assume(part, holds, facts)
            case Call(op, (a, b)) if op.name in _COMPARISONS and a.dtype is int64:
                of_a, of_b = _COMPARISONS[op.name if holds else OPPOSITES[op.name]]
                bounds = self._interval(b, facts), self._interval(a, facts)
                self._narrow(a, of_a, bounds[0], facts)
                self._narrow(b, of_b, bounds[1], facts)

    def _narrow(self, expr: Expr, ops: list[GuardOp], bound: Interval, facts: Facts) -> None:
        self.inferences += 1
        if isinstance(expr, Const) or self.inferences > _MOST_INFERENCES:
            return
        narrowed = self._interval(expr, facts)
        for op in ops:
            narrowed = self.guard.combine(op, narrowed, bound)
        if isinstance(expr, Var):
            facts[expr] = narrowed
            if definition := self._definition(expr):
                self._narrow(definition, _WITHIN, narrowed, facts)
            return
        form = self.algebra.of(expr)
        of_terms = self._shifted(narrowed, -form.constant)
        if self.changing.isdisjoint(walk.variables(expr)) and form.terms:
            facts[form.terms] = of_terms
            self.has_compound_facts = True
        self._narrow_terms(form, of_terms, facts)

    def _narrow_terms(self, form: AffineForm, total: Interval, facts: Facts) -> None:
        """Solves for each variable in a sum such as `n - i`, whose terms add up to `total`."""
        leaves = [(atom.source, sign) for atom, sign in form.terms]
        terms = [
            (leaf, sign)
            for leaf, sign in leaves
            if isinstance(leaf, Var | Extent) and leaf.dtype is int64 and abs(sign) == 1
        ]
        if len(terms) < len(leaves):
            return
        for leaf, sign in terms:
            if isinstance(leaf, Extent) or (leaf in self.launch_constants and len(terms) > 1):
                continue
            rest = total
            for other, other_sign in terms:
                if other is not leaf:
                    undo = GuardOp.SUBTRACT if other_sign > 0 else GuardOp.ADD
                    rest = self.guard.combine(undo, rest, self._interval(other, facts))
            if sign < 0:
                rest = self.guard.combine(GuardOp.SUBTRACT, self.guard.constant(0), rest)
            self._narrow(leaf, _WITHIN, rest, facts)

    def _definition(self, var: Var) -> Expr | None:
        value, versions = self.definitions.get(var, (None, {}))
        is_current = all(self.versions[source] == seen for source, seen in versions.items())
        return value if is_current else None

    def _meet(self, arrivals: list[Facts | None]) -> Facts | None:
        reached = [facts for facts in arrivals if facts is not None]
        if not reached:
            return None
        merged = dict(reached[0])
        for other in reached[1:]:
            # Most facts are the same on both paths, and this passes over those quickly.
            differing = dict(merged.items() ^ other.items())
            pairs = {expr: (merged.pop(expr, None), other.get(expr)) for expr in differing}
            shared = [(a, b, expr) for expr, (a, b) in pairs.items() if a and b]
            for a, b, expr in sorted(shared, key=lambda entry: entry[:2]):
                merged[expr] = self.guard.combine(GuardOp.EITHER, a, b)
        return merged
