"""Loops over lists of neighbours run in lanes, and give the bits and the faults of plain Python."""

import inspect
import math

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.backends.cpu.processor import this_cpu

pytestmark = pytest.mark.host

ATOMS, LONGEST = 24, 300


def forces(i, f, x, kinds, near, counts, reach, depth):
    for k in range(counts[i]):
        j = near[i, k]
        r2 = 0.0
        for d in range(3):
            r2 += (x[i, d] - x[j, d]) ** 2
        if r2 >= reach[kinds[i], kinds[j]] or j == i:
            continue
        for d in range(3):
            f[i, d] += depth[kinds[j], kinds[i]] / r2 * (x[i, d] - x[j, d])


def piecewise(i, f, x, near, counts):
    total, untouched, inner = 0.0, -0.0, 0
    for j in near[i, : counts[i]]:
        q = math.sqrt(x[j, 0] * x[j, 0] + x[j, 1] * x[j, 1])
        if q < 0.5:
            total += 1 - q * q
            inner += 1
        elif q < 1.0:
            total -= q / 3
        elif q > 9.0:
            untouched += q
    f[i, 0], f[i, 1], f[i, 2] = total, untouched, inner


def nearest(i, f, x, kinds, near, counts):
    best, which, is_odd = math.inf, -1, False
    for k in range(counts[i]):
        j = near[i, k]
        r = math.sqrt((x[i, 0] - x[j, 0]) ** 2 + 1 / (1 + x[j, 1]) + x[j, 2] / 3)
        if r < best:
            best, which, is_odd = r, k, kinds[j] % 2 == 1
    f[i, 0], f[i, 1], f[i, 2] = best, which, is_odd


def search_cells(i, f, found, x, near, counts, cells):
    count, total = 0, 0.0
    for a in range(2):
        for b in range(cells.shape[1]):
            cell = cells[i, b] + a
            for k in range(counts[cell]):
                j = near[cell, k]
                r = abs(x[i, 0] - x[j, 0]) + abs(x[i, 1] - x[j, 1])
                if r < 0.6:
                    found[i, count] = j
                    count += 1
                    total += r
    f[i, 0], f[i, 1] = count, total


def count_by_cell(i, f, found, x, near, counts, cells):
    count = 0
    for b in range(cells.shape[1]):
        for k in range(counts[cells[i, b]]):
            if x[near[cells[i, b], k], 0] < x[i, 0]:
                count += 1
        found[i, b] = count


def fill_until_full(i, found, x, near, counts):
    count = 0
    for j in near[i, : counts[i]]:
        if j != i and (x[j, 0] < 0.5 or x[j, 1] < x[i, 1]) and count < 20:
            found[i, count] = j
            count += 1


def stop_at_sentinel(i, f, x, near):
    for k in range(near.shape[1]):
        j = near[i, k]
        if j == 7:
            break
        if x[j, 0] < x[i, 0]:
            f[i, 0] += math.sqrt(x[j, 1]) / (1 + x[j, 2])


def system(kinds=3, dtype=np.float64):
    rng = np.random.default_rng(0)
    counts = np.array([*range(ATOMS - 6), 127, 128, 129, 256, 257, LONGEST], np.int32)
    return {
        "f": np.zeros((ATOMS, 3), dtype),
        "found": np.zeros((ATOMS, 8 * LONGEST), np.int16),
        "x": rng.random((ATOMS, 3)).astype(dtype),
        "kinds": rng.integers(kinds, size=ATOMS).astype(np.uint8),
        "near": rng.integers(ATOMS, size=(ATOMS, LONGEST)).astype(np.int32),
        "counts": counts,
        "cells": rng.integers(ATOMS - 1, size=(ATOMS, 4)),
        "reach": rng.random((kinds, kinds)).astype(dtype),
        "depth": rng.random((kinds, kinds)).astype(dtype),
    }


def prepared(body, arrays):
    arguments = {name: arrays[name] for name in [*inspect.signature(body).parameters][1:]}
    launch = pk.prepare(pk.parallel_for, ATOMS, pk.workunit(body), **arguments)
    return launch, {name: array.copy() for name, array in arguments.items()}


def compare_with_python(body, arrays):
    launch, expected = prepared(body, arrays)
    launch()
    for i in range(ATOMS):
        body(i, **expected)
    for name, array in expected.items():
        assert_same(arrays[name], array)
    assert " lanes:\n" in launch.loop_tree() or this_cpu().target.vector_bytes < 32


@pytest.mark.parametrize(
    "body",
    [forces, piecewise, nearest, search_cells, count_by_cell, fill_until_full, stop_at_sentinel],
)
def test_lists_of_every_length_give_the_bits_of_python(body):
    arrays = system()
    compare_with_python(body, arrays)
    # A negative index makes the vectors give up, here in a first strip and in a later one.
    arrays["near"][-1, 200] = arrays["near"][-3, 5] = -2
    compare_with_python(body, arrays)


@pytest.mark.parametrize("kinds", [1, 8, 9, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tables_of_any_size_are_looked_up(kinds, dtype):
    compare_with_python(forces, system(kinds, dtype))


def test_only_the_indexes_that_python_uses_are_checked():
    arrays = system()
    arrays["near"][np.arange(LONGEST) >= arrays["counts"][:, None]] = 10**9
    compare_with_python(forces, arrays)
    arrays["reach"][:], arrays["depth"] = 0, arrays["depth"][:0]
    compare_with_python(forces, arrays)


def test_an_index_out_of_range_is_reported():
    arrays = system()
    arrays["near"][-1, 200] = 77
    with pytest.raises(IndexError, match=r"index 77 .* 'x'"):
        prepared(forces, arrays)[0]()


@pytest.mark.parametrize(("room", "name"), [(5, "found"), (8 * LONGEST, "counts")])
def test_a_deferred_append_faults_before_a_later_cell_does(room, name):
    arrays = system()
    arrays["found"] = np.zeros((ATOMS, room), np.int16)
    arrays["x"][:], arrays["cells"][:] = 0, [10, 11, 99, 0]
    with pytest.raises(IndexError, match=f"'{name}'"):
        prepared(search_cells, arrays)[0]()


@pk.workunit
def team_sums(team, f, x, near, counts):
    i = team.league_rank()

    def add(k, total):
        j = near[i, k]
        if x[j, 0] < x[i, 0]:
            total += 1 / (x[j, 1] + x[j, 2])

    f[i, 0] = pk.parallel_reduce(pk.TeamThreadRange(team, counts[i]), add)


def test_a_nested_reduction_over_neighbours_is_right():
    arrays = system()
    f, x, near, counts = (arrays[name] for name in ("f", "x", "near", "counts"))
    pk.parallel_for(pk.TeamPolicy(ATOMS, pk.AUTO), team_sums, f=f, x=x, near=near, counts=counts)
    is_added = (x[near, 0] < x[:, :1]) & (np.arange(LONGEST) < counts[:, None])
    np.testing.assert_allclose(f[:, 0], (is_added / (x[near, 1] + x[near, 2])).sum(axis=1))


@pk.workunit
def half_list(i, f, x, near, counts):
    for j in near[i, : counts[i]]:
        if x[j, 0] < x[i, 0]:
            f[i, 0] += math.floor(9 * x[j, 1])
            f[j, 0] -= math.floor(9 * x[j, 1])


def test_updates_of_neighbours_stay_atomic():
    arrays = system()
    f, x, near, counts = (arrays[name] for name in ("f", "x", "near", "counts"))
    pk.parallel_for(ATOMS, half_list, f=f, x=x, near=near, counts=counts)
    is_added = (x[near, 0] < x[:, :1]) & (np.arange(LONGEST) < counts[:, None])
    pushes = is_added * np.floor(9 * x[near, 1])
    assert_same(f[:, 0], pushes.sum(axis=1) - np.bincount(near.ravel(), pushes.ravel()))


@pk.workunit
def inner_faces(i, f, x, faces):
    j = faces[i]
    if j < len(x):
        f[i, 0] = math.sqrt(x[j, 0]) / x[j, 1] + x[j, 2]


def test_items_that_skip_a_gathered_row_do_not_read_it():
    f, x = (system()[name] for name in "fx")
    faces = np.where(np.arange(ATOMS) % 3, np.arange(ATOMS)[::-1], 2**50)
    pk.parallel_for(ATOMS, inner_faces, f=f, x=x, faces=faces)
    a, b, c = x[::-1].T
    assert_same(f[:, 0], np.where(faces < ATOMS, np.sqrt(a) / b + c, 0))


def sparse_row(i, f, x, near):
    total = 0.0
    for k in range(near.shape[1]):
        total += x[near[i, k], 0] * 3
    f[i, 0] = total


def test_a_loop_that_only_gathers_stays_scalar():
    assert "no lanes" in prepared(sparse_row, system())[0].loop_tree(pk.OpenMP)
