import numpy as np
import pytest
from support import assert_same

import pkport as pk


@pk.workunit
def deposit(i, savings, amount):
    savings[i] += amount


@pk.workunit
def add(i, acc, x):
    acc += x[i]


def test_a_prepared_launch_runs_only_when_called(space):
    savings = np.zeros(3)
    launch = pk.prepare(pk.parallel_for, pk.RangePolicy(1, 3), deposit, savings=savings, amount=2)
    assert not savings.any()
    launch()
    launch()
    assert_same(savings, [0.0, 4.0, 4.0])


def test_each_run_sees_the_data_and_closure_of_that_time(space):
    @pk.workunit
    def weighted(i, acc, x):
        acc += weight * x[i]

    x, weight = np.ones(3), 1
    launch = pk.prepare(pk.parallel_reduce, 3, weighted, initial_value=100, x=x)
    assert launch() == 103
    x[0], weight = 2, 10
    assert launch() == 140


def test_a_scan_can_be_prepared_with_a_label(space):
    @pk.workunit
    def count(i, acc, final):
        acc += 1

    launch = pk.prepare(pk.parallel_scan, "counting", 5, count, 10)
    with pk.profile() as profile:
        assert launch() == 15
    assert list(profile.by_label) == ["counting"]


def test_the_space_is_fixed_when_the_launch_is_prepared():
    @pk.workunit
    def racy(i, x):
        x[0] += 1

    x = np.zeros(1)
    pk.set_default_space(pk.Serial)
    launch = pk.prepare(pk.parallel_for, 5, racy, x=x)
    pk.set_default_space(pk.OpenMP)
    launch()
    assert x[0] == 5


def test_loops_source_and_binary_are_shown_without_running(compiled_space):
    savings = np.zeros(3)
    launch = pk.prepare(pk.parallel_for, 3, deposit, savings=savings, amount=2)
    assert "savings[i]" in launch.loop_tree()
    source = launch.source()
    assert all(text in source for text in ("savings", "amount", "#line", "test_prepare.py"))
    assert source == launch.source(compiled_space)
    assert launch.binary().startswith((b"\x7fELF", b"poclbin"))
    assert not savings.any()


@pytest.mark.parametrize("other", [pk.OpenMP, pk.Cuda, pk.OpenCL])
def test_the_loops_shown_for_another_space_have_the_atomics_that_it_would_use(space, other):
    @pk.workunit
    def halve(i, x):
        x[i // 2] += 1

    assert "atomic add" in pk.prepare(pk.parallel_for, 4, halve, x=np.ones(4)).loop_tree(other)


def test_the_debug_space_has_no_source_of_its_own():
    launch = pk.prepare(pk.parallel_reduce, pk.RangePolicy(pk.Debug, 0, 3), add, x=np.ones(3))
    with pytest.raises(ValueError, match="Debug"):
        launch.source()
    assert launch.source(pk.OpenMP) != launch.source(pk.Serial)


def test_a_bad_call_is_refused_when_it_is_prepared():
    with pytest.raises(TypeError, match="parallel_for, parallel_reduce or parallel_scan"):
        pk.prepare(print, 3, add)
    with pytest.raises(TypeError, match="'x'"):
        pk.prepare(pk.parallel_reduce, 3, add)
