"""Utility functions. `all` and `any` are with the other reductions."""

from __future__ import annotations

import operator
from typing import Any, cast

import numpy as np

from pkport.array import operands
from pkport.array.api.data_types import astype
from pkport.array.api.elementwise_functions import compute
from pkport.array.api.joining import concat
from pkport.array.api.manipulation import broadcast_to
from pkport.classifier import TensorBase
from pkport.runtime.recording import recordable
from pkport.views import small
from pkport.views.view import View, share


@recordable
def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> View:
    """The differences between neighbours along `axis`, taken `n` times over.

    >>> pk.diff(pk.asarray([1, 4, 9]), prepend=0)
    View([1, 3, 5], int64)
    """
    array: Any = x if isinstance(x, TensorBase) else share(operands.as_data(x))
    axis = operands.one_axis("diff", axis, array.shape)
    if (n := operator.index(n)) < 0:
        raise ValueError(f"diff cannot be taken {n} times")

    def as_slab(end: Any) -> Any:
        if operands.is_weak(end):
            end = operands.as_element(end, np.result_type(array.dtype, end.__class__()))
        end = operands.as_data_or_tensor(end)
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        return end if end.ndim else broadcast_to(end, edge)

    leading = [slice(None)] * axis
    if n == 1 and prepend is append is None and not isinstance(x, TensorBase):
        if small.is_small(data := operands.as_data(x), small.COSTLY):
            ufunc = np.not_equal if data.dtype.kind == "b" else np.subtract
            ends, starts = (*leading, slice(1, None)), (*leading, slice(-1))
            return small.call(lambda data: ufunc(data[ends], data[starts]), data)
    result: Any = array
    if prepend is not None or append is not None:
        before, after = ([] if end is None else [as_slab(end)] for end in (prepend, append))
        result = concat([*before, array, *after], axis=axis)
    difference = "not_equal" if result.dtype.kind == "b" else "subtract"
    for _ in range(min(n, result.shape[axis])):
        result = compute(difference, result[*leading, 1:], result[*leading, :-1])
    return cast(View, astype(array, array.dtype) if result is array else result)
