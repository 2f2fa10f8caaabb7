"""Gives an inner loop a fixed number of partial sums, which vector lanes can hold.

for j in range(n): s += x[j]      ->      for j in range(n): sums[j % 8] += x[j]
                                          for k in range(8): s += sums[k]
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from pkport.analysis.effects import loaded_arrays
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.cost_model import lane_count, vectorizing_pays
from pkport.backends.cpu.vectorize.moves.lane_indexes import is_scattered
from pkport.backends.cpu.vectorize.moves.row_runs import accesses_in_runs
from pkport.backends.cpu.vectorize.moves.transpose_rows import transpose_rows
from pkport.backends.cpu.vectorize.types.split_complex import split_complex
from pkport.backends.cpu.vectorize.vectorize_inner_loops import end_of_vectors, prefetch_rows
from pkport.backends.cpu.vectorize.vectorize_items import NotVectorizableError, vectorize_items
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.build import ONE, TRUE, call, const, select
from pkport.ir.nodes import (
    Accumulator,
    Array,
    Assign,
    Body,
    Expr,
    For,
    Kernel,
    Lanes,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)
from pkport.transforms import nested_launches


def count_partial_sums(totals: Sequence[Accumulator]) -> int:
    """How many partial sums a nested reduction has, whatever the vector width."""
    return 16 if all(var.dtype.itemsize <= 4 for total in totals for var in total.variables) else 8


def vectorize_with_sums(
    kernel: Kernel, loop: For, totals: Sequence[Accumulator], target: VectorTarget
) -> tuple[Lanes, tuple[Var, ...]] | None:
    variables = [var for total in totals for var in total.variables]
    real = split_complex(loop.body, loop.target, variables)
    try:
        wide = vectorize_items(real, loop.target, variables)
    except NotVectorizableError:
        return None
    loaded = loaded_arrays(wide.body)
    if any(
        store.array in loaded and is_scattered(store) for store in walk.of_kind(wide.body, Store)
    ):
        return None
    width = lane_count(wide.body, target)
    if totals:
        width = min(width, count_partial_sums(totals))
    pairs = set() if real is loop.body else accesses_in_runs(kernel, wide.body)
    if not vectorizing_pays(loop.body, wide.body, width, target, pairs):
        return None
    body = transpose_rows(kernel, wide.body, width) if pairs else wide.body
    return Lanes(body, width), wide.totals


def interleave_sums(
    loop: For,
    totals: Sequence[Accumulator],
    vectorized: tuple[Lanes, tuple[Var, ...]] | None,
    is_safe: Expr = TRUE,
) -> Body:
    """Makes iterations update the partial sums in turn, so that vectorising changes no bits.

    The `vectorized` body runs only if `is_safe`.
    """
    if vectorized is None and all(total.is_exact for total in totals):
        return (loop,)
    variables = [var for total in totals for var in total.variables]
    partial_sums = count_partial_sums(totals)
    sums = [
        Array(f"{var.name}_sums", var.dtype, 1, 0, Storage.LIST, partial_sums) for var in variables
    ]

    def around(body: Body, holders: Sequence[Var], place: Expr) -> Body:
        pairs = list(zip(holders, sums, strict=True))
        return (
            *(Load(var, array, (place,)) for var, array in pairs),
            *body,
            *(Store(array, (place,), var) for var, array in pairs),
        )

    steps: list[Statement] = []
    rest = loop.start
    if vectorized:
        lanes, vector_totals = vectorized
        chunk = const(size := partial_sums if totals else lanes.width)
        first, part, rest = Var("first", int64), Var("part", int64), Var("rest", int64)
        steps.append(Assign(rest, select(is_safe, end_of_vectors(loop, size), loop.start)))
        if size == lanes.width:  # the partial sums stay in registers
            body = (Assign(loop.target, first), *prefetch_rows(lanes.body))
            vector_loop = For(first, loop.start, rest, chunk, body)
            steps.append(Lanes(around((vector_loop,), vector_totals, const(0)), lanes.width))
        else:
            lanes = dataclasses.replace(lanes, body=around(lanes.body, vector_totals, part))
            body = (Assign(loop.target, call("add", first, part)), lanes)
            parts = For(part, const(0), chunk, const(lanes.width), body)
            steps.append(For(first, loop.start, rest, chunk, (parts,)))
    place = call("bitwise_and", call("subtract", loop.target, loop.start), const(partial_sums - 1))
    steps.append(
        dataclasses.replace(
            loop, start=rest, body=around(loop.body, variables, place), is_brief=bool(vectorized)
        )
    )
    if not totals:
        return tuple(steps)

    k, j = Var("k", int64), Var("k", int64)
    identities = [identity for total in totals for identity in total.identity]
    clear = tuple(Store(array, (k,), value) for array, value in zip(sums, identities, strict=True))
    others = (var for total in totals for var in total.others)
    fold = (
        *(Load(var, array, (j,)) for var, array in zip(others, sums, strict=True)),
        *(statement for total in totals for statement in total.join),
    )
    reset, count = map(Assign, variables, identities), const(partial_sums)
    return nested_launches.accumulate_apart(
        totals,
        (For(k, const(0), count, ONE, clear), *steps, *reset, For(j, const(0), count, ONE, fold)),
    )
