"""Jammed and packed loops give the bits that plain loops give."""

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.backends.cpu.processor import this_cpu


@pytest.fixture(autouse=True)
def on_openmp():
    pk.set_default_space(pk.OpenMP)


@pk.workunit
def product(i, j, c, a, b):
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    c[i, j] = total


@pk.workunit
def product_in_place(i, j, c, a, b):
    for k in range(a.shape[1]):
        c[i, j] += a[i, k] * b[k, j]


def multiplying(rows, columns, depth, work=product, order="C"):
    """The launch, its output, and what that should hold."""
    rng = np.random.default_rng(0)
    a, b = rng.random((rows, depth), np.float32), rng.random((depth, columns), np.float32)
    c, expected = np.zeros((2, rows, columns), np.float32)
    for k in range(depth):
        expected += np.outer(a[:, k], b[k])
    policy = pk.MDRangePolicy([0, 0], [rows, columns])
    return pk.prepare(pk.parallel_for, policy, work, c=c, a=a, b=b.copy(order)), c, expected


@pytest.mark.parametrize("work", [product, product_in_place])
@pytest.mark.parametrize("order", "CF")
def test_a_product_is_blocked_and_packed_by_default(work, order):
    for shape in (5, 3, 0), (7, 2, 9), (24, 128, 16), (31, 150, 33), (7, 300, 2500):
        launch, c, expected = multiplying(*shape, work, order)
        launch()
        assert_same(c, expected)
    schedule = launch.schedule()
    assert schedule.pack == ("b",) and min(schedule.jam) > 1
    assert "jammed" in launch.loop_tree() and "packs b" in launch.loop_tree()


@pytest.mark.parametrize(
    "fields",
    [
        {"jam": [3, 2], "pack": ["a", "b"], "tile": [10, 50]},
        {"jam": [2, 3], "pack": [], "split": [7, 70], "unroll": 4},
        {"jam": [2, 2], "width": 1, "pack": ["b"]},
        {"jam": [1, 2], "order": [1, 0], "pack": ["a"]},
    ],
)
def test_no_schedule_changes_a_product(fields):
    launch, c, expected = multiplying(31, 150, 33)
    launch.with_schedule(pk.Schedule(**fields))()
    assert_same(c, expected)


def test_an_operand_too_large_to_pack_is_read_in_place():
    a, b = (np.broadcast_to(np.float32(1), shape) for shape in [(6, 2**21), (2**21, 4)])
    c = np.zeros((6, 4), np.float32)
    launch = pk.prepare(pk.parallel_for, pk.MDRangePolicy([0, 0], c.shape), product, c=c, a=a, b=b)
    launch.with_schedule(pk.Schedule(pack=["b"]))()
    assert_same(c, np.full_like(c, 2**21))


def test_a_nest_of_loops_is_packed():
    @pk.workunit
    def contract(i, j, out, x, w):
        for p in range(1, x.shape[1]):
            for q in range(x.shape[2]):
                out[i, j] += x[i, p, q] * w[q, j, p]

    x, w = np.arange(9 * 4 * 3).reshape(9, 4, 3), np.arange(3 * 37 * 4).reshape(3, 37, 4)
    out = np.zeros((9, 37), int)
    policy = pk.MDRangePolicy([0, 0], out.shape)
    launch = pk.prepare(pk.parallel_for, policy, contract, out=out, x=x, w=w)
    launch.with_schedule(pk.Schedule(pack=["x", "w"], jam=[2, 2]))()
    assert_same(out, np.einsum("ipq,qjp->ij", x[:, 1:], w[:, :, 1:]))


def test_lanes_past_the_end_of_a_row_raise_nothing():
    @pk.workunit
    def divided(i, j, c, a, b):
        total = 0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = 1000 // total

    a, b, c = np.ones((8, 5), int), np.ones((5, 13), int), np.zeros((8, 13), int)
    launch = pk.prepare(pk.parallel_for, pk.MDRangePolicy([0, 0], c.shape), divided, c=c, a=a, b=b)
    launch = launch.with_schedule(pk.Schedule(jam=[2, 2], pack=["b"]))
    launch()
    assert (c == 200).all()
    b[:, 12] = 0
    with pytest.raises(ZeroDivisionError):
        launch()


def test_a_load_that_only_some_items_reach_is_not_packed():
    @pk.workunit
    def guarded(i, j, c, b):
        if j < b.shape[1]:
            for k in range(len(b)):
                c[i, j] += b[k, j]

    c, b = np.zeros((8, 40)), np.ones((3, 5))
    launch = pk.prepare(pk.parallel_for, pk.MDRangePolicy([0, 0], c.shape), guarded, c=c, b=b)
    assert launch.schedule().pack == ()
    for name in "b", "c", "nothing":
        with pytest.raises(pk.ScheduleError, match=f"cannot pack '{name}'"):
            launch.with_schedule(pk.Schedule(pack=[name]))


def test_a_jammed_reduction_rounds_as_a_plain_one():
    @pk.workunit
    def pairs(i, acc, x):
        for j in range(i % 50):
            acc += x[i] * x[j]

    x = np.random.default_rng(0).normal(size=3001)
    launch = pk.prepare(pk.parallel_reduce, len(x), pairs, x=x)
    schedules = [{"width": 1}, {}, {"width": 2, "jam": [8]}, {"width": 2, "jam": [2]}]
    assert len({launch.with_schedule(pk.Schedule(**each))() for each in schedules}) == 1
    with pytest.raises(pk.ScheduleError, match="partial sums"):
        launch.with_schedule(pk.Schedule(width=2, jam=[3]))


def test_jammed_items_have_their_own_lists():
    @pk.workunit
    def reverse(i, out, x):
        held = [0.0] * 4
        for k in range(x.shape[1]):
            held[k] = x[i, k]
        for k in range(x.shape[1]):
            out[i, k] = held[3 - k]

    x, out = np.arange(4000.0).reshape(-1, 4), np.zeros((1000, 4))
    pk.prepare(pk.parallel_for, 1000, reverse, out=out, x=x).with_schedule(pk.Schedule(jam=[3]))()
    assert_same(out, x[:, ::-1])


def test_what_cannot_run_side_by_side_is_refused():
    @pk.workunit
    def ticket(i, counter, out):
        out[i] = pk.atomic_fetch_add(counter, [0], 1)

    launch = pk.prepare(pk.parallel_for, 9, ticket, counter=np.zeros(1), out=np.zeros(9))
    with pytest.raises(pk.ScheduleError, match="wait for each other"):
        launch.with_schedule(pk.Schedule(jam=[2]))
    with pytest.raises(pk.ScheduleError, match="width=4: it uses an atomic"):
        launch.with_schedule(pk.Schedule(width=4))
    with pytest.raises(pk.ScheduleError, match="its types allow"):
        multiplying(4, 4, 4)[0].with_schedule(pk.Schedule(width=3))
    with pytest.raises(pk.ScheduleError, match="too long to compile"):
        multiplying(4, 4, 4)[0].with_schedule(pk.Schedule(jam=[16, 16]))


def test_gathers_are_jammed_only_where_each_waits_for_the_last():
    def search(i, out, keys):
        low, high = 0, len(keys)
        while low < high:
            middle = (low + high) // 2
            if keys[middle] < i:
                low = middle + 1
            else:
                high = middle
        out[i] = low

    def listed(i, out, keys):
        total = 0
        for k in range(keys[i] % 8):
            total += keys[(i + k * k) & 63]
        out[i] = total

    keys, out = 3 * np.arange(64), np.zeros(64, int)
    width = this_cpu().target.vector_bytes // 8
    for work, jam in (listed, 1), (search, 4):
        launch = pk.prepare(pk.parallel_for, 64, pk.workunit(work), out=out, keys=keys)
        launch = launch.with_schedule(pk.Schedule(width=width))
        assert launch.schedule().jam == (jam,)
        launch()
    assert_same(out, np.searchsorted(keys, np.arange(64)))
