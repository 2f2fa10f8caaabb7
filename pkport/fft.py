"""Fourier transforms, by NumPy or a kernel on the host, and by CuPy on a GPU.

`norm` names the direction that is divided by n: "backward", "forward", or "ortho" for both by √n.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pkport import dtypes
from pkport.array import operands
from pkport.array.api import creation, data_types, joining
from pkport.array.libraries import delegation, fourier
from pkport.array.operands import Axis, as_data
from pkport.runtime.recording import planned
from pkport.views.view import View

__all__ = [
    *("fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft"),
    *("irfft", "irfftn", "rfft", "rfftfreq", "rfftn"),
]

Sizes = Sequence[int] | None


def _transform(name: str, x: Any, size: Any, axis: Any, norm: str) -> View:
    data = as_data(x)
    if norm not in ("backward", "ortho", "forward"):
        raise ValueError(f"{name}'s norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    if data.dtype.kind == "c" and name in ("rfft", "rfftn", "ihfft"):
        raise TypeError(f"{name} takes a real array, not {data.dtype}")
    if name.endswith("n"):
        axis = range(data.ndim - len(size), data.ndim) if axis is None and size else axis
        axis = operands.several_axes(name, None if axis is None else tuple(axis), data.shape)
        size = None if size is None else tuple(map(operator.index, size))
    else:
        axis = operands.one_axis(name, axis, data.shape)

    def transform(xp: Any, x: Any) -> Any:
        if xp is np and fourier.can_share(x):
            return fourier.transform(name, x, size, axis, norm)
        return getattr(xp.fft, name)(x, size, axis, norm)

    return cast(View, delegation.call_for_views(name, transform, data))


@planned
def fft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> View:
    """The discrete Fourier transform along `axis`, cut or padded to `n` points.

    >>> print(pk.fft.fft(pk.asarray([1, 1j])))
    [1.+1.j 1.-1.j]
    """
    return _transform("fft", x, n, axis, norm)


@planned
def ifft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> View:
    """The inverse of `fft`.

    >>> print(pk.fft.ifft(pk.asarray([2, 0j])))
    [1.+0.j 1.+0.j]
    """
    return _transform("ifft", x, n, axis, norm)


@planned
def rfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> View:
    """The first `n // 2 + 1` terms of the `fft` of a real array.

    >>> print(pk.fft.rfft(pk.ones((4,))))
    [4.+0.j 0.+0.j 0.+0.j]
    """
    return _transform("rfft", x, n, axis, norm)


@planned
def irfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> View:
    """The inverse of `rfft`: `n` real points, by default an even number.

    >>> print(pk.fft.irfft(pk.asarray([4, 0j, 0j])))
    [1. 1. 1. 1.]
    """
    return _transform("irfft", x, n, axis, norm)


@planned
def hfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> View:
    """The real `fft` of a Hermitian signal, from its first half.

    >>> print(pk.fft.hfft(pk.asarray([1, 0j])))
    [1. 1.]
    """
    return _transform("hfft", x, n, axis, norm)


@planned
def ihfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> View:
    """The inverse of `hfft`.

    >>> print(pk.fft.ihfft(pk.ones((2,))))
    [1.-0.j 0.-0.j]
    """
    return _transform("ihfft", x, n, axis, norm)


@planned
def fftn(x: Any, /, *, s: Sizes = None, axes: Sizes = None, norm: str = "backward") -> View:
    """`fft` along `axes`, by default all, with the sizes `s`.

    >>> print(pk.fft.fftn(pk.ones((1, 2), dtype=pk.complex128)))
    [[2.+0.j 0.+0.j]]
    """
    return _transform("fftn", x, s, axes, norm)


@planned
def ifftn(x: Any, /, *, s: Sizes = None, axes: Sizes = None, norm: str = "backward") -> View:
    """The inverse of `fftn`.

    >>> print(pk.fft.ifftn(pk.asarray([[2, 0j]])))
    [[1.+0.j 1.+0.j]]
    """
    return _transform("ifftn", x, s, axes, norm)


@planned
def rfftn(x: Any, /, *, s: Sizes = None, axes: Sizes = None, norm: str = "backward") -> View:
    """`fftn` of a real array, with half of the last axis.

    >>> print(pk.fft.rfftn(pk.ones((1, 2))))
    [[2.+0.j 0.+0.j]]
    """
    return _transform("rfftn", x, s, axes, norm)


@planned
def irfftn(x: Any, /, *, s: Sizes = None, axes: Sizes = None, norm: str = "backward") -> View:
    """The inverse of `rfftn`.

    >>> print(pk.fft.irfftn(pk.asarray([[2, 0j]])))
    [[1. 1.]]
    """
    return _transform("irfftn", x, s, axes, norm)


def _frequencies(name: str, n: int, d: float, dtype: Any, device: Any) -> View:
    dtype = dtypes.float64 if dtype is None else dtypes.as_dtype(dtype)
    if dtype.kind != "f":
        raise TypeError(f"{name} gives real floating-point numbers, not {dtype}")
    if operator.index(n) < 1 or d == 0:
        raise ValueError(f"{name} needs at least one sample and a spacing, not n={n} and d={d}")
    if name == "rfftfreq":
        cycles = creation.arange(n // 2 + 1, device=device)
    else:
        cycles = ifftshift(creation.arange(-(n // 2), (n + 1) // 2, device=device))
    result: View = data_types.astype(cycles * (1 / (n * d)), dtype, copy=False)
    return result


@planned
def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> View:
    """The frequency of each term of the `fft` of `n` samples that are `d` apart.

    >>> print(pk.fft.fftfreq(4))
    [ 0.    0.25 -0.5  -0.25]
    """
    return _frequencies("fftfreq", n, d, dtype, device)


@planned
def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> View:
    """As `fftfreq`, for `rfft`.

    >>> print(pk.fft.rfftfreq(4))
    [0.   0.25 0.5 ]
    """
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shift(name: str, x: Any, axes: Axis, sign: int) -> View:
    data = as_data(x)
    chosen = operands.several_axes(name, axes, data.shape)
    return joining.roll(data, [sign * (data.shape[k] // 2) for k in chosen], axis=chosen)


@planned
def fftshift(x: Any, /, *, axes: Axis = None) -> View:
    """A spectrum with frequency zero in the middle of `axes`, by default all.

    >>> print(pk.fft.fftshift(pk.asarray([0, 1, -1])))
    [-1  0  1]
    """
    return _shift("fftshift", x, axes, 1)


@planned
def ifftshift(x: Any, /, *, axes: Axis = None) -> View:
    """The inverse of `fftshift`.

    >>> print(pk.fft.ifftshift(pk.asarray([-1, 0, 1])))
    [ 0  1 -1]
    """
    return _shift("ifftshift", x, axes, -1)
