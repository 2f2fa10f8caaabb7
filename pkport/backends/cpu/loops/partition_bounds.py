"""Hoists what all the vectors of a stretch share out of a partitioned loop's vector body.

A stretch is a run of items between two edges: see partition_loops.py. The hoisted code also finds
how long the stretch is. What depends on an inner loop or on data is still tested in each vector.

    each vector:                        once:         left = (FIRST - 1) % n; REACH = n - left
        left = (FIRST - 1) % n     ->   each vector:  load u[left + i - FIRST]
        assume(n - left)
        load u[left + i - FIRST]
"""

from __future__ import annotations

import dataclasses

from pkport.analysis.effects import written_arrays
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.vectorize.vectorize_items import VectorBody
from pkport.dtypes import int64, uint64
from pkport.ir import walk
from pkport.ir.build import call, cast, const
from pkport.ir.nodes import (
    Assign,
    Assume,
    Body,
    Check,
    Exit,
    Expr,
    If,
    Index,
    Kernel,
    Load,
    Statement,
    Var,
)

FIRST = Var("first_item", int64)  # the stretch's first item
REACH = Var("reach", uint64)  # the most items that the stretch may have
ENDLESS = const(2**64 - 1, uint64)


def hoist_partition_bounds(kernel: Kernel, wide: VectorBody, index: Var) -> tuple[Body, Body]:
    """Returns the code that starts a stretch, and the code that is left for each vector.

    In `wide`, each `Assume` counts its items from FIRST. In what is left, it counts from `index`.
    """
    local, written = temporaries(wide.body), written_arrays(wide.body)
    changing = walk.assigned(wide.body) | {index, *wide.totals}
    is_reached = True  # whether every vector gets this far, unless a hoisted statement stops it

    def can_move(statement: Statement, *, is_certain: bool) -> bool:
        target = walk.target(statement)
        if not changing.isdisjoint(walk.reads(statement)):
            return False
        if target and (target.wide or target not in local):
            return False
        if isinstance(statement, Load) and (kernel.overlap or statement.array in written):
            return False
        return isinstance(statement, Assign) or (
            is_certain and is_reached and isinstance(statement, Assume | Check | Index | Load)
        )

    def split(body: Body, *, is_certain: bool) -> tuple[Body, Body]:
        nonlocal is_reached
        moved: list[Statement] = []
        kept: list[Statement] = []
        for statement in body:
            if can_move(statement, is_certain=is_certain):
                changing.difference_update(walk.assigned((statement,)))
                moved.append(statement)
                if isinstance(statement, Assume):
                    moved.append(Assign(REACH, call("min", REACH, statement.items)))
                continue
            is_reached &= not isinstance(statement, Assume | Check | Exit | Index)
            if isinstance(statement, Assume):
                kept.append(
                    Assume(_items_left(statement.items, index), position=statement.position)
                )
            elif isinstance(statement, If) and changing.isdisjoint(walk.reads(statement)):
                taken, other = (
                    split(side, is_certain=is_certain) for side in walk.bodies(statement)
                )
                moved.append(dataclasses.replace(statement, body=taken[0], orelse=other[0]))
                kept.append(dataclasses.replace(statement, body=taken[1], orelse=other[1]))
            else:

                def rest_of(inner: Body) -> Body:
                    early, late = split(inner, is_certain=False)
                    moved.extend(early)
                    return late

                kept.append(walk.map_bodies(statement, rest_of))
        return tuple(moved), tuple(kept)

    start, rest = split(wide.body, is_certain=True)
    return (Assign(FIRST, index), Assign(REACH, ENDLESS), *start), rest


def _items_left(items: Expr, index: Var) -> Expr:
    done = cast(call("subtract", index, FIRST), uint64)
    return call("subtract", call("max", items, done), done)
