"""Moves updates in place below the temporaries that follow them, where those are independent.

What a temporary reads is then still there when it is computed, so its producers can be inlined.

    t = f(a); a -= g(t); d = h(t); b -= d      ->      t = f(a); d = h(t); a -= g(t); b -= d
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from pkport.ir.buffers import Buffer, buffer_of, may_overlap
from pkport.ir.program import Map, Stage, Stages, buffers
from pkport.transforms.program.fuse_pointwise import is_pointwise

_MOST_DELAYED = 24  # each may keep temporaries alive for longer


def delay_stores(stages: Stages, temporaries: Collection[Buffer]) -> Iterator[Stage]:
    delayed: list[Map] = []
    seen: set[Buffer] = set()
    for stage in stages:
        is_new = isinstance(stage, Map) and buffer_of(stage.out) not in seen
        seen.update(buffers([stage]))
        if len(delayed) == _MOST_DELAYED or not _is_plain_map(stage):
            yield from delayed
            delayed = []
        if isinstance(stage, Map) and _is_plain_map(stage):
            waits = any(may_overlap(x, other.out) for other in delayed for x in stage.inputs)
            if waits or not (is_new and buffer_of(stage.out) in temporaries):
                delayed.append(stage)
                continue
        yield stage
    yield from delayed


def _is_plain_map(stage: Stage) -> bool:
    return isinstance(stage, Map) and is_pointwise(stage) and not stage.formula.must_fault
