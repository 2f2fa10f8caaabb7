"""What `Fused.schedule` does: watch one call, list its kernels, and undo its writes."""

from __future__ import annotations

import gc
import itertools
import textwrap
import weakref
from collections.abc import Iterable
from typing import Any

from pkport import _core, strided
from pkport.array.kernels.mapping import copy_into, copy_of
from pkport.classifier import is_usable
from pkport.graph.segments import SegmentPlan
from pkport.parallel.request import Request
from pkport.runtime import profiling
from pkport.strided import Data
from pkport.views.view import View


def as_text(parts: Iterable[object]) -> str:
    """Plans and launches in the order that they run. Equal neighbours are the passes of a loop."""
    lines = []
    for part, equals in itertools.groupby(parts):
        count, text = len([*equals]), str(part)
        if text:
            lines.append(f"{count} times:\n{textwrap.indent(text, '  ')}" if count > 1 else text)
    return "\n".join(lines) or "nothing to run"


class Rehearsal:
    """Observes one fused call. The core calls `save` and the `note_` methods."""

    def __init__(self) -> None:
        self._parts: list[SegmentPlan | str] = []
        self._saved: dict[Any, tuple[Data, Data]] = {}
        self._views: list[weakref.ref[View]] = []

    def note_plan(self, plan: SegmentPlan) -> None:
        self._parts.append(plan)

    def note_launch(self, fields: tuple[Any, ...], executable: Any) -> None:
        """Note a launch that could not be queued."""
        request = Request.from_core(fields)
        label = request.label or profiling.name_of(request.work)
        extents = " x ".join(map(str, request.extents))
        loops = textwrap.indent(executable.lowered.loop_tree(), "  ")
        self._parts.append(f"kernel {label}, over {extents} on {request.space.name}\n{loops}")

    def note_view(self, view: View) -> None:
        self._views.append(weakref.ref(view))

    def save(self, data: Data) -> None:
        """Keep the elements of `data` for `undo`, before a call that may write to them."""
        key = strided.address(data), data.shape, data.strides, data.dtype
        is_writeable = strided.is_writeable(data) and _core.has_distinct_elements(data)
        if key not in self._saved and is_writeable and is_usable(data):
            self._saved[key] = data, copy_of(data)

    def undo(self) -> None:
        """Restore the saved elements, unless the call kept a new View.

        Such a call has advanced its own state, and its other writes must stay consistent with that.
        """
        if any(view() is not None for view in self._views):
            gc.collect()
        if all(view() is None for view in self._views):
            for data, elements in reversed(self._saved.values()):
                copy_into(data, elements)

    def __str__(self) -> str:
        return as_text(self._parts)
