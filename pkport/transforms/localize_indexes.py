"""Turns the global indexes of distributed Views into indexes of this rank's blocks.

The translator takes such a View for the whole array, so slices, `shape`, negative indexes and the
search for races mean what they always do. The checks added here are hoisted like any other.

    u[i]      ->      u[checked(i - origin)]
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator

from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import call, cast
from pkport.ir.messages import window_fault
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Extent,
    Index,
    Kernel,
    Load,
    Observe,
    Statement,
    Store,
    Var,
)


def localize_indexes(kernel: Kernel) -> Kernel:
    sizes = {
        Extent(array, axis): window.size
        for array in kernel.parameters
        if isinstance(array, Array)
        for axis, window in enumerate(array.windows)
    }
    if not sizes:
        return kernel
    localize, total = functools.partial(_localize, sizes), kernel.accumulator
    total = total and dataclasses.replace(total, join=walk.rewrite(total.join, localize))
    return dataclasses.replace(kernel, body=walk.rewrite(kernel.body, localize), accumulator=total)


def _localize(sizes: dict[Extent, Var], statement: Statement) -> Iterator[Statement]:
    match statement:
        case Index(target, value, Extent(array, axis)) if array.windows:
            # A periodic axis has no ends to check. The largest uint64s must not turn negative.
            if array.windows[axis].is_periodic:
                if value.dtype.kind == "u" and value.dtype.itemsize == 8:
                    value = call("remainder", value, cast(array.windows[axis].size, value.dtype))
                yield Assign(target, cast(value, int64), position=statement.position)
                return
    statement = walk.substitute_operands(statement, sizes)
    if isinstance(statement, Load | Store | Atomic | Observe) and statement.array.windows:
        local = tuple(Var("local", int64) for _ in statement.index)
        for axis, target in enumerate(local):
            yield from _local_index(statement, axis, target)
        statement = dataclasses.replace(statement, index=local)
    yield statement


def _local_index(
    access: Load | Store | Atomic | Observe, axis: int, target: Var
) -> Iterator[Statement]:
    array, index, is_written = access.array, access.index[axis], isinstance(access, Store | Atomic)
    window, extent = array.windows[axis], Extent(array, axis)
    start = call("add", window.origin, window.margin) if is_written else window.origin
    check = Index(
        target,
        value := call("subtract", index, window.origin),
        extent,
        window_fault(array.name, axis, is_written=is_written),
        wraps=False,
        # As `u[(i + 1) % n]` needs at the end of the axis.
        second_try=call("remainder", value, window.size) if window.is_periodic else None,
        shown=(index, start, call("add", start, window.count if is_written else extent)),
        position=access.position,
    )
    yield check
    if is_written:
        in_block = call("subtract", target, window.margin)
        yield dataclasses.replace(
            check, target=Var("own", int64), value=in_block, extent=window.count, second_try=None
        )
