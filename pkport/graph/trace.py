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

from pkport import _core, strided
from pkport._core import as_result
from pkport.array import mapping, operands
from pkport.dtypes import DType
from pkport.errors import DeviceError, TracingError
from pkport.graph.memory import Block, block_of
from pkport.graph.numbers import Number, Numbers
from pkport.graph.steps import Called, Launched, Step, changed, written
from pkport.ir import build
from pkport.ir.nodes import Array, Kernel, Store
from pkport.parallel.detached import Counter, followed, given_parameters
from pkport.parallel.policies import Policy, RangePolicy
from pkport.parallel.request import Program, Request
from pkport.runtime import recording
from pkport.runtime.instances import LEGACY_STREAM
from pkport.runtime.spaces import ExecutionSpace
from pkport.strided import Data
from pkport.translator import foreign
from pkport.translator.reads import Expect
from pkport.translator.workunit import Translation


class Trace:
    """A `Recorder` of pkport.runtime.recording."""

    def __init__(
        self,
        *,
        is_replayed: bool,
        known: Sequence[Data] | None = None,
        knows: Callable[[Any], bool] = lambda _: True,
    ) -> None:
        """`known` and `knows` say which arrays and objects were there before; by default, all."""
        self.is_replayed, self._known, self._knows = is_replayed, known, knows
        self._unknown: dict[Block, Data] = {}
        self.numbers = Numbers()
        self.steps: list[Step] = []
        self.captured: list[Block] = []
        self.blocks: list[Block] = []
        self.lookups: list[tuple[Callable[[], object], object]] = []
        self._aliases: dict[int, Block] = {}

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
            if block.trace is not self.numbers:
                _core.refuse_traced()
            return data
        block = self._aliases.get(id(data))
        if block is None or (block in self._unknown and not _are_equal(block.captured, data)):
            # NumPy may go on to change an array that was made inside, with nobody knowing.
            is_known = self.is_known(data)
            held = data.copy("K") if not is_known and isinstance(data, np.ndarray) else data
            self._aliases[id(data)] = block = Block.of(self.numbers, held, captured=held)
            self.captured.append(block)
            self.blocks.append(block)
            if not is_known:
                self._unknown[block] = data
        return block.whole(writeable=strided.is_writeable(data))

    def is_known(self, data: Data) -> bool:
        known = self._known
        return known is None or not data.size or any(strided.may_overlap(data, x) for x in known)

    def finish(self) -> None:
        for data in (data for step in self.steps for data in written(step)):
            if block_of(data) in self._unknown:
                raise TracingError(
                    f"a fused function writes to an array of shape {data.shape} that another "
                    "library made inside it, or that it cannot keep track of. Make it with "
                    "pk.zeros or the like, or pass it as an argument."
                )
        # One that stayed as it was may be an outer array after all, and change between calls.
        for block, data in self._unknown.items():
            if data.strides == block.strides and _are_equal(block.captured, data):
                block.captured = data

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
        self.blocks.append(block := Block.new(self.numbers, shape, dtype, gpu, order))
        data = block.whole()
        if zeroed:
            mapping.copy_into(data, np.zeros((), dtype.dtype), "zeros")
        return data

    def depend_on(self, lookup: Callable[[], object]) -> None:
        self.lookups.append((lookup, lookup()))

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
            raise TracingError(
                f"a graph runs only kernels, with no Python, so it cannot hold {name}. "
                "Do that outside the graph, or use @pk.fuse."
            )
        self.add(Called(name, function, outputs, inputs))

    def launch(self, fields: tuple[Any, ...]) -> Any:
        """What the core calls in place of running a launch."""
        request = Request.from_core(fields)
        if request.space is ExecutionSpace.Debug:
            raise TracingError("a launch on the Debug space cannot be recorded; choose another")
        if isinstance(request.work, Program):
            keywords = {name: self._by_value(each) for name, each in request.keywords.items()}
            request = dataclasses.replace(request, keywords=keywords)
        self.numbers.is_looking = True
        try:
            translation = request.translation()
        finally:
            self.numbers.is_looking = False
        kernel, values, results = translation.kernel, self._values(request, translation), []
        gpu = request.gpu if request.space is ExecutionSpace.Cuda else None
        for parameter, value in zip(given_parameters(kernel), values, strict=True):
            if gpu is None and (place := strided.gpu_of(value)) is not None:
                raise DeviceError.on_host(parameter.name, place, request.space.name)
        if translation.returns and (total := kernel.accumulator):
            kernel = _storing_totals(kernel)
            results = [self.allocate((), each, gpu, (), False) for each in total.results]
        label = request.label or kernel.name
        self.steps.append(
            Launched(label, kernel, [*values, *results], _fixed(request), request.schedule)
        )
        if not results:
            return None
        views = [*map(as_result, results)]
        return translation.shape_result(views) if translation.shape_result else views[0]

    def _by_value(self, value: Any) -> Any:
        block = block_of(value)
        if block and block.number is not None and not value.ndim:
            return Number(self.numbers, block.number, block.dtype(0))
        return value

    def _values(self, request: Request, translation: Translation) -> list[Any]:
        slots, values = followed(request, translation.reads), list[Any]()
        parameters = given_parameters(translation.kernel)
        for read, found in zip(translation.reads, slots[1:], strict=True):
            if read.expect is Expect.ARRAY:
                values.append(operands.as_data(found))
            elif read.expect is not Expect.SCALAR:
                recording.plain(found)  # the code depends on its value
            elif read.written and not self._knows(slots[read.parent]):
                # A pool that was made inside starts afresh on each call.
                setattr(slots[read.parent], read.key, found + 1)
                values.append(np.int64(found))
            elif read.written:
                values.append(Counter(slots[read.parent], read.key))
            else:
                dtype = parameters[len(values)].dtype
                is_traced = isinstance(found, Number)
                if is_traced and type(found.value) is not dtype.type:
                    found = found.derive(dtype, found)
                values.append(found if is_traced else dtype(foreign.adapt(found)))
        return values


def _are_equal(a: Any, b: Data) -> bool:
    return a is b or (
        isinstance(b, np.ndarray) and a.shape == b.shape and a.tobytes() == b.tobytes()
    )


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


def _fixed(request: Request) -> Policy:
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
