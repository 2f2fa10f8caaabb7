"""Repeats each element of a vector as often as a count says."""

from __future__ import annotations

from typing import Any

from pkport.array.kernels.launching import SCALAR, over
from pkport.array.operands import dtype_of
from pkport.backends.interface import device_of
from pkport.parallel.dispatch import parallel_for
from pkport.strided import Data
from pkport.translator.source.decorators import workunit
from pkport.views import storage

# An item stores this many elements, so that the search for its first costs little.
_PIECE_ON_CPU, _PIECE_ON_GPU = 4096, 8
_AT_ONCE = 8


@workunit
def _spread(i, out, values):  # type: ignore[no-untyped-def]
    out[i, :] = values[i]


def spread(values: Data, count: int) -> Any:
    """A matrix with a row of `count` copies for each of a vector's `values`."""
    out = storage.allocate((values.size, count), dtype_of(values), device_of(values))
    parallel_for("repeat", over(device_of(values), values.size), _spread, out=out, values=values)
    return out


@workunit
def _expand(part, out, values, ends, piece):  # type: ignore[no-untyped-def]
    place = part * piece
    stop = min(place + piece, len(out))
    source, beyond = 0, len(ends)
    while source < beyond:
        middle = (source + beyond) >> 1
        if ends[middle] <= place:
            source = middle + 1
        else:
            beyond = middle
    while place < stop:
        value, end = values[source], min(ends[source], stop)
        if end - place <= _AT_ONCE <= stop - place:
            # A short run takes no branch on its length. The next ones overwrite the excess.
            for k in range(_AT_ONCE):
                out[place + k] = value
        else:
            for k in range(place, end):
                out[k] = value
        place, source = end, source + 1


def expand(values: Data, ends: Data, size: int) -> Any:
    """A vector of `size` that holds `values[k]` from `ends[k - 1]` up to `ends[k]`."""
    device = device_of(values)
    out = storage.allocate((size,), dtype_of(values), device)
    piece, schedule = (_PIECE_ON_CPU, SCALAR) if device.is_host else (_PIECE_ON_GPU, {})
    policy = over(device, -(-size // piece))
    parallel_for(
        "repeat", policy, _expand, out=out, values=values, ends=ends, piece=piece, **schedule
    )
    return out
