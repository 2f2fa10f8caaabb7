"""What Tensors are made of: values that never change, and the operations between them.

An update gives a Tensor a new node, so nothing pending or saved for a gradient can go stale.
Recording an operation and queueing the pending ones are in the core (bindings/tensors.hpp), since
in Python they took longer than a small network's kernels.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pkport import dtypes, strided
from pkport.array.api import data_types, manipulation, statistics
from pkport.errors import DeviceError
from pkport.runtime.devices import Device
from pkport.views.view import View, share

Shape = tuple[int, ...]
CACHED = 4096  # of each kind of operation
serials = itertools.count()  # Nodes and Origins are numbered in the order that they are made


@dataclass(frozen=True, eq=False, slots=True)
class Spec:
    """What is known of a value before it is computed. Equal ones are mostly the same object."""

    shape: Shape
    dtype: Any  # a DType, or `int` or `float` for a Python number
    gpu: int | None

    def model(self) -> View:
        """A host View of this shape and dtype over one element, for a function to check."""
        zero = np.zeros((), np.dtype(self.dtype))
        return share(strided.restrided(zero, self.shape, (0,) * len(self.shape)))


spec_of = functools.lru_cache(CACHED, typed=True)(Spec)


class Node:
    """A value: `op` of `inputs` while it is pending, and then a View or a number."""

    __slots__ = ("inputs", "op", "serial", "spec", "value")

    def __init__(self, spec: Spec, value: Any, op: Any = None, inputs: Sequence[Node] = ()) -> None:
        self.spec, self.value, self.op, self.inputs = spec, value, op, inputs
        self.serial = next(serials)


def known(view: View) -> Node:
    """Nobody may write to `view` afterwards."""
    data = view._array
    return Node(spec_of(data.shape, dtypes.OF_NUMPY[data.dtype], strided.gpu_of(data)), view)


class Rule(NamedTuple):
    """An operand's gradient is `op` of the result's and of what it `reads`.

    Those count the operands, and -1 is the result. With no `op`, the gradient passes unchanged.
    """

    op: Op | None
    reads: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """A function of Views, for operands of certain Specs. Plans are keyed by `run`."""

    run: Callable[..., Any]
    spec: Spec
    rules: tuple[Rule | None, ...] = ()  # None for an operand on which it depends only in steps
    is_view: bool = False  # it moves no element, so it need not wait if its operand is known
    may_fault: bool = False
    converters: tuple[Callable[[Any], Any] | None, ...] = ()  # give Python numbers their dtypes


def place_of(name: str, specs: Sequence[Spec]) -> int | None:
    gpus = {each.gpu for each in specs if each.gpu is not None}
    if len(gpus) > 1:
        places = " and ".join(str(Device(gpu)) for gpu in sorted(gpus))
        raise DeviceError(f"{name}: the operands are on {places}; move one with .to_device(...)")
    return gpus.pop() if gpus else None


def rule(operand: Spec, formula: Callable[..., Any], *reads: int, is_view: bool = False) -> Rule:
    """What `formula` gives is summed over the axes that broadcasting stretched, and converted."""

    def run(*values: Any) -> Any:
        found, shape = formula(*values), operand.shape
        if found.shape != shape:
            own = (1,) * (found.ndim - len(shape)) + shape
            axes = tuple(k for k, n in enumerate(found.shape) if n != own[k])
            found = statistics.sum(found, axes, keepdims=True) if axes else found
            found = manipulation.reshape(found, shape)
        return found if found.dtype is operand.dtype else data_types.astype(found, operand.dtype)

    return Rule(Op(run, operand, is_view=is_view), reads)
