"""View's operators and bulk writes. They run kernels, so they alone refer to a later layer."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pkport import dtypes
from pkport._core import ViewBase
from pkport.strided import Data
from pkport.translator.arithmetic import OPERATORS

_NUMBERS = {*dtypes.OF_PYTHON, *(dtype.dtype.type for dtype in dtypes.ALL)}


def _apply(name: str, *operands: Any, in_place: bool = False) -> Any:
    scalars = []
    for each in operands:
        if type(each) in _NUMBERS:
            scalars.append(each)
        elif getattr(each, "_is_element", False):
            scalars.append((element := each)._array[()])
    if len(scalars) == len(operands):
        result = ViewBase.__new__(type(element))
        result._array, result._is_element = np.asarray(OPERATORS[name](*scalars)), True
        return result

    return _view_operator()(name, operands, in_place=in_place)


@functools.cache
def _view_operator() -> Callable[..., Any]:
    from pkport.array.elementwise import view_operator

    return view_operator


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: _apply(name, self)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: _apply(name, self, other)


def _three_forms(name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    """`a + b`, `b + a` and `a += b`."""
    return (
        _binary(name),
        lambda self, other: _apply(name, other, self),
        lambda self, other: _apply(name, self, other, in_place=True),
    )


class Operators:
    __slots__ = ()

    __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("absolute"), _unary("invert")
    __add__, __radd__, __iadd__ = _three_forms("add")
    __sub__, __rsub__, __isub__ = _three_forms("subtract")
    __mul__, __rmul__, __imul__ = _three_forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _three_forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_forms("floor_divide")
    __mod__, __rmod__, __imod__ = _three_forms("remainder")
    __rpow__, __ipow__ = _three_forms("power")[1:]
    __and__, __rand__, __iand__ = _three_forms("bitwise_and")
    __or__, __ror__, __ior__ = _three_forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _three_forms("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _three_forms("left_shift")
    __rshift__, __rrshift__, __irshift__ = _three_forms("right_shift")

    def __pow__(self: Any, other: Any, modulus: Any = None) -> Any:
        if modulus is None:
            return _apply("power", self, other)
        return pow(*map(operator.index, (self, other, modulus)))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _apply("floor_divide", self, other), _apply("remainder", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return _apply("floor_divide", other, self), _apply("remainder", other, self)

    def fill(self, value: Any) -> None:
        """Set every element to `value`."""
        from pkport.array.creation import fill

        fill(self, value)

    def to_device(self, device: Any, /, *, stream: None = None) -> Any:
        """This View on `device`: 'cpu', 'cuda' or a GPU's number. A copy, unless it is there."""
        from pkport.array.copies import to_device

        if stream is not None:
            raise ValueError("to_device takes no stream: the copy is complete when it returns")
        return to_device(self, device)

    def from_numpy(self, array: Any, /) -> None:
        """Copy in an array of the same shape."""
        from pkport.array.copies import deep_copy

        deep_copy(self, array)

    @staticmethod
    def _copy(target: Data, source: Data) -> None:
        from pkport.array.mapping import copy_into

        copy_into(target, source)
