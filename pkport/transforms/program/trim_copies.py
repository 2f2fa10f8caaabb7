"""Copy propagation and dead store elimination, for a copy or a fill that is partly overwritten.

new = copy(u); new[1:-1] += d      ->      new[:1] = u[:1]; new[-1:] = u[-1:]
                                           new[1:-1] = u[1:-1] + d
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pkport import strided
from pkport.analysis.stage_order import StageOrder, is_allocated
from pkport.ir.buffers import Buffer, buffer_of, covers_buffer, may_overlap
from pkport.ir.program import Map, Stage, Stages
from pkport.transforms.program.boxes import Box, box_of, part_of, without
from pkport.transforms.program.loop_nests import rearrange

LAUNCH = 8192  # elements, which are copied in about the time that one more launch takes
_MOST_USERS = 32


def trim_copies(stages: Stages, temporaries: Collection[Buffer]) -> Stages:
    order, changed = StageOrder(stages), dict[int, Stages]()
    for place, stage in enumerate(stages):
        if not (isinstance(stage, Map) and stage.formula.is_copy) or place in changed:
            continue
        # A temporary source may be inlined, and would then be computed for each part.
        is_plain = buffer_of(stage.inputs[0]) not in temporaries and covers_buffer(stage.out)
        if is_plain and is_allocated(stage.out) and stage.out.size > LAUNCH:
            changed |= _trimmed(place, stage, stages, order, changed)
    return [new for place, old in enumerate(stages) for new in changed.get(place, [old])]


def _trimmed(
    place: int, copy: Map, stages: Stages, order: StageOrder, changed: dict[int, Stages]
) -> dict[int, Stages]:
    """What replaces the copy and those of its readers that can read its source, if that pays."""
    out, (source,), buffer = copy.out, copy.inputs, buffer_of(copy.out)
    assert buffer
    if may_overlap(source, out):
        return {}
    limit = min(order.next_write(source, place), order.next_fault(place))
    left: list[Box] = [tuple(map(range, out.shape))]
    written: list[Any] = []
    readers: dict[int, Stages] = {}
    best, least = dict[int, Stages](), out.size
    for user in order.users(buffer, place)[:_MOST_USERS]:
        stage: Stage = changed.get(user, [stages[user]])[0]
        if user >= limit or not (isinstance(stage, Map) and stage.formula.is_pointwise):
            break
        inputs = [
            _forwarded(x, copy, written) if buffer_of(x) is buffer else x for x in stage.inputs
        ]
        if any(x is None for x in inputs):
            break
        readers[user] = [replace(stage, inputs=inputs)]
        if buffer_of(stage.out) is buffer:
            written.append(stage.out)
            if hole := box_of(stage.out, out):
                left = [part for box in left for part in without(box, hole)]
            if (work := sum(math.prod(map(len, box)) + LAUNCH for box in left)) < least:
                best, least = {place: [_part(copy, box) for box in left], **readers}, work
    return best


def _forwarded(window: Any, copy: Map, written: list[Any]) -> Any:
    """The same values in the copy's source, or None."""
    if any(strided.may_overlap(window, other) for other in written):
        return None
    moved = rearrange(copy.inputs, copy.out, window)
    return moved and moved[0]


def _part(copy: Map, box: Box) -> Map:
    (source,) = copy.inputs
    if source.ndim:
        source = part_of(strided.broadcast(source, copy.out.shape), box)
    return replace(copy, out=part_of(copy.out, box), inputs=[source])
