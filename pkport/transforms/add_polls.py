"""Makes every long loop interruptible by Ctrl-C, and every `For` count up by one.

for k in range(n): work(k)      ->      for each strip of range(n):
                                            for k in strip: work(k)
                                            poll
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from pkport.analysis.cost import cost, trip_count
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, call, compare, const
from pkport.ir.nodes import Assign, Block, Body, Exit, For, If, Label, Loop, Poll, Statement, Var

_LONGEST_UNPOLLED = 20_000  # additions


def add_polls(body: Body) -> Body:
    def change(loop: Statement) -> Iterable[Statement]:
        if isinstance(loop, Loop):
            return [dataclasses.replace(loop, body=(Poll(ONE), *loop.body))]
        if not isinstance(loop, For):
            return [loop]
        is_short = loop.is_brief or cost((loop,)) < _LONGEST_UNPOLLED
        before, loop = _normalize_step(loop)
        if is_short:
            return [*before, loop]
        if cost(loop.body) > _LONGEST_UNPOLLED:
            return [*before, dataclasses.replace(loop, body=(Poll(ONE), *loop.body))]
        return [*before, *_strip_mine(loop)]

    return walk.rewrite(body, change)


def _normalize_step(loop: For) -> tuple[Body, For]:
    if loop.step == ONE:
        return (), loop
    count, length = Var("count", int64), Var("length", int64)
    value = Assign(loop.target, call("add", loop.start, call("multiply", count, loop.step)))
    measure = Assign(length, call("range_length", loop.start, loop.stop, loop.step))
    # A constant shows the loops around this one that they are short.
    stop = const(trips) if (trips := trip_count(loop)) < 2**62 else length
    return (measure,), For(count, const(0), stop, ONE, (value, *loop.body), position=loop.position)


def _strip_mine(loop: For) -> Body:
    """Polls between strips, which leaves the loop itself for the compiler to vectorise."""
    start, stop, done = Var("strip_start", int64), Var("strip_stop", int64), Label("last_strip")
    strip = (
        If(compare("greater_equal", start, loop.stop), (Exit(done),)),
        Assign(stop, call("strip_end", start, loop.stop)),
        dataclasses.replace(loop, start=start, stop=stop),
        Poll(call("subtract", stop, start)),
        Assign(start, stop),
    )
    return Assign(start, loop.start), Block(done, (Loop(strip),))
