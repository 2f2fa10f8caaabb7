"""Products that pkport shares out among its own threads."""

import itertools

import numpy as np
import pytest

import pkport as pk
from pkport.array.libraries import blas


def layouts(matrix):
    padded = np.pad(matrix, 3)[3:-3, 3:-3]
    return matrix, np.asfortranarray(matrix), padded, padded.T.copy().T[::-1][::-1], matrix[::-1]


@pytest.mark.parametrize("threads", [1, 3, 8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_products_of_any_layout_are_numpys(threads, dtype):
    pk.set_num_threads(threads)
    random = np.random.default_rng(0)
    for m, k, n in (
        (101, 300, 37),
        (19, 400, 131),
        (1, 900, 40),
        (33, 1601, 20),
        (2, 800, 2),
        (130, 500, 70),
        (2000, 0, 2),
    ):
        a, b = (random.integers(-9, 9, shape).astype(dtype) for shape in ((m, k), (k, n)))
        for x, y in itertools.product(layouts(a), [*layouts(b), np.broadcast_to(b[:1], b.shape)]):
            np.testing.assert_array_equal(pk.matmul(x, y).data, x @ y, strict=True)


def test_a_product_with_its_own_transpose_is_exactly_symmetric():
    x = pk.asarray(np.random.default_rng(0).random((131, 77)))
    for product in x @ x.T, x.T @ x:
        np.testing.assert_array_equal(product.data, product.data.T)


def test_numpy_keeps_its_own_number_of_threads():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    if not blas._library():
        pytest.skip("this NumPy has another BLAS")
    square = np.ones((100, 100))
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        assert pk.matmul(square, square)[0, 0] == pk.matmul(square, square[0])[0] == 100
        assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.uint8])
def test_long_products_with_a_vector_are_numpys(dtype):
    random = np.random.default_rng(0)
    for shapes in (
        [(600, 500), (500,)],
        [(600,), (600, 500)],
        [(300_000,), (300_000,)],
        [(9000, 3), (3,)],
        [(90, 80), (80,)],
    ):
        a, b = (random.integers(4, size=shape).astype(dtype) for shape in shapes)
        if a.dtype.kind == "c":
            a, b = a * (1 + 2j), b * (3 - 1j)
        for _ in range(4):  # the last call has a plan
            np.testing.assert_array_equal(pk.matmul(a, b).data, a @ b, strict=True)
