"""Threads never change a result's bits, and the Serial space keeps Python's order."""

import math

import numpy as np
import pytest
from support import assert_same

import pkport as pk


def rough_numbers(shape):
    """Numbers of many magnitudes, whose sum shows any change of order."""
    random = np.random.default_rng(0)
    return random.normal(size=shape) * 10.0 ** random.integers(-8, 8, shape)


def outcomes(launch):
    pk.set_default_space(pk.OpenMP)
    found = set()
    for threads in 1, 2, 3, 7, 64, 64, 1:
        pk.set_num_threads(threads)
        found.add(np.asarray(launch()).tobytes())
    return found


@pytest.mark.parametrize("n", [5, 1000, 1_000_003])
def test_a_sum_has_the_same_bits_on_any_number_of_threads(n):
    @pk.workunit
    def add(i, acc, x):
        acc += x[i] * math.sin(i)

    x = rough_numbers(n)
    assert len(outcomes(lambda: pk.parallel_reduce(n, add, x=x))) == 1


def test_sums_over_a_box_or_a_few_long_items_have_the_same_bits():
    @pk.workunit
    def add_points(i, j, acc, x):
        acc += x[i, j]

    @pk.workunit
    def add_rows(i, acc, x):
        for j in range(x.shape[1]):
            acc += x[i, j]

    x = rough_numbers((37, 10_001))

    def launch():
        box = pk.MDRangePolicy([0, 0], x.shape)
        return pk.parallel_reduce(box, add_points, x=x), pk.parallel_reduce(37, add_rows, x=x)

    assert len(outcomes(launch)) == 1


def test_a_scan_has_the_same_bits_on_any_number_of_threads():
    @pk.workunit
    def running(i, acc, final, out, x):
        acc += x[i]
        if final:
            out[i] = acc

    x, out = rough_numbers(300_007), np.zeros(300_007)
    assert (
        len(outcomes(lambda: np.append(out, pk.parallel_scan(len(x), running, out=out, x=x)))) == 1
    )


def test_a_math_function_has_the_same_bits_wherever_the_range_is_cut():
    @pk.workunit
    def waves(i, out):
        out[i] = math.exp(math.sin(i))

    def launch():
        out, cut = np.zeros(100_003), pk.get_num_threads()
        pk.parallel_for(cut, waves, out=out)
        pk.parallel_for(pk.RangePolicy(cut, len(out)), waves, out=out)
        return out

    assert len(outcomes(launch)) == 1


def test_serial_items_may_depend_on_earlier_ones():
    @pk.workunit
    def carry(i, x):
        x[i] += x[i - 1]

    x = rough_numbers(100_003)
    expected = x.cumsum()
    pk.parallel_for(pk.RangePolicy(pk.Serial, 1, len(x)), carry, x=x)
    assert_same(x, expected)


@pytest.mark.parametrize("order", "CF")
def test_serial_runs_a_box_with_its_last_index_fastest(order):
    @pk.workunit
    def stamp(i, j, acc, out):
        out[i, j] = acc
        acc += 1

    out = np.zeros((300, 301), int, order)
    pk.parallel_reduce(pk.MDRangePolicy([0, 0], out.shape, space=pk.Serial), stamp, out=out)
    assert_same(out, np.arange(out.size).reshape(out.shape))


def test_serial_has_one_accumulator_that_items_may_read():
    @pk.workunit
    def compact(i, acc, kept, x):
        if x[i] > 0:
            kept[acc] = x[i]
            acc += 1

    x, kept = rough_numbers(100_003), np.zeros(100_003)
    count = pk.parallel_reduce(pk.RangePolicy(pk.Serial, 0, len(x)), compact, kept=kept, x=x)
    assert_same(kept[:count], x[x > 0])


def test_a_serial_sum_rounds_as_a_python_loop_does():
    @pk.workunit
    def add(i, acc, x):
        acc += x[i]

    x = rough_numbers(100_003)
    assert pk.parallel_reduce(pk.RangePolicy(pk.Serial, 0, len(x)), add, x=x) == x.cumsum()[-1]
