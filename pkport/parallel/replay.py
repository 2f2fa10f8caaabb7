"""`Replay`: a fixed list of launches, which runs many times with no Python in between.

Each launch is frozen: its variant is chosen and its arguments are packed. The device's back end
then makes a replayer from that list of steps. Random pools, profiles, waits and forks are handled
here, for every back end.
"""

from __future__ import annotations

import collections
import functools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, SupportsIndex

from pkport import _core
from pkport._core import FrozenLaunch, Replayer
from pkport.backends.interface import HOST, Device, ReplayRequest, device_of
from pkport.errors import DeviceError
from pkport.parallel.launch import Launch
from pkport.parallel.request import Request
from pkport.runtime import background, devices, loading, profiling
from pkport.runtime.recording import MemoryWatch
from pkport.runtime.spaces import ExecutionSpace
from pkport.runtime.steps import step_list

# An int that a step reads: its object, its name, its word, and whether the step adds one to it.
_Attribute = tuple[Any, str, int, bool]
# A random pool, the attribute that counts its launches, and how many of them an iteration has.
_Pool = tuple[Any, str, int]

_live: weakref.WeakSet[Replay] = weakref.WeakSet()


class Replay:
    """Compiles `launches`, and freezes their arrays, numbers and globals, but no array's contents.

    On Cuda it is a CUDA graph or, if `persistent`, one kernel. A reduction's or a scan's result is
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
        device = self._device = _common_device(requests)
        steps, attributes, names, labels = [], [], [], []
        for number, (launch, request) in enumerate(zip(launches, requests, strict=True)):
            step, ints = _core.freeze(launch.func, *launch.args, **launch.keywords)
            work = profiling.name_of(request.work)
            labelled = f", labelled '{request.label}'" if request.label else ""
            steps.append(step)
            attributes.append(ints)
            names.append(f"step {number} of the replay (the launch of '{work}'{labelled})")
            labels.append(work if request.label is None else request.label)
            _refuse_arrays_elsewhere(step, names[-1], device)
        self._names = names
        self._rows = [(label, step.bytes) for label, step in zip(labels, steps, strict=True)]
        self._arrays = [data for step in steps for data in step.arrays]
        self._watch = watch or MemoryWatch()
        if watch is None:
            self._watch.arrays = self._arrays
        self._pools = _number_draws(steps, attributes)
        load_source = functools.partial(loading.load, device)
        replay = ReplayRequest(step_list(steps), names, persistent, load_source, self._load_steps)
        with profiling.charged_to(profiling.REPLAY):
            self._replayer: Replayer | None = device.backend.make_replayer(device, replay)
        self._task: background.Task | None = None  # a non-blocking run on the host
        self._is_torn = False  # this process was forked during a run
        self._lock = threading.RLock()
        self._is_in_use = False
        _live.add(self)

    def run(self, iter: SupportsIndex = 1, non_blocking: bool = False) -> None:
        """Run all the launches in order, `iter` times, after any run that is still going."""
        iterations = iter if type(iter) is int and 0 <= iter < 2**63 else _count(iter)
        with self._lock:
            if not (replayer := self._replayer) or self._is_in_use:
                raise self._refusal()
            if self._watch.has_moved:
                raise self._watch.refusal()
            if _core.has_pending_work():
                for data in self._arrays:
                    _core.settled(data)
            try:
                self._is_in_use = True
                counts = self._advance_pools(iterations) if self._pools else ()
                if self._task or self._is_torn:
                    self._wait()
                is_observed = profiling.is_observed
                observer = profiling.ReplayRun(self._rows, iterations) if is_observed else None
                if non_blocking and self._device.is_host:
                    devices.fence_at_exit(os.getpid())
                    work = functools.partial(self._run, replayer, iterations, counts, observer)
                    self._task = background.Task(work, replayer.cancel, self._arrays)
                else:
                    self._run(replayer, iterations, counts, observer)
                    if not (non_blocking or self._device.is_host):
                        self._device.wait()
            finally:
                self._is_in_use = False

    def wait(self) -> None:
        """Wait for the runs so far, and raise their fault."""
        with self._lock:
            if not self._replayer:
                raise self._refusal()
            self._wait()

    def stop(self) -> None:
        """Wait, and let go of the arrays and all other memory. Stopping twice does nothing."""
        with self._lock:
            replayer, self._replayer, self._pools = self._replayer, None, []
            self._arrays, self._watch = [], MemoryWatch()
            if replayer:
                self._wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _load_steps(self, loads: dict[int, Callable[[], Any]]) -> list[Any]:
        """Run the loads in parallel. A profile counts each one's compiles under its step."""
        charged = [profiling.charged_to(self._rows[k][0])(load) for k, load in loads.items()]
        return loading.in_parallel(charged)

    def _run(
        self,
        replayer: Replayer,
        iterations: int,
        counts: Sequence[int],
        observer: profiling.ReplayRun | None,
    ) -> None:
        try:
            if not observer:
                replayer.run(iterations, counts, False)
                return
            if is_timed := bool(observer.profiles):
                self._device.wait()
            with observer:
                observer.seconds = replayer.run(iterations, counts, is_timed)
                if is_timed:
                    self._device.wait()
        except Exception as error:
            if replayer.stopped_at is not None:
                error.add_note(f"The run stopped at {self._names[replayer.stopped_at]}.")
            raise

    def _wait(self) -> None:
        if self._is_torn:
            self._is_torn = False
            raise RuntimeError(
                "this process was forked during a run of the replay, so its arrays hold only a "
                "part of that run's work. Wait for the run before you fork."
            )
        if self._task:
            self._task.wait()
            self._task = None
        self._device.wait()

    def _refusal(self) -> RuntimeError:
        if self._replayer:
            return RuntimeError("a replay cannot be run from inside its own run")
        return RuntimeError("this replay has been stopped; make a new one")

    def _advance_pools(self, iterations: int) -> list[int]:
        counts = [getattr(pool, name) for pool, name, _ in self._pools]
        for count, (pool, name, stride) in zip(counts, self._pools, strict=True):
            setattr(pool, name, (count + iterations * stride) % 2**63)
        return counts

    def _note_fork(self) -> None:
        # A device's driver refuses a forked child by itself.
        if self._device.is_host:
            self._is_torn |= self._is_in_use or bool(self._task and not self._task.has_succeeded)
        self._lock, self._is_in_use, self._task = threading.RLock(), False, None


def _note_fork() -> None:
    for replay in _live:
        replay._note_fork()


os.register_at_fork(after_in_child=_note_fork)


def _count(value: SupportsIndex) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"iter is a number of iterations, not {value!r}")
    if not 0 <= (count := operator.index(value)) < 2**63:
        raise ValueError(f"iter must be from 0 to 2**63 - 1, not {count}")
    return count


def _request(number: int, launch: Launch) -> Request:
    if not isinstance(launch, Launch):
        raise TypeError(f"a replay takes launches from pk.prepare, and step {number} is {launch!r}")
    if launch._parse().space is ExecutionSpace.Debug:
        raise ValueError(
            f"step {number} is on the Debug space, which runs Python and so cannot be replayed. "
            "Call the launches in a loop, or use another space."
        )
    return launch._request()


def _common_device(requests: Sequence[Request]) -> Device:
    for number, request in enumerate(requests):
        if request.device is not (first := requests[0]).device:
            raise DeviceError(
                f"a replay runs in one place, but step 0 ('{first.work.__name__}') is on "
                f"{first.device.title} and step {number} ('{request.work.__name__}') is on "
                f"{request.device.title}"
            )
    return requests[0].device if requests else HOST


def _refuse_arrays_elsewhere(step: FrozenLaunch, name: str, device: Device) -> None:
    for array, data in zip(step.executable.arrays, step.arrays, strict=True):
        if device_of(data) is not device:
            raise DeviceError(
                f"'{array.name}' is on {device_of(data).title}, and {name} is on {device.title}. "
                "A replay copies nothing: pass a View that is there, such as one from "
                f"to_device('{device}')."
            )


def _number_draws(steps: Sequence[FrozenLaunch], reads: Sequence[list[_Attribute]]) -> list[_Pool]:
    """Tell each step how the pools' counts that it reads advance from one iteration to the next."""
    drawn = [{(id(pool), name): pool for pool, name, _, draws in ints if draws} for ints in reads]
    pools = {key: pool for step_pools in drawn for key, pool in step_pools.items()}
    numbers = {key: number for number, key in enumerate(pools)}
    strides = collections.Counter(key for step_pools in drawn for key in step_pools)
    earlier: collections.Counter[tuple[int, str]] = collections.Counter()
    for step, ints, step_pools in zip(steps, reads, drawn, strict=True):
        for owner, name, word, _ in ints:
            if (key := (id(owner), name)) in pools:
                step.add_counter(word, numbers[key], earlier[key], strides[key])
        earlier.update(step_pools.keys())
    return [(pool, key[1], strides[key]) for key, pool in pools.items()]
