"""Integer points in polyhedra, by Fourier-Motzkin elimination after the equalities are solved.

Equalities are solved exactly over the integers, as in the Omega test, so `2i = 2j + 1` has no
solution. Elimination of inequalities may keep a shadow with no integer point above it. So "empty"
is always true, a projection may be too large, and a point that is found is a real one.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

# Coefficients by variable, with no zeros. The constant is the coefficient of variable 0.
Row = dict[int, int]
CONSTANT = 0

_MOST_COMBINATIONS = 100  # in eliminating one variable; beyond it the others are dropped
_VALUES_TRIED = 4
_MOST_TRIES = 60


def combined(a: Row, m: int, b: Row, n: int) -> Row:
    """`m * a + n * b`."""
    total = {variable: m * coefficient for variable, coefficient in a.items()}
    for variable, coefficient in b.items():
        total[variable] = total.get(variable, 0) + n * coefficient
    return {variable: coefficient for variable, coefficient in total.items() if coefficient}


def shifted(row: Row, constant: int, sign: int = 1) -> Row:
    """`sign * row + constant`."""
    return combined(row, sign, {CONSTANT: constant}, 1)


def project(
    zero: Iterable[Row], nonnegative: Iterable[Row], keep: Collection[int]
) -> list[Row] | None:
    """Rows over the variables in `keep` that every solution makes nonnegative; None if empty."""
    return _Elimination(zero, nonnegative, keep).run()


def sample(zero: Collection[Row], nonnegative: Collection[Row]) -> dict[int, int] | None:
    """A solution, if one is found."""
    elimination = _Elimination(zero, nonnegative, ())
    if elimination.run() is None:
        return None
    return _back_substitute(elimination.trail, {CONSTANT: 1}, iter(range(_MOST_TRIES)))


def evaluate(row: Row, point: dict[int, int], skipped: int = -1) -> int:
    return sum(c * point.get(variable, 0) for variable, c in row.items() if variable != skipped)


def _back_substitute(
    trail: list[tuple[int, Row | list[Row]]], point: dict[int, int], tries: Iterator[int]
) -> dict[int, int] | None:
    if not trail:
        return point
    variable, step = trail[-1]
    values: Iterable[int]
    if isinstance(step, dict):
        values = [evaluate(step, point)]
    else:
        bounds = [(row[variable], evaluate(row, point, variable)) for row in step]
        low = max((-(rest // c) for c, rest in bounds if c > 0), default=None)
        high = min((rest // -c for c, rest in bounds if c < 0), default=None)
        if low is None:
            low = 0 if high is None else high - _VALUES_TRIED + 1
        end = low + _VALUES_TRIED if high is None else high + 1
        values = dict.fromkeys([*range(low, end)[:_VALUES_TRIED], *range(low, end)[-1:]])
    for number, value in enumerate(values):
        if number and next(tries, None) is None:
            break
        if solution := _back_substitute(trail[:-1], point | {variable: value}, tries):
            return solution
    return None


class _Elimination:
    """`trail` lists each eliminated variable, with the row that replaced it or its bounds."""

    def __init__(self, zero: Iterable[Row], nonnegative: Iterable[Row], keep: Collection[int]):
        self.zero, self.nonnegative = list(zero), list(nonnegative)
        self.keep = {CONSTANT, *keep}
        self.trail: list[tuple[int, Row | list[Row]]] = []

    def run(self) -> list[Row] | None:
        while True:
            while self.zero:
                if not self._solve(self.zero.pop()):
                    return None
            if not self._tighten():
                return None
            if not self.zero and not self._eliminate():
                return self.nonnegative

    def _solve(self, row: Row) -> bool:
        divisor = math.gcd(*(c for variable, c in row.items() if variable))
        if not divisor or row.get(CONSTANT, 0) % divisor:
            return not row
        row = {variable: c // divisor for variable, c in row.items()}
        if not self._is_solvable(row):
            self.nonnegative += row, shifted(row, 0, -1)
            return True
        free = [variable for variable in row if variable not in self.keep]
        pivot = min(free, key=lambda variable: abs(row[variable]))
        if abs(row[pivot]) == 1:
            replacement = {v: -c * row[pivot] for v, c in row.items() if v != pivot}
        else:  # a step of Euclid's algorithm on the coefficients, as a change of variable
            replacement = {v: -(row[v] // row[pivot]) for v in free} | {pivot: 1}
            self.zero.append(row)
        self.trail.append((pivot, replacement))
        change = combined(replacement, 1, {pivot: 1}, -1)
        for rows in self.zero, self.nonnegative:
            rows[:] = [combined(r, 1, change, r[pivot]) if pivot in r else r for r in rows]
        return True

    def _is_solvable(self, row: Row) -> bool:
        free = [abs(c) for variable, c in row.items() if variable not in self.keep]
        return len(free) > 1 or free == [1]

    def _tighten(self) -> bool:
        """Rounds each row to its integer points, and finds the pairs that make an equality."""
        constants: dict[frozenset[tuple[int, int]], int] = {}
        for row in self.nonnegative:
            terms, constant = [term for term in row.items() if term[0]], row.get(CONSTANT, 0)
            if not terms:
                if constant < 0:
                    return False
                continue
            if (divisor := math.gcd(*(c for _, c in terms))) > 1:
                terms, constant = [(v, c // divisor) for v, c in terms], constant // divisor
            key = frozenset(terms)
            constants[key] = min(constant, constants.get(key, constant))
        self.nonnegative = []
        for key, constant in constants.items():
            row = dict(sorted(key)) | ({CONSTANT: constant} if constant else {})
            opposite = constants.get(frozenset((v, -c) for v, c in key))
            if opposite is not None and constant + opposite < 0:
                return False
            is_equality = opposite == -constant and self._is_solvable(row)
            (self.zero if is_equality else self.nonnegative).append(row)
        return True

    def _eliminate(self) -> bool:
        """Eliminates the cheapest variable. Returns False if none is left."""
        below: Counter[int] = Counter()
        above: Counter[int] = Counter()
        scaled = set()
        for row in self.nonnegative:
            for variable, c in row.items():
                if variable not in self.keep:
                    (below if c > 0 else above)[variable] += 1
                    if abs(c) > 1:
                        scaled.add((variable, c > 0))
        if not (below or above):
            return False

        def expense(variable: int) -> tuple[bool, int]:
            is_inexact = (variable, True) in scaled and (variable, False) in scaled
            return is_inexact, below[variable] * above[variable]

        variable = min((*below, *above), key=expense)
        bounds = [row for row in self.nonnegative if variable in row]
        self.trail.append((variable, bounds))
        self.nonnegative = [row for row in self.nonnegative if variable not in row]
        pairs = itertools.product(
            (row for row in bounds if row[variable] > 0),
            [row for row in bounds if row[variable] < 0],
        )
        for low, high in itertools.islice(pairs, _MOST_COMBINATIONS):
            self.nonnegative.append(combined(low, -high[variable], high, low[variable]))
        return True
