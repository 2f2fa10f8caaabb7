"""The grammar of a Program: all the work of a fused call, a graph or an operator.

    Program = inputs, stages, outputs
    Stage   = Map | Reduction            an array expression, not yet a kernel
            | KernelLaunch | LibraryCall
            | ForLoop | WhileLoop | Branch

An operand of a stage is a Buffer, a window of one, a Size or a constant. In an eager array call,
which is a program of one stage, it is a real array. A copy is a Map within a device, and a
LibraryCall between two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pkport.ir.buffers import Buffer, buffer_of
from pkport.ir.formulas import Formula
from pkport.ir.nodes import Kernel
from pkport.ir.reduction_operators import ReductionOperator
from pkport.ir.sizes import Size


@dataclass(frozen=True, eq=False)
class Map:
    """`out[...] = formula(*inputs)`. An input that overlaps `out` is the very same elements.

    Fusion may give a pointwise one `more_outs` of the same shape, for its formula's other results.
    """

    label: str
    out: Any
    formula: Formula
    inputs: Sequence[Any]
    more_outs: Sequence[Any] = ()

    @property
    def extents(self) -> tuple[Size, ...]:
        return self.out.shape  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Reduction:
    """Combines `formula(*inputs)` along some `axes` of a box.

    With a pointwise formula those axes have an extent of 1 in `out`, and the loops follow the
    strides of `model`, whose elements are not read. Otherwise they come last, and `out` lacks them.
    An `epilogue` reads each element of `out` as it is finished, so `out` is never stored.
    """

    label: str
    out: Any
    formula: Formula
    inputs: Sequence[Any]
    operator: ReductionOperator
    extents: tuple[Size, ...]
    axes: tuple[int, ...]
    model: Any = None
    divisor: float = 1.0
    epilogue: Map | None = None


class LaunchRange(NamedTuple):
    """The items of a launch: a box of indexes, or with a `team_size`, a team for each point."""

    space: Hashable  # an execution space, or on a GPU an instance of one
    begin: tuple[int, ...]
    end: tuple[Size, ...]
    team_size: int = 0


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    """A kernel, with an input for each parameter that its policy does not supply."""

    label: str
    kernel: Kernel
    inputs: Sequence[Any]
    range: LaunchRange
    policy: Any = None  # the user's, if it was a workunit's launch
    schedule: str | None = None  # as JSON
    cost: float = math.inf  # in additions, where a formula tells it


class LaunchCounter(NamedTuple):
    """An input that is an attribute to which each launch adds one, as a random pool has."""

    owner: Any
    name: str


@dataclass(frozen=True, eq=False)
class LibraryCall:
    """`function(*outputs, *inputs)`, which overwrites the outputs."""

    label: str
    function: Callable[..., Any]
    outputs: Sequence[Any]
    inputs: Sequence[Any]


@dataclass(frozen=True, eq=False)
class ForLoop:
    """`for counter in range(*inputs)`. A bound is a size, or an array of one integer."""

    counter: Buffer
    inputs: Sequence[Any]
    body: Stages


@dataclass(frozen=True, eq=False)
class WhileLoop:
    """Runs `header`, and then `body` if the one input is true, until it is false."""

    header: Stages
    inputs: Sequence[Any]
    body: Stages


@dataclass(frozen=True, eq=False)
class Branch:
    """Runs `body` if the one input is true, and otherwise `orelse`."""

    inputs: Sequence[Any]
    body: Stages
    orelse: Stages = ()


Stage = Map | Reduction | KernelLaunch | LibraryCall | ForLoop | WhileLoop | Branch
Stages = Sequence[Stage]
_BODIES = {ForLoop: ("body",), WhileLoop: ("header", "body"), Branch: ("body", "orelse")}


@dataclass(frozen=True, eq=False)
class Program:
    """Any allocated buffer that is no output is a temporary, which need never exist."""

    inputs: Sequence[Buffer]
    stages: Stages
    outputs: Sequence[Buffer]


def bodies(stage: Stage) -> list[Stages]:
    return [getattr(stage, name) for name in _BODIES.get(type(stage), ())]


def map_bodies(stage: Stage, change: Callable[[Stages], Stages]) -> Stage:
    changes: Any = {name: change(getattr(stage, name)) for name in _BODIES.get(type(stage), ())}
    return replace(stage, **changes) if changes else stage


def all_stages(stages: Iterable[Stage]) -> Iterator[Stage]:
    """Every stage at any depth, in program order."""
    for stage in stages:
        yield stage
        for body in bodies(stage):
            yield from all_stages(body)


def operands(stage: Stage) -> list[Any]:
    """All that a stage reads or writes, its bodies included."""
    match stage:
        case Reduction(epilogue=Map() as epilogue):
            stored = (operand for operand in operands(epilogue) if operand is not stage.out)
            return [*stored, *stage.inputs]
        case Map():
            return [stage.out, *stage.more_outs, *stage.inputs]
        case Reduction():
            return [stage.out, *stage.inputs]
        case LibraryCall():
            return [*stage.outputs, *stage.inputs]
    inner = (operand for body in bodies(stage) for nested in body for operand in operands(nested))
    return [*stage.inputs, *inner]


def buffers(stages: Iterable[Stage]) -> list[Buffer]:
    """The buffer of each operand that has one, with repeats."""
    used = (buffer_of(operand) for stage in stages for operand in operands(stage))
    return [buffer for buffer in used if buffer]


def map_operands(stage: Stage, change: Callable[[Any], Any]) -> Any:
    """The same stage, which is not fused yet, on other operands."""
    changes: dict[str, Any] = {"inputs": [*map(change, stage.inputs)]}
    if isinstance(stage, Map | Reduction):
        changes["out"] = change(stage.out)
    elif isinstance(stage, LibraryCall):
        changes["outputs"] = [*map(change, stage.outputs)]
    return map_bodies(
        replace(stage, **changes), lambda body: [map_operands(inner, change) for inner in body]
    )


def join_labels(*labels: str) -> str:
    """The label of a kernel that several stages became."""
    return "+".join(dict.fromkeys(name for label in labels for name in label.split("+")))
