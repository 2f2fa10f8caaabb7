"""Adds up a loop's small integers in a narrow type, of which the C++ compiler's vectors hold more.

for k in range(n):               ->      for each strip of range(n):
    if a[k] != b[k]: count += 1              part = int16(0)
                                             for k in strip: part += int16(a[k] != b[k])
                                             count += part
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from pkport.analysis.cost import is_innermost_unit_loop, trip_count
from pkport.analysis.variables import count_readers, temporaries
from pkport.backends.cpu.vectorize.if_conversion import if_convert
from pkport.backends.cpu.vectorize.partial.distribute_loops import addend
from pkport.backends.cpu.vectorize.types.integer_ranges import IntegerRanges
from pkport.dtypes import int16, int32, int64
from pkport.ir import walk
from pkport.ir.build import call, cast, const
from pkport.ir.nodes import Assign, Body, Expr, For, If, Load, Var
from pkport.transforms.simplify import simplify

_STRIP_BITS = 14  # as for the primitive `strip_end`
_FEWEST_TRIPS = 32
_LONGEST_BODY = 24  # statements


def narrow_sums(body: Body, keep: Collection[Var]) -> Body:
    readers = count_readers(body)

    def change(loop: For) -> Body:
        if not is_innermost_unit_loop(loop) or trip_count(loop) < _FEWEST_TRIPS:
            return (loop,)
        loads = walk.of_kind(loop.body, Load)
        if not loads or any(load.array.dtype.itemsize > 4 for load in loads):
            return (loop,)
        is_plain = all(isinstance(e, Assign | Load | If) for e in walk.statements(loop.body))
        if not is_plain or walk.length(loop.body) > _LONGEST_BODY:
            return (loop,)
        inside = count_readers((loop,))
        live = {var for var in walk.assigned((loop,)) if var in keep or readers[var] > inside[var]}
        return _in_strips(loop, live) or (loop,)

    changed = walk.rewrite_kind(body, For, change)
    return changed if len(walk.of_kind(changed, For)) > len(walk.of_kind(body, For)) else body


def _in_strips(loop: For, live: set[Var]) -> Body | None:
    """None unless the loop does nothing but add to one of the `live` variables."""
    steps = simplify(if_convert(loop.body, live, lambda _: True), live)
    total, *others = live or [loop.target]
    if others or total is loop.target or total.dtype is not int64 or walk.contains(steps, If):
        return None
    values: dict[Var, Expr] = {}
    closed: list[Load] = []
    for step in steps:
        if isinstance(step := walk.substitute_operands(step, values), Assign):
            values[step.target] = step.value
        elif isinstance(step, Load):
            closed.append(step)
    term = addend(values.get(total, total), total)
    if term is None or not {*values}.isdisjoint(walk.variables(term) | walk.all_reads(closed)):
        return None
    if not temporaries((*closed, Assign(total, term))) >= {load.target for load in closed}:
        return None
    ranges = IntegerRanges((), ())
    fitting = (t for t in (int16, int32) if ranges.fits(term, 8 * t.itemsize - 1 - _STRIP_BITS))
    if not (narrow := next(fitting, None)):
        return None
    first, end, part = Var("first", int64), Var("end", int64), Var("part", narrow)
    add = Assign(part, call("add", part, cast(term, narrow)), position=loop.position)
    strip = (
        Assign(end, call("strip_end", first, loop.stop)),
        Assign(part, const(0, narrow)),
        dataclasses.replace(loop, start=first, stop=end, body=(*closed, add), is_brief=True),
        Assign(total, call("add", total, cast(part, int64))),
    )
    return (
        For(first, loop.start, loop.stop, const(2**_STRIP_BITS), strip, position=loop.position),
    )
