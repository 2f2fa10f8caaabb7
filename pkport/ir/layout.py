"""Where the core puts each of a kernel's inputs, in its array of 64-bit words."""

from __future__ import annotations

import itertools

from pkport.ir.nodes import Array, Kernel, Var


def word_offsets(kernel: Kernel) -> dict[Array | Var, int]:
    """An array takes its address, then an extent and a stride in elements for each axis."""
    inputs = *kernel.spans, *kernel.parameters
    return dict(zip(inputs, itertools.accumulate(map(_words_of, inputs), initial=0), strict=False))


def word_count(kernel: Kernel) -> int:
    return sum(map(_words_of, (*kernel.spans, *kernel.parameters)))


def _words_of(value: Array | Var) -> int:
    return 1 + 2 * value.rank if isinstance(value, Array) else words(value.dtype.itemsize)


def words(size: int) -> int:
    return -(-size // 8)


def extent_word(offset: int, axis: int) -> int:
    return offset + 1 + 2 * axis


def stride_word(offset: int, axis: int) -> int:
    return offset + 2 + 2 * axis
