"""Atomics that one thread makes as plain updates, or in private bins, still behave as atomics."""

import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same

import pkport as pk

pytestmark = pytest.mark.host


@pytest.fixture(params=[pk.OpenMP, pk.Serial], ids=["OpenMP", "Serial"])
def on_host(request):
    pk.set_num_threads(2)
    return lambda count: pk.RangePolicy(request.param, 0, count)


@pk.workunit
def fill(i, keys, cursors, out):
    out[pk.atomic_fetch_add(cursors, [keys[i]], 1)] = i


def test_a_counting_sort_gives_each_item_one_place(on_host):
    keys = np.random.default_rng(0).integers(0, 50, 40_000)
    ends = np.cumsum(counts := np.bincount(keys))
    cursors, out = ends - counts, np.zeros_like(keys)
    pk.parallel_for(on_host(len(keys)), fill, keys=keys, cursors=cursors, out=out)
    assert_same(cursors, ends)
    assert_same(keys[out], np.sort(keys))
    assert_same(np.sort(out), np.arange(len(keys)))


@pk.workunit
def take_ticket(i, counter, tickets):
    tickets[i] = pk.atomic_fetch_add(counter, [0], 1)


def test_launches_from_several_threads_take_no_ticket_twice(on_host):
    counter, sizes = np.zeros(1, int), [100_000, 3, 40_000, 20] * 25

    def take(count):
        tickets = np.zeros(count, int)
        pk.parallel_for(on_host(count), take_ticket, counter=counter[:], tickets=tickets)
        return tickets

    with ThreadPoolExecutor(4) as pool:
        tickets = np.concatenate(list(pool.map(take, sizes)))
    assert (np.bincount(tickets) == 1).all() and counter[0] == sum(sizes)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of a fork beside threads
def test_processes_that_share_a_counter_lose_no_update(on_host):
    counter, tickets = np.frombuffer(mmap.mmap(-1, 8), int), np.zeros(100_000, int)
    policy = on_host(len(tickets))
    launch = pk.prepare(pk.parallel_for, policy, take_ticket, counter=counter, tickets=tickets)
    launch()
    child = os.fork()
    try:
        for _ in range(30):
            launch()
    finally:
        if not child:
            os._exit(0)
    os.waitpid(child, 0)
    assert counter[0] == 61 * len(tickets)


@pk.workunit
def work_until_told(i, progress, go_on):
    pk.atomic_add(progress, [0], 1)
    for _ in range(2**62):
        if go_on[0]:
            break


@pk.workunit
def count_until_told(i, progress, go_on):
    for step in range(2**62):
        if step == 5:
            pk.atomic_add(progress, [0], 1)
        if step > 5 and go_on[0]:
            break


@pytest.mark.parametrize("workunit", [work_until_told, count_until_told])
def test_another_thread_sees_a_counter_while_items_run(on_host, workunit):
    """No item ends until this thread has seen its progress."""
    progress, go_on = np.zeros(1, int), pk.View([1], int, trait=pk.Atomic)
    flag, arguments = np.asarray(go_on), {"progress": progress, "go_on": go_on}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(pk.parallel_for, on_host(1000), workunit, **arguments)
        give_up = time.monotonic() + 60
        while not (seen := progress[0]) and not running.done() and time.monotonic() < give_up:
            time.sleep(0.001)
        flag[0] = 1
        running.result()
    assert 0 < seen <= 2 and progress[0] == 1000


def test_a_count_that_is_published_many_times_stays_exact():
    @pk.workunit
    def count_odd(i, count, x):
        for k in range(len(x)):
            pk.atomic_add(count, [0], (x[k] + i) & 1)

    count, x = np.zeros(1, int), np.arange(1_000_000)
    pk.set_num_threads(2)
    pk.parallel_for(pk.RangePolicy(pk.OpenMP, 0, 300), count_odd, count=count, x=x)
    assert count[0] == 300 * 500_000
