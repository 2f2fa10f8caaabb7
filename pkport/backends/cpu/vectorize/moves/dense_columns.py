"""Moves lanes that lie a few elements apart as masked whole vectors, such as one colour of pixels.

The masks leave out the elements in between, so no other memory is touched.

    a = x[i:i + 4, 0] where on      ->      low = x[i, 0:4] where (on[0], -, on[1], -)
                                            high = x[i, 4:8] where (on[2], -, on[3], -)
                                            a = low[0], low[2], high[0], high[2]
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection

from pkport.analysis.effects import are_distinct_elements
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.linear_values import split_constant
from pkport.backends.cpu.vectorize.moves.lane_indexes import evenly_spaced, lane_distance
from pkport.backends.cpu.vectorize.moves.shuffles import ShuffleNetwork
from pkport.dtypes import int32
from pkport.ir import build, walk
from pkport.ir.build import call, const
from pkport.ir.nodes import Assign, Body, Expr, Kernel, Load, Statement, Storage, Store, Var

_FARTHEST = 4  # elements


def dense_columns(kernel: Kernel, wide: Body, target: VectorTarget) -> set[Statement]:
    """The accesses that `move_dense_columns` takes. Only AVX-512 has quick masks for every type."""
    accesses = walk.accesses(wide) if target.vector_bytes == 64 else ()
    return {
        access
        for access in accesses
        if (type(access) is Load or type(access) is Store)
        and access.array.storage is Storage.PARAMETER
        and access.array.dtype.kind in "iuf"
        and not access.array.dtype.is_half
        and access.array.unit_axis is not None
        and not (type(access) is Store and access.mask and access.array.dtype.itemsize == 8)
        and 1 < (lane_distance(kernel, access) or 0) <= _FARTHEST
    }


def move_dense_columns(kernel: Kernel, wide: Body, width: int, target: VectorTarget) -> Body:
    chosen = dense_columns(kernel, wide, target) if width >= 8 else set()

    def change(body: Body) -> Body:
        """A load would wait for a masked store to the same rows, so the stores come last."""
        result: list[Statement] = []
        waiting: dict[Store, Body] = {}
        for old in body:
            if not (isinstance(old, Assign | Load | Store) and _may_pass(kernel, old, waiting)):
                result += itertools.chain(*waiting.values())
                waiting.clear()
            if isinstance(old, Load | Store) and old in chosen:
                steps, accesses = _moved(kernel, old, width)
                result += steps
                waiting |= {old: accesses} if isinstance(old, Store) else {}
            else:
                result.append(walk.map_bodies(old, change))
        return *result, *itertools.chain(*waiting.values())

    return change(wide) if chosen else wide


def _may_pass(kernel: Kernel, step: Assign | Load | Store, stores: Collection[Store]) -> bool:
    for store in stores:
        if walk.target(step) in walk.variables(*store.index):
            return False
        if not isinstance(step, Assign) and (kernel.overlap or step.array is store.array):
            is_same_row = step.array is store.array and step.index[:-1] == store.index[:-1]
            if not (is_same_row and are_distinct_elements(step, store)):
                return False
    return True


def _moved(kernel: Kernel, access: Load | Store, width: int) -> tuple[Body, Body]:
    """The steps that come in its place, and the stores that may come later."""
    array, spacing, distance = access.array, evenly_spaced(access), lane_distance(kernel, access)
    assert spacing and distance
    network = ShuffleNetwork(width)

    def named(value: Expr) -> Var:
        network.steps.append(Assign(var := Var("part", value.dtype, wide=True), value))
        return var

    off, on = (dataclasses.replace(call("splat", const(k, int32)), wide=True) for k in (0, -1))
    between = named(off)
    is_on = named(call("select", access.mask, on, off, dtype=int32) if access.mask else on)
    value = named(access.value) if isinstance(access, Store) else None
    loaded: list[Var] = []
    stores: list[Store] = []
    # The vectors begin with the rows, so that they do not overlap the next items' vectors.
    column = split_constant(spacing.first[array.unit_axis or 0])[1] % distance
    for start in range(-column, distance * width - column, width):
        lanes = [divmod(start + k, distance) for k in range(width)]
        lanes = [(max(lane, 0), gap) for lane, gap in lanes]
        bits = network.picked([(between if gap else is_on, lane) for lane, gap in lanes])
        mask = named(build.compare("less", bits, off))
        index = tuple(
            call("add", k, const(start)) if axis == array.unit_axis else k
            for axis, k in enumerate(spacing.first)
        )
        if value:
            spread = named(call("shuffle", value, value, *(const(k, int32) for k, _ in lanes)))
            stores.append(Store(array, index, spread, mask, position=access.position))
        else:
            loaded.append(Var(f"{array.name}_part", array.dtype, wide=True))
            network.steps.append(Load(loaded[-1], array, index, mask, position=access.position))
    if isinstance(access, Load):
        places = (divmod(lane * distance + column, width) for lane in range(width))
        elements = network.picked([(loaded[vector], k) for vector, k in places])
        network.steps.append(Assign(access.target, elements))
    return tuple(network.steps), tuple(stores)
