"""Streaming moves the ends of tiles to cache lines. Each item must still run once."""

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.backends.cpu.processor import this_cpu

WIDTH = this_cpu().target.vector_bytes // 8


@pytest.fixture(autouse=True)
def on_openmp():
    pk.set_default_space(pk.OpenMP)


@pk.workunit
def transpose(i, j, out, visits, a):
    out[i, j] = a[j, i]
    visits[i, j] += 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("fields", [{}, {"tile": [5, 3]}, {"tile": [0, 40], "split": [2, 17]}])
def test_every_item_runs_once_whatever_the_alignment(dtype, fields):
    a = np.arange(131 * 67, dtype=dtype).reshape(131, 67)
    for shift in range(3):
        out, visits = np.zeros((2, 67, 140), dtype)[:, :, shift : shift + 131]
        policy = pk.MDRangePolicy([0, shift], [67, 130])
        launch = pk.prepare(pk.parallel_for, policy, transpose, out=out, visits=visits, a=a)
        launch.with_schedule(pk.Schedule(stream="always", width=WIDTH, **fields))()
        inside = np.zeros_like(out)
        inside[:, shift:130] = 1
        assert_same(visits, inside)
        assert_same(out, a.T * inside)


def test_two_outputs_need_not_be_aligned_alike():
    @pk.workunit
    def both(i, low, high, x):
        low[i], high[i] = x[i] - 1, x[i] + 1

    x, low, high = np.arange(50_000.0), np.zeros(50_000), np.zeros(50_001)[1:]
    launch = pk.prepare(pk.parallel_for, len(x), both, low=low, high=high, x=x)
    launch.with_schedule(pk.Schedule(stream="always"))()
    assert_same(low, x - 1)
    assert_same(high, x + 1)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_streamed_scan_gives_the_same_bits(dtype):
    @pk.workunit
    def running(i, acc, final, out, x):
        acc += x[i]
        if final:
            out[i] = acc

    x = (100 * np.random.default_rng(0).random(70_001)).astype(dtype)
    outputs = {when: np.zeros_like(x) for when in ("always", "never")}
    for when, out in outputs.items():
        launch = pk.prepare(pk.parallel_scan, len(x), running, out=out, x=x)
        launch.with_schedule(pk.Schedule(stream=when))()
    assert_same(outputs["always"], outputs["never"])
    assert np.allclose(out, np.cumsum(x, dtype=float))


def test_a_large_launch_needs_no_code_of_its_own():
    @pk.workunit
    def count(i, out):
        out[i] = i

    out = np.zeros(9_000_000)
    pk.parallel_for(100, count, out=out)
    with pk.profile() as profile:
        pk.parallel_for(len(out), count, out=out)
    assert profile.compiles == 0
    assert np.array_equal(out, np.arange(len(out)))


def test_a_kernel_with_nothing_to_stream_says_so():
    @pk.workunit
    def spread(i, out, at):
        out[at[0] * i] = 1

    launch = pk.prepare(pk.parallel_for, 4, spread, out=np.zeros(4), at=np.ones(1, int))
    assert launch.schedule().stream == "never"
    with pytest.raises(pk.ScheduleError, match="item by item"):
        launch.with_schedule(pk.Schedule(stream="always"))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("order", "CF")
def test_columns_of_any_stride_are_read_whole(dtype, order):
    @pk.workunit
    def shifted(i, j, k, out, a):
        out[i, j, k] = a[k + 1, i, j]

    whole = np.random.default_rng(0).integers(0, 3, (140, 4, 21)).astype(dtype, order=order)
    for a in whole, whole[::-2]:
        out = np.zeros((4, 21, len(a) - 1))
        box = pk.MDRangePolicy([0, 0, 0], list(out.shape))
        launch = pk.prepare(pk.parallel_for, box, shifted, out=out, a=a)
        launch.with_schedule(pk.Schedule(order=[0, 1, 2], width=WIDTH, stream="always"))()
        assert_same(out, a[1:].transpose(1, 2, 0).astype(float))
