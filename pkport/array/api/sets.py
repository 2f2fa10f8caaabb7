"""Set functions. Values come sorted, and each NaN is a value of its own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pkport import strided
from pkport._core import as_result
from pkport.array import operands
from pkport.array.api import (
    creation,
    elementwise_functions,
    indexing,
    joining,
    searching,
    sorting,
    statistics,
)
from pkport.array.api.manipulation import flatten, reshape
from pkport.array.kernels import membership
from pkport.array.kernels.mapping import moved
from pkport.array.operands import as_data
from pkport.runtime.recording import overridable, planned
from pkport.strided import Data
from pkport.views import pool, small
from pkport.views.view import View, share

_SAMPLE = 512


class UniqueAll(NamedTuple):
    values: View
    indices: View
    inverse_indices: View
    counts: View


class UniqueCounts(NamedTuple):
    values: View
    counts: View


class UniqueInverse(NamedTuple):
    values: View
    inverse_indices: View


def _has_few_values(line: Data) -> bool:
    """A guess from a sample, which decides only the method."""
    if not isinstance(line, np.ndarray):
        return False
    sample = np.sort(line[:: line.size // _SAMPLE | 1])
    return bool(4 * np.count_nonzero(sample[1:] != sample[:-1]) < 3 * sample.size)


def _numpy_unique(data: Any, extras: tuple[str, ...]) -> tuple[Any, ...]:
    if extras:
        flags: dict[str, Any] = {f"return_{name}": True for name in extras}
        return tuple(np.unique(data, equal_nan=False, **flags))
    values = np.sort(data, None)  # NumPy would hash them, which is slower and leaves them unsorted
    is_first = np.empty(values.size, bool)
    is_first[:1], is_first[1:] = True, values[1:] != values[:-1]
    return (values[is_first],)


def _numpy_isin(values: Any, members: Any, compare: np.ufunc) -> Any:
    table = members.flatten()
    table.sort()
    return compare(table.take(table.searchsorted(values), mode="clip"), values)


@pool.reclaiming
def _unique(x: Any, *extras: str) -> list[View]:
    """The distinct values, and then those of "index", "inverse" and "counts" in `extras`."""
    data = as_data(x)
    # NumPy's sort of values is fast, except for bytes, but its sort of indexes is not.
    cost = small.COSTLY if "inverse" in extras or data.dtype.itemsize == 1 else 1
    if isinstance(data, np.ndarray) and (small.is_few(data.size, cost) or not data.size):
        return [*small.call_general(_numpy_unique, data, extras)]
    line = flatten(data)
    order: Any = None
    if line.dtype.kind == "c":  # by the real parts, and then by the imaginary ones
        order = sorting.lexical_order([strided.part(line, 1), strided.part(line, 0)])
    elif "index" in extras or ("inverse" in extras and not _has_few_values(line)):
        order = sorting.order_of(line)
    ranked = as_data(sorting.sort(line)) if order is None else sorting.permute(line, order)
    is_first = membership.run_starts(ranked)
    results = [distinct := as_result(indexing.pick(ranked, is_first))]
    if "index" in extras:
        results.append(as_result(indexing.pick(order, is_first)))
    if "inverse" in extras:
        if order is None and distinct[-1] == distinct[-1]:  # a search cannot tell NaNs apart
            inverse = as_data(searching.searchsorted(distinct, line))
        else:
            inverse = membership.run_numbers(
                is_first, sorting.order_of(line) if order is None else order
            )
        results.append(as_result(strided.viewed(inverse, np.ndarray.reshape, data.shape)))
    if "counts" in extras:
        (starts,) = searching.nonzero_indexes(is_first)
        results.append(as_result(membership.run_lengths(starts, data.size)))
    return results


@planned
def unique_values(x: Any, /) -> View:
    """The distinct values of `x`.

    >>> pk.unique_values(pk.asarray([2, 1, 2]))
    View([1, 2], int64)
    """
    return _unique(x)[0]


@planned
def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct values of `x`, and how often each occurs.

    >>> pk.unique_counts(pk.asarray([2, 1, 2])).counts
    View([1, 2], int64)
    """
    return UniqueCounts(*_unique(x, "counts"))


@planned
def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values of `x`, and for each element its place among them.

    >>> pk.unique_inverse(pk.asarray([2, 1, 2])).inverse_indices
    View([1, 0, 1], int64)
    """
    return UniqueInverse(*_unique(x, "inverse"))


@planned
def unique_all(x: Any, /) -> UniqueAll:
    """As `unique_inverse` and `unique_counts`, and where each value first occurs in C's order.

    >>> pk.unique_all(pk.asarray([2, 1, 2])).indices
    View([1, 0], int64)
    """
    return UniqueAll(*_unique(x, "index", "inverse", "counts"))


@overridable
@planned
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> View:
    """For each element of `x1`, whether it equals one of `x2`; or with `invert`, none.

    >>> pk.isin(pk.asarray([1, 2]), pk.asarray([2, 5]))
    View([False,  True], bool)
    """
    values, members = operands.as_operand(x1), operands.as_operand(x2)
    comparison = "not_equal" if invert else "equal"
    if operands.is_weak(members):
        return as_result(elementwise_functions.apply(comparison, values, members))
    if operands.is_weak(values):
        is_member = statistics.any(share(members) == values)
        return ~is_member if invert else is_member
    device = operands.common_device("isin", (values, members))
    if not members.size:
        return creation.full(values.shape, bool(invert), device=device)
    if all(small.is_small(x, small.COSTLY) for x in (values, members)):
        if values.dtype == members.dtype and values.dtype.kind in "biuf":
            return small.call(_numpy_isin, values, members, getattr(np, comparison))
    if values.size and not (small.is_small(values, small.COSTLY)):
        line, listed = (moved(flatten(x), device) for x in (values, members))
        if (found := membership.look_up(line, listed, bool(invert))) is not None:
            return as_result(strided.viewed(found, np.ndarray.reshape, values.shape))
    if "c" in (values.dtype.kind, members.dtype.kind):
        # They have no order to search in, so each is replaced by its place among all the values.
        both = joining.concat([values, members], axis=None)
        places = unique_inverse(both).inverse_indices
        return isin(
            reshape(places[: values.size], values.shape), places[values.size :], invert=invert
        )
    table = sorting.sort(moved(flatten(members), device))
    places = elementwise_functions.minimum(searching.searchsorted(table, values), table.size - 1)
    nearest = indexing.take(table, places)
    return as_result(elementwise_functions.apply(comparison, nearest, values))
