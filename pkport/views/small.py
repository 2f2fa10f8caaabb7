"""Operations on small host arrays run in NumPy, so that they never wait for a compiler.

An array is small for a call if its elements times the call's *cost* are under `limit`, where NumPy
takes about as long as starting a kernel does. The cost is NumPy's time for an element, and 1 stands
for a vectorised pass over four bytes. It counts up to `COSTLY`, so an array of fewer than
`limit / COSTLY` elements is small for every call.
"""

from __future__ import annotations

import contextvars
import functools
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from pkport import _core, dtypes
from pkport.config import settings
from pkport.dtypes import DType
from pkport.ir.primitives import COMPARISONS, FUNCTIONS, OperandType, function_signature
from pkport.runtime import recording
from pkport.views.view import View

T = TypeVar("T")

USUAL_LIMIT = 2**16  # elements; docs/performance.md has the measurement
COSTLY = 4  # the cost of a math function, or of any loop that NumPy does not vectorise
_SHORT_ROW = 512  # elements, under which NumPy spends longer starting a row than running it
limit = 0

_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
# In the order of `Kind` in bindings/views/values.hpp.
_KINDS: tuple[OperandType, ...] = (*dtypes.ALL, dtypes.bool_, int, float, complex)
# The kinds of dtype on which an operator is Python's, where those are not integers and floats.
_AS_IN_PYTHON = dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", *COMPARISONS], "biuf")
_AS_IN_PYTHON |= {"floor_divide": "iu", "remainder": "iu"}


def set_limit(elements: int) -> None:
    """Calls of cost 1 on fewer elements go to NumPy. With 0, everything is compiled."""
    global limit
    limit = elements
    _core.set_small(elements, elements // COSTLY, _QUIET)


set_limit(0 if settings.always_compile else USUAL_LIMIT)


def is_few(elements: int, cost: float = 1) -> bool:
    return elements * (cost if cost < COSTLY else COSTLY) < limit and not recording.current()


def is_small(data: Any, cost: float = 1) -> TypeGuard[NDArray[Any]]:
    return type(data) is np.ndarray and is_few(data.size, cost)


def cost_of_pass(shape: tuple[int, ...], *arrays: Any) -> float:
    """The cost of one cheap operation over arrays that broadcast to `shape`."""
    if len({data.dtype for data in arrays if data.size > 1}) > 1:  # NumPy casts through buffers
        return COSTLY
    cost = 0.0
    for data in arrays:
        if dtypes.OF_NUMPY[data.dtype].is_half:  # NumPy converts these one at a time
            return COSTLY
        if data.size > 1 and type(data) is np.ndarray:
            if data.shape != shape or not data.flags.forc:
                row = data.shape[-1] if data.strides[-1] == data.itemsize else 1
                cost = max(cost, COSTLY if row < _SHORT_ROW else 2)
            cost = max(cost, data.itemsize / 4)
    return cost or 1


def quietly(function: Callable[..., T], *args: Any, **keywords: Any) -> T:
    """Call `function` with NumPy's floating-point warnings off, since kernels have none."""
    return _QUIET.copy().run(function, *args, **keywords)


class NumpyCall(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Any
    array_uses: int  # the core's count of those, just afterwards


class _Watcher(threading.local):
    calls: list[NumpyCall] | None = None  # those of `call`, while a plan is being made


watcher = _Watcher()


def call(function: Callable[..., Any], /, *arguments: Any) -> View:
    """`quietly`, for a function that gives a new array, which becomes a View.

    Where a `planned` function ends in this, with its own arrays first among the arguments, the core
    makes the same call for later arrays like them. If that raises, the function runs after all.
    """
    result: View = _core.call_numpy(function, *arguments)
    if watcher.calls is not None:
        watcher.calls.append(NumpyCall(function, arguments, result, _core.array_uses()))
    return result


# `call`, for a function that gives a tuple of arrays, or that may decline by giving None.
call_general: Callable[..., Any] = call


@functools.cache
def meaning(name: str, *operands: OperandType) -> Callable[..., Any]:
    """`pk.<name>` as a function of NumPy arrays and numbers of these types."""
    op, (inputs, _) = FUNCTIONS[name], function_signature(name, *operands)
    reference = op.ufunc if inputs[0].kind in op.agrees else op.reference
    assert reference
    types, domain = [dtype.dtype for dtype in inputs], op.domain_for(inputs[-1])

    is_wide = inputs[0].itemsize > 2

    def converting(*values: Any) -> Any:
        return reference(*map(np.asarray, values, types))

    def power(base: Any, exponent: float) -> Any:
        if exponent == 2:
            return np.square(base)
        if exponent == 0.5 and is_wide and base.size and base.item(base.argmin()) > 0:
            return np.sqrt(base)
        is_plain = is_wide and abs(exponent - 0.5) > 0.01  # NumPy's root differs
        return np.power(base, exponent) if is_plain else converting(base, exponent)

    has_number_exponent = isinstance(operands[-1], type) and inputs[0].kind != "c"
    compute: Callable[..., Any] = converting
    if all(map(operator.is_, operands, inputs)):
        compute = reference
    elif name == "pow" and operands[0] is inputs[0] and has_number_exponent:
        compute = power
    elif isinstance(reference, np.ufunc):
        kinds = (x.dtype if isinstance(x, DType) else x for x in operands)
        if name in COMPARISONS or [*reference.resolve_dtypes((*kinds, None))[:-1]] == types:
            compute = reference
    if not domain:
        return compute

    def checked(left: Any, right: Any) -> Any:
        if not domain.holds(int(right) if type(right) is bool else right):
            np.asarray(right, types[-1])  # a number that does not fit is the first complaint
            raise domain.exception(domain.text)
        return compute(left, right)

    return checked


def number_signature(name: str, kinds: list[int]) -> tuple[int, int]:
    """The `Kind` of the operands and of the result, for an operator on elements of these kinds.

    Both are -1 unless Python's operator agrees with `pk.<name>` wherever its result fits. It does
    for float32, since rounding a float64 sum, product or quotient of those gives the float32 one.
    """
    try:
        (operand, *others), result = function_signature(name, *(_KINDS[k] for k in kinds))
    except (TypeError, IndexError):
        return -1, -1
    agrees = operand.kind in _AS_IN_PYTHON.get(name, "iuf") and not operand.is_half
    if not agrees or any(other is not operand for other in others):
        return -1, -1
    return _KINDS.index(operand), _KINDS.index(result)


class _Table(dict[int, Callable[..., Any]]):
    """`meaning` as `_core.call_small` looks it up: by a byte for each operand's kind."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __missing__(self, key: int) -> Callable[..., Any]:
        kinds = key.to_bytes(8).lstrip(b"\0")
        return self.setdefault(key, meaning(self.name, *(_KINDS[kind - 1] for kind in kinds)))


TABLES = {name: _Table(name) for name in FUNCTIONS}
