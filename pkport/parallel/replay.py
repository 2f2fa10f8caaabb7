"""`Replay`: a fixed list of launches, which runs many times with no Python in between.

On the CPU, a launch and a step of a replay are both a `Job` of the core, so they cut and combine
alike. One thread leads, and runs the cheap steps alone.

On a GPU, the iterations are a loop on the device: a graph's `while` node, or the persistent
kernel's own. A run is thus one launch, which returns at once, keeps its place in the stream, and
ends at a fault. Random pools' counts are read from device memory, as a graph's arguments are fixed.
"""

from __future__ import annotations

import collections
import operator
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Self, SupportsIndex

from pkport import _core, strided
from pkport.errors import DeviceError
from pkport.parallel.launch import Launch
from pkport.parallel.request import Request
from pkport.runtime import profiling
from pkport.runtime.engine import Engine, HostEngine, Step, arrays_of
from pkport.runtime.recording import MemoryWatch
from pkport.runtime.spaces import ExecutionSpace

# An int that a step reads: its object, its name, its word, and whether the step adds one to it.
Attribute = tuple[Any, str, int, bool]
# A random pool, the attribute that counts its launches, and how many of them an iteration has.
Pool = tuple[Any, str, int]

_live: weakref.WeakSet[Replay] = weakref.WeakSet()


class Replay:
    """Compiles `launches`, and freezes their arrays, numbers and globals, but no array's contents.

    On a GPU it is a CUDA graph or, if `persistent`, one kernel. A reduction's or a scan's result is
    dropped unless it goes to a View.

    >>> from pkport.parallel.replay import Replay
    >>> @pk.workunit
    ... def count(i, x):
    ...     x[i] += 1
    >>> x = pk.zeros((2,))
    >>> replay = Replay([pk.prepare(pk.parallel_for, 2, count, x=x)])
    >>> replay.run(iter=100)
    >>> replay.stop()
    >>> print(x)
    [100. 100.]
    """

    def __init__(
        self, launches: Iterable[Launch], persistent: bool = False, watch: MemoryWatch | None = None
    ) -> None:
        launches = list(launches)
        requests = [_request(number, launch) for number, launch in enumerate(launches)]
        gpu = _place(requests)
        steps, attributes = [], []
        for number, (launch, request) in enumerate(zip(launches, requests, strict=True)):
            values = *launch.args, *launch.keywords.values()
            frozen, own = _core.freeze(request.pattern, values, tuple(launch.keywords))
            steps.append(Step(frozen, number, profiling.name_of(request.work), request.label))
            attributes.append(own)
            _refuse_arrays_elsewhere(steps[-1], gpu)
        self._arrays, self._watch = arrays_of(steps), watch or MemoryWatch()
        if watch is None:
            self._watch.arrays = self._arrays
        self._pools = _number_draws(steps, attributes)
        self._engine: Engine | None = _engine(steps, gpu, persistent)
        self._lock = threading.RLock()
        self._is_in_use = False
        _live.add(self)

    def run(self, iter: SupportsIndex = 1, non_blocking: bool = False) -> None:
        """Run all the launches in order, `iter` times, after any run that is still going."""
        iterations = iter if type(iter) is int and 0 <= iter < 2**63 else _count(iter)
        with self._lock:
            if not (engine := self._engine) or self._is_in_use:
                raise self._refusal()
            if self._watch.has_moved:
                raise self._watch.refusal()
            if _core.has_pending_work():
                for data in self._arrays:
                    _core.settled(data)
            try:
                self._is_in_use = True
                counts = self._advance_pools(iterations) if self._pools else ()
                if non_blocking:
                    engine.start(iterations, counts)
                else:
                    engine.run(iterations, counts)
            finally:
                self._is_in_use = False

    def wait(self) -> None:
        """Wait for the runs so far, and raise their fault."""
        with self._lock:
            if not self._engine:
                raise self._refusal()
            self._engine.wait()

    def stop(self) -> None:
        """Wait, and let go of the arrays and all other memory. Stopping twice does nothing."""
        with self._lock:
            engine, self._engine, self._pools = self._engine, None, []
            self._arrays, self._watch = [], MemoryWatch()
            if engine:
                engine.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _refusal(self) -> RuntimeError:
        if self._engine:
            return RuntimeError("a replay cannot be run from inside its own run")
        return RuntimeError("this replay has been stopped; make a new one")

    def _advance_pools(self, iterations: int) -> list[int]:
        counts = [getattr(pool, name) for pool, name, _ in self._pools]
        for count, (pool, name, stride) in zip(counts, self._pools, strict=True):
            setattr(pool, name, (count + iterations * stride) % 2**63)
        return counts

    def _note_fork(self) -> None:
        if self._engine:
            self._engine.note_fork(self._is_in_use)
        self._lock, self._is_in_use = threading.RLock(), False


def _note_fork() -> None:
    for replay in _live:
        replay._note_fork()


os.register_at_fork(after_in_child=_note_fork)


def _engine(steps: Sequence[Step], gpu: int | None, is_persistent: bool) -> Engine:
    if gpu is None:
        return HostEngine(steps)
    from pkport.backends.cuda.replay import GpuEngine  # only a GPU's users pay for this import

    return GpuEngine(steps, gpu, is_persistent=is_persistent)


def _count(value: SupportsIndex) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"iter is a number of iterations, not {value!r}")
    if not 0 <= (count := operator.index(value)) < 2**63:
        raise ValueError(f"iter must be from 0 to 2**63 - 1, not {count}")
    return count


def _request(number: int, launch: Launch) -> Request:
    if not isinstance(launch, Launch):
        raise TypeError(f"a replay takes launches from pk.prepare, and step {number} is {launch!r}")
    if launch._request_space() is ExecutionSpace.Debug:
        raise ValueError(
            f"step {number} is on the Debug space, which runs Python and so cannot be replayed. "
            "Call the launches in a loop, or use another space."
        )
    return launch._request()


def _place(requests: Sequence[Request]) -> int | None:
    """The GPU's number, or None for the host."""
    places = [each.gpu if each.space is ExecutionSpace.Cuda else None for each in requests]
    for number, place in enumerate(places):
        if place != places[0]:
            raise DeviceError(
                f"a replay runs in one place, but step 0 ('{requests[0].work.__name__}') is on "
                f"{_named(places[0])} and step {number} ('{requests[number].work.__name__}') is on "
                f"{_named(place)}"
            )
    return places[0] if places else None


def _named(gpu: int | None) -> str:
    return "the host" if gpu is None else f"GPU {gpu}"


def _refuse_arrays_elsewhere(step: Step, gpu: int | None) -> None:
    for array, data in zip(step.frozen.executable.arrays, step.frozen.arrays, strict=True):
        if (place := strided.gpu_of(data)) != gpu:
            raise DeviceError(
                f"'{array.name}' is on {_named(place)}, and {step} is on {_named(gpu)}. A replay "
                f"copies nothing: pass a View that is there, such as one from to_device({gpu})."
            )


def _number_draws(steps: Sequence[Step], attributes: Sequence[Sequence[Attribute]]) -> list[Pool]:
    """Tell each step how the counts that it reads move on from one iteration to the next."""
    pools = {(id(each), name): each for own in attributes for each, name, _, draws in own if draws}
    numbers = {key: number for number, key in enumerate(pools)}
    drawn = [{(id(each), name) for each, name, _, draws in own if draws} for own in attributes]
    strides = collections.Counter(key for keys in drawn for key in keys)
    earlier: collections.Counter[tuple[int, str]] = collections.Counter()
    for step, own, keys in zip(steps, attributes, drawn, strict=True):
        for each, name, word, _ in own:
            if (key := (id(each), name)) in pools:
                step.frozen.count_in(word, numbers[key], earlier[key], strides[key])
        earlier.update(keys)
    return [(pool, key[1], strides[key]) for key, pool in pools.items()]
