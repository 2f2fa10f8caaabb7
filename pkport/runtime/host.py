"""The OpenMP and Serial spaces."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

from pkport import _core, dtypes, strided
from pkport.analysis.guard import Step
from pkport.analysis.races import Remedy
from pkport.analysis.rows import scatter_index
from pkport.codegen.host import generate
from pkport.codegen.source import Source
from pkport.codegen.statements import Report
from pkport.errors import DataRaceError, DataRaceWarning, DeviceError
from pkport.ir import layout
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Array, Var
from pkport.ir.schedule import Schedule
from pkport.runtime import cache, compiler
from pkport.runtime.cpu import cached_bytes, this_cpu
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import ExecutionSpace
from pkport.transforms.dry_run import DryRun, Site, dry_run
from pkport.transforms.lower import Plan, lower
from pkport.transforms.private_bins import slowdown_by_atomics
from pkport.transforms.races import USUAL, Caution
from pkport.transforms.row_test import row_test
from pkport.transforms.streams import fewest_large_items
from pkport.translator.workunit import Translation

# In the order of `Merge` in bindings/variant.hpp.
_MERGES = "add", "multiply", "min", "max", "bitwise_and", "bitwise_or", "bitwise_xor"


class HostExecutable(Executable):
    """The core calls `report`, `refuse`, the `load` methods and those that deal with a race."""

    def __init__(
        self,
        translation: Translation,
        space: ExecutionSpace,
        wanted: Schedule | None = None,
        *,
        caution: Caution = USUAL,
    ) -> None:
        super().__init__(translation, space, wanted, caution=caution)
        self.plan = self._lower(wanted, guarded=True)
        self._reports: list[Report] = []
        self._sources: dict[bool, Source] = {}

    def _lower(self, wanted: Schedule | None, *, guarded: bool) -> Plan:
        kernel, in_order = self.translation.kernel, self.space is ExecutionSpace.Serial
        return lower(
            kernel,
            this_cpu().target,
            in_order=in_order,
            guarded=guarded,
            caution=self.caution,
            wanted=wanted,
        )

    def schedule(self) -> Schedule:
        return Schedule(**dataclasses.asdict(self.plan.schedule))

    def device(self, gpu: int) -> str:
        cpu = this_cpu()
        return f"cpu-{hashlib.sha256(repr((cpu.identity, cpu.flags)).encode()).hexdigest()[:16]}"

    def source(self) -> Source:
        return generate(self.plan, this_cpu().target)

    def binary(self, architecture: str | None) -> bytes:
        if architecture is not None:
            raise ValueError(f"arch is for the Cuda space; {self.space.name} compiles for this CPU")
        return compiler.binary(self.source().text)

    def variant(self, keywords: int, extras: int, **code: Any) -> _core.Variant:
        plan, offsets = self.plan, layout.word_offsets(self.plan.kernel)
        bins = [
            (
                offsets[each.array],
                each.array.rank,
                -1 if each.array.unit_axis is None else each.array.unit_axis,
                dtypes.ALL.index(each.array.dtype),
                _MERGES.index(each.op.name),
                all(update.is_implied for update in each.updates),
                each.array.dtype(each.identity.value).tobytes(),
            )
            for each, _ in plan.own_bins
        ]
        large_items = 0.0 if plan.schedule.stream == "always" else math.inf
        if plan.schedule.stream == "auto":
            is_crossed = len(plan.schedule.tile) > 1 and any(plan.schedule.tile)
            streamed = plan.run.wide.body if plan.run.wide else plan.run.scalar
            large_items = fewest_large_items(
                plan.run.item, streamed, cached_bytes(), is_crossed=is_crossed
            )
        return super().variant(
            keywords,
            extras,
            bins=bins,
            scatters=list(self._scatters(offsets)),
            slowdown_by_atomics=slowdown_by_atomics(
                plan.kernel.body, [b for b, _ in plan.own_bins]
            ),
            always_bins=plan.schedule.bins == "always",
            large_items=large_items,
            shares_rows=plan.schedule.shares_rows,
        )

    def _scatters(self, offsets: dict[Array | Var, int]) -> Iterator[tuple[int, int, int, int]]:
        """For the bins whose indexes the core can test: see `Variant::Bins`."""
        for number, (bins, _) in enumerate(self.plan.own_bins):
            if all(update.is_implied for update in bins.updates) and not self.plan.kernel.team:
                summary = self.races.analysis.summary
                scatter = scatter_index(summary, summary.by_array()[bins.array])
                if scatter and not (bins.array.windows or scatter[1].windows):
                    axis, indexes = scatter
                    extent = layout.extent_word(offsets[bins.array], axis)
                    yield number, offsets[indexes], extent, dtypes.ALL.index(indexes.dtype)

    def load(self, is_guarded: bool) -> _core.Entries:
        """Each version's messages are numbered after those of the versions before it."""
        with cache.lock("messages"):
            if is_guarded not in self._sources:
                order = Schedule(order=self.plan.schedule.order)
                plan = self.plan if is_guarded else self._lower(order, guarded=False)
                source = generate(plan, this_cpu().target, first_report=len(self._reports))
                self._reports += source.reports
                self._sources[is_guarded] = source
        return compiler.load(self._sources[is_guarded].text)

    def load_row_test(self) -> tuple[_core.Entries, list[Step]]:
        kernel = row_test(self.races.analysis.kernel, self.races.rows.values())
        plan = lower(kernel, this_cpu().target, in_order=False, wanted=Schedule(stream="never"))
        return compiler.load(generate(plan, this_cpu().target).text), plan.guard

    @functools.cached_property
    def _dry_run(self) -> DryRun:
        with deep_trees():
            return dry_run(self.races.analysis.summary, self.races.arrays(Remedy.WATCH))

    def load_dry_run(self) -> tuple[_core.Entries, list[Site]]:
        plan = lower(self._dry_run.kernel, this_cpu().target, in_order=True, guarded=False)
        return compiler.load(generate(plan, this_cpu().target).text), self._dry_run.sites

    @functools.cached_property
    def _in_order(self) -> _core.Variant:
        return HostExecutable(self.translation, ExecutionSpace.Serial).variant(0, 0)

    def in_order_version(self, site: int, rival_bits: int) -> _core.Variant:
        """For a race that the dry run saw."""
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
        file, line = (position.file, position.line) if position else (self.plan.kernel.name, 0)
        warnings.warn_explicit(text, DataRaceWarning, file, line)

    def report(self, number: int, words: bytes) -> None:
        self._reports[number].deliver(words)

    def refuse(self, arrays: list[strided.Data]) -> NoReturn:
        pairs = zip(self.arrays, map(strided.gpu_of, arrays), strict=True)
        name, gpu = next((array.name, gpu) for array, gpu in pairs if gpu is not None)
        raise DeviceError.on_host(name, gpu, self.space.name)
