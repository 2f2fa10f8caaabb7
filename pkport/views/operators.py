"""View's operators and methods. They run kernels, so they alone refer to a later layer."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pkport import strided
from pkport._core import call_small, queue_update
from pkport.runtime import recording
from pkport.strided import Data
from pkport.views.small import TABLES


@functools.cache
def _later() -> ModuleType:
    from pkport.array import methods

    return methods


def _unary(name: str) -> Callable[[Any], Any]:
    table = TABLES[name]

    def method(self: Any, /) -> Any:
        found = call_small(table, self)
        return _later().operator(name, self) if found is None else found

    return method


def _binary(name: str) -> Callable[[Any, Any], Any]:
    table = TABLES[name]

    def method(self: Any, other: Any, /) -> Any:
        found = call_small(table, self, other)
        return _later().operator(name, self, other) if found is None else found

    return method


def _carries_over(element: Any) -> bool:
    """In a graph, `total += x` must reach the next iteration, and rebinding the name would not."""
    recorder = recording.current()
    return bool(recorder and recorder.is_replayed and not strided.is_traced(element._array))


def _three_forms(name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    """`a + b`, `b + a` and `a += b`."""
    table, plain = TABLES[name], _binary(name)

    def reflected(self: Any, other: Any, /) -> Any:
        found = call_small(table, other, self)
        return _later().operator(name, other, self) if found is None else found

    def in_place(self: Any, other: Any, /) -> Any:
        if self._is_element and not _carries_over(self):
            return plain(self, other)
        if queue_update(table, self, other):
            return self
        if (found := call_small(table, self, other)) is not None:
            data, result = self._array, found._array
            if result.dtype is data.dtype and result.shape == data.shape:
                self[...] = result
                return self
        return _later().operator(name, self, other, in_place=True)

    return plain, reflected, in_place


def _method(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **keywords: Any) -> Any:
        return _later().method(name, self, args, keywords)

    method.__name__, method.__doc__ = name, f"As NumPy's `ndarray.{name}`."
    return method


def _attribute(name: str, summary: str) -> Any:
    def get(self: Any) -> Any:
        return getattr(_later(), name)(self)

    def put(self: Any, value: Any) -> None:
        get(self)[...] = value  # as `z.real += 1` ends by doing

    return property(get, put if name in ("real", "imag") else None, doc=summary)


class Operators:
    __slots__: tuple[str, ...] = ()

    if TYPE_CHECKING:

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
    else:
        __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __add__, __radd__, __iadd__ = _three_forms("add")
    __sub__, __rsub__, __isub__ = _three_forms("subtract")
    __mul__, __rmul__, __imul__ = _three_forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _three_forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_forms("floor_divide")
    __mod__, __rmod__, __imod__ = _three_forms("remainder")
    _power, __rpow__, __ipow__ = _three_forms("pow")
    __and__, __rand__, __iand__ = _three_forms("bitwise_and")
    __or__, __ror__, __ior__ = _three_forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _three_forms("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _three_forms("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _three_forms("bitwise_right_shift")

    def __pow__(self: Any, other: Any, /, modulus: Any = None) -> Any:
        if modulus is None:
            return self._power(other)
        return pow(*map(operator.index, (self, other, modulus)))

    def __divmod__(self: Any, other: Any, /) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any, /) -> tuple[Any, Any]:
        return other // self, other % self

    def __matmul__(self, other: Any, /) -> Any:
        return _later().product(self, other)

    def __rmatmul__(self, other: Any, /) -> Any:
        return _later().product(other, self)

    def __imatmul__(self, other: Any, /) -> Any:
        return _later().product(self, other, in_place=True)

    def __array_ufunc__(self, ufunc: Any, how: str, /, *inputs: Any, **keywords: Any) -> Any:
        return _later().ufunc(ufunc, how, inputs, keywords)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        namespace: ModuleType = _later().namespace(api_version)
        return namespace

    T = _attribute("transposed", "The transpose of a matrix, over the same memory.")
    mT = _attribute("matrix_transpose", "The last two axes swapped, over the same memory.")
    real = _attribute("real", "The real parts, over the same memory.")
    imag = _attribute("imag", "The imaginary parts, over the same memory.")

    all, any, argmax, argmin = map(_method, ("all", "any", "argmax", "argmin"))
    max, min, prod, sum = map(_method, ("max", "min", "prod", "sum"))
    mean, std, var = map(_method, ("mean", "std", "var"))
    astype, copy, ravel, reshape = map(_method, ("astype", "copy", "ravel", "reshape"))
    conj, flatten, transpose = map(_method, ("conj", "flatten", "transpose"))

    def fill(self, value: Any) -> None:
        """Set every element to `value`."""
        _later().fill(self, value)

    def to_device(self, device: Any, /, *, stream: None = None) -> Any:
        """This View on `device`: 'cpu', 'cuda' or a GPU's number. A copy, unless it is there."""
        if stream is not None:
            raise ValueError("to_device takes no stream: the copy is complete when it returns")
        return _later().to_device(self, device)

    def from_numpy(self, array: Any, /) -> None:
        """Copy in an array of the same shape."""
        _later().deep_copy(self, array)

    # The core calls these two for whatever NumPy should not do for it.
    def _select(self, key: Any) -> Any:
        return _later().select(self, key)

    def _assign(self, key: Any, value: Any) -> None:
        _later().assign(self, key, value)

    @staticmethod
    def _copy(target: Data, source: Data) -> None:
        _later().copy_into(target, source)
