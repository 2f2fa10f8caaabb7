"""That neither a second process nor a new array size runs the compiler."""

from tempfile import TemporaryDirectory
from typing import Any

import report
from options import Options
from probes import count_compiles, run_probe
from problems import PROBLEMS

TITLE = "Compiler runs"
CONTENDERS = ("pkport",)


def run(names: list[str], options: Options) -> dict[str, Any]:
    sizes = {kernel: PROBLEMS[kernel].quick_size for kernel in options.kernels}
    new_sizes = {kernel: PROBLEMS[kernel].size(options.quick) + 7 for kernel in options.kernels}
    with TemporaryDirectory() as cache:
        first, resized = run_probe(count_compiles, cache, passes=[sizes, new_sizes])
        (second,) = run_probe(count_compiles, cache, passes=[sizes])
    targets = [
        # Without this, a counter that never counts would meet the other two.
        report.target("On an empty cache", first, "at least", 1),
        report.target("With a new array size", resized, "at most", 0),
        report.target("In a second process", second, "at most", 0),
    ]
    return {"compiles": {"cold": first, "new_size": resized, "second": second}, "targets": targets}
