"""The kernels behind masks, gathers, scatters, `repeat` and the set functions, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import placed

import pkport as pk

pytestmark = pytest.mark.usefixtures("always_compile", "parallel_space")
N = 9_000


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 0.999, 1])
def test_masks_of_any_density(random, density):
    x, mask = random.random(N), random.random(N) < density
    for shape in [N], [30, 100, 3]:
        found = pk.nonzero(placed(mask.reshape(shape)))
        assert_array_equal([axis.data for axis in found], mask.reshape(shape).nonzero())
    view = placed(x)
    assert_array_equal(view[placed(mask)].data, x[mask])
    view[placed(mask)] = placed(values := -np.arange(float(mask.sum())))
    x[mask] = values
    assert_array_equal(view.data, x)
    view[placed(~mask)] = x[~mask] = 2
    assert_array_equal(view.data, x)


def test_masks_and_data_of_other_layouts(random):
    x, mask = random.random((90, 100)), random.random((100, 90)).T < 0.5
    assert_array_equal(placed(x)[placed(mask)].data, x[mask])
    assert_array_equal(placed(x).T[placed(mask).T].data, x.T[mask.T])
    assert_array_equal(placed(x)[:, placed(mask[0])].data, x[:, mask[0]])
    with pytest.raises(ValueError):
        placed(x)[placed(mask)] = placed(x[0])


@pytest.mark.parametrize("width", [3, 20])
def test_the_last_store_to_a_row_wins_and_a_bad_index_stores_nothing(random, width):
    x, index = random.random((50, width)), random.integers(-50, 50, 400)
    view, values = placed(x), random.random((400, width))
    assert_array_equal(view[placed(index)].data, x[index])
    view[placed(index)] = placed(values)
    x[index] = values
    index[-1] = 50
    with pytest.raises(IndexError, match="index 50 is out of bounds for axis 0 with size 50"):
        view[placed(index)] = placed(-values)
    assert_array_equal(view.data, x)


@pytest.mark.parametrize("most", [1, 3, 12, 10_000])
def test_repeat_by_counts(random, most):
    counts = random.integers(0, most, N // most + 5)
    x = random.random((counts.size, 2))
    assert_array_equal(pk.repeat(placed(x), placed(counts), axis=0).data, x.repeat(counts, 0))
    column = x[:, 0].copy()
    assert_array_equal(pk.repeat(placed(column), placed(counts)).data, column.repeat(counts))


@pytest.mark.parametrize("count", [0, 2, 21])
def test_repeat_evenly(random, count):
    x = random.random((30, 20))
    for axis in None, 0, 1:
        assert_array_equal(pk.repeat(placed(x).T, count, axis=axis).data, x.T.repeat(count, axis))


@pytest.mark.parametrize("distinct", [5, 3_000])
@pytest.mark.parametrize("nans", [0, 3])
def test_unique_of_few_and_of_many_values(random, distinct, nans):
    x = random.integers(0, distinct, (30, 100)) / 7
    x[5, :nans] = np.nan
    expected = np.unique_all(x)
    for ours, theirs in zip(pk.unique_all(placed(x)), expected, strict=True):
        assert_array_equal(ours.data, theirs)
    assert_array_equal(pk.unique_inverse(placed(x))[1].data, expected.inverse_indices)
    assert_array_equal(pk.unique_counts(placed(x))[1].data, expected.counts)


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize("scale", [1, 2**50])
def test_isin_by_comparing_by_a_table_and_by_searching(random, count, scale):
    x, members = random.integers(-300, 300, (30, 100)), random.integers(-100, 100, count)
    x, members = x * scale, members * scale
    x[0, :2] = -(2**63), 2**63 - 1
    for invert in False, True:
        found = pk.isin(placed(x), placed(members), invert=invert)
        assert_array_equal(found.data, np.isin(x, members, invert=invert))
