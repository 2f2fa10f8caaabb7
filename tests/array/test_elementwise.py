import operator

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.dtypes import ALL


def numbers(shape, dtype=np.int64, seed=0):
    return np.random.default_rng(seed).integers(0, 3, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_equal_compares_every_dtype(parallel_space, dtype):
    a, b = numbers(101, dtype), numbers(101, dtype, seed=1)
    assert_same(pk.equal(pk.asarray(a), pk.asarray(b)), a == b)


@pytest.mark.parametrize(
    "shapes",
    [((), ()), ((5,), ()), ((4, 1), (5,)), ((0, 3), (1, 3)), ((2, 1) * 4, (1, 2) * 4)],
    ids=str,
)
def test_equal_broadcasts(space, shapes):
    a, b = numbers(shapes[0]), numbers(shapes[1], seed=1)
    for result in pk.equal(a, b), pk.asarray(a) == pk.asarray(b):
        assert isinstance(result, pk.View)
        assert result.dtype is pk.bool
        assert_same(result, a == b)


def test_equal_takes_mixed_layouts_and_strides(space):
    a, b = numbers((6, 7)).T, numbers((7, 12), seed=1)[::-1, ::2]
    assert_same(pk.equal(a, b), a == b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.array([np.nan, 0.0, np.inf]), np.array([np.nan, -0.0, np.inf])),
        (np.int64([-1, 2**62 + 1, 5]), np.uint64([2**64 - 1, 2**62, 5])),
        (np.int32([1, 2]), np.float32([1, 2.5])),
        (np.float32([0.1, 1]), 0.1),
        (np.float32([0.1, 1]), np.float64(0.1)),
        (np.uint8([255, 0]), -1),
        (np.uint8([255, 0]), 256),
        (np.int64([0, 1]), 2**70),
        (np.array([True, False]), 1),
    ],
    ids=repr,
)
def test_equal_promotes_as_numpy_does(a, b):
    assert_same(pk.equal(a, b), a == b)
    assert_same(b == pk.asarray(a), a == b)


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=r"equal: shapes \(2,\) and \(3,\)"):
        pk.equal(pk.View([2]), pk.View([3]))


def test_a_view_is_unequal_to_what_is_no_array():
    assert (pk.View([2]) == "text") is False
    with pytest.raises(TypeError, match="unsupported operand"):
        pk.View([2]) + None


@pytest.mark.parametrize(
    "name", "ne lt le gt ge add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift".split()
)
def test_operators_give_numpys_results(name):
    apply, a, b = getattr(operator, name), np.int32([-7, 0, 7, 2]), np.int8([2, 1, 3, 2])
    assert_same(apply(pk.asarray(a), pk.asarray(b)), apply(a, b))


def test_unsigned_arithmetic_wraps(space):
    view = pk.asarray([0, 200], dtype=pk.uint8)
    assert_same(view - 1, np.uint8([255, 199]))
    assert_same(1 - view, np.uint8([1, 57]))


def test_an_in_place_operator_reads_overlapping_memory_first(space):
    view = pk.asarray(np.arange(100))
    view[1:] += view[:-1]
    assert_same(view, np.maximum(2 * np.arange(100) - 1, 0))


def test_an_in_place_operator_keeps_the_shape_and_dtype():
    view = pk.View([2], pk.int32)
    with pytest.raises(TypeError, match="int32"):
        view += 0.5
    with pytest.raises(ValueError, match="shape"):
        view += np.ones((2, 2), np.int32)
