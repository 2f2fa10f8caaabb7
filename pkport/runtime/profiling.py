"""Tells open profiles, and Nsight, of each launch, region, compile and copy."""

from __future__ import annotations

import contextlib
import contextvars
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

from pkport import _core
from pkport.backends import profilers
from pkport.runtime.profiles import Path, Profile, printable

REPLAY = "replay"
_NO_LAUNCH = "(no launch)"

Regions = tuple[tuple[str, float], ...]  # the name and the start of each, outermost first


class _Thread(threading.local):
    # The launch that a compile or a copy counts for: its label, and its name for a full table.
    owner: tuple[str, str] | None = None


active: tuple[Profile, ...] = ()
is_observed = False
_ranges = profilers.ranges()
_thread = _Thread()
# Each thread has regions of its own, and so has each of asyncio's tasks.
_regions = contextvars.ContextVar[Regions]("pkport regions", default=())
_lock = threading.RLock()


def _set_active(profiles: tuple[Profile, ...]) -> None:
    global active, is_observed
    active, is_observed = profiles, bool(profiles or _ranges)
    _core.set_observer(Observation if is_observed else None, bool(profiles))


def _stop_in_child() -> None:
    """Stop profiling in a forked child, since the parent would never see what it counted."""
    global _lock
    _lock = threading.RLock()
    for recorded in active:
        if recorded.trace:
            recorded.trace.abandon()
    _set_active(())


@contextlib.contextmanager
def profile(trace: str | os.PathLike[str] | None = None) -> Iterator[Profile]:
    """Record every launch, compile and copy of the process. Launches on a GPU wait meanwhile.

    `trace` names a file for a timeline, which Perfetto opens.

    >>> with pk.profile() as profile:
    ...     x = pk.ones((100_000,))
    >>> profile.launches
    1
    """
    recorded = Profile()
    if trace is not None:
        from pkport.runtime.traces import Timeline  # only those who trace pay for this import

        recorded.trace = Timeline(trace)
    with recording(recorded):
        yield recorded
    if recorded.trace and recorded.trace.failure:
        raise recorded.trace.failure


@contextlib.contextmanager
def recording(recorded: Profile) -> Iterator[None]:
    _core.flush_own_queue()  # inside a fused function, each kernel counts where it was called
    try:
        with _lock:
            _set_active((*active, recorded))
        yield
        _core.flush_own_queue()
    finally:
        with _lock:
            _set_active(tuple(other for other in active if other is not recorded))
            if recorded.trace:
                recorded.trace.close()


def region(name: str) -> contextlib._GeneratorContextManager[None]:
    """Name a stretch of the program, for profiles and for Nsight. Regions nest.

    It serves in a `with`, and as a function's decorator.

    >>> with pk.profile() as profile:
    ...     with pk.region("step"), pk.region("halo"):
    ...         pass
    >>> list(profile.by_region)
    [('step',), ('step', 'halo')]
    """
    if not isinstance(name, str):
        raise TypeError(f'a region takes a name, as in pk.region("solve"), not {name!r:.60}')
    return _region(name)


@contextlib.contextmanager
def _region(name: str) -> Iterator[None]:
    if is_observed:
        _core.flush_own_queue()
    outer, entry = _regions.get(), (name, start := perf_counter())
    _regions.set((*outer, entry))
    if _ranges:
        _ranges.push_range(message=printable(name))
    try:
        yield
        if is_observed:
            _core.flush_own_queue()
    finally:
        if _ranges:
            _ranges.pop_range()
        # A generator's region may end before one that began after it.
        _regions.set(tuple(other for other in _regions.get() if other is not entry))
        if active:
            _count_region((*outer, entry), start, perf_counter() - start)


def _path(recorded: Profile, regions: Regions) -> Path:
    return tuple([name for name, start in regions if start >= recorded.started])


def _count_region(regions: Regions, start: float, seconds: float) -> None:
    with _lock:
        for recorded in active:
            if path := _path(recorded, regions):
                totals = recorded.region(path)
                totals.calls += 1
                totals.seconds += seconds
                if recorded.trace:
                    recorded.trace.add("region", path[-1], start, seconds)


def _add(
    recorded: Profile, regions: Regions, row: str, calls: int, seconds: float, size: float
) -> None:
    recorded.by_label[row].add(calls, seconds, size)
    if regions and (path := _path(recorded, regions)):
        recorded.region(path).by_label[row].add(calls, seconds, size)


def name_of(work: Any) -> str:
    """The name under which a launch with no label is listed."""
    name: str = getattr(work, "__name__", "")
    if name == "<lambda>" and hasattr(work, "__code__"):  # a kernel written in the IR has none
        return f"{name}:{work.__code__.co_firstlineno}"
    return name


class Observation:
    """Observes one launch, with its compiles and copies. The core creates and ends it."""

    __slots__ = ("_label", "_name", "_outer", "_profiles")

    def __init__(self, label: str | None, work: Any) -> None:
        self._name = name_of(work)
        self._label = self._name if label is None else label
        self._profiles, self._outer = active, _thread.owner
        _thread.owner = self._label, self._name
        if _ranges:
            _ranges.push_range(message=printable(self._label))

    def end(self, start: float, seconds: float, size: float) -> None:
        """`start` is 0 if the kernel never ran, or was not timed."""
        _thread.owner = self._outer
        if _ranges:
            _ranges.pop_range()
        if start:
            with _lock:
                for recorded in self._profiles:
                    recorded.launches += 1
                    row = recorded.row_for(self._label, self._name)
                    _add(recorded, _regions.get(), row, 1, seconds, size)
                    if recorded.trace:
                        recorded.trace.add("kernel", self._label, start, seconds, size)


@contextlib.contextmanager
def launching(label: str | None, work: Any, size: float) -> Iterator[None]:
    """Observe a launch that the core does not run."""
    observation, start = Observation(label, work), perf_counter()
    try:
        yield
    finally:
        observation.end(start, perf_counter() - start, size)


class ReplayRun:
    """Observes one run of a replay. The caller creates it, and the thread that runs enters it.

    `steps` has each step's label and bytes. If `seconds` is not set to each step's time, which a
    GPU cannot tell, the whole run's time gets a row of its own.
    """

    def __init__(self, steps: Sequence[tuple[str, float]], iterations: int) -> None:
        self.profiles, self._regions = active, _regions.get()
        self._steps, self._iterations = steps, iterations
        self.seconds: Sequence[float] = ()

    def __enter__(self) -> None:
        if _ranges:
            _ranges.push_range(message=printable(self._title()))
        self._start = perf_counter()

    def _title(self) -> str:
        labels = list(dict.fromkeys(label for label, _ in self._steps))
        return f"{REPLAY}: {', '.join(labels[:4] + ['...'] * (len(labels) > 4))}"

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        seconds = perf_counter() - self._start
        if _ranges:
            _ranges.pop_range()
        steps, calls = () if failure else self._steps, self._iterations
        total = calls * sum(size for _, size in steps)
        times: defaultdict[str, float] = defaultdict(float)
        for (label, _size), spent in zip(steps, self.seconds, strict=False):
            times[f"{label} (ms)"] += spent * 1e3
        with _lock:
            for recorded in self.profiles:
                recorded.launches += calls * len(steps)
                for k, (label, size) in enumerate(steps):
                    spent = self.seconds[k] if self.seconds else 0.0
                    row = recorded.row_for(label, REPLAY)
                    _add(recorded, self._regions, row, calls, spent, calls * size)
                if not self.seconds:
                    _add(recorded, self._regions, REPLAY, 1, seconds, total)
                if recorded.trace:
                    details = {"iterations": calls, **times}
                    recorded.trace.add(
                        "replay", self._title(), self._start, seconds, total, details
                    )


@contextlib.contextmanager
def charged_to(label: str) -> Iterator[None]:
    """Count compiles under `label`, when they are made ahead of that launch."""
    outer, _thread.owner = _thread.owner, (label, REPLAY)
    try:
        yield
    finally:
        _thread.owner = outer


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    label, name = _thread.owner or (_NO_LAUNCH, _NO_LAUNCH)
    title, start = f"compile {label}", perf_counter()
    if _ranges:
        _ranges.push_range(message=printable(title))
    try:
        yield
    finally:
        if _ranges:
            _ranges.pop_range()
    seconds = perf_counter() - start
    with _lock:
        for recorded in active:
            totals = recorded.by_label[recorded.row_for(label, name)]
            recorded.compiles += 1
            totals.compiles += 1
            totals.compile_seconds += seconds
            if recorded.trace:
                recorded.trace.add("compile", title, start, seconds)


def count_wait(label: str, start: float, size: float = 0, *, is_copy: bool = False) -> None:
    """Give a wait that ends now a row of its own. A copy also counts for its launch."""
    seconds = perf_counter() - start
    with _lock:
        for recorded in active:
            _add(recorded, _regions.get(), label, 1, seconds, size)
            recorded.copies += is_copy
            if is_copy and _thread.owner:
                recorded.by_label[recorded.row_for(*_thread.owner)].copies += 1
            if recorded.trace:
                recorded.trace.add("copy" if is_copy else "wait", label, start, seconds, size)


_set_active(())
os.register_at_fork(after_in_child=_stop_in_child)
