"""Two ranks of one thread against one process of two threads, and what messages cost."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import report
import timing
from agreement import DisagreementError
from options import Options

TITLE = "A step of the heat equation, on two MPI ranks and on two threads (µs)"
CONTENDERS = ("pkport",)

JOB = Path(__file__).resolve().parent.parent / "mpi_job.py"
# The smallest is all overhead. The target is for those that are worth splitting.
SIDES, QUICK_SIDES, LEAST_JUDGED = (8, 256, 1024, 2048, 4096), (8, 32), 1024
MODELLED_RANKS = 4, 16, 64, 256, 1024


def _turn(contender: str, options: Options) -> dict[str, Any]:
    launcher, threads = (["mpiexec", "-n", "2"], "1") if contender == "ranks" else ([], "2")
    arguments = (0.002, *QUICK_SIDES) if options.quick else (0.15, *SIDES)
    finished = subprocess.run(
        [*launcher, sys.executable, JOB, contender, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": threads, "PKPORT_SPACE": "OpenMP"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if finished.returncode:
        raise ChildProcessError(finished.stderr.strip())
    return json.loads(finished.stdout.splitlines()[-1])


def run(names: list[str], options: Options) -> dict[str, Any]:
    if not shutil.which("mpiexec"):
        report.note("Skipped: there is no mpiexec.")
        return {"targets": []}
    probe = [sys.executable, "-P", "-c", "from pkport import distributed; distributed.size()"]
    if (found := subprocess.run(probe, capture_output=True, text=True)).returncode:
        report.note(f"Skipped: {found.stderr.strip().splitlines()[-1]}")
        return {"targets": []}
    turns: dict[str, list[dict[str, Any]]] = {"threads": [], "ranks": []}
    try:
        for number in range(options.rounds):
            for contender in sorted(turns, reverse=bool(number % 2)):
                turns[contender].append(_turn(contender, options))
    except ChildProcessError as error:
        return {"targets": [], "failures": [f"ranks: {error}"]}

    report.row("cells a side", ["2 threads", "2 ranks", "ranks' speed"])
    steps: dict[int, dict[str, float]] = {}
    for side in turns["ranks"][0]["heat"]:
        found = {name: [turn["heat"][side] for turn in own] for name, own in turns.items()}
        if len({each["digest"] for own in found.values() for each in own}) > 1:
            raise DisagreementError(f"ranks: the fields of side {side} differ")
        rounds = {name: [each["seconds"] for each in own] for name, own in found.items()}
        step = steps[int(side)] = {name: statistics.median(own) for name, own in rounds.items()}
        cells = [timing.summary(own, 1e6, 1) for own in rounds.values()]
        report.row(side, [*cells, f"{step['threads'] / step['ranks']:.2f}"])
    report.note("All answers agree.")

    report.note(f"\nOn {turns['ranks'][0]['library']} (µs):")
    messages = {}
    for size in turns["ranks"][0]["message"]:
        seconds = [turn["message"][size] for turn in turns["ranks"]]
        messages[int(size)] = statistics.median(seconds)
        rate = f"{int(size) / messages[int(size)] / 1e9:.2f} GB/s"
        report.row(f"{size} bytes", [timing.summary(seconds, 1e6, 1), rate])
    reductions = [turn["reduce"] for turn in turns["ranks"]]
    report.row("a tiny reduction", [timing.summary(reductions, 1e6, 1)])

    model = _model(steps, messages)
    judged = [side for side in steps if side >= min(LEAST_JUDGED, max(steps))]
    ratio = min(steps[side]["threads"] / steps[side]["ranks"] for side in judged)
    measure = f"The ranks' speed over the threads', at its worst from side {judged[0]} up"
    return {
        "seconds": {"steps": steps, "messages": messages, "reduce": statistics.median(reductions)},
        "model": model,
        "targets": [report.target(measure, ratio, "at least", 0.9)],
    }


def _model(steps: dict[int, dict[str, float]], messages: dict[int, float]) -> dict[str, Any]:
    """As docs/distributed.md explains it: square blocks, eight neighbours, and no overlap."""
    side, latency = max(steps), messages[min(messages)]
    cell = steps[side]["ranks"] / (side**2 / 2)
    bandwidth = max(messages) / messages[max(messages)]
    neighbour = steps[min(steps)]["ranks"]
    report.note(
        f"\nA model, not a measurement: {cell * 1e9:.2f} ns a cell, {neighbour * 1e6:.1f} µs a "
        f"neighbour, {bandwidth / 1e9:.1f} GB/s. Efficiency:"
    )
    report.row("cells a side", [f"{count} ranks" for count in MODELLED_RANKS])
    efficiency = {}
    for whole in 4096, 16384, 65536:
        efficiency[whole] = []
        for count in MODELLED_RANKS:
            block = whole / count**0.5
            work = block**2 * cell
            overhead = min(8, count - 1) * (neighbour + latency) + 4 * block * 8 / bandwidth
            efficiency[whole].append(work / (work + overhead))
        report.row(str(whole), [f"{each:.0%}" for each in efficiency[whole]])
    return {"ranks": MODELLED_RANKS, "efficiency": efficiency}
