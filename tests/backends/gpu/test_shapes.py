"""Any block size and any number of items a thread give the same results."""

import dataclasses

import numpy as np
import pytest
from backends.gpu.kit import on_gpu
from support import assert_same, load_module

import pkport as pk
from pkport.backends.gpu import resolve_schedule
from pkport.runtime.executable import Executable

pytestmark = pytest.mark.gpu

KERNELS = """
    @pk.workunit
    def shift(i, y, x):
        y[i] += x[i - 1] * x[i]

    @pk.workunit
    def smooth(i, j, y, x):
        y[i, j] += x[i, j - 1] + x[i, j]

    @pk.workunit
    def cross(i, j, y, x):
        y[i, j] += x[j, i] + x[j - 1, i]

    @pk.workunit
    def total(i, acc, x):
        acc += x[i]

    @pk.workunit
    def running(i, acc, final, x):
        acc += x[i]
        if final:
            x[i] = acc
"""


@pytest.fixture
def kernels_with(tmp_path, monkeypatch):
    rule = resolve_schedule.default_shape

    def load(**fields):
        def shape(*given, **facts):
            return dataclasses.replace(rule(*given, **facts), **fields)

        monkeypatch.setattr(resolve_schedule, "default_shape", shape)
        return load_module(tmp_path, KERNELS)

    return load


@pytest.mark.parametrize("offset_bits", [32, 64])
@pytest.mark.parametrize(("threads", "items"), [(32, 1), (64, 6), (256, 4), (1024, 8)])
def test_each_item_runs_once(kernels_with, monkeypatch, threads, items, offset_bits):
    load = Executable.load_on_gpu
    monkeypatch.setattr(
        Executable, "load_on_gpu", lambda *given: load(*given[:-1], is_narrow=offset_bits == 32)
    )
    kernels, rng = kernels_with(threads=threads, items=items), np.random.default_rng(0)
    for begin, end in (1, 2), (2, 9001), (33, 8192):
        x, y = rng.integers(0, 99, (2, 9001))
        expected = y.copy()
        expected[begin:end] += x[begin - 1 : end - 1] * x[begin:end]
        pk.parallel_for(pk.RangePolicy(begin, end), kernels.shift, y=y, x=x)
        assert_same(y, expected)
        assert pk.parallel_reduce(end, kernels.total, x=x) == x[:end].sum()
        expected = x[:end].cumsum()
        assert pk.parallel_scan(end, kernels.running, x=x) == expected[-1]
        assert_same(x[:end], expected)
    for rows, columns in (2, 700), (300, 3), (70, 131):
        x, y = rng.integers(0, 99, (columns, rows)), np.ones((rows, columns), int)
        pk.parallel_for(pk.MDRangePolicy([0, 1], y.shape), kernels.cross, y=y, x=x)
        assert_same(y, 1 + np.pad((x[1:] + x[:-1]).T, [(0, 0), (1, 0)]))
        x, y = rng.integers(0, 99, y.shape), np.ones(y.shape, int)
        pk.parallel_for(pk.MDRangePolicy([0, 2], y.shape), kernels.smooth, y=y, x=x)
        assert_same(y, 1 + np.pad(x[:, 2:] + x[:, 1:-1], [(0, 0), (2, 0)]))


def test_a_sums_bits_do_not_follow_the_items_a_thread(kernels_with):
    x = on_gpu(np.random.default_rng(1).normal(size=50_000) ** 9)
    sums = {pk.parallel_reduce(len(x), kernels_with(items=n).total, x=x) for n in (2, 4, 6)}
    assert len(sums) == 1


def test_a_load_waits_for_its_own_items_store():
    @pk.workunit
    def reread(i, j, out, a, b):
        a[i, j] = i + j
        out[i, j] = a[i, j] + b[i, j]

    box, expected = pk.MDRangePolicy([0, 0], [9, 700]), np.add.outer(range(9), range(700))
    out, a, b = (on_gpu(np.zeros((9, 700), int)) for _ in range(3))
    pk.parallel_for(box, reread, out=out, a=a, b=b)
    assert_same(out, expected)
    pk.parallel_for(box, reread, out=out, a=b, b=b)
    assert_same(out, 2 * expected)


def test_a_load_waits_for_the_test_that_keeps_it_in_range():
    @pk.workunit(checked=False)
    def guarded(i, y, x):
        assert i < len(x)
        y[i] = x[i * 100_000]

    pk.parallel_for(pk.RangePolicy(4, 5000), guarded, y=pk.View([5000]), x=pk.View([4]))
    with pytest.raises(AssertionError):
        pk.fence()


@pk.workunit
def gather_rows(i, y, starts, columns, x):
    total = 0.0
    for k in range(starts[i], starts[i + 1]):
        total = 0.5 * total + x[columns[k]]
    y[i] = total


def test_grouped_passes_keep_their_order_and_end_with_their_loop():
    rng = np.random.default_rng(2)
    starts = np.cumsum([0, *range(20)])
    columns, x = rng.integers(-50, 50, starts[-1]), rng.random(50)
    y, expected = np.zeros((2, 20))
    arguments = {"starts": starts, "columns": columns, "x": x}
    launch = pk.prepare(pk.parallel_for, 20, gather_rows, y=y, **arguments)
    assert "batches_end" in launch.source()
    launch()
    pk.parallel_for(pk.RangePolicy(pk.Serial, 0, 20), gather_rows, y=expected, **arguments)
    assert_same(y, expected)
    columns[[-3, -2]] = 77, 88
    with pytest.raises(IndexError, match="index 77 is out of bounds"):
        launch()


def test_a_pass_sees_what_the_one_before_stored():
    @pk.workunit
    def follow(i, trail, starts, links):
        for k in range(starts[i], starts[i + 1]):
            trail[k + 1] = links[trail[k]]

    trail = np.zeros(10, int)
    pk.parallel_for(1, follow, trail=trail, starts=np.array([0, 9]), links=np.arange(1, 11))
    assert_same(trail, np.arange(10))
