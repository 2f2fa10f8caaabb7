"""Atomics whose results are unused gather in each block's shared memory, where that pays."""

import numpy as np
import pytest
from backends.gpu.kit import on_gpu
from support import assert_same, load_module

import pkport as pk

pytestmark = pytest.mark.gpu

COUNT = 20_001
ORACLES = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "xor": np.bitwise_xor,
}


@pk.workunit
def count(i, counts, keys):
    pk.atomic_increment(counts, [keys[i]])


def keys_below(bins):
    return np.random.default_rng(bins).integers(0, bins, COUNT)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "i8") for name in ORACLES),
        *(("add", dtype) for dtype in ("u8", "i4", "i1", "f4", "f8")),
        ("sub", "f8"),
        ("max", "f4"),
        ("min", "u2"),
    ],
)
def test_each_update_arrives_once(tmp_path, name, dtype):
    source = f"""
        @pk.workunit
        def update(i, x, keys, values):
            pk.atomic_fetch_{name}(x, [keys[i]], values[i])
    """
    limit = 100 if dtype[0] == "f" else 2**63  # so that halves carry, and floats add exactly
    values = (np.random.default_rng(0).integers(-limit, limit, COUNT) | 1).astype(dtype)
    expected, keys = np.arange(15).astype(dtype), keys_below(6)
    x = on_gpu(expected)
    update = load_module(tmp_path, source).update
    launch = pk.prepare(pk.parallel_for, COUNT, update, x=x[13::-2], keys=keys, values=values)
    assert "x_bins" in launch.source()
    launch()
    ORACLES[name].at(expected[13::-2], keys, values)
    assert_same(x, expected)


@pytest.mark.parametrize("bins", [1, 1000, 5_900, 6_100, 50_000])
def test_any_number_of_bins_is_right(bins):
    counts, keys = pk.View([bins], pk.int64), keys_below(bins)
    pk.parallel_for(COUNT, count, counts=counts, keys=keys)
    assert_same(counts, np.bincount(keys, minlength=bins))


@pytest.mark.parametrize("order", "CF")
def test_several_arrays_of_any_rank_gather_beside_a_reduction(order):
    @pk.workunit
    def tally(i, j, acc, cube, flags, total):
        pk.atomic_add(cube, [i % 2, -1 - j % 3, (i + j) % 5], 1j)
        pk.atomic_fetch_or(flags, [j % 3], 1 << i % 7)
        pk.atomic_add(total, [], -1)
        acc += 1

    cube, flags = on_gpu(np.zeros((2, 3, 5), complex, order)), pk.View([3], pk.uint8)
    total, box = pk.View([], pk.int64), pk.MDRangePolicy([0, 0], [90, 210])
    assert pk.parallel_reduce(box, tally, cube=cube, flags=flags, total=total) == 90 * 210
    assert_same(cube, np.full((2, 3, 5), complex(0, 630)))
    assert (list(flags), int(total)) == ([127] * 3, -90 * 210)


def test_a_bin_that_gets_nothing_keeps_its_bits():
    counts = on_gpu([0.0, -0.0, np.nan])
    pk.parallel_for(COUNT, count, counts=counts, keys=np.zeros(COUNT, int))
    assert_same(counts, [COUNT, -0.0, np.nan])


def test_a_key_out_of_range_faults_and_the_next_launch_does_nothing():
    keys, later = keys_below(8), pk.View([9], pk.int64)
    keys[12_345] = 8
    keys = on_gpu(keys)
    pk.parallel_for(COUNT, count, counts=pk.View([8], pk.int64), keys=keys)
    pk.parallel_for(COUNT, count, counts=later, keys=keys)
    with pytest.raises(IndexError, match="index 8 is out of bounds for axis 0 of 'counts'"):
        pk.fence()
    assert not later.data.any()
