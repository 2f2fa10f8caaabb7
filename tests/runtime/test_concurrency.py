"""Launches from several Python threads, and from forked processes."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import load_module, run_script

import pkport as pk

HOSTS = pytest.mark.parametrize("host", [pk.OpenMP, pk.Serial], ids=lambda each: each.name)


@pk.workunit
def add(i, acc, x):
    acc += x[i]


@HOSTS
def test_threads_that_launch_a_new_kernel_together_compile_it_once(tmp_path, host):
    unseen = secrets.randbits(40)
    source = f"@pk.workunit\ndef work(i, acc, k):\n    acc += k + {unseen}\n"
    work, barrier = load_module(tmp_path, source).work, threading.Barrier(4)

    def launch(k):
        barrier.wait()
        return pk.parallel_reduce(pk.RangePolicy(host, 0, 100_000), work, k=k)

    with pk.profile() as profile, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch, range(4))) == [100_000 * (k + unseen) for k in range(4)]
    assert (profile.launches, profile.compiles) == (4, 1)


@HOSTS
def test_each_thread_gets_its_own_results_and_faults(host):
    policy = pk.RangePolicy(host, 0, 100_000)

    def launch(k):
        x = np.full(100_000, k, [int, float][k % 2])
        with pytest.raises(IndexError, match=f"with size {k}\\b"):
            pk.parallel_reduce(policy, add, x=x[:k])
        return pk.parallel_reduce(policy, add, x=x)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch, range(60))) == [100_000 * k for k in range(60)]


@HOSTS
def test_two_launches_run_at_the_same_time(tmp_path, host):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        @pk.workunit
        def meet(i, arrived):
            pk.atomic_add(arrived, [0], 1)
            while pk.atomic_fetch_add(arrived, [0], 0) < 2:
                pass

        arrived = np.zeros(1, int)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: pk.parallel_for(1, meet, arrived=arrived), range(2)))
        print(arrived[0])
        """
    assert run_script(tmp_path, script, PKPORT_SPACE=host.name) == "2\n"


def test_the_process_exits_while_a_daemon_thread_is_in_a_kernel(tmp_path):
    script = """
        import threading
        import time

        @pk.workunit
        def spin(i, started):
            while True:
                pk.atomic_exchange(started, [0], 1)

        started = np.zeros(1, int)
        launch = pk.prepare(pk.parallel_for, 4, spin, started=started)
        threading.Thread(target=launch, daemon=True).start()
        while not started[0]:
            time.sleep(0.01)
        print("leaving")
        """
    assert run_script(tmp_path, script, PKPORT_SPACE="OpenMP") == "leaving\n"


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_children_can_launch_and_compile_after_the_parent_has(tmp_path, method):
    script = f"""
        import multiprocessing

        @pk.workunit
        def add(i, acc, x):
            acc += x[i]

        def total(dtype):
            return pk.parallel_reduce(500_000, add, x=np.ones(500_000, dtype))

        if __name__ == "__main__":
            print(total(int))
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                print(*pool.map_async(total, [int, float]).get(timeout=60))
            print(total(int))
        """
    output = run_script(tmp_path, script, PKPORT_SPACE="OpenMP", OMP_NUM_THREADS=3)
    assert output.split() == ["500000", "500000", "500000.0", "500000"]
