"""Runs one operation over every element of arrays of any rank, dtype and strides."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import strided
from pkport.dtypes import int64
from pkport.ir import build
from pkport.ir.messages import fault
from pkport.ir.nodes import Array, Check, Expr, Kernel, Load, Pattern, Statement, Store, Var
from pkport.ir.primitives import PRIMITIVES
from pkport.parallel.dispatch import parallel_for
from pkport.parallel.policies import MDRangePolicy, RangePolicy
from pkport.parallel.request import Program
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.spaces import ExecutionSpace, get_default_space
from pkport.runtime.transfers import copy_block, dense_like
from pkport.strided import Data

COPY = "copy"


def _kernel(name: str, rank: int, parameters: tuple[Array | Var, ...]) -> Kernel:
    out, *inputs = parameters
    assert isinstance(out, Array)
    index = tuple(Var(f"i{axis}", int64) for axis in range(rank))
    body: list[Statement] = []
    values: list[Expr] = []
    for each in inputs:
        values.append(value := Var(each.name, each.dtype) if isinstance(each, Array) else each)
        if isinstance(each, Array):
            body.append(Load(value, each, index))
    result = values[0]
    if name != COPY:
        op = PRIMITIVES[name]
        types, dtype = op.signature(*(value.dtype for value in values))
        args = tuple(map(build.cast, values, types))
        if name == "power" and dtype.kind == "i":
            is_whole = build.compare("greater_equal", args[1], build.const(0, dtype))
            body.append(
                Check(
                    is_whole,
                    fault(ValueError, "integers to negative integer powers are not allowed"),
                )
            )
        result = build.apply(op, args, dtype)
    body.append(Store(out, index, build.cast(result, out.dtype)))
    spans = tuple(Var(f"n{axis}", int64) for axis in range(rank))
    return Kernel(name, Pattern.FOR, index, spans, parameters, tuple(body))


@functools.cache
def _program(name: str) -> Program:
    return Program(name, functools.partial(_kernel, name))


def _fewest_axes(arrays: Sequence[Data]) -> list[Data]:
    """The same elements, in the first array's memory order, with axes merged where all allow it."""
    first = arrays[0]
    shape: list[int] = []
    strides: list[list[int]] = []
    for axis in strided.memory_order(first):
        extent, steps = first.shape[axis], [array.strides[axis] for array in arrays]
        if extent == 1:
            continue
        if shape and strides[-1] == [step * extent for step in steps]:
            extent *= shape.pop()
            strides.pop()
        shape.append(extent)
        strides.append(steps)
    if not shape:
        return [strided.restrided(array, (1,), (array.dtype.itemsize,)) for array in arrays]
    return [
        strided.restrided(array, shape, own)
        for array, own in zip(arrays, zip(*strides, strict=True), strict=True)
    ]


def space_of(data: Data) -> ExecutionSpace | ExecutionSpaceInstance:
    """Array functions run where their result is, and never on Debug: no user's code is in them."""
    if (gpu := strided.gpu_of(data)) is not None:
        return ExecutionSpaceInstance(ExecutionSpace.Cuda, device=gpu)
    space = get_default_space()
    return space if space is ExecutionSpace.Serial else ExecutionSpace.OpenMP


def _require_writeable(out: Data) -> None:
    if not strided.is_writeable(out):
        raise ValueError("the View is read-only")


def _as_lines(out: Data, operands: Sequence[Data]) -> dict[str, Any] | None:
    """The arguments in the commonest case: host arrays in C's order, of one shape, or numbers."""
    if not (isinstance(out, np.ndarray) and out.flags.c_contiguous):
        return None
    arguments: dict[str, Any] = {"out": out.ravel()}
    for name, operand in zip(("x1", "x2", "x3"), operands, strict=False):
        if not isinstance(operand, np.ndarray):
            return None
        if not operand.ndim:
            arguments[name] = operand[()]
        elif operand is out or (
            operand.shape == out.shape
            and operand.flags.c_contiguous
            and not np.may_share_memory(operand, out)
        ):
            arguments[name] = operand.ravel()
        else:
            return None
    return arguments


def map_into(out: Data, name: str, *operands: Data, label: str | None = None) -> None:
    """`out[...] = name(*operands)`, where `name` is a primitive or COPY."""
    _require_writeable(out)
    if out.size == 0:
        return
    if lines := _as_lines(out, operands):
        space = space_of(out)
        items = out.size if space is get_default_space() else RangePolicy(space, 0, out.size)
        parallel_for(label, items, _program(name), **lines)
        return
    arguments: dict[str, Any] = {"out": out}
    for number, operand in enumerate(operands, 1):
        if (
            isinstance(operand, np.ndarray)
            and operand.size == 1
            and (out.size > 1 or not operand.ndim)
        ):
            arguments[f"x{number}"] = operand.reshape(())[()]
            continue
        spread = strided.broadcast(operand, out.shape)
        is_same = spread.strides == out.strides and strided.address(spread) == strided.address(out)
        # One item must not write what another has yet to read.
        if not is_same and strided.may_overlap(operand, out):
            spread = strided.broadcast(_dense_copy(operand), out.shape)
        arguments[f"x{number}"] = spread
    names = [key for key, value in arguments.items() if isinstance(value, strided.DATA_TYPES)]
    arguments.update(zip(names, _fewest_axes([arguments[key] for key in names]), strict=True))
    shape = arguments["out"].shape
    policy = MDRangePolicy([0] * len(shape), shape, space=space_of(out))
    parallel_for(label, policy, _program(name), **arguments)


def _dense_copy(data: Data) -> Data:
    if isinstance(data, np.ndarray):
        return data.copy("K")
    copied: Data = dense_like(data, data.device)
    map_into(copied, COPY, data)
    return copied


def copy_into(target: Data, source: Data, label: str | None = None) -> None:
    """`target[...] = source`, converting and broadcasting, wherever each of them is."""
    _require_writeable(target)
    while source.ndim > target.ndim and source.shape[0] == 1:
        source = strided.restrided(source, source.shape[1:], source.strides[1:])
    strided.broadcast(source, target.shape)
    place, origin = strided.gpu_of(target), strided.gpu_of(source)
    is_fill = origin is None and source.size == 1 < target.size
    if place != origin and not is_fill and target.size:
        # Only dense blocks cross over. The kernels on either side do the rest.
        source = source if strided.is_dense(source) else _dense_copy(source)
        is_alike = (source.shape, source.dtype) == (target.shape, target.dtype)
        if is_alike and strided.same_steps(target, source.strides):
            copy_block(target, source)
            return
        copy_block(arrived := dense_like(source, place), source)
        source = arrived
    map_into(target, COPY, source, label=label)
