"""Replays on a GPU: a CUDA graph, or one persistent kernel."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pkport import _core
from pkport._core import Gpu
from pkport.backends.cuda import codegen, replay_codegen
from pkport.backends.cuda.replay_codegen import Routine
from pkport.backends.gpu.loaded_kernel import deliver
from pkport.backends.interface import device_with_code
from pkport.backends.printer.statements import Report
from pkport.errors import CompilerError, CudaError, DeviceError
from pkport.runtime import loading, profiling
from pkport.runtime.engine import Engine, Step, in_parallel, observed


class Layout(NamedTuple):
    is_guarded: bool
    is_narrow: bool
    counters: tuple[int, ...]  # the words that hold the address of a `pk_counter`
    block: tuple[int, int]
    shared_bytes: int
    words: int


Kind = tuple[Any, bool, bool, tuple[int, ...]]  # what decides a kernel's code


@dataclass(eq=False)
class _Reporter:
    """The device keeps it until it has delivered a run's records, so it holds no arrays."""

    names: list[str]
    reports: list[list[Report]]

    def report(self, gpu: int, step: int, number: int, words: bytes) -> None:
        name, reports = "the replay", []
        if step < len(self.names):
            name, reports = self.names[step], self.reports[step]
        deliver(reports, number, words, f"{name} on GPU {gpu}")


class GpuEngine(Engine):
    @profiling.charged_to(profiling.REPLAY)
    def __init__(self, steps: Sequence[Step], gpu: int, *, is_persistent: bool) -> None:
        self._steps, self._gpu = steps, Gpu.get(gpu)
        reporter = _Reporter([str(step) for step in steps], [])
        put = loading.load(device_with_code(gpu), replay_codegen.put_source(), "pk_put")
        self._core = _core.GpuReplay(self._gpu, [step.frozen for step in steps], put, reporter)
        layouts = [Layout(*fields) for fields in self._core.layouts()]
        kinds: list[Kind] = [
            (step.frozen.executable, each.is_guarded, each.is_narrow, each.counters)
            for step, each in zip(steps, layouts, strict=True)
        ]
        reporter.reports = (
            self._make_persistent(kinds, layouts) if is_persistent else self._make_graph(kinds)
        )
        if any(each.message.exception is None for own in reporter.reports for each in own):
            self._core.enable_prints()

    def _make_graph(self, kinds: Sequence[Kind]) -> list[list[Report]]:
        gpu, distinct = self._gpu.number, dict(zip(kinds, self._steps, strict=True))
        loads = [
            step.loader(functools.partial(kind[0].load_on_gpu, gpu, *kind[1:]))
            for kind, step in distinct.items()
        ]
        kernels = dict(zip(distinct, in_parallel(loads), strict=True))
        functions = [kernels[kind].function for kind in kinds]
        self._core.make_graph(functions)
        try:
            next_one = loading.load(device_with_code(gpu), replay_codegen.next_source(), "pk_next")
            self._core.make_loop(functions, next_one)
        except CudaError as error:
            logging.getLogger("pkport").warning(
                "This replay is launched once for each iteration, and a non-blocking run may "
                "block, since its graph cannot hold a loop: %s",
                error,
            )
        return [kernels[kind].reports for kind in kinds]

    def _make_persistent(
        self, kinds: Sequence[Kind], layouts: Sequence[Layout]
    ) -> list[list[Report]]:
        sources = {
            (each, is_guarded, is_narrow, counters): codegen.kernel_code(
                each.lowered_for(is_guarded),
                is_narrow=is_narrow,
                counters=counters,
                is_virtual=True,
            )
            for each, is_guarded, is_narrow, counters in dict.fromkeys(kinds)
        }
        numbers: dict[Routine, int] = {}
        order, shared_bytes = [], 0
        for kind, layout in zip(kinds, layouts, strict=True):
            plan, code = kind[0].lowered_for(layout.is_guarded), sources[kind].text
            routine = Routine(codegen.kernel_name(plan.kernel), code, layout.block, layout.words)
            order.append(numbers.setdefault(routine, len(numbers)))
            shared_bytes = max(
                shared_bytes, layout.shared_bytes, replay_codegen.own_shared_bytes(plan)
            )
        routines = list(numbers)
        try:
            source = replay_codegen.persistent_source(routines)
            function = loading.load(device_with_code(self._gpu.number), source, "pk_replay")
        except CompilerError as error:
            if "too much shared data" not in str(error):
                raise
            raise DeviceError(
                "these steps cannot be one kernel: their reductions and scans together declare "
                "more than 48 KB of shared memory. Use persistent=False."
            ) from None
        self._core.make_persistent(
            function, order, replay_codegen.block_size(routines), shared_bytes
        )
        return [sources[kind].reports for kind in kinds]

    def run(self, iterations: int, counts: Sequence[int]) -> None:
        self.start(iterations, counts)
        self.wait()

    def start(self, iterations: int, counts: Sequence[int]) -> None:
        if not profiling.is_observed:
            return self._core.run(iterations, counts)
        run = observed(self._steps, iterations)
        if run.profiles:
            self.wait()
        with run:
            self._core.run(iterations, counts)
            if run.profiles:
                self.wait()

    def wait(self) -> None:
        self._gpu.wait()

    def note_fork(self, was_in_use: bool) -> None:
        """The driver refuses a forked child by itself."""
