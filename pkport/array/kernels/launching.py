"""Launches the array functions' kernels that are written in the IR, such as gathers and scans."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pkport import _core
from pkport.backends.interface import HOST, Device, device_of
from pkport.ir.nodes import Array, Expr, Kernel, Load, Statement, Var
from pkport.ir.schedule import Schedule
from pkport.parallel.dispatch import parallel_for
from pkport.parallel.policies import MDRangePolicy, Policy
from pkport.parallel.request import IRWorkunit
from pkport.parallel.stage_launches import keywords_for, space_on
from pkport.runtime.spaces import ExecutionSpace
from pkport.transforms.program.loop_nests import Axes

Parameter = Array | Var
# Keywords for a host launch whose items each walk a block, which SIMD lanes would only slow down.
SCALAR: dict[str, Any] = {"_pkport_schedule": sys.intern(Schedule(width=1).to_json())}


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


def thread_count() -> int:
    """How many of the host's threads an array function may use now."""
    return 1 if space_on(HOST) is ExecutionSpace.Serial else _core.get_threads()


def over(device: Device, *extents: int) -> Policy:
    """The policy for a box with these extents on `device`."""
    return _box(space_on(device), extents)


@functools.lru_cache(1024)
def _box(space: Any, extents: tuple[int, ...]) -> Policy:
    return MDRangePolicy((0,) * len(extents), extents, space=space)


def run(
    work: IRWorkunit,
    extents: Sequence[int],
    operands: Sequence[Any],
    dispatch: Callable[..., Any] = parallel_for,
    space: ExecutionSpace | None = None,
) -> None:
    """Launch over a box with these extents, by default on the device of the first operand."""
    policy = _box(space or space_on(device_of(operands[0])), tuple(extents) or (1,))
    keywords = zip(keywords_for(len(operands)), operands, strict=True)
    dispatch(policy, work, **dict(keywords))
