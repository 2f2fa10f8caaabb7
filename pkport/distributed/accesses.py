"""What a kernel does with its distributed Views."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from pkport.analysis.affine import AffineForm, leaf_bit
from pkport.analysis.symbolic import summarise
from pkport.ir.nodes import Array, Kernel
from pkport.transforms.simplify import simplify


class Access(NamedTuple):
    number: int  # among the kernel's distributed Views
    name: str
    is_written: bool
    is_read: bool
    axes: tuple[int, ...]  # the View's, for each of the range's
    strays: frozenset[int]  # the axes along which an item may read other than at its own index


def accesses(kernel: Kernel) -> list[Access]:
    """Those that are written come first."""
    summary = summarise(kernel, simplify(kernel.body, kernel.totals))
    by_array = summary.by_array()

    def access(number: int, array: Array) -> Access:
        uses = by_array.get(array, [])
        own = _axes_of_range(array.rank, [use.index for use in uses], summary.items)
        loads = [use for use in uses if not use.writes]
        strays = frozenset(
            axis
            for load in loads
            for axis, item_axis in enumerate(summary.item_axes(load))
            if axis not in own or item_axis != own.index(axis)
        )
        return Access(number, array.name, len(loads) < len(uses), bool(loads), own, strays)

    arrays = [given for given in kernel.parameters if isinstance(given, Array) and given.windows]
    described = [access(number, array) for number, array in enumerate(arrays)]
    return sorted(described, key=lambda view: (not view.is_written, not view.is_read))


def _axes_of_range(
    rank: int, indexes: list[tuple[AffineForm, ...]], items: tuple[AffineForm, ...]
) -> tuple[int, ...]:
    """The last two in `f[q, x, y]`, over a range of `x` and `y`. Where nothing tells, the first."""
    count = min(len(items), rank)
    votes = Counter(
        (own, axis)
        for index in indexes
        for axis, form in enumerate(index)
        for own, item in enumerate(items)
        if form.depends & leaf_bit(item)
    )
    runs = (tuple(range(first, first + count)) for first in range(rank - count + 1))
    return max(runs, key=lambda run: sum(votes[pair] for pair in enumerate(run)))
