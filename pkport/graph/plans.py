"""Plans for eager array calls, so that a call which comes again runs no Python.

Checking arguments, coalescing loops and choosing a strategy take ten times as long as the launch
that they lead to, and depend only on the call's key (bindings/recording/call_key.hpp). So when a
key keeps coming, the call is traced, and the core from then on runs the resulting list of steps.

A plan changes no result. Nothing in it is fused, and it is kept only if the plain call launched as
many kernels as the trace holds, and so left no part of the work to NumPy. A call that
launches none may have a plan from numpy_plans.py.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from pkport import _core
from pkport._core import DeviceArray, as_result
from pkport.array.api.elementwise_functions import apply
from pkport.graph import numpy_plans, operations
from pkport.graph.operations import Converter, Form, Operation
from pkport.graph.trace import Trace
from pkport.ir.buffers import buffer_of
from pkport.ir.program import KernelLaunch, Program
from pkport.parallel.programs import Executor
from pkport.parallel.stage_launches import device_for, target_of
from pkport.runtime.steps import CallStep, FromSlot, Step, step_list
from pkport.transforms.program.pipeline import lower_stage
from pkport.view_fields import is_element, memory_of
from pkport.views.view import View


class Plan(NamedTuple):
    """The steps' frame starts with the call's arrays and numbers, and ends with its result."""

    steps: _core.StepList | None = None  # None if the plain call must run each time
    slots: int = 0
    converters: Sequence[Converter | None] = ()
    is_for_numpy: bool = False  # the plain call launches no kernel
    in_numpy: numpy_plans.NumpyPlan | None = None


def call_and_plan(
    form: int,
    function: Any,
    values: tuple[Any, ...],
    names: tuple[str, ...],
    layouts: Sequence[DeviceArray],
    is_exponent_fixed: bool,
    is_traceable: bool,
) -> tuple[Any, Plan]:
    """Make the plain call, and then its plan. Most arguments are those of `operations.of_call`."""
    before, count = _core.launches_so_far(), len(values) - len(names)
    if form == Form.FUNCTION:
        with numpy_plans.watching() as calls:
            result = function(*values[:count], **dict(zip(names, values[count:], strict=True)))
        if _core.launches_so_far() == before:
            return result, Plan(in_numpy=numpy_plans.plan_of(function, values, result, calls))
        if not is_traceable:
            return result, Plan()
    elif form == Form.ELEMENTWISE:
        result = as_result(apply(function.name, *values))
    else:
        result = apply(function.name, *values, out=memory_of(values[0]))
    if not (launches := _core.launches_so_far() - before):
        return result, Plan(is_for_numpy=True)
    operation = operations.of_call(form, function, values, names, layouts, is_exponent_fixed)
    return result, _plan(operation, layouts, launches) if operation else Plan()


def _plan(operation: Operation, layouts: Sequence[DeviceArray], launches: int) -> Plan:
    trace = Trace(is_replayed=False)
    arguments = [trace.argument(layout).at_new_address() for layout in layouts]
    returned = operation.trace(trace, arguments, [0] * len(arguments))
    views = operations.views_in(returned)
    outputs = operations.made_buffers(returned)
    stages = [launch for stage in trace.stages for launch in lower_stage(stage, target_of)]
    if (
        len(stages) != launches
        or not all(type(x) is KernelLaunch and device_for(x.range).is_host for x in stages)
        or not all(buffer_of(memory_of(view)) in outputs for view in views)
    ):
        return Plan()
    executor = Executor(Program([*arguments, *trace.scalars], stages, outputs))
    steps: list[Step] = executor.steps({})
    for slot, view in enumerate(views, executor.slots):
        steps.append(CallStep(_maker_of(view), [executor.argument(memory_of(view), {})], {}, slot))
    slots = executor.slots + len(views)
    if type(returned) is tuple:
        parts = [*map(FromSlot, range(executor.slots, slots))]
        steps.append(CallStep(lambda *parts: parts, parts, result=slots))
    return Plan(step_list(steps), slots + (not isinstance(returned, View)), operation.converters)


def _maker_of(traced: View) -> Any:
    """A function that makes a View like `traced` of real memory."""
    flags = is_element(traced), traced._is_owner
    if flags == (not traced.ndim, True) and not vars(traced):
        return as_result
    return functools.partial(_view_with, flags, dict(vars(traced)))


def _view_with(flags: tuple[bool, bool], attributes: dict[str, Any], memory: Any) -> View:
    view = as_result(memory)
    view._is_element, view._is_owner = flags
    vars(view).update(attributes)
    return view
