"""The OpenMP and Serial spaces."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
import warnings
from typing import Any, NoReturn

from pkport import _core, dtypes, strided
from pkport.analysis.guard import GuardInstruction
from pkport.analysis.races import Remedy
from pkport.analysis.rows import scatter_of
from pkport.backends.cpu import compiler
from pkport.backends.cpu.codegen import generate
from pkport.backends.cpu.lower import lower_for_cpu
from pkport.backends.cpu.lowered_kernel import LoweredCpuKernel
from pkport.backends.cpu.memory.streaming import fewest_large_items
from pkport.backends.cpu.processor import cached_bytes, this_cpu
from pkport.backends.printer.source import Source
from pkport.backends.printer.statements import Report
from pkport.errors import DataRaceError, DataRaceWarning, DeviceError
from pkport.ir import layout
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Array, Var
from pkport.ir.schedule import Schedule
from pkport.runtime import cache
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import ExecutionSpace
from pkport.transforms.private_bins import Ownable, slowdown_by_atomics
from pkport.transforms.races.dry_run import DryRun, ObservedAccess, dry_run
from pkport.transforms.races.remedies import USUAL, Caution
from pkport.transforms.races.row_test import row_test
from pkport.translator.workunit import Translation

# In the order of `Merge` in bindings/variant.hpp.
_MERGES = "add", "multiply", "min", "max", "bitwise_and", "bitwise_or", "bitwise_xor"


class HostExecutable(Executable):
    """The core calls `report`, `refuse`, the `load` methods and those that deal with a race."""

    plan: LoweredCpuKernel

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

    def _lower(self, wanted: Schedule | None, *, guarded: bool) -> LoweredCpuKernel:
        kernel, in_order = self.translation.kernel, self.space is ExecutionSpace.Serial
        return lower_for_cpu(
            kernel,
            this_cpu().target,
            in_order=in_order,
            guarded=guarded,
            caution=self.caution,
            requested=wanted,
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
        implied = [entry.array for entry in plan.ownable if entry.is_implied]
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
            bins=[self._describe(entry, offsets) for entry in plan.ownable],
            slowdown_by_atomics=slowdown_by_atomics(plan.kernel.body, implied),
            always_bins=plan.schedule.bins == "always",
            large_items=large_items,
            shares_rows=plan.schedule.shares_rows,
        )

    def _describe(self, entry: Ownable, offsets: dict[Array | Var, int]) -> dict[str, Any]:
        """The fields of `Variant::Bins`."""
        array, bins, kernel = entry.array, entry.bins, self.plan.kernel
        fields: dict[str, Any] = {
            "word": offsets[array],
            "rank": array.rank,
            "unit_axis": -1 if array.unit_axis is None else array.unit_axis,
            "kind": dtypes.ALL.index(array.dtype),
            "is_implied": entry.is_implied,
        }
        if bins:
            identity = array.dtype(bins.identity.value).tobytes()
            fields |= {"op": _MERGES.index(bins.op.name), "identity": identity}
        if entry.is_implied and not (kernel.team or kernel.overlap or array.windows):
            summary = self.races.analysis.summary
            writes = [access for access in summary.by_array()[array] if access.writes]
            if (scatter := scatter_of(summary, writes)) and not scatter.indexes.windows:
                fields["scatter"] = (
                    offsets[scatter.indexes],
                    dtypes.ALL.index(scatter.indexes.dtype),
                    scatter.item_axis,
                    layout.extent_word(offsets[array], scatter.axis),
                )
        return fields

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

    def load_row_test(self) -> tuple[_core.Entries, list[GuardInstruction]]:
        kernel = row_test(self.races.analysis.kernel, self.races.rows.values())
        plan = lower_for_cpu(
            kernel, this_cpu().target, in_order=False, requested=Schedule(stream="never")
        )
        return compiler.load(generate(plan, this_cpu().target).text), plan.guard

    @functools.cached_property
    def _dry_run(self) -> DryRun:
        with deep_trees():
            return dry_run(self.races.analysis.summary, self.races.arrays(Remedy.WATCH))

    def load_dry_run(self) -> tuple[_core.Entries, list[ObservedAccess]]:
        plan = lower_for_cpu(self._dry_run.kernel, this_cpu().target, in_order=True, guarded=False)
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
