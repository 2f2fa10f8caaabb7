import numpy as np
import pytest
from support import placed

import pkport as pk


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
