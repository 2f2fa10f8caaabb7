"""Functions of Views, such as launches of workunits, with a gradient that their author gives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pkport import classifier
from pkport.tensors import pending
from pkport.tensors.inputs import read_only, snapshot
from pkport.tensors.saved import SavedObject
from pkport.tensors.tape import Link, is_recording
from pkport.tensors.tensor import Tensor, wrap
from pkport.tensors.values import LazyValue, TensorType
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
        entries = [getattr(x, "_entry", None) if is_recording.get() else None for x in arguments]
        values = [*map(_freeze, arguments)]
        keywords = {key: _freeze_keyword(name, key, x) for key, x in keywords.items()}
        result = _checked_result(name, forward(*values, **keywords))
        kind = result.type.dtype.kind
        if not any(entries) or kind not in "fc":
            return wrap(result)
        if kind == "c":
            raise TypeError(f"{name}: a complex result cannot carry a gradient; use .detach()")
        needed = {k: arguments[k]._value.type for k, entry in enumerate(entries) if entry}
        unclaimed: dict[int, LazyValue] = {}
        saved = _map_leaves(_save, (values, keywords))  # with what `forward` left in the objects

        def gradient_of(place: int, gradient: LazyValue) -> LazyValue:
            # The links are followed in order, and one call of `backward` serves them all.
            if place == min(needed):
                g, out = (read_only(pending.data_of(x)) for x in (gradient, result))
                by_position, by_name = _map_leaves(_restore, saved)
                returned = backward(g, out, *by_position, **by_name)
                unclaimed.update(_checked_gradients(name, returned, len(by_position), needed))
            return unclaimed.pop(place)

        links: list[Link] = [
            (arguments[k]._entry, functools.partial(gradient_of, k), ()) for k in needed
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


def _freeze(value: Any) -> Any:
    """Copy the arrays in `value`, since `backward` must later see what `forward` saw."""
    if isinstance(value, Tensor):
        return read_only(value._view())
    return _map_leaves(_freeze_item, value)


def _freeze_item(value: Any) -> Any:
    if isinstance(value, Tensor) and value.requires_grad and is_recording.get():
        raise TypeError(
            "a Tensor in a list, a tuple or a dict would lose its gradient, so pass it as an "
            "argument of its own, or .detach()"
        )
    if isinstance(value, Tensor):
        return _freeze(value)
    return value if classifier.array_of(value) is None else read_only(snapshot(value).data)


def _freeze_keyword(name: str, key: str, value: Any) -> Any:
    if isinstance(value, Tensor) and value.requires_grad and is_recording.get():
        raise TypeError(
            f"{name}: '{key}' requires a gradient, so pass it by position, or .detach()"
        )
    return _freeze(value)


def _checked_result(name: str, value: Any) -> LazyValue:
    if value is None or isinstance(value, tuple):
        raise TypeError(f"{name} must return one array or number, not {value!r:.40}")
    return snapshot(value)


def _checked_gradients(
    name: str, returned: Any, count: int, needed: dict[int, TensorType]
) -> dict[int, LazyValue]:
    listed: Sequence[Any] = returned if isinstance(returned, tuple) else (returned,)
    if len(listed) != count:
        raise TypeError(
            f"the backward of {name} gave {len(listed)} gradients for {count} arguments"
        )
    gradients = {}
    for k, operand in needed.items():
        if listed[k] is None:
            raise TypeError(
                f"the backward of {name} gave no gradient for argument {k}, which requires one; "
                "pass its .detach() to go on without"
            )
        gradients[k] = snapshot(listed[k], operand.dtype, operand.device)
        if (shape := gradients[k].type.shape) != operand.shape:
            raise ValueError(
                f"the backward of {name} gave a gradient of shape {shape} for argument {k}, "
                f"of shape {operand.shape}"
            )
    return gradients
