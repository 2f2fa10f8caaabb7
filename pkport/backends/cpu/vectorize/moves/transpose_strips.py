"""Where each lane walks along a row of its own, moves square blocks and transposes them.

A load or a store of one column would move its elements one by one.

    for j in range(n):            ->      for first in range(0, n - n % 8, 8):
        s += a[i:i + 8, j]                    block = transpose(a[i:i + 8, first:first + 8])
                                              for k in range(8): s += block[k]
                                          (the loop as it was, for the rest)

The blocks are tested against the array's extents, so a masked load can take part too.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable

from pkport.analysis.cost import has_loops, trip_count
from pkport.analysis.effects import written_arrays
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.loops.loop_indexes import LoopIndexes
from pkport.backends.cpu.loops.speculate_loads import is_in_range
from pkport.backends.cpu.memory.pipeline_writes import exceeds
from pkport.backends.cpu.vectorize.moves.lane_indexes import evenly_spaced
from pkport.backends.cpu.vectorize.moves.shuffles import ShuffleNetwork
from pkport.backends.cpu.vectorize.moves.transpose_rows import load_columns, store_columns
from pkport.dtypes import int64, uint64
from pkport.ir import build, walk
from pkport.ir.build import ONE, call, compare, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Body,
    Exit,
    Expr,
    For,
    If,
    Kernel,
    Load,
    Prefetch,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms.rename_variables import clone
from pkport.transforms.version_loops import CACHE_LINE

_CACHED_BYTES = 12 << 20  # in a smaller array, prefetches cost more than they save
_MOST_BLOCKS = 12
_LONGEST_COPIED = 300  # statements
_LONGEST_STEP = 2**40  # between lanes; with it, no lane's index wraps around


def accesses_in_strips(kernel: Kernel, wide: Body, width: int) -> set[Statement]:
    local = temporaries(wide)
    loops = walk.of_kind(wide, For)
    return {access for loop in loops for access in _Strips(kernel, loop, local, width).accesses}


def transpose_strips(kernel: Kernel, wide: Body, keep: Collection[Var], width: int) -> Body:
    local = temporaries(wide, keep)
    return walk.rewrite_kind(wide, For, lambda loop: _Strips(kernel, loop, local, width).loops())


class _Strips:
    def __init__(self, kernel: Kernel, loop: For, local: set[Var], width: int) -> None:
        self.loop, self.local, self.width = loop, local, width
        self.accesses: list[Load | Store] = []
        if has_loops(loop.body) or loop.is_brief or trip_count(loop) < width:
            return
        self.indexes = LoopIndexes(loop, local)
        written = written_arrays(loop.body)
        if abs(self.indexes.step) != 1 or loop.target not in local or (kernel.overlap and written):
            return
        everything = walk.accesses(loop.body)
        for array in dict.fromkeys(access.array for access in everything):
            own = [access for access in everything if access.array is array]
            walking = [access for access in own if isinstance(access, Load | Store)]
            walking = list(filter(self._walks_along_rows, walking))
            if array not in written or (walking == own and self._can_delay(walking)):
                self.accesses += walking
        if len(self.accesses) > _MOST_BLOCKS or walk.length(loop.body) > _LONGEST_COPIED:
            self.accesses = []

    def _walks_along_rows(self, access: Load | Store) -> bool:
        array = access.array
        if array.storage is not Storage.PARAMETER or array.is_packed or array.windows:
            return False
        if array.dtype.itemsize < 4 or not (spacing := evenly_spaced(access)):
            return False
        first = dataclasses.replace(access, index=spacing.first)
        steps = self.indexes.index(dataclasses.replace(access, index=spacing.steps))
        if steps is None or self.loop.target in walk.variables(*steps):
            return False
        return array.unit_axis is not None and self.indexes.moving_axis(first) == array.unit_axis

    def _can_delay(self, accesses: list[Load | Store]) -> bool:
        """Whether the array's one store can wait for the block's end, and its loads come first."""
        store, *others = walk.of_kind(accesses, Store)
        if others or store.mask or store not in self.loop.body:
            return False
        if walk.contains(self.loop.body, Exit):
            return False
        spacings = {access: evenly_spaced(access) for access in accesses}
        firsts = {
            access: dataclasses.replace(access, index=spacing.first)
            for access, spacing in spacings.items()
            if spacing and spacing.steps == getattr(spacings[store], "steps", None)
        }
        for number, load in enumerate(accesses):
            if load is not store:
                lead = self.indexes.lead(firsts[load], firsts[store]) if load in firsts else None
                if lead is None or lead < (number > accesses.index(store)):
                    return False
        return True

    def loops(self) -> Iterable[Statement]:
        loop, width = self.loop, self.width
        if not self.accesses:
            return [loop]
        step, is_rising = self.indexes.step, self.indexes.step > 0
        strip, turn, length, rest = (Var(name, int64) for name in ("strip", "k", "length", "rest"))
        lowest = strip if is_rising else call("subtract", strip, const(width - 1))
        column = turn if is_rising else call("subtract", const(width - 1), turn)
        at_turn = (call("multiply", column, const(width)),)

        before: list[Statement] = []
        after: list[Statement] = []
        changes: dict[Statement, Body] = dict.fromkeys(walk.of_kind(loop.body, Prefetch), ())
        loaded: dict[tuple[Array, tuple[Expr, ...]], Array] = {}
        for access in self.accesses:
            array, index = access.array, self.indexes.at(access, lowest)
            block = Array(f"{array.name}_block", array.dtype, 1, 0, Storage.LIST, width * width)
            if isinstance(access, Store):
                after += self._block_steps(access, lowest, block)
            elif loaded.setdefault((array, index), block) is block:
                before += self._block_steps(access, lowest, block)
            else:
                block = loaded[array, index]
            changes[access] = (dataclasses.replace(access, array=block, index=at_turn, mask=None),)

        before += self._prefetches(lowest)
        counter = Assign(loop.target, call("add" if is_rising else "subtract", strip, turn))
        body = counter, *walk.replace(loop.body, changes)
        turns = For(turn, const(0), const(width), ONE, body, position=loop.position)
        whole = call("bitwise_and", call("range_length", *walk.operands(loop)), const(-width))
        last = call("subtract", rest, loop.step)
        is_safe = build.join_tests(
            build.both,
            [*dict.fromkeys(test for a in self.accesses for test in self._tests(a, last))],
        )
        end = Var("strips_end", int64)
        return (
            Assign(length, whole),
            Assign(rest, call("add" if is_rising else "subtract", loop.start, length)),
            Assign(end, build.select(is_safe, rest, loop.start)),
            For(strip, loop.start, end, const(step * width), (*before, turns, *after)),
            *clone((dataclasses.replace(loop, start=end),), self.local),
        )

    def _prefetches(self, lowest: Expr) -> Iterable[Statement]:
        """Sweeps through the next vector's rows, whose starts the processor cannot foresee."""
        width = self.width
        for array, access in {access.array: access for access in self.accesses}.items():
            spacing = evenly_spaced(
                dataclasses.replace(access, index=self.indexes.at(access, lowest))
            )
            if spacing and spacing.steps == (ONE, const(0)):
                row, column = spacing.first
                index = call("add", row, const(width)), call("multiply", column, const(width))
                lines = range(0, width * width * array.dtype.itemsize, CACHE_LINE)
                hints = tuple(Prefetch(array, index, byte, is_far=True) for byte in lines)
                yield If(exceeds(array, _CACHED_BYTES), hints)

    def _block_steps(self, access: Load | Store, lowest: Expr, block: Array) -> Body:
        """Fills `block` from the columns that start at `lowest`, or stores it there."""
        network, places = ShuffleNetwork(self.width), range(0, block.size, self.width)
        counters = (call("add", lowest, const(k)) for k in range(self.width))
        indexes = (self.indexes.at(access, counter) for counter in counters)
        run = [dataclasses.replace(access, index=index, mask=None) for index in indexes]
        if isinstance(access, Load):
            columns = load_columns(run, (), network)
            pairs = zip(places, columns, strict=True)
            return *network.steps, *(Store(block, (const(k),), column) for k, column in pairs)
        columns = [Var(block.name, block.dtype, wide=True) for _ in places]
        store_columns(run, (), columns, network)
        pairs = zip(places, columns, strict=True)
        return *(Load(column, block, (const(k),)) for k, column in pairs), *network.steps

    def _tests(self, access: Load | Store, last: Expr) -> Iterable[Expr]:
        """That all of the access's blocks are in range, if the loop alone does not show it."""
        is_certain = not access.mask and access in self.loop.body
        if is_certain and not any(map(_may_stop, self.loop.body)):
            return
        for counter in self.loop.start, last:
            moved = dataclasses.replace(access, index=self.indexes.at(access, counter))
            spacing = evenly_spaced(moved)
            assert spacing
            yield from (is_in_range(access.array, spacing.of(lane)) for lane in (0, self.width - 1))
            for step in spacing.steps:
                shifted = build.cast(call("add", step, const(_LONGEST_STEP)), uint64)
                yield compare("less", shifted, const(2 * _LONGEST_STEP, uint64))


def _may_stop(statement: Statement) -> bool:
    return not all(
        isinstance(inner, Assign | Load | Store | Prefetch) or walk.bodies(inner)
        for inner in walk.statements([statement])
    )
