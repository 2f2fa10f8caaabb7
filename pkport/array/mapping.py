"""Runs one operation over every element of arrays of any rank, dtype and strides."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pkport.dtypes import int64
from pkport.ir import build
from pkport.ir.messages import fault
from pkport.ir.nodes import Array, Check, Expr, Kernel, Load, Pattern, Statement, Store, Var
from pkport.ir.primitives import PRIMITIVES
from pkport.parallel.dispatch import parallel_for
from pkport.parallel.policies import MDRangePolicy
from pkport.parallel.request import Program
from pkport.runtime.spaces import ExecutionSpace, get_default_space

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


def _fewest_axes(arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """The same elements, in the first array's memory order, with axes merged where all allow it."""
    first = arrays[0]
    shape: list[int] = []
    strides: list[list[int]] = []
    for axis in sorted(range(first.ndim), key=lambda axis: -abs(first.strides[axis])):
        extent, steps = first.shape[axis], [array.strides[axis] for array in arrays]
        if extent == 1:
            continue
        if shape and strides[-1] == [step * extent for step in steps]:
            extent *= shape.pop()
            strides.pop()
        shape.append(extent)
        strides.append(steps)
    if not shape:
        return [array.reshape(1) for array in arrays]
    return [
        as_strided(array, shape, own)
        for array, own in zip(arrays, zip(*strides, strict=True), strict=True)
    ]


def map_into(out: NDArray[Any], name: str, *operands: Any, label: str | None = None) -> None:
    """`out[...] = name(*operands)`, where `name` is a primitive or COPY."""
    if not out.flags.writeable:
        raise ValueError("the View is read-only")
    if out.size == 0:
        return
    arguments = {"out": out}
    for number, operand in enumerate(operands, 1):
        if operand.size == 1:
            operand = operand.reshape(())[()]
        else:
            spread = np.broadcast_to(operand, out.shape)
            is_same = spread.strides == out.strides and spread.ctypes.data == out.ctypes.data
            # One item must not write what another has yet to read.
            if not is_same and np.may_share_memory(operand, out):
                spread = np.broadcast_to(operand.copy(), out.shape)
            operand = spread
        arguments[f"x{number}"] = operand
    names = [key for key, value in arguments.items() if isinstance(value, np.ndarray)]
    arguments.update(zip(names, _fewest_axes([arguments[key] for key in names]), strict=True))
    shape, space = arguments["out"].shape, get_default_space()
    # There is no user's code here to debug.
    space = ExecutionSpace.OpenMP if space is ExecutionSpace.Debug else space
    parallel_for(
        label, MDRangePolicy([0] * len(shape), shape, space=space), _program(name), **arguments
    )
