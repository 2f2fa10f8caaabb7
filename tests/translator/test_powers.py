"""Whole and half powers are products, and stay within 4 ULP of pow over the whole range."""

import numpy as np
import pytest
from support import assert_same
from translator.oracle import FLOATS, check, grid, samples, workunit

import pkport as pk

EXPONENTS = 5, 6, 7, 12.0, 101, 1024, -2, -3, -12, -1023, 1.5, 3.5, 8.5, -0.5, -1.5, -2.5


def bases(dtype, exponent, count=2000):
    """Numbers whose powers are anywhere, or are about to overflow or to underflow."""
    info, random = np.finfo(dtype), np.random.default_rng(1)
    low, high = info.minexp - info.nmant, info.maxexp
    logs = [
        random.uniform(*ends, count) for ends in ((low, high), (low - 2, low + 60), (-1, 1))
    ] + [high + random.uniform(-2, 2, count) * info.eps * 1000]
    with np.errstate(all="ignore"):
        sizes = np.exp2(np.concatenate(logs) / exponent).astype(dtype)
    return np.concatenate([samples(dtype), sizes, -sizes[::7], samples(dtype)])


def assert_is_power(found, x, exponents):
    with np.errstate(all="ignore"):
        wanted = np.power(x.astype(np.longdouble), exponents + 0 * np.ones(x.shape)).astype(x.dtype)
    assert_same(np.isnan(found), np.isnan(wanted))
    found, wanted = (y[~np.isnan(y)] for y in (found, wanted))
    assert_same(np.signbit(found), np.signbit(wanted))
    found_bits, wanted_bits = (abs(y).view(f"i{y.itemsize}") for y in (found, wanted))
    assert abs(found_bits - wanted_bits).max() <= 4


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_constant_powers_are_accurate(compiled_space, tmp_path, dtype):
    body = "\n".join(f"y[{k}, i] = x[{k}, i] ** {n}" for k, n in enumerate(EXPONENTS))
    x = np.array([bases(dtype, exponent) for exponent in EXPONENTS])
    y = np.zeros_like(x)
    pk.parallel_for(x.shape[1], workunit(tmp_path, "i, x, y", body), x=x, y=y)
    for found, base, exponent in zip(y, x, EXPONENTS, strict=True):
        assert_is_power(found, base, exponent)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.filterwarnings("ignore::pkport.errors.RepeatedCopyWarning")
def test_integer_exponents_give_the_same_bits_in_any_lane(compiled_space, tmp_path, dtype):
    kernel = workunit(tmp_path, "i, x, k, n, y, z", "y[i] = x[i] ** int(k[i])\nz[i] = x[i] ** n")
    exponents = np.array([*range(-4, 18), 100, -511, 1024, 1025, -5000])
    x = np.concatenate([bases(dtype, n or 1, 50) for n in exponents])
    k = np.repeat(exponents, len(x) // len(exponents))
    order = np.random.default_rng(2).permutation(len(x))
    x, k = x[order], k[order]
    y, z = np.zeros_like(x), np.zeros_like(x)
    for n in exponents.tolist():
        pk.parallel_for(len(x), kernel, x=x, k=k, n=n, y=y, z=z)
        assert_same(y[k == n], z[k == n])
    assert_is_power(y, x, k)
    for start in range(0, 300, 3):  # too few items for a vector
        pk.parallel_for(pk.RangePolicy(start, start + 3), kernel, x=x, k=k, n=1, y=z, z=x.copy())
    assert_same(z[:300], y[:300])


def test_every_spelling_of_a_whole_power_agrees(space, tmp_path):
    spellings = ["pow(a, 12)", "math.pow(a, 12.0)", "np.power(a, -7)", "a ** k", "10.0 ** -k"]
    others = ["np.float16(a) ** 7", "k ** 37", "np.int8(k) ** 7"]
    check(tmp_path, spellings + others, grid(a=[0.3, -1.7, 2.0], k=[0, 3, 9]), ulps=4)


@pytest.mark.parametrize("exponent", [12, -1.5])
def test_array_powers_are_accurate(compiled_space, always_compile, exponent):
    x = bases(np.dtype("float32"), exponent)
    assert_is_power(np.asarray((pk.asarray(x) ** exponent).to_device("cpu")), x, exponent)
