"""Fuses neighbouring kernels, where each item touches only its own part of what they share."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pkport import strided
from pkport._core import DeviceArray
from pkport.analysis.effects import arrays as arrays_in
from pkport.analysis.effects import written_arrays
from pkport.analysis.symbolic import summarise
from pkport.dtypes import int64
from pkport.graph import steps as each_step
from pkport.graph.memory import Block, made_block
from pkport.graph.steps import Launched, Step
from pkport.ir import walk
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Call,
    Check,
    Expr,
    Extent,
    Index,
    Kernel,
    Load,
    Pattern,
    Print,
    Statement,
    Storage,
    Store,
    Var,
)  # fmt: skip
from pkport.parallel import detached

_MOST_STATEMENTS, _MOST_PARAMETERS = 400, 40

# Pairs of an array's axis and the axis of the range whose own index all accesses have there.
Owned = frozenset[tuple[int, int]]


def merge(steps: Sequence[Step], visible: Collection[Block]) -> list[Step]:
    found: list[Step] = []
    for step in steps:
        while found and isinstance(last := found[-1], Launched) and isinstance(step, Launched):
            if not _may_merge(last, step):
                break
            step = _merged(last, step)
            found.pop()
        found.append(step)
    uses = Counter(made_block(data) for step in found for data in each_step.arrays(step))
    private = {block for block, count in uses.items() if block and count == 1} - {*visible}
    return [_contracted(x, private) if isinstance(x, Launched) and private else x for x in found]


def _everything(kernel: Kernel) -> Body:
    return (
        kernel.setup
        + kernel.body
        + kernel.finish
        + (kernel.accumulator.join if kernel.accumulator else ())
    )


def _arrays(step: Launched) -> dict[Array, DeviceArray]:
    pairs = zip(detached.given_parameters(step.kernel), step.values, strict=True)
    return {parameter: value for parameter, value in pairs if isinstance(parameter, Array)}


def _owned(step: Launched) -> dict[Array, Owned]:
    kernel, summary = step.kernel, summarise(step.kernel)
    # A negative index would count from the end, and could meet another item's.
    begins = step.policy._pkport_range[1::2]
    owned: dict[Array, Owned] = {}
    for access in summary.accesses:
        axes = enumerate(summary.item_axes(access))
        own = frozenset((k, axis) for k, axis in axes if axis is not None and begins[axis] >= 0)
        owned[access.array] = owned.get(access.array, own) & own
    outside_items = _everything(dataclasses.replace(kernel, body=()))
    return owned | dict.fromkeys(arrays_in(outside_items, Storage.PARAMETER), frozenset())


def _has_effect(statement: Statement) -> bool:
    """An array function's check, which has no source line, must come before what follows writes."""
    is_check = isinstance(statement, Check | Index) and statement.position is None
    return is_check or isinstance(statement, Atomic | Print)


def _is_plain(step: Launched) -> bool:
    kernel = step.kernel
    effects = (_has_effect(each) for each in walk.statements(kernel.body))
    draws = (isinstance(each, detached.Counter) for each in step.values)
    return not (kernel.team or step.schedule or any(effects) or any(draws))


def _items(step: Launched) -> Any:
    """Its space and range, and on a GPU which one and the stream."""
    queue = step.policy._pkport_queue
    return step.policy._pkport_range, queue and queue[:2]


def _may_merge(first: Launched, second: Launched) -> bool:
    a, b = first.kernel, second.kernel
    if _items(first) != _items(second):
        return False
    if a.pattern is not Pattern.FOR or b.pattern is Pattern.SCAN:
        return False
    if sum(1 for _ in walk.statements(a.body + b.body)) > _MOST_STATEMENTS:
        return False
    if len(a.parameters + b.parameters) > _MOST_PARAMETERS or not (
        _is_plain(first) and _is_plain(second)
    ):
        return False
    written = written_arrays(_everything(a) + _everything(b))
    owned, shares = _owned(first) | _owned(second), False
    for x, one in _arrays(first).items():
        for y, other in _arrays(second).items():
            if x not in owned or y not in owned or not strided.may_overlap(one, other):
                continue
            shares = True
            if x in written or y in written:
                is_own = len({axis for _, axis in owned[x] & owned[y]}) == len(a.indexes)
                if not (
                    is_own and strided.is_same(one, other) and strided.has_distinct_elements(one)
                ):
                    return False
    return shares


def _rewritten(body: Body, exprs: Mapping[Expr, Expr], arrays: Mapping[Array, Array]) -> Body:
    def expression(expr: Expr) -> Expr:
        if isinstance(expr, Call):
            return dataclasses.replace(expr, args=tuple(map(expression, expr.args)))
        if isinstance(expr, Extent) and expr.array in arrays:
            return Extent(arrays[expr.array], expr.axis)
        return exprs.get(expr, expr)

    def statement(each: Statement) -> Iterable[Statement]:
        if isinstance(each, Load | Store | Atomic) and each.array in arrays:
            each = dataclasses.replace(each, array=arrays[each.array])
        return [walk.map_operands(each, expression)]

    return walk.rewrite(body, statement)


def _with_rewritten(
    kernel: Kernel, exprs: Mapping[Expr, Expr], arrays: Mapping[Array, Array]
) -> Kernel:
    parts: dict[str, Any] = {
        name: _rewritten(getattr(kernel, name), exprs, arrays)
        for name in ("setup", "body", "finish")
    }
    if total := kernel.accumulator:
        parts["accumulator"] = dataclasses.replace(
            total, join=_rewritten(total.join, exprs, arrays)
        )
    return dataclasses.replace(kernel, **parts)


def _merged(first: Launched, second: Launched) -> Launched:
    a, b, same = first.kernel, second.kernel, dict[Array, Array]()
    values = dict(zip(a.parameters, first.values, strict=True))
    written = written_arrays(_everything(a) + _everything(b))
    for y, other in _arrays(second).items():
        for x, one in _arrays(first).items():
            # How two arguments overlap is part of the signature only if one is written.
            if one.owner is not other.owner and written.isdisjoint((x, y)):
                continue
            if strided.is_same(one, other) and (x.unit_axis, x.is_atomic) == (
                y.unit_axis,
                y.is_atomic,
            ):
                same[y] = x
                values[x] = values[x] if values[x].writeable else other
    values |= {
        x: value for x, value in zip(b.parameters, second.values, strict=True) if x not in same
    }
    exprs: dict[Expr, Expr] = dict(zip(b.indexes + b.spans, a.indexes + a.spans, strict=True))
    b = _with_rewritten(b, exprs, same)
    kernel = dataclasses.replace(
        b,
        name="fused",
        indexes=a.indexes,
        spans=a.spans,
        parameters=tuple(values),
        setup=a.setup + b.setup,
        body=a.body + b.body,
        race_checks=max(a.race_checks, b.race_checks),
    )
    label = each_step.joined(first.label, second.label)
    return Launched(label, kernel, [*values.values()], first.policy, None, first.cost + second.cost)


def _contracted(step: Launched, private: Collection[Block]) -> Launched:
    """A temporary of which each item has one element to itself becomes a variable."""
    candidates = {x: data for x, data in _arrays(step).items() if made_block(data) in private}
    if not candidates or not _is_plain(step) or step.kernel.pattern is Pattern.SCAN:
        return step
    kernel, owned = step.kernel, _owned(step)
    locals_ = {
        array: Var(array.name, array.dtype)
        for array in candidates
        if len({axis for _, axis in owned.get(array, ())}) == len(kernel.indexes)
        and len(owned[array]) == array.rank
    }
    if not locals_:
        return step
    values = {x: v for x, v in zip(kernel.parameters, step.values, strict=True) if x not in locals_}
    extents: dict[Expr, Expr] = {}
    for array in locals_:
        for axis, extent in enumerate(candidates[array].shape):
            extents[Extent(array, axis)] = var = Var(f"{array.name}_extent", int64)
            values[var] = np.int64(extent)

    def change(each: Statement) -> Iterable[Statement]:
        match each:
            case Load(target, array) if array in locals_:
                return [Assign(target, locals_[array], position=each.position)]
            case Store(array, _, value) if array in locals_:
                return [Assign(locals_[array], value, position=each.position)]
        return [each]

    kernel = dataclasses.replace(
        kernel, parameters=tuple(values), body=walk.rewrite(kernel.body, change)
    )
    return dataclasses.replace(
        step, kernel=_with_rewritten(kernel, extents, {}), values=[*values.values()]
    )
