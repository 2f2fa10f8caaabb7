"""Matrix products on the host, by NumPy's OpenBLAS on pkport's threads.

OpenBLAS's threads spin for a while after each product, as pkport's do after each kernel. Where
products and kernels take turns, each would wait milliseconds for the other's threads to give up the
cores. So OpenBLAS is held to one thread during a product, and pkport shares out the blocks.
Large decompositions, and long products that pkport cannot share out, keep OpenBLAS's threads.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from typing import Any

import numpy as np

from pkport import _core
from pkport.array.kernels.launching import thread_count
from pkport.views import pool, small

FEW = 2**10  # elements, for which OpenBLAS wakes no thread anyway
_MOST_ALONE = 2**24  # multiplications, which one thread does in the time of such a wait
_WITH_AVX512 = "skylakex", "cooperlake", "sapphirerapids"
_OWN_THREADS = 1  # as `openblas_get_parallel` has it


@functools.cache
def _library() -> _core.Blas | None:
    """NumPy's OpenBLAS; None if NumPy has another BLAS, or one that runs on OpenMP's threads."""
    linked = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    names = "cblas_sgemm", "cblas_dgemm", "openblas_get_num_threads", "openblas_set_num_threads"
    for spelling in "scipy_{}64_", "{}64_", "scipy_{}", "{}":
        try:
            if linked[spelling.format("openblas_get_parallel")]() != _OWN_THREADS:
                return None
            routines: list[Any] = [linked[spelling.format(name)] for name in names]
            describe = linked[spelling.format("openblas_get_config")]
        except AttributeError:
            continue
        describe.restype = ctypes.c_char_p
        routines += [getattr(linked, f"blas_memory_{name}", None) for name in ("alloc", "free")]
        addresses = [ctypes.cast(routine, ctypes.c_void_p).value or 0 for routine in routines]
        words = set(describe().decode().lower().split())
        # NumPy's own build has smaller buffers than OpenBLAS's default.
        buffer_bytes = (33 if spelling.startswith("scipy_") else 129) * 2**20
        flags = "use64bitint" in words, not words.isdisjoint(_WITH_AVX512)
        return _core.Blas(*addresses, buffer_bytes, *flags)
    return None


@pool.reclaiming
def reserve() -> None:
    """Raise MemoryError where OpenBLAS, finding no room for its buffer, would end the process."""
    if blas := _library():
        blas.reserve(1)


def shared() -> contextlib.AbstractContextManager[None]:
    """A context in which pkport's threads may all call OpenBLAS, which wakes none of its own."""
    if not (blas := _library()):
        return contextlib.nullcontext()
    pool.call(blas.reserve, thread_count())
    return blas


def matmul(a: Any, b: Any) -> Any:
    """`np.matmul`, of arrays whose shapes fit."""
    if a.size + b.size < FEW:
        return small.quietly(np.matmul, a, b)
    is_plain = a.ndim == b.ndim == 2 and a.dtype == b.dtype
    out = pool.call(np.empty, (len(a), b.shape[1]), a.dtype) if is_plain else None
    return multiply_into(out, a, b)


def multiply_alone(a: Any, b: Any) -> Any:
    """`np.matmul` on the calling thread, for a short product."""
    if not (blas := _library()):
        return np.matmul(a, b)
    reserve()
    with blas:
        return np.matmul(a, b)


@pool.reclaiming
def multiply_into(out: Any, a: Any, b: Any) -> Any:
    """`np.matmul(a, b, out)`, where `out` overlaps neither operand, or is None for a new array."""
    # For `a @ a.T`, NumPy has a routine whose result is exactly symmetric.
    is_symmetric = a.strides == b.strides[::-1] and _core.address(a) == _core.address(b)
    if (blas := _library()) and not is_symmetric and blas.multiply(out, a, b):
        return out
    reserve()
    rows, columns = a.shape[-2] if a.ndim > 1 else 1, b.shape[-1] if b.ndim > 1 else 1
    if not blas or max(a.size * columns, b.size * rows) > _MOST_ALONE:
        return small.quietly(np.matmul, a, b, out)
    with blas:
        return small.quietly(np.matmul, a, b, out)
