"""No part of a floating-point product overflows or underflows by itself."""

import math
from fractions import Fraction

import numpy as np
import pytest

import pkport as pk

TYPES = [np.float64, np.float32, np.complex128, np.complex64]


@pk.workunit
def product(i, acc, x):
    acc *= x[i]


def there_and_back(dtype, count=600):
    """Terms whose partial products leave the range on both sides, and those products' exponents."""
    most = np.finfo(dtype).maxexp - 1
    up = np.random.default_rng(0).integers(-most // 8, most, count // 4)
    exponents = np.concatenate([up, -up, -up, up])
    return np.ldexp(1.0, exponents).astype(dtype), np.cumsum(exponents)


def running_products(dtype, exponents):
    with np.errstate(over="ignore"):
        return np.ldexp(1.0, exponents).astype(np.finfo(dtype).dtype).astype(dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_product_with_a_zero_is_zero_and_one_in_range_is_exact(space, dtype):
    x, reducer = there_and_back(dtype)[0], pk.Prod(dtype=dtype)
    assert pk.parallel_reduce(len(x), product, reducer, x=x) == 1
    assert pk.parallel_reduce(150, product, reducer, x=x) == math.inf
    assert pk.parallel_reduce(pk.RangePolicy(150, 450), product, reducer, x=x) == 0
    for place in 0, 70, 149:
        (y := x.copy())[place] = 0
        assert pk.parallel_reduce(150, product, reducer, x=y) == 0


def test_special_terms_act_as_in_one_multiplication(space):
    def of(*terms):
        return pk.parallel_reduce(len(terms), product, x=np.array(terms))

    assert of(1e-300, 1e-300, -math.inf) == -math.inf
    assert math.isnan(of(0, 2, math.inf)) and math.isnan(of(0, math.nan))
    assert math.copysign(1, of(1e300, -1e300, 0)) == -1
    assert of(5e-324, 5e-324, *[2.0**1000] * 2) == 2.0**-148
    assert of(1e-160, 1e-160) == 1e-160 * 1e-160


def test_a_long_product_has_the_same_bits_on_any_threads(compiled_space):
    x = np.tile([10, 0.1], 200_000)
    results = set()
    for threads in 1, 2, 5:
        pk.set_num_threads(threads)
        results.add(pk.parallel_reduce(len(x), product, x=x))
    assert [*results] == [pytest.approx(float(Fraction(0.1) * 10) ** 200_000, rel=1e-9)]


def test_a_product_beside_other_results_in_a_view_and_from_an_initial_value(space):
    @pk.workunit
    def survey(i, first, count, second, x):
        first *= x[i]
        count += 1
        if x[i] > 0:
            second = x[i] * second * x[i]

    x, view = np.full(4, 2.0**400), pk.View([])
    start = 2.0**-1000
    results = pk.parallel_reduce(4, survey, initial_value=(start, 0, 0.0), x=x)
    assert results == (2.0**600, 4, 0) and type(results[1]) is int
    pk.parallel_reduce(4, product, pk.Prod(view), initial_value=start, x=x)
    assert float(view) == 2.0**600


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128])
def test_a_scan_gives_each_running_product(space, dtype):
    @pk.workunit
    def running(i, acc, final, x, out):
        acc *= x[i]
        if final:
            out[i] = acc

    x, exponents = there_and_back(dtype, 600 if space is pk.Debug else 100_000)
    out, reducer = np.empty_like(x), pk.Prod(dtype=dtype)
    assert pk.parallel_scan(len(x), running, reducer, x=x, out=out) == 1
    np.testing.assert_array_equal(out, running_products(dtype, exponents))
    if space is pk.OpenMP:
        assert "pk_sum" in pk.prepare(pk.parallel_scan, len(x), running, x=x, out=out).source()


def test_a_scan_whose_terms_read_the_product_runs_in_order(space):
    @pk.workunit
    def oscillate(i, acc, final):
        acc *= 2.0 if acc < 4 else 0.25

    assert pk.parallel_scan(30_001, oscillate) == 2


@pytest.mark.parametrize("threads", [1, 3])
def test_nested_products(space, threads):
    @pk.workunit
    def rows(team, x, out):
        row, n = team.league_rank(), x.shape[1]
        by_threads = pk.parallel_reduce(pk.TeamThreadRange(team, n), lambda j, p: p * x[row, j])
        by_lanes = pk.parallel_reduce(pk.ThreadVectorRange(team, n), lambda j, p: p * x[row, j], 3)
        if team.team_rank() == 0:
            out[row, 0], out[row, 1] = by_threads, by_lanes

    x, out = np.stack([there_and_back(float)[0], np.arange(600.0)]), np.empty((2, 2))
    pk.parallel_for(pk.TeamPolicy(2, threads), rows, x=x, out=out)
    assert out.tolist() == [[1, 3], [0, 0]]


def test_products_in_a_fused_function(parallel_space):
    @pk.fuse
    def both(x):
        return pk.parallel_reduce(len(x), product, x=x), pk.prod(x * 1)

    x = pk.asarray(there_and_back(float)[0], device=parallel_space)
    for _ in range(2):
        assert [*map(float, both(x))] == [1, 1]


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_array_functions(parallel_space, either_path, dtype):
    line, exponents = there_and_back(dtype)
    x = pk.asarray(np.tile(line, (70, 1)), device=parallel_space)
    expected = running_products(dtype, exponents)
    assert pk.prod(x).item() == 1
    for rows, axis in (x, 1), (pk.asarray(x.T, copy=True), 0):
        assert pk.prod(rows, axis).tolist() == [1] * 70
        products = pk.cumulative_prod(rows, axis=axis, include_initial=bool(axis)).to_numpy()
        np.testing.assert_array_equal(products[0, 1:] if axis else products[:, 0], expected)
