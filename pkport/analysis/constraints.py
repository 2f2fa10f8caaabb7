"""Turns forms and path conditions into linear constraints on two executions of a kernel's body."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pkport.analysis import polyhedra
from pkport.analysis.accesses import Condition, Summary
from pkport.analysis.affine import (
    DATA,
    NONLINEAR,
    ONE,
    OPPOSITES,
    VARYING,
    ZERO,
    AffineForm,
    Atom,
    factors_of,
    is_affine,
)
from pkport.analysis.cost import Budget
from pkport.analysis.polyhedra import Row, combined, shifted
from pkport.dtypes import DType

# A sum of forms, each with its side: which of the two executions, 0 or 1, computes it.
Sum = list[tuple[AffineForm, int]]

_MOST_ATOMS = 120  # later ones are free variables
_MOST_TESTS = 200


@dataclass
class Constraints:
    """All the rows hold, and so does one alternative of each disjunction."""

    zero: list[Row] = field(default_factory=list)
    nonnegative: list[Row] = field(default_factory=list)
    disjunctions: list[list[Constraints]] = field(default_factory=list)

    def __and__(self, other: Constraints) -> Constraints:
        return Constraints(
            self.zero + other.zero,
            self.nonnegative + other.nonnegative,
            self.disjunctions + other.disjunctions,
        )

    def pieces(self, budget: Budget) -> Iterator[Constraints]:
        """Polyhedra, none provably empty, whose union is this set."""
        budget.spend()
        if polyhedra.project(self.zero, self.nonnegative, ()) is None:
            return
        if not self.disjunctions:
            yield self
            return
        rest = Constraints(self.zero, self.nonnegative, self.disjunctions[1:])
        for alternative in self.disjunctions[0]:
            yield from (alternative & rest).pieces(budget)


def zero(*rows: Row) -> Constraints:
    return Constraints(zero=list(rows))


def nonnegative(*rows: Row) -> Constraints:
    return Constraints(nonnegative=list(rows))


def any_of(*alternatives: Constraints) -> Constraints:
    return Constraints(disjunctions=[list(alternatives)])


def _nonzero(row: Row) -> list[Constraints]:
    return [nonnegative(shifted(row, -1)), nonnegative(shifted(row, -1, -1))]


class Encoder:
    """Gives each atom a solver variable, or one for each execution if it has `private` bits.

    `facts` says what those atoms mean. With no numbers for the launch, some meanings are linear
    only under an assumption, such as that an index is not negative or that a divisor is positive.
    `assumed` gets each form that was taken to be nonnegative.
    """

    def __init__(
        self, summary: Summary, private: int, *, assumes_indexes: bool, assumes_signs: bool
    ) -> None:
        self.summary, self.private = summary, private
        self.assumes_indexes, self.assumes_signs = assumes_indexes, assumes_signs
        self.variables: dict[tuple[Atom, int], int] = {}
        self.facts = Constraints()
        self.assumed: dict[tuple[AffineForm, int], None] = {}
        self.is_exact = True
        self._tests = 0

    def row(self, form: AffineForm, side: int) -> Row:
        row = {self._variable(atom, side): coefficient for atom, coefficient in form.terms}
        return shifted(row, form.constant)

    def total(self, parts: Sum) -> Row:
        row: Row = {}
        for form, side in parts:
            row = combined(row, 1, self.row(form, side), 1)
        return row

    def differ(self, forms: Iterable[AffineForm]) -> Constraints:
        rows = (self.total([(form, 0), (ZERO.minus(form), 1)]) for form in forms)
        return any_of(*(alternative for row in rows for alternative in _nonzero(row)))

    def path(self, conditions: Iterable[Condition], side: int) -> Constraints:
        result = Constraints()
        for test, holds, _ in conditions:
            result &= self._test(test.form, holds, side)
        return result

    def delinearise(self, parts: Sum) -> Constraints:
        """Constraints on a sum such as `n * (i - i2) + j - j2`, from the sign of `i - i2`.

        Each product is just a variable to the solver. This says that `n * d` is 0, at least `n` or
        at most `-n`, which is what keeps the rows of a flattened array apart.
        """
        counts = Counter(
            factor
            for form, _ in parts
            for atom, _ in form.terms
            if atom.op == "product" and atom.depends & self.private
            for factor in atom.args
            if not factor.depends & self.private
        )
        if not counts or not self.assumes_signs:
            return Constraints()
        ((size, _),) = counts.most_common(1)
        self._assume(size, 0)
        quotients: Sum = []
        rests: Sum = []
        for form, side in parts:
            quotient, rest = self._divide(form, size)
            quotients.append((quotient, side))
            rests.append((rest, side))
        count, n = self.total(quotients), self.row(size, 0)
        multiple = combined(self.total(parts), 1, self.total(rests), -1)
        signs = any_of(
            zero(count, multiple),
            nonnegative(shifted(count, -1), combined(multiple, 1, n, -1)),
            nonnegative(shifted(count, -1, -1), combined(multiple, -1, n, -1)),
        )
        return signs & self.delinearise(quotients) & self.delinearise(rests)

    def _divide(self, form: AffineForm, size: AffineForm) -> tuple[AffineForm, AffineForm]:
        quotient, rest = ZERO, AffineForm.of_constant(form.constant)
        for atom, coefficient in form.terms:
            if size in (factors := list(factors_of(atom))):
                factors.remove(size)
                quotient = quotient.plus(self.summary.algebra.monomial((*factors,)), coefficient)
            else:
                rest = rest.plus(AffineForm.of_atom(atom), coefficient)
        return quotient, rest

    def _assume(self, form: AffineForm, side: int) -> None:
        self.assumed[form, side] = None
        self.facts.nonnegative.append(self.row(form, side))

    def _variable(self, atom: Atom, side: int) -> int:
        key = atom, side if atom.depends & self.private else 0
        if key not in self.variables:
            self.variables[key] = len(self.variables) + 1
            if len(self.variables) <= _MOST_ATOMS:
                meaning = self._meaning(atom, key[1])
                self.facts.zero += meaning.zero
                self.facts.nonnegative += meaning.nonnegative
                self.facts.disjunctions += meaning.disjunctions
            else:
                self.is_exact = False
        return self.variables[key]

    def _meaning(self, atom: Atom, side: int) -> Constraints:
        this, summary = AffineForm.of_atom(atom), self.summary

        def between(low: AffineForm, form: AffineForm, high: AffineForm) -> Constraints:
            return nonnegative(self.row(form.minus(low), side), self.row(high.minus(form), side))

        def equals(form: AffineForm) -> Constraints:
            return zero(self.row(this.minus(form), side))

        match atom.op, atom.args:
            case "item", _:
                axis = summary.items.index(this)
                return between(summary.first[axis], this, summary.last[axis])
            case "rank", (size,):
                self.is_exact &= not size.depends & DATA
                return between(ZERO, this, size.minus(1))
            case "counter", _:
                return nonnegative(self.row(this, side))
            case "unknown", _ if atom in summary.inductions:
                return equals(summary.inductions[atom])
            case "index", (value, extent):
                inside = between(ZERO, this, extent.minus(1))
                if not self._is_structured(value):
                    return inside
                if self.assumes_indexes:
                    self._assume(value, side)
                    return inside & equals(value)
                return inside & any_of(equals(value), equals(value.plus(extent)))
            case "quotient", (dividend, divisor):
                if divisor.terms and (divisor.depends & VARYING or not self.assumes_signs):
                    return Constraints()
                rest = dividend.minus(summary.algebra.product(divisor, this))
                if divisor.terms:
                    self._assume(divisor.minus(1), side)
                elif divisor.constant < 0:
                    return between(divisor.plus(1), rest, ZERO)
                return between(ZERO, rest, divisor.minus(1))
            case (("min" | "max"), (a, b)):
                sign = 1 if atom.op == "max" else -1
                beyond = (self.row(ZERO.plus(this.minus(arg), sign), side) for arg in (a, b))
                return nonnegative(*beyond) & any_of(equals(a), equals(b))
            case "select", (test, a, b):
                arms = ((a, True), (b, False))
                return any_of(*(self._test(test, holds, side) & equals(arm) for arm, holds in arms))
            case "bitwise_and", (_, AffineForm((), mask)) if mask >= 0:
                return between(ZERO, this, AffineForm.of_constant(mask))
        self.is_exact &= not is_affine(this)
        if atom.dtype.kind == "b" or (atom.dtype.is_integer and atom.dtype.itemsize <= 2):
            low, high = atom.dtype.limits if atom.dtype.is_integer else (0, 1)
            return between(AffineForm.of_constant(low), this, AffineForm.of_constant(high))
        return Constraints()

    def _is_structured(self, index: AffineForm) -> bool:
        """Whether `index` is more than a value from memory, of which nothing can be proved."""
        return is_affine(index) or any(
            atom in self.summary.inductions
            or not atom.depends & VARYING
            or not atom.depends & (DATA | NONLINEAR)
            for atom, _ in index.terms
        )

    def _test(self, test: AffineForm, holds: bool, side: int) -> Constraints:
        self._tests += 1
        if self._tests > _MOST_TESTS:
            self.is_exact = False
            return Constraints()
        op, args = (test.atom.op, test.atom.args) if test.atom else ("", ())
        if op == "invert":
            return self._test(args[0], not holds, side)
        if op in ("and", "or"):
            a, b = (self._test(arg, holds, side) for arg in args)
            return a & b if holds == (op == "and") else any_of(a, b)
        if op == "select":
            arms = ((args[1], True), (args[2], False))
            return any_of(
                *(self._test(args[0], on, side) & self._test(arm, holds, side) for arm, on in arms)
            )
        source = test.atom and test.atom.source
        if op not in OPPOSITES or not (isinstance(source, DType) and source.is_integer):
            self.is_exact &= not (test.terms and is_affine(test))
            return zero(self.row(test.minus(ONE if holds else ZERO), side))
        excess = self.row(args[0].minus(args[1]), side)
        match op if holds else OPPOSITES[op]:
            case "equal":
                return zero(excess)
            case "not_equal":
                return any_of(*_nonzero(excess))
            case name:
                sign = 1 if name.startswith("greater") else -1
                return nonnegative(shifted(excess, 0 if name.endswith("equal") else -1, sign))
