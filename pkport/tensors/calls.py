"""Records calls of array functions on Tensors.

A call is traced once for each function, settings and operand types, as a fused function's calls
are. That gives its result's type, its errors and whether it may fault. Tensors add the gradient
rules. The work for each call is in the core, since in Python it took longer than a small network's
kernels.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pkport import _core, classifier
from pkport.array.api.elementwise_functions import compute
from pkport.backends.interface import HOST, Device
from pkport.dtypes import DType
from pkport.graph.operations import Converter, Operation, trace_elementwise
from pkport.ir.primitives import FUNCTIONS
from pkport.ir.primitives.table import Derivative, unchanged
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace
from pkport.tensors import gradients
from pkport.tensors.values import CACHE_SIZE, TensorType, type_of
from pkport.views.view import share

if TYPE_CHECKING:
    from pkport.tensors.tensor import Tensor

_CONSTANT_EXPONENTS = -2, -1, -0.5, 0, 0.5, 1, 2, 3, 4
_PLAIN_SETTINGS = {type(None), bool, int, float, str, DType}

# `apply(trace, settings, operands)` records the call `trace(*settings, *operand_types)` on Tensors,
# numbers and arrays. It gives the result, or None if a converter refuses a number.
apply: Callable[..., Tensor] = _core.tensors.apply


class GradientRule(NamedTuple):
    """An operand's gradient is `call` of the result's gradient and of the values that it `reads`.

    `reads` has operands' positions, and -1 for the result. With no `call`, the two are equal.
    """

    call: TracedCall | None
    reads: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class TracedCall:
    """A function of Views, for operands of certain types. The queue's plans are keyed by `run`."""

    run: Callable[..., Any]
    type: TensorType  # of the result
    rules: tuple[GradientRule | None, ...] | None = ()  # by operand; None for a complex result
    converters: Sequence[Converter | None] = ()  # one for each operand that is a Python number
    is_view: bool = False  # it moves no element, so it runs at once if its operand is computed
    moves_operands: bool = False  # some are on the host, and must first go to the result's device
    faulting_device: Device | None = None  # wait for it before the result counts as computed


def _gradient_rule(
    formula: Derivative | None, operand: TensorType, result: TensorType, count: int
) -> GradientRule | None:
    """`formula` is as gradients.py describes, for one of `count` operands."""
    if formula is None:
        return None
    is_alike = (operand.shape, operand.dtype) == (result.shape, result.dtype)
    if formula is gradients.identity and is_alike:
        return GradientRule(None)
    places = {"a": [0], "b": [1], "c": [2], "out": [-1], "indexes": [*range(1, count)]}
    reads = [k for name in inspect.signature(formula).parameters for k in places.get(name, [])]
    call = TracedCall(lambda *values: gradients.fit_to(operand, formula(*values)), operand)
    return GradientRule(call, tuple(reads))


def _traced_call(
    run: Callable[..., Any],
    trace: Callable[[list[Any]], Operation],
    types: Sequence[TensorType],
    make_formulas: Callable[[], Iterable[Derivative | None]],
) -> TracedCall:
    """`trace(layouts)` traces `run`. `make_formulas` is called only for a result of floats."""
    device = next((x.device for x in types if not x.device.is_host), HOST)
    # The Debug space's launches cannot be traced, and no type depends on the space.
    outer_space = _core.set_own_space(AVAILABLE.index(ExecutionSpace.OpenMP))
    try:
        operation = trace([x.layout(device if x.device.is_host else x.device) for x in types])
    finally:
        _core.set_own_space(outer_space)
    view = operation.results[0][1]
    result = types[0] if view is None else type_of(view)
    formulas = zip(make_formulas() if result.dtype.kind == "f" else (), types, strict=False)
    rules = tuple(_gradient_rule(formula, x, result, len(types)) for formula, x in formulas)
    uses_host = any(x.device.is_host and isinstance(x.dtype, DType) for x in types)
    return TracedCall(
        run,
        result,
        None if result.dtype.kind == "c" else rules,
        tuple(operation.converters),
        is_view=len(types) == 1 and not (operation.has_steps or operation.made),
        moves_operands=uses_host and not device.is_host,
        faulting_device=device if operation.may_fault else None,
    )


@functools.lru_cache(CACHE_SIZE, typed=True)
def function_call(
    function: Callable[..., Any], count: int, keys: tuple[str, ...], *rest: Any
) -> TracedCall:
    """`rest` is `count` positional settings, one for each of `keys`, and the operand types."""
    args, types = rest[:count], rest[count + len(keys) :]
    keywords = dict(zip(keys, rest[count:], strict=False))

    def run(*arrays: Any) -> Any:
        return function(*arrays, *args, **keywords)

    def trace(layouts: list[Any]) -> Operation:
        return Operation(lambda _, arrays, __: run(*map(share, arrays)), layouts)

    return _traced_call(
        run, trace, types, lambda: gradients.FORMULAS[function](*types, *args, **keywords)
    )


@functools.lru_cache(CACHE_SIZE)
def elementwise_call(
    name: str, derivative: Sequence[Derivative | None] | None, *types: TensorType
) -> TracedCall:
    def trace(layouts: list[Any]) -> Operation:
        pairs = zip(layouts, types, strict=True)
        samples = [layout if isinstance(x.dtype, DType) else x.dtype() for layout, x in pairs]
        arrays = [x for x in samples if isinstance(x, _core.DeviceArray)]
        return trace_elementwise(name, samples, arrays)

    def bind(formula: Derivative | None) -> Derivative | None:
        if formula is unchanged:
            return gradients.identity
        return formula and functools.partial(formula, gradients.ElementwiseFunctions())

    formulas = map(bind, derivative or FUNCTIONS[name].derivative)
    return _traced_call(functools.partial(compute, name), trace, types, lambda: formulas)


def _with_ints(*operands: Any, name: str, ints: tuple[int | None, ...]) -> Any:
    """An elementwise function of `ints`, with the next operand in place of each None."""
    rest = iter(operands)
    return compute(name, *(next(rest) if number is None else number for number in ints))


def elementwise(name: str, *values: Any, derivative: Sequence[Derivative] | None = None) -> Tensor:
    """Record an elementwise function. A `derivative` replaces the primitive's."""
    if name == "pow" and type(values[1]) in (int, float) and values[1] in _CONSTANT_EXPONENTS:
        return apply(function_call, (gradients.power, 1, (), values[1]), values[:1])
    result = apply(elementwise_call, (name, derivative), values)
    if result is not None:
        return result
    # An int is outside its dtype or its domain. The function decides what such a constant means.
    ints = tuple(x if type(x) is int else None for x in values)
    operands = [x for x in values if type(x) is not int]
    return apply(function_call, (_with_ints, 0, ("name", "ints"), name, ints), operands)


def integers(value: Any) -> tuple[int, ...]:
    """A shape or some axes, in a form that can key a cache."""
    try:
        return tuple(map(operator.index, value if np.iterable(value) else [value]))
    except TypeError:
        raise TypeError(f"a shape or a list of axes holds integers, not {value!r:.60}") from None


def _as_setting(value: Any) -> Any:
    """A setting keys a cache and is used later, so an array or a list is read now."""
    if type(value) in _PLAIN_SETTINGS or not isinstance(value, Iterable):
        return value
    data = classifier.accept(value)
    return share(data).item() if getattr(data, "ndim", 1) == 0 else integers(value)


def record(function: Callable[..., Any], x: Any, /, *args: Any, **keywords: Any) -> Tensor:
    """Record `function(x, *args, **keywords)`, where only `x` is an array."""
    settings = map(_as_setting, (*args, *keywords.values()))
    return apply(function_call, (function, len(args), (*keywords,), *settings), (x,))


def record_many(function: Callable[..., Any], /, *arrays: Any, **keywords: Any) -> Tensor:
    """Record `function(*arrays, **keywords)`."""
    settings = map(_as_setting, keywords.values())
    return apply(function_call, (function, 0, (*keywords,), *settings), arrays)
