"""Reduces arrays along some axes, or records that as a stage."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pkport import strided
from pkport.array.operands import dtype_of
from pkport.backends.interface import Device
from pkport.dtypes import DType
from pkport.ir import formulas
from pkport.ir.program import Reduction
from pkport.ir.reduction_operators import ReductionOperator
from pkport.parallel.stage_launches import launch_now, target_of
from pkport.runtime import recording
from pkport.strided import Data
from pkport.transforms.program.lower_reductions import lower_reduction
from pkport.views import storage


def reduce(
    operator: ReductionOperator,
    dtype: DType,
    inputs: Sequence[Data],
    axes: tuple[int, ...],
    device: Device,
    *,
    divisor: float = 1.0,
    out: Data | None = None,
) -> Any:
    """The results, with an extent of 1 along `axes`.

    The first input is not empty, and the others broadcast to its shape. `out` may be one of them.
    """
    model = inputs[0]
    if out is None:
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(model.shape))
        out = storage.allocate(shape, dtype, device, strided.memory_order(model))
    formula = formulas.unchanged(*map(dtype_of, inputs))
    stage = Reduction(
        operator.name, out, formula, inputs, operator, model.shape, axes, model, float(divisor)
    )
    if recorder := recording.current():
        recorder.add(stage)
        return out
    allocate = functools.partial(storage.allocate, device=device)
    for launch in lower_reduction(stage, target_of(device), allocate):
        launch_now(launch)
    return out
