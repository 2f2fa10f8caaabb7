"""Functions of Views, such as launches of workunits, with a gradient that their author gives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pkport import classifier
from pkport.runtime.devices import Device
from pkport.tensors import pending
from pkport.tensors.inputs import read_only, snapshot
from pkport.tensors.nodes import Node, Spec
from pkport.tensors.saved import SavedObject
from pkport.tensors.tape import Link, is_recording
from pkport.tensors.tensor import Tensor, wrap
from pkport.views.view import View

_IMMUTABLE = {View, type(None), bool, int, float, complex, str}  # the Views are read-only copies


def differentiable(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """A function of Tensors that computes `forward(*arguments)`, with each array as a View.

    `backward(gradient, result, *arguments)` gives a gradient for each argument: as a tuple if there
    are several, with None for one that never requires it. Both also get the call's keywords.

    >>> @pk.workunit
    ... def cube(i, out, x):
    ...     out[i] = x[i] ** 3
    >>> def forward(x):
    ...     pk.parallel_for(len(x), cube, out=(out := pk.empty_like(x)), x=x)
    ...     return out
    >>> cubed = pk.differentiable(forward, lambda gradient, result, x: 3 * x * x * gradient)
    >>> x = pk.Tensor([1.0, 2.0], requires_grad=True)
    >>> pk.sum(cubed(x)).backward()
    >>> x.grad
    Tensor([ 3., 12.], float64)
    """
    if not (callable(forward) and callable(backward)):
        raise TypeError("differentiable takes two functions: forward and backward")
    name = getattr(forward, "__name__", "forward")

    @functools.wraps(forward)
    def function(*arguments: Any, **keywords: Any) -> Tensor:
        origins = [getattr(x, "_origin", None) if is_recording.get() else None for x in arguments]
        values = [*map(_frozen, arguments)]
        keywords = {key: _frozen_keyword(name, key, x) for key, x in keywords.items()}
        result = _result(name, forward(*values, **keywords))
        kind = result.spec.dtype.kind
        if not any(origins) or kind not in "fc":
            return wrap(result)
        if kind == "c":
            raise TypeError(f"{name}: a complex result cannot carry a gradient; use .detach()")
        needed = {k: arguments[k]._node.spec for k, origin in enumerate(origins) if origin}
        found: dict[int, Node] = {}
        saved = _map_leaves(_save, (values, keywords))  # with what `forward` left in the objects

        def gradient_of(place: int, gradient: Node) -> Node:
            if place == min(
                needed
            ):  # the links are followed in order, and one call serves them all
                own, out = (read_only(pending.value_of(each)) for each in (gradient, result))
                by_position, by_name = _map_leaves(_restore, saved)
                given = backward(own, out, *by_position, **by_name)
                found.update(_gradients(name, given, len(by_position), needed))
            return found.pop(place)

        links: list[Link] = [
            (arguments[k]._origin, functools.partial(gradient_of, k), ()) for k in needed
        ]
        return wrap(result, links)

    return function


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Rebuilds nested lists, tuples, named tuples and dicts with `function` of their items."""
    if type(value) is dict:
        return {key: _map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(function, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make") and not getattr(value, "__dict__", {}):
        return value._make(_map_leaves(function, item) for item in value)
    return function(value)


def _save(value: Any) -> Any:
    return value if type(value) in _IMMUTABLE else SavedObject(value)


def _restore(value: Any) -> Any:
    return value.restore() if type(value) is SavedObject else value


def _frozen(value: Any) -> Any:
    """`backward` runs later, and must see the values that `forward` did."""
    if isinstance(value, Tensor):
        return read_only(value._view())
    return _map_leaves(_frozen_item, value)


def _frozen_item(value: Any) -> Any:
    if isinstance(value, Tensor) and value.requires_grad and is_recording.get():
        raise TypeError(
            "a Tensor in a list, a tuple or a dict would lose its gradient, so pass it as an "
            "argument of its own, or .detach()"
        )
    if isinstance(value, Tensor):
        return _frozen(value)
    return value if classifier.array_of(value) is None else read_only(snapshot(value).value)


def _frozen_keyword(name: str, key: str, value: Any) -> Any:
    if isinstance(value, Tensor) and value.requires_grad and is_recording.get():
        raise TypeError(
            f"{name}: '{key}' requires a gradient, so pass it by position, or .detach()"
        )
    return _frozen(value)


def _result(name: str, value: Any) -> Node:
    if value is None or isinstance(value, tuple):
        raise TypeError(f"{name} must return one array or number, not {value!r:.40}")
    return snapshot(value)


def _gradients(name: str, given: Any, count: int, needed: dict[int, Spec]) -> dict[int, Node]:
    listed: Sequence[Any] = given if isinstance(given, tuple) else (given,)
    if len(listed) != count:
        raise TypeError(
            f"the backward of {name} gave {len(listed)} gradients for {count} arguments"
        )
    found = {}
    for k, spec in needed.items():
        if listed[k] is None:
            raise TypeError(
                f"the backward of {name} gave no gradient for argument {k}, which requires one; "
                "pass its .detach() to go on without"
            )
        found[k] = snapshot(listed[k], spec.dtype, Device(spec.gpu))
        if (shape := found[k].spec.shape) != spec.shape:
            raise ValueError(
                f"the backward of {name} gave a gradient of shape {shape} for argument {k}, "
                f"of shape {spec.shape}"
            )
    return found
