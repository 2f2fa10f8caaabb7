"""Recognises the block copies that roll an array by a few places, as one Map that can be inlined.

t[1:] = x[:-1]; t[:1] = x[-1:]      ->      t[i] = x[(i - 1) % n]
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pkport import strided
from pkport.ir import formulas
from pkport.ir.buffers import Buffer, buffer_of
from pkport.ir.program import Map, Stage, Stages
from pkport.transforms.program.boxes import box_of, part_of

_FARTHEST = 3  # each distance gets code of its own


def find_rolls(stages: Stages, temporaries: Collection[Buffer]) -> Iterator[Stage]:
    def filled(stage: Stage) -> Buffer | None:
        return buffer_of(stage.out) if isinstance(stage, Map) and stage.formula.is_copy else None

    for buffer, neighbours in itertools.groupby(stages, filled):
        run = [*neighbours]
        copies = [stage for stage in run if isinstance(stage, Map)]
        roll = buffer and buffer in temporaries and len(run) > 1 and _as_roll(copies, buffer)
        yield from [roll] if roll else run


def _as_roll(copies: Sequence[Map], buffer: Buffer) -> Map | None:
    """Guesses the roll from its largest block, and then compares all the blocks."""
    out, largest = buffer.whole(), max(copies, key=lambda copy: copy.out.size)
    block, box = largest.inputs[0], box_of(largest.out, out)
    owners = {buffer_of(copy.inputs[0]) for copy in copies}
    if not box or block.shape != tuple(map(len, box)) or len(owners) > 1 or owners & {buffer, None}:
        return None
    shifts = tuple(side.start or side.stop - n for side, n in zip(box, out.shape, strict=True))
    if max(map(abs, shifts)) > _FARTHEST:
        return None
    start = sum(min(shift, 0) * step for shift, step in zip(shifts, block.strides, strict=True))
    source = strided.restrided(block, out.shape, block.strides, start)
    blocks = [*_blocks(out, source, shifts)]

    def is_made(to: Any, origin: Any) -> bool:
        return any(
            strided.is_same(x.out, to) and strided.is_same(x.inputs[0], origin) for x in copies
        )

    if len(blocks) != len(copies) or not all(itertools.starmap(is_made, blocks)):
        return None
    return Map(largest.label, out, formulas.rolled(buffer.dtype, shifts), [source])


def _blocks(out: Any, source: Any, shifts: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    halves = []
    for shift, n in zip(shifts, out.shape, strict=True):
        by = shift % n
        halves.append([(range(by, n), range(n - by)), *[(range(by), range(n - by, n))] * bool(by)])
    for block in itertools.product(*halves):
        to, origin = zip(*block, strict=True)
        yield part_of(out, to), part_of(source, origin)
