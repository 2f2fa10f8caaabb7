"""C math functions that NumPy lacks, as IEEE functions of NumPy scalars."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np


@functools.cache
def _routine(name: str, arity: int, is_single: bool) -> Callable[..., float]:
    number = ctypes.c_float if is_single else ctypes.c_double
    prototype = ctypes.CFUNCTYPE(number, *[number] * arity)
    return prototype((name + "f" * is_single, ctypes.CDLL("libm.so.6")))


def scalar_function(name: str) -> Callable[..., Any]:
    """It takes arrays too, one element at a time."""

    def call(*operands: Any) -> Any:
        dtype = np.float32 if np.result_type(*operands) == np.float32 else np.float64
        routine = _routine(name, len(operands), dtype is np.float32)
        if not any(map(np.ndim, operands)):
            return dtype(routine(*map(float, operands)))
        return np.vectorize(routine, [dtype])(*operands)

    return call
