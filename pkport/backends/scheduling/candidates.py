"""Proposes schedules worth trying. Lowering decides which of them are legal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from pkport.analysis.effects import arrays
from pkport.ir.nodes import Kernel, Storage
from pkport.ir.schedule import Schedule

_WHEN = "always", "never"
_TILES = 16, 64, 256, 1024, 4096, 65536


def promising(
    kernel: Kernel, start: Schedule, extents: Sequence[int], registers: int
) -> Iterator[Schedule]:
    """Changes of several fields that pay only together, and then the neighbours of `start`."""
    if start.order and start.jam and len(extents) > 1 and start.jam[start.order[-2]] > 1:
        yield from _register_blocks(start, registers)
    yield from neighbours(kernel, start, extents)


def _register_blocks(start: Schedule, registers: int) -> Iterator[Schedule]:
    """Other shapes of rows by vectors, in the default's tiles and then in narrow ones."""
    assert start.order and start.width
    *_, outer, inner = start.order
    rank = len(start.order)
    shapes = [(6, 4), (8, 3), (12, 2), (4, 4)] if registers >= 32 else [(6, 2), (4, 3), (4, 2)]
    for panels, (rows, vectors) in itertools.product((0, 2), shapes):
        jam = _replace_at(_replace_at((1,) * rank, outer, rows), inner, vectors)
        yield start.replace(
            jam=jam, tile=_replace_at((0,) * rank, inner, panels * vectors * start.width)
        )


def neighbours(kernel: Kernel, start: Schedule, extents: Sequence[int]) -> Iterator[Schedule]:
    """Schedules that differ from `start` in one choice. The fields take turns."""
    fields = _alternatives(kernel, start, extents)
    changes = [[{name: value} for value in values] for name, values in fields.items()]
    for change in filter(None, itertools.chain(*itertools.zip_longest(*changes))):
        # What suits one innermost axis or width seldom suits another.
        if "order" in change:
            change |= dict.fromkeys(("width", "jam", "pack", "stream", "tile"))
        elif "jam" in change or "width" in change:
            change["tile"] = None
        yield start.replace(**change)


def _alternatives(kernel: Kernel, start: Schedule, extents: Sequence[int]) -> dict[str, list[Any]]:
    """For each field, the values to try, the likeliest first."""
    assert start.order
    axes = start.order[::-1]
    orders = [(*(k for k in start.order if k != axis), axis) for axis in axes[1:]]
    if start.width is None:  # a GPU's schedule
        return {
            "block": [128, 256, 512, 64, 1024],
            "items": [4, 8, 2, 1, 16],
            "bins": ["never", "auto"],
            "order": orders,
        }
    assert start.jam and start.tile and start.split and start.pack is not None
    jams = [
        _replace_at(start.jam, axis, count)
        for factor, more in ((2, 0), (0.5, 0), (1, 2), (4, 0))
        for axis in axes
        if 1 <= (count := int(factor * start.jam[axis]) + more) <= 16
    ]
    tiles = [
        _replace_at(start.tile, axis, size)
        for axis in axes
        for size in (_around(start.tile[axis]) if start.tile[axis] else _TILES[::-1])
        if size < 2 * extents[axis]
    ]
    splits = [
        tuple(size if size < extent else 0 for extent in extents) for size in (64, 16, 256, 0)
    ]
    return {
        "jam": jams,
        "stream": [*_WHEN],
        "tile": tiles,
        "width": [width for width in (16, 8, 4, 2, 1) if width != start.width],
        "pack": [set(start.pack) ^ {a.name} for a in arrays(kernel.body, Storage.PARAMETER)],
        "unroll": [4, 2, 8, 1],
        "order": orders,
        "bins": [*_WHEN],
        "split": splits if len(axes) > 1 else [],
        "threads": [(), axes, *((axis,) for axis in axes[::-1])],
    }


def _around(size: int) -> list[int]:
    return [2 * size, size // 2, 4 * size, 0]


def _replace_at(values: Sequence[int], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])
