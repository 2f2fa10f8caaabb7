"""Moves short rows, such as a particle's coordinates, in pieces that are transposed in registers.

Each lane has its own row, so an access to one column would move the elements one by one.

    a = x[i:i + 4, 0]      ->      prefetch the rows a page ahead
    b = x[i:i + 4, 1]              even = x[i, 0:2], x[i + 2, 0:2]
                                   odd = x[i + 1, 0:2], x[i + 3, 0:2]
                                   a, b = transpose(even, odd)

Whole rows that are known to lie end to end are moved as whole vectors, and interleaved.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pkport.analysis.variables import closed_forms
from pkport.backends.cpu.vectorize.moves.lane_indexes import as_column, evenly_spaced
from pkport.backends.cpu.vectorize.moves.row_runs import Access, find_runs, is_whole_row
from pkport.backends.cpu.vectorize.moves.shuffles import ShuffleNetwork
from pkport.ir import walk
from pkport.ir.build import call, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Body,
    Const,
    Expr,
    Kernel,
    Load,
    Prefetch,
    Statement,
    Store,
    Var,
)
from pkport.transforms.version_loops import CACHE_LINE, PAGE

_WIDEST_PIECE = 32  # bytes
_MOST_PREFETCHES = 24  # for one array


@dataclass(frozen=True, slots=True)
class Pieces:
    """A vector made of `length` neighbours from each of the lanes `first`, `first + length`..."""

    length: int
    first: int


@dataclass(frozen=True, eq=False, slots=True)
class LoadPieces(Load):
    pieces: Pieces = field(kw_only=True)


@dataclass(frozen=True, eq=False, slots=True)
class StorePieces(Store):
    pieces: Pieces = field(kw_only=True)


@dataclass(frozen=True, eq=False, slots=True)
class StoreRows(Store):
    """One vector of interleaved rows. If it streams, it may not start on a cache line."""


def transpose_rows(kernel: Kernel, wide: Body, width: int) -> Body:
    in_order: list[Access] = []

    def change(body: Body) -> Body:
        changes: dict[Statement, Body] = {}
        order = {statement: number for number, statement in enumerate(body)}
        for run in find_runs(kernel, body):
            network, whole = ShuffleNetwork(width), _whole_vectors(kernel, run, width)
            in_order.extend(run if whole else ())
            if isinstance(run[0], Load):
                columns = load_columns(run, whole, network)
                for load, column in zip(walk.of_kind(run, Load), columns, strict=True):
                    changes[load] = (Assign(load.target, column, position=load.position),)
                earliest = min(run, key=order.__getitem__)
                changes[earliest] = *network.steps, *changes[earliest]
            else:
                columns = list(map(_new_vector, run))
                for store, column in zip(walk.of_kind(run, Store), columns, strict=True):
                    changes[store] = (Assign(column, store.value, position=store.position),)
                store_columns(run, whole, columns, network)
                changes[max(run, key=order.__getitem__)] += tuple(network.steps)
        return tuple(
            new for old in body for new in changes.get(old) or (walk.map_bodies(old, change),)
        )

    changed = change(wide)
    return *_prefetches(kernel, walk.replace(wide, dict.fromkeys(in_order, ())), width), *changed


def _whole_vectors(kernel: Kernel, run: Sequence[Access], width: int) -> list[tuple[Expr, ...]]:
    """If the lanes' runs lie end to end, the index at which each vector of that memory starts."""
    if not (is_whole_row(kernel, run) and (spacing := evenly_spaced(run[0]))):
        return []
    along = run[0].array.unit_axis
    return [
        tuple(
            call("add", k, const(start)) if n == along else k for n, k in enumerate(spacing.first)
        )
        for start in range(0, len(run) * width, width)
    ]


def _blocks(run: Sequence[Access], width: int) -> Iterator[tuple[int, int]]:
    """The start and length of each piece of a row. The last may overlap the one before it."""
    widest = min(len(run), width, _WIDEST_PIECE // run[0].array.dtype.itemsize)
    start = 0
    while left := len(run) - start:
        length = min(1 << widest.bit_length() - 1, max(1 << (left - 1).bit_length(), 2))
        start = min(start, len(run) - length)
        yield start, length
        start += length


def _new_vector(access: Access) -> Var:
    return Var(f"{access.array.name}_part", access.array.dtype, wide=True)


def load_columns(
    run: Sequence[Access], whole: Sequence[tuple[Expr, ...]], network: ShuffleNetwork
) -> list[Var]:
    """Returns the run's columns."""
    array, position = run[0].array, run[0].position
    if whole:
        loads = [Load(_new_vector(run[0]), array, index, position=position) for index in whole]
        network.steps += loads
        return network.deinterleaved([load.target for load in loads])
    columns: list[Var] = []
    for start, length in _blocks(run, network.width):
        loaded = [_new_vector(run[0]) for _ in range(length)]
        network.steps += (
            LoadPieces(vector, array, run[start].index, pieces=Pieces(length, k), position=position)
            for k, vector in enumerate(loaded)
        )
        columns += network.transposed(loaded)[len(columns) - start :]
    return columns


def store_columns(
    run: Sequence[Access],
    whole: Sequence[tuple[Expr, ...]],
    columns: Sequence[Var],
    network: ShuffleNetwork,
) -> None:
    array = run[0].array
    if whole:
        pairs = zip(whole, network.interleaved(columns), strict=True)
        streams = walk.of_kind(run, Store)[0].streams
        network.steps += (StoreRows(array, *pair, streams=streams) for pair in pairs)
        return
    for start, length in _blocks(run, network.width):
        vectors = network.transposed(columns[start : start + length])
        network.steps += (
            StorePieces(array, run[start].index, vector, pieces=Pieces(length, k))
            for k, vector in enumerate(vectors)
        )


def _prefetches(kernel: Kernel, wide: Body, width: int) -> Iterator[Prefetch]:
    """A vector visits its rows' memory out of order, which the hardware's prefetcher cannot follow.

    The constant indexes that the body uses give the least size of a row.
    """
    assigned, forms = walk.assigned(wide), closed_forms(kernel, wide)
    rows: dict[tuple[object, Expr], tuple[Array, int]] = {}
    for access in walk.accesses(wide):
        array = access.array
        if isinstance(access, Store) and access.streams:
            continue
        if isinstance(access, Atomic) or not (array.record or array.unit_axis == array.rank - 1):
            continue
        match as_column(dataclasses.replace(access, mask=None)):
            case (0, (row, *others)):
                first = walk.substitute(row, forms)
                places = [int(k.value.real) + 1 for k in others if isinstance(k, Const)]
                if len(places) == len(others) and walk.variables(first).isdisjoint(assigned):
                    # The fields of a record share their prefetches.
                    owner, size = array.record or (array, math.prod(places) * array.dtype.itemsize)
                    rows[owner, first] = array, max(size, rows.get((owner, first), (array, 0))[1])
    for (_, first), (array, size) in rows.items():
        for byte in range(
            0, size * width * (size * width <= _MOST_PREFETCHES * CACHE_LINE), CACHE_LINE
        ):
            row = call("add", first, const((PAGE + byte) // size, first.dtype))
            index: tuple[Expr, ...] = row, *[const(0)] * (array.rank - 1)
            yield Prefetch(array, index, (PAGE + byte) % size, is_far=True)
