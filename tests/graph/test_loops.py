"""The passes of a loop share their plans and kernels, and a long loop holds little memory."""

import tracemalloc

import numpy as np
import pytest
from support import assert_same

import pkport as pk

pytestmark = pytest.mark.usefixtures("parallel_space")


def in_place(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def with_a_copy(u, steps):
    for _ in range(steps):
        new = u.copy()
        new[1:-1] = 0.5 * (u[2:] + u[:-2])
        u = new
    return u


def with_new_numbers(u, steps):
    u = u * 2
    for step in range(steps):
        change = (u[::-1] - u) * 0.25
        u = u + change / (step + 1)
    return u - 1


@pk.workunit
def relax(i, j, new, old):
    new[i, j] = 0.5 * (old[i - 1, j] + old[i + 1, j])


def with_launches(u, steps):
    new, box = u.copy(), pk.MDRangePolicy([1, 0], [len(u) - 1, u.shape[1]])
    for _ in range(steps):
        pk.parallel_for(box, relax, new=new, old=u)
        u, new = new, u
    return u


def nested(u, steps):
    for _ in range(steps // 20):
        u = in_place(u * 0.5, 10) + 1
    return u


def until_small(u, steps):
    while steps and pk.max(u := u * 0.99 + 0.001) > 0:
        steps -= 1
    return u


def plate():
    return pk.asarray(np.arange(42.0).reshape(6, 7) ** 2, device=pk.MemorySpaceDefault)


@pytest.mark.parametrize(
    "loop", [in_place, with_a_copy, with_new_numbers, with_launches, nested, until_small]
)
def test_a_loop_makes_few_plans_and_another_count_makes_none(loop, plans):
    fused = pk.fuse(loop)
    assert_same(fused(plate(), 100), loop(plate(), 100))
    assert len(plans) <= 6
    plans.clear()
    for steps in 101, 67, 600:  # the last overflows the queue
        assert_same(fused(plate(), steps), loop(plate(), steps))
    assert not plans


def peak_bytes(function):
    pk.set_default_space(pk.OpenMP)
    function(3)
    tracemalloc.start()
    try:
        function(60)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "term",
    [
        lambda x: pk.flip(x) * 2,
        lambda x: pk.View(x.shape),
        lambda x: np.ones(x.shape),
        lambda x: pk.asarray(np.ones(x.shape))[::-1],
        lambda x: pk.asarray(x, copy=True),
    ],
)
def test_the_arrays_of_past_passes_are_freed(term):
    @pk.fuse
    def accumulate(steps):
        total = pk.zeros((2**20,))
        for _ in range(steps):
            total = total + term(total)
        return total

    assert peak_bytes(accumulate) < 16 * 2**23
