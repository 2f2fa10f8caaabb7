"""The Views that replace ndarrays in a fused call. They use NumPy for what a View cannot do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pkport.views.view import View

_WRITERS = np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask
_NEED_NDARRAYS = *_WRITERS, np.result_type
_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
_PURE = (
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r")),
    *("__lt__", "__le__", "__gt__", "__ge__", "astype", "ravel", "flatten", "max", "min"),
)
_IN_PLACE = "__iadd__", "__isub__", "__imul__", "__itruediv__"
_NO_ARRAY = np.empty(0)


def _call_on_ndarrays(function: Any, args: Any, keywords: Mapping[str, Any]) -> Any:
    """Calls `function` with the ndarray of each stand-in, also of those in lists and tuples."""

    def unwrap(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(unwrap, value))
        return value.data if isinstance(value, NumPyStandIn) else value

    return function(*unwrap(args), **{key: unwrap(x) for key, x in keywords.items()})


class NumPyStandIn(View):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'View' object has no attribute '{name}'")
        return getattr(self.data, name)

    @property
    def T(self) -> Any:
        """The axes reversed, at any rank."""
        return self.transpose()

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        """Run NumPy's implementation. It can read a View, but needs a real ndarray to write to."""

        def call(*args: Any, **keywords: Any) -> Any:
            return _NO_ARRAY.__array_function__(function, (), args, keywords)

        if function in _NEED_NDARRAYS or keywords.get("out") is not None:
            return _call_on_ndarrays(call, args, keywords)
        return call(*args, **keywords)


def _with_numpy_fallback(name: str, refusals: tuple[type[Exception], ...]) -> Callable[..., Any]:
    view_method = getattr(View, name)

    def method(self: NumPyStandIn, *args: Any, **keywords: Any) -> Any:
        try:
            return view_method(self, *args, **keywords)
        except refusals:
            pass  # NumPy accepts more, or raises its own error
        return _call_on_ndarrays(getattr(self.data, name), args, keywords)

    return method


for _name in _PURE:
    setattr(
        NumPyStandIn, _name, _with_numpy_fallback(_name, (TypeError, ValueError, ZeroDivisionError))
    )
for _name in _IN_PLACE:  # a TypeError comes before any write
    setattr(NumPyStandIn, _name, _with_numpy_fallback(_name, (TypeError,)))
