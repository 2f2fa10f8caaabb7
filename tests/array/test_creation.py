import array

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.dtypes import ALL


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_filled_views_have_every_dtype(parallel_space, dtype):
    assert_same(pk.zeros((3, 37), dtype=dtype), np.zeros((3, 37), dtype))
    assert_same(pk.ones((3, 37), dtype=dtype), np.ones((3, 37), dtype))
    assert_same(pk.full((3, 37), 7, dtype=dtype), np.full((3, 37), 7, dtype))


@pytest.mark.parametrize("shape", [(), 5, [2, 3], (0,), (2, 0, 3), (2,) * 8, (20_001,)], ids=str)
def test_filled_views_have_every_shape(space, shape):
    view = pk.ones(shape)
    assert isinstance(view, pk.View)
    assert_same(view, np.ones(shape))


@pytest.mark.parametrize(
    "value", [True, -3, 2**63 - 1, -0.0, np.nan, 1 - 2j, np.float32(0.1), np.uint64(2**64 - 1)]
)
def test_full_takes_its_dtype_from_the_value(value):
    assert_same(pk.full((3,), value), np.full(3, value))


def test_ones_like_keeps_the_shape_dtype_and_layout():
    like = pk.ones_like(pk.View([2, 3], pk.int8, layout=pk.LayoutLeft))
    assert_same(like, np.ones((2, 3), np.int8))
    assert like.layout is pk.LayoutLeft
    assert_same(pk.ones_like(np.zeros(2), dtype=pk.bool), [True, True])


def test_fill_writes_only_its_slice(space):
    view, expected = pk.zeros((4, 5, 6)), np.zeros((4, 5, 6))
    view[1:3, ::-2, 1:].fill(2)
    expected[1:3, ::-2, 1:] = 2
    assert_same(view, expected)


@pytest.mark.parametrize(
    "data", [True, 1, 1.5, 2j, [], [1, 2.5], [[1, 2], [3, 4]], [np.ones(2), np.ones(2)], range(3)]
)
def test_asarray_reads_python_values_as_numpy_does(data):
    assert_same(pk.asarray(data), np.asarray(data))


@pytest.mark.parametrize("wrap", [pk.asarray, pk.array])
def test_arrays_and_views_are_shared(wrap):
    data = np.zeros((4, 4))
    wrap(data.T[::2])[1, 3] = 1
    wrap(wrap(data))[0, 0] = 2
    assert (data[3, 2], data[0, 0]) == (1, 2)


def test_asarray_shares_any_buffer():
    data = array.array("d", [1, 2])
    pk.asarray(data, copy=False)[0] = 5
    assert data[0] == 5


def test_asarray_copies_when_asked_or_converting(space):
    data = np.array([[1.9, -2.9], [3.0, 4.0]]).T
    copied, converted = pk.asarray(data, copy=True), pk.asarray(data, dtype=pk.int16)
    data[...] = 0
    assert_same(copied, [[1.9, 3.0], [-2.9, 4.0]])
    assert_same(converted, np.int16([[1, 3], [-2, 4]]))


def test_asarray_copies_a_byte_swapped_array():
    assert_same(pk.asarray(np.arange(3, dtype=">i4")), np.int32([0, 1, 2]))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: pk.asarray([1], copy=False), ValueError, "copy is False"),
        (lambda: pk.asarray(np.ones(2), dtype=pk.int8, copy=False), ValueError, "copy is False"),
        (lambda: pk.asarray(np.ones(2, complex), dtype=pk.float64), TypeError, "imaginary"),
        (lambda: pk.asarray(np.ma.masked_less([1, 2], 2)), TypeError, "mask"),
        (lambda: pk.asarray(["text"]), TypeError, "dtype"),
        (lambda: pk.asarray(np.ones((1,) * 33)), ValueError, "32 axes"),
        (lambda: pk.zeros((-1,)), ValueError, "negative"),
        (lambda: pk.zeros((2,), device="abacus"), ValueError, "abacus"),
        (lambda: pk.full((2,), [1, 2]), TypeError, "one number"),
        (lambda: pk.full((2,), 1j, dtype=pk.float64), TypeError, "cannot hold"),
        (lambda: pk.full((2,), 256, dtype=pk.uint8), OverflowError, "256"),
    ],
)
def test_bad_input_is_refused(call, error, text):
    with pytest.raises(error, match=text):
        call()
