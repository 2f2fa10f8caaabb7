"""Replaces gather instructions, which are slow on most processors, by quicker loads.

A lane that is off may as well read the first row. With no mask, `transpose_rows` can load short
rows in pieces, and any other gather can look at run time whether its table fits in a register. The
lanes' offsets go through memory, which is quicker than extracting them.

    a = x[j, 0] where mask       ->      row = j if mask else 0
    b = x[j, 1] where mask               a, b = transpose(x[row, 0:2])
    c = mass[j] where mask               c = permute(mass[:], row) if len(mass) <= 8 else mass[row]
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from pkport.analysis.cost import cost
from pkport.backends.cpu.vectorize.moves.lane_indexes import as_column, evenly_spaced, is_scattered
from pkport.backends.cpu.vectorize.moves.row_runs import accesses_in_runs
from pkport.backends.cpu.vectorize.moves.transpose_rows import LoadPieces, transpose_rows
from pkport.backends.cpu.vectorize.partial.speculate import WORTH_A_BRANCH
from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import call, const
from pkport.ir.nodes import Expr

_CHEAP_TO_REPEAT = 32  # additions


@dataclass(frozen=True, eq=False, slots=True)
class LoadTable(ir.Load):
    """Loads all that lies along `axis` from the indexed element on, if that fits in a vector."""

    axis: int = field(kw_only=True)


@dataclass(frozen=True, eq=False, slots=True)
class SpillOffsets(ir.Store):
    """Stores the offsets that a vector of indexes stands for along an axis of `source`."""

    source: ir.Array = field(kw_only=True)
    axis: int = field(kw_only=True)


@dataclass(frozen=True, eq=False, slots=True)
class LookUp(ir.Load):
    """A gather whose lanes differ only along `axis`. `table` is the result of a `LoadTable`."""

    axis: int = field(kw_only=True)
    table: Expr = field(kw_only=True)
    spilled: ir.Array | None = field(default=None, kw_only=True)  # has its offsets, from `place` on
    place: Expr | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False, slots=True)
class LoadSpilledPieces(LoadPieces):
    """The lanes' pieces lie past the indexed element by the offsets in `spilled`."""

    spilled: ir.Array = field(kw_only=True)
    place: Expr = field(kw_only=True)


class Stages(NamedTuple):
    tables: ir.Body  # runs once
    offsets: ir.Body  # for all vectors before any goes on, which shortens their chains of waiting
    rest: ir.Body


def first_element(load: ir.Load) -> tuple[Expr, ...]:
    return tuple(const(0) if index.wide else index for index in load.index)


def replace_gathers(
    kernel: ir.Kernel, wide: ir.Body, width: int, counter: ir.Var, place: Expr, length: int
) -> Stages:
    """For a loop that `speculate` has made safe. A vector is at `place` among `length` lanes."""
    changing = {counter, *walk.assigned(wide)}
    wide = _unmask(_flatten(wide), lambda load: _has_first_row(load, changing))
    wide = transpose_rows(kernel, wide, width)
    tables, wide = _look_up_tables(wide, changing)
    gathers = (n for n, step in enumerate(wide) if any(map(is_scattered, walk.accesses((step,)))))
    head = wide[: next(gathers, 0)]
    if (
        cost(head) > _CHEAP_TO_REPEAT
        or walk.contains(head, ir.Store)
        or not walk.contains(head, ir.Load)
    ):
        head = ()
    ready = walk.assigned(head) - walk.assigned(wide[len(head) :])
    early: dict[object, SpillOffsets] = {}

    def spill(body: ir.Body) -> ir.Body:
        late: dict[object, SpillOffsets] = {}
        result: list[ir.Statement] = []
        for old in body:
            if isinstance(old, LoadPieces | LookUp) and (axis := _only_wide_axis(old)) is not None:
                rows = old.index[axis]
                is_early = rows in ready
                if is_early or isinstance(old, LoadPieces):
                    spills, at = (early, place) if is_early else (late, const(0))
                    key = rows if axis == old.array.unit_axis else (rows, old.array, axis)
                    if key not in spills:
                        size = length if is_early else width
                        offsets = ir.Array("offsets", int64, 1, 0, ir.Storage.LIST, size)
                        spills[key] = SpillOffsets(
                            offsets, (at,), rows, source=old.array, axis=axis
                        )
                        result += [] if is_early else [spills[key]]
                    old = _from_spilled(old, spills[key])
            result.append(walk.map_bodies(old, spill))
            assigned = walk.assigned((old,))
            late = {key: to for key, to in late.items() if assigned.isdisjoint(walk.reads(to))}
        return tuple(result)

    rest = spill(wide[len(head) :])
    if not early:
        return Stages(tables, (), (*head, *rest))
    again = (step for step in head if not isinstance(step, ir.Check | ir.Prefetch))
    return Stages(tables, (*head, *early.values()), (*again, *rest))


def unmask_rows(kernel: ir.Kernel, wide: ir.Body) -> ir.Body:
    """Unmasks the gathers that then form runs, in branches that run only if some lane is on."""

    def change(branch: ir.If) -> list[ir.If]:
        match branch.condition:
            case ir.Call(op, (ir.Var() as mask,)) if op.name == "any_lane":
                loads = [s for s in branch.body if isinstance(s, ir.Load) and s.mask is mask]
                # Evenly spaced lanes may be more than a vector of offsets can hold.
                loads = [load for load in loads if not evenly_spaced(load)]
                if len(loads) > 1 and mask not in walk.assigned(branch.body):
                    runs = accesses_in_runs(kernel, _unmask(branch.body, loads.__contains__))
                    targets = set(map(walk.target, runs))
                    chosen = {load for load in loads if load.target in targets}
                    return [
                        dataclasses.replace(branch, body=_unmask(branch.body, chosen.__contains__))
                    ]
        return [branch]

    return walk.rewrite_kind(wide, ir.If, change)


def _from_spilled(load: LoadPieces | LookUp, spill: SpillOffsets) -> ir.Load:
    spilled, (place,) = spill.array, spill.index
    if isinstance(load, LookUp):
        return dataclasses.replace(load, spilled=spilled, place=place)
    return LoadSpilledPieces(
        load.target,
        load.array,
        first_element(load),
        pieces=load.pieces,
        spilled=spilled,
        place=place,
    )


def _only_wide_axis(load: ir.Load) -> int | None:
    axes = [axis for axis, index in enumerate(load.index) if index.wide]
    return axes[0] if len(axes) == 1 and not (as_column(load) or load.array.is_packed) else None


def _has_first_row(load: ir.Load, changing: Collection[ir.Var]) -> bool:
    scalars = walk.variables(*first_element(load))
    return load.array.storage is ir.Storage.PARAMETER and scalars.isdisjoint(changing)


def _flatten(wide: ir.Body) -> ir.Body:
    """Removes the branches that only skip cheap work when every lane is off."""

    def change(branch: ir.If) -> ir.Body:
        match branch.condition:
            case ir.Call(op) if op.name == "any_lane" and cost(branch.body) < WORTH_A_BRANCH:
                if all(access.mask for access in walk.accesses(branch.body)):
                    return branch.body
        return (branch,)

    return walk.rewrite_kind(wide, ir.If, change)


def _unmask(wide: ir.Body, is_safe: Callable[[ir.Load], bool]) -> ir.Body:
    """Makes the lanes that are off read the first row, in the gathers for which that `is_safe`."""
    rows: dict[tuple[Expr, Expr], ir.Var] = {}
    result: list[ir.Statement] = []
    for old in wide:
        if isinstance(old, ir.Load) and old.mask and is_scattered(old) and is_safe(old):
            for k in old.index:
                if k.wide and (old.mask, k) not in rows:
                    zero = dataclasses.replace(call("splat", const(0, k.dtype)), wide=True)
                    rows[old.mask, k] = row = ir.Var("row", k.dtype, wide=True)
                    result.append(ir.Assign(row, call("select", old.mask, k, zero, dtype=k.dtype)))
            index = tuple(rows.get((old.mask, k), k) for k in old.index)
            result.append(dataclasses.replace(old, index=index, mask=None))
        else:
            result.append(walk.map_bodies(old, lambda inner: _unmask(inner, is_safe)))
        assigned = walk.assigned((old,))
        rows = {key: row for key, row in rows.items() if assigned.isdisjoint(walk.variables(*key))}
    return tuple(result)


def _look_up_tables(wide: ir.Body, changing: Collection[ir.Var]) -> tuple[ir.Body, ir.Body]:
    tables: list[ir.Statement] = []

    def change(load: ir.Load) -> list[ir.Load]:
        array, axis = load.array, _only_wide_axis(load)
        if type(load) is not ir.Load or axis is None or not _has_first_row(load, changing):
            return [load]
        if array.dtype.itemsize < 4:
            return [load]
        table = ir.Var(f"{array.name}_table", array.dtype, wide=True)
        tables.append(LoadTable(table, array, first_element(load), axis=axis))
        return [
            LookUp(load.target, array, load.index, axis=axis, table=table, position=load.position)
        ]

    wide = walk.rewrite_kind(wide, ir.Load, change)
    return tuple(tables), wide
