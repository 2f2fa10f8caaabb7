"""Records array calls and launches as steps.

Array calls become formulas, which `inlining.py` composes by arithmetic on strides. All else becomes
IR, where `merging.py` compares indexes.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pkport import _core, classifier, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.kernels import mapping
from pkport.dtypes import DType
from pkport.errors import DeviceError, TracingError
from pkport.graph.memory import Block, block_of
from pkport.graph.steps import Called, Launched, Number, Step, changed
from pkport.ir import build
from pkport.ir.nodes import Array, Kernel, Store
from pkport.parallel.detached import Counter, followed, given_parameters
from pkport.parallel.policies import Policy, RangePolicy
from pkport.parallel.request import Request
from pkport.runtime import recording
from pkport.runtime.instances import LEGACY_STREAM
from pkport.runtime.spaces import ExecutionSpace
from pkport.strided import Data
from pkport.translator.binding.reads import Expect
from pkport.translator.workunit import Translation
from pkport.views.view import View


class Trace:
    """A `Recorder` of pkport.runtime.recording."""

    def __init__(self, *, is_replayed: bool) -> None:
        self.is_replayed = is_replayed
        self.steps: list[Step] = []
        self.captured: list[Block] = []
        self.blocks: list[Block] = []
        self._aliases: dict[int, Block] = {}
        self._numbers = 0

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer = recording.current()
        _core.set_recorder(self)
        try:
            yield
        finally:
            _core.set_recorder(outer)

    def alias(self, data: Data) -> Any:
        if block := block_of(data):
            if block.trace is not self:
                _core.refuse_traced()
            return data
        block = self._aliases.get(id(data))
        if block is None:
            self._aliases[id(data)] = block = Block.of(self, data, captured=data)
            self.captured.append(block)
            self.blocks.append(block)
        return block.whole(writeable=strided.is_writeable(data))

    def new_number(self, dtype: DType) -> Block:
        """For the next of the numbers that each run is given."""
        block = Block.new(self, (), dtype, None, ())
        block.number = self._numbers
        self._numbers += 1
        return block

    def is_number(self, data: Data) -> bool:
        block = block_of(data)
        return not data.ndim and (block is None or block.number is not None)

    def allocate(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        gpu: int | None,
        order: Sequence[int],
        zeroed: bool,
    ) -> Any:
        self.blocks.append(block := Block.new(self, shape, dtype, gpu, order))
        data = block.whole()
        if zeroed:
            mapping.copy_into(data, np.zeros((), dtype.dtype), "zeros")
        return data

    def add(self, step: Step) -> None:
        self.steps.append(changed(step, lambda x: x if self.is_number(x) else self.alias(x)))

    def call(
        self,
        name: str,
        function: Callable[..., Any],
        outputs: Sequence[Data],
        inputs: Sequence[Data],
    ) -> None:
        if self.is_replayed:
            raise recording.not_a_kernel(name)
        self.add(Called(name, function, outputs, inputs))

    def launch(self, fields: tuple[Any, ...]) -> Any:
        """What the core calls in place of running a launch."""
        request = Request.from_core(fields)
        if request.space is ExecutionSpace.Debug:
            raise TracingError("a launch on the Debug space cannot be recorded; choose another")
        # An array function's kernel takes a number by value, and is translated for a sample of it.
        numbers = {
            name: Number.of(block)
            for name, value in request.keywords.items()
            if (block := block_of(value)) and block.number is not None and not value.ndim
        }
        samples = {name: number.sample for name, number in numbers.items()}
        request = dataclasses.replace(request, keywords=request.keywords | samples)
        translation = request.translation()
        values = _values(request, translation, numbers)
        if request.space is not ExecutionSpace.Cuda:
            for parameter, value in zip(given_parameters(translation.kernel), values, strict=True):
                if (place := strided.gpu_of(value)) is not None:
                    raise DeviceError.on_host(parameter.name, place, request.space.name)
        policy = fixed_policy(request)
        totals = self.add_launch(request.label, translation, values, policy, request.schedule)
        if not totals:
            return None
        return translation.shape_result(totals) if translation.shape_result else totals[0]

    def add_launch(
        self,
        label: str | None,
        translation: Translation,
        values: Sequence[Any],
        policy: Policy,
        schedule: str | None,
    ) -> list[View]:
        """Returns a rank-0 View for each number that the plain launch would return."""
        kernel, results = translation.kernel, []
        if translation.returns and (total := kernel.accumulator):
            is_on_gpu = policy.space is ExecutionSpace.Cuda
            gpu = policy._pkport_queue[0] if is_on_gpu and policy._pkport_queue else None
            kernel = _storing_totals(kernel)
            results = [self.allocate((), dtype, gpu, (), False) for dtype in total.results]
        step = Launched(label or kernel.name, kernel, [*values, *results], policy, schedule)
        self.steps.append(step)
        return [*map(as_result, results)]


def _values(request: Request, translation: Translation, numbers: dict[str, Number]) -> list[Any]:
    """For each of the kernel's parameters."""
    slots, values = followed(request, translation.reads), list[Any]()
    parameters = given_parameters(translation.kernel)
    for read, value in zip(translation.reads, slots[1:], strict=True):
        if read.expect is Expect.ARRAY:
            values.append(operands.as_data(value))
        elif read.expect is not Expect.SCALAR:
            continue
        elif read.written:
            values.append(Counter(slots[read.parent], read.key))
        elif not read.parent and read.key in numbers:
            values.append(numbers[read.key])
        else:
            values.append(parameters[len(values)].dtype(classifier.adapt(value)))
    return values


def _storing_totals(kernel: Kernel) -> Kernel:
    total = kernel.accumulator
    assert total
    pairs = [*zip(total.variables, total.results, strict=True)]
    arrays = tuple(Array(f"{var.name}_result", dtype, 0) for var, dtype in pairs)
    stores = (
        Store(array, (), build.cast(*pair)) for array, pair in zip(arrays, pairs, strict=True)
    )
    return dataclasses.replace(
        kernel, parameters=kernel.parameters + arrays, finish=(*kernel.finish, *stores)
    )


def fixed_policy(request: Request) -> Policy:
    """The policy as it is now, on the GPU that is current now."""
    given = request.policy
    policy = (
        copy.copy(given)
        if isinstance(given, Policy)
        else RangePolicy(request.space, 0, request.end[0])
    )
    if request.space is ExecutionSpace.Cuda and policy._pkport_queue is None:
        policy._pkport_queue = request.gpu, LEGACY_STREAM, None  # type: ignore[assignment]
    return policy
