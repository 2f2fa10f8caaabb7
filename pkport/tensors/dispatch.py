"""Makes the public array functions accept Tensors. The elementwise ones see to that themselves.

Any other function takes a Tensor as it takes another library's array, unless a gradient would be
lost.
"""

from __future__ import annotations

import functools
from typing import Any

from pkport.tensors.functions import ON_TENSORS, Function
from pkport.tensors.tensor import Tensor
from pkport.translator.library.registry import handler_of, translates


def _by_position(on_views: Function, on_tensors: Function) -> Function:
    def function(*args: Any, **keywords: Any) -> Any:
        for each in args:
            if type(each) is Tensor:
                return on_tensors(*args, **keywords)
        return on_views(*args, **keywords) if keywords else on_views(*args)

    return function


def _by_any_argument(on_views: Function, on_tensors: Function) -> Function:
    def function(*args: Any, **keywords: Any) -> Any:
        has_tensor = Tensor in map(type, args) or Tensor in map(type, keywords.values())
        return (on_tensors if has_tensor else on_views)(*args, **keywords)

    return function


def _by_member(on_views: Function, on_tensors: Function) -> Function:
    def function(arrays: Any, /, **keywords: Any) -> Any:
        arrays = [*arrays]
        return (on_tensors if Tensor in map(type, arrays) else on_views)(arrays, **keywords)

    return function


_FINDERS = {
    "concat": _by_member,
    "stack": _by_member,
    "clip": _by_any_argument,
    "diff": _by_any_argument,
}


def accept_tensors(*namespaces: dict[str, Any]) -> None:
    """Replace each function of these modules that has a form for Tensors."""
    for name, on_tensors in ON_TENSORS.items():
        homes = [each for each in namespaces if name in each]
        on_views = homes[0][name]
        function = _FINDERS.get(name, _by_position)(on_views, on_tensors)
        functools.update_wrapper(function, on_views)
        function.__module__ = homes[0]["__name__"]  # where pickle looks for it
        if handler := handler_of(on_views):
            translates(function)(handler)
        for each in homes:
            each[name] = function
