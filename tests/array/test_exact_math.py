"""Functions with an exact answer give it in SIMD lanes too, for ordinary and unusual operands."""

import numpy as np
import pytest

import pkport as pk

pytestmark = pytest.mark.usefixtures("always_compile")


def pairs(special, ordinary):
    """Runs of ordinary values, which fill whole vectors, and then every pair of special ones."""
    grid = np.meshgrid(special, special)
    return [np.concatenate([x, y.ravel()]) for x, y in zip(ordinary, grid, strict=True)]


def assert_same(found, expected):
    found = found.to_numpy()
    np.testing.assert_array_equal(found, expected)
    assert np.array_equal(*(np.signbit(x[~np.isnan(expected)]) for x in (found, expected)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide", "nextafter"])
def test_floats_give_numpys_bits(name, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.1, 1, 3, 1 / limits.eps, limits.max]
    special = np.array([*sizes, *(-x for x in sizes), -0.0, np.nan], dtype)
    if name != "floor_divide":  # the array API departs from NumPy there
        special = np.append(special, np.array([np.inf, -np.inf], dtype))
    b = (random.normal(size=4096) * 10.0 ** random.integers(-5, 5, 4096)).astype(dtype)
    a = b * random.integers(-(10**6), 10**6, 4096).astype(dtype)  # where the quotient may round up
    a, b = pairs(special, (a, b))
    with np.errstate(all="ignore"):
        assert_same(getattr(pk, name)(pk.asarray(a), pk.asarray(b)), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_integers_divide_as_in_numpy(dtype):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    special = np.array([limits.min, limits.max, -1, 1, 7, 2**52, 2**53 + 1]).astype(dtype)
    b = random.integers(-(2**26), 2**26, 4096)
    a = b * random.integers(-(2**26), 2**26, 4096) + random.integers(-1, 2, 4096)
    a, b = pairs(special, (a.astype(dtype), b.astype(dtype)))
    b[b == 0] = 1
    with np.errstate(all="ignore"):
        assert np.array_equal(pk.asarray(a) // pk.asarray(b), a // b)
        assert np.array_equal(pk.asarray(a) % pk.asarray(b), a % b)


@pytest.mark.host
@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 256), (np.float64, 20_000)])
def test_the_roots_of_perfect_cubes_are_whole(dtype, most):
    roots = np.array([*range(-most, most), -0.0, np.inf, -np.inf, np.nan], dtype)
    assert_same(pk.cbrt(pk.asarray(roots * roots * roots)), roots)


@pk.workunit
def multiply_parts(i, a, b, out):
    out[2 * i] = a[2 * i] * b[2 * i] - a[2 * i + 1] * b[2 * i + 1]
    out[2 * i + 1] = a[2 * i] * b[2 * i + 1] + a[2 * i + 1] * b[2 * i]


def test_a_difference_beside_a_sum_of_products_is_not_fused():
    a, b = np.random.default_rng(0).random((2, 200)).view(complex)
    expected = np.empty_like(a)
    expected.real = a.real * b.real - a.imag * b.imag
    expected.imag = a.real * b.imag + a.imag * b.real
    out = np.zeros(200)
    pk.parallel_for(100, multiply_parts, a=a.view(float), b=b.view(float), out=out)
    pk.fence()
    assert np.array_equal(out.view(complex), expected)
    assert np.array_equal(pk.asarray(a) * pk.asarray(b), expected)
