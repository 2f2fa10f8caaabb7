"""The kernels of a distributed launch, each made from the workunit's one translation.

A reduction has two: one for a rank's items, and one that joins the ranks' results. Since both come
from that translation, reducers, initial values and result Views mean what they do in one process.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable

from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, const
from pkport.ir.nodes import Array, Extent, For, Load, Var
from pkport.parallel.request import REWRITE, Request
from pkport.translator.binding.reads import Expect, ReadRecorder, ReadSource, RecordedRead
from pkport.translator.workunit import Translation


def _mark(translation: Translation, rewrite: Callable[..., Translation]) -> Translation:
    """Make the variant match only the launches that ask for this `rewrite`."""
    mark = RecordedRead(0, ReadSource.KEYWORD, REWRITE, Expect.SAME, rewrite)
    return dataclasses.replace(translation, reads=[*translation.reads, mark])


def partial_name(number: int) -> str:
    """The keyword for the ranks' values of one variable of the accumulator."""
    return sys.intern(f"{REWRITE}_partial{number}")


def run_items(translation: Translation, request: Request) -> Translation:
    """Runs this rank's items. A reduction starts from its identity, and returns its raw numbers."""
    kernel = translation.kernel
    if total := kernel.accumulator:
        setup = walk.rewrite(
            kernel.setup, lambda step: () if walk.target(step) in total.variables else (step,)
        )
        raw = dataclasses.replace(total, results=tuple(var.dtype for var in total.variables))
        kernel = dataclasses.replace(kernel, setup=setup, accumulator=raw, finish=())
        translation = Translation(kernel, translation.reads, tuple)
    return _mark(translation, run_items)


def join_partials(translation: Translation, request: Request) -> Translation:
    """One item, which joins the ranks' partial results in order."""
    kernel, total, extra = translation.kernel, translation.kernel.accumulator, ReadRecorder()
    assert total
    for name in map(partial_name, range(len(total.others))):
        extra.keyword(name, request.keywords[name])
    partials = [x for x in extra.parameters if isinstance(x, Array)]
    row = Var("row", int64)
    others = {other: Var(other.name, other.dtype) for other in total.others}
    loads = (Load(var, array, (row,)) for var, array in zip(others.values(), partials, strict=True))
    joining = walk.substitute_all(total.join, others)
    loop = For(row, const(0), Extent(partials[0], 0), ONE, (*loads, *joining))
    kernel = dataclasses.replace(kernel, parameters=(*kernel.parameters, *partials), body=(loop,))
    # The items have already advanced the random pools.
    reads = [
        dataclasses.replace(read, written=False) if read.expect is Expect.SCALAR else read
        for read in translation.reads
    ]
    return _mark(
        dataclasses.replace(translation, kernel=kernel, reads=reads + extra.recorded), join_partials
    )
