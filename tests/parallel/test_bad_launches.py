"""A bad launch raises an exception that names the cause, whether or not the kernel is warm."""

import numpy as np
import pytest
from support import assert_same

import pkport as pk


@pk.workunit
def scale(i, y: pk.View1D[pk.float64], factor: pk.int8):
    y[i] *= factor


@pk.workunit
def fill(i, y, value=4):
    y[i] = value


@pk.workunit
def count(i, acc):
    acc += 1


@pytest.fixture
def y(space):
    """Ones that a good launch is made with before the test, and again after it."""
    y = np.ones(3)
    pk.parallel_for(3, scale, y=y, factor=2)
    yield y
    pk.parallel_for(3, scale, y=y, factor=2)
    assert_same(y, np.full(3, 4.0))


def test_a_missing_argument_is_named(y):
    with pytest.raises(TypeError, match="missing its argument 'factor'"):
        pk.parallel_for(3, scale, y=y)


@pytest.mark.parametrize("arguments", [{"factor": 2, "facter": 2}, {"facter": 2}])
def test_an_unknown_argument_is_named(y, arguments):
    with pytest.raises(TypeError, match="no parameter 'facter'"):
        pk.parallel_for(3, scale, y=y, **arguments)


@pytest.mark.parametrize(
    "wrong",
    [[1.0] * 3, 1.0, "abc", np.ones((3, 1)), np.ones(3, np.float32), np.ones(3, int)],
    ids=repr,
)
def test_an_array_argument_of_the_wrong_type_is_named(y, wrong):
    with pytest.raises(TypeError, match="'y'"):
        pk.parallel_for(3, scale, y=wrong, factor=2)


@pytest.mark.parametrize("wrong", [2.5, 1j, "2", np.ones(3, np.int8)], ids=repr)
def test_a_scalar_argument_of_the_wrong_type_is_named(y, wrong):
    with pytest.raises(TypeError, match="'factor'"):
        pk.parallel_for(3, scale, y=y, factor=wrong)


@pytest.mark.parametrize("factor", [128, -129, np.int64(300), 2**63, 2**64], ids=repr)
def test_a_scalar_that_does_not_fit_its_annotation_is_named(y, factor):
    with pytest.raises(OverflowError, match="'factor'"):
        pk.parallel_for(3, scale, y=y, factor=factor)


@pytest.mark.parametrize(
    ("arguments", "error", "name"),
    [
        ({"value": 2**64}, OverflowError, "'value'"),
        ({"value": -(2**63) - 1}, OverflowError, "'value'"),
        ({"value": None}, TypeError, "value"),
        ({"value": {}}, TypeError, "value"),
        ({"y": [0.0]}, TypeError, "'y'"),
        ({"y": 0.0}, TypeError, r"y\b"),
    ],
    ids=str,
)
def test_a_bad_argument_without_an_annotation_is_named(y, arguments, error, name):
    with pytest.raises(error, match=name):
        pk.parallel_for(1, fill, **{"y": y} | arguments)


@pytest.mark.parametrize(
    ("positional", "error", "text"),
    [
        ((), TypeError, "policy, workunit"),
        ((scale,), TypeError, "policy, workunit"),
        ((3, scale, 2), TypeError, "keywords"),
        ((scale, 3), TypeError, "policy is an integer"),
        ((3.0, scale), TypeError, "policy is an integer"),
        ((range(3), scale), TypeError, "policy is an integer"),
        ((2**63, scale), OverflowError, "64 bits"),
        ((pk.RangePolicy(-(2**63), 1), scale), OverflowError, "items"),
        ((pk.MDRangePolicy([0, 0], [2**32, 2**32]), scale), OverflowError, "items"),
        ((pk.MDRangePolicy([0, 0], [1, 1]), scale), TypeError, "2 indexes"),
        ((3, scale.__call__), TypeError, "@pk.workunit"),
        ((3, None), TypeError, "@pk.workunit"),
        ((3, 7), TypeError, "@pk.workunit"),
    ],
)
def test_bad_positional_arguments_are_explained(y, positional, error, text):
    with pytest.raises(error, match=text):
        pk.parallel_for(*positional, y=y, factor=2)


def test_a_workunit_of_another_pattern_is_explained(y):
    with pytest.raises(TypeError, match="accumulator"):
        pk.parallel_reduce(3, scale, y=y, factor=2)
    with pytest.raises(TypeError, match="final-pass flag"):
        pk.parallel_scan(3, count)
    with pytest.raises(TypeError, match="'acc'"):
        pk.parallel_for(3, count)


def test_a_bad_initial_value_is_explained(space):
    with pytest.raises(TypeError, match="initial"):
        pk.parallel_reduce(3, count, "one")
    with pytest.raises(TypeError, match="two initial values"):
        pk.parallel_reduce(3, count, 1, initial_value=1)


def test_keywords_come_in_any_order_and_defaults_may_be_left_out(space):
    y = np.zeros(3)
    pk.parallel_for(3, fill, y=y, value=1)
    pk.parallel_for(2, fill, value=2, y=y)
    pk.parallel_for(1, fill, y=y)
    assert_same(y, [4.0, 2.0, 1.0])


def test_no_keyword_is_reserved(space):
    @pk.workunit
    def add(i, out, policy, label, work, self, type, dispatch):
        out[i] = policy + label + work + self + type + dispatch

    out = np.zeros(2)
    ones = dict.fromkeys(["policy", "label", "work", "self", "type", "dispatch"], 1)
    pk.parallel_for(2, add, out=out, **ones)
    pk.prepare(pk.parallel_for, 1, add, out=out[1:], **ones | {"self": 2})()
    assert_same(out, [6.0, 7.0])
