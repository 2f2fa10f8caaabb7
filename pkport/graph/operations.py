"""What an array call or a launch does, given only the layouts of its arrays.

The answer is an `Operation`. It comes from tracing the call, so shapes, dtypes and errors are
decided by the code that decides them in a plain call. The core's queue asks once for each function,
layouts and settings, and so do Tensors.
"""

from __future__ import annotations

import enum
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pkport import _core, dtypes, strided
from pkport._core import DeviceArray, as_result
from pkport.analysis.effects import may_fault, prints, written_operands
from pkport.array import operands
from pkport.array.api import elementwise_functions
from pkport.array.kernels.mapping import copy_into
from pkport.backends.interface import Device, device_of
from pkport.dtypes import DType
from pkport.graph.trace import Trace, launch_stage
from pkport.ir.buffers import Buffer, Role, buffer_of
from pkport.ir.nodes import Array, Pattern
from pkport.ir.primitives import COMPARISONS, FUNCTIONS, function_signature
from pkport.ir.program import KernelLaunch, Map, Reduction, Stage
from pkport.parallel.request import Request
from pkport.runtime.executable import Executable
from pkport.translator.language.conversions import fits
from pkport.view_fields import is_atomic, is_element, memory_of, set_flags
from pkport.views import small
from pkport.views.view import View, share

# The core compares settings of these types by identity.
CONSTANT_TYPES = DType, Device, enum.Enum, np.dtype, type
_MEMORY_BYTES = min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), 2**40)

# Takes the trace, the traced operands and the numbers' buffers. Gives a View, a tuple or None.
Body = Callable[[Trace, list[DeviceArray], list[Buffer]], Any]
# Gives the number in the dtype that a kernel takes, or None if it does not fit.
Converter = Callable[[Any], Any]


class Form(enum.IntEnum):
    """The kinds of call that the core records. It has the same enum."""

    FUNCTION = 0  # whose numbers are settings, such as an axis
    ELEMENTWISE = 1  # here and below, numbers may change from call to call
    IN_PLACE = 2
    ASSIGNMENT = 3
    OF_SCALARS = 4  # a function whose numbers already have their dtypes


class Operation:
    """One traced call, which can be traced again on other operands. The core reads these fields:

    writes: for each operand, whether the call writes to it.
    converters: for each number, a `Converter` or None.
    constant_exponents: the values of the second operand that get an Operation of their own.
    made: how many new buffers the results are in.
    results: (operand k or ~k for a new buffer, a traced View, its offset there, its device's
        code). The View is None where the result is the operand itself.
    finish: turns the list of results into the return value. None returns the only result, if any.
    """

    def __init__(
        self, body: Body, layouts: Sequence[DeviceArray], number_types: Sequence[DType] = ()
    ) -> None:
        self._body, self._layouts, self._number_types = body, layouts, number_types
        self.space = _core.get_default_space()
        self.converters: Sequence[Converter | None] = ()
        self.constant_exponents: Sequence[float] = ()

        trace = Trace(is_replayed=False)
        inputs = [trace.argument(layout).at_new_address() for layout in layouts]
        returned = self.trace(trace, inputs, [0] * len(inputs))
        made = made_buffers(returned)
        if any(math.prod(x.shape) * x.dtype.itemsize >= _MEMORY_BYTES for x in made):
            raise MemoryError  # which the plain call raises at once
        written = {buffer_of(data) for stage in trace.stages for data in written_operands(stage)}
        self.writes = [buffer in written for buffer in inputs]
        self.made, self.has_steps = len(made), bool(trace.stages)
        self.may_fault = any(map(_may_fault, trace.stages))
        self.finish: Callable[[list[View]], Any] | None = tuple if type(returned) is tuple else None
        sources = {x: k for k, x in enumerate(inputs)} | {x: ~k for k, x in enumerate(made)}
        self.results = [_result(view, sources) for view in views_in(returned)]

    def trace(self, trace: Trace, buffers: Sequence[Buffer], offsets: Sequence[int]) -> Any:
        arrays = [*map(Buffer.window, buffers, self._layouts, offsets)]
        with trace.active():
            return self._body(trace, arrays, [*map(trace.scalar, self._number_types)])

    def replay(
        self, trace: Trace, buffers: Sequence[Buffer], offsets: Sequence[int]
    ) -> list[Buffer]:
        """Add the call to `trace`, for operands at these places. Returns the new buffers."""
        return made_buffers(self.trace(trace, buffers, offsets), buffers)


def views_in(returned: Any) -> Sequence[View]:
    views = () if returned is None else returned if type(returned) is tuple else (returned,)
    if not all(isinstance(view, View) for view in views):
        raise TypeError("only Views can be computed later")
    return views


def made_buffers(returned: Any, inputs: Sequence[Buffer] = ()) -> list[Buffer]:
    buffers = dict.fromkeys(buffer_of(memory_of(view)) for view in views_in(returned))
    return [
        buffer
        for buffer in buffers
        if buffer and buffer.role is Role.ALLOCATED and buffer not in inputs
    ]


def _result(view: View, sources: dict[Buffer, int]) -> tuple[int, View | None, int, int]:
    data = memory_of(view)
    buffer = buffer_of(data)
    if buffer is None:
        raise TypeError("a result is a constant")
    if isinstance(view, _OperandView):
        return sources[buffer], None, 0, 0
    offset = strided.address(data) - buffer.address if data.size else 0
    return sources[buffer], view, offset, device_of(data).code


def _may_fault(stage: Stage) -> bool:
    if isinstance(stage, Map | Reduction):
        return stage.formula.must_fault
    # The indexes of the other array kernels are in range by construction, and have no checks.
    return isinstance(stage, KernelLaunch) and may_fault(stage.kernel.body)


class _OperandView(View):
    """Marks a traced operand, so that a call which returns it can return the very object."""

    __slots__ = ()


def _template(value: Any) -> Callable[[Iterator[DeviceArray]], Any]:
    """A function that rebuilds `value` around traced arrays, and keeps no real array alive."""
    kind = type(value)
    if kind in (tuple, list):
        items = [*map(_template, value)]
        return lambda arrays: kind(item(arrays) for item in items)
    if kind in strided.DATA_TYPES:
        return next
    if not isinstance(value, View):
        return lambda _: value
    flags = {"element": is_element(value), "atomic": is_atomic(value)}

    def traced(arrays: Iterator[DeviceArray]) -> View:
        view = share(next(arrays))
        view.__class__ = _OperandView
        set_flags(view, **flags)
        return view

    return traced


def _is_array(value: Any) -> bool:
    return isinstance(value, (View, *strided.DATA_TYPES))


def _body(function: Callable[..., Any], values: Sequence[Any], variable: Sequence[bool]) -> Body:
    """`function(*values)`, with a traced number wherever `variable` says."""
    templates = [
        None if is_free else _template(x) for x, is_free in zip(values, variable, strict=True)
    ]

    def body(trace: Trace, arrays: list[DeviceArray], numbers: list[Buffer]) -> Any:
        remaining = iter(arrays)
        scalars = (as_result(buffer.whole(writeable=False)) for buffer in numbers)
        return function(*[make(remaining) if make else next(scalars) for make in templates])

    return body


def _converter(number_type: type, dtype: DType) -> Converter | None:
    """The converter from `number_type` to `dtype`, or None if no conversion is needed."""
    scalar = dtype.dtype.type
    if number_type is scalar or (number_type is float and dtype is dtypes.float64):
        return None
    if dtype.is_integer:
        return lambda number: scalar(number) if fits(int(number), dtype) else None
    # Beyond this, NumPy may warn of an overflow.
    return lambda number: scalar(number) if abs(number) < 1e38 else small.quietly(scalar, number)


def _within_domain(convert: Converter | None, holds: Callable[[Any], Any]) -> Converter:
    def checked(number: Any) -> Any:
        number = convert(number) if convert else number
        return number if number is not None and holds(number) else None

    return checked


def trace_elementwise(
    name: str,
    values: Sequence[Any],
    layouts: Sequence[DeviceArray],
    is_exponent_fixed: bool = False,
    in_place: bool = False,
) -> Operation:
    """The numbers among `values` may change from call to call, except a fixed exponent."""
    remaining = iter(layouts)
    types: list[Any] = [
        operands.dtype_of(next(remaining))
        if _is_array(x)
        else type(x)
        if operands.is_weak(x)
        else dtypes.as_dtype(type(x))
        for x in values
    ]
    if name in COMPARISONS and int in types:  # which is exact, so the int must fit the other's type
        other = types[types[0] is int]
        types = [other] * 2 if isinstance(other, DType) and other.is_integer else types
    inputs, result = function_signature(name, *types)
    variable = [
        not _is_array(x) and not (is_exponent_fixed and k == 1) for k, x in enumerate(values)
    ]
    settled: list[Any] = [inputs[k] if is_free else types[k] for k, is_free in enumerate(variable)]
    if function_signature(name, *settled) != (inputs, result):
        raise TypeError("converting the numbers first would change the result's type")

    def update(target: View, operand: Any) -> None:
        elementwise_functions.apply(name, target, operand, out=memory_of(target))

    function = update if in_place else functools.partial(elementwise_functions.compute, name)
    free = [k for k, is_free in enumerate(variable) if is_free]
    operation = Operation(_body(function, values, variable), layouts, [inputs[k] for k in free])
    converters = [_converter(type(values[k]), inputs[k]) for k in free]
    if (domain := FUNCTIONS[name].domain_for(inputs[-1])) and not _is_array(values[-1]):
        # The number is checked when the call is recorded, so the kernel cannot fault.
        if variable[-1]:
            converters[-1] = _within_domain(converters[-1], domain.holds)
        operation.may_fault = not (variable[-1] or domain.holds(values[-1]))
    operation.converters = converters
    if name == "pow" and variable[1] and type(values[1]) in (int, float):
        operation.constant_exponents = elementwise_functions.PLAIN_EXPONENTS
    return operation


def _trace_assignment(values: Sequence[Any], layouts: Sequence[DeviceArray]) -> Operation:
    def assign(target: View, source: Any) -> None:
        data = operands.as_data(source)
        operands.require_castable("assignment", data.dtype, target.dtype)
        copy_into(memory_of(target), data, "assign")

    source, dtype = values[1], operands.dtype_of(layouts[0])
    if _is_array(source):
        # One element is assigned as a number is, so it must fit, which only its value can tell.
        is_narrowing = dtype.is_integer and not np.can_cast(layouts[1].dtype, dtype.dtype)
        if is_narrowing and not layouts[1].ndim:
            raise OverflowError("the element may not fit")
        return Operation(_body(assign, values, [False, False]), layouts)
    kind = dtypes.as_dtype(type(source)).kind.replace("u", "i")
    if "biufc".index(kind) > "biufc".index(dtype.kind):
        raise TypeError("only the plain call knows how the number is truncated")
    operation = Operation(_body(assign, values, [False, True]), layouts, [dtype])
    operation.converters = [_converter(type(source), dtype)]
    return operation


def of_call(
    form: int,
    function: Any,
    values: tuple[Any, ...],
    names: tuple[str, ...],
    layouts: Sequence[DeviceArray],
    is_exponent_fixed: bool,
) -> Operation | None:
    """The core's question about an array call. None means that the call cannot be queued.

    The last `values` are keywords, with these `names`. An elementwise `function` is its entry of
    `small.TABLES`.
    """
    count = len(values) - len(names)

    def call(*args: Any) -> Any:
        return function(*args[:count], **dict(zip(names, args[count:], strict=True)))

    try:
        if form == Form.ASSIGNMENT:
            return _trace_assignment(values, layouts)
        if form in (Form.ELEMENTWISE, Form.IN_PLACE):
            in_place = form == Form.IN_PLACE
            return trace_elementwise(function.name, values, layouts, is_exponent_fixed, in_place)
        variable = [form == Form.OF_SCALARS and not _is_array(x) for x in values]
        types = [dtypes.as_dtype(type(x)) for k, x in enumerate(values) if variable[k]]
        return Operation(_body(call, values, variable), layouts, types)
    except Exception:
        return None  # the plain call gives the answer, or raises the error


def of_launch(
    executable: Executable, fields: tuple[Any, ...], layouts: Sequence[DeviceArray]
) -> Operation | None:
    """The core's question about a launch. None means that it cannot be queued.

    The core has checked the guard, so only the checks that the guard does not cover can fault.
    """
    request, translation = Request.from_core(fields), executable.translation
    kernel, plan = translation.kernel, executable.lowered
    remaining = kernel.setup + plan.run.item + kernel.finish
    remaining += kernel.accumulator.join if kernel.accumulator else ()
    if kernel.pattern is Pattern.SCAN or may_fault(remaining) or prints(remaining):
        return None
    stage, parameters = launch_stage(request, translation), kernel.arguments

    def body(trace: Trace, arrays: list[DeviceArray], numbers: list[Buffer]) -> Any:
        next_array, next_number = iter(arrays).__next__, iter(numbers).__next__
        values = [
            next_array() if isinstance(x, Array) else next_number().whole() for x in parameters
        ]
        return tuple(trace.add_launch(stage, values, translation.returns)) or None

    def finish(totals: list[View]) -> Any:
        numbers = [total.item() for total in totals]
        return translation.shape_result(numbers) if translation.shape_result else numbers[0]

    operation = Operation(body, layouts, [x.dtype for x in parameters if not isinstance(x, Array)])
    operation.may_fault = False
    operation.finish = finish if translation.returns else None
    return operation
