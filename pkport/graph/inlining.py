"""Fuses array calls: a temporary's formula goes into the steps that read it."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pkport import strided
from pkport._core import DeviceArray
from pkport.array.formulas import COPY, Formula, Instruction, Map, Operand, Reduction
from pkport.array.kernels import launching
from pkport.graph import steps as each_step
from pkport.graph.memory import Block, block_of, covers, made_block, rehoused
from pkport.graph.steps import Step
from pkport.ir.nodes import Const
from pkport.ir.primitives import FUNCTIONS
from pkport.strided import Data

# Past these, a kernel runs out of registers and of streams that the processor can prefetch.
_MOST_INSTRUCTIONS, _MOST_ARRAYS, _MOST_INPUTS = 128, 16, 96
# A function that costs no more than a load is worth computing again, in a few places.
_CHEAP, _MOST_COPIES = 3, 3
CHEAP_FORMULAS = {"where", "clip", "logical_and", "logical_or", "logical_xor", "logical_not"}


def inline(steps: Sequence[Step], visible: Collection[Block]) -> list[Step]:
    """The steps without the temporaries that are not `visible` and need not be stored."""
    found: list[Step | None] = [*_renamed(steps)]
    users: defaultdict[Block | None, set[int]] = defaultdict(set)
    writers: defaultdict[Block | None, list[int]] = defaultdict(list)
    for place, step in enumerate(found):
        assert step
        for data in each_step.arrays(step):
            users[made_block(data)].add(place)
        for block in {*map(made_block, each_step.written(step))}:
            writers[block].append(place)

    def is_changed(data: Data, after: int, before: int) -> bool:
        places = writers[made_block(data)]
        between = places[bisect.bisect_right(places, after) : bisect.bisect_left(places, before)]
        stores = (x for k in between if (step := found[k]) for x in each_step.written(step))
        return any(strided.may_overlap(data, each) for each in stores)

    # Readers first: by the time a temporary's turn comes, its readers may have become one.
    for place, step in reversed([*enumerate(found)]):
        step = found[place]
        if not isinstance(step, Map | Reduction):
            continue
        block = made_block(step.out)
        if block is None or block in visible:
            continue
        later = [k for k in users[block] if k > place]
        merged: dict[int, Map | Reduction | None] = {}
        if later:
            readers = [each for k in later if isinstance(each := found[k], Map | Reduction)]
            is_only_writer = writers[block][-1] == place and len(readers) == len(later)
            if not (isinstance(step, Map) and is_only_writer and _pays(step, block, readers)):
                continue
            sources = [x for x in step.inputs if isinstance(x, DeviceArray)]
            if any(block_of(x) is block or is_changed(x, place, max(later)) for x in sources):
                continue
            merged = {k: _spliced(reader, step) for k, reader in zip(later, readers, strict=True)}
        elif step.formula.may_fault():
            continue
        if None not in merged.values():
            found[place] = None
            for k, reader in merged.items():
                found[k] = reader
            for data in each_step.arrays(step):
                users[made_block(data)].discard(place)
                users[made_block(data)].update(merged if block_of(data) is not block else ())
    return [step for step in found if step]


def _renamed(steps: Sequence[Step]) -> list[Step]:
    """Where a temporary is overwritten whole, as by `t += x`, what it held becomes another."""
    first: dict[Block | None, int] = {}
    for place, step in enumerate(steps):
        for data in each_step.arrays(step):
            first.setdefault(block_of(data), place)
    earlier: dict[Block | None, Block] = {}

    def rename(data: Any) -> Any:
        return rehoused(data, earlier[block]) if (block := block_of(data)) in earlier else data

    renamed = []
    for place, step in reversed([*enumerate(steps)]):
        block = made_block(step.out) if isinstance(step, Map) else None
        if isinstance(step, Map) and block and first[block] < place and covers(step.out, block):
            out, earlier[block] = rename(step.out), block.twin()
            renamed.append(replace(step, out=out, inputs=[*map(rename, step.inputs)]))
        else:
            renamed.append(each_step.changed(step, rename) if earlier else step)  # type: ignore[arg-type]
    return [*reversed(renamed)]


def _identity(data: Data) -> Any:
    if not isinstance(data, DeviceArray):
        return data.dtype, data.tobytes()
    pairs = zip(data.shape, data.strides, strict=True)
    # Two arguments that are the same array in this call need not be in the next.
    return id(data.owner), data.address, data.kind, *((n, step * (n > 1)) for n, step in pairs)


def _pays(producer: Map, block: Block, readers: Sequence[Map | Reduction]) -> bool:
    if not covers(producer.out, block):
        return False
    uses = [
        math.prod(reader.shape)
        for reader in readers
        for _ in {_identity(each) for each in reader.inputs if block_of(each) is block}
    ]
    if producer.formula.may_fault():  # each element must still be tried
        views = (each for reader in readers for each in reader.inputs if block_of(each) is block)
        # And a fault must leave the user's arrays as they were.
        is_apart = all(made_block(each.out) for each in readers)
        return is_apart and uses == [producer.out.size] and all(covers(x, block) for x in views)
    name = producer.formula.instructions[-1].name
    if name == COPY or sum(uses) <= producer.out.size:
        return True
    op = FUNCTIONS[name]
    is_cheap = name in CHEAP_FORMULAS or (not op.formula and op.cost <= _CHEAP)
    return is_cheap and len(uses) <= _MOST_COPIES


def _seen_through(producer: Map, view: Data) -> list[Data] | None:
    """The producer's inputs, rearranged as `view` rearranges its result. None if strides cannot."""
    out = producer.out
    if view.dtype != out.dtype:
        return None
    nest = launching.nest_of(out.shape, [strided.memory_order(out)], [out, *producer.inputs])

    def digits(distance: int) -> list[int]:
        found, rest = [], abs(distance)
        for step in nest.operands[0].strides:
            digit, rest = divmod(rest, step)
            found.append(digit if distance > 0 else -digit)
        return found

    start = digits(strided.address(view) - strided.address(out))
    moves = [digits(step * (n > 1)) for step, n in zip(view.strides, view.shape, strict=True)]
    for loop, extent in enumerate(nest.extents):
        reach = [(n - 1) * move[loop] for n, move in zip(view.shape, moves, strict=True)]
        low = start[loop] + sum(min(each, 0) for each in reach)
        if low < 0 or low + sum(map(abs, reach)) >= extent:
            return None  # an axis of the view runs on from one of these loops into the next
    seen = []
    for given, data, loops in zip(producer.inputs, nest.operands[1:], nest.moves[1:], strict=True):
        own = [*zip(loops, data.strides, strict=True)]
        offset, *strides = (sum(move[k] * step for k, step in own) for move in (start, *moves))
        seen.append(
            strided.restrided(data, view.shape, strides, offset)
            if own
            else data
            if given.ndim
            else given
        )
    return seen


class _Builder:
    """A formula in which each input and each instruction appears once."""

    def __init__(self) -> None:
        self.inputs: list[Data] = []
        self.instructions: dict[Instruction, int] = {}
        self._known: dict[Any, int] = {}

    def input(self, data: Data) -> int:
        # Constants stay apart, so that the code does not depend on which are equal.
        key = _identity(data) if isinstance(data, DeviceArray) else id(data)
        if key not in self._known:
            self._known[key] = ~len(self.inputs)
            self.inputs.append(data)
        return self._known[key]

    def add(self, formula: Formula, inputs: Sequence[Operand]) -> tuple[Operand, ...]:
        done: list[int] = []

        def moved(operands: Sequence[Operand]) -> tuple[Operand, ...]:
            return tuple(
                x if isinstance(x, Const) else done[x] if x >= 0 else inputs[~x] for x in operands
            )

        for each in formula.instructions:
            new = each._replace(operands=moved(each.operands))
            done.append(self.instructions.setdefault(new, len(self.instructions)))
        return moved(formula.results)


def _spliced(reader: Map | Reduction, producer: Map) -> Map | Reduction | None:
    builder, inputs = _Builder(), list[Operand]()
    for data in reader.inputs:
        if block_of(data) is not block_of(producer.out):
            inputs.append(builder.input(data))
            continue
        sources = _seen_through(producer, data)
        if sources is None:
            return None
        for each in sources:
            if strided.may_overlap(each, reader.out):
                if not (isinstance(reader, Map) and strided.is_same(each, reader.out)):
                    return None
        inputs += builder.add(producer.formula, [*map(builder.input, sources)])
    results = builder.add(reader.formula, inputs)
    sizes = len(builder.instructions), sum(x.size > 1 for x in builder.inputs), len(builder.inputs)
    if any(map(int.__gt__, sizes, (_MOST_INSTRUCTIONS, _MOST_ARRAYS, _MOST_INPUTS))):
        return None
    formula = Formula(tuple(builder.instructions), results)
    return replace(
        reader,
        label=each_step.joined(producer.label, reader.label),
        formula=formula,
        inputs=builder.inputs,
    )
