"""`pk.Graph`: declare work once, and run it many times with no Python in between."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from pkport import _core, strided
from pkport.errors import TracingError
from pkport.graph.trace import Trace
from pkport.ir.buffers import buffer_of
from pkport.parallel import arenas
from pkport.parallel.launch import Launch
from pkport.parallel.programs import Executor, window_in
from pkport.parallel.replay import Replay
from pkport.runtime import recording
from pkport.view_fields import memory_of, set_flags, set_memory
from pkport.views import storage


class Graph:
    """Inside `with graph:`, this thread's array calls and launches are recorded, and not run.

    >>> x, graph = pk.zeros((2,)), pk.Graph()
    >>> with graph:
    ...     x += 1
    ...     total = pk.sum(x)
    >>> with graph.launch() as runtime:
    ...     runtime.run(iter=3)
    >>> float(total)
    6.0
    """

    def __init__(self) -> None:
        self._trace = Trace(is_replayed=True)
        self._executor: Executor | None = None
        self._launches: list[Launch] = []
        self._has_failed = False
        self._watch = recording.MemoryWatch()

    def __enter__(self) -> Self:
        if self._executor:
            raise TracingError("this graph was launched, so nothing can be added; make a new one")
        if recording.current():
            raise TracingError("a graph cannot record inside another")
        _core.set_recorder(self._trace)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _core.set_recorder(None)
        self._has_failed |= kind is not None
        self._watch.arrays = [buffer.memory for buffer in self._trace.constants.values()]

    def _compile(self) -> Executor:
        if recording.current():
            raise TracingError("leave the `with` block before you launch a graph or print it")
        if self._has_failed:
            raise TracingError("an exception cut this graph's recording short; make a new one")
        return self._trace.compile((), [x for x in self._trace.allocated if x.live_views()])

    def schedule(self) -> str:
        """The kernels of one iteration, as text."""
        return str(self._executor or self._compile()) or "nothing to run"

    def launch(self, *, persistent: bool = False) -> Replay:
        """Freeze, fuse, allocate and compile. Nothing runs before the result's `run`.

        With `persistent`, a GPU runs all steps and iterations in one kernel.
        """
        if self._watch.has_moved:
            raise self._watch.refusal()
        if self._executor:
            return Replay(self._launches, persistent, self._watch)
        executor = self._compile()
        memory = arenas.in_new_arenas(executor.lifetimes, executor.shape_of)
        for out in executor.program.outputs:
            memory[out] = storage.allocate(out.shape, out.dtype, out.device, out.order, zeroed=True)
        launches = executor.launches(memory)
        replay = Replay(launches, persistent, self._watch)
        for buffer in *self._trace.constants.values(), *self._trace.allocated:
            for view in buffer.live_views():
                if buffer_of(window := memory_of(view)) is buffer:
                    set_memory(view, _for_user(memory.get(buffer, buffer.memory), window))
                    # Each run changes the View, so it is no fixed number.
                    set_flags(view, element=False)
                    self._watch.arrays.append(memory_of(view))
        self._executor, self._launches = executor, launches
        return replay


def _for_user(memory: Any, window: Any) -> Any:
    """The real array for a recorded View. It is a new object, and as read-only as the View was."""
    data = window_in(memory, window)
    if not window.writeable:
        return strided.viewed(data, np.broadcast_to, data.shape)
    return data.view() if data is memory and isinstance(data, np.ndarray) else data
