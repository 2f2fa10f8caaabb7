"""Compiles for the length of an array's rows where it is a constant of the program, as in (N, 3).

    for d in range(x.shape[1]): x[i, d] += v[i, d]      ->      for d in range(3): ...

A back end can then unroll the loop, and move whole rows. A longer row does not enter the variant's
key, so the kernel that is compiled for it serves every length.
"""

from __future__ import annotations

import itertools

from pkport.ir import walk
from pkport.ir.build import const
from pkport.ir.nodes import Array, Body, Expr, Extent
from pkport.translator.binding.reads import ReadRecorder

_LONGEST_ROW = 4


def specialize_short_rows(
    body: Body, reads: ReadRecorder, *, keeps_loops: bool
) -> tuple[Body, dict[Array, tuple[int, ...]]]:
    """Takes the arrays with many rows of a few elements. Also returns their `Kernel.dense_rows`.

    A loop of unknown length changes how a sum is cut into blocks. Such a kernel `keeps_loops`, or
    its bits would depend on which of its variants was compiled first.
    """
    lengths: dict[Expr, Expr] = {}
    dense: dict[Array, tuple[int, ...]] = {}
    for array in dict.fromkeys(access.array for access in walk.accesses(body)):
        shape = [reads.extent(Extent(array, axis)) or 0 for axis in range(array.rank)]
        is_by_rows = array.rank > 1 and array.unit_axis == array.rank - 1 and not array.is_packed
        short = [*itertools.takewhile(lambda n: 1 < n <= _LONGEST_ROW, shape[:0:-1])][::-1]
        if is_by_rows and short and max(shape) > 2 * max(short):
            axes = range(array.rank - len(short), array.rank)
            lengths |= {Extent(array, axis): const(shape[axis]) for axis in axes}
            if reads.specialize_rows(array, len(short)):
                dense[array] = *[0] * (axes.start - 1), *short
    return walk.substitute_all(body, lengths) if lengths and not keeps_loops else body, dense
