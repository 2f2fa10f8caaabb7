"""Integer keys that order as the elements of any real dtype do, and the host kernels that use them.

A kernel gets the elements as signed integers of their width, `bits`, and a `rule` for `key_of`. So
one variant serves every dtype of a width and kind, in both directions.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport.array.kernels.launching import over
from pkport.array.operands import dtype_of
from pkport.backends.interface import HOST
from pkport.dtypes import DType
from pkport.parallel.dispatch import parallel_for, parallel_reduce
from pkport.translator.source.decorators import function, workunit

Rule = tuple[int | None, int]  # the bits of a float's infinity; the bits to flip in each key


@function
def key_of(bits: Any, rule: Any) -> Any:
    """All NaNs share the greatest key, and 0.0 and -0.0 share one too."""
    infinity, flip = rule
    key = int(bits)
    if infinity is not None:
        size = key & int(np.iinfo(bits.dtype).max)
        sign = key >> 63 & (size - infinity - 1) >> 63  # -1 for a negative number, without a branch
        key = (min(size, infinity + 1) ^ sign) - sign
    return key ^ flip


@functools.cache
def _encoding(dtype: DType, descending: bool) -> tuple[np.dtype[Any], Rule]:
    signed = np.dtype(f"i{dtype.itemsize}")
    infinity = np.array(np.inf, dtype.dtype).view(signed).item() if dtype.kind == "f" else None
    return signed, (infinity, (np.iinfo(signed).min if dtype.kind == "u" else 0) ^ -descending)


def encode(data: NDArray[Any], descending: bool = False) -> tuple[NDArray[Any], Rule]:
    signed, rule = _encoding(dtype_of(data), descending)
    return data.view(signed), rule


@workunit
def _survey(row, i, low, high, varying, descents, bits, rule):  # type: ignore[no-untyped-def]
    key, following = key_of(bits[row, i], rule), key_of(bits[row, i + 1], rule)
    low = min(low, min(key, following))
    high = max(high, max(key, following))
    varying |= key ^ following | key ^ key_of(bits[0, 0], rule)
    descents += int(following < key)


def survey(bits: NDArray[Any], rule: Rule) -> tuple[int, int, int, int]:
    """Of rows of two or more: the least and greatest keys, the bits in which any differ,
    and how many neighbours descend.
    """
    policy = over(HOST, len(bits), bits.shape[1] - 1)
    return parallel_reduce("sort", policy, _survey, bits=bits, rule=rule)  # type: ignore[no-any-return]


def shift_to_fit(low: int, high: int, room: int) -> int:
    """By how many bits to shift keys right, so that their differences fit in `room` bits."""
    shift = max((high - low).bit_length() - room, 0)
    return shift + ((high >> shift) - (low >> shift) >> room)


@workunit
def _pack(row, i, words, bits, rule, shift, base, width):  # type: ignore[no-untyped-def]
    words[row, i] = (key_of(bits[row, i], rule) >> shift) - base << width | i


def pack(words: NDArray[Any], bits: NDArray[Any], rule: Rule, low: int, shift: int) -> None:
    """Each word is a key's excess over `low`, less `shift` bits, and then the element's index."""
    layout = {"shift": shift, "base": low >> shift, "width": (bits.shape[1] - 1).bit_length()}
    policy = over(HOST, *bits.shape)
    parallel_for("sort", policy, _pack, words=words, bits=bits, rule=rule, **layout)


@workunit
def _unpack(row, i, order, words, mask):  # type: ignore[no-untyped-def]
    order[row, i] = words[row, i] & mask


@workunit
def _find_ties(row, i, count, is_tied, words, mask):  # type: ignore[no-untyped-def]
    is_tied[row, i] = is_alike = words[row, i] | mask == words[row, i + 1] | mask
    count += int(is_alike)


def _index_mask(words: NDArray[Any]) -> int:
    return (1 << int(words.shape[1] - 1).bit_length()) - 1


def unpack(order: NDArray[Any], words: NDArray[Any]) -> None:
    policy = over(HOST, *words.shape)
    parallel_for("sort", policy, _unpack, order=order, words=words, mask=_index_mask(words))


def find_ties(is_tied: NDArray[Any], words: NDArray[Any]) -> int:
    """Mark each word that differs from the next only in its index. Returns how many do."""
    is_tied[:, -1] = False
    policy, mask = over(HOST, len(words), words.shape[1] - 1), _index_mask(words)
    return int(parallel_reduce("sort", policy, _find_ties, is_tied=is_tied, words=words, mask=mask))


@workunit
def _enumerate(row, i, order, first, step):  # type: ignore[no-untyped-def]
    order[row, i] = first + step * i


def enumerate_rows(order: NDArray[Any], *, backwards: bool) -> None:
    first, step = (order.shape[1] - 1, -1) if backwards else (0, 1)
    parallel_for("sort", over(HOST, *order.shape), _enumerate, order=order, first=first, step=step)


@workunit
def _append(i, keys, bits, rule, count):  # type: ignore[no-untyped-def]
    keys[i] = keys[i] << count | key_of(bits[i], rule) & (1 << count) - 1


def append_low_bits(keys: NDArray[Any], bits: NDArray[Any], rule: Rule, count: int) -> None:
    """Shift the last `count` bits of each element's key into `keys`."""
    policy = over(HOST, keys.size)
    parallel_for("sort", policy, _append, keys=keys, bits=bits, rule=rule, count=count)


@workunit
def _rank(row, out, bits, rule, moves_bits):  # type: ignore[no-untyped-def]
    keys = np.array([key_of(element, rule) for element in bits[row]])
    for i, key in enumerate(keys):
        rank = np.sum(keys[:i] <= key) + np.sum(keys[i + 1 :] < key)
        out[row, rank] = i if moves_bits is None else bits[row, i]


def rank_sort(out: NDArray[Any], bits: NDArray[Any], rule: Rule, *, moves_bits: bool) -> None:
    """Sort short rows by comparing all pairs. `out` gets the elements, or else their indexes."""
    policy = over(HOST, len(bits))
    parallel_for(
        "sort", policy, _rank, out=out, bits=bits, rule=rule, moves_bits=moves_bits or None
    )
