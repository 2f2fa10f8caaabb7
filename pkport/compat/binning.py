"""Kokkos's BinSort: groups rows by the cell of a regular grid that their key falls in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes, strided
from pkport.array.api.sorting import as_keys, as_rows, lexical_order, permute
from pkport.array.kernels.mapping import copy_into
from pkport.backends.interface import device_of
from pkport.ir.intrinsics import atomic_increment
from pkport.parallel.dispatch import parallel_for, parallel_reduce, parallel_scan
from pkport.parallel.policies import RangePolicy
from pkport.parallel.stage_launches import space_on
from pkport.strided import Data
from pkport.translator.source.decorators import workunit
from pkport.view_fields import memory_of
from pkport.views import pool, small, storage
from pkport.views.view import View, share

_MOST = 2**31 - 1  # of bins and of keys, since the results are int32


@dataclass(frozen=True)
class _BinAxis:
    """A key's bin is `int(scale * (key - low))`, which must be less than `bins`."""

    bins: int
    low: np.number[Any]
    scale: float


def _axis(keys: Data, n: Any, low: Any, high: Any, *, extra_bins: int) -> _BinAxis:
    n, low, high = (np.asarray(x).item() for x in (n, low, high))
    has_integers = keys.dtype.kind in "biu"
    is_range = low < high or (low == high and has_integers)
    if not (is_range and math.isfinite(high - low) and int(n) >= 1):
        raise ValueError(
            f"bins need a count of at least 1 and finite bounds in order, not {n}, {low} and {high}"
        )
    scale = 1.0 if has_integers and high - low <= int(n) else int(n) / (high - low)
    # A float64 would round the largest integers.
    is_exact = has_integers and keys.dtype.itemsize == 8 and isinstance(low, int)
    is_exact = is_exact and np.iinfo(keys.dtype).min <= low <= np.iinfo(keys.dtype).max
    is_exact = is_exact and high - low < 2**62
    return _BinAxis(int(n) + extra_bins, (keys.dtype.type if is_exact else np.float64)(low), scale)


class _BinOp:
    def __init__(self, axes: Sequence[_BinAxis]) -> None:
        self._axes = axes
        if self.max_bins() > _MOST:
            raise ValueError(f"there can be at most {_MOST:,} bins, not {self.max_bins():,}")

    def max_bins(self) -> int:
        """The number of bins."""
        return math.prod(axis.bins for axis in self._axes)

    def _columns(self, keys: Data) -> list[Data]:
        rank = len(self._axes)
        if keys.shape[1:] != ((rank,) if rank > 1 else ()) or not keys.ndim:
            expected = "(m,)" if rank == 1 else f"(m, {rank})"
            raise ValueError(
                f"{type(self).__name__} takes keys of shape {expected}, not {keys.shape}"
            )
        return [keys] if rank == 1 else [strided.along(keys, 1, k) for k in range(rank)]


class BinOp1D(_BinOp):
    """`n + 1` bins, of which a key's is `int(n / (hi - lo) * (key - lo))`.

    For integer keys with `hi - lo <= n`, it is `key - lo`.

    >>> pk.BinOp1D(np.array([0.1, 0.9]), 4, 0, 1).max_bins()
    5
    """

    def __init__(self, keys: Any, n: Any, lo: Any, hi: Any) -> None:
        data = as_keys(keys, "BinOp1D")
        super().__init__([_axis(data, n, lo, hi, extra_bins=1)])
        self._columns(data)


class BinOp3D(_BinOp):
    """`n[0] * n[1] * n[2]` bins for keys of shape (m, 3), numbered with the last axis fastest.

    >>> pk.BinOp3D(np.zeros((5, 3)), [2, 3, 4], [0, 0, 0], [1, 1, 1]).max_bins()
    24
    """

    def __init__(self, keys: Any, n: Sequence[Any], lo: Sequence[Any], hi: Sequence[Any]) -> None:
        data = as_keys(keys, "BinOp3D")
        if not len(n) == len(lo) == len(hi) == 3:
            raise ValueError("BinOp3D takes three counts, three lower bounds and three upper ones")
        super().__init__([_axis(data, *grid, extra_bins=0) for grid in zip(n, lo, hi, strict=True)])
        self._columns(data)


def _refuse(column: Data, axis: _BinAxis, row: int) -> NoReturn:
    raise ValueError(
        f"BinSort: the key {share(column)[row]} in row {row} is outside the bins, "
        f"which cover [{axis.low}, {axis.low + axis.bins / axis.scale})"
    )


@pool.reclaiming
def _bin_with_numpy(columns: Sequence[Any], op: _BinOp) -> tuple[Data, Data, Data]:
    """Each key's bin, and each bin's count and offset."""
    bins: NDArray[Any] = np.zeros(len(columns[0]), np.int32)
    for column, axis in zip(columns, op._axes, strict=True):
        with np.errstate(all="ignore"):
            place = axis.scale * (column - axis.low)
        if not (is_inside := (column >= axis.low) & (place >= 0) & (place < axis.bins)).all():
            _refuse(column, axis, int(is_inside.argmin()))
        bins *= axis.bins
        bins += place.astype(np.int32)
    counts = np.bincount(bins, minlength=op.max_bins()).astype(np.int32)
    # NumPy has a radix sort for 16 bits.
    bins = bins.astype(np.uint16) if op.max_bins() <= 2**16 else bins
    return bins, counts, np.cumsum(counts, dtype=np.int32) - counts


@workunit
def _add_axis(i, first_outside, column, bins, low, scale, count):  # type: ignore[no-untyped-def]
    place = scale * (column[i] - low)
    if column[i] >= low and 0 <= place < count:
        bins[i] = bins[i] * count + int(place)
    else:
        first_outside = min(first_outside, i)


@workunit
def _count(i, bins, counts):  # type: ignore[no-untyped-def]
    atomic_increment(counts, [bins[i]])


@workunit
def _offset(i, total, final, counts, offsets):  # type: ignore[no-untyped-def]
    if final:
        offsets[i] = total
    total += counts[i]


def _bin_with_kernels(columns: Sequence[Any], op: _BinOp) -> tuple[Data, Data, Data]:
    space, n = space_on(device_of(columns[0])), columns[0].size
    bins, counts, offsets = (
        storage.allocate((size,), dtypes.int32, device_of(columns[0]), zeroed=True)
        for size in (n, op.max_bins(), op.max_bins())
    )
    keys = RangePolicy(space, 0, n)
    for column, axis in zip(columns, op._axes, strict=True):
        grid = {"low": axis.low, "scale": np.float64(axis.scale), "count": axis.bins}
        row = parallel_reduce("BinSort", keys, _add_axis, column=column, bins=bins, **grid)
        if row < n:
            _refuse(column, axis, row)
    parallel_for("BinSort", keys, _count, bins=bins, counts=counts)
    parallel_scan(
        "BinSort", RangePolicy(space, 0, counts.size), _offset, counts=counts, offsets=offsets
    )
    return bins, counts, offsets


class BinSort:
    """Orders rows by the bins of their keys. The results are int32 Views where the keys are.

    Within a bin, rows keep their order, or with `sort_within_bins` take that of their keys.

    >>> keys = np.array([0.7, 0.2, 0.6])
    >>> sorter = pk.BinSort(keys, pk.BinOp1D(keys, 2, 0, 1))
    >>> sorter.create_permute_vector()
    >>> print(sorter.get_bin_count(), sorter.get_bin_offsets(), sorter.get_permute_vector())
    [1 2 0] [0 1 3] [1 0 2]
    >>> sorter.sort(keys)
    >>> keys
    array([0.2, 0.7, 0.6])
    """

    def __init__(self, keys: Any, op: BinOp1D | BinOp3D, sort_within_bins: bool = False) -> None:
        if not isinstance(op, _BinOp):
            raise TypeError(f"BinSort takes a BinOp1D or a BinOp3D, not {op!r:.60}")
        self._op, self._sorts_within_bins = op, bool(sort_within_bins)
        self._columns = op._columns(as_keys(keys, "BinSort"))
        self._results: list[View] = []
        if self._columns[0].size > _MOST:
            raise ValueError(f"BinSort takes at most {_MOST:,} keys")

    def create_permute_vector(self) -> None:
        """Bin the keys as they are now. Raises ValueError for one outside the bins."""
        is_small = small.is_small(self._columns[0], small.COSTLY)
        place = _bin_with_numpy if is_small else _bin_with_kernels
        bins, counts, offsets = place(self._columns, self._op)
        order = lexical_order([*self._columns[::-1], bins] if self._sorts_within_bins else [bins])
        (permutation := share(order)).set_precision(dtypes.int32)
        self._results = [share(counts), share(offsets), permutation]

    def _result(self, number: int) -> View:
        if not self._results:
            raise RuntimeError("call create_permute_vector() before using a BinSort")
        return self._results[number]

    def get_bin_count(self) -> View:
        """The number of keys in each bin."""
        return self._result(0)

    def get_bin_offsets(self) -> View:
        """The sorted position at which each bin starts."""
        return self._result(1)

    def get_permute_vector(self) -> View:
        """The row that belongs at each sorted position."""
        return self._result(2)

    def sort(self, values: Any) -> None:
        """Rearrange the rows of `values` in place. Any beyond the number of keys stay put."""
        order, data = self.get_permute_vector(), as_rows(values, "BinSort.sort")
        if data.shape[0] < order.size:
            raise ValueError(f"BinSort.sort: {order.size} keys, but only {data.shape[0]} rows")
        rows = strided.along(data, 0, slice(order.size))
        copy_into(rows, permute(rows, memory_of(order)), "BinSort")
