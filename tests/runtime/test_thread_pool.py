"""The threads that help with launches on the OpenMP space."""

import os

import pytest
from support import run_script

pytestmark = pytest.mark.host

THREADS = """
import os
import time

@pk.workunit
def add(i, acc, x):
    acc += x[i]

def total():
    return pk.parallel_reduce(500_000, add, x=np.ones(500_000))

def wait_for(condition):
    while not condition():
        time.sleep(0.01)

others = set(os.listdir("/proc/self/task"))

def pool():
    return sorted(map(int, set(os.listdir("/proc/self/task")) - others))

def is_asleep(thread):
    return open(f"/proc/self/task/{thread}/stat").read().rpartition(")")[2].split()[0] == "S"
"""


def run(tmp_path, script, **environment):
    environment = {"PKPORT_SPACE": "OpenMP", "OMP_WAIT_POLICY": None} | environment
    return run_script(tmp_path, THREADS + script, **environment).split()


def test_nothing_waits_for_a_thread_that_never_runs(tmp_path):
    script = """
import ctypes
import signal
from pkport.parallel.replay import Replay

@pk.workunit
def count(i, acc, final, x):
    acc += 1
    if final:
        x[i] = acc

total()
libc, (thread,) = ctypes.CDLL(None), pool()
wait_for(lambda: is_asleep(thread))
libc.signal(signal.SIGUSR1, libc.pause)  # a handler that never returns
libc.tgkill(os.getpid(), thread, signal.SIGUSR1)
x, square = np.zeros(500_000, int), pk.asarray(np.ones((300, 300)))
Replay([pk.prepare(pk.parallel_scan, len(x), count, x=x)]).run()
print(total(), x[-1], np.asarray(square @ square).min(), flush=True)
os._exit(0)
"""
    assert run(tmp_path, script, OMP_NUM_THREADS=2) == ["500000.0", "500000", "300.0"]


@pytest.mark.parametrize("policy", [None, "passive"])
def test_idle_threads_sleep_and_a_launch_wakes_them_all(tmp_path, policy):
    script = """
@pk.workunit
def meet(i, arrived, n):
    pk.atomic_add(arrived, [0], 1)
    while pk.atomic_fetch_add(arrived, [0], 0) < n:
        pass

for n in 3, 23, 7:
    pk.set_num_threads(n)
    pk.parallel_for(n, meet, arrived=np.zeros(1, int), n=n)
    wait_for(lambda: all(map(is_asleep, pool())))
    print({total() for _ in range(100)})
"""
    assert run(tmp_path, script, OMP_WAIT_POLICY=policy) == ["{500000.0}"] * 3


def test_threads_end_with_their_python_thread_and_before_a_fork(tmp_path):
    script = """
import threading

print(total(), len(pool()), flush=True)
if not os.fork():
    os._exit(0)
wait_for(lambda: not pool())
(thread := threading.Thread(target=lambda: print(total(), len(pool())))).start()
thread.join()
wait_for(lambda: not pool())
"""
    assert run(tmp_path, script, OMP_NUM_THREADS=3) == ["500000.0", "2", "500000.0", "3"]


def test_bound_threads_take_a_place_each(tmp_path):
    cores = sorted(os.sched_getaffinity(0))[:2]
    script = "total(); print(*os.sched_getaffinity(0), *os.sched_getaffinity(*pool()))"
    places = ",".join(f"{{{core}}}" for core in cores)
    output = run(tmp_path, script, OMP_NUM_THREADS=2, OMP_PLACES=places, OMP_PROC_BIND="spread")
    assert output == [str(cores[0]), str(cores[-1])]


def test_limits_from_threadpoolctl_and_joblib_reach_the_launches(tmp_path):
    pytest.importorskip("joblib")
    script = """
import joblib
import threadpoolctl

square = pk.asarray(np.ones((300, 300)))
for limit, user_api in (1, None), (1, "openmp"), (3, "openmp"):
    with threadpoolctl.threadpool_limits(limit, user_api):
        total(), square @ square
    print(len(pool()))
print(pk.get_num_threads())
os.environ.pop("OMP_NUM_THREADS")
with joblib.parallel_config("loky", inner_max_num_threads=1):
    print(*joblib.Parallel(2)([joblib.delayed(pk.get_num_threads)()]))
"""
    assert run(tmp_path, script, OMP_NUM_THREADS=4) == ["0", "0", "2", "4", "1"]
