"""Exceptions, threads and forks find a fused function's arrays as a plain call leaves them."""

import multiprocessing
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pkport as pk
from pkport.graph.segments import SegmentPlan


@pytest.fixture(autouse=True)
def on_the_host():
    pk.set_default_space(pk.OpenMP)


@pk.workunit
def shifted(i, out, x):
    out[i] = x[i + 1]


@pk.workunit
def insists(i, x):
    assert x[i] > 1


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda k: 1 // (k - 1), ZeroDivisionError),
        (lambda k: k % 0, ZeroDivisionError),
        (lambda k: k ** (k - 5), ValueError),
        (lambda k: k[k + 9], IndexError),
        (lambda k: pk.take(k, k + 9), IndexError),
        (lambda k: k + pk.ones(7), ValueError),
        (lambda k: pk.linalg.inv(pk.zeros((2, 2))), np.linalg.LinAlgError),
        (lambda k: pk.zeros((2**45,)), MemoryError),
        (lambda k: pk.parallel_for(3, shifted, out=pk.empty_like(k), x=k * 1), IndexError),
        (lambda k: pk.parallel_for(2, shifted, out=(y := k * 1), x=y), pk.DataRaceError),
        (lambda k: pk.parallel_for(3, insists, x=k * 1), AssertionError),
    ],
)
def test_a_fault_is_raised_by_the_call_that_causes_it(fault, kind):
    @pk.fuse
    def guarded(k, log):
        k += 1
        try:
            fault(k)
            log.append("went on")
        except kind:
            k *= 2

    guarded(k := pk.arange(3), log := [])
    assert (k.tolist(), log) == ([2, 4, 6], [])


def test_an_exception_leaves_the_work_before_it_done():
    state = types.SimpleNamespace(x=pk.ones(2))

    @pk.fuse
    def stops(y):
        y += 1
        state.x = state.x + y
        raise KeyError

    with pk.profile() as profile, pytest.raises(KeyError):
        stops(y := pk.ones(2))
    assert profile.launches > 0 and (y.tolist(), state.x.tolist()) == ([2, 2], [3, 3])


def test_a_kernels_print_keeps_its_place(capfd):
    @pk.workunit
    def speaks(i, x):
        print(x[i])

    pk.fuse(lambda x: (pk.parallel_for(1, speaks, x=x + 1), print("after")))(pk.arange(1))
    assert capfd.readouterr().out == "1\nafter\n"


@pytest.mark.parametrize("kind", [KeyboardInterrupt, MemoryError])
def test_a_view_whose_kernels_were_stopped_is_computed_later_or_says_so(kind, monkeypatch):
    state = types.SimpleNamespace(x=pk.ones(2))

    def stopped(*_):
        raise kind

    with monkeypatch.context() as patch, pytest.raises(kind):
        patch.setattr(SegmentPlan, "__call__", stopped)
        pk.fuse(lambda: setattr(state, "x", state.x + 1))()
    if kind is KeyboardInterrupt:
        assert state.x.tolist() == [2, 2]
    else:
        with pytest.raises(RuntimeError, match="has no elements"):
            state.x.tolist()


def test_a_failure_in_the_thread_that_ran_the_kernels_reaches_their_owner(monkeypatch):
    def stopped(*_):
        raise MemoryError

    @pk.fuse
    def update(x):
        x += 1
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(x.tolist).exception(), MemoryError)

    monkeypatch.setattr(SegmentPlan, "__call__", stopped)
    with pytest.raises(RuntimeError, match="another thread"):
        update(pk.ones(2))


def test_another_thread_sees_and_may_overwrite_what_is_pending():
    inner = pk.fuse(lambda v: v * 2)

    @pk.fuse
    def outer(x, y):
        with ThreadPoolExecutor(1) as pool:
            x += 1
            seen = pool.submit(x.tolist).result()
            before = y + x
            pool.submit(y.fill, 0).result()
            x += 1
            return seen, pool.submit(inner, x + before).result().tolist()

    assert outer(pk.ones(2), pk.ones(2)) == ([2, 2], [12, 12])


def test_threads_may_keep_reading_what_a_fused_function_is_making():
    latest, is_done, sums = [pk.zeros(20_000)], threading.Event(), []

    def watch():
        while not is_done.is_set():
            view = latest[0]
            sums.append(float(pk.max(view) - pk.min(view)))

    @pk.fuse
    def count():
        for _ in range(3000):
            latest[0] = latest[0] + 1

    with ThreadPoolExecutor(2) as pool:
        watchers = [pool.submit(watch) for _ in range(2)]
        try:
            count()
        finally:
            is_done.set()
    assert [each.result() for each in watchers] == [None, None]
    assert latest[0][0] == 3000 and not any(sums)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_another_threads_call_sees_its_work_and_can_fuse():
    x, inside, leave = pk.ones(2), threading.Event(), threading.Event()

    @pk.fuse
    def waits():
        x.__iadd__(1)
        inside.set()
        leave.wait()

    def child():
        assert pk.fuse(lambda: x * 2)().tolist() == (pk.Tensor(x) * 2).tolist() == [4, 4]

    (thread := threading.Thread(target=waits)).start()
    inside.wait()
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    leave.set()
    thread.join()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def test_a_profile_inside_counts_its_own_kernels():
    @pk.fuse
    def measured(x):
        y = x + 1
        with pk.profile() as profile:
            z = y * 2
        return z, list(profile.by_label)

    assert measured(pk.ones(2))[1] == ["multiply"]
