"""Plans for eager array calls, so that a call which comes again runs no Python.

Checking arguments, coalescing loops and choosing a strategy take ten times as long as the launch
that they lead to, and depend only on the call's key (bindings/recording/call_key.hpp). So when a
key keeps coming, the call is traced, and the core from then on runs the resulting list of steps.

A plan changes no result. Nothing in it is fused, and it is kept only if the plain call launched as
many kernels as the trace holds, and so left nothing but small copies to NumPy. A call that
launches none may have a plan from numpy_plans.py.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pkport import _core
from pkport._core import DeviceArray, as_result
from pkport.array.api.elementwise_functions import apply
from pkport.array.kernels.mapping import copy_in_numpy, is_small_copy
from pkport.array.operands import dtype_of
from pkport.backends.interface import device_of
from pkport.graph import numpy_plans, operations
from pkport.graph.operations import Converter, Form, Operation
from pkport.graph.trace import Trace
from pkport.ir import formulas
from pkport.ir.buffers import Buffer, Role, buffer_of
from pkport.ir.program import KernelLaunch, LibraryCall, Map, Program, Stage, Stages, buffers
from pkport.parallel.programs import Executor
from pkport.parallel.stage_launches import target_of
from pkport.runtime.steps import CallStep, FromSlot, Step, step_list
from pkport.transforms.program.pipeline import lower_stage
from pkport.transforms.version_loops import CACHE_LINE
from pkport.view_fields import is_element, is_owner, memory_of
from pkport.views import small
from pkport.views.view import View

_SHORT_ROW = 16  # elements


class Plan(NamedTuple):
    """The steps' frame starts with the call's arrays and numbers, and ends with its result."""

    steps: _core.StepList | None = None  # None if the plain call must run each time
    slots: int = 0
    converters: Sequence[Converter | None] = ()
    is_for_numpy: bool = False  # the plain call launches no kernel
    writes_first: bool = False  # so the steps serve only where the other array lies apart
    in_numpy: numpy_plans.NumpyPlan | None = None


def call_and_plan(
    form: int,
    function: Any,
    values: tuple[Any, ...],
    names: tuple[str, ...],
    layouts: Sequence[DeviceArray],
    is_exponent_fixed: bool,
) -> tuple[Any, Plan]:
    """Make the plain call, and then its plan. The arguments are those of `operations.of_call`."""
    before, count = _core.launches_so_far(), len(values) - len(names)
    if form == Form.FUNCTION:
        with numpy_plans.watching() as calls:
            result = function(*values[:count], **dict(zip(names, values[count:], strict=True)))
        if _core.launches_so_far() == before:
            in_numpy = numpy_plans.plan_of(function, values, result, calls)
            if in_numpy or calls or not _is_large(result):
                return result, Plan(in_numpy=in_numpy)
    elif form == Form.ELEMENTWISE:
        result = as_result(apply(function.name, *values))
    else:
        result = apply(function.name, *values, out=memory_of(values[0]))
    if not (launches := _core.launches_so_far() - before) and form != Form.FUNCTION:
        return result, Plan(is_for_numpy=True)
    operation = operations.of_call(form, function, values, names, layouts, is_exponent_fixed)
    if not operation or any(operation.writes[1:]) or (any(operation.writes) and len(layouts) > 2):
        return result, Plan()
    return result, _plan(operation, layouts, launches, result if form != Form.IN_PLACE else None)


def _is_large(result: Any) -> bool:
    is_on_host = isinstance(result, View) and type(memory_of(result)) is np.ndarray
    return is_on_host and not small.is_few(result.size, small.COSTLY)


def _clear(dense: Any) -> None:
    dense.ravel("K").view(np.uint8).fill(0)


def _lower(stage: Stage) -> Stages:
    """As in the plain call, NumPy makes the small copies, and no kernel makes zeros."""
    if type(stage) is Map and device_of(stage.out).is_host and len(stage.inputs) == 1:
        padded = stage.out.size * stage.out.dtype.itemsize + CACHE_LINE
        if stage.label == "zeros" and padded < _core.HUGE_PAGE:  # larger ones get new pages
            return [LibraryCall(stage.label, _clear, [stage.out], [])]
        copying = formulas.elementwise(formulas.COPY, *map(dtype_of, (stage.out, *stage.inputs)))
        if stage.formula is copying and is_small_copy(stage.out, stage.inputs[0]):
            is_cast = stage.out.dtype != stage.inputs[0].dtype
            copy = copy_in_numpy if is_cast else np.copyto
            return [LibraryCall(stage.label, copy, [stage.out], stage.inputs)]
    launches = lower_stage(stage, target_of)
    if type(stage) is not Map:
        return launches
    (launch,) = launches
    assert isinstance(launch, KernelLaunch)
    return [dataclasses.replace(launch, cost=launch.cost * _time_of_addition(launch))]


def _time_of_addition(launch: KernelLaunch) -> float:
    """Relative to one of doubles in SIMD lanes. It decides whether threads are worth starting."""
    arrays = [x for x in launch.inputs if x.ndim]
    has_lanes = all(x.strides[-1] == x.dtype.itemsize for x in arrays if x.shape == arrays[0].shape)
    if not has_lanes or arrays[0].shape[-1] < _SHORT_ROW:
        return 4
    return float(max(x.dtype.itemsize for x in arrays) / 8)


def _traits(view: View) -> tuple[Any, ...]:
    data = memory_of(view)
    strides = [stride for stride, n in zip(data.strides, data.shape, strict=True) if n > 1]
    return data.dtype, data.shape, strides, view.layout, is_element(view), is_owner(view)


def _plan(operation: Operation, layouts: Sequence[DeviceArray], launches: int, plain: Any) -> Plan:
    """`plain` is the result of the plain call, which made so many `launches`."""
    trace = Trace(is_replayed=False)
    arguments: list[Buffer] = [trace.argument(layout).at_new_address() for layout in layouts]
    steps: list[Step] = []
    for slot, argument in enumerate(arguments):
        if not argument.shape and argument.device.is_host and not operation.writes[slot]:
            # The plain call passes one element by value, and the plan uses its kernel.
            arguments[slot] = dataclasses.replace(argument, role=Role.SCALAR)
            steps.append(CallStep(operator.getitem, [FromSlot(slot), ()], result=slot))
    returned = operation.trace(trace, arguments, [0] * len(arguments))
    views, outputs = operations.views_in(returned), operations.made_buffers(returned)
    if any(type(stage) is LibraryCall for stage in trace.stages):
        return Plan()
    stages = [lowered for stage in trace.stages for lowered in _lower(stage)]
    kernels = [stage for stage in stages if isinstance(stage, KernelLaunch)]
    if (
        not (stages or outputs)
        or len(kernels) != launches
        or not all(buffer.device.is_host for buffer in (*buffers(stages), *outputs))
        or not all(buffer_of(memory_of(view)) in outputs for view in views)
        or [*map(_traits, views)] != [*map(_traits, operations.views_in(plain))]
    ):
        return Plan()
    executor = Executor(Program([*arguments, *trace.scalars], stages, outputs))
    steps += executor.steps({})
    for slot, view in enumerate(views, executor.slots):
        steps.append(CallStep(_maker_of(view), [executor.argument(memory_of(view), {})], {}, slot))
    slots = executor.slots + len(views)
    if type(returned) is tuple:
        parts = [*map(FromSlot, range(executor.slots, slots))]
        steps.append(CallStep(lambda *parts: parts, parts, result=slots))
    slots += not isinstance(returned, View)
    return Plan(step_list(steps), slots, operation.converters, writes_first=any(operation.writes))


def _maker_of(traced: View) -> Any:
    """A function that makes a View like `traced` of real memory."""
    flags = is_element(traced), is_owner(traced)
    if flags == (not traced.ndim, True) and not vars(traced):
        return as_result
    return functools.partial(_view_with, flags, dict(vars(traced)))


def _view_with(flags: tuple[bool, bool], attributes: dict[str, Any], memory: Any) -> View:
    view = as_result(memory)
    view._is_element, view._is_owner = flags
    vars(view).update(attributes)
    return view
