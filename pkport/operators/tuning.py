"""Tunes an operator's kernels on made-up arrays of the sizes that its inputs give."""

from __future__ import annotations

from typing import Any

import numpy as np

from pkport.array.api.conversion import asarray
from pkport.backends.interface import HOST
from pkport.ir import sizes
from pkport.ir.buffers import Buffer
from pkport.operators.calls import Operator
from pkport.operators.records import KernelKey, TunedSchedule
from pkport.parallel.launch import Launch
from pkport.runtime import devices
from pkport.runtime.spaces import get_default_space
from pkport.tuning import search
from pkport.views import storage


def tune(operator: Operator, trials: int, *, again: bool) -> dict[KernelKey, TunedSchedule]:
    """Tune on the default space. Unless `again`, skip each kernel that has had as many trials."""
    stored, tuned = operator.record.schedules, {}
    try:
        inputs = map(_example, operator.program.inputs)
        launches: dict[KernelKey, Launch] = {}
        for launch in operator.launches(*inputs):
            launches[KernelKey.of(launch.schedule_key(), launches)] = launch
        due = {key for key in launches if again or key not in stored or stored[key].trials < trials}
        for kernel, launch in launches.items() if due else ():
            if kernel in due:
                best = search.tune(launch, trials, progress=True, store=False)
                tuned[kernel] = TunedSchedule(best.schedule(), trials)
            launch()  # for the kernels that read its result
        devices.fence()
    except (IndexError, ArithmeticError, ValueError) as error:
        error.add_note(
            f"This came from tuning '{operator.name}' on {get_default_space().name}, with floats "
            "from 0.5 to 1.5 and integers of 1. Nothing was stored."
        )
        raise
    return tuned


def _example(buffer: Buffer) -> Any:
    """A made-up input. Integers are 1, which is a valid index, divisor and exponent alike."""
    shape = tuple(map(sizes.evaluate, buffer.shape))
    data = storage.allocate(shape, buffer.dtype, HOST)
    data.fill(1)
    if buffer.dtype.kind in "fc":
        parts = data.reshape(-1).view(buffer.dtype.part.dtype)
        np.random.default_rng(0).random(dtype=parts.dtype, out=parts)
        parts += 0.5
    return asarray(data, device=devices.resolve(None))
