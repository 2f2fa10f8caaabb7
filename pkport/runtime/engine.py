"""What a replay needs of the place where it runs, and how the CPU provides it."""

from __future__ import annotations

import abc
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from pkport import _core
from pkport.runtime import background, devices, profiling
from pkport.strided import Data

T = TypeVar("T")


@dataclass(frozen=True)
class Step:
    frozen: _core.Frozen
    number: int
    name: str  # the workunit's
    label: str | None

    def __str__(self) -> str:
        label = f", labelled '{self.label}'" if self.label else ""
        return f"step {self.number} of the replay (the launch of '{self.name}'{label})"

    @property
    def title(self) -> str:
        return self.name if self.label is None else self.label

    def loader(self, load: Callable[[], T]) -> Callable[[], T]:
        """`load`, with its compiles counted as this step's on whichever thread it runs."""
        return profiling.charged_to(self.title)(load)


def arrays_of(steps: Sequence[Step]) -> list[Data]:
    return [data for step in steps for data in step.frozen.arrays]


def observed(steps: Sequence[Step], iterations: int) -> profiling.ReplayRun:
    return profiling.ReplayRun([(step.title, step.frozen.bytes) for step in steps], iterations)


def in_parallel(compiles: Sequence[Callable[[], T]]) -> list[T]:
    if len(compiles) < 2:
        return [each() for each in compiles]
    threads = ThreadPoolExecutor(_core.usable_cores())
    try:
        results = list(threads.map(lambda each: each(), compiles))
    except BaseException:
        threads.shutdown(wait=False, cancel_futures=True)
        raise
    threads.shutdown()
    return results


class Engine(abc.ABC):
    """Its caller lets one thread in at a time. `counts` has each random pool's, at the start."""

    @abc.abstractmethod
    def run(self, iterations: int, counts: Sequence[int]) -> None: ...

    @abc.abstractmethod
    def start(self, iterations: int, counts: Sequence[int]) -> None: ...

    @abc.abstractmethod
    def wait(self) -> None:
        """For what `start` has started."""

    @abc.abstractmethod
    def note_fork(self, was_in_use: bool) -> None:
        """In the child."""


class HostEngine(Engine):
    def __init__(self, steps: Sequence[Step]) -> None:
        in_parallel([step.loader(step.frozen.load) for step in steps])
        self._steps = steps
        self._core = _core.HostReplay([step.frozen for step in steps])
        self._task: background.Task | None = None
        self._is_torn = False

    def run(self, iterations: int, counts: Sequence[int]) -> None:
        if self._task or self._is_torn:
            self.wait()
        run = observed(self._steps, iterations) if profiling.is_observed else None
        self._run(iterations, counts, run)

    def _run(self, iterations: int, counts: Sequence[int], run: profiling.ReplayRun | None) -> None:
        try:
            if not run:
                return self._core.run(iterations, counts)
            with run:
                if not run.profiles:
                    return self._core.run(iterations, counts)
                run.seconds = self._core.run_timed(iterations, counts)
        except Exception as error:
            error.add_note(f"The run stopped at {self._steps[self._core.last_step]}.")
            raise

    def start(self, iterations: int, counts: Sequence[int]) -> None:
        self.wait()
        devices.fence_at_exit(os.getpid())
        run = observed(self._steps, iterations) if profiling.is_observed else None
        work = functools.partial(self._run, iterations, counts, run)
        self._task = background.Task(work, self._core.cancel, arrays_of(self._steps))

    def wait(self) -> None:
        if self._is_torn:
            self._is_torn = False
            raise RuntimeError(
                "this process was forked during a run of the replay, so its arrays hold only a "
                "part of that run's work. Wait for the run before you fork."
            )
        if self._task:
            self._task.wait()
            self._task = None

    def note_fork(self, was_in_use: bool) -> None:
        self._is_torn |= was_in_use or bool(self._task and not self._task.has_succeeded)
        self._task = None
