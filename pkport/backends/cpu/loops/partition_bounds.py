"""Works out once, for a stretch of a row, what all its vectors share and how far it reaches.

`interior.py` says what is assumed. What depends on a loop or on data is tested in each vector.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from pkport.analysis.effects import written_arrays
from pkport.analysis.variables import temporaries
from pkport.backends.cpu.vectorize.vectorize_items import WideBody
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

FIRST = Var("first_item", int64)  # of the stretch
REACH = Var("reach", uint64)  # its items, at most
ENDLESS = const(2**64 - 1, uint64)


@dataclass(frozen=True)
class Stretch:
    start: Body  # sets FIRST, REACH and whatever else `each` reads
    each: Body


def stretch_of(kernel: Kernel, wide: WideBody, index: Var) -> Stretch:
    """In `wide`, each `Assume` counts from FIRST. In the result, it counts from `index`."""
    local, written = temporaries(wide.body), written_arrays(wide.body)
    changing = walk.assigned(wide.body) | {index, *wide.totals}
    is_reached = True  # by every vector, unless one of the statements that have moved stops it

    def can_move(each: Statement, *, is_certain: bool) -> bool:
        target = walk.target(each)
        if not changing.isdisjoint(walk.reads(each)):
            return False
        if target and (target.wide or target not in local):
            return False
        if isinstance(each, Load) and (kernel.overlap or each.array in written):
            return False
        return isinstance(each, Assign) or (
            is_certain and is_reached and isinstance(each, Assume | Check | Index | Load)
        )

    def split(body: Body, *, is_certain: bool) -> tuple[Body, Body]:
        nonlocal is_reached
        moved: list[Statement] = []
        kept: list[Statement] = []
        for each in body:
            if can_move(each, is_certain=is_certain):
                changing.difference_update(walk.assigned((each,)))
                moved.append(each)
                if isinstance(each, Assume):
                    moved.append(Assign(REACH, call("min", REACH, each.items)))
                continue
            is_reached &= not isinstance(each, Assume | Check | Exit | Index)
            if isinstance(each, Assume):
                kept.append(Assume(_left_of(each.items, index), position=each.position))
            elif isinstance(each, If) and changing.isdisjoint(walk.reads(each)):
                taken, other = (split(side, is_certain=is_certain) for side in walk.bodies(each))
                moved.append(dataclasses.replace(each, body=taken[0], orelse=other[0]))
                kept.append(dataclasses.replace(each, body=taken[1], orelse=other[1]))
            else:

                def rest_of(inner: Body) -> Body:
                    early, late = split(inner, is_certain=False)
                    moved.extend(early)
                    return late

                kept.append(walk.map_bodies(each, rest_of))
        return tuple(moved), tuple(kept)

    start, each = split(wide.body, is_certain=True)
    return Stretch((Assign(FIRST, index), Assign(REACH, ENDLESS), *start), each)


def _left_of(items: Expr, index: Var) -> Expr:
    done = cast(call("subtract", index, FIRST), uint64)
    return call("subtract", call("max", items, done), done)
