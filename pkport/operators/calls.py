"""`Operator`: an index expression that can be called."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pkport import _core, strided
from pkport.array import operands
from pkport.array.kernels import launching, mapping
from pkport.ir.schedule import Schedule
from pkport.operators import arguments, sizes, statements
from pkport.operators.fusion import stages_of
from pkport.operators.records import KernelKey, Record
from pkport.operators.steps import Step
from pkport.operators.strategy import plans_of
from pkport.operators.terms import Tensor
from pkport.parallel.dispatch import parallel_for
from pkport.parallel.launch import Launch
from pkport.parallel.policies import Policy
from pkport.runtime import devices
from pkport.strided import Data
from pkport.views import storage

Shapes = tuple[tuple[int, ...], ...]
Bound = tuple[Step, Policy, dict[str, Any]]

_DEFAULT = sys.intern(Schedule().to_json())


class Operator:
    """What `pk.export` returns. Call it with its inputs, by position or by name.

    >>> f = pk.export("row_sums[N] +=! x[N, K]", ["x=int32[N:64, K:64]"])
    >>> f
    <operator row_sums(x: int32[N, K]) -> int64[N]>
    >>> f(x=pk.ones((2, 3), dtype=pk.int32))
    View([3, 3], int64)
    >>> del pk.ops.row_sums
    """

    def __init__(self, name: str | None, record: Record) -> None:
        self.record = record
        self.program = statements.check(record.ir, record.inputs, record.outputs)
        self.name = self.program.name if name is None else name
        self._stages = stages_of(self.program)
        self._schedules: dict[object, str] = {}
        self._steps = functools.cache(self._plan)
        self._sizes = functools.lru_cache(256)(self._measure)

    def __reduce__(self) -> tuple[Any, ...]:
        return Operator, (self.name, self.record)

    def __repr__(self) -> str:
        return f"<operator {self.signature}>"

    @property
    def signature(self) -> str:
        """Its name, inputs and results, as text."""
        inputs = ", ".join(f"{each.name}: {each}" for each in self.program.inputs)
        return f"{self.name}({inputs}) -> {', '.join(map(str, self.program.outputs))}"

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        if (torch := sys.modules.get("torch")) and torch.compiler.is_compiling():
            # PyTorch would otherwise trace the NumPy calls below.
            return torch.compiler.disable(self._call)(given, named)
        return self._call(given, named)

    def _call(self, given: Sequence[Any], named: Mapping[str, Any]) -> Any:
        values = self._values(given, named)
        arrays: dict[Tensor, Data] = {}
        for step, policy, keywords in self._bind(values, arrays):
            parallel_for(policy, step.work, **keywords)
        results = [arrays[each] for each in self.program.outputs]
        wrap = arguments.wrapper(values, strided.gpu_of(results[0]))
        return tuple(map(wrap, results)) if len(results) > 1 else wrap(results[0])

    def launches(self, /, *given: Any, **named: Any) -> list[Launch]:
        """The kernels that this call would run, in order, for their source and schedules.

        >>> f = pk.export("d[N] = x[N] - 1; norm[] +=! d[N] * d[N]", ["x=float64[N:8]"])
        >>> first, second = f.launches(np.ones(8))
        >>> "fma" in first.source()
        True
        >>> del pk.ops.norm
        """
        bound = self._bind(self._values(given, named), {})
        return [Launch(parallel_for, None, policy, x.work, **named) for x, policy, named in bound]

    def to_torch(self, name: str | None = None) -> Any:
        """Register it with `torch.library`, as "pkport::NAME" by default. Returns the custom op."""
        from pkport.operators import pytorch

        qualified = f"pkport::{self.name}" if name is None else name
        return pytorch.register(self.name, self.program, self, qualified)

    def _values(self, given: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        if named or len(given) != len(self.program.inputs):
            given = arguments.in_order(self.name, self.program, given, named)
        return given

    def _bind(self, values: Sequence[Any], arrays: dict[Tensor, Data]) -> Iterator[Bound]:
        """Each launch in turn. Its result goes into `arrays`, and stays there while needed."""
        program, name = self.program, self.name
        pairs = zip(program.inputs, values, strict=True)
        inputs = [arguments.memory_of(name, tensor, value) for tensor, value in pairs]
        shapes = tuple([each.shape for each in inputs])
        self._sizes(shapes, ())
        gpu = operands.place_of(name, inputs) if inputs else devices.resolve(None).index
        if gpu is not None:
            inputs = [mapping.moved(each, devices.Device(gpu)) for each in inputs]
        arrays.update(zip(program.inputs, inputs, strict=True))
        units = tuple([(_core.describe(each) or (0, -1))[1] for each in inputs])
        steps, is_reversed = self._steps(units, gpu is not None)
        for (step, done), (shape, numbers) in zip(steps, self._sizes(shapes, steps), strict=True):
            order = range(len(shape))[::-1] if is_reversed and not step.plan.cut else None
            arrays[step.result] = out = storage.allocate(shape, step.result.dtype, gpu, order)
            if out.size:
                policy = step.policy(shape, space := launching.space_of(out))
                keywords: dict[str, Any] = {
                    key: arrays[each] if isinstance(each, Tensor) else numbers[key]
                    for key, each in step.keywords.items()
                }
                if (key := (step, space)) not in self._schedules:
                    launch = Launch(parallel_for, None, policy, step.work, **keywords)
                    namesakes = [x for x, _ in steps if x.result.name == step.result.name]
                    # Tuning sees only C-ordered arrays.
                    is_c_order = units == tuple(x.ndim - 1 for x in inputs)
                    self._schedules[key] = (
                        self._schedule(launch, namesakes.index(step)) if is_c_order else _DEFAULT
                    )
                keywords["_pkport_schedule"] = self._schedules[key]
                yield step, policy, keywords
            for each in done:
                del arrays[each]

    def _plan(self, units: tuple[int, ...], is_on_gpu: bool) -> tuple[Any, bool]:
        """Each step with the tensors that it uses last, and whether results are LayoutLeft."""
        program, typical = self.program, self.program.typical
        given = dict(zip(program.inputs, units, strict=True))
        orders = {unit == 0 for tensor, unit in given.items() if len(tensor.shape) > 1}
        is_reversed = orders == {True}

        def unit_axis(tensor: Tensor) -> int:
            return given.get(tensor, 0 if is_reversed else -1)

        steps = [
            Step(plan, typical, is_on_gpu=is_on_gpu)
            for stage in self._stages
            for plan in plans_of(stage, typical, unit_axis, is_on_gpu=is_on_gpu)
        ]
        last = {x: step for step in steps for x in step.tensors if x not in program.outputs}
        return tuple(
            (step, (*(x for x in last if last[x] is step),)) for step in steps
        ), is_reversed

    def _measure(self, shapes: Shapes, steps: Any) -> list[tuple[tuple[int, ...], dict[str, int]]]:
        named = arguments.named_sizes(self.name, self.program, shapes)
        return [
            (
                tuple(sizes.value_of(each, named) for each in step.result.shape),
                {
                    key: sizes.value_of(each, named)
                    for key, each in step.keywords.items()
                    if not isinstance(each, Tensor)
                },
            )
            for step, _ in steps
        ]

    def _schedule(self, launch: Launch, position: int) -> str:
        """Naming one, if only the default, keeps a launch from looking for one for each size."""
        if not self.record.schedules:
            return _DEFAULT
        key = KernelKey.of(launch.schedule_key(), position)
        return sys.intern(self.record.schedule_for(self.name, key, launch.with_schedule).to_json())
