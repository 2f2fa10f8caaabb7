import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_same

import pkport as pk

RANDOM = np.random.default_rng(1)
MATMUL = "C[N, M] +=! A[N, K] * B[K, M]", ["A=float32[N:512, K:512]", "B=float32[K, M:512]"]


def whole(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


def test_a_matrix_product_of_any_shape_needs_one_kernel(run):
    product = pk.export(*MATMUL)
    run(product, whole(2, 2), whole(2, 2))
    with pk.profile() as profile:
        for n, k, m in (13, 300, 35), (1, 1, 1), (3, 0, 4), (0, 2, 2), (7, 128, 1):
            a, b = whole(n, k), whole(k, m)
            np.testing.assert_array_equal(run(product, a, b), a @ b, strict=True)
    assert profile.compiles == 0


def test_a_long_single_precision_product_does_not_drift(run):
    a, b = np.full((1, 60_000), 0.1, "f"), np.full((60_000, 2), 0.7, "f")
    np.testing.assert_allclose(run(pk.export(*MATMUL), a, b), a.astype("d") @ b, rtol=2e-6)


def test_an_infinite_term_makes_a_product_infinite_and_not_nan(run):
    a, b = np.ones((3, 300), "f"), np.ones((300, 2), "f")
    a[0, 5], a[1, 200] = np.inf, np.nan
    assert_same(run(pk.export(*MATMUL), a, b), np.float32([[np.inf] * 2, [np.nan] * 2, [300] * 2]))


@pytest.mark.parametrize(
    ("typical", "left", "axis"),
    [
        ("N:4, K:4", "N", 1),
        ("N:2, K:1000000", "N", 1),
        ("N:4096, K:4096", "K", 0),
        ("N:4, K:4", "", None),
        ("N:4096, K:4096", "", None),
    ],
)
def test_a_sum_is_rounded_once_whatever_sizes_it_was_arranged_for(run, typical, left, axis):
    total = pk.export(f"y[{left}] +=! x[N, K]", [f"x=float32[{typical}]"])
    run(total, whole(2, 2))
    with pk.profile() as profile:
        for shape in (3, 20_011), (517, 33), (1, 1), (0, 4):
            x = RANDOM.random(shape, "f")
            expected = x.sum(axis, dtype="d").astype("f")
            np.testing.assert_array_max_ulp(run(total, x), expected, 1)
    assert profile.compiles == 0


def test_a_sum_of_many_ones_is_exact_and_the_same_on_any_threads():
    total = pk.export("y[] +=! x[N]", ["x=float32[N:16]"])
    assert total(np.broadcast_to(np.float32(1), 2**25)) == 2**25
    x, results = RANDOM.standard_normal(300_001), set()
    total = pk.export("z[] +=! x[N]", ["x=float64[N:1000000]"])
    for threads in 1, 3:
        pk.set_num_threads(threads)
        results.add(float(total(x)))
    assert len(results) == 1


@pytest.mark.parametrize(("left", "axis"), [("N", 1), ("K", 0)])
def test_column_major_input_gives_the_same_sums(run, left, axis):
    total = pk.export(f"y[{left}] +=! x[N, K]", ["x=float32[N:4096, K:4096]"])
    x = np.asfortranarray(whole(150, 70))
    np.testing.assert_array_equal(run(total, x), x.sum(axis), strict=True)


def test_an_extreme_keeps_nan_and_refuses_no_elements(run):
    largest = pk.export("y[N] >=! x[N, K]", ["x=float32[N:512, K:512]"])
    x = whole(4, 100) - 9
    x[1, 50], x[2] = np.nan, -np.inf
    assert_same(run(largest, x), x.max(1))
    assert run(largest, whole(0, 0)).shape == (0,)
    with pytest.raises(ValueError, match=r"'y' is the maximum of no elements, given 'x' \(2, 0\)"):
        run(largest, whole(2, 0))


def test_a_padded_convolution(run):
    convolve = pk.export(
        """y[N, F, H, W] +=! w[F, C, KH, KW] * x[N, C, H + KH - 1, W + KW - 1].when(
               [0 <= H + KH - 1 < H.val(), 0 <= W + KW - 1 < W.val()], 0)""",
        ["x=float32[N:8, C:16, H:32, W:32]", "w=float32[F:16, C, 3, 3]"],
    )
    x, w = whole(2, 3, 5, 19), whole(7, 3, 3, 3)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    expected = np.einsum("nchwij,fcij->nfhw", windows, w)
    np.testing.assert_array_equal(run(convolve, x, w), expected, strict=True)


def test_pooling(run):
    pool = pk.export(
        "y[C, I, J] >=! x[C, I * 2 + KH, J * 2 + KW]"
        " where I in H // 2, J in W // 2, KH in 2, KW in 2",
        ["x=float32[C:8, H:32, W:32]"],
    )
    x = whole(3, 7, 41) + 9
    assert_same(run(pool, x), x[:, :6, :40].reshape(3, 3, 2, 20, 2).max((2, 4)))
    assert run(pool, whole(3, 1, 4)).shape == (3, 0, 2)
