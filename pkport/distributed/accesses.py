"""What a kernel does with its distributed Views."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from pkport.analysis.effects import written_arrays
from pkport.analysis.uniformity import Divergence, divergence
from pkport.analysis.variables import temporaries
from pkport.ir import walk
from pkport.ir.nodes import Array, Assign, Atomic, Extent, Index, Kernel, Load, Store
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
    body = simplify(kernel.body, kernel.totals)
    axes: dict[object, int] = {index: axis for axis, index in enumerate(kernel.indexes)}
    local = temporaries(body)
    places: defaultdict[Array, list[Load | Store | Atomic]] = defaultdict(list)
    for each in walk.statements(body):
        match each:
            case Assign(target, value) | Index(target, value, Extent()) if value in axes:
                if target in local:
                    axes[target] = axes[value]
            case Load(array=array) | Store(array) | Atomic(array=array):
                places[array].append(each)
    moved = [divergence(body, [index]) for index in kernel.indexes]
    written = written_arrays(body)

    def access(number: int, array: Array) -> Access:
        own = _axes_of_range(array, places[array], moved)
        loads = [each for each in places[array] if isinstance(each, Load)]
        strays = frozenset(
            axis
            for each in loads
            for axis, k in enumerate(each.index)
            if axis not in own or axes.get(k) != own.index(axis)
        )
        return Access(number, array.name, array in written, bool(loads), own, strays)

    arrays = [each for each in kernel.parameters if isinstance(each, Array) and each.windows]
    found = [access(k, each) for k, each in enumerate(arrays)]
    return sorted(found, key=lambda each: (not each.is_written, not each.is_read))


def _axes_of_range(
    array: Array, places: list[Load | Store | Atomic], moved: list[Divergence]
) -> tuple[int, ...]:
    """The last two in `f[q, x, y]`, over a range of `x` and `y`. Where nothing tells, the first."""
    count = min(len(moved), array.rank)
    votes = Counter(
        (own, axis)
        for each in places
        for axis, k in enumerate(each.index)
        for own, found in enumerate(moved)
        if found.varies(k)
    )
    runs = (tuple(range(first, first + count)) for first in range(array.rank - count + 1))
    return max(runs, key=lambda run: sum(votes[pair] for pair in enumerate(run)))
