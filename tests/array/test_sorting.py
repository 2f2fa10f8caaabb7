import numpy as np
import pytest

import pkport as pk


def placed(array):
    """A copy in the default space's memory."""
    view = pk.View(array.shape, array.dtype)
    view[...] = array
    return view


def draw(*shape, high=20):
    return np.random.default_rng(0).integers(0, high, shape).astype(float)


@pytest.mark.parametrize("n", [0, 1, 2, 17, 100])
def test_sort_by_key_is_stable_and_puts_nan_last(space, n):
    keys = draw(n)
    keys[keys == 3] = np.nan
    views = placed(keys), placed(np.arange(2.0 * n).reshape(n, 2))
    pk.sort_by_key(*views)
    np.testing.assert_array_equal(views[0].data, np.sort(keys))
    np.testing.assert_array_equal(views[1].data[:, 0], 2 * np.argsort(keys, stable=True))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_sort_returns_a_copy_that_is_sorted_along_the_axis(space, axis):
    view = placed(x := draw(3, 4, 5))
    result = pk.sort(view, axis=axis)
    np.testing.assert_array_equal(result.data, np.sort(x, axis))
    np.testing.assert_array_equal(view.data, x)
    assert result.device == view.device


def test_a_descending_sort_by_keys_keeps_equal_ones_in_order(space):
    keys = draw(40, high=4)
    result = pk.sort(placed(np.arange(40.0)), by=placed(keys), descending=True)
    np.testing.assert_array_equal(result.data, np.argsort(-keys, stable=True))


def test_keys_may_be_a_column_of_the_values(space):
    view = placed(rows := draw(9, 2))
    pk.sort_by_key(view[:, 0], view)
    np.testing.assert_array_equal(view.data, rows[np.argsort(rows[:, 0], stable=True)])


def test_sorts_refuse_what_does_not_fit():
    with pytest.raises(ValueError, match="a row for each"):
        pk.sort_by_key(np.zeros(2), np.zeros(3))
    with pytest.raises(TypeError, match="View or an array"):
        pk.sort_by_key([2, 1])
    with pytest.raises(TypeError, match="no order"):
        pk.sort(np.zeros(2, complex))
    with pytest.raises(ValueError, match="fit neither"):
        pk.sort(np.zeros(2), by=np.zeros(3))
    with pytest.raises(IndexError, match="axis 1"):
        pk.sort(np.zeros(2), axis=1)


def binned(keys, op, *options):
    sorter = pk.BinSort(keys, op, *options)
    sorter.create_permute_vector()
    return sorter


@pytest.mark.parametrize("within", [False, True])
def test_bins_in_three_dimensions_have_the_last_axis_fastest(space, within):
    view = placed(x := draw(60, 3))
    keys, x = view[:50, :], x[:50]
    sorter = binned(keys, pk.BinOp3D(keys, [2, 4, 5], [0, 0, 0], [20, 20, 20]), within)
    bins = np.ravel_multi_index((x // [10, 5, 4]).astype(int).T, (2, 4, 5))
    order = np.lexsort([*(x.T[::-1] if within else ()), bins])
    counts = np.bincount(bins, minlength=40)
    results = sorter.get_bin_count(), sorter.get_bin_offsets(), sorter.get_permute_vector()
    for found, expected in zip(results, (counts, counts.cumsum() - counts, order), strict=True):
        assert (found.dtype, found.device) == (pk.int32, view.device)
        np.testing.assert_array_equal(found.data, expected)
    sorter.sort(view)
    np.testing.assert_array_equal(view.data, [*x[order], *draw(60, 3)[50:]])


@pytest.mark.parametrize("low", [-2, 2**62])
def test_close_integer_keys_have_a_bin_each(space, low):
    keys = placed(np.array([3, 0, 3, 1]) + low)
    sorter = binned(keys, pk.BinOp1D(keys, 5, low, low + 3))
    assert sorter.get_bin_count().data.tolist() == [1, 1, 0, 2, 0, 0]


def test_no_keys_leave_every_bin_empty(space):
    sorter = binned(keys := pk.View([0]), pk.BinOp1D(keys, 2, 0, 1))
    sorter.sort(keys)
    assert sorter.get_bin_offsets().data.tolist() == [0, 0, 0]


@pytest.mark.parametrize("key", [-0.01, 1.5, np.nan, np.inf])
def test_a_key_outside_the_bins_raises(space, key):
    keys = placed(np.array([1.0, key]))
    with pytest.raises(ValueError, match=r"row 1 is outside the bins, which cover \[0.0, 1.5\)"):
        binned(keys, pk.BinOp1D(keys, 2, 0, 1))


def test_binsort_refuses_misuse():
    op = pk.BinOp1D(keys := np.zeros(3), 2, 0, 1)
    with pytest.raises(RuntimeError, match="create_permute_vector"):
        pk.BinSort(keys, op).get_bin_count()
    with pytest.raises(ValueError, match="only 2 rows"):
        binned(keys, op).sort(np.zeros(2))
    with pytest.raises(ValueError, match="bounds in order"):
        pk.BinOp1D(keys, 2, 1, 0)
    with pytest.raises(ValueError, match=r"shape \(m, 3\)"):
        pk.BinOp3D(keys, [1] * 3, [0] * 3, [1] * 3)


def test_later_launches_in_main_see_the_bins(space):
    @pk.workload
    class Binning:
        def __init__(self):
            self.x: pk.View1D[float] = placed(np.array([0.7, 0.2, 0.6]))
            self.counts: pk.View1D[pk.int32] = pk.View([0], pk.int32)

        @pk.main
        def run(self):
            sorter = pk.BinSort(x, pk.BinOp1D(x, 2, 0, 1))
            sorter.create_permute_vector()
            self.counts = sorter.get_bin_count()
            self.total = pk.parallel_reduce(3, self.weigh)

        @pk.workunit
        def weigh(self, i, acc):
            acc += self.counts[i] * 10**i

    pk.execute(space, binning := Binning())
    assert binning.total == 21
