"""A kernel's first call in a process whose cache is warm, against Numba with `cache=True`."""

import os
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import report
from options import Options

TITLE = "First call in a second process (ms, imports excluded)"
CONTENDERS = ("pkport", "numba")

SCRIPT = """
import time
import numpy as np
{opening}
        t = 0.0
{steps}
        y[i] = t

x, y = np.ones(100), np.zeros(100)
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""
OPENINGS = {
    "pkport": "import pkport as pk\n@pk.workunit\ndef work(i, x, y):",
    "numba": "import numba\n@numba.njit(cache=True)\ndef work(x, y):\n    for i in range(len(x)):",
}
CALLS = {"pkport": "pk.parallel_for(100, work, x=x, y=y)", "numba": "work(x, y)"}


def run(names: list[str], options: Options) -> dict[str, Any]:
    seconds = {}
    report.row("", names)
    for lines in [30] if options.quick else [1, 10, 100, 500]:
        seconds[lines] = {name: _measure(name, lines, options.rounds) for name in names}
        report.row(f"{lines} lines", (f"{seconds[lines][name] * 1e3:.0f}" for name in names))
    targets = []
    if len(names) == 2:
        ratio = max(times["pkport"] / times["numba"] for times in seconds.values())
        targets.append(report.target("pkport's time over Numba's, at worst", ratio, "at most", 1))
    return {"seconds": seconds, "targets": targets}


def _measure(name: str, lines: int, rounds: int) -> float:
    steps = "\n".join(f"        t = t * 0.5 + x[i] * {k}.5" for k in range(lines))
    with TemporaryDirectory() as cache:
        script = Path(cache, "program.py")
        script.write_text(SCRIPT.format(opening=OPENINGS[name], steps=steps, call=CALLS[name]))
        environment = os.environ | {"PKPORT_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache}
        _, *later = (
            float(subprocess.check_output([sys.executable, script], env=environment))
            for _ in range(1 + rounds)
        )
    return statistics.median(later)
