"""Fills a vector with evenly spaced values."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from pkport import dtypes
from pkport.array.kernels import launching
from pkport.ir.build import call, cast, const
from pkport.ir.nodes import Array, Kernel, Store, Var
from pkport.strided import Data
from pkport.views import small


def _kernel(empty: Kernel, out: Array, start: Var, step: Var) -> Kernel:
    value = call("add", call("multiply", cast(empty.indexes[0], step.dtype), step), start)
    return dataclasses.replace(empty, body=(Store(out, empty.indexes, cast(value, out.dtype)),))


def fill(out: Data, start: Any, step: Any, label: str) -> None:
    """`out[i] = start + i * step`, exactly for integers and else in double precision."""
    if not out.size:
        return
    dtype = dtypes.OF_PYTHON[type(start + step)]
    if dtype is dtypes.int64:
        last = start + (out.size - 1) * step
        if out.dtype.kind in "iu" or max(abs(start), abs(last)) < 2**63:
            start, step = const(start).value, const(step).value  # wrapped to int64, as the sums are
        else:
            dtype = dtypes.float64
    start, step = dtype(start), dtype(step)
    if small.is_small(out):
        small.quietly(lambda: np.copyto(out, np.arange(out.size) * step + start, "unsafe"))
    else:
        launching.run(launching.workunit(label, _kernel), out.shape, [out, start, step])
