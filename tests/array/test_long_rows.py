"""Reductions of rows that are long enough for streams, blocks and partial results."""

import numpy as np
import pytest

import pkport as pk

# Around the ends of a block and of a piece, and with terms left over from the streams.
LENGTHS = 515, 2049, 40_003


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_])
def test_the_first_extreme_is_found_wherever_it_lies(always_compile, dtype):
    for length in LENGTHS:
        places = [0, 1, length // 4, length // 2, length - 3, length - 1]
        rows = np.zeros((len(places) + 1, length), dtype)  # the last row is all ties
        for row, place in zip(rows, places, strict=False):
            row[[place, min(place + 2100, length - 1), -1]] = 1
        assert pk.argmax(pk.asarray(rows), axis=1).to_numpy().tolist() == [*places, 0]


def test_the_first_nan_wins_and_the_identity_can_be_the_extreme(always_compile):
    for length in LENGTHS:
        rows = np.random.default_rng(0).random((3, length), np.float32)
        rows[0, [length // 2, -1]] = rows[1, -1] = np.nan
        rows[2] = -np.inf
        x = pk.asarray(rows)
        assert np.array_equal(pk.argmax(x, axis=1), rows.argmax(1))
        assert np.array_equal(pk.max(x, axis=1), rows.max(1), equal_nan=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_each_term_is_added_once(always_compile, axis):
    for length in LENGTHS:
        data = np.random.default_rng(0).integers(100, size=(length, 3)).astype(np.float32)
        for each in (data, np.ascontiguousarray(data.T)):
            assert np.array_equal(pk.sum(pk.asarray(each), axis=axis), each.sum(axis))


def test_no_part_of_a_long_product_overflows_or_underflows(always_compile):
    for length in LENGTHS:
        exponents = np.random.default_rng(0).integers(100, 900, length // 2)
        factors = np.concatenate([2.0**exponents, [-3.0], 2.0**-exponents])
        assert pk.prod(pk.asarray(factors)) == -3.0
        factors[-1] = 0.0
        assert pk.prod(pk.asarray(factors)) == 0.0


def test_the_first_extreme_of_a_long_column_is_found(always_compile):
    columns = np.random.default_rng(0).integers(5000, size=(LENGTHS[-1], 3)).astype(np.float64)
    assert np.array_equal(pk.argmin(pk.asarray(columns), axis=0), columns.argmin(0))


def test_a_product_of_far_apart_terms_loses_no_bits(always_compile):
    """A step takes a term from each quarter. Here a pair of them is subnormal, or overflows."""
    for pair in 2.0**-530, 2.0**530:
        factors = np.ones(1024)
        factors[5::256] = (1 + 2.0**-52) * pair, pair, 2.0**-30 / pair, 2.0**30 / pair
        assert pk.prod(pk.asarray(factors)) == 1 + 2.0**-52
        factors[0], factors[-1] = 0.0, -1.0
        assert np.signbit(float(pk.prod(pk.asarray(factors))))
        factors[600] = np.inf
        assert np.isnan(float(pk.prod(pk.asarray(factors))))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_terms_are_added_part_by_part(always_compile, dtype):
    for length in 67, LENGTHS[-1]:
        parts = np.random.default_rng(0).integers(-9, 9, (2, 3, length))
        data = (parts[0] + 1j * parts[1]).astype(dtype)
        for rows in data, data[:, ::-1]:
            x = pk.asarray(rows)
            assert np.array_equal(pk.sum(x, axis=1), rows.sum(1))
            assert np.array_equal(pk.vecdot(x, x[0]), np.vecdot(rows, rows[0]))
