"""What the array functions' kernels share: the fewest loops over some arrays, and their launch.

Axes are merged where all operands allow it, and each operand gets just those along which it moves.
So one builder serves every rank, and a broadcast is a load outside the inner loop.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pkport import strided
from pkport.ir.nodes import Array, Expr, Kernel, Load, Statement, Var
from pkport.parallel.dispatch import parallel_for
from pkport.parallel.policies import MDRangePolicy, Policy
from pkport.parallel.request import IRWorkunit
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.spaces import ExecutionSpace, get_default_space
from pkport.strided import Data

Axes = tuple[int, ...]
Parameter = Array | Var


class Nest(NamedTuple):
    extents: tuple[int, ...]  # of the loops, outermost first
    sizes: tuple[int, ...]  # how many of them each group of axes became
    operands: list[Any]  # each has only the axes along which it moves, or is a number
    moves: tuple[Axes, ...]  # the loop of each of those axes


@functools.lru_cache(1024)
def _loops(
    shape: Axes, groups: tuple[Axes, ...], layouts: tuple[tuple[Axes, Axes], ...]
) -> tuple[Axes, Axes, tuple[Axes, ...], list[tuple[Axes, Axes]]]:
    """The fields of a `Nest`, with a shape and strides for each operand, as `layouts` has."""
    rows = [
        (0,) * (len(shape) - len(own))
        + tuple(step * (n > 1) for step, n in zip(strides, own, strict=True))
        for own, strides in layouts
    ]
    columns = [*zip(*rows, strict=True)]
    extents: list[int] = []
    steps: list[Axes] = []
    sizes = []
    for group in groups:
        start = len(extents)
        for extent, own in ((shape[axis], columns[axis]) for axis in group if shape[axis] != 1):
            if len(extents) > start and steps[-1] == tuple(step * extent for step in own):
                extents[-1], steps[-1] = extents[-1] * extent, own
            else:
                extents.append(extent)
                steps.append(own)
        sizes.append(len(extents) - start)
    moves = [tuple(n for n, own in enumerate(steps) if own[k]) for k in range(len(layouts))]
    merged = [
        (tuple(extents[n] for n in loops), tuple(steps[n][k] for n in loops))
        for k, loops in enumerate(moves)
    ]
    return tuple(extents), tuple(sizes), tuple(moves), merged


def nest_of(
    shape: tuple[int, ...],
    groups: Iterable[Iterable[int]],
    arrays: Sequence[Data],
    inputs: Sequence[Data] = (),
) -> Nest:
    """Loops over the axes of each group in turn, merged where every operand allows it.

    The operands broadcast to `shape`. One of `inputs` that is a single host element is its number.
    """
    operands = [*arrays, *inputs]
    layouts = tuple([(each.shape, each.strides) for each in operands])
    extents, sizes, moves, merged = _loops(shape, tuple(map(tuple, groups)), layouts)
    for k, each in enumerate(operands):
        if merged[k] != layouts[k]:
            operands[k] = each = strided.restrided(each, *merged[k])
        if k >= len(arrays) and not moves[k] and isinstance(each, np.ndarray):
            operands[k] = each[()]
    return Nest(extents, sizes, operands, moves)


def read(parameter: Parameter, moves: Axes, indexes: Sequence[Expr], body: list[Statement]) -> Var:
    """An operand's value, where the loops are at `indexes`."""
    if isinstance(parameter, Var):
        return parameter
    value = Var(f"{parameter.name}_value", parameter.dtype)
    body.append(Load(value, parameter, tuple(indexes[loop] for loop in moves)))
    return value


@functools.cache
def program(name: str, build: Callable[..., Kernel], *settings: Any) -> IRWorkunit:
    """`build` gets the settings, a kernel with no body, and a parameter for each operand."""
    return IRWorkunit(name, functools.partial(build, *settings))


@functools.cache
def _instance(gpu: int) -> ExecutionSpaceInstance:
    return ExecutionSpaceInstance(ExecutionSpace.Cuda, device=gpu)


def space_of(data: Data) -> ExecutionSpace | ExecutionSpaceInstance:
    """Array functions run where their result is, and never on Debug: no user's code is in them."""
    if (gpu := strided.gpu_of(data)) is not None:
        return _instance(gpu)
    space = get_default_space()
    return space if space is ExecutionSpace.Serial else ExecutionSpace.OpenMP


@functools.cache
def _names(count: int) -> tuple[str, ...]:
    return tuple(sys.intern(f"x{k}" if k else "out") for k in range(count))


@functools.lru_cache(1024)
def _box(extents: Axes, space: ExecutionSpace | ExecutionSpaceInstance) -> Policy:
    return MDRangePolicy([0] * (len(extents) or 1), extents or [1], space=space)


def run(
    work: IRWorkunit,
    items: Sequence[int] | Policy,
    operands: Sequence[Any],
    dispatch: Callable[..., Any] = parallel_for,
) -> None:
    """`items` are the extents of the range. It runs where the first operand is."""
    if not isinstance(items, Policy):
        items = _box(tuple(items), space_of(operands[0]))
    dispatch(items, work, **dict(zip(_names(len(operands)), operands, strict=True)))
