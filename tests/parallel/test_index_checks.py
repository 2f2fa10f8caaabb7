"""Indexes are checked on every axis, and negative ones count from the end."""

import inspect

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk


@pk.workunit
def shift(i, y, x, by):
    y[i] = x[i + by]


@pk.workunit
def scatter(i, out, where):
    out[where[i]] = 1


def test_an_index_error_names_the_index_extent_view_and_line(space):
    with pytest.raises(IndexError) as caught:
        pk.parallel_for(100, shift, y=np.zeros(100), x=np.zeros(100), by=1)
    message, line = str(caught.value), inspect.getsourcelines(shift)[1] + 2
    assert "index 100 is out of bounds for axis 0 of 'x' with size 100" in message
    assert f'test_index_checks.py", line {line}, in shift' in message
    assert "y[i] = x[i + by]" in message


@pytest.mark.parametrize("by", [-101, 100, 2**31, 2**32, 2**61, 2**63 - 1, -(2**63)])
def test_an_affine_index_is_checked_at_any_distance(space, by):
    with pytest.raises(IndexError, match=f"index {by} is out of bounds"):
        pk.parallel_for(1, shift, y=np.zeros(1), x=np.zeros(100), by=by)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("spelling", ["x[a, b, c]", "x[a][b][c]"])
def test_each_axis_is_checked_even_where_the_address_is_inside(space, tmp_path, spelling, axis):
    source = f"""
        @pk.workunit
        def read(i, out, x, a, b, c):
            out[i] = {spelling}
        """
    x = np.zeros((2, 3, 4))
    index = dict.fromkeys("abc", 0) | {"abc"[axis]: x.shape[axis]}
    with pytest.raises(IndexError, match=f"index {x.shape[axis]} .* with size {x.shape[axis]}"):
        pk.parallel_for(1, load_module(tmp_path, source).read, out=np.zeros(1), x=x, **index)


@pytest.mark.parametrize(
    "bad", [np.int64(1000), np.int64(-1001), np.int32(1000), np.uint64(2**64 - 1)], ids=repr
)
def test_a_bad_index_from_data_touches_nothing_outside(space, bad):
    memory, where = np.zeros(3000), np.arange(1000).astype(bad.dtype)
    where[777] = bad
    with pytest.raises(IndexError, match=f"index {bad} .* 'out' with size 1000"):
        pk.parallel_for(1000, scatter, out=memory[1000:2000], where=where)
    assert not memory[:1000].any() and not memory[2000:].any()


def test_a_range_past_the_end_touches_nothing_outside_and_the_next_launch_works(space):
    memory, x = np.zeros(200), np.ones(200)
    with pytest.raises(IndexError, match="'y' with size 101"):
        pk.parallel_for(200, shift, y=memory[:101], x=x, by=0)
    assert not memory[101:].any()
    pk.parallel_for(200, shift, y=memory, x=x, by=0)
    assert_same(memory, x)


def test_an_empty_array_has_no_valid_index(space):
    pk.parallel_for(0, shift, y=np.zeros(0), x=np.zeros(0), by=0)
    with pytest.raises(IndexError, match="'x' with size 0"):
        pk.parallel_for(1, shift, y=np.zeros(1), x=np.zeros(0), by=-1)


def test_an_index_that_is_never_reached_is_no_error(space):
    @pk.workunit
    def look_ahead(i, y, x, wanted):
        if wanted[i]:
            y[i] = x[i + 1]

    y, x = np.zeros(50), np.arange(50.0)
    pk.parallel_for(50, look_ahead, y=y, x=x, wanted=x < 49)
    assert_same(y, np.append(x[1:], 0))


@pytest.mark.parametrize("by", [-1, -37, -5000])
def test_a_negative_affine_index_counts_from_the_end(space, by):
    y, x = np.zeros(5000), np.arange(5000.0)
    pk.parallel_for(5000, shift, y=y, x=x, by=by)
    assert_same(y, np.roll(x, -by))


def test_a_negative_index_from_data_counts_from_the_end(space):
    out = np.zeros(300)
    pk.parallel_for(2, scatter, out=out, where=np.int8([-1, -128]))
    assert_same(np.flatnonzero(out), [172, 299])


def test_checked_false_drops_the_checks():
    @pk.workunit(checked=False)
    def read(i, y, x):
        y[i] = x[i]

    y, memory = np.zeros(4), np.arange(4.0)
    pk.parallel_for(pk.RangePolicy(pk.OpenMP, 0, 4), read, y=y, x=memory[:2])
    assert_same(y, memory)
