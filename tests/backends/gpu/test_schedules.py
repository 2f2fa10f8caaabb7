import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.backends.opencl.devices import suit_cpus

pytestmark = pytest.mark.gpu


@pk.workunit
def add(i, c, a):
    c[i] += a[i - 1] + a[i]


@pk.workunit
def total(i, acc, x):
    acc += x[i]


@pk.workunit
def running(i, acc, final, x):
    acc += x[i]
    if final:
        x[i] = acc


@pytest.mark.parametrize("block, items", [(32, 1), (1024, 3), (128, 8)])
def test_blocks_and_items_change_no_result(block, items):
    schedule = pk.Schedule(block=block, items=items)
    a, c = np.arange(5001, dtype=np.int32), np.zeros(5001, np.int32)
    for begin in 1, 0:  # the second wraps around, and takes the checked code
        launch = pk.prepare(pk.parallel_for, pk.RangePolicy(begin, len(a)), add, c=c, a=a)
        launch = launch.with_schedule(schedule)
        c[:] = 0
        launch()
        assert_same(c[begin:], (a + np.roll(a, 1))[begin:])
    assert (launch.schedule().block, launch.schedule().items) == (block, items)
    assert f"__launch_bounds__({block})" in launch.source() or pk.get_default_space() is pk.OpenCL
    expected = a.cumsum(dtype=np.int32)
    scan = pk.prepare(pk.parallel_scan, len(a), running, x=a).with_schedule(schedule)
    assert scan() == expected[-1]
    assert_same(a, expected)


def test_every_candidate_for_a_float_sum_gives_the_same_bits():
    x = np.random.default_rng(0).normal(size=20_000) ** 9
    launch = pk.prepare(pk.parallel_reduce, len(x), total, x=x)
    sums = [launch.with_schedule(each)() for each in (launch.schedule(), *launch.candidates())]
    assert len(sums) > 1 and len(set(sums)) == 1


@pytest.mark.parametrize(
    "work, dtype, fields, reason",
    [
        (total, float, {"block": 64}, "round differently"),
        (total, float, {"items": 3}, "multiple of 2"),
        (total, int, {"block": 96}, "power of two"),
        (total, int, {"tile": [8]}, "tile is for a CPU"),
        (running, float, {"items": 2}, "round differently"),
        (running, int, {"block": 1024, "items": 16}, "shared memory"),
    ],
)
def test_an_illegal_schedule_is_refused(work, dtype, fields, reason):
    if reason == "multiple of 2" and pk.get_default_space() is pk.OpenCL and suit_cpus():
        pytest.skip("a CPU's schedule has no 16-byte accesses")
    dispatch = pk.parallel_reduce if work is total else pk.parallel_scan
    with pytest.raises(pk.ScheduleError, match=reason):
        pk.prepare(dispatch, 9, work, x=np.ones(9, dtype)).with_schedule(pk.Schedule(**fields))
