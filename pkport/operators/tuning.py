"""Tunes an operator's kernels on made-up arrays of the sizes that its inputs give."""

from __future__ import annotations

from typing import Any

import numpy as np

from pkport.array.conversion import asarray
from pkport.operators import sizes
from pkport.operators.calls import Operator
from pkport.operators.records import Tuned
from pkport.operators.terms import Tensor
from pkport.runtime import devices
from pkport.runtime.spaces import get_default_space
from pkport.tuning import search
from pkport.views import storage


def tune(operator: Operator, trials: int, *, again: bool) -> tuple[Tuned, ...]:
    """On the default space. Unless `again`, a kernel that has had as many trials is left alone."""
    known = {(each.kernel, each.device): each for each in operator.record.schedules}
    found = []
    try:
        launches = operator.launches(*(_example(operator, x) for x in operator.program.inputs))
        keys = [each.schedule_key() for each in launches]
        earlier = [known.get((key.kernel, key.device)) for key in keys]
        are_due = [again or not each or each.trials < trials for each in earlier]
        for launch, key, is_due in zip(launches, keys, are_due, strict=True):
            if is_due:
                schedule = search.tune(launch, trials, progress=True, store=False).schedule()
                request = launch._request()
                name, space = request.work.__name__, request.space.name
                found.append(Tuned(name, space, trials, key.kernel, key.device, schedule))
            if any(are_due):
                launch()  # for the kernels that read its result
        devices.fence()
    except (IndexError, ArithmeticError, ValueError) as error:
        error.add_note(
            f"This came from tuning '{operator.name}' on {get_default_space().name}, with floats "
            "from 0.5 to 1.5 and integers of 1. Nothing was stored."
        )
        raise
    return tuple(found)


def _example(operator: Operator, tensor: Tensor) -> Any:
    """Ones are a valid index, divisor and exponent alike."""
    shape = tuple(sizes.value_of(each, operator.program.typical) for each in tensor.shape)
    data = storage.allocate(shape, tensor.dtype, None)
    data.fill(1)
    if tensor.dtype.kind in "fc":
        parts = data.reshape(-1).view(tensor.dtype.part.dtype)
        np.random.default_rng(0).random(dtype=parts.dtype, out=parts)
        parts += 0.5
    return asarray(data, device=devices.resolve(None))
