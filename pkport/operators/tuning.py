"""Tunes an operator's kernels on made-up arrays of the sizes that its inputs give."""

from __future__ import annotations

from typing import Any

import numpy as np

from pkport.array.api.conversion import asarray
from pkport.backends.interface import HOST
from pkport.operators import sizes
from pkport.operators.calls import Operator
from pkport.operators.records import KernelKey, TunedSchedule
from pkport.operators.terms import Tensor
from pkport.parallel.launch import Launch
from pkport.runtime import devices
from pkport.runtime.spaces import get_default_space
from pkport.tuning import search
from pkport.views import storage


def tune(operator: Operator, trials: int, *, again: bool) -> dict[KernelKey, TunedSchedule]:
    """Tune on the default space. Unless `again`, skip each kernel that has had as many trials."""
    stored, tuned = operator.record.schedules, {}
    try:
        inputs = (_example(operator, tensor) for tensor in operator.program.inputs)
        launches: dict[KernelKey, Launch] = {}
        for launch in operator.launches(*inputs):
            key = launch.schedule_key()
            position = sum(earlier.result == key.workunit for earlier in launches)
            launches[KernelKey.of(key, position)] = launch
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


def _example(operator: Operator, tensor: Tensor) -> Any:
    """A made-up input. Integers are 1, which is a valid index, divisor and exponent alike."""
    shape = tuple(sizes.value_of(size, operator.program.typical) for size in tensor.shape)
    data = storage.allocate(shape, tensor.dtype, HOST)
    data.fill(1)
    if tensor.dtype.kind in "fc":
        parts = data.reshape(-1).view(tensor.dtype.part.dtype)
        np.random.default_rng(0).random(dtype=parts.dtype, out=parts)
        parts += 0.5
    return asarray(data, device=devices.resolve(None))
