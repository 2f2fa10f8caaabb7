"""Rows that call a function of C's math library."""

from __future__ import annotations

import cmath
import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pkport.dtypes import complex64, kind_of
from pkport.ir.primitives.table import Spelling, call, row

_LIBM = "libSystem.B.dylib" if sys.platform == "darwin" else "libm.so.6"
_ONLY_DOUBLE = "j0", "j1"  # POSIX has no j0f or j1f, and nor has macOS
# Python calls these of C's as they are, and far sooner than ctypes does.
_IN_PYTHON: dict[str, Callable[..., float]] = {"erf": math.erf, "erfc": math.erfc}


@functools.cache
def _routine(name: str, arity: int, is_single: bool) -> Callable[..., float]:
    number = ctypes.c_float if is_single else ctypes.c_double
    prototype = ctypes.CFUNCTYPE(number, *[number] * arity)
    return prototype((name + "f" * is_single, ctypes.CDLL(_LIBM)))


def scalar_function(name: str) -> Callable[..., Any]:
    """The C function `name`, on NumPy's scalars, and on arrays one element at a time."""

    def compute(*operands: Any) -> Any:
        if (common := np.result_type(*operands)).itemsize == 2 and kind_of(common) == "f":
            return compute(*(np.asarray(x, np.float32)[()] for x in operands)).astype(common)
        dtype = np.float32 if common == np.float32 else np.float64
        is_single = dtype is np.float32 and name not in _ONLY_DOUBLE
        routine = _IN_PYTHON.get(name) or _routine(name, len(operands), is_single)
        if not any(map(np.ndim, operands)):
            return dtype(routine(*map(float, operands)))
        return np.frompyfunc(routine, len(operands), 1)(*operands).astype(dtype)

    return compute


def on_reals(function: str, arity: int = 1) -> str:
    return call(f"{{lib}}{function}{{f}}", arity)


def on_gpus(spelling: str) -> dict[str, str]:
    return dict.fromkeys(("cuda", "opencl"), spelling)


def on_complex(function: str) -> dict[Any, Spelling]:
    """GPUs have no complex math library, so their preludes have these, in double precision."""
    on_cpu = f"pk_from_c({{lib}}c{function}{{f}}(pk_to_c({{0}})))"
    return {
        complex64: on_gpus(f"pk_to_c64(pk_c{function}(pk_to_c128({{0}})))"),
        "c": {"cpu": on_cpu, **on_gpus(call(f"pk_c{function}"))},
    }


def libm_row(
    function: str, spellings: Any = (), *, name: str = "", is_complex: bool = False, **columns: Any
) -> None:
    """Add a row for a function that has this name in C, in `math` and in `pk`.

    With `is_complex`, C has it for complex numbers too, and so has `cmath`. Its name in the IR is
    that of NumPy's ufunc, if there is one: `asin` is `arcsin`. If not, C gives it its meaning,
    and it has one operand unless `types` is a binary ufunc, such as `np.hypot`.
    """
    ufunc = vars(np).get(function)
    if not isinstance(ufunc, np.ufunc):
        columns = {"types": np.cbrt, "reference": scalar_function(function), **columns}
    name = name or getattr(ufunc, "__name__", function)
    spellings = dict(spellings)
    spellings.setdefault("f", on_reals(function, (ufunc or columns["types"]).nin))
    if is_complex:
        spellings |= on_complex(function)
    modules = (math, cmath) if is_complex else (math,)
    python = (vars(module).get(function) or vars(module).get(name) for module in modules)
    columns.setdefault("translates", tuple(filter(None, python)))
    row(name, spellings, public=function, **{"vector_routine": function, "cost": 40, **columns})
