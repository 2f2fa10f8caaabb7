"""A translated kernel on one space. The core's variant calls back into it for all but launches."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self, TypeVar

from pkport import _core, dtypes
from pkport.analysis.accesses import LaunchValues
from pkport.analysis.guard import GuardInstruction
from pkport.analysis.races import Remedy
from pkport.backends.gpu.loaded_kernel import LoadedKernel
from pkport.backends.interface import HOST, Device, backend_of, device_of, device_with_code
from pkport.backends.lowered_kernel import LoweredKernel
from pkport.backends.printer.source import Source
from pkport.backends.printer.statements import Report
from pkport.errors import DataRaceError, DataRaceWarning, ScheduleError
from pkport.ir import layout
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Array, Kernel
from pkport.ir.schedule import Schedule
from pkport.runtime import cache, external_functions, loading, pickles, stored_schedules, transfers
from pkport.runtime.pickled_translation import PickledTranslation
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace
from pkport.strided import Data
from pkport.transforms.races.dry_run import DryRun, ObservedAccess, dry_run
from pkport.transforms.races.remedies import USUAL, Caution, RacePlan
from pkport.transforms.races.row_test import row_test
from pkport.translator.digests import kernel_digest
from pkport.translator.workunit import Translation

T = TypeVar("T")

# Every launch on the host needs this back end, and it checks PKPORT_CPU as it is imported.
backend_of(HOST.kind)


class Executable:
    """A kernel that its space's back end has lowered. It loads code when the core asks for some.

    What a launch needs of a long kernel is cached, so a later process may never lower it.
    """

    def __init__(
        self,
        translation: Translation,
        space: ExecutionSpace,
        requested: Schedule | None = None,
        *,
        caution: Caution = USUAL,
    ) -> None:
        if not space.is_host:
            external_functions.require_available(translation.kernel, space)
        self.translation = translation
        self.space = space
        self.backend = space.backend
        self.requested = requested
        self.caution = caution
        self._versions: dict[Caution, _core.Variant] = {}  # the core only borrows them
        self._host_sources: dict[bool, Source] = {}
        self._host_reports: list[Report] = []
        self._lowered: list[LoweredKernel] = []  # if threads race to fill it, the first counts
        self._cache_key: tuple[Any, ...] | None = None
        # Any other caution names arrays, which have no identity across processes.
        if isinstance(translation, PickledTranslation) and caution == USUAL:
            if identity := self.backend.lowering_identity():
                schedule = requested and requested.to_json()
                self._cache_key = translation.digest, identity, space.name, schedule
        self._fields = self._cache_key and pickles.read(self._cache_key, "fields")
        if not self._fields:
            self.lowered_for(True)  # an illegal schedule or a sure race raises now

    def _cached(self, compute: Callable[[], T], *name: object) -> T:
        if not self._cache_key:
            return compute()
        result: T | None = pickles.read(self._cache_key, *name)
        if result is None:
            pickles.write(result := compute(), self._cache_key, *name)
        return result

    def _lower(self, **options: Any) -> Any:
        kernel, in_order = self.translation.kernel, self.space is ExecutionSpace.Serial
        return self.backend.lower(kernel, in_order=in_order, caution=self.caution, **options)

    @property
    def lowered(self) -> LoweredKernel:
        if not self._lowered:
            self._lowered.append(self._lower(requested=self.requested))
        return self._lowered[0]

    @property
    def arrays(self) -> list[Array]:
        return [value for value in self.translation.kernel.parameters if isinstance(value, Array)]

    def lowered_for(self, is_guarded: bool) -> Any:
        """The usual code, or that for a launch whose guard failed, which checks every index."""
        if is_guarded:
            return self.lowered
        same_order = Schedule(order=self.lowered.schedule.order)
        requested = same_order if self.space.is_host else self.requested
        return self._lower(guarded=False, requested=requested)

    def schedule(self) -> Schedule:
        return self.backend.schedule(self.lowered)

    def source(self) -> Source:
        return self.backend.print(self.lowered)

    def binary(self, target: Device | str) -> bytes:
        """The kernel compiled for a device, or for a GPU architecture that is named."""
        if self.space.is_host and target is not HOST:
            raise ValueError(f"arch is for the Cuda space; {self.space.name} compiles for this CPU")
        return loading.binary(self.backend, self.source().text, target).content

    def rescheduled(self, requested: Schedule) -> Self:
        return type(self)(self.translation, self.space, requested, caution=self.caution)

    def candidates(self, extents: Sequence[int], near: Schedule | None) -> Iterator[Schedule]:
        from pkport.backends.scheduling import candidates  # only those who tune pay for it

        kernel, start = self.lowered.kernel, self.rescheduled(near or Schedule()).schedule()
        proposals = (
            candidates.neighbours(kernel, start, extents)
            if near
            else candidates.promising(kernel, start, extents, self.backend.vector_registers)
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

    def key(self, size_class: int, device: Device) -> stored_schedules.Key:
        def outline() -> Kernel:
            return dataclasses.replace(self.translation.kernel, body=(), setup=(), finish=())

        kernel = self._cached(outline, "outline")
        space, name = self.space.name, kernel.name
        digest = kernel_digest(kernel, self.translation.reads, space)
        return stored_schedules.Key(digest, size_class, self.backend.identity(device), name, space)

    def stored(self, size_class: int, device: Device) -> Self | None:
        """This kernel under the schedule that tuning stored, if there is a legal one."""
        return stored_schedules.find(self.key(size_class, device), self.rescheduled)

    def stored_variant(self, size_class: int, code: int) -> _core.Variant | None:
        """The variant for a tuned schedule. The core reaches it only through the default's."""
        tuned = self.stored(size_class, device_with_code(code))
        return tuned.variant() if tuned else None

    # The core calls these to choose a version of the kernel in which the items do not race.

    @property
    def races(self) -> RacePlan:
        assert self.lowered.races
        return self.lowered.races

    def review_key(self) -> list[GuardInstruction]:
        return self._cached(lambda: self.races.analysis.review_key(), "review key")

    @deep_trees()
    def reviewed_version(
        self, key: list[int], words: Sequence[int], begin: Sequence[int], end: Sequence[int]
    ) -> _core.Variant | None:
        """The variant for one launch; None if this one will do. Raises if it is sure to race.

        `key` holds all of the launch's numbers on which that depends.
        """
        if self._cache_key and pickles.read(self._cache_key, "needs no remedy", key):
            return None
        analysis = self.races.analysis
        remedies = analysis.review(LaunchValues.of_words(analysis.kernel, words, begin, end))
        if self._cache_key and not remedies:
            pickles.write(True, self._cache_key, "needs no remedy", key)
        return self._version(Caution(remedies))

    def unreviewed_version(self) -> _core.Variant | None:
        return self._version(Caution(self.races.analysis.conditional))

    def version_for_overlapping_rows(self) -> _core.Variant | None:
        remedies = self.caution.remedies | self.races.analysis.for_overlapping_rows
        return self._version(Caution(remedies, tests_rows=False))

    def _version(self, caution: Caution) -> _core.Variant | None:
        if caution != self.caution and caution not in self._versions:
            self._versions.setdefault(caution, self.with_caution(caution).variant())
        return self._versions.get(caution)

    def with_caution(self, caution: Caution) -> Self:
        version = functools.partial(type(self), self.translation, self.space, caution=caution)
        try:
            return version(self.requested)
        except ScheduleError:  # atomics rule out some schedules, and none changes a result
            return version(Schedule(threads=(self.requested or Schedule()).threads))

    # The core calls these to test a launch on the host for races as it runs.

    def load_row_test(self) -> tuple[_core.Entries, list[GuardInstruction]]:
        def generate() -> tuple[str, list[GuardInstruction]]:
            kernel = row_test(self.races.analysis.kernel, self.races.rows.values())
            lowered = self.backend.lower(kernel, requested=Schedule(stream="never"))
            return self.backend.print(lowered).text, lowered.guard

        text, guard = self._cached(generate, "row test")
        return loading.load(HOST, text), guard

    @functools.cached_property
    def _dry_run(self) -> DryRun:
        with deep_trees():
            return dry_run(self.races.analysis.summary, self.races.arrays(Remedy.WATCH))

    def load_dry_run(self) -> tuple[_core.Entries, list[ObservedAccess]]:
        def generate() -> tuple[str, list[ObservedAccess]]:
            lowered = self.backend.lower(self._dry_run.kernel, in_order=True, guarded=False)
            return self.backend.print(lowered).text, self._dry_run.sites

        text, sites = self._cached(generate, "dry run")
        return loading.load(HOST, text), sites

    @functools.cached_property
    def _in_order(self) -> _core.Variant:
        return Executable(self.translation, ExecutionSpace.Serial).variant()

    def in_order_version(self, site: int, rival_bits: int) -> _core.Variant:
        """The serial variant, which runs once the dry run has seen a race."""
        if any(array.windows for array in self.arrays):
            remedy = "and no order can hold across ranks. Write into a second View."
            raise DataRaceError(self._dry_run.describe_race(site, rival_bits, remedy)[0])
        return self._in_order

    def warn_of_race(self, site: int, rival_bits: int) -> None:
        remedy = (
            "so this launch and later ones run in order, on one thread. To run in parallel, write "
            "into a second View or use atomics; to keep the order, use the Serial space."
        )
        text, position = self._dry_run.describe_race(site, rival_bits, remedy)
        file, line = (position.file, position.line) if position else (self.lowered.kernel.name, 0)
        warnings.warn_explicit(text, DataRaceWarning, file, line)

    # The core calls these to launch on the host.

    def load_on_host(self, is_guarded: bool) -> Any:
        """Each version's messages are numbered after those of the versions loaded before it."""
        with cache.lock("messages"):
            if is_guarded not in self._host_sources:
                first = len(self._host_reports)
                source = self._cached(
                    lambda: self.backend.print(self.lowered_for(is_guarded), first_report=first),
                    *("source", is_guarded, first),
                )
                self._host_reports += source.reports
                self._host_sources[is_guarded] = source
        return loading.load(HOST, self._host_sources[is_guarded].text)

    def report(self, number: int, words: bytes) -> None:
        self._host_reports[number].deliver(words)

    def refuse(self, arrays: list[Data]) -> NoReturn:
        """Raise the error for the first of `arrays` that is on a GPU."""
        pairs = zip(self.arrays, map(device_of, arrays), strict=True)
        name, device = next((array.name, device) for array, device in pairs if not device.is_host)
        raise device.unreachable(name, self.space.name)

    # The core calls these to launch on a GPU.

    def load_on_gpu(
        self, code: int, is_guarded: bool, is_narrow: bool, counters: tuple[int, ...] = ()
    ) -> LoadedKernel:
        lowered = self.lowered_for(is_guarded)
        source = self.backend.print(lowered, is_narrow=is_narrow, counters=counters)
        function = loading.load(device_with_code(code), source.text, source.entry_point)
        return LoadedKernel(lowered.kernel.name, function, source.reports)

    def stage(self, code: int, arrays: list[Data], box: list[tuple[int, int]]) -> Any:
        """Copy those of `arrays` that are on the host to the GPU, for a launch over `box`."""
        from pkport.backends.gpu.staging import Staging  # only a GPU's users pay for this import

        named = dict(zip(self.arrays, arrays, strict=True))
        return Staging(
            self.lowered_for(True), device_with_code(code), named, box, transfers.copy_block
        )

    def variant(self, keywords: int = 0, extras: int = 0) -> _core.Variant:
        return _core.Variant(
            keywords=keywords,
            extras=extras,
            reads=self.translation.reads,
            returns=self.translation.returns,
            shape_result=self.translation.shape_result,
            owner=self,
            **(self._fields or self._cached(self._lowered_fields, "fields")),
        )

    def _lowered_fields(self) -> dict[str, Any]:
        """Those of a variant's fields that follow from the kernel."""
        lowered, kernel = self.lowered, self.lowered.kernel
        total, team = kernel.accumulator, kernel.team
        identity, parts, races = b"", [], lowered.races
        for value, result in zip(total.identity, total.results, strict=True) if total else ():
            dtype = value.dtype
            parts.append((len(identity) // 8, dtypes.ALL.index(dtype), dtypes.ALL.index(result)))
            identity += dtype(value.value).tobytes().ljust(8, b"\0")
        return dict(
            pattern=kernel.pattern,
            space=AVAILABLE.index(self.space),
            overlap=kernel.overlap,
            guard=lowered.guard,
            words=layout.word_count(kernel),
            hazard_test=races.analysis.hazard_test() if races and self.caution == USUAL else [],
            tests_rows=bool(races and races.rows),
            is_watched=bool(races and races.arrays(Remedy.WATCH)),
            ordered=lowered.in_order,
            order=lowered.schedule.order,
            threaded=lowered.schedule.threads,
            tile=lowered.schedule.tile,
            group=lowered.schedule.group,
            width=lowered.schedule.width,
            item_cost=lowered.item_nanoseconds,
            team=0 if team is None else 1 if team.is_solo else 2,
            identity=identity,
            parts=parts,
            is_exact=total is None or total.is_exact,
            keeps_order=bool(total and total.keeps_order),
            **self.backend.variant_fields(lowered),
        )
