"""The operators and reduction methods of a Tensor, and how NumPy's ufuncs treat one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from pkport import classifier
from pkport.array import methods
from pkport.array.api import products, searching, statistics
from pkport.array.api.elementwise_functions import require_fit
from pkport.backends.interface import HOST
from pkport.classifier import TensorBase
from pkport.tensors.calls import (
    apply,
    elementwise,
    elementwise_call,
    function_call,
    record,
    record_many,
)
from pkport.tensors.pending import local
from pkport.tensors.reading import ReadableTensor
from pkport.tensors.tape import is_recording
from pkport.views.view import View

if TYPE_CHECKING:
    from pkport.tensors.tensor import Tensor

_ARRAYS = View, np.ndarray, list, tuple, *classifier.NUMBERS, TensorBase


def require_no_gradient(target: Tensor, value: Any) -> None:
    if is_recording.get() and (target._entry or getattr(value, "_entry", None)):
        raise RuntimeError(
            "an in-place change would lose a gradient. Write `t = t + x`, update weights under "
            "`with pk.no_grad():`, or .detach() what requires one."
        )


def convert_like(tensor: Tensor, like: Tensor) -> Tensor:
    tensor = tensor if tensor.device == like.device else tensor.to_device(like.device)
    return tensor if tensor.dtype is like.dtype else tensor.astype(like.dtype)


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda self: apply(elementwise_call, (name, None), (self,))


def _binary(name: str, *, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    is_product, takes_floats = name == "matmul", name != "pow"
    trace = function_call if is_product else elementwise_call
    settings = (products.matmul, 0, ()) if is_product else (name, None)

    def method(self: Tensor, other: Any, /) -> Any:
        pair = (other, self) if reflected else (self, other)
        if type(other) is type(self) or (type(other) is float and takes_floats):
            return apply(trace, settings, pair)
        if not isinstance(other, _ARRAYS) and not classifier.is_usable(classifier.adapt(other)):
            return NotImplemented
        return apply(trace, settings, pair) if is_product else elementwise(name, *pair)

    return method


def _arithmetic(name: str) -> tuple[Callable[[Tensor, Any], Any], ...]:
    """The methods for `a + b`, `b + a` and `a += b`."""
    plain = _binary(name)

    def in_place(self: Tensor, other: Any, /) -> Any:
        require_no_gradient(self, other)
        if (result := plain(self, other)) is NotImplemented:
            return result
        if result._value.type is not self._value.type:
            target = self._value.type.layout(self.device)
            require_fit(name, target, result.shape, result.dtype, HOST)
            result = convert_like(result, self)
        self._value = result._value
        local.pending.holders.append(ref(self))
        return self

    return plain, _binary(name, reflected=True), in_place


def _reduction(name: str) -> Callable[..., Tensor]:
    function = getattr(searching if name.startswith("arg") else statistics, name)

    def method(self: Tensor, /, axis: Any = None, **options: Any) -> Tensor:
        options = {key: value for key, value in options.items() if value is not None}
        if "ddof" in options:
            options["correction"] = options.pop("ddof")
        return record(function, self, axis, **options)

    method.__name__, method.__doc__ = name, f"`pk.{name}` of this Tensor."
    return method


class TensorOperators(ReadableTensor):
    __slots__ = ()

    __hash__ = object.__hash__
    if TYPE_CHECKING:

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
    else:
        __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("bitwise_right_shift")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")

    all, any, argmax, argmin = map(_reduction, ("all", "any", "argmax", "argmin"))
    max, min, prod, sum = map(_reduction, ("max", "min", "prod", "sum"))
    mean, std, var = map(_reduction, ("mean", "std", "var"))

    def __array_ufunc__(self, ufunc: Any, how: str, /, *args: Any, **keywords: Any) -> Any:
        if how == "__call__" and not keywords:
            if ufunc is np.matmul:
                return record_many(products.matmul, *args)
            if name := methods.NAME_OF_UFUNC.get(ufunc):
                return elementwise(name, *args)
        written = *keywords.get("out", ()), *args[: how == "at"]
        if type(self) in map(type, written):
            raise TypeError(f"NumPy's {ufunc.__name__} cannot write into a Tensor")
        plain = (np.asarray(x) if isinstance(x, TensorBase) else x for x in args)
        keywords = {
            k: np.asarray(x) if isinstance(x, TensorBase) else x for k, x in keywords.items()
        }
        return getattr(ufunc, how)(*plain, **keywords)

    def __contains__(self, value: Any) -> bool:
        return bool(statistics.any(self == value))
