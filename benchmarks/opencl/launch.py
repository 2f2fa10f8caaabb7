"""How long the host takes to queue a launch, against PyOpenCL's own."""

import statistics
from functools import partial
from typing import Any

import numpy as np
import report
import timing
from agreement import DisagreementError
from options import Options

import opencl

TITLE = "Host time of a warm launch of one item with three arrays (µs)"
CONTENDERS = opencl.CONTENDERS
BATCH = 200


def run(names: list[str], options: Options) -> dict[str, Any]:
    contenders, batches = opencl.load(names), {}
    for name, contender in contenders.items():
        a, b, c = (contender.to_device(np.full(1, value)) for value in (0.0, 1.0, 2.0))
        batches[name] = partial(contender.launch_repeatedly, BATCH, a, b, c)
        batches[name]()
        if (total := contender.to_host(a)[0]) != 3.0:
            raise DisagreementError(f"{name}: 1.0 + 2.0 gave {total}")

    def settle() -> None:
        for contender in contenders.values():
            contender.wait()

    seconds, targets = {}, []
    for name, rounds in timing.alternate(batches, options.rounds, options.quick, settle).items():
        seconds[name] = statistics.median(rounds) / BATCH
        report.row(name, [timing.summary(rounds, 1e6 / BATCH, 2)])
    if len(seconds) == len(CONTENDERS):
        ratio = seconds["pkport"] / seconds["opencl"]
        targets.append(report.target("pkport's time over PyOpenCL's", ratio, "at most", 2))
    return {"seconds": seconds, "targets": targets}
