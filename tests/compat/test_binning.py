import numpy as np
import pytest
from support import placed

import pkport as pk


def binned(keys, op, *options):
    sorter = pk.BinSort(keys, op, *options)
    sorter.create_permute_vector()
    return sorter


@pytest.mark.parametrize("within", [False, True])
def test_bins_in_three_dimensions_have_the_last_axis_fastest(space, within):
    points = np.random.default_rng(0).integers(0, 20, (60, 3)).astype(float)
    view = placed(points)
    keys, x = view[:50, :], points[:50]
    sorter = binned(keys, pk.BinOp3D(keys, [2, 4, 5], [0, 0, 0], [20, 20, 20]), within)
    bins = np.ravel_multi_index((x // [10, 5, 4]).astype(int).T, (2, 4, 5))
    order = np.lexsort([*(x.T[::-1] if within else ()), bins])
    counts = np.bincount(bins, minlength=40)
    results = sorter.get_bin_count(), sorter.get_bin_offsets(), sorter.get_permute_vector()
    for actual, expected in zip(results, (counts, counts.cumsum() - counts, order), strict=True):
        assert (actual.dtype, actual.device) == (pk.int32, view.device)
        np.testing.assert_array_equal(actual.data, expected)
    sorter.sort(view)
    np.testing.assert_array_equal(view.data, [*x[order], *points[50:]])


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
