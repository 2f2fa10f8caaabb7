"""One pass of a radix sort on the host: count each block's keys, and then move what they order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes
from pkport.array.kernels.launching import SCALAR, over, thread_count
from pkport.array.kernels.sort_keys import Rule, key_of
from pkport.backends.interface import HOST
from pkport.parallel.dispatch import parallel_for
from pkport.translator.source.decorators import workunit
from pkport.views import storage


class Digits(NamedTuple):
    """A vector whose keys all lie in `range(low, low + count)`."""

    bits: NDArray[Any]
    rule: Rule
    low: int
    count: int  # type: ignore[assignment]


@workunit
def _classify(i, buckets, values, splitters):  # type: ignore[no-untyped-def]
    value, bucket = values[i], np.int32(0)  # a wider count would halve the lanes
    for splitter in splitters:
        bucket += np.int32(not value <= splitter)
    buckets[i] = bucket - 128


def classify(values: NDArray[Any], splitters: NDArray[Any]) -> Digits:
    """For each value, how many of up to 255 splitters it exceeds. NaN exceeds them all."""
    buckets = storage.allocate(values.shape, dtypes.int8, HOST)
    policy = over(HOST, values.size)
    parallel_for("sort", policy, _classify, buckets=buckets, values=values, splitters=splitters)
    return Digits(buckets, (None, 0), -128, splitters.size + 1)


@workunit
def _count(block, counts, bits, rule, low, length):  # type: ignore[no-untyped-def]
    for i in range(block * length, min((block + 1) * length, len(bits))):
        counts[block, key_of(bits[i], rule) - low] += 1


@workunit
def _move(block, out, values, places, bits, rule, low, length):  # type: ignore[no-untyped-def]
    for i in range(block * length, min((block + 1) * length, len(bits))):
        digit = key_of(bits[i], rule) - low
        place = places[block, digit]
        places[block, digit] = place + 1
        out[place] = i if values is None else values[i]


def _launch(work: Any, digits: Digits, blocks: int, **arrays: Any) -> None:
    bits, rule, low, _ = digits
    length = -(-bits.size // blocks)
    parallel_for(
        "sort",
        over(HOST, blocks),
        work,
        bits=bits,
        rule=rule,
        low=low,
        length=length,
        **arrays,
        **SCALAR,
    )


def histograms(digits: Digits) -> NDArray[np.int64]:
    """How often each digit occurs in each of some equal blocks, of which a thread has two."""
    blocks = max(min(2 * thread_count(), digits.bits.size // (4 * digits.count + 4096)), 1)
    # The padding keeps the threads' counters in different cache lines.
    counts = np.zeros((blocks, digits.count + 16), np.int64)[:, :-16]
    _launch(_count, digits, blocks, counts=counts)
    return counts


def distribute(out: NDArray[Any], values: Any, digits: Digits) -> NDArray[np.int64]:
    """Store `values`, or for None their indexes, stably by digit. Returns where each digit ends."""
    places = histograms(digits)
    ends = places.T.cumsum().reshape(-1, len(places)).T
    np.subtract(ends, places, places)
    _launch(_move, digits, len(places), out=out, values=values, places=places)
    return ends[-1]  # type: ignore[no-any-return]
