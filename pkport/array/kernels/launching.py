"""Launches the array functions' kernels that are written in the IR, such as gathers and scans."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pkport.backends.interface import device_of
from pkport.ir.nodes import Array, Expr, Kernel, Load, Statement, Var
from pkport.ir.program import LaunchRange
from pkport.parallel.dispatch import parallel_for
from pkport.parallel.request import IRWorkunit
from pkport.parallel.stage_launches import keywords_for, policy_for, space_on
from pkport.runtime.spaces import ExecutionSpace
from pkport.transforms.program.loop_nests import Axes

Parameter = Array | Var


def read(parameter: Parameter, moves: Axes, indexes: Sequence[Expr], body: list[Statement]) -> Var:
    """The value of an operand of a `LoopNest`, where its loops are at `indexes`."""
    if isinstance(parameter, Var):
        return parameter
    value = Var(f"{parameter.name}_value", parameter.dtype)
    body.append(Load(value, parameter, tuple(indexes[loop] for loop in moves)))
    return value


@functools.cache
def workunit(name: str, build: Callable[..., Kernel], *settings: Any) -> IRWorkunit:
    """`build` gets the settings, a kernel with no body, and a parameter for each operand."""
    return IRWorkunit(name, functools.partial(build, *settings))


def run(
    work: IRWorkunit,
    extents: Sequence[int],
    operands: Sequence[Any],
    dispatch: Callable[..., Any] = parallel_for,
    space: ExecutionSpace | None = None,
) -> None:
    """Launch over a box with these extents, by default on the device of the first operand."""
    end = tuple(extents) or (1,)
    items = LaunchRange(space or space_on(device_of(operands[0])), (0,) * len(end), end)
    keywords = zip(keywords_for(len(operands)), operands, strict=True)
    dispatch(policy_for(items), work, **dict(keywords))
