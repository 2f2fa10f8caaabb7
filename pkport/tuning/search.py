"""`launch.tune`: tries schedules, and stores the fastest if it really beats the default."""

from __future__ import annotations

import itertools
import logging
import math
import operator
import statistics
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

from tqdm import tqdm

from pkport import _core
from pkport.ir.schedule import Schedule
from pkport.parallel.launch import Launch, request_of
from pkport.parallel.request import Request
from pkport.runtime import devices, spaces, stored_schedules
from pkport.runtime.stored_schedules import Entry
from pkport.tuning import timing
from pkport.tuning.sandbox import Sandbox

_LARGEST_BATCH = 8  # of candidates that are compiled together
_SAMPLES = 7  # of each candidate that keeps near the best
_FAR_BEHIND = 1.5
_GLANCE_SECONDS, _TRIAL_SECONDS = 0.05, 0.5  # for a candidate that is far behind, and for any
_FINALISTS = 3
_FINAL_SECONDS = 2.0
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 21

_log = logging.getLogger("pkport")


class Trial(NamedTuple):
    schedule: Schedule
    launch: Launch  # on the copies
    seconds: float


def tune(launch: Launch, trials: int, *, progress: bool, store: bool = True) -> Launch:
    if isinstance(trials, bool) or not hasattr(trials, "__index__"):
        raise TypeError(f"trials is the number of schedules to try, not {trials!r}")
    if (trials := operator.index(trials)) < 1:
        raise ValueError(f"trials must be at least 1, not {trials}")
    if not (request := request_of(launch)):
        raise ValueError("the Debug space has no schedules to tune; launch on another space")
    devices.fence()  # earlier launches may still be writing the arrays
    search = _Search(request)
    name = search.name
    if what := search.unrepeatable():
        _log.warning(
            "pkport did not tune '%s': %s differs from run to run, so no schedule can be checked",
            name,
            what,
        )
        return Launch(launch.func, *launch.args, **launch.keywords)

    with tqdm(total=trials, desc=f"tuning {name}", unit="trial", disable=not progress) as bar:
        # What was given or stored competes too, so that tuning again never loses ground.
        stored = search.executable.stored(request.size_class, request.device)
        search.try_next([launch.schedule(), *([stored.schedule()] if stored else [])], 2)
        for count in search.explore(trials):
            bar.set_postfix_str(_comparison(search.best, search.default), refresh=False)
            bar.update(count)
        bar.total = bar.n  # the candidates may have run out
        winner, default = search.final()
        bar.set_postfix_str(_comparison(winner, default))

    key = search.executable.key(request.size_class, request.device)
    if store:
        entry = Entry(key, winner.schedule, search.threads, winner.seconds, default.seconds)
        stored_schedules.record(entry, is_default=winner is default)
    return launch.with_schedule(winner.schedule)


def _comparison(best: Trial, default: Trial) -> str:
    if best is default:
        return f"the default leads, at {default.seconds * 1e6:,.1f} µs"
    return (
        f"{best.seconds * 1e6:,.1f} µs, {default.seconds / best.seconds:.2f}x the default's speed"
    )


class _Search:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.executable = request.executable().rescheduled(Schedule())
        self.name = self.executable.translation.kernel.name
        self.threads = spaces.threads_of(request.space)
        self._sandbox = Sandbox(request, self.executable)
        schedule = self.executable.schedule()
        launch = self._sandbox.bind(schedule)
        self._expected = self._sandbox.answer(launch)
        self.default = self.best = Trial(schedule, launch, self._measure(launch, math.inf))
        self._tried = {schedule}
        self._passed: list[Trial] = []

    def unrepeatable(self) -> str | None:
        """The name of a result that differs between two runs of the default, if any does."""
        again = self._sandbox.answer(self.default.launch)
        return self._sandbox.difference(again, self._expected)

    def explore(self, trials: int) -> Iterator[int]:
        """Try promising schedules, then as many near the best so far. Yields each batch's size."""
        promising, early = self._proposals(None), math.ceil(trials / 2)
        size, done = min(max(_core.usable_cores(), 2), _LARGEST_BATCH), 0
        leader, nearby = self.default, self._proposals(self.default.schedule)
        while done < trials:
            # A gain within the noise is no reason to leave the leader's other steps untried.
            if self.best.seconds < (1 - timing.LEAST_GAIN) * leader.seconds:
                leader, nearby = self.best, self._proposals(self.best.schedule)
            sources = (promising, nearby) if done < early else (nearby, promising)
            limit = early if done < early else trials
            if not (batch := self.try_next(itertools.chain(*sources), min(size, limit - done))):
                return
            done += len(batch)
            yield len(batch)

    def try_next(self, schedules: Iterable[Schedule], count: int) -> list[Schedule]:
        """Time up to `count` schedules that are new, and return them."""
        batch = []
        for schedule in schedules:
            if schedule not in self._tried:
                self._tried.add(schedule)
                batch.append(schedule)
                if len(batch) == count:
                    break
        self._compile(batch)
        for schedule in batch:
            self._try(schedule)
        return batch

    def final(self) -> tuple[Trial, Trial]:
        """The winner and the default. Finalists are timed in turns, so drift hits all alike."""
        finalists = sorted(self._passed, key=lambda trial: trial.seconds)[:_FINALISTS]
        limit = _FAR_BEHIND * self.best.seconds
        entrants = [self.default, *(trial for trial in finalists if trial.seconds < limit)]
        if len(entrants) == 1:
            return self.default, self.default
        rounds = int(_FINAL_SECONDS / sum(trial.seconds for trial in entrants))
        samples: list[list[float]] = [[] for _ in entrants]
        for turn in range(min(max(rounds, _FEWEST_ROUNDS), _MOST_ROUNDS)):
            for k in ((turn + k) % len(entrants) for k in range(len(entrants))):
                samples[k].append(self._sandbox.seconds(entrants[k].launch, entrants[k].seconds))
        default = self.default._replace(seconds=statistics.median(samples[0]))
        faster = [
            trial._replace(seconds=statistics.median(times))
            for trial, times in zip(entrants, samples, strict=True)
            if timing.is_faster(times, samples[0])
        ]
        return min(faster, key=lambda trial: trial.seconds, default=default), default

    def _proposals(self, near: Schedule | None) -> Iterator[Schedule]:
        for schedule in self.executable.candidates(self.request.extents, near):
            # One thread cannot tell how the work is best shared among many.
            if self.threads > 1 or schedule.threads == self.default.schedule.threads:
                yield schedule

    def _compile(self, batch: list[Schedule]) -> None:
        """Fill the cache in parallel, and wait, so that no compiler runs beside a measurement."""
        pool = ThreadPoolExecutor(_LARGEST_BATCH)
        try:
            # A compile that fails here fails again in its trial, which reports it.
            executables = map(self.executable.rescheduled, batch)
            wait([pool.submit(candidate.binary, self.request.device) for candidate in executables])
        finally:
            pool.shutdown(wait=False)  # Ctrl-C does not wait for the compilers

    def _try(self, schedule: Schedule) -> None:
        try:
            launch = self._sandbox.bind(schedule)
            what = self._sandbox.difference(self._sandbox.answer(launch), self._expected)
            problem = what and f"{what} differs from the default's"
            seconds = math.inf if problem else self._measure(launch, self.best.seconds)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        if problem:
            _log.warning("pkport rejected %s for '%s': %s", schedule, self.name, problem)
            return
        self._passed.append(trial := Trial(schedule, launch, seconds))
        _log.debug("%s took %.1f µs", schedule, seconds * 1e6)
        if seconds < self.best.seconds:
            self.best = trial

    def _measure(self, launch: Launch, best: float) -> float:
        """Noise only adds time, so the least sample ranks best. Slow schedules get few samples."""
        least, spent = self._sandbox.seconds(launch, math.inf), 0.0
        for _ in range(_SAMPLES):
            spent += least
            if spent > _TRIAL_SECONDS or (spent > _GLANCE_SECONDS and least > _FAR_BEHIND * best):
                break
            least = min(least, self._sandbox.seconds(launch, least))
        return least
