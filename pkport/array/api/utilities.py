"""Utility functions. `all` and `any` are with the other reductions."""

from __future__ import annotations

import operator
from typing import Any, cast

import numpy as np

from pkport import strided
from pkport._core import as_result
from pkport.array import elementwise, operands
from pkport.array.api import joining
from pkport.array.kernels.mapping import copy_of
from pkport.array.operands import as_data
from pkport.classifier import tensor_among
from pkport.runtime.recording import recordable
from pkport.views.view import View


@recordable
def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> View:
    """The differences between neighbours along `axis`, taken `n` times over.

    >>> pk.diff(pk.asarray([1, 4, 9]), prepend=0)
    View([1, 3, 5], int64)
    """
    if (tensor := tensor_among(x, prepend, append)) is not None:
        on_tensors = tensor.__pkport_override__("diff")
        return cast(View, on_tensors(x, axis=axis, n=n, prepend=prepend, append=append))
    data = as_data(x)
    axis = operands.one_axis("diff", axis, data.shape)
    if (n := operator.index(n)) < 0:
        raise ValueError(f"diff cannot be taken {n} times")
    edge = (*data.shape[:axis], 1, *data.shape[axis + 1 :])
    parts = []
    for operand in prepend, data, append:
        if operands.is_weak(operand):
            operand = operands.as_element(operand, np.result_type(data.dtype, operand.__class__()))
        if operand is not None:
            part = as_data(operand)
            parts.append(part if part.ndim else strided.broadcast(part, edge))
    if len(parts) > 1:
        data = as_data(joining.concat(parts, axis=axis))
    steps = min(n, data.shape[axis])
    difference = "not_equal" if data.dtype.kind == "b" else "subtract"
    for _ in range(steps):
        later, earlier = (strided.along(data, axis, end) for end in (slice(1, None), slice(-1)))
        data = elementwise.apply(difference, later, earlier)
    return as_result(data if steps or len(parts) > 1 else copy_of(data))
