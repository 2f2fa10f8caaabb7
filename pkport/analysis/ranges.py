"""Range analysis: bounds on each index over a whole launch, as steps of a guard."""

from __future__ import annotations

from collections import Counter, defaultdict

from pkport.analysis.affine import AffineForm, Algebra
from pkport.analysis.guard import GuardBuilder, GuardOp, Interval
from pkport.analysis.variables import temporaries
from pkport.dtypes import int64
from pkport.ir import build, layout, walk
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
    Team,
    Var,
)

# What is known at one point of the body, beyond what holds wherever a temporary can be read.
# None where that point cannot be reached.
# A compound expression is known by the terms of its form, so its spelling does not matter.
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
# For `a op b`: what it says of a, what it says of b, and the comparison that is its opposite.
_COMPARISONS = {
    "less": ([GuardOp.BELOW], [GuardOp.ABOVE], "greater_equal"),
    "less_equal": ([GuardOp.AT_MOST], [GuardOp.AT_LEAST], "greater"),
    "greater": ([GuardOp.ABOVE], [GuardOp.BELOW], "less_equal"),
    "greater_equal": ([GuardOp.AT_LEAST], [GuardOp.AT_MOST], "less"),
    "equal": (
        [GuardOp.AT_LEAST, GuardOp.AT_MOST],
        [GuardOp.AT_LEAST, GuardOp.AT_MOST],
        "not_equal",
    ),
    "not_equal": ([GuardOp.EXCEPT], [GuardOp.EXCEPT], "equal"),
}
_WITHIN = [GuardOp.AT_LEAST, GuardOp.AT_MOST]
_MOST_INFERENCES = 64  # from one condition
_DEEPEST_CONDITION = 2  # a choice inside a condition is looked at several times


def bounded_indexes(kernel: Kernel, body: Body, guard: GuardBuilder) -> dict[Statement, Expr]:
    """The value of each `Index` that the launch's arguments bound. `guard` gets its check."""
    analysis = _RangeAnalysis(kernel, body, guard)
    analysis.visit(body, analysis.of_team(kernel.team) if kernel.team else {})
    return analysis.bounded


class _RangeAnalysis:
    def __init__(self, kernel: Kernel, body: Body, guard: GuardBuilder) -> None:
        self.guard = guard
        self.offsets = layout.word_offsets(kernel)
        self.axes = {index: axis for axis, index in enumerate(kernel.indexes)}
        self.changing = walk.assigned(body) - temporaries(body)
        self.algebra = Algebra()
        self.bounded: dict[Statement, Expr] = {}
        self.has_compound_facts = False
        self.arrivals: defaultdict[Label, list[Facts | None]] = defaultdict(list)
        # A definition holds until one of the variables in it is assigned again.
        self.versions: Counter[Var] = Counter()
        self.definitions: dict[Var, tuple[Expr, dict[Var, int]]] = {}
        self.settled: Facts = {}  # what each temporary was set to
        self.fixed: set[object] = {*self.offsets}  # has one value for the whole launch
        self.inferences = 0
        self.nesting = 0  # of the conditions that are being assumed

    def of_team(self, team: Team) -> Facts:
        size = self._interval(team.size, {})
        return {
            team.rank: self.guard.combine(GuardOp.RANGE, self._constant(0), size, self._constant(1))
        }

    def visit(self, body: Body, known: Facts) -> Facts | None:
        facts: Facts | None = known
        for statement in body:
            if facts is None:
                break
            facts = self._statement(statement, facts)
        return facts

    def _statement(self, statement: Statement, facts: Facts) -> Facts | None:
        if target := walk.target(statement):
            found = self._assigned_value(statement, facts)
            self.versions[target] += 1
            facts.pop(target, None)
            if found != self.guard.anything and not isinstance(statement, For):
                (facts if target in self.changing else self.settled)[target] = found
        match statement:
            case Assign(target, value) if target not in self.changing:
                sources = walk.variables(value)
                self.definitions[target] = value, {var: self.versions[var] for var in sources}
                if sources <= self.fixed:
                    self.fixed.add(target)
            case Check(condition):
                return None if condition == build.FALSE else self._add(condition, True, facts)
            case If(condition, body, orelse):
                starts = [self._assuming(condition, holds, facts) for holds in (True, False)]
                return self._meet([self.visit(body, starts[0]), self.visit(orelse, starts[1])])
            case For(body=body) | Loop(body):
                for var in walk.assigned(body):
                    facts.pop(var, None)
                    self.versions[var] += 1
                self.visit(body, facts | {target: found} if target else dict(facts))
                return facts if target else None
            case Combine(_, total):
                for var in total.variables:
                    facts.pop(var, None)
                    self.versions[var] += 1
            case Block(label, body):
                return self._meet([self.visit(body, facts), *self.arrivals[label]])
            case Exit(label):
                self.arrivals[label].append(facts)
                return None
        return facts

    def _assigned_value(self, statement: Statement, facts: Facts) -> Interval:
        guard = self.guard
        match statement:
            case Assign(_, value):
                return self._interval(value, facts)
            case For(_, start, stop, step):
                return guard.combine(
                    GuardOp.RANGE, *(self._interval(each, facts) for each in (start, stop, step))
                )
            case Index(_, value, extent):
                may_wrap = statement.wraps and value.dtype is int64
                if may_wrap and isinstance(value, Const) and int(value.value.real) < 0:
                    value = build.call("add", extent, value)
                found, limit = self._interval(value, facts), self._interval(extent, facts)
                if found.is_bounded and limit.is_bounded and walk.variables(extent) <= self.fixed:
                    guard.combine(GuardOp.WITHIN, found, limit)
                    self.bounded[statement] = value
                    return found
        return guard.anything

    def _constant(self, value: int) -> Interval:
        return self.guard.leaf(GuardOp.CONSTANT, value)

    def _shifted(self, bounds: Interval, offset: int) -> Interval:
        return self.guard.combine(GuardOp.ADD, bounds, self._constant(offset)) if offset else bounds

    def _interval(self, expr: Expr, facts: Facts) -> Interval:
        guard = self.guard
        if expr.dtype is not int64:
            return guard.anything
        if isinstance(expr, Var) and (bounds := facts.get(expr) or self.settled.get(expr)):
            return bounds
        if not isinstance(expr, Var | Const) and self.has_compound_facts:
            form = self.algebra.of(expr)
            if bounds := facts.get(form.terms):
                return self._shifted(bounds, form.constant)
        match expr:
            case Const(int(value)):
                return self._constant(value)
            case Extent(array, axis):
                return guard.leaf(GuardOp.ARGUMENT, layout.extent_word(self.offsets[array], axis))
            case Var() if expr in self.axes:
                return guard.leaf(GuardOp.AXIS, self.axes[expr])
            case Var() if expr in self.offsets:
                return guard.leaf(GuardOp.ARGUMENT, self.offsets[expr])
            case Call(op, args):
                return self._call(op.name, args, facts)
        return guard.anything

    def _call(self, name: str, args: tuple[Expr, ...], facts: Facts) -> Interval:
        guard, zero = self.guard, self._constant(0)
        if name == "select" and self.nesting >= _DEEPEST_CONDITION:
            return guard.combine(GuardOp.EITHER, *(self._interval(arm, facts) for arm in args[1:]))
        if name == "select":
            arms = zip(args[1:], (True, False), strict=True)
            found = [
                self._interval(arm, self._assuming(args[0], holds, facts)) for arm, holds in arms
            ]
            return guard.combine(GuardOp.EITHER, *found)
        found = [self._interval(arg, facts) for arg in args]
        match name, args:
            case _ if name in _ARITHMETIC:
                return guard.combine(_ARITHMETIC[name], *found)
            case "convert", (Var() as var,) if var in self.offsets and var.dtype.is_integer:
                return guard.leaf(GuardOp.ARGUMENT, self.offsets[var])
            case "negative", _:
                return guard.combine(GuardOp.SUBTRACT, zero, found[0])
            case "shift_up" | "shift_down", (_, Const(int(bits))) if bits < 63:
                op = GuardOp.MULTIPLY if name == "shift_up" else GuardOp.FLOOR_DIVIDE
                return guard.combine(op, found[0], self._constant(1 << bits))
            case "range_length", (_, _, Const(1)) if all(each.is_bounded for each in found):
                return guard.combine(
                    GuardOp.SUBTRACT, guard.combine(GuardOp.MAXIMUM, *found[:2]), found[0]
                )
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
                of_a, of_b, _ = _COMPARISONS[op.name if holds else _COMPARISONS[op.name][2]]
                bounds = self._interval(b, facts), self._interval(a, facts)
                self._narrow(a, of_a, bounds[0], facts)
                self._narrow(b, of_b, bounds[1], facts)

    def _narrow(self, expr: Expr, ops: list[GuardOp], bound: Interval, facts: Facts) -> None:
        self.inferences += 1
        if isinstance(expr, Const) or self.inferences > _MOST_INFERENCES:
            return
        found = self._interval(expr, facts)
        for op in ops:
            found = self.guard.combine(op, found, bound)
        if isinstance(expr, Var):
            facts[expr] = found
            if definition := self._definition(expr):
                self._narrow(definition, _WITHIN, found, facts)
            return
        form = self.algebra.of(expr)
        of_terms = self._shifted(found, -form.constant)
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
            if isinstance(leaf, Extent) or (leaf in self.fixed and len(terms) > 1):
                continue
            rest = total
            for other, other_sign in terms:
                if other is not leaf:
                    undo = GuardOp.SUBTRACT if other_sign > 0 else GuardOp.ADD
                    rest = self.guard.combine(undo, rest, self._interval(other, facts))
            if sign < 0:
                rest = self.guard.combine(GuardOp.SUBTRACT, self._constant(0), rest)
            self._narrow(leaf, _WITHIN, rest, facts)

    def _definition(self, var: Var) -> Expr | None:
        value, versions = self.definitions.get(var, (None, {}))
        return (
            value if all(self.versions[each] == seen for each, seen in versions.items()) else None
        )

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
            for a, b, expr in sorted(shared, key=lambda each: each[:2]):
                merged[expr] = self.guard.combine(GuardOp.EITHER, a, b)
        return merged
