"""Applies one operation to every element of arrays of any rank, dtype and strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import _core, strided
from pkport.array.operands import dtype_of
from pkport.backends.interface import Device, device_of
from pkport.dtypes import DType
from pkport.ir import formulas
from pkport.ir.buffers import is_number
from pkport.ir.nodes import Const
from pkport.ir.program import Map
from pkport.parallel.stage_launches import launch_now, target_of
from pkport.runtime import recording
from pkport.runtime.transfers import copy_block
from pkport.strided import Data
from pkport.transforms.program.lower_maps import lower_map
from pkport.views import pool, small, storage


def map_into(
    out: Data, name: str, *operands: Data | Const, label: str | None = None, is_new: bool = False
) -> None:
    """`out[...] = name(*operands)` by a kernel. With `is_new`, nothing can overlap `out`."""
    if out.size == 0:
        return
    inputs: list[Data] = []
    types: list[DType | Const] = []
    for operand in operands:
        if isinstance(operand, Const):
            types.append(operand)
            continue
        if not is_new and strided.may_overlap(operand, out) and not strided.is_same(operand, out):
            operand = copy_of(operand)  # one item must not write what another has yet to read
        types.append(dtype_of(operand))
        inputs.append(operand)
    formula = formulas.elementwise(name, dtype_of(out), *types)
    run_map(Map(label or name, out, formula, inputs), is_new=is_new)


def run_map(stage: Map, *, is_new: bool) -> None:
    """Launch it, or else record it."""
    if stage.out.size == 0:
        return
    if recorder := recording.current():
        recorder.add(stage)
    else:
        launch_now(lower_map(stage, target_of(device_of(stage.out)), may_alias=not is_new))


def copy_of(data: Data, dtype: DType | None = None, order: Sequence[int] | None = None) -> Any:
    """A dense copy in the same place; by default with the same dtype and order of axes."""
    order = strided.memory_order(data) if order is None else order
    copied = storage.allocate(data.shape, dtype or dtype_of(data), device_of(data), order)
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
    place, origin = device_of(target), device_of(source)
    is_fill = origin.is_host and source.size == 1 and source.shape != target.shape
    if recorder := recording.current():
        target = recorder.alias(target)
        source = (
            source if isinstance(source, np.ndarray) and not source.ndim else recorder.alias(source)
        )
        if place is not origin and not is_number(source):
            recorder.call("a copy between devices", copy_into, [target], [source])
            return
    elif place is not origin and not is_fill and target.size:
        # Only dense blocks cross over. The kernels on either side do the rest.
        source = source if strided.is_dense(source) else copy_of(source)
        is_alike = (source.shape, source.dtype) == (target.shape, target.dtype)
        if is_alike and strided.same_steps(target, source.strides):
            _core.note_write(target)
            copy_block(target, source)
            return
        copy_block(arrived := pool.call(place.allocate_like, source), source)
        source = arrived
    if (
        isinstance(source, np.ndarray)
        and type(target) is np.ndarray
        and is_small_copy(target, source)
    ):
        _core.note_write(target)
        copy_in_numpy(target, source)
    else:
        _copy_by_kernel(target, source, label)


def is_small_copy(target: Data, source: Data) -> bool:
    """Whether NumPy is to make it. A transposing kernel's tiles suit only larger arrays."""
    if small.is_few(target.size, small.COSTLY):
        return True
    if not small.is_few(target.size) or source.shape != target.shape or 0 in source.strides:
        return False
    return strided.memory_order(source)[-1] != strided.memory_order(target)[-1]


def copy_in_numpy(target: Any, source: Any) -> None:
    small.quietly(np.copyto, target, source, "unsafe")


@recording.planned
def _copy_by_kernel(target: Data, source: Data, label: str | None) -> None:
    map_into(target, formulas.COPY, source, label=label)
