"""The elements that a mask marks on the host: their indexes, their values, and stores to them.

The mask is first packed into words, and an item visits the set bits of some words. That takes
no branch on each element, and passes quickly over a sparse mask.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport.array.kernels.launching import SCALAR, over
from pkport.array.kernels.mapping import copy_of
from pkport.array.operands import dtype_of
from pkport.backends.interface import HOST
from pkport.dtypes import bool_, int64
from pkport.parallel.dispatch import parallel_for
from pkport.translator.source.decorators import function, workunit
from pkport.views import pool, storage

_GROUP = 64  # words, which one item visits


@function
def _store_index(place: Any, i: Any, out: Any) -> None:
    out[place] = i


@function
def _pick(place: Any, i: Any, out: Any, data: Any) -> None:
    out[place] = data[i]


@function
def _put(place: Any, i: Any, data: Any, values: Any) -> None:
    data[i] = values[place]


@workunit
def _count(group, counts, words):  # type: ignore[no-untyped-def]
    count = 0
    for k in range(group * _GROUP, (group + 1) * _GROUP):
        count += int(np.bitwise_count(words[k]))
    counts[group] = count


@workunit(checked=False)
def _visit(group, words, ends, action, operands):  # type: ignore[no-untyped-def]
    start = ends[group - 1] if group else 0
    for k in range(group * _GROUP, (group + 1) * _GROUP):
        word = words[k]
        end = start + int(np.bitwise_count(word))
        if end - start == 64:
            for bit in range(64):
                action(start + bit, 64 * k + bit, *operands)
        else:
            for place in range(start, end):
                action(place, 64 * k + int(np.bitwise_count(~word & word - 1)), *operands)
                word &= word - 1
        start = end


@workunit
def _split(i, outer, inner, extent):  # type: ignore[no-untyped-def]
    """`divmod` in vectors. Below 2**52, a float quotient never rounds up to the next integer."""
    quotient = np.floor(outer[i] / extent)
    outer[i], inner[i] = quotient, outer[i] - quotient * extent


@workunit
def _fill(i, data, mask, number):  # type: ignore[no-untyped-def]
    if mask[i]:
        data[i] = number


def fill(data: NDArray[Any], mask: NDArray[Any], number: np.generic) -> None:
    """`data[mask] = number`, for vectors."""
    parallel_for("assign", over(HOST, data.size), _fill, data=data, mask=mask, number=number)


class Marks:
    """Which elements of a host array are not zero, as it is now, counted in C's order."""

    @pool.reclaiming
    def __init__(self, mask: NDArray[Any]) -> None:
        self.shape = mask.shape
        if mask.dtype != bool or not mask.flags.c_contiguous:
            mask = copy_of(mask, bool_, range(mask.ndim))
        packed = np.packbits(mask, bitorder="little")
        self._words = np.zeros(-(-mask.size // (64 * _GROUP)) * _GROUP, np.uint64)
        self._words.view(np.uint8)[: packed.size] = packed
        self._groups = over(HOST, self._words.size // _GROUP)
        counts = np.empty(self._words.size // _GROUP, np.int64)
        parallel_for("mask", self._groups, _count, counts=counts, words=self._words, **SCALAR)
        self._ends = counts.cumsum()
        self.count = int(self._ends[-1]) if mask.size else 0

    def _run(self, action: Any, *operands: Any) -> None:
        arrays = {"words": self._words, "ends": self._ends, "operands": operands}
        parallel_for("mask", self._groups, _visit, action=action, **arrays, **SCALAR)

    def indexes(self) -> list[Any]:
        """A vector for each axis."""
        outputs = [storage.allocate((self.count,), int64, HOST) for _ in self.shape]
        self._run(_store_index, outputs[0])
        for inner, extent in zip(outputs[:0:-1], self.shape[:0:-1], strict=True):
            arrays = {"outer": outputs[0], "inner": inner}
            parallel_for("mask", over(HOST, self.count), _split, extent=float(extent), **arrays)
        return outputs

    def pick(self, data: NDArray[Any]) -> Any:
        """The marked elements of a vector, which has as many as the mask."""
        out = storage.allocate((self.count,), dtype_of(data), HOST)
        self._run(_pick, out, data)
        return out

    def put(self, data: NDArray[Any], values: NDArray[Any]) -> None:
        """The reverse of `pick`."""
        self._run(_put, data, values)
