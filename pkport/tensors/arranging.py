"""Operations that put elements in other places: reshaping, joining and indexing."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.array import operands
from pkport.array.api import creation, indexing, joining, manipulation
from pkport.array.api.searching import where
from pkport.array.kernels import launching
from pkport.array.kernels.launching import Axes
from pkport.ir.build import cast
from pkport.ir.messages import Slot, fault
from pkport.ir.nodes import Array, Atomic, Extent, Index, Kernel, Statement, Var
from pkport.ir.primitives import PRIMITIVES
from pkport.parallel.policies import MDRangePolicy
from pkport.runtime.devices import Device
from pkport.runtime.spaces import ExecutionSpace
from pkport.tensors.nodes import CACHED, Op, Shape, Spec, place_of, rule, spec_of
from pkport.views.view import View

ARRAY = "array"  # in a key, the place of the next array of indexes


@functools.lru_cache(CACHED)
def reshape(shape: Shape, x: Spec) -> Op:
    shape = manipulation.reshape(x.model(), shape).shape
    return Op(
        lambda a: manipulation.reshape(a, shape),
        spec_of(shape, x.dtype, x.gpu),
        (rule(x, lambda g: manipulation.reshape(g, x.shape)),),
        is_view=True,
    )


@functools.lru_cache(CACHED)
def permute(axes: Axes, x: Spec) -> Op:
    shape = manipulation.permute_dims(x.model(), axes).shape
    back = sorted(range(len(axes)), key=lambda k: axes[k] % len(axes))
    return Op(
        lambda a: manipulation.permute_dims(a, axes),
        spec_of(shape, x.dtype, x.gpu),
        (rule(x, lambda g: manipulation.permute_dims(g, back)),),
        is_view=True,
    )


@functools.lru_cache(CACHED)
def broadcast(shape: Shape, x: Spec) -> Op:
    manipulation.broadcast_to(x.model(), shape)
    return Op(
        lambda a: manipulation.broadcast_to(a, shape),
        spec_of(shape, x.dtype, x.gpu),
        (rule(x, lambda g: g),),
        is_view=True,
    )


@functools.lru_cache(CACHED, typed=True)
def concat(axis: int, *parts: Spec) -> Op:
    first = parts[0].shape
    place = operands.one_axis("concat", axis, first)
    before, after = first[:place], first[place + 1 :]
    for shape in (each.shape for each in parts):
        if (len(shape), shape[:place], shape[place + 1 :]) != (len(first), before, after):
            raise ValueError(f"concat: shapes {first} and {shape} differ beyond axis {axis}")
    ends = [0, *itertools.accumulate(each.shape[place] for each in parts)]
    dtype = dtypes.as_dtype(np.result_type(*{each.dtype.dtype for each in parts}))

    def piece(start: int, stop: int) -> Callable[[Any], Any]:
        return lambda g: g[(*[slice(None)] * place, slice(start, stop))]

    return Op(
        lambda *arrays: joining.concat(arrays, axis=place),
        spec_of((*before, ends[-1], *after), dtype, place_of("concat", parts)),
        tuple(rule(each, piece(*ends[k : k + 2])) for k, each in enumerate(parts)),
    )


def _zeros(x: Spec) -> View:
    return creation.zeros(x.shape, dtype=x.dtype, device=Device(x.gpu))


def _filled_in(key: tuple[Any, ...], arrays: Sequence[Any]) -> tuple[Any, ...]:
    """A key holds each slice as a tuple, which can be hashed."""
    rest = iter(arrays)
    return tuple(next(rest) if x is ARRAY else slice(*x) if type(x) is tuple else x for x in key)


@functools.lru_cache(CACHED)
def part(key: tuple[Any, ...], x: Spec) -> Op:
    """Indexing by integers and slices."""
    plain = _filled_in(key if ... in key else (*key, ...), ())

    def placed(g: Any) -> View:
        found = _zeros(x)
        found[plain] = g
        return found

    shape = x.model()[plain].shape
    return Op(lambda a: a[plain], spec_of(shape, x.dtype, x.gpu), (rule(x, placed),), is_view=True)


def _adding(moves: tuple[Axes, ...], empty: Kernel, totals: Array, *inputs: Any) -> Kernel:
    body: list[Statement] = []
    term, *positions = (
        launching.read(each, own, empty.indexes, body)
        for each, own in zip(inputs, moves, strict=True)
    )
    place = tuple(Var(f"index{k}", dtypes.int64) for k in range(totals.rank))
    for k, (index, position) in enumerate(zip(place, positions, strict=True)):
        message = fault(IndexError, "index ", Slot(), " is out of bounds for size ", Slot())
        body.append(Index(index, position, Extent(totals, k), message))
    body.append(Atomic(None, totals, place, PRIMITIVES["add"], (cast(term, totals.dtype),)))
    return dataclasses.replace(empty, body=tuple(body))


def _added_back(x: Spec, g: View, pick: Callable[[View], View]) -> View:
    """The gradient of `pick`, which gathers elements of `x`, some of them perhaps repeatedly."""
    totals = _zeros(x)
    if not g.size:
        return totals
    positions = []
    for axis, extent in enumerate(x.shape):
        line = creation.arange(extent, device=Device(x.gpu))
        line = line[(..., *[None] * (len(x.shape) - 1 - axis))]
        positions.append(pick(manipulation.broadcast_to(line, x.shape))._array)
    nest = launching.nest_of(g.shape, [range(g.ndim)], [g._array, *positions])
    items: Any = nest.extents
    if x.gpu is None:  # one thread adds in order, so that every run gives the same bits
        items = MDRangePolicy([0] * (len(items) or 1), items or [1], space=ExecutionSpace.Serial)
    work = launching.program("add_at", _adding, nest.moves)
    launching.run(work, items, [totals._array, *nest.operands])
    return totals


@functools.lru_cache(CACHED)
def gather(key: tuple[Any, ...], x: Spec, *indexes: Spec) -> Op:
    """Indexing by arrays of integers."""
    models = [each.model()._array for each in indexes]
    shape = indexing.selection_of(x.model()._array, _filled_in(key, models)).shape

    def added_back(g: View, *arrays: View) -> View:
        return _added_back(x, g, lambda a: a[_filled_in(key, arrays)])

    return Op(
        lambda a, *arrays: a[_filled_in(key, arrays)],
        spec_of(shape, x.dtype, place_of("indexing", (x, *indexes))),
        (rule(x, added_back, *range(1, len(indexes) + 1)), *[None] * len(indexes)),
        may_fault=True,
    )


@functools.lru_cache(CACHED, typed=True)
def take_along_axis(axis: int, x: Spec, chosen: Spec) -> Op:
    if chosen.dtype.kind not in "iu":
        raise TypeError(f"take_along_axis: the indices are integers, not {chosen.dtype}")
    along = operands.one_axis("take_along_axis", axis, x.shape)
    pairs = [*zip(x.shape, chosen.shape, strict=False)]
    if len(chosen.shape) != len(x.shape) or any(
        n != m and 1 not in (n, m) and k != along for k, (n, m) in enumerate(pairs)
    ):
        raise ValueError(
            f"take_along_axis: indices of shape {chosen.shape} do not fit shape {x.shape}"
        )
    shape = tuple(m if k == along or n == 1 else n for k, (n, m) in enumerate(pairs))

    def take(a: View, indices: View) -> View:
        return indexing.take_along_axis(a, indices, axis=along)

    def added_back(g: View, indices: View) -> Any:
        if shape[along] != 1:
            return _added_back(x, g, lambda a: take(a, indices))
        # With one index a line nothing repeats, and a comparison fuses where a scatter would not.
        extent = x.shape[along]
        line = creation.arange(extent, device=Device(x.gpu))
        line = line[(..., *[None] * (len(shape) - 1 - along))]
        return where((indices == line) | (indices == line - extent), g, 0)

    return Op(
        take,
        spec_of(shape, x.dtype, place_of("take_along_axis", (x, chosen))),
        (rule(x, added_back, 1), None),
        may_fault=True,
    )
