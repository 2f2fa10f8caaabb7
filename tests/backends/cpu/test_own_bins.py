"""On a CPU, each thread updates a copy of its own, and merges it at the end."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.parallel.replay import Replay

ALWAYS = pk.Schedule(bins="always")


@pytest.fixture(autouse=True)
def on_openmp():
    pk.set_default_space(pk.OpenMP)
    pk.set_num_threads(3)


@pk.workunit
def tally(i, bins, at, weights):
    pk.atomic_add(bins, [at[i]], weights[i])


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float32", "float64", "complex128"])
def test_sums_reach_bins_that_already_hold_something(dtype):
    at = np.random.default_rng(0).integers(-50, 50, 20_001)
    weights, bins = (at % 7).astype(dtype), np.arange(100).astype(dtype)[::-2]
    expected = bins.copy()
    np.add.at(expected, at, weights)
    launch = pk.prepare(pk.parallel_for, len(at), tally, bins=bins, at=at, weights=weights)
    assert "private bins for bins" in launch.loop_tree()
    launch()
    assert_same(bins, expected)


@pytest.mark.parametrize("order", "CF")
def test_several_grids_with_several_operations(order):
    @pk.workunit
    def extremes(i, acc, low, high, seen, x):
        if x[i] != 3:
            pk.atomic_fetch_min(low, [i % 3, i % 5], x[i])
            pk.atomic_fetch_max(high, [i % 3, i % 5], x[i])
        pk.atomic_fetch_sub(seen, [0], 2)
        acc += 1

    x = np.random.default_rng(0).integers(-(10**6), 10**6, 3000)
    low, high, seen = np.zeros((3, 5), int, order), np.zeros((3, 5), int, order), np.zeros(1, int)
    launch = pk.prepare(pk.parallel_reduce, len(x), extremes, low=low, high=high, seen=seen, x=x)
    assert launch.with_schedule(ALWAYS)() == 3000
    at = np.arange(15) % 3, np.arange(15) % 5
    assert_same(low[at], x.reshape(-1, 15).min(0))
    assert_same(high[at], x.reshape(-1, 15).max(0))
    assert seen[0] == -6000


@pytest.mark.parametrize("bins", ["auto", "always"])
@pytest.mark.parametrize("shape", [(1, 3), (1, 4), (3, 8), (5, 21), (300, 301)])
def test_the_last_vector_of_every_tile_is_counted(shape, bins):
    @pk.workunit
    def joint(i, j, counts, sums, x):
        pk.atomic_add(counts, [i % 2, x[i, j]], i)
        pk.atomic_add(sums, [x[i, j]], j)

    x = np.random.default_rng(0).integers(0, 9, shape)
    counts, sums, (i, j) = np.zeros((2, 9), int), np.zeros(9, int), np.indices(shape)
    box = pk.MDRangePolicy([0, 0], shape)
    launch = pk.prepare(pk.parallel_for, box, joint, counts=counts, sums=sums, x=x)
    launch.with_schedule(pk.Schedule(width=2, bins=bins))()
    assert_same(counts.ravel(), np.bincount((i % 2 * 9 + x).ravel(), i.ravel(), 18).astype(int))
    assert_same(sums, np.bincount(x.ravel(), j.ravel(), 9).astype(int))


def test_an_untouched_bin_keeps_its_bits():
    bins, at = np.array([-0.0, np.nan, 1.0]), np.full(5000, 2)
    pk.parallel_for(5000, tally, bins=bins, at=at, weights=np.ones(5000))
    assert_same(bins, np.array([-0.0, np.nan, 5001.0]))


def test_an_index_is_still_checked():
    at = np.zeros(5000, int)
    at[4321] = 3
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 of 'bins'"):
        pk.parallel_for(5000, tally, bins=np.zeros(3), at=at, weights=np.ones(5000))


def test_bins_too_large_to_copy_take_atomics():
    bins, at = np.zeros(5_000_000), np.arange(10_000) % 4
    launch = pk.prepare(pk.parallel_for, len(at), tally, bins=bins, at=at, weights=np.ones(10_000))
    launch.with_schedule(ALWAYS)()
    assert bins[:5].tolist() == [2500] * 4 + [0]


def test_launches_from_several_threads_lose_no_update():
    bins, at = np.zeros(8), np.arange(40_000) % 8
    launch = pk.prepare(pk.parallel_for, len(at), tally, bins=bins, at=at, weights=np.ones(len(at)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: launch(), range(200)))
    assert (bins == 200 * 5000).all()


def test_serial_keeps_its_order():
    policy, x = pk.RangePolicy(pk.Serial, 0, 3), np.zeros(3, int)
    launch = pk.prepare(pk.parallel_for, policy, tally, bins=np.zeros(1), at=x, weights=x)
    with pytest.raises(pk.ScheduleError, match="in order"):
        launch.with_schedule(ALWAYS)


@pk.workunit
def add_repeatedly(i, out, place, x, repeats):
    for _ in range(repeats):
        out[place[i]] += x[i]


@pytest.mark.parametrize("bins", ["auto", "always"])
def test_a_scatter_with_distinct_indexes_rounds_as_python_does(bins):
    random = np.random.default_rng(0)
    x, out = random.random((2, 5000), np.float32)
    place, expected = random.permutation(5000), out.copy()
    policy = pk.RangePolicy(pk.OpenMP, 0, 5000)
    launch = pk.prepare(
        pk.parallel_for, policy, add_repeatedly, out=out, place=place, x=x, repeats=9
    )
    pk.set_num_threads(2)
    with Replay([launch.with_schedule(pk.Schedule(bins=bins))]) as replay:
        replay.run()
        for _ in range(9):
            expected[place] += x
        np.testing.assert_array_equal(out, expected)
        place[:] //= 2  # now items share elements, so the same replay needs its bins
        replay.run()
    np.add.at(expected, place, 9 * x)
    np.testing.assert_allclose(out, expected, rtol=1e-5)
