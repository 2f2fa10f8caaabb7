"""The kernels of a distributed launch, each made from the workunit's one translation.

A reduction has two. So every reducer, initial value and result View means just what it does in one
process, with the same types.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable

from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, const
from pkport.ir.nodes import Array, Extent, For, Load, Var
from pkport.parallel.request import STAGE, Request
from pkport.translator.binding.reads import Expect, ReadRecorder, ReadSource, RecordedRead
from pkport.translator.workunit import Translation


def _marked(found: Translation, stage: Callable[..., Translation]) -> Translation:
    return dataclasses.replace(
        found, reads=[*found.reads, RecordedRead(0, ReadSource.KEYWORD, STAGE, Expect.SAME, stage)]
    )


def partial_name(number: int) -> str:
    """The keyword for the ranks' values of one variable of the accumulator."""
    return sys.intern(f"{STAGE}_partial{number}")


def items(found: Translation, request: Request) -> Translation:
    """Runs this rank's items. A reduction starts from its identity, and returns its raw numbers."""
    kernel = found.kernel
    if total := kernel.accumulator:
        kernel = dataclasses.replace(
            kernel,
            setup=walk.rewrite(
                kernel.setup,
                lambda each: () if walk.target(each) in total.variables else (each,),
            ),
            accumulator=dataclasses.replace(
                total, results=tuple(var.dtype for var in total.variables)
            ),
            finish=(),
        )
        found = Translation(kernel, found.reads, tuple, origin=found.origin)
    return _marked(found, items)


def join(found: Translation, request: Request) -> Translation:
    """One item, which joins the ranks' partial results in order."""
    kernel, total, extra = found.kernel, found.kernel.accumulator, ReadRecorder()
    assert total
    for name in map(partial_name, range(len(total.others))):
        extra.keyword(name, request.keywords[name])
    partials = [each for each in extra.parameters if isinstance(each, Array)]
    row = Var("row", int64)
    others = {other: Var(other.name, other.dtype) for other in total.others}
    loads = (Load(var, each, (row,)) for var, each in zip(others.values(), partials, strict=True))
    joining = walk.rewrite(
        total.join, lambda each: [walk.map_operands(each, lambda x: walk.substitute(x, others))]
    )
    loop = For(row, const(0), Extent(partials[0], 0), ONE, (*loads, *joining))
    kernel = dataclasses.replace(kernel, parameters=(*kernel.parameters, *partials), body=(loop,))
    # The items have moved the random pools on already.
    reads = [
        dataclasses.replace(each, written=False) if each.expect is Expect.SCALAR else each
        for each in found.reads
    ]
    return _marked(dataclasses.replace(found, kernel=kernel, reads=reads + extra.recorded), join)
