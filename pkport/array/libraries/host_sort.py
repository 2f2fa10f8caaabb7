"""Sorts on the host. NumPy's SIMD sort of values is the fastest serial one, so most end in it.

| Input | Method |
| --- | --- |
| Very short lines | A kernel ranks each element |
| Keys in a narrow range | A counting sort |
| Many lines | Threads share them |
| A few long lines | A kernel splits each into buckets of similar size, which threads share |

A stable order comes from sorting words that hold a key above an index.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes
from pkport.array.kernels import counting_sort, repeating, sort_keys
from pkport.array.kernels.counting_sort import Digits
from pkport.array.kernels.gathering import Selection
from pkport.array.kernels.launching import thread_count
from pkport.array.kernels.mapping import copy_of
from pkport.array.libraries import threads
from pkport.array.operands import dtype_of
from pkport.backends.interface import HOST
from pkport.dtypes import DType
from pkport.views import pool, small, storage

_SHORT_LINE = 8
_LONG_LINE = 2**18
_LEAST_BUCKET, _BUCKETS_PER_THREAD, _SAMPLES_PER_BUCKET = 2**15, 8, 64
_MOST_COUNTED = 2**16
_QUICK_COUNT = 512  # elements, among which counting the zeros is quicker than searching for one
_NANOSECONDS = 3  # to sort an element


def _new(shape: tuple[int, ...], dtype: DType) -> Any:
    return storage.allocate(shape, dtype, HOST)


def _lines(data: NDArray[Any], axis: int) -> NDArray[Any]:
    """A matrix with a row for each line along `axis`."""
    lines = data.swapaxes(axis, -1)
    if not lines.flags.c_contiguous:
        lines = copy_of(lines, order=range(lines.ndim))
    return lines.reshape(-1, lines.shape[-1])


def _from_lines(lines: NDArray[Any], data: NDArray[Any], axis: int) -> Any:
    """The reverse of `_lines`, in the memory order of `data`."""
    result = lines.reshape(data.swapaxes(axis, -1).shape).swapaxes(axis, -1)
    if result.flags.c_contiguous or not data.flags.c_contiguous:
        return result
    return copy_of(result, order=range(result.ndim))


def _sort_by_counting(line: NDArray[Any], low: int, high: int) -> Any:
    bits, rule = sort_keys.encode(line)
    counts = counting_sort.histograms(Digits(bits, rule, low, high - low + 1))
    values = (np.arange(high - low + 1) + low ^ rule[1]).astype(bits.dtype)
    return repeating.expand(values, counts.sum(0).cumsum(), line.size).view(line.dtype)


def _sort_by_buckets(out: NDArray[Any], line: NDArray[Any]) -> None:
    count = min(_BUCKETS_PER_THREAD * thread_count(), line.size // _LEAST_BUCKET, 256)
    # An odd step is less likely to meet a period of the data.
    sample = np.sort(line[:: max(line.size // (count * _SAMPLES_PER_BUCKET), 1) | 1])
    digits = counting_sort.classify(line, sample[np.arange(1, count) * sample.size // count])
    target, source = (sort_keys.encode(x)[0] for x in (out, line))
    ends = counting_sort.distribute(target, source, digits)
    parts = [out[start:end] for start, end in itertools.pairwise([0, *ends.tolist()])]
    threads.share(np.ndarray.sort, sorted(parts, key=len, reverse=True))


def _sort_lines(lines: NDArray[Any], *, may_overwrite: bool = False) -> Any:
    """The rows, each in ascending order. Zeros may change their signs."""
    if lines.shape[1] >= _LONG_LINE and thread_count() > max(len(lines) / 2, 1):
        out = _new(lines.shape, dtype_of(lines))
        for target, line in zip(out, lines, strict=True):
            _sort_by_buckets(target, line)
        return out
    out = lines if may_overwrite else _new(lines.shape, dtype_of(lines))

    def sort_part(rows: slice) -> None:
        if not may_overwrite:
            out[rows] = lines[rows]
        out[rows].sort(kind="stable" if lines.itemsize == 1 else None)  # that is a radix sort

    threads.share(sort_part, threads.slices(len(lines), lines.size * _NANOSECONDS))
    return out


def _narrow_range(line: NDArray[Any]) -> tuple[int, int] | None:
    """Bounds on the keys of a vector of integers, if there are far fewer between than elements."""
    most = min(line.size // 16, _MOST_COUNTED)
    if line.dtype.kind == "f":
        return None
    if 256**line.itemsize <= most:
        return -(256**line.itemsize) // 2, 256**line.itemsize // 2 - 1
    sample = line[:: line.size // 16 | 1].tolist()
    if max(sample) - min(sample) >= most:
        return None
    low, high, *_ = sort_keys.survey(*sort_keys.encode(line[None]))
    return (low, high) if high - low < most else None


def _restore_zeros(result: NDArray[Any], source: NDArray[Any]) -> None:
    """Put 0.0 and -0.0, the only equal elements that can be told apart, in their first order."""
    if source.dtype.kind != "f" or not source.size:
        return
    if result.size == result.shape[-1]:
        line = result.reshape(-1)
        first = line.searchsorted(line.dtype.type(0))
        if first == line.size or line[first] != 0:
            return
    bits, _ = sort_keys.encode(source)
    if bits.min() == -(256**source.itemsize) // 2:
        result[result == 0] = source[source == 0]


def sort_few(data: NDArray[Any], axis: int, descending: bool) -> Any:
    """`sort` by NumPy alone."""
    result = data.copy("K")
    result.sort(axis, "stable" if data.itemsize == 1 else None)
    if data.dtype.kind == "f" and (data.size > _QUICK_COUNT or np.count_nonzero(data) < data.size):
        source = np.flip(data, axis) if descending else data
        _restore_zeros(result.swapaxes(axis, -1), source.swapaxes(axis, -1))
    return result[*[slice(None)] * axis, ::-1].copy("K") if descending else result


def sort(data: NDArray[Any], axis: int, descending: bool) -> Any:
    """A stably sorted copy of an array of any real dtype but the 16-bit floats."""
    # NumPy is slow to start each line. Otherwise only threads or counting can beat it.
    n = data.shape[axis]
    cost = small.COSTLY if n <= _SHORT_LINE else 1 if n == data.size else 1 / 2
    if not data.size or small.is_small(data, cost):
        return sort_few(data, axis, descending)
    lines = _lines(data, axis)
    if lines.shape[1] <= _SHORT_LINE:
        out, (bits, rule) = _new(lines.shape, dtype_of(data)), sort_keys.encode(lines, descending)
        sort_keys.rank_sort(out.view(bits.dtype), bits, rule, moves_bits=True)
        return _from_lines(out, data, axis)
    if len(lines) == 1 and (bounds := _narrow_range(lines[0])):
        out = _sort_by_counting(lines[0], *bounds)[None]
    else:
        out = _sort_lines(lines)
    _restore_zeros(out, lines[:, ::-1] if descending else lines)
    return _from_lines(copy_of(out[:, ::-1]) if descending else out, data, axis)


def _break_ties(
    order: NDArray[Any], is_tied: NDArray[Any], lines: Any, descending: bool, shift: int
) -> None:
    """Order each run of tied words by the last `shift` bits of the keys, which they left out."""
    is_tied, order = is_tied.reshape(-1), order.reshape(-1)
    is_in_run = is_tied.copy()
    is_in_run[1:] |= is_tied[:-1]
    (places,) = is_in_run.nonzero()
    keys, indexes = np.cumsum(~is_tied[places - 1]), order[places]
    elements = lines[places // lines.shape[1], indexes]
    sort_keys.append_low_bits(keys, *sort_keys.encode(elements, descending), shift)
    order[places] = indexes[_order_lines(keys[None], False)[0]]


def _order_lines(lines: NDArray[Any], descending: bool) -> Any:
    (count, n), (bits, rule) = lines.shape, sort_keys.encode(lines, descending)
    order = _new(lines.shape, dtypes.int64)
    if n <= _SHORT_LINE < count or n == 1:
        sort_keys.rank_sort(order, bits, rule, moves_bits=False)
        return order
    low, high, varying, descents = sort_keys.survey(bits, rule)
    if descents in (0, count * (n - 1)):
        sort_keys.enumerate_rows(order, backwards=descents > 0)
        return order
    if count < 2 * thread_count() + 2 and high - low < min(n // 8, _MOST_COUNTED):
        for out, line in zip(order, bits, strict=True):
            counting_sort.distribute(out, None, Digits(line, rule, low, high - low + 1))
        return order
    width = (n - 1).bit_length()
    shared = (varying & -varying).bit_length() - 1  # last bits, which are the same in all keys
    shift = max(shared, sort_keys.shift_to_fit(low, high, 64 - width))
    word = dtypes.uint32 if ((high - low) >> shift).bit_length() + width <= 32 else dtypes.uint64
    words = _new(lines.shape, word)
    sort_keys.pack(words, bits, rule, low, shift)
    words = _sort_lines(words, may_overwrite=True)
    words = words.view(f"i{word.itemsize}")
    sort_keys.unpack(order, words)
    if shift > shared:
        ties = sort_keys.find_ties(is_tied := _new(lines.shape, dtypes.bool_), words)
        # Many ties are mostly of equal keys, and are then in order already.
        if ties > lines.size // 16:
            ranked = Selection.along(bits, bits.shape, {1: order}).gather()
            *_, ties = sort_keys.survey(ranked, rule)
        if ties:
            _break_ties(order, is_tied, lines, descending, shift)
    return order


def has_order(data: NDArray[Any]) -> bool:
    """Whether `order` beats NumPy. Beyond 2**30 elements, its words leave too little of a key."""
    has_radix_sort = data.dtype.kind != "f" and data.itemsize <= 2 and data.ndim == 1
    cost = 1 / 4 if has_radix_sort else small.COSTLY
    return 0 < data.size <= 2**30 and not small.is_few(data.size, cost)


@pool.reclaiming
def order(data: NDArray[Any], axis: int, descending: bool) -> Any:
    """The positions along `axis` that sort `data` stably."""
    return _from_lines(_order_lines(_lines(data, axis), descending), data, axis)
