"""Kernels for the set functions: runs of equal elements in a sorted vector, and membership."""

from __future__ import annotations

from typing import Any

import numpy as np

from pkport.array.kernels.launching import over
from pkport.backends.interface import device_of
from pkport.dtypes import DType, bool_, int64
from pkport.parallel.dispatch import parallel_for, parallel_reduce, parallel_scan
from pkport.strided import Data
from pkport.translator.source.decorators import workunit
from pkport.views import storage

_MOST_COMPARED = 32
_TABLE_BYTES_PER_ELEMENT = 8


def _fill(
    label: str, work: Any, dtype: DType, x: Data, dispatch: Any = parallel_for, **others: Any
) -> Any:
    """A new vector, `out`, from a workunit with an item for each element of `x`."""
    out = storage.allocate(x.shape, dtype, device_of(x))
    dispatch(label, over(device_of(x), x.size), work, out=out, x=x, **others)
    return out


@workunit
def _mark_starts(i, out, x):  # type: ignore[no-untyped-def]
    out[i] = i == 0 or x[i] != x[i - 1]


def run_starts(ranked: Data) -> Any:
    """Whether each element differs from the one before."""
    return _fill("unique", _mark_starts, bool_, ranked)


@workunit
def _measure(i, out, x, size):  # type: ignore[no-untyped-def]
    out[i] = (x[i + 1] if i + 1 < len(x) else size) - x[i]


def run_lengths(starts: Data, size: int) -> Any:
    return _fill("unique", _measure, int64, starts, size=size)


@workunit
def _number(i, runs, final, out, x, order):  # type: ignore[no-untyped-def]
    runs += int(x[i])
    if final:
        out[order[i]] = runs - 1


def run_numbers(is_start: Data, order: Data) -> Any:
    """The number of each element's run, at the place that it had before `order` sorted it."""
    return _fill("unique", _number, int64, is_start, parallel_scan, order=order)


@workunit
def _compare(i, out, x, members, invert):  # type: ignore[no-untyped-def]
    is_member = False
    for member in members:
        is_member |= x[i] == member
    out[i] = is_member != invert


@workunit
def _bounds(i, low, high, members):  # type: ignore[no-untyped-def]
    low = min(low, int(members[i]))
    high = max(high, int(members[i]))


@workunit
def _enter(i, table, members, low):  # type: ignore[no-untyped-def]
    table[int(members[i]) - low] = True


@workunit(checked=False)
def _consult(i, out, x, table, low, high, invert):  # type: ignore[no-untyped-def]
    nearest = min(max(int(x[i]), low), high)
    out[i] = (table[nearest - low] & (nearest == int(x[i]))) != invert


def look_up(values: Data, members: Data, invert: bool) -> Any:
    """`isin` of vectors, if the members are few, or integers in a narrow range; or else None."""
    if members.size <= _MOST_COMPARED:
        return _fill("isin", _compare, bool_, values, members=members, invert=invert)
    if not all(np.can_cast(x.dtype, np.int64) for x in (values, members)):
        return None
    each = over(device := device_of(values), members.size)
    low, high = parallel_reduce("isin", each, _bounds, members=members)
    if high - low > _TABLE_BYTES_PER_ELEMENT * (values.size + members.size):
        return None
    table = storage.allocate((high - low + 1,), bool_, device, zeroed=True)
    parallel_for("isin", each, _enter, table=table, members=members, low=low)
    return _fill("isin", _consult, bool_, values, table=table, low=low, high=high, invert=invert)
