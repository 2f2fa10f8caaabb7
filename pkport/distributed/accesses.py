"""What a kernel does with its distributed Views."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from pkport.analysis.affine import AffineForm, leaf_bit
from pkport.analysis.symbolic import summarise
from pkport.ir.nodes import Array, Kernel
from pkport.transforms.simplify import simplify


class ViewUse(NamedTuple):
    number: int  # among the kernel's distributed Views
    name: str
    is_written: bool
    is_read: bool
    axes: tuple[int, ...]  # for each axis of the launch's range, the View's axis that it indexes
    offset_axes: frozenset[int]  # along these, an item may read at an index other than its own


def view_uses(kernel: Kernel) -> list[ViewUse]:
    """How the kernel uses each of its distributed Views. Those that it writes come first."""
    summary = summarise(kernel, simplify(kernel.body, kernel.totals))
    by_array = summary.by_array()

    def use_of(number: int, array: Array) -> ViewUse:
        accesses = by_array.get(array, [])
        axes = _axes_of_range(array.rank, [access.index for access in accesses], summary.items)
        loads = [access for access in accesses if not access.writes]
        offset_axes = frozenset(
            axis
            for load in loads
            for axis, item_axis in enumerate(summary.item_axes(load))
            if axis not in axes or item_axis != axes.index(axis)
        )
        return ViewUse(
            number, array.name, len(loads) < len(accesses), bool(loads), axes, offset_axes
        )

    arrays = [x for x in kernel.parameters if isinstance(x, Array) and x.windows]
    uses = [use_of(number, array) for number, array in enumerate(arrays)]
    return sorted(uses, key=lambda view: (not view.is_written, not view.is_read))


def _axes_of_range(
    rank: int, indexes: list[tuple[AffineForm, ...]], items: tuple[AffineForm, ...]
) -> tuple[int, ...]:
    """The consecutive axes of an array that the range's axes index most often.

    For `f[q, x, y]` over a range of `x` and `y`, they are the last two. A tie goes to the first.
    """
    count = min(len(items), rank)
    votes = Counter(
        (item_axis, axis)
        for index in indexes
        for axis, form in enumerate(index)
        for item_axis, item in enumerate(items)
        if form.depends & leaf_bit(item)
    )
    runs = (tuple(range(first, first + count)) for first in range(rank - count + 1))
    return max(runs, key=lambda run: sum(votes[pair] for pair in enumerate(run)))
