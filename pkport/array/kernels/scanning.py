"""Kernels that carry a running total: cumulative reductions, and compaction by a mask."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from pkport import strided
from pkport.array.kernels import launching
from pkport.array.kernels.launching import Parameter
from pkport.backends.interface import device_of
from pkport.dtypes import bool_, int64
from pkport.ir import build
from pkport.ir.build import ONE, cast, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Body,
    Expr,
    Extent,
    For,
    If,
    Kernel,
    Statement,
    Store,
    Var,
)
from pkport.ir.reduction_operators import ReductionOperator
from pkport.parallel.dispatch import parallel_scan
from pkport.strided import Data
from pkport.transforms.program.loop_nests import Axes, coalesce

# A line gets a launch of its own if it is this long, and the lines are too few to fill the device.
_LONG_LINE, _FEW_ON_CPU, _FEW_ON_GPU = 2**15, 8, 1024
_COUNT = ReductionOperator("count", "add", int64, int64)


def _scan_in_parallel(
    operator: ReductionOperator, moves: Axes, empty: Kernel, out: Array, x: Parameter
) -> Kernel:
    total = operator.accumulator()
    # Starting from 0.0 would turn a first element of -0.0 into 0.0.
    if operator.op == "add" and operator.dtype.kind in "fc":
        zero = complex(-0.0, -0.0) if operator.dtype.kind == "c" else -0.0
        total = dataclasses.replace(total, identity=(const(zero, operator.dtype),))
    body: list[Statement] = []
    value = operator.value([launching.read(x, moves, empty.indexes, body)])
    body += operator.step(total.variables, value, ONE)
    body.append(Store(out, empty.indexes, cast(total.variables[0], out.dtype)))
    return dataclasses.replace(empty, body=tuple(body), accumulator=total)


def _scan_per_item(
    operator: ReductionOperator, moves: Axes, empty: Kernel, out: Array, x: Parameter
) -> Kernel:
    total, k = operator.accumulator(), Var("k", int64)
    variables = total.variables

    def step(at: Expr, update: Callable[[Expr], Body]) -> Body:
        body: list[Statement] = []
        indexes = (*empty.indexes[: out.rank - 1], at)
        value = operator.value([launching.read(x, moves, indexes, body)])
        result = Var("result", out.dtype)
        finish: Body = (Assign(result, operator.result(variables, ONE, out.dtype)),)
        if operator.is_scaled:  # few products need their exponent
            is_scaled = build.compare("not_equal", variables[1], const(0))
            finish = Assign(result, cast(variables[0], out.dtype)), If(is_scaled, finish)
        return *body, *update(value), *finish, Store(out, indexes, result)

    first = step(
        const(0), lambda value: tuple(map(Assign, variables, (value, *total.identity[1:])))
    )
    later = step(k, lambda value: operator.step(variables, value, k))
    loop = For(k, ONE, Extent(out, out.rank - 1), ONE, later)
    return dataclasses.replace(empty, body=(*first, loop))


def accumulate(operator: ReductionOperator, out: Data, data: Data, axis: int) -> None:
    """Store the running totals along `axis`, which has more than one element, in `out`."""
    others = [k for k in strided.memory_order(out) if k != axis]
    nest = coalesce(out.shape, [others, [axis]], [out, data])
    lines, length = nest.extents[:-1], nest.extents[-1]
    few = _FEW_ON_CPU if device_of(out).is_host else _FEW_ON_GPU
    if operator.is_scaled or (lines and (math.prod(lines) >= few or length < _LONG_LINE)):
        work = launching.workunit(operator.name, _scan_per_item, operator, nest.moves[1])
        launching.run(work, lines, nest.operands)
        return
    loops = (0,) * (len(lines) in nest.moves[1])
    work = launching.workunit(operator.name, _scan_in_parallel, operator, loops)
    for place in itertools.product(*map(range, lines)):
        line = [
            strided.indexed(operand, (*(place[loop] for loop in moves if loop < len(place)), ...))
            for operand, moves in zip(nest.operands, nest.moves, strict=True)
        ]
        launching.run(work, [length], line, parallel_scan)


def _compact(moves: tuple[Axes, ...], empty: Kernel, *parameters: Any) -> Kernel:
    """A kernel that stores a second input's elements where a mask is set, or else their indexes."""
    outputs, (mask, *sources) = parameters[: -len(moves)], parameters[-len(moves) :]
    total = _COUNT.accumulator()
    (count,), is_marked = total.variables, Var("is_marked", bool_)
    body: list[Statement] = []
    picks: list[Statement] = []
    flag = launching.read(mask, moves[0], empty.indexes, body)
    values = [launching.read(source, moves[1], empty.indexes, picks) for source in sources]
    picks += (
        Store(out, (count,), x) for out, x in zip(outputs, values or empty.indexes, strict=True)
    )
    # Another thread may have changed the mask since it was counted.
    has_room = build.compare("less", count, Extent(outputs[0], 0))
    body += Assign(is_marked, cast(flag, bool_)), If(build.both(is_marked, has_room), tuple(picks))
    body += _COUNT.step([count], cast(is_marked, int64), ONE)
    return dataclasses.replace(empty, body=tuple(body), accumulator=total)


def pick_elements(out: Data, mask: Data, data: Data) -> None:
    """`out[:] = data[mask]`, for a mask of the same shape."""
    nest = coalesce(data.shape, [range(data.ndim)], [mask, data])
    work = launching.workunit("mask", _compact, nest.moves)
    launching.run(work, nest.extents, [out, *nest.operands], parallel_scan)


def pick_indexes(outputs: Sequence[Data], mask: Data) -> None:
    """Store the indexes of the elements that are not zero, with an output for each axis."""
    work = launching.workunit("nonzero", _compact, (tuple(range(mask.ndim)),))
    launching.run(work, mask.shape, [*outputs, mask], parallel_scan)
