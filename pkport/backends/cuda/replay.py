"""Replays on a GPU: a CUDA graph, or one persistent kernel.

The iterations are a loop on the device: a graph's `while` node, or the persistent kernel's own. A
run is thus one launch, which returns at once, keeps its place in the stream, and ends at a fault.
Random pools' counts are read from device memory, since a graph's arguments are fixed.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pkport._core import CudaReplayer, Gpu, has_graph_loops
from pkport.backends.cuda import codegen, replay_codegen
from pkport.backends.cuda.replay_codegen import Routine
from pkport.backends.gpu.dialect import kernel_name
from pkport.backends.gpu.loaded_kernel import deliver
from pkport.backends.interface import ReplayRequest
from pkport.backends.printer.statements import Report
from pkport.errors import CompilerError, CudaError, DeviceError, log_warning


class _KernelVersion(NamedTuple):
    """All that decides the code of a step's kernel."""

    executable: Any
    is_guarded: bool
    is_narrow: bool
    counters: tuple[int, ...]  # the words that hold the address of a `pk_counter`


@dataclass(eq=False)
class _ReplayReporter:
    """Delivers a run's faults and prints. The device keeps it till then, so it holds no arrays."""

    names: Sequence[str]
    reports: list[list[Report]]
    may_fault: bool = False

    def report(self, device: str, step: int, number: int, words: bytes) -> None:
        name, reports = "the replay", []
        if step < len(self.names):
            name, reports = self.names[step], self.reports[step]
        deliver(reports, number, words, f"{name} on {device}")


def make_replayer(gpu: Gpu, request: ReplayRequest) -> CudaReplayer:
    reporter = _ReplayReporter(request.names, [])
    put = request.load_source(codegen.with_prelude(replay_codegen.PUT), "pk_put")
    replayer = CudaReplayer(gpu, request.steps, put, reporter)
    versions = [_KernelVersion(*fields) for fields in replayer.versions()]
    if request.is_persistent:
        reporter.reports = _make_persistent(replayer, request, versions)
    else:
        reporter.reports = _make_graph(replayer, request, versions, gpu.number)
    exceptions = {report.message.exception for step in reporter.reports for report in step}
    reporter.may_fault = bool(exceptions - {None})
    if None in exceptions:
        gpu.enable_prints()
    return replayer


def _make_graph(
    replayer: CudaReplayer, request: ReplayRequest, versions: Sequence[_KernelVersion], gpu: int
) -> list[list[Report]]:
    steps = {version: number for number, version in enumerate(versions)}
    loads: dict[int, Any] = {
        number: functools.partial(version.executable.load_on_gpu, gpu, *version[1:])
        for version, number in steps.items()
    }
    kernels = dict(zip(steps, request.load_steps(loads), strict=True))
    functions = [kernels[version].function for version in versions]
    replayer.make_graph(functions)
    if obstacle := _make_loop(replayer, request, functions):
        log_warning(
            "This replay is launched once for each iteration, and a non-blocking run may "
            "block, since its graph cannot hold a loop: %s",
            obstacle,
        )
    return [kernels[version].reports for version in versions]


def _make_loop(replayer: CudaReplayer, request: ReplayRequest, functions: list[int]) -> str | None:
    """Make the graph that repeats the steps by itself, or else say why there can be none."""
    if not has_graph_loops():
        return "that takes a driver for CUDA 12.3 or later"
    try:
        replayer.make_loop(
            functions, request.load_source(codegen.with_prelude(replay_codegen.NEXT), "pk_next")
        )
    except CudaError as error:
        return str(error)
    return None


def _make_persistent(
    replayer: CudaReplayer, request: ReplayRequest, versions: Sequence[_KernelVersion]
) -> list[list[Report]]:
    kernels = {}
    for version in dict.fromkeys(versions):
        lowered = version.executable.lowered_for(version.is_guarded)
        kernels[version] = (
            lowered,
            codegen.kernel_code(
                lowered, is_narrow=version.is_narrow, counters=version.counters, is_virtual=True
            ),
        )
    numbers: dict[Routine, int] = {}
    order, shared_bytes = [], 0
    for version, (block, scratch_bytes, words) in zip(versions, replayer.shapes(), strict=True):
        lowered, source = kernels[version]
        routine = Routine(kernel_name(lowered.kernel), source.text, block, words)
        order.append(numbers.setdefault(routine, len(numbers)))
        shared_bytes = max(shared_bytes, scratch_bytes, replay_codegen.own_shared_bytes(lowered))
    routines = list(numbers)
    try:
        function = request.load_source(replay_codegen.persistent_source(routines), "pk_replay")
    except CompilerError as error:
        if "too much shared data" not in str(error):
            raise
        raise DeviceError(
            "these steps cannot be one kernel: their reductions and scans together declare "
            "more than 48 KB of shared memory. Use persistent=False."
        ) from None
    replayer.make_persistent(function, order, replay_codegen.block_size(routines), shared_bytes)
    return [kernels[version][1].reports for version in versions]
