"""NumPy's Fourier transforms on pkport's threads, which share the lines along one axis at a time.

One long line is first folded into a matrix, by Bailey's four-step method.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes
from pkport.array.kernels.launching import over
from pkport.array.libraries import threads
from pkport.backends.interface import HOST
from pkport.parallel.dispatch import parallel_for
from pkport.translator.source.decorators import workunit
from pkport.views import small, storage

_LONG_LINE, _FEW_LINES, _LEAST_FACTOR = 2**14, 4, 16
_NANOSECONDS_PER_BYTE = 0.2


def _new(shape: Sequence[int], dtype: Any) -> Any:
    return storage.allocate(tuple(shape), dtypes.OF_NUMPY[dtype], HOST)


def _lines(name: str, out: NDArray[Any], x: NDArray[Any], n: int, axis: int, norm: str) -> None:
    """`np.fft.<name>` along `axis`."""
    # Where NumPy need not scale float32, it converts it to float64 and takes three times as long.
    is_unscaled = norm == ("forward" if name[0] == "i" else "backward")
    undoes_scale = is_unscaled and out.dtype.char in "fF"
    if undoes_scale:
        norm = "backward" if norm == "forward" else "forward"

    def transform(part: Any) -> None:
        result = getattr(np.fft, name)(x[part], n, axis, norm, out[part])
        if undoes_scale:
            result *= n

    others = [k for k in range(x.ndim) if k != axis]
    if not others:
        return transform(...)
    shared = max(others, key=lambda k: (min(x.shape[k], 64), abs(x.strides[k])))
    time = max(x.nbytes, out.nbytes) * _NANOSECONDS_PER_BYTE
    parts = threads.slices(x.shape[shared], time)
    threads.share(transform, [(*[slice(None)] * shared, part) for part in parts])


@workunit
def _twiddle(row, column, matrix, step):  # type: ignore[no-untyped-def]
    angle = step * (row * column)
    cosine, sine = math.cos(angle), math.sin(angle)
    x, y = matrix[row, 2 * column], matrix[row, 2 * column + 1]
    matrix[row, 2 * column] = x * cosine - y * sine
    matrix[row, 2 * column + 1] = x * sine + y * cosine


@functools.lru_cache(256)
def _factor(n: int) -> int:
    """The greatest factor of `n` that is at most its square root."""
    return next(k for k in range(math.isqrt(n), 0, -1) if n % k == 0)


def _folded(name: str, out: NDArray[Any], line: NDArray[Any], norm: str) -> None:
    """An "fft", "ifft" or "rfft" as those of the columns and the rows of a matrix."""
    n = line.size
    rows, columns = _factor(n), n // _factor(n)
    kept = columns // 2 + 1 if name == "rfft" else columns
    matrix = _new((rows, kept), out.dtype) if name == "rfft" else out.reshape(rows, columns)
    _lines(name, matrix, line.reshape(columns, rows).T, columns, 1, norm)
    step = (math.tau if name == "ifft" else -math.tau) / n
    parts = matrix.view(out.real.dtype)
    parallel_for(name, over(HOST, rows, kept), _twiddle, matrix=parts, step=step)
    _lines(name.lstrip("r"), matrix, matrix, rows, 0, norm)
    if name == "rfft":
        # The missing columns are the conjugates of others, since term k is that of term n - k.
        whole, rest = divmod(out.size, columns)
        mirror = matrix[::-1, columns - kept : 0 : -1]
        body = out[: out.size - rest].reshape(whole, columns)
        body[:, :kept] = matrix[:whole]
        np.conjugate(mirror[:whole], body[:, kept:])
        out[out.size - rest :] = matrix[whole, :rest]


def _along(name: str, x: NDArray[Any], n: int, axis: int, norm: str, may_overwrite: bool) -> Any:
    shape = (*x.shape[:axis], n // 2 + 1 if name == "rfft" else n, *x.shape[axis + 1 :])
    dtype = x.real.dtype if name == "irfft" else np.promote_types(x.dtype, np.complex64)
    is_long = n == x.shape[axis] >= _LONG_LINE and x.size < _FEW_LINES * n and axis == x.ndim - 1
    if is_long and name != "irfft" and _factor(n) >= _LEAST_FACTOR:
        out = _new(shape, dtype)
        for place in np.ndindex(shape[:-1]):
            _folded(name, out[place], x[place], norm)
        return out
    out = x if may_overwrite and (x.shape, x.dtype) == (shape, dtype) else _new(shape, dtype)
    _lines(name, out, x, n, axis, norm)
    return out


def can_share(name: str, x: NDArray[Any]) -> bool:
    """Whether `transform` takes this call, and beats NumPy's plain one."""
    cost = small.COSTLY if x.dtype.char in "fF" else 2
    return not small.is_small(x, cost) and x.size > 0 and x.dtype.char in "fdFD" and "h" not in name


def transform(name: str, x: NDArray[Any], size: Any, axis: Any, norm: str) -> Any:
    """`np.fft.<name>(x, size, axis, norm)`, where no axis is negative."""
    kind = name.removesuffix("n")
    axes, sizes = (axis, size) if kind != name else ([axis], None if size is None else [size])
    if sizes is None:
        sizes = [x.shape[k] for k in axes]
        if kind == "irfft" and sizes:
            sizes[-1] = 2 * sizes[-1] - 2
    if not (0 < len(axes) == len(sizes) and all(type(n) is int and n > 0 for n in sizes)):
        return getattr(np.fft, name)(x, size, axis, norm)
    steps = [(kind.replace("r", ""), n, k) for n, k in zip(sizes[:-1], axes[:-1], strict=True)]
    steps.append((kind, sizes[-1], axes[-1]))
    result = x
    for step, n, k in steps if kind == "irfft" else reversed(steps):
        result = _along(step, result, n, k, norm, may_overwrite=result is not x)
    return result
