"""Runs one operation over every element of arrays of any rank, dtype and strides."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import _core, strided
from pkport.array.formulas import COPY, Formula, Instruction, Map, Operand
from pkport.array.kernels import launching
from pkport.array.kernels.launching import Axes, Parameter
from pkport.array.operands import dtype_of
from pkport.backends.interface import Device, device_of
from pkport.dtypes import DType
from pkport.ir.nodes import Array, Const, Kernel, Statement, Store
from pkport.runtime import recording
from pkport.runtime.transfers import copy_block, dense_like
from pkport.strided import Data
from pkport.views import pool, small, storage


def _kernel(
    formula: Formula, moves: tuple[Axes | None, ...], empty: Kernel, out: Array, *inputs: Parameter
) -> Kernel:
    """An input that moves by None is the element that is about to be replaced."""
    body: list[Statement] = []
    own, remaining = moves[0] or (), iter(inputs)
    sources = [(out, own) if each is None else (next(remaining), each) for each in moves[1:]]
    (result,) = formula.emit([launching.read(*each, empty.indexes, body) for each in sources], body)
    body.append(Store(out, tuple(empty.indexes[k] for k in own), result))
    return dataclasses.replace(empty, body=tuple(body))


def _as_line(nest: launching.Nest) -> launching.Nest:
    """One element as a loop of one pass, so that it shares the kernel of longer arrays."""
    operands = [
        x if isinstance(x, np.generic) else strided.restrided(x, (1,), (x.dtype.itemsize,))
        for x in nest.operands
    ]
    moves = tuple((0,) * each.ndim for each in operands)
    return launching.Nest((1,), (1,), operands, moves)


def launch(step: Map, *, is_new: bool = False) -> None:
    out = step.out
    is_own = [not is_new and strided.is_same(each, out) for each in step.inputs]
    inputs = [each for each, own in zip(step.inputs, is_own, strict=True) if not own]
    nest = launching.nest_of(out.shape, [strided.memory_order(out)], [out], inputs)
    nest = nest if nest.extents else _as_line(nest)
    remaining = iter(nest.moves)
    moves = tuple([None if own else next(remaining) for own in (False, *is_own)])
    launching.run(
        launching.program(step.label, _kernel, step.formula, moves), nest.extents, nest.operands
    )


def map_into(
    out: Data, name: str, *operands: Data | Const, label: str | None = None, is_new: bool = False
) -> None:
    """`out[...] = name(*operands)` by a kernel, where `name` is an elementwise function or COPY."""
    if out.size == 0:
        return
    recorder = recording.current()
    inputs: list[Data] = []
    sources: list[Operand] = []
    for each in operands:
        if isinstance(each, Const):
            sources.append(each)
            continue
        if not is_new and strided.may_overlap(each, out) and not strided.is_same(each, out):
            each = copy_of(each)  # one item must not write what another has yet to read
        sources.append(~len(inputs))
        inputs.append(each)
    formula = Formula((Instruction(name, tuple(sources), dtype_of(out)),), (0,))
    step = Map(label or name, out, formula, inputs)
    if recorder:
        recorder.add(step)
    else:
        launch(step, is_new=is_new)


def copy_of(data: Data, dtype: DType | None = None, order: Sequence[int] | None = None) -> Any:
    """A dense copy in the same place; by default with the same dtype and order of axes."""
    order = strided.memory_order(data) if order is None else order
    copied = storage.allocate(data.shape, dtype or dtype_of(data), strided.gpu_of(data), order)
    copy_into(copied, data)
    return copied


def moved(data: Data, device: Device) -> Any:
    """`data` itself if it is on `device`, or else a copy there."""
    if device_of(data) is device:
        return data
    arrived = storage.allocate(data.shape, dtype_of(data), device, strided.memory_order(data))
    copy_into(arrived, data)
    return arrived


def copy_into(target: Data, source: Data, label: str | None = None) -> None:
    """`target[...] = source`, converting and broadcasting, wherever each of them is."""
    strided.require_writeable(target)
    if source.shape != target.shape:
        while source.ndim > target.ndim and source.shape[0] == 1:
            source = strided.restrided(source, source.shape[1:], source.strides[1:])
        strided.require_broadcast(source.shape, target.shape)
    place, origin = strided.gpu_of(target), strided.gpu_of(source)
    is_fill = origin is None and source.size == 1 and source.shape != target.shape
    if recorder := recording.current():
        target = recorder.alias(target)
        source = (
            source if isinstance(source, np.ndarray) and not source.ndim else recorder.alias(source)
        )
        if place != origin and not recorder.is_number(source):
            recorder.call("a copy between devices", copy_into, [target], [source])
            return
    elif place != origin and not is_fill and target.size:
        # Only dense blocks cross over. The kernels on either side do the rest.
        source = source if strided.is_dense(source) else copy_of(source)
        is_alike = (source.shape, source.dtype) == (target.shape, target.dtype)
        if is_alike and strided.same_steps(target, source.strides):
            _core.note_write(target)
            copy_block(target, source)
            return
        copy_block(arrived := pool.call(dense_like, source, place), source)
        source = arrived
    if small.is_small(target) and isinstance(source, np.ndarray):
        _core.note_write(target)
        small.quietly(np.copyto, target, source, "unsafe")
    else:
        map_into(target, COPY, source, label=label)
