"""Dependence tests: whether two executions of the body can touch the same element.

With symbols for the launch's numbers, the answer is a hazard: a condition on those numbers without
which the accesses never meet. With the numbers themselves, it is a proof that they do not, or a
witness that they do.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pkport.analysis import polyhedra
from pkport.analysis.accesses import Access, Summary
from pkport.analysis.affine import VARYING, ZERO, AffineForm, is_affine, unwrapped
from pkport.analysis.constraints import (
    Constraints,
    Encoder,
    Sum,
    nonnegative,
    zero,
)
from pkport.analysis.cost import Budget, OverBudgetError
from pkport.analysis.hazards import ALWAYS, NEVER, Hazard, is_evaluable
from pkport.analysis.polyhedra import CONSTANT, Row, shifted
from pkport.dtypes import int64
from pkport.ir.nodes import Array, Extent

_CALLS_A_KERNEL = 800  # of the solver; beyond them, accesses are taken to meet
_CALLS_A_PAIR = 150


class ExecutionPair(NamedTuple):
    """Two executions that differ in one of `distinct`, and share all but the `private` bits."""

    distinct: tuple[AffineForm, ...]
    private: int = VARYING


class Witness(NamedTuple):
    element: tuple[int, ...]  # of the first access's array
    executions: tuple[tuple[int, ...], ...]  # the values of `ExecutionPair.distinct` in each


class DependenceTester:
    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self._calls_left = _CALLS_A_KERNEL
        self._apart: set[tuple[Access, Access, ExecutionPair]] = set()  # as `witness` has shown
        self._violations: dict[object, Hazard] = {}

    @contextlib.contextmanager
    def _budget(self) -> Iterator[Budget]:
        """A budget of solver calls. The `with` block is left early once it is spent."""
        budget = Budget(granted := min(self._calls_left, _CALLS_A_PAIR))
        with contextlib.suppress(OverBudgetError):
            yield budget
        self._calls_left -= granted - max(budget.left, 0)

    def hazard(self, a: Access, b: Access, scope: ExecutionPair) -> Hazard:
        """The condition on a launch's numbers without which `a` and `b` never meet."""
        if a.array is b.array:
            return self._hazard_in_one_array(a, b, scope)
        overlap, shifted_overlap = (
            self.summary.algebra.atom(op, int64, (), (a.array, b.array))
            for op in ("overlap", "shifted_overlap")
        )
        is_alike = (a.array.rank, a.array.dtype) == (b.array.rank, b.array.dtype)
        if not is_alike or _separating_indexes(a, b, scope) is None:
            return frozenset([frozenset([overlap])])
        as_one = (case | {overlap} for case in self._hazard_in_one_array(a, b, scope))
        return frozenset([frozenset([shifted_overlap]), *as_one])

    def _hazard_in_one_array(self, a: Access, b: Access, scope: ExecutionPair) -> Hazard:
        if (indexes := _separating_indexes(a, b, scope)) is not None:
            assumed = [(unwrapped(x), access) for x, access in indexes if x != unwrapped(x)]
            return NEVER.union(*(self._violation(*assumption) for assumption in assumed))
        with self._budget() as budget:
            budget.spend()
            encoder = Encoder(self.summary, scope.private, assumes_indexes=True, assumes_signs=True)
            differences = _differences(a, b)
            meeting = zero(*map(encoder.total, differences)) & encoder.differ(scope.distinct)
            paths = encoder.path(a.conditions, 0) & encoder.path(b.conditions, 1)
            for difference in differences:
                meeting &= encoder.delinearise([(self._expand(x), side) for x, side in difference])
            cases = self._project(encoder, meeting, paths, budget)
            if cases == ALWAYS:
                return cases
            return cases.union(*(self._violation(x, (a, b)[side]) for x, side in encoder.assumed))
        return ALWAYS

    def wraps(self, indexes: Iterable[AffineForm]) -> Hazard:
        """The hazard that one of `indexes`, bare items or counters, counts from the end."""
        items, first = self.summary.items, self.summary.first
        axes = (
            items.index(unwrapped(x)) for x in indexes if x not in items and unwrapped(x) in items
        )
        return frozenset(frozenset([ZERO.minus(first[axis]).minus(1)]) for axis in axes)

    def _expand(self, form: AffineForm) -> AffineForm:
        """`form`, with its checked indexes and induction variables replaced by their values."""
        result = AffineForm.of_constant(form.constant)
        for atom, coefficient in form.terms:
            if atom.op == "index":
                result = result.plus(self._expand(atom.args[0]), coefficient)
            else:
                term = self.summary.inductions.get(atom, AffineForm.of_atom(atom))
                result = result.plus(term, coefficient)
        return result

    def _violation(self, assumed: AffineForm, access: Access) -> Hazard:
        """The hazard that the form `assumed` is negative at `access`."""
        moving = [term for term in assumed.terms if term[0].depends & VARYING]
        is_guarded = any(test.form.depends & VARYING for test, _, _ in access.conditions)
        lowest = assumed
        if len(moving) == 1 and moving[0][0].op == "item" and not is_guarded:
            item, coefficient = AffineForm.of_atom(moving[0][0]), moving[0][1]
            ends = self.summary.first if coefficient > 0 else self.summary.last
            lowest = assumed.plus(ends[self.summary.items.index(item)].minus(item), coefficient)
        if is_evaluable(lowest):
            below_zero = ZERO.minus(lowest).minus(1)
            if below_zero.terms:
                return frozenset([frozenset([below_zero])])
            return ALWAYS if below_zero.constant >= 0 else NEVER
        key = assumed, access.outcomes
        if key not in self._violations:
            self._violations[key] = ALWAYS
            with self._budget() as budget:
                encoder = Encoder(
                    self.summary, VARYING, assumes_indexes=False, assumes_signs=bool(moving)
                )
                negative = nonnegative(shifted(encoder.row(assumed, 0), -1, -1))
                negative &= encoder.delinearise([(self._expand(assumed), 0)])
                cases = self._project(encoder, negative, encoder.path(access.conditions, 0), budget)
                signs = (self._violation(sign, access) for sign, _ in encoder.assumed)
                self._violations[key] = cases.union(*signs)
        return self._violations[key]

    def _project(
        self, encoder: Encoder, split: Constraints, paths: Constraints, budget: Budget
    ) -> Hazard:
        """A case for each piece of `split` in which the paths and the facts can hold."""
        rest = encoder.facts & paths
        atoms = {number: atom for (atom, _), number in encoder.variables.items()}
        kept = {number for number, atom in atoms.items() if is_evaluable(AffineForm.of_atom(atom))}
        cases = set()

        def as_form(row: Row) -> AffineForm:
            terms = ((atoms[variable], c) for variable, c in row.items() if variable)
            return AffineForm.of_terms(terms, row.get(CONSTANT, 0))

        for piece in (split & Constraints(rest.zero, rest.nonnegative)).pieces(budget):
            if rest.disjunctions:
                whole = piece & Constraints(disjunctions=rest.disjunctions)
                if next(whole.pieces(budget), None) is None:
                    continue
            if (rows := polyhedra.project(piece.zero, piece.nonnegative, kept)) is not None:
                cases.add(frozenset(map(as_form, rows)))
        return ALWAYS if frozenset() in cases else frozenset(cases)

    def may_meet(self, a: Access, b: Access, scope: ExecutionPair) -> bool:
        """Whether `a` and `b` may touch the same element in the summary's launch."""
        if (a, b, scope) in self._apart:
            return False
        with self._budget() as budget:
            return next(self._in_launch(a, b, scope)[1].pieces(budget), None) is not None
        return True

    def witness(self, a: Access, b: Access, scope: ExecutionPair) -> Witness | None:
        """Two executions that meet in the summary's launch, if the data's conditions allow it."""
        with self._budget() as budget:
            encoder, meeting = self._in_launch(a, b, scope)
            is_exact = encoder.is_exact and all(map(is_affine, a.index + b.index))
            is_apart = is_exact
            for piece in meeting.pieces(budget) if is_exact else ():
                is_apart = False
                if point := polyhedra.sample(piece.zero, piece.nonnegative):
                    first, second, element = (
                        tuple(polyhedra.evaluate(encoder.row(form, side), point) for form in forms)
                        for forms, side in ((scope.distinct, 0), (scope.distinct, 1), (a.index, 0))
                    )
                    return Witness(element, (first, second))
            if is_apart:
                self._apart.add((a, b, scope))
        return None

    def _in_launch(self, a: Access, b: Access, scope: ExecutionPair) -> tuple[Encoder, Constraints]:
        encoder = Encoder(self.summary, scope.private, assumes_indexes=False, assumes_signs=False)
        if a.array is b.array or self._layout(a.array) == self._layout(b.array):
            same = zero(*map(encoder.total, _differences(a, b)))
        else:
            gap = encoder.total([(self._address(a), 0), (ZERO.minus(self._address(b)), 1)])
            sizes = a.array.dtype.itemsize, b.array.dtype.itemsize
            same = nonnegative(shifted(gap, sizes[0] - 1), shifted(gap, sizes[1] - 1, -1))
        paths = encoder.path(a.conditions, 0) & encoder.path(b.conditions, 1)
        differ = encoder.differ(scope.distinct)
        return encoder, same & encoder.facts & differ & paths

    def _layout(self, array: Array) -> object:
        launch = self.summary.launch
        assert launch
        extents = [launch.numbers[Extent(array, axis)] for axis in range(array.rank)]
        return launch.layouts[array], extents, array.dtype.itemsize

    def _address(self, access: Access) -> AffineForm:
        assert self.summary.launch
        start, *strides = self.summary.launch.layouts[access.array]
        address = AffineForm.of_constant(start)
        for index, stride in zip(access.index, strides, strict=True):
            address = address.plus(index, stride)
        return address


def _differences(a: Access, b: Access) -> list[Sum]:
    return [[(x, 0), (ZERO.minus(y), 1)] for x, y in zip(a.index, b.index, strict=True)]


def _separating_indexes(
    a: Access, b: Access, scope: ExecutionPair
) -> list[tuple[AffineForm, Access]] | None:
    """The GCD and same-index tests: indexes that keep the accesses apart unless negative."""
    pinned: dict[AffineForm, list[tuple[AffineForm, Access]]] = {}
    for x, y in zip(a.index, b.index, strict=True):
        left, right = unwrapped(x), unwrapped(y)
        if left.terms != right.terms:
            continue
        moving = [term for term in left.terms if term[0].depends & scope.private]
        gap, divisor = left.constant - right.constant, math.gcd(*(c for _, c in moving))
        if (gap % divisor if divisor else gap) and is_affine(left):
            return [(x, a), (y, b)]
        if not gap and len(moving) == 1:
            pinned.setdefault(AffineForm.of_atom(moving[0][0]), [(x, a), (y, b)])
    if all(form in pinned for form in scope.distinct):
        return [index for form in scope.distinct for index in pinned[form]]
    return None
