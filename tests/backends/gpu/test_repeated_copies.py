"""NumPy's memory stays on the host under a GPU's default space, and copying it often is told."""

import warnings

import numpy as np
import pytest
from backends.gpu.kit import add_one, double

import pkport as pk

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::pkport.RepeatedCopyWarning")]


@pytest.mark.parametrize("wrap", [pk.array, pk.asarray])
def test_a_view_of_a_numpy_array_shares_writes_both_ways_between_launches(wrap):
    view = wrap(data := np.zeros(4))
    pk.parallel_for(4, add_one, x=view)
    data *= 10
    pk.parallel_for(4, add_one, x=view)
    assert (list(data), view.device.is_host, (view * 2).device.is_host) == ([11] * 4, True, True)


@pytest.mark.parametrize(
    "wrap",
    [np.asarray, pk.array, memoryview, lambda data: data[:], lambda data: pk.array(data)[::-1]],
)
def test_the_tenth_launch_that_copies_an_array_warns_once_at_the_users_line(wrap):
    data = np.zeros(397)
    for _ in range(9):
        pk.parallel_for(397, add_one, x=wrap(data))
    with pytest.warns(pk.RepeatedCopyWarning, match="'x' of 'add_one' is 3,176 bytes") as caught:
        for _ in range(15):
            pk.parallel_for(397, add_one, x=wrap(data))
    assert [warning.filename for warning in caught] == [__file__]
    assert set(data) == {24}


def test_an_array_does_not_inherit_the_count_of_one_that_had_its_address():
    for wrap in np.asarray, memoryview:
        data = np.zeros(23)  # NumPy gives the same address again
        for _ in range(9):
            pk.parallel_for(23, add_one, x=wrap(data))
        assert set(data) == {9}
        del data


def test_an_operand_of_an_array_function_counts_too():
    x, data = pk.zeros(4), np.ones(4)
    with pytest.warns(pk.RepeatedCopyWarning, match="pk.to_device") as caught:
        for _ in range(10):
            x = x + data
    assert ([warning.filename for warning in caught], list(x)) == ([__file__], [10] * 4)


def test_arrays_that_are_copied_once_each_are_not_blamed():
    y, rows = pk.View([4]), np.ones((30, 4))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for row in rows:
            pk.parallel_for(4, double, y=y, x=row)
            pk.parallel_for(4, double, y=y, x=np.ones(4))  # NumPy gives the same address again
    assert not caught


def test_the_remedy_ends_the_copies():
    data = np.zeros(4)
    for moved in pk.to_device(data, pk.get_default_space()), pk.array(data, pk.zeros(1).space):
        with pk.profile() as profile:
            for _ in range(20):
                pk.parallel_for(4, add_one, x=moved)
        assert (profile.copies, list(moved), list(data)) == (0, [20] * 4, [0] * 4)
