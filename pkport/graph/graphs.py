"""`pk.Graph`: declare work once, and run it many times with no Python in between."""

from __future__ import annotations

from collections import defaultdict
from types import TracebackType
from typing import Any, Self

from pkport import _core
from pkport.errors import TracingError
from pkport.graph.memory import Block, Part, block_of
from pkport.graph.plan import Plan
from pkport.graph.trace import Trace
from pkport.parallel.launch import Launch
from pkport.parallel.replay import Replay
from pkport.runtime import recording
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
        self._plan: Plan | None = None
        self._launches: list[Launch] = []
        self._has_failed = False
        self._watch = recording.MemoryWatch()

    def __enter__(self) -> Self:
        if self._plan:
            raise TracingError("this graph was launched, so nothing can be added; make a new one")
        if recording.current():
            raise TracingError("a graph cannot record inside another")
        _core.set_recorder(self._trace)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _core.set_recorder(None)
        self._has_failed |= kind is not None
        self._watch.arrays = [x.captured for x in self._trace.captured if x.captured is not None]

    def _planned(self) -> tuple[Plan, list[Block]]:
        if recording.current():
            raise TracingError("leave the `with` block before you launch a graph or print it")
        if self._has_failed:
            raise TracingError("an exception cut this graph's recording short; make a new one")
        visible = [each for each in self._trace.blocks if each.is_made and each.live_views()]
        return Plan(self._trace, {*visible}), visible

    def schedule(self) -> str:
        """The kernels of one iteration, as text."""
        return str(self._plan or self._planned()[0])

    def launch(self, *, persistent: bool = False) -> Replay:
        """Freeze, fuse, allocate and compile. Nothing runs before the result's `run`.

        With `persistent`, a GPU runs all steps and iterations in one kernel.
        """
        if self._watch.has_moved:
            raise self._watch.refusal()
        if self._plan:
            return Replay(self._launches, persistent, self._watch)
        plan, visible = self._planned()
        memory: dict[Block, Any] = {each: each.captured for each in self._trace.captured}
        for each in visible:
            memory[each] = storage.allocate(
                each.shape, each.dtype, each.gpu, each.order, zeroed=True
            )
        spare: defaultdict[Any, list[Any]] = defaultdict(list)
        launches = []
        for task in plan.tasks:
            for each in task.starts:
                alike = spare[_kind(each)]
                memory[each] = alike.pop() if alike else each.allocate()
            launches.append(task.launch(memory))
            for each in task.ends:
                spare[_kind(each)].append(memory[each])
        runtime = Replay(launches, persistent, self._watch)
        for block in self._trace.blocks:
            for view in block.live_views():
                if block_of(data := view._array) is block:
                    view._array = Part(data).for_user(memory[block])  # type: ignore[arg-type]
                    self._watch.arrays.append(view._array)
                    # Each run changes it, so it is no fixed number.
                    view._is_element = False
        self._plan, self._launches = plan, launches
        return runtime


def _kind(block: Block) -> Any:
    return block.shape, block.strides, block.dtype, block.gpu
