"""`pkport bench`: actual rates beside theoretical ones."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import Any

from pkport.backends.hardware import Hardware
from pkport.cli import workloads
from pkport.cli.command import (
    Answer,
    CommandError,
    Commands,
    add_command,
    add_group,
    add_place_options,
    billions,
    counted,
    enter_place,
    figure,
    positive,
    table,
)
from pkport.cli.workloads import Measurement
from pkport.runtime import devices, spaces
from pkport.runtime.spaces import ExecutionSpace
from pkport.tuning import hardware

_LEAST_ELEMENTS = 2**24


def register(commands: Commands) -> None:
    group = add_group(commands, "bench", "measure a device, beside its theoretical peak")

    def add(
        name: str, summary: str, run: Callable[[argparse.Namespace], Answer], size: str
    ) -> argparse.ArgumentParser:
        parser = add_command(group, name, summary, run)
        add_place_options(parser)
        parser.add_argument("--size", type=positive, metavar="N", help=size)
        return parser

    add("memory", "memory bandwidth", _memory, "elements in each array (default: past the cache)")
    add("flops", "the rate of multiply-adds", _flops, "items (default: enough for every core)")
    matmul = add("matmul", "a matrix product as a workunit", _matmul, "rows (default: 1024)")
    matmul.add_argument(
        "--tune", type=positive, metavar="N", help="try N schedules, and measure it again"
    )


def _select_device(options: argparse.Namespace) -> Hardware:
    if enter_place(options) is ExecutionSpace.Debug:
        raise CommandError("the Debug space runs Python; choose another with --space")
    return hardware.describe()


def _require_room(size: int) -> None:
    """Refuse a size that cannot fit. Linux would grant it, then kill the process for using it."""
    room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > room:
        raise CommandError(
            f"this needs about {size / 1e9:,.1f} GB, and the machine has {room / 1e9:,.1f} GB; "
            "give a smaller --size"
        )


def _memory(options: argparse.Namespace) -> Answer:
    device = _select_device(options)
    # Each array is twice the cache, so a pass finds nothing of the one before.
    size = options.size or max(2 * (device.cache_bytes or 0) // 8, _LEAST_ELEMENTS)
    if spaces.get_default_space().is_host:
        _require_room(3 * 8 * size)
    subject = f"arrays of {size:,} float64"
    return _answer("memory", subject, size, "GB/s", device, workloads.memory(size, device))


def _flops(options: argparse.Namespace) -> Answer:
    device = _select_device(options)
    space = spaces.get_default_space()
    size = options.size or (2**14 * spaces.threads_of(space) if space.is_host else 2**22)
    _require_room(6 * 8 * size)
    subject = f"{counted(size, 'item')} of {workloads.MULTIPLY_ADDS:,} multiply-adds"
    return _answer("flops", subject, size, "GFLOP/s", device, workloads.flops(size, device))


def _matmul(options: argparse.Namespace) -> Answer:
    device, size = _select_device(options), options.size or 1024
    _require_room(12 * 4 * size**2)
    rows = workloads.matmul(size, device, options.tune)
    answer = _answer("matmul", f"{size} x {size} float32", size, "GFLOP/s", device, rows)
    ours, numpys = [row for row in rows if row.schedule], [row for row in rows if not row.schedule]
    notes = [f"default: {ours[0].schedule}"]
    for row in ours[1:]:
        is_kept = row.schedule == ours[0].schedule
        notes.append(f"{row.name}: {'no schedule beat the default' if is_kept else row.schedule}")
    for blas in numpys:
        notes += (f"{row.name}: {blas.seconds / row.seconds:.0%} of NumPy's speed" for row in ours)
    return Answer(answer.fields, "\n".join([answer.text, *notes]))


def _answer(
    name: str, subject: str, size: int, unit: str, device: Hardware, rows: list[Measurement]
) -> Answer:
    space = spaces.get_default_space()
    threads = spaces.threads_of(space)
    results = [*map(_result, rows)]
    fields = {
        "benchmark": name,
        "space": space.name,
        "device": str(devices.current(space)),
        "name": device.name,
        "threads": threads if space.is_host else None,
        "size": size,
        "unit": unit,
        "results": results,
    }
    where = counted(threads, "thread") if space.is_host else fields["device"]
    head = "", f"actual {unit}", f"theoretical {unit}", "of peak", "ms"
    lines = [
        f"{name}: {subject}, on {space.name}: {device.name}, {where}",
        table([head, *map(_row, results)], "<>>>>"),
        *(
            f"theoretical: {peak.basis}" if peak.rate else f"theoretical is unknown: {peak.basis}"
            for peak in dict.fromkeys(row.peak for row in rows)
        ),
    ]
    return Answer(fields, "\n".join(lines))


def _result(row: Measurement) -> dict[str, Any]:
    rate, peak = row.amount / row.seconds, row.peak.rate
    return {
        "name": row.name,
        "actual": billions(rate),
        "theoretical": billions(peak),
        "percent_of_peak": 100 * rate / peak if peak else None,
        "basis": row.peak.basis,
        "seconds": row.seconds,
    } | ({"schedule": row.schedule.to_dict()} if row.schedule else {})


def _row(result: dict[str, Any]) -> list[str]:
    share = result["percent_of_peak"]
    return [
        result["name"],
        figure(result["actual"]),
        figure(result["theoretical"]),
        "unknown" if share is None else f"{share:.1f}%",
        figure(1e3 * result["seconds"]),
    ]
