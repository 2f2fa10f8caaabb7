"""Scalar replacement of aggregates, for a temporary that stacks a few separately made arrays.

Each *slab* along its outermost axis becomes a buffer of its own, whose Map can be inlined.

    f[0] = a; f[1] = b; y = 2 * f      ->      f0 = a; f1 = b; y[0] = 2 * f0; y[1] = 2 * f1
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from pkport import strided
from pkport.ir.buffers import Buffer, Role, buffer_of
from pkport.ir.program import Map, Stage, Stages, map_operands, operands

_MOST_SLABS = 9
SMALLEST_SLAB = 1024  # elements; a smaller one is not worth its share of the code


def split_stacks(stages: Stages, temporaries: Collection[Buffer]) -> tuple[Stages, list[Buffer]]:
    """Also returns the new temporaries."""
    slabs = (stage.out for stage in stages if _is_splittable(stage) and isinstance(stage, Map))
    stacks = {buffer_of(out) for out in slabs if buffer_of(out) in temporaries and _is_slab(out)}
    stacks -= _read_across(stage for stage in stages if not _is_splittable(stage))
    if not stacks:
        return stages, []
    split: list[Stage] = []
    for stage in stages:
        axis = _axis_to_split(stage, stacks) if isinstance(stage, Map) else None
        if not isinstance(stage, Map) or axis is None:
            split.append(stage)
            continue
        parts = [*_parts(stage, axis)]
        if buffer_of(stage.out) in temporaries and all(_is_slab(part.out) for part in parts):
            stacks.add(buffer_of(stage.out))
        split += parts
    stacks -= _read_across(split)
    buffers: dict[tuple[Buffer, int], Buffer] = {}

    def rename(operand: Any) -> Any:
        if not (stack := buffer_of(operand)) or stack not in stacks:
            return operand
        number, axis = _slab_number(operand), _outer_axis(stack)
        assert number is not None
        if (stack, number) not in buffers:
            shape = (*stack.shape[:axis], 1, *stack.shape[axis + 1 :])
            slab = Buffer.dense(Role.ALLOCATED, stack.dtype, shape, stack.device, stack.order)
            buffers[stack, number] = slab
        start = stack.address + number * stack.strides[axis]
        return buffers[stack, number].window(operand, operand.address - start)

    return [map_operands(stage, rename) for stage in split], [*buffers.values()]


def _is_splittable(stage: Stage) -> bool:
    return isinstance(stage, Map) and stage.formula.is_pointwise and not stage.formula.must_fault


def _outer_axis(buffer: Buffer) -> int:
    return next((axis for axis in buffer.order if buffer.shape[axis] > 1), 0)


def _slab_number(window: Any) -> int | None:
    """The slab of its buffer within which a window lies, if there is one."""
    buffer = buffer_of(window)
    if not buffer or buffer is window or not (window.size and buffer.shape and buffer.order):
        return None
    (low, high), size = strided.bounds(window), buffer.strides[_outer_axis(buffer)]
    first, last = (low - buffer.address) // size, (high - 1 - buffer.address) // size
    return first if first == last else None


def _is_slab(window: Any) -> bool:
    """Whether it is one whole slab of a short stack."""
    if not (buffer := buffer_of(window)) or _slab_number(window) is None:
        return False
    axis = _outer_axis(buffer)
    is_whole = window.size * window.dtype.itemsize == buffer.strides[axis]
    return bool(is_whole and buffer.shape[axis] <= _MOST_SLABS and window.size >= SMALLEST_SLAB)


def _read_across(stages: Any) -> set[Buffer | None]:
    """The buffers of which some stage uses several slabs at once."""
    windows = (operand for stage in stages for operand in operands(stage))
    return {buffer_of(window) for window in windows if _slab_number(window) is None}


def _axis_to_split(stage: Map, stacks: set[Buffer | None]) -> int | None:
    """The axis of the stage along which it goes from one slab of a stack to the next."""
    for window in operands(stage) if _is_splittable(stage) else ():
        if (stack := buffer_of(window)) and stack in stacks and _slab_number(window) is None:
            for axis, extent in enumerate(window.shape):
                parts = (strided.along(window, axis, k) for k in range(extent))
                if 1 < extent <= _MOST_SLABS and None not in map(_slab_number, parts):
                    return axis + stage.out.ndim - window.ndim  # type: ignore[no-any-return]
    return None


def _parts(stage: Map, axis: int) -> Iterator[Map]:
    def part(operand: Any, k: int) -> Any:
        own_axis = axis - stage.out.ndim + operand.ndim
        if own_axis < 0:
            return operand
        return strided.along(operand, own_axis, k if operand.shape[own_axis] > 1 else 0)

    for k in range(stage.out.shape[axis]):
        yield replace(stage, out=part(stage.out, k), inputs=[part(x, k) for x in stage.inputs])
