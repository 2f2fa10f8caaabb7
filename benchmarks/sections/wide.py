"""Many everyday kernels against parallel Numba, with the faster of fastmath on and off."""

import copy
import importlib
import re
import statistics
from functools import partial
from typing import Any

import numpy as np
import report
import timing
from agreement import compare_answers
from options import Options
from wide import CASES
from wide.cases import Case

TITLE = "Everyday kernels (ms a call: median of the rounds ± median deviation)"
CONTENDERS = ("pkport", "numba")
QUICK_SIZE = 21


def run(names: list[str], options: Options) -> dict[str, Any]:
    binders = {name: importlib.import_module(f"wide.with_{name}").bind for name in names}
    if numba := binders.pop("numba", None):
        binders |= {"numba": partial(numba, fastmath=False), "fast": partial(numba, fastmath=True)}
    report.row("", [*binders, *["speed-up"] * (len(names) > 1)])
    seconds, ratios = {}, {}
    for name, case in CASES.items():
        if not re.search(options.calls, name):
            continue
        rounds = _time(case, binders, options)
        own = seconds[name] = {who: statistics.median(times) for who, times in rounds.items()}
        cells = [timing.summary(times, 1e3, 3) for times in rounds.values()]
        if len(names) > 1:
            ratios[name] = min(own["numba"], own["fast"]) / own["pkport"]
            cells.append(f"{ratios[name]:.2f}")
        report.row(name, cells)
    report.note("All answers agree.")
    targets = []
    if ratios:
        report.note(f"Median: {statistics.median(ratios.values()):.2f}")
        mean = statistics.geometric_mean(ratios.values())
        targets.append(report.target("Geometric mean", mean, "at least", 2.0))
        targets.append(report.target("Minimum", min(ratios.values()), "at least", 0.7))
    return {"seconds": seconds, "speedups": ratios, "targets": targets}


def _time(case: Case, binders: dict[str, Any], options: Options) -> dict[str, list[float]]:
    size = QUICK_SIZE if options.quick else case.size
    arguments = case.arguments(size)
    arrays = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
    initial, calls, expected = copy.deepcopy(arrays), {}, None
    for who, bind in binders.items():
        for name, array in arrays.items():
            array[...] = initial[name]
        calls[who] = bind(case, size, arguments)
        result = calls[who]()
        answer = {name: array * 1.0 for name, array in arrays.items()}
        answer["result"] = np.array([result or 0.0])
        expected = expected or answer
        pair = f"{who} and {next(iter(binders))}"
        compare_answers(case.item.__name__, answer, expected, pair, case.tolerance)
    return timing.alternate(calls, options.rounds, options.quick)
