"""The methods that PyKokkos's View has for changing its shape or dtype in place."""

from __future__ import annotations

from typing import Any

from pkport import dtypes
from pkport.runtime import recording
from pkport.view_fields import memory_of, set_memory
from pkport.views import storage
from pkport.views.view import View, add_methods, empty


def _move(view: View, destination: View) -> None:
    recording.note_move(memory_of(view))
    set_memory(view, memory_of(destination))


@add_methods
class _InPlaceMethods:
    def resize(self: Any, axis: int, size: int) -> None:
        """Change one extent, zeroing what is new. Earlier slices keep the old memory."""
        recording.require_readable(memory_of(self))
        self.extent(axis)  # raises IndexError for a bad axis
        extents = list(self.shape)
        extents[axis] = size
        shape = storage.as_shape(extents)
        resized = empty(shape, self.dtype, self.layout, self.device, zeroed=True, space=self.space)
        overlap = tuple(slice(min(pair)) for pair in zip(self.shape, shape, strict=True))
        resized[overlap] = self[overlap]
        _move(self, resized)

    def set_precision(self: Any, dtype: Any) -> None:
        """Convert the elements to `dtype`. Earlier slices keep the old memory."""
        recording.require_readable(memory_of(self))
        dtype = dtypes.of_elements(dtype)
        converted = empty(self.shape, dtype, self.layout, self.device, space=self.space)
        converted[...] = self
        _move(self, converted)
