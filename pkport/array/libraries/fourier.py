"""Fourier transforms on the host, along one axis at a time.

Many lines go to a kernel where they suit it, and otherwise to NumPy, on threads that share them.
Long lines are first folded into matrices, by Bailey's four-step method.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes
from pkport.array.kernels import fourier_lines
from pkport.array.kernels.launching import SCALAR, over
from pkport.array.libraries import threads
from pkport.backends.interface import HOST
from pkport.parallel.dispatch import parallel_for
from pkport.translator.source.decorators import workunit
from pkport.views import small, storage

_LONG_LINE, _FEW_LINES, _LEAST_FACTOR = 2**11, 4, 16
_RUN = 64  # columns whose twiddle factors have a factor in common
_NANOSECONDS_PER_BYTE = 0.2
_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _new(shape: Sequence[int], dtype: Any) -> Any:
    return storage.allocate(tuple(shape), dtypes.OF_NUMPY[dtype], HOST)


def _lines(name: str, out: NDArray[Any], x: NDArray[Any], n: int, axis: int, norm: str) -> None:
    """`np.fft.<name>` along `axis`."""
    is_unscaled = norm == ("forward" if name[0] == "i" else "backward")
    if plan := fourier_lines.plan(name, x, n, axis):
        return plan.run(out, x, 1 if is_unscaled else n**-0.5 if norm == "ortho" else 1 / n)
    # Where NumPy need not scale float32, it converts it to float64 and takes three times as long.
    undoes_scale = is_unscaled and out.dtype.char in "fF"
    if undoes_scale:
        norm = _OPPOSITE[norm]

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


@workunit(checked=False)
def _twiddle(sheet, row, matrices, coarse, fine):  # type: ignore[no-untyped-def]
    line = matrices[sheet, row]
    for run in range(coarse.shape[1]):
        factor = coarse[row, run]
        for k in range(min(_RUN, len(line) - run * _RUN)):
            line[run * _RUN + k] *= factor * fine[row, k]


@functools.lru_cache(16)
def _twiddles(rows: int, columns: int, sign: int, real: np.dtype[Any]) -> dict[str, Any]:
    """Two small tables, whose products are the roots of unity to the powers `row * column`."""
    steps = {"coarse": range(0, columns, _RUN), "fine": range(min(columns, _RUN))}
    return {
        name: fourier_lines.roots_of_unity(sign * np.outer(range(rows), step), rows * columns, real)
        for name, step in steps.items()
    }


@functools.lru_cache(256)
def _factor(n: int) -> int:
    """The greatest factor of `n` that is at most its square root."""
    return next(k for k in range(math.isqrt(n), 0, -1) if n % k == 0)


def _folded(name: str, out: NDArray[Any], lines: NDArray[Any], norm: str) -> None:
    """An "fft", "ifft" or "rfft" of each line, as those of a matrix's rows and then its columns."""
    count, n = lines.shape
    rows, columns = _factor(n), n // _factor(n)
    kept = columns // 2 + 1 if name == "rfft" else columns
    matrices = _new((count, rows, kept), out.dtype)
    _lines(name, matrices.mT, lines.reshape(count, columns, rows), columns, 1, norm)
    tables = _twiddles(rows, columns, -1 if name == "ifft" else 1, out.real.dtype)
    parallel_for(name, over(HOST, count, rows), _twiddle, matrices=matrices, **tables, **SCALAR)
    if name != "rfft":
        return _lines(name, out.reshape(matrices.shape), matrices, rows, 1, norm)
    terms = _new(matrices.shape, out.dtype)
    _lines("fft", terms, matrices, rows, 1, norm)
    # The missing columns are the conjugates of others, since term k is that of term n - k.
    whole, rest = divmod(n // 2 + 1, columns)
    body = out[:, : whole * columns].reshape(count, whole, columns)
    body[..., :kept] = terms[:, :whole]
    np.conjugate(terms[:, : -whole - 1 : -1, columns - kept : 0 : -1], body[..., kept:])
    out[:, whole * columns :] = terms[:, whole, :rest]


def _folding_pays(name: str, x: NDArray[Any], n: int, axis: int) -> bool:
    if n < _LONG_LINE or name == "irfft" or x.shape[axis:] != (n,) or _factor(n) < _LEAST_FACTOR:
        return False
    if all(fourier_lines.suits("fft", side) for side in (_factor(n), n // _factor(n))):
        return not fourier_lines.plan(name, x, n, axis)
    return x.size < _FEW_LINES * n  # too few for the threads to share


def _along(name: str, x: NDArray[Any], n: int, axis: int, norm: str) -> Any:
    if name == "hfft":
        return _along("irfft", np.conjugate(x, _new(x.shape, x.dtype)), n, axis, _OPPOSITE[norm])
    if name == "ihfft":
        terms = _along("rfft", x, n, axis, _OPPOSITE[norm])
        return np.conjugate(terms, terms)
    shape = (*x.shape[:axis], n // 2 + 1 if name == "rfft" else n, *x.shape[axis + 1 :])
    out = _new(shape, x.real.dtype if name == "irfft" else np.promote_types(x.dtype, np.complex64))
    if _folding_pays(name, x, n, axis):
        _folded(name, out.reshape(-1, shape[-1]), x.reshape(-1, n), norm)
    else:
        _lines(name, out, x, n, axis, norm)
    return out


def can_share(x: NDArray[Any]) -> bool:
    """Whether `transform` takes this array, and beats NumPy's plain call."""
    return not small.is_small(x, small.COSTLY) and x.size > 0 and x.dtype.char in "fdFD"


def transform(name: str, x: NDArray[Any], size: Any, axis: Any, norm: str) -> Any:
    """`np.fft.<name>(x, size, axis, norm)`, where no axis is negative."""
    kind = name.removesuffix("n")
    axes, sizes = (axis, size) if kind != name else ([axis], None if size is None else [size])
    if sizes is None:
        sizes = [x.shape[k] for k in axes]
        if kind in ("irfft", "hfft") and sizes:
            sizes[-1] = 2 * sizes[-1] - 2
    if not (0 < len(axes) == len(sizes) and all(type(n) is int and n > 0 for n in sizes)):
        return getattr(np.fft, name)(x, size, axis, norm)
    steps = [(kind.replace("r", ""), n, k) for n, k in zip(sizes[:-1], axes[:-1], strict=True)]
    steps.append((kind, sizes[-1], axes[-1]))
    result = x
    for step, n, k in steps if kind == "irfft" else reversed(steps):
        result = _along(step, result, n, k, norm)
    return result
