"""Where the core puts each of a kernel's inputs, in its array of 64-bit words."""

from __future__ import annotations

from pkport.ir.nodes import Array, Kernel, Var


def word_offsets(kernel: Kernel) -> dict[Array | Var, int]:
    """An array takes its address, then an extent and a stride in elements for each axis."""
    offsets: dict[Array | Var, int] = {}
    offset = 0
    for each in (*kernel.spans, *kernel.parameters):
        offsets[each] = offset
        offset += 1 + 2 * each.rank if isinstance(each, Array) else words(each.dtype.itemsize)
    return offsets


def words(size: int) -> int:
    return -(-size // 8)


def extent_word(offset: int, axis: int) -> int:
    return offset + 1 + 2 * axis


def stride_word(offset: int, axis: int) -> int:
    return offset + 2 + 2 * axis
