"""A fused function sees NumPy's and CuPy's arrays as Views, so that their operators are recorded.

PyTorch's tensors stay as they are, since its methods and promotion mean other things than a View's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pkport import _core, classifier
from pkport.graph import escapes
from pkport.graph.stand_ins import NumPyStandIn
from pkport.views.view import View, share

# A function that uses one of these names keeps its ndarrays: they tell a View from an ndarray
# without calling any method of the stand-in. `shuffle` would even lose rows.
_NEED_NDARRAYS = {"shuffle", "ndarray", "isscalar", "errstate", "from_numpy"}


def _map_tuples(leaf: Callable[[Any], Any], value: Any) -> Any:
    """Apply `leaf` inside tuples. Lists and dicts are not copied: the function may change them."""
    kind = type(value)
    if not (kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))):
        return leaf(value)
    items = [_map_tuples(leaf, item) for item in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return tuple(items) if kind is tuple else kind._make(items)


def _stand_in(value: Any) -> View | None:
    """A View of `value`, or None if a View could not replace it, as for a float16 array."""
    is_numpy = type(value) is np.ndarray  # a subclass has behaviour of its own
    if not is_numpy and classifier.kind_of(value) is not classifier.ValueKind.CUPY:
        return None
    try:
        data = classifier.adapt(value)
    except TypeError:
        return None
    if not classifier.is_usable(data):
        return None
    view = share(data)
    if is_numpy:
        view.__class__ = NumPyStandIn
    return view


class StandIns:
    """One call's arguments, with a View in place of each foreign array.

    `unshared` lists the large Views that the function can reach only through its parameters.
    """

    def __init__(self, function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> None:
        self.kind: type[View] | None = None  # the class of the Views that the call makes
        self._views: dict[int, View] = {}  # by the id of the original
        self._originals: dict[int, Any] = {}  # by the id of the View
        self._large: list[View] = []
        self._others: list[Any] = [function]
        code = getattr(function, "__code__", None)
        names = escapes.names_in(code) if code else frozenset()
        self._keeps_ndarrays = bool(names & _NEED_NDARRAYS) or "raise" in np.geterr().values()
        self.args = _map_tuples(self._replace, args)
        self.keywords = {key: _map_tuples(self._replace, arg) for key, arg in keywords.items()}
        self.unshared = escapes.unreachable(self._large, self._others) if self._large else []

    def _replace(self, value: Any) -> Any:
        view = value if isinstance(value, View) else self._views.get(id(value))
        if view is None:
            is_kept = self._keeps_ndarrays and isinstance(value, np.ndarray)
            if is_kept or (view := _stand_in(value)) is None:
                self._others.append(value)
                return value
            self._views[id(value)], self._originals[id(view)] = view, value
        if type(view) is NumPyStandIn:
            self.kind = NumPyStandIn
        if _core.needs_trust(view):
            self._large.append(view)
        return view

    def restored(self, result: Any) -> Any:
        """`result`, with each stand-in replaced by the argument that it stood for."""
        if isinstance(result, View):
            return self._originals.get(id(result), result)
        if isinstance(result, tuple):
            return _map_tuples(lambda x: x if isinstance(x, tuple) else self.restored(x), result)
        if type(result) in (list, dict) and self._originals:
            for key, item in [*(result.items() if type(result) is dict else enumerate(result))]:
                if isinstance(item, View):
                    result[key] = self.restored(item)
        return result
