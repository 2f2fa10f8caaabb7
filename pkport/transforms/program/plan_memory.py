"""The memory planner: when each temporary is live, and which can share bytes of one arena."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from pkport.ir.buffers import Buffer, Role
from pkport.ir.program import Program, buffers

ALIGNMENT = 256  # bytes: a whole number of cache lines, and what a GPU's own allocations have


class Lifetime(NamedTuple):
    """The first and the last top-level stage to use a buffer, so that a loop allocates nothing."""

    first: int
    last: int


def lifetimes(program: Program) -> dict[Buffer, Lifetime]:
    """For each temporary, in the order of their first uses."""
    live: dict[Buffer, Lifetime] = {}
    outputs = set(program.outputs)
    for place, stage in enumerate(program.stages):
        for buffer in buffers([stage]):
            if buffer.role is Role.ALLOCATED and buffer not in outputs:
                live[buffer] = Lifetime(live[buffer].first if buffer in live else place, place)
    return live


def pack(
    live: Mapping[Buffer, Lifetime], sizes: Mapping[Buffer, int], capacity: int = 2**62
) -> dict[Buffer, range]:
    """First fit: the bytes of an arena for each buffer in `sizes` that has room."""
    placed: dict[Buffer, range] = {}
    in_use: list[Buffer] = []
    for buffer, (first, _) in live.items():
        size = -(-sizes.get(buffer, 0) // ALIGNMENT) * ALIGNMENT
        in_use = [other for other in in_use if live[other].last >= first]
        taken = sorted((placed[other].start, placed[other].stop) for other in in_use)
        gaps = itertools.pairwise([(0, 0), *taken, (capacity, capacity)])
        start = next((low for (_, low), (high, _) in gaps if high - low >= size), None)
        if size and start is not None:
            placed[buffer] = range(start, start + size)
            in_use.append(buffer)
    return placed
