"""What a record consists of, and which memory each step reads and writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pkport._core import DeviceArray
from pkport.analysis.effects import written_arrays
from pkport.array.formulas import Map, Reduction
from pkport.graph.memory import Block
from pkport.ir.nodes import Kernel
from pkport.parallel.detached import given_parameters
from pkport.parallel.policies import Policy


@dataclass(frozen=True, eq=False)
class Number:
    """One of the numbers that each run of a plan is given, with a sample of its type."""

    place: int
    sample: Any

    @classmethod
    def of(cls, block: Block) -> Number:
        assert block.number is not None
        return cls(block.number, block.dtype(0))


@dataclass(frozen=True, eq=False)
class Launched:
    """A kernel with a value for each parameter: a traced array, a constant, a `Number` or a
    `Counter`."""

    label: str
    kernel: Kernel
    values: Sequence[Any]
    policy: Policy
    schedule: str | None
    cost: float = math.inf  # in additions, where a formula tells it


@dataclass(frozen=True, eq=False)
class Called:
    """Work for Python or a library: `function(*outputs, *inputs)`."""

    label: str
    function: Callable[..., Any]
    outputs: Sequence[Any]
    inputs: Sequence[Any]


Step = Map | Reduction | Launched | Called


def operands(step: Step) -> Sequence[Any]:
    match step:
        case Launched(values=values):
            return values
        case Called(outputs=outputs, inputs=inputs):
            return *outputs, *inputs
    return step.out, *step.inputs


def arrays(step: Step) -> list[DeviceArray]:
    return [each for each in operands(step) if isinstance(each, DeviceArray)]


def written(step: Step) -> Sequence[Any]:
    match step:
        case Launched(kernel=kernel, values=values):
            stored = written_arrays(kernel.body + kernel.finish)
            pairs = zip(given_parameters(kernel), values, strict=True)
            return [value for parameter, value in pairs if parameter in stored]
        case Called(outputs=outputs):
            return outputs
    return (step.out,)


def changed(step: Step, change: Callable[[Any], Any]) -> Step:
    """The same step on other arrays."""
    match step:
        case Launched():
            return replace(step, values=[*map(change, step.values)])
        case Called():
            return replace(
                step, outputs=[*map(change, step.outputs)], inputs=[*map(change, step.inputs)]
            )
    return replace(step, out=change(step.out), inputs=[*map(change, step.inputs)])


def joined(*labels: str) -> str:
    """The label of a kernel that several became."""
    return "+".join(dict.fromkeys(name for label in labels for name in label.split("+")))
