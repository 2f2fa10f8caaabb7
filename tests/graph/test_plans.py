"""An eager call that keeps coming runs from a plan, and gives what its first time gave."""

import gc
import sys

import numpy as np
import pytest

import pkport as pk
from pkport.graph.trace import TracedBuffer

pytestmark = pytest.mark.host

TIMES = 5
SHAPE = 300, 250


def matrix(seed, dtype=np.float64):
    return np.random.default_rng(seed).uniform(1, 9, SHAPE).astype(dtype)


def python_calls(function):
    """The names of the functions of pkport's array layer that `function` enters."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code))
    try:
        function()
    finally:
        sys.setprofile(None)
    return [code.co_name for code in names if "/array/api/" in code.co_filename]


CALLS = {
    "broadcast": lambda xp, x: x.T * x.T[:, :1],
    "reduction": lambda xp, x: xp.sum(x, axis=0),
    "element": lambda xp, x: xp.var(x),
    "list": lambda xp, x: xp.concat([x, x[::-1]], axis=1),
    "small copies": lambda xp, x: xp.roll(x, (1, 2), axis=(0, 1)),
    "triangle": lambda xp, x: xp.triu(x, k=-3) + xp.tril(x, k=400),
    "element operand": lambda xp, x: x - xp.max(x),
    "method": lambda xp, x: x.T.copy(),
    "fill": lambda xp, x: xp.full_like(x, 2.5),
    "zeros": lambda xp, x: xp.zeros_like(x.T),
    "scan": lambda xp, x: xp.cumulative_sum(x, axis=1),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_repeated_call_follows_its_data_and_keeps_its_bits(name):
    call = CALLS[name]
    first = call(pk, pk.asarray(matrix(0)))
    results = [call(pk, pk.asarray(matrix(seed))) for seed in range(TIMES)]
    for seed, result in enumerate(results):
        np.testing.assert_allclose(result, call(np, matrix(seed)), rtol=1e-12)
    x = pk.asarray(matrix(0))
    last = call(pk, x)
    assert np.array_equal(last, first)
    assert (last.dtype, last.layout, last.shape) == (first.dtype, first.layout, first.shape)
    assert not python_calls(lambda: call(pk, x))


def test_numbers_may_change_and_are_still_checked():
    data = matrix(0, np.int32)
    x = pk.asarray(data)
    for divisor in range(1, TIMES):
        assert np.array_equal(x // divisor, data // divisor)
    with pytest.raises(ZeroDivisionError):
        x // 0
    with pytest.raises(OverflowError):
        x // 2**40


def test_an_update_in_place_reads_an_overlapping_operand_first():
    expected = matrix(0)
    x, apart = pk.asarray(expected.copy()), pk.zeros(SHAPE)
    for other in [apart] * TIMES + [x] * TIMES:
        expected[1:] += np.array(other[:-1])
        x[1:] += other[:-1]
    assert np.array_equal(x, expected)


def test_the_part_of_a_call_that_numpy_does_stays_with_numpy():
    x = pk.asarray(matrix(0))
    norms = [pk.linalg.vector_norm(x, axis=0, ord=1.7) for _ in range(TIMES)]
    assert all(np.array_equal(norm, norms[0]) for norm in norms)


def test_a_read_only_target_is_refused_after_a_plan_was_made():
    data = matrix(0)
    for _ in range(TIMES):
        x = pk.asarray(data)
        x += 1.0
    data.flags.writeable = False
    x = pk.asarray(data)
    with pytest.raises(ValueError, match="read-only"):
        x += 1.0


def test_a_copy_reads_an_overlapping_source_first():
    expected = np.arange(400_000.0)
    x, apart = pk.asarray(expected.copy()), pk.ones(expected.size)
    for other in [x] * TIMES + [apart] * TIMES + [x] * TIMES:
        expected[1:-1] = np.array(other[:-2]) if other is x else 1
        x[1:-1] = other[:-2]
        x[0] = expected[0] = -1
        assert np.array_equal(x, expected)


def test_a_fill_takes_each_calls_number():
    x = pk.empty(SHAPE, dtype=pk.int16)
    for number in range(TIMES):
        x.fill(number)
        assert np.all(x.to_numpy() == number)


def test_a_forgotten_plan_leaves_nothing_behind():
    def traced_buffers():
        pk._core.forget_plans()
        gc.collect()
        return sum(type(x) is TracedBuffer for x in gc.get_objects())

    x, before = pk.asarray(matrix(0)), traced_buffers()
    for _ in range(TIMES):
        pk.sum(x * 2)
    assert traced_buffers() <= before


def test_plans_come_later_only_while_earlier_ones_go_unused():
    x = pk.ones(70_000)

    def has_plan_after(calls, size):
        part = x[:size]
        for _ in range(calls):
            assert pk.sum(part) == size
        return not python_calls(lambda: pk.sum(part))

    pk._core.forget_plans()
    assert all(
        has_plan_after(3, size) and has_plan_after(20, size) for size in range(60_000, 60_040)
    )
    brief_sizes = range(61_000, 61_040)
    assert sum(has_plan_after(3, size) for size in brief_sizes) == 16
    assert all(has_plan_after(30, size) for size in brief_sizes)
    assert has_plan_after(3, 62_000)
