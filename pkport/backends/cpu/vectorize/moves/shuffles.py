"""Networks of two-vector shuffles, which turn rows in memory into a vector for each column."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from pkport.dtypes import int32
from pkport.ir.build import call, const
from pkport.ir.nodes import Assign, Statement, Var


def _factors(count: int) -> list[int]:
    least = next((factor for factor in range(2, count + 1) if count % factor == 0), 0)
    return [least, *_factors(count // least)] if least else []


def shuffles_a_vector(count: int) -> int:
    """The most shuffles that each vector takes when `count` are interleaved, or the reverse."""
    return sum(factor - 1 for factor in _factors(count))


class ShuffleNetwork:
    """Each method returns new vectors of `width` lanes, and adds what makes them to `steps`."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.steps: list[Statement] = []

    def transposed(self, vectors: Sequence[Var]) -> list[Var]:
        """Transposes each square of lanes that has the vectors for its rows."""
        gaps = [1 << level for level in range(len(vectors).bit_length() - 1)]
        if len(gaps) > 1 and vectors[0].dtype.itemsize == 4:
            fours = (vectors[k : k + 4] for k in range(0, len(vectors), 4))
            vectors, gaps = [row for four in fours for row in self._by_unpacking(four)], gaps[2:]
        for gap in gaps:
            vectors = [
                self.picked(
                    [
                        (vectors[k & ~gap | lane & gap], lane & ~gap | k & gap)
                        for lane in range(self.width)
                    ]
                )
                for k in range(len(vectors))
            ]
        return list(vectors)

    def _by_unpacking(self, rows: Sequence[Var]) -> list[Var]:
        """`transposed` for four vectors, in steps that are one quick instruction each on x86."""

        def step(a: Var, b: Var, picks: Sequence[tuple[int, int]]) -> Var:
            starts = range(0, self.width, 4)
            return self.picked([((a, b)[side], start + k) for start in starts for side, k in picks])

        columns: list[Var] = []
        for j in 0, 2:
            zipped = [(0, j), (1, j), (0, j + 1), (1, j + 1)]
            upper, lower = step(rows[0], rows[1], zipped), step(rows[2], rows[3], zipped)
            columns += (
                step(upper, lower, [(0, k), (0, k + 1), (1, k), (1, k + 1)]) for k in (0, 2)
            )
        return columns

    def interleaved(self, columns: Sequence[Var]) -> list[Var]:
        """The first lane of every column, then the second of every column, and so on."""
        if len(columns) == 1:
            return list(columns)
        if self._is_several_squares(columns):
            starts = range(0, len(columns), self.width)
            squares = [self.interleaved(columns[k : k + self.width]) for k in starts]
            return [vector for row in zip(*squares, strict=True) for vector in row]
        ways = _factors(len(columns))[0]
        parts = [self._lanes(self.interleaved(columns[k::ways])) for k in range(ways)]
        return self._vectors([lane for lanes in zip(*parts, strict=True) for lane in lanes])

    def deinterleaved(self, vectors: Sequence[Var]) -> list[Var]:
        """The columns, of which these are the result of `interleaved`."""
        if len(vectors) == 1:
            return list(vectors)
        if self._is_several_squares(vectors):
            count = len(vectors) // self.width
            return [
                column for k in range(count) for column in self.deinterleaved(vectors[k::count])
            ]
        ways, lanes = _factors(len(vectors))[0], self._lanes(vectors)
        parts = [self.deinterleaved(self._vectors(lanes[k::ways])) for k in range(ways)]
        return [column for columns in zip(*parts, strict=True) for column in columns]

    def _is_several_squares(self, vectors: Sequence[Var]) -> bool:
        """Whether a row fills several whole vectors, so that no shuffle need mix those."""
        return len(vectors) > self.width and len(vectors) % self.width == 0

    def _lanes(self, vectors: Sequence[Var]) -> list[tuple[Var, int]]:
        return [(vector, lane) for vector in vectors for lane in range(self.width)]

    def _vectors(self, lanes: Sequence[tuple[Var, int]]) -> list[Var]:
        return [self.picked(lanes[k : k + self.width]) for k in range(0, len(lanes), self.width)]

    def picked(self, lanes: Sequence[tuple[Var, int]]) -> Var:
        """A vector of these lanes. Each shuffle brings in one more of their sources."""
        result, *sources = dict.fromkeys(vector for vector, _ in lanes)
        places = [lane for _, lane in lanes]
        for source in sources:
            picks = (
                const(lane + self.width if vector is source else place, int32)
                for (vector, lane), place in zip(lanes, places, strict=True)
            )
            value, result = call("shuffle", result, source, *picks), dataclasses.replace(result)
            self.steps.append(Assign(result, value))
            places = list(range(self.width))
        return result
