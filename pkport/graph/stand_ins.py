"""Views in the place of NumPy's and PyTorch's arrays. What a View cannot do, they hand back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pkport import strided
from pkport.views.view import View

_WRITERS = np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask
_NO_ARRAY = np.empty(0)


def _call_with(
    native: Callable[[Any], Any], function: Any, args: Any, keywords: Mapping[str, Any]
) -> Any:
    """Calls it with `native` of each argument, and of each item of a list or a tuple."""

    def unwrapped(value: Any) -> Any:
        return type(value)(map(unwrapped, value)) if type(value) in (tuple, list) else native(value)

    return function(*unwrapped(args), **{key: unwrapped(x) for key, x in keywords.items()})


def _require_attribute(kind: type, name: str) -> None:
    if name.startswith("_") or not hasattr(kind, name):
        raise AttributeError(f"'View' object has no attribute '{name}'")


class NumPyStandIn(View):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        _require_attribute(np.ndarray, name)
        return getattr(self.data, name)

    @property
    def T(self) -> Any:
        """The axes reversed, at any rank."""
        return self.transpose()

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        """NumPy's own code, which calls a View's methods, but writes only to a real ndarray."""

        def call(*args: Any, **keywords: Any) -> Any:
            return _NO_ARRAY.__array_function__(function, (), args, keywords)

        writes = function in _WRITERS or keywords.get("out") is not None
        return _call_with(_as_ndarray, call, args, keywords) if writes else call(*args, **keywords)


def _as_ndarray(value: Any) -> Any:
    return value.data if isinstance(value, NumPyStandIn) else value


def _torch_or_own(name: str) -> Callable[..., Any]:
    def method(self: TorchStandIn, *args: Any, **keywords: Any) -> Any:
        if keywords.keys().isdisjoint(("dim", "keepdim", "unbiased")):
            return getattr(View, name)(self, *args, **keywords)
        return getattr(_as_tensor(self), name)(*args, **keywords)

    return method


class TorchStandIn(View):
    __slots__ = ()

    def stand_for(self, tensor: Any) -> None:
        self.__dict__["_original"] = tensor

    def __getattr__(self, name: str) -> Any:
        _require_attribute(sys.modules["torch"].Tensor, name)
        return getattr(_as_tensor(self), name)

    all, any, argmax, argmin = map(_torch_or_own, ("all", "any", "argmax", "argmin"))
    max, min, prod, sum = map(_torch_or_own, ("max", "min", "prod", "sum"))
    mean, std, var = map(_torch_or_own, ("mean", "std", "var"))

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _call_with(_as_tensor, function, args, kwargs or {})


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, TorchStandIn):
        return value
    # The queue takes this reference for an alias, and so leaves no more work on the memory pending.
    value.__dict__["_exported"] = value._array
    tensor = value.__dict__.get("_original")  # which a copy of the View inherits
    is_own = tensor is not None and tensor.data_ptr() == strided.address(value._array)
    return tensor if is_own else sys.modules["torch"].from_dlpack(value)
