"""Saves the state of any Python object, for a gradient rule that runs later."""

from __future__ import annotations

import io
import pickle
import types
from typing import Any

from pkport.tensors.tensor import Tensor, wrap
from pkport.tensors.values import LazyValue

_CODE = type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType
_PLAIN = {type(None), bool, int, float, str, bytes, bytearray, tuple, list, dict, set, frozenset}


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


class SavedObject:
    """An object, with a copy of the state that it has now."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._references: list[Any] = []
        _Pickler(stream := io.BytesIO(), self._references).dump(value)
        self._pickle = stream.getvalue()

    def _state(self) -> tuple[bytes, list[int]]:
        return self._pickle, [*map(id, self._references)]

    def restore(self) -> Any:
        """The object itself if it has not changed, and otherwise a copy of it as it was."""
        if SavedObject(self._value)._state() == self._state():
            return self._value
        return _Unpickler(io.BytesIO(self._pickle), self._references).load()
