"""Finds the accesses of a vector body that, in each lane, touch neighbours in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pkport.analysis.effects import are_distinct_elements
from pkport.backends.cpu.vectorize.linear_values import split_constant
from pkport.backends.cpu.vectorize.moves.lane_indexes import (
    evenly_spaced,
    is_scattered,
    lane_distance,
)
from pkport.backends.cpu.vectorize.moves.shuffles import shuffles_a_vector
from pkport.ir import walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Body,
    Const,
    Expr,
    Kernel,
    Load,
    Prefetch,
    Statement,
    Storage,
    Store,
)

Access = Load | Store
_MOST_SHUFFLES = 6  # for each vector of whole rows; with more, pieces are faster


class Place(NamedTuple):
    row: tuple[Expr, ...]  # the indexes that choose a lane's row
    column: int  # the elements before this one in its row


def place_of(kernel: Kernel, access: Access) -> Place | None:
    """None unless the access can be part of a run. A dense matrix counts as one row."""
    array, index = access.array, access.index
    if access.mask or not is_scattered(access):
        return None
    if array.dtype.itemsize < 4 and not array.dtype.is_integer:
        return None
    # Where lanes may store to one row, the last must win.
    if array.storage is not Storage.PARAMETER or (
        isinstance(access, Store) and not evenly_spaced(access)
    ):
        return None
    constants = {axis: int(k.value.real) for axis, k in enumerate(index) if isinstance(k, Const)}
    if (strides := kernel.dense_strides(array)) and len(constants) == array.rank - 1:
        if 0 not in constants and all(strides):
            return Place(index[:1], sum(k * strides[axis] for axis, k in constants.items()))
    if (along := array.unit_axis) is not None and along in constants:
        return Place((*index[:along], *index[along + 1 :]), constants[along])
    if along is not None and index[along].wide and (spacing := evenly_spaced(access)):
        start, column = split_constant(spacing.first[along])
        return Place((*index[:along], start, spacing.steps[along], *index[along + 1 :]), column)
    return None


def find_runs(kernel: Kernel, body: Body) -> Iterator[list[Access]]:
    """Lists of two or more accesses, in the order of their columns and with no gap.

    The loads of a run can all move up to the earliest, and its stores down to the latest.
    """
    for group in _groups(kernel, body):
        for first in group:
            if first - 1 not in group and first + 1 in group:
                run = [group[first]]
                while following := group.get(first + len(run)):
                    run.append(following)
                if run[0].array.dtype.itemsize >= 4 or is_whole_row(kernel, run):
                    yield run


def is_whole_row(kernel: Kernel, run: Sequence[Access]) -> bool:
    """Whether the lanes' runs lie end to end, and are quick to interleave."""
    is_whole = lane_distance(kernel, run[0]) == len(run)
    return is_whole and shuffles_a_vector(len(run)) <= _MOST_SHUFFLES


def accesses_in_runs(kernel: Kernel, wide: Body) -> set[Statement]:
    inner = (body for statement in walk.statements(wide) for body in walk.bodies(statement))
    return {access for body in (wide, *inner) for run in find_runs(kernel, body) for access in run}


def _may_conflict(a: Access, b: Access) -> bool:
    return not (isinstance(a, Load) and isinstance(b, Load)) and not are_distinct_elements(a, b)


@dataclass
class _Group:
    """The loads, or the stores, of one row."""

    columns: dict[int, Access] = field(default_factory=dict)
    crossed: list[Access] = field(default_factory=list)  # since its first, of the same memory
    is_closed: bool = False

    def can_take(self, access: Access, column: int) -> bool:
        if isinstance(access, Store):
            return not self.is_closed and column not in self.columns
        return not any(_may_conflict(access, other) for other in self.crossed)

    def cross(self, access: Access) -> None:
        """Notes an access that is not one of its own, which a store may be unable to pass."""
        self.crossed.append(access)
        stores = walk.of_kind(self.columns.values(), Store)
        self.is_closed |= any(_may_conflict(store, access) for store in stores)


def _groups(kernel: Kernel, body: Body) -> Iterator[dict[int, Access]]:
    growing: dict[tuple[type, Array, tuple[Expr, ...]], _Group] = {}
    for statement in body:
        if isinstance(statement, Access):
            own = None
            if place := place_of(kernel, statement):
                key = type(statement), statement.array, place.row
                if key in growing and not growing[key].can_take(statement, place.column):
                    yield growing.pop(key).columns
                own = growing.setdefault(key, _Group())
                own.columns.setdefault(place.column, statement)
            for (_, array, _), group in growing.items():
                if group is not own and (kernel.overlap or array is statement.array):
                    group.cross(statement)
        if not isinstance(statement, Assign | Access | Prefetch):
            # A later index may be in range only because of this statement.
            yield from (growing.pop(key).columns for key in list(growing))
        elif target := walk.target(statement):
            moved = [key for key in growing if target in walk.variables(*key[2])]
            yield from (growing.pop(key).columns for key in moved)
    yield from (group.columns for group in growing.values())
