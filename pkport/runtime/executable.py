"""A translated kernel on one space: what the core's variant calls back into."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

from pkport import _core, dtypes
from pkport.analysis.accesses import LaunchValues
from pkport.analysis.guard import GuardInstruction
from pkport.analysis.races import Remedy
from pkport.backends.cpu.processor import this_cpu
from pkport.backends.lowered_kernel import LoweredKernel
from pkport.backends.printer.source import Source
from pkport.backends.scheduling import candidates
from pkport.errors import ScheduleError
from pkport.ir import layout
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Array
from pkport.ir.schedule import Schedule
from pkport.runtime import stored_schedules
from pkport.runtime.kernel_digest import kernel_digest
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace
from pkport.transforms.races.remedies import USUAL, Caution, RacePlan
from pkport.translator.workunit import Translation


class Executable(abc.ABC):
    """The core calls `stored_variant`, `review_key`, and the methods that give a version."""

    plan: LoweredKernel

    def __init__(
        self,
        translation: Translation,
        space: ExecutionSpace,
        wanted: Schedule | None = None,
        *,
        caution: Caution = USUAL,
    ) -> None:
        self.translation = translation
        self.space = space
        self.wanted = wanted
        self.caution = caution
        self._versions: dict[Caution, _core.Variant] = {}  # the core only borrows them
        self.arrays = [each for each in translation.kernel.parameters if isinstance(each, Array)]

    @abc.abstractmethod
    def schedule(self) -> Schedule:
        """With every field set that applies to the space."""

    @abc.abstractmethod
    def device(self, gpu: int) -> str:
        """The same wherever the same schedules are fast."""

    @abc.abstractmethod
    def source(self) -> Source: ...

    @abc.abstractmethod
    def binary(self, architecture: str | None) -> bytes: ...

    def rescheduled(self, wanted: Schedule) -> Self:
        return type(self)(self.translation, self.space, wanted, caution=self.caution)

    def candidates(self, extents: Sequence[int], near: Schedule | None) -> Iterator[Schedule]:
        kernel, start = self.plan.kernel, self.rescheduled(near or Schedule()).schedule()
        proposals = (
            candidates.neighbours(kernel, start, extents)
            if near
            else candidates.promising(kernel, start, extents, this_cpu().target.registers)
        )
        seen = {start}
        for proposal in proposals:
            try:
                settled = start if proposal in seen else self.rescheduled(proposal).schedule()
            except ScheduleError:
                continue
            if settled not in seen:
                seen.add(settled)
                yield settled

    def key(self, size_class: int, gpu: int) -> stored_schedules.Key:
        space, name = self.space.name, self.translation.kernel.name
        digest = kernel_digest(self.translation, space)
        return stored_schedules.Key(digest, size_class, self.device(gpu), name, space)

    def stored(self, size_class: int, gpu: int) -> Self | None:
        """Under the schedule that tuning found. One that is no longer legal is passed over."""
        return stored_schedules.find(self.key(size_class, gpu), self.rescheduled)

    def stored_variant(self, size_class: int, gpu: int) -> _core.Variant | None:
        """It is reached only through this one's variant, so no call is ever matched against it."""
        found = self.stored(size_class, gpu)
        return found.variant(0, 0) if found else None

    @property
    def races(self) -> RacePlan:
        assert self.plan.races
        return self.plan.races

    def review_key(self) -> list[GuardInstruction]:
        return self.races.analysis.review_key()

    @deep_trees()
    def reviewed_version(
        self, words: Sequence[int], begin: Sequence[int], end: Sequence[int]
    ) -> _core.Variant | None:
        """For one launch; None if this one will do. Raises DataRaceError if it is sure to race."""
        analysis = self.races.analysis
        launch = LaunchValues.of_words(analysis.kernel, words, begin, end)
        return self._version(Caution(analysis.review(launch)))

    def unreviewed_version(self) -> _core.Variant | None:
        return self._version(Caution(self.races.analysis.conditional))

    def version_for_overlapping_rows(self) -> _core.Variant | None:
        remedies = self.caution.remedies | self.races.analysis.for_overlapping_rows
        return self._version(Caution(remedies, tests_rows=False))

    def _version(self, caution: Caution) -> _core.Variant | None:
        if caution != self.caution and caution not in self._versions:
            version = functools.partial(type(self), self.translation, self.space, caution=caution)
            try:
                executable = version(self.wanted)
            except ScheduleError:  # atomics rule out some schedules, and none changes a result
                executable = version(Schedule(threads=self.wanted.threads if self.wanted else None))
            self._versions.setdefault(caution, executable.variant(0, 0))
        return self._versions.get(caution)

    def variant(self, keywords: int, extras: int, **code: Any) -> _core.Variant:
        plan, total, team = self.plan, self.plan.kernel.accumulator, self.plan.kernel.team
        identity, parts, races = b"", [], plan.races
        for value, result in zip(total.identity, total.results, strict=True) if total else ():
            dtype = value.dtype
            parts.append((len(identity) // 8, dtypes.ALL.index(dtype), dtypes.ALL.index(result)))
            identity += dtype(value.value).tobytes().ljust(8, b"\0")
        return _core.Variant(
            pattern=plan.kernel.pattern,
            space=AVAILABLE.index(self.space),
            keywords=keywords,
            overlap=plan.kernel.overlap,
            reads=self.translation.reads,
            guard=plan.guard,
            words=layout.word_count(plan.kernel),
            hazard_test=races.analysis.hazard_test() if races and self.caution == USUAL else [],
            tests_rows=bool(races and races.rows),
            is_watched=bool(races and races.arrays(Remedy.WATCH)),
            ordered=plan.in_order,
            order=plan.schedule.order,
            threaded=plan.schedule.threads,
            tile=plan.schedule.tile,
            group=plan.schedule.group,
            width=plan.schedule.width,
            item_cost=plan.item_nanoseconds,
            extras=extras,
            team=0 if team is None else 1 if team.is_solo else 2,
            identity=identity,
            parts=parts,
            is_exact=total is None or total.is_exact,
            keeps_order=bool(total and total.keeps_order),
            returns=self.translation.returns,
            shape_result=self.translation.shape_result,
            owner=self,
            **code,
        )
