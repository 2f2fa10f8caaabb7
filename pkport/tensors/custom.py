"""Functions of Views, such as launches of workunits, with a gradient that their author gives."""

from __future__ import annotations

import functools
import io
import pickle
import types
from collections.abc import Callable, Sequence
from typing import Any

from pkport import classifier
from pkport.tensors import pending
from pkport.tensors.inputs import read_only, snapshot
from pkport.tensors.tape import Link, is_recording
from pkport.tensors.tensor import Tensor, wrap
from pkport.tensors.values import LazyValue, TensorType
from pkport.views.view import View

_IMMUTABLE = {View, type(None), bool, int, float, complex, str}  # the Views are read-only copies
_CODE = type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType
_PLAIN = {type(None), bool, int, float, str, bytes, bytearray, tuple, list, dict, set, frozenset}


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
        values = [_freeze(name, x) for x in arguments]
        keywords = {key: _freeze(name, x, key) for key, x in keywords.items()}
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
    return value if type(value) in _IMMUTABLE else _SavedObject(value)


def _restore(value: Any) -> Any:
    return value.restore() if type(value) is _SavedObject else value


def _freeze(name: str, value: Any, key: str | None = None) -> Any:
    """Copy the arrays in an argument, since `backward` must later see what `forward` saw."""

    def freeze_item(item: Any) -> Any:
        if isinstance(item, Tensor) and item.requires_grad and is_recording.get():
            if item is not value:
                raise TypeError(
                    "a Tensor in a list, a tuple or a dict would lose its gradient, so pass it as "
                    "an argument of its own, or .detach()"
                )
            if key:
                raise TypeError(
                    f"{name}: '{key}' requires a gradient, so pass it by position, or .detach()"
                )
        if isinstance(item, Tensor):
            return read_only(item._view())
        return item if classifier.array_of(item) is None else read_only(snapshot(item).data)

    return _map_leaves(freeze_item, value)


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


def _has_state_to_copy(value: Any) -> bool:
    """False for code, and for what cannot be pickled, such as a lock or an open file."""
    if type(value) in _PLAIN or type(value) is pickle.PickleBuffer:
        return True
    if isinstance(value, _CODE):
        return False
    try:
        return not isinstance(value.__reduce_ex__(pickle.HIGHEST_PROTOCOL), str)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError):
        return False


class _Pickler(pickle.Pickler):
    """Whatever has no state to copy is held by reference, as is a Tensor's immutable value."""

    def __init__(self, stream: io.BytesIO, references: list[Any]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._references = references

    def persistent_id(self, part: Any) -> int | None:
        if type(part) is not Tensor and _has_state_to_copy(part):
            return None
        self._references.append(part._value if type(part) is Tensor else part)
        return len(self._references) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, references: list[Any]) -> None:
        super().__init__(stream)
        self._references = references

    def persistent_load(self, number: int) -> Any:
        part = self._references[number]
        return wrap(part) if type(part) is LazyValue else part


class _SavedObject:
    """An object, with a copy of the state that it has now, for a `backward` that runs later."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._references: list[Any] = []
        _Pickler(stream := io.BytesIO(), self._references).dump(value)
        self._pickle = stream.getvalue()

    def _state(self) -> tuple[bytes, list[int]]:
        return self._pickle, [*map(id, self._references)]

    def restore(self) -> Any:
        """The object itself if it has not changed, and otherwise a copy of it as it was."""
        if _SavedObject(self._value)._state() == self._state():
            return self._value
        return _Unpickler(io.BytesIO(self._pickle), self._references).load()
