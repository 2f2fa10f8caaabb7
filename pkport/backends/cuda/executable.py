"""The Cuda space."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from pkport import _core, strided
from pkport._core import Gpu
from pkport.analysis.effects import written_arrays
from pkport.backends.cuda import nvrtc
from pkport.backends.cuda.codegen import generate, kernel_name
from pkport.backends.gpu.lower import LoweredGpuKernel, lower_for_gpu, overwritten_axes
from pkport.backends.printer.source import Source
from pkport.backends.printer.statements import Report
from pkport.errors import DeviceError
from pkport.ir.schedule import Schedule, When
from pkport.runtime import cache, devices
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import ExecutionSpace
from pkport.runtime.staging import Staging
from pkport.transforms.races.remedies import USUAL, Caution
from pkport.translator.workunit import Translation

_CANCELLED = -1

# Each GPU has its own copy of a kernel: the handles, by device and cache key.
_functions: dict[tuple[int, str], int] = {}


@dataclass(frozen=True, eq=False)
class LoadedKernel:
    name: str
    function: int
    reports: list[Report]

    @property
    def prints(self) -> bool:
        return any(report.message.exception is None for report in self.reports)

    def report(self, gpu: int, label: str | None, number: int, words: bytes) -> None:
        launch = f"the launch of '{self.name}'" + (f", labelled '{label}'," if label else "")
        deliver(self.reports, number, words, f"{launch} on GPU {gpu}")


def deliver(reports: list[Report], number: int, words: bytes, launch: str) -> None:
    skipped = "Launches queued behind it did nothing."
    if number == _CANCELLED:
        raise RuntimeError(f"Ctrl-C stopped {launch}. {skipped}")
    try:
        reports[number].deliver(words)
    except BaseException as error:
        error.add_note(f"This comes from {launch}. {skipped}")
        raise


def load_function(gpu: int, source: str, name: str) -> int:
    device = Gpu.get(gpu)
    architecture = f"sm_{device.architecture}"
    key = nvrtc.key(source, architecture)
    with cache.lock(key):
        if (gpu, key) not in _functions:
            _functions[gpu, key] = device.load(nvrtc.binary(source, architecture), name)
    devices.fence_at_exit(os.getpid())
    return _functions[gpu, key]


class CudaExecutable(Executable):
    """The core calls `load` and `stage`."""

    plan: LoweredGpuKernel

    def __init__(
        self,
        translation: Translation,
        space: ExecutionSpace,
        wanted: Schedule | None = None,
        *,
        caution: Caution = USUAL,
    ) -> None:
        super().__init__(translation, space, wanted, caution=caution)
        self.plan = lower_for_gpu(translation.kernel, caution=caution, requested=wanted)
        self._written = written_arrays(self.plan.kernel.body + self.plan.kernel.finish)
        self._overwritten = overwritten_axes(self.plan.kernel)

    def schedule(self) -> Schedule:
        plan = self.plan
        bins: When = "auto" if plan.run.bins else "never"
        return Schedule(
            order=plan.schedule.order, bins=bins, block=plan.shape.threads, items=plan.run.items
        )

    def device(self, gpu: int) -> str:
        return f"{Gpu.get(gpu).name}, sm_{Gpu.get(gpu).architecture}"

    def source(self) -> Source:
        return generate(self.plan)

    def binary(self, architecture: str | None) -> bytes:
        architecture = architecture or f"sm_{Gpu.get(devices.get_device()).architecture}"
        return nvrtc.binary(self.source().text, architecture)

    def variant(self, keywords: int, extras: int, **code: Any) -> _core.Variant:
        plan, team, bins = self.plan, self.plan.run.team, self.plan.run.bins
        return super().variant(
            keywords,
            extras,
            shape=plan.shape,
            rounds=plan.rounds,
            binned=[self.arrays.index(each.array) for each in bins.copies] if bins else [],
            has_lanes=bool(team and team.has_lanes),
            gains_from_threads=bool(team and team.gains_from_threads),
        )

    def plan_for(self, is_guarded: bool) -> LoweredGpuKernel:
        if is_guarded:
            return self.plan
        return lower_for_gpu(
            self.translation.kernel, guarded=False, caution=self.caution, requested=self.wanted
        )

    def load(
        self, gpu: int, is_guarded: bool, is_narrow: bool, counters: tuple[int, ...] = ()
    ) -> LoadedKernel:
        plan = self.plan_for(is_guarded)
        source = generate(plan, is_narrow=is_narrow, counters=counters)
        function = load_function(gpu, source.text, kernel_name(plan.kernel))
        return LoadedKernel(plan.kernel.name, function, source.reports)

    def stage(self, gpu: int, arrays: list[strided.Data], box: list[tuple[int, int]]) -> Staging:
        written, overwritten = set(), set()
        for k, (array, data) in enumerate(zip(self.arrays, arrays, strict=True)):
            if (other := strided.gpu_of(data)) not in (None, gpu):
                raise DeviceError(
                    f"'{array.name}' is on GPU {other}, and this launch is on GPU {gpu}. Call "
                    f"pk.set_device({other}) first, or pass {array.name}.to_device({gpu})."
                )
            if array in self._written:
                written.add(k)
            if array in self._overwritten and all(begin < end for begin, end in box):
                covered = [box[axis] for axis in self._overwritten[array]]
                if covered == [(0, extent) for extent in data.shape]:
                    overwritten.add(k)
        return Staging(gpu, arrays, written, overwritten)
