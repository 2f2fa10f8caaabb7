"""Where the core puts each of a kernel's inputs, in its array of 64-bit words."""

from __future__ import annotations

import itertools

from pkport.ir.nodes import Array, Kernel, Var


def word_offsets(kernel: Kernel) -> dict[Array | Var, int]:
    """An array takes its address, then an extent and a stride in elements for each axis."""
    given = *kernel.spans, *kernel.parameters
    return dict(zip(given, itertools.accumulate(map(_words_of, given), initial=0), strict=False))


def word_count(kernel: Kernel) -> int:
    return sum(map(_words_of, (*kernel.spans, *kernel.parameters)))


def _words_of(given: Array | Var) -> int:
    return 1 + 2 * given.rank if isinstance(given, Array) else words(given.dtype.itemsize)


def words(size: int) -> int:
    return -(-size // 8)


def extent_word(offset: int, axis: int) -> int:
    return offset + 1 + 2 * axis


def stride_word(offset: int, axis: int) -> int:
    return offset + 2 + 2 * axis
