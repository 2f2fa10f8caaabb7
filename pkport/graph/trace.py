"""The recorder: it turns a thread's array calls and launches into the stages of a Program."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pkport import _core, classifier, dtypes, strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.kernels import mapping
from pkport.backends.interface import DEFAULT_STREAM, HOST, Device, device_of
from pkport.dtypes import DType
from pkport.errors import TracingError
from pkport.ir import build
from pkport.ir.buffers import Buffer, Role, buffer_of, is_number
from pkport.ir.nodes import Array, Kernel, Store
from pkport.ir.program import (
    KernelLaunch,
    LaunchCounter,
    LaunchRange,
    LibraryCall,
    Program,
    Stage,
    map_operands,
)
from pkport.parallel.policies import Policy, RangePolicy
from pkport.parallel.programs import Executor
from pkport.parallel.read_values import follow_reads
from pkport.parallel.request import Request
from pkport.parallel.stage_launches import device_for, space_on, target_of
from pkport.runtime import recording
from pkport.runtime.spaces import ExecutionSpace
from pkport.strided import Data
from pkport.transforms.program.pipeline import lower_program
from pkport.translator.binding.reads import Expect
from pkport.translator.workunit import Translation
from pkport.views.view import View


@dataclasses.dataclass(eq=False)
class TracedBuffer(Buffer):
    """A buffer that knows its trace, and the Views that were made of it there."""

    # Not the Trace itself: its stages reach this buffer through DeviceArrays, which the garbage
    # collector cannot traverse, so that cycle would never be freed.
    trace_token: object = None
    views: list[weakref.ref[View]] = dataclasses.field(default_factory=list)

    def enrol(self, view: View) -> None:
        self.views.append(weakref.ref(view))

    def live_views(self) -> list[View]:
        return [view for reference in self.views if (view := reference()) is not None]


class Trace:
    """A `Recorder` of pkport.runtime.recording."""

    def __init__(self, *, is_replayed: bool) -> None:
        self.is_replayed = is_replayed
        self._token = object()
        self.stages: list[Stage] = []
        self.scalars: list[Buffer] = []
        self.allocated: list[TracedBuffer] = []
        self.constants: dict[int, TracedBuffer] = {}  # by the id of their memory

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer = recording.current()
        _core.set_recorder(self)
        try:
            yield
        finally:
            _core.set_recorder(outer)

    def compile(self, arguments: Sequence[Buffer], outputs: Sequence[Buffer]) -> Executor:
        """For the program so far, which takes the `arguments` and then the scalars."""
        program = Program([*arguments, *self.scalars], self.stages, outputs)
        return Executor(lower_program(program, target_of))

    def argument(self, data: Data) -> TracedBuffer:
        """A buffer for arrays that have this layout, and overlap others as this one does."""
        dtype, device, address = dtypes.as_dtype(data.dtype), device_of(data), strided.address(data)
        layout = data.shape, device, (), data.strides, address
        return TracedBuffer("x", Role.ARGUMENT, dtype, *layout, trace_token=self._token)

    def scalar(self, dtype: DType) -> Buffer:
        """A buffer for the next of the numbers that each run is given."""
        self.scalars.append(buffer := TracedBuffer.dense(Role.SCALAR, dtype, (), HOST, ()))
        buffer.trace_token = self._token
        return buffer

    def alias(self, data: Data) -> Any:
        if buffer := buffer_of(data):
            if getattr(buffer, "trace_token", None) is not self._token:
                _core.refuse_traced()
            return data
        if id(data) not in self.constants:
            self.constants[id(data)] = dataclasses.replace(self.argument(data), memory=data)
        return self.constants[id(data)].whole(writeable=strided.is_writeable(data))

    def allocate(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        device: Device,
        order: Sequence[int],
        zeroed: bool,
    ) -> Any:
        self.allocated.append(
            buffer := TracedBuffer.dense(Role.ALLOCATED, dtype, shape, device, order)
        )
        buffer.trace_token, data = self._token, buffer.whole()
        if zeroed:
            mapping.copy_into(data, np.zeros((), dtype.dtype), "zeros")
        return data

    def add(self, stage: Stage) -> None:
        self.stages.append(map_operands(stage, lambda x: x if is_number(x) else self.alias(x)))

    def call(
        self,
        name: str,
        function: Callable[..., Any],
        outputs: Sequence[Data],
        inputs: Sequence[Data],
    ) -> None:
        if self.is_replayed:
            raise recording.not_a_kernel(name)
        self.add(LibraryCall(name, function, outputs, inputs))

    def launch(self, fields: tuple[Any, ...]) -> Any:
        """What the core calls in place of running a launch."""
        request = Request.from_core(fields)
        if request.space is ExecutionSpace.Debug:
            raise TracingError("a launch on the Debug space cannot be recorded; choose another")
        # An array function's kernel takes a scalar by value, and is translated for a sample of it.
        scalars = {name: x for name, x in request.keywords.items() if buffer_of(x) and is_number(x)}
        samples = {name: scalar.dtype.type(0) for name, scalar in scalars.items()}
        request = request._replace(keywords=request.keywords | samples)
        translation = request.translation()
        inputs = _launch_inputs(request, translation, scalars)
        if request.space.is_host:
            for parameter, operand in zip(translation.kernel.arguments, inputs, strict=True):
                if not (device := device_of(operand)).is_host:
                    raise device.unreachable(parameter.name, request.space.name)
        totals = self.add_launch(launch_stage(request, translation), inputs, translation.returns)
        if not totals:
            return None
        return translation.shape_result(totals) if translation.shape_result else totals[0]

    def add_launch(self, stage: KernelLaunch, inputs: Sequence[Any], returns: bool) -> list[View]:
        """Returns a rank-0 View for each number that the plain launch would return."""
        kernel, totals = stage.kernel, []
        if returns and kernel.accumulator:
            device, types = device_for(stage.range), kernel.accumulator.results
            totals = [self.allocate((), dtype, device, (), False) for dtype in types]
            kernel = _store_totals(kernel)
        self.stages.append(dataclasses.replace(stage, kernel=kernel, inputs=[*inputs, *totals]))
        return [*map(as_result, totals)]


def launch_stage(request: Request, translation: Translation) -> KernelLaunch:
    """A stage with no inputs yet. It keeps the policy as it is now, on the current device."""
    policy, device = request.policy, request.device
    is_count = not isinstance(policy, Policy)
    policy = RangePolicy(request.space, 0, request.end[0]) if is_count else copy.copy(policy)
    space: Any = request.space
    if not device.is_host:
        _, stream, instance = policy._pkport_queue or (None, DEFAULT_STREAM, None)
        space = space_on(device) if stream == DEFAULT_STREAM else instance
        policy._pkport_queue = device.code, stream, space
    kernel, items = translation.kernel, LaunchRange(space, request.begin, request.end)
    return KernelLaunch(request.label or kernel.name, kernel, (), items, policy, request.schedule)


def _launch_inputs(
    request: Request, translation: Translation, scalars: dict[str, Any]
) -> list[Any]:
    values, inputs = follow_reads(request, translation.reads), list[Any]()
    for read, value in zip(translation.reads, values[1:], strict=True):
        if read.expect is Expect.ARRAY:
            inputs.append(operands.as_data(value))
        elif read.expect is not Expect.SCALAR:
            continue
        elif read.written:
            inputs.append(LaunchCounter(values[read.parent], read.key))
        elif not read.parent and read.key in scalars:
            inputs.append(scalars[read.key])
        else:
            inputs.append(translation.kernel.arguments[len(inputs)].dtype(classifier.adapt(value)))
    return inputs


def _store_totals(kernel: Kernel) -> Kernel:
    """The kernel with a rank-0 array for each of its results, which it stores at the end."""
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
