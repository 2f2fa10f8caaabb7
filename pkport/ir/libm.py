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
    def call(*operands: Any) -> Any:
        is_single = np.result_type(*operands) == np.float32
        result = _routine(name, len(operands), is_single)(*map(float, operands))
        return np.float32(result) if is_single else np.float64(result)

    return call
