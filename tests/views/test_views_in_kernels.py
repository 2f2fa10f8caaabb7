import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk


@pk.workunit
def increment(i, x):
    x[i] += 1


@pytest.mark.parametrize("layout", [pk.LayoutRight, pk.LayoutLeft], ids=lambda layout: layout.name)
@pytest.mark.parametrize("rank", range(1, 9))
def test_every_rank_and_layout_is_indexed_as_in_numpy(space, tmp_path, rank, layout):
    shape = (3, 2, 4, 2, 1, 2, 3, 2)[:rank]
    index = ", ".join("ijklmnop"[:rank])
    source = f"""
        @pk.workunit
        def copy({index}, out, x):
            out[{index}] += x[{index}]
        """
    out, x = pk.View(shape, pk.int64, layout=layout), np.arange(np.prod(shape)).reshape(shape)
    policy = pk.MDRangePolicy([0] * rank, shape)
    pk.parallel_for(policy, load_module(tmp_path, source).copy, out=out, x=x)
    assert_same(out, x)


def test_a_rank_0_view_is_read_and_written(space):
    @pk.workunit
    def double(i, out, x):
        out[()] = 2 * x[()]

    out = pk.View([])
    pk.parallel_for(1, double, out=out, x=np.array(1.5))
    assert_same(out, 3.0)


def test_writing_a_slice_changes_only_that_part(space):
    view = pk.View([3, 3], pk.int64)
    pk.parallel_for(3, increment, x=view[1, :])
    pk.parallel_for(2, increment, x=view[1:, 2])
    assert_same(view, [[0, 0, 0], [1, 1, 2], [0, 0, 1]])


def test_a_bool_view_holds_only_true_and_false(space):
    @pk.workunit
    def mark(i, flags, x):
        flags[i] = x[i]

    flags = pk.View([40], pk.bool)
    pk.parallel_for(40, mark, flags=flags, x=np.tile([0, 256, 0.5, np.nan], 10))
    assert_same(np.asarray(flags).view(np.uint8), np.tile(np.uint8([0, 1, 1, 1]), 10))


@pytest.mark.parametrize("dtype", [pk.uint8, pk.uint16, pk.uint32, pk.uint64], ids=str)
def test_unsigned_elements_wrap(space, dtype):
    @pk.workunit
    def step(i, down, stored):
        down[i] -= 1
        stored[i] = i - 2

    down, stored = pk.View([3], dtype), pk.View([3], dtype)
    pk.parallel_for(3, step, down=down, stored=stored)
    assert_same(down, np.full(3, -1).astype(dtype))
    assert_same(stored, np.arange(-2, 1).astype(dtype))


def test_a_subclass_is_an_argument_like_any_view(space):
    class Counts(pk.View):
        def __init__(self, n):
            super().__init__([n], pk.int64, layout=pk.LayoutLeft)

    counts = Counts(2)
    pk.parallel_for(2, increment, x=counts)
    assert_same(counts, [1, 1])


def test_kernels_see_a_view_that_was_changed_in_place(space):
    view = pk.View([1], pk.int64)
    pk.parallel_for(1, increment, x=view)
    view.resize(0, 2)
    pk.parallel_for(2, increment, x=view)
    view.set_precision(pk.float64)
    view.data = np.asarray(view) / 2
    pk.parallel_for(2, increment, x=view)
    assert_same(view, [2, 1.5])
