"""Lambdas, functions as arguments, pk.Const, lists of workunits and the default precision."""

import numpy as np
import pytest

import pkport as pk


def test_a_lambda_stores_its_value_or_is_the_new_accumulator(space):
    squares = pk.View([4], int)
    for factor in 1, 3:
        pk.parallel_for("squares", 4, lambda i: factor * i * i, squares)
        assert pk.parallel_reduce(4, lambda i, acc: acc + squares[i]) == 14 * factor


def test_lambdas_on_one_line_are_told_apart(space):
    first, second, make = lambda i, a: a + i, lambda i, a: a - i, lambda k: lambda i, a: a + k
    assert [pk.parallel_reduce(4, each) for each in (first, second, make(5))] == [6, -6, 20]


@pk.function
def double(x):
    return 2 * x


@pk.function
def twice(f, x):
    return f(f(x))


@pk.workunit
def apply(i, acc, f):
    acc += twice(f, i) + twice(lambda x: x + i, 0)


def test_functions_are_arguments(space):
    def adding(k):
        return lambda x: x + k

    functions = double, adding(1), adding(2), abs, double
    assert [pk.parallel_reduce(3, apply, f=f) for f in functions] == [18, 15, 21, 9, 18]


@pk.workunit
def window(i, acc, width: pk.Const[int], scale: pk.Const[float] = 1.0):
    items = [i] * width
    acc += len(items) / scale


def test_each_value_of_a_const_has_its_kernel(space):
    widths = 2, 3, np.int32(2), 2
    assert [pk.parallel_reduce(1, window, width=each) for each in widths] == [2, 3, 2, 2]
    found = [pk.parallel_reduce(1, window, width=1, scale=each) for each in (0.0, -0.0)]
    assert found == [np.inf, -np.inf]
    with pytest.raises(TypeError, match=r"Const\[int\]"):
        pk.parallel_reduce(1, window, width=2.0)


@pk.workunit
def scale(i, x, by):
    x[i] = x[i] * by + 1


def test_a_list_of_workunits_runs_each_in_turn(space):
    x, y = np.arange(3), np.ones(3)
    arguments = {"args_0": {"x": x, "by": 2}, "args_1": {"x": y, "by": 0.5}}
    pk.parallel_for(3, [scale] * 3, **arguments, args_2={"x": x, "by": 10})
    assert (x.tolist(), y.tolist()) == ([11, 31, 51], [1.5] * 3)
    with pytest.raises(TypeError, match="missing"):
        pk.parallel_for(3, [scale] * 3, **arguments)
    assert x.tolist() == [11, 31, 51]


def test_an_int_beyond_64_signed_bits_points_to_uint64(space):
    with pytest.raises(OverflowError, match=r"np\.uint64"):
        pk.parallel_for(1, scale, x=np.ones(1), by=2**63)


def test_the_default_precision_is_that_of_new_views(space):
    pk.set_default_precision(pk.float32)
    try:
        x = pk.View([2])
    finally:
        pk.set_default_precision(pk.double)
    pk.parallel_for(2, scale, x=x, by=2)
    assert (x.dtype, pk.View([2]).dtype, x[1]) == (pk.float32, pk.float64, 1)
