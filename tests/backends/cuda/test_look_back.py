"""A scan's tiles find the total before them in a tree whose nodes have 32 children."""

import numpy as np
import pytest
from backends.cuda.kit import on_gpu, running
from support import assert_same

import pkport as pk

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("block", "tiles"),
    [(32, 32), (32, 33), (32, 1024), (32, 2 * 1024 + 33), (64, 1025), (128, 1024 + 64)],
)
def test_every_level_fills_with_fewer_or_more_warps_than_levels(block, tiles):
    values = np.random.default_rng(tiles).integers(-(2**40), 2**40, block * tiles)
    y = on_gpu(np.zeros_like(values))
    launch = pk.prepare(pk.parallel_scan, len(values), running, y=y, x=on_gpu(values))
    assert launch.with_schedule(pk.Schedule(block=block, items=1))() == values.sum()
    assert_same(y, values.cumsum())


def test_tiles_are_joined_in_their_order():
    @pk.workunit
    def lowest(i, acc: pk.Acc[pk.float64], final, y, x):
        acc = min(acc, x[i])  # of two equal zeros, the earlier
        if final:
            y[i] = acc

    values = np.zeros(70 * 2048)
    values[0] = -0.0
    y = np.ones_like(values)
    pk.parallel_scan(len(y), lowest, y=y, x=values)
    assert np.signbit(y).all()


def test_a_prefixs_bits_do_not_follow_the_other_tiles():
    x = on_gpu(np.random.default_rng(0).normal(size=70 * 2048) ** 9)
    whole, part = pk.View(x.shape), pk.View(x.shape)
    pk.parallel_scan(len(x), running, y=whole, x=x)
    for size in 33 * 2048 + 1, 65 * 2048:
        pk.parallel_scan(size, running, y=part, x=x)
        assert part.data[:size].tobytes() == whole.data[:size].tobytes()
