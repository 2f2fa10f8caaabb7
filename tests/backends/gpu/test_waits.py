"""What a wait brings: faults, prints and Ctrl-C."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends.gpu import kit
from backends.gpu.kit import (
    FIRST,
    SPACE,
    add_one,
    on_gpu,
    overrun,
    running,
    total,
)

import pkport as pk

pytestmark = pytest.mark.gpu

WAITS = {
    "fence": lambda v: pk.fence(),
    "instance": lambda v: pk.ExecutionSpaceInstance(SPACE).fence(),
    "reduction": lambda v: pk.parallel_reduce(4, total, x=v),
    "scan": lambda v: pk.parallel_scan(4, running, y=pk.View([4]), x=v),
    "host array": lambda v: pk.parallel_for(4, add_one, x=np.zeros(4)),
    "element": lambda v: v[0],
    "data": lambda v: v.data,
    "printing": str,
    "pickling": pickle.dumps,
    "copy to the host": lambda v: v.to_device("cpu"),
    "copy from the host": lambda v: v.from_numpy(np.ones(4)),
}
if SPACE is pk.Cuda:
    WAITS["dlpack"] = lambda v: v.__dlpack__(stream=-1)
    WAITS["interface"] = lambda v: v.__cuda_array_interface__


@pytest.mark.parametrize("wait", WAITS)
def test_a_fault_is_raised_once_at_the_next_wait(wait):
    x, other = on_gpu(np.zeros(4)), on_gpu(np.ones(4))
    pk.parallel_for(4, overrun, x=x)
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 of 'x' with size 4"):
        WAITS[wait](other)
    assert pk.parallel_reduce(4, total, x=other) == 4


def test_a_fault_names_its_launch_and_later_launches_do_nothing():
    x, y = pk.View([4]), pk.View([4])
    pk.parallel_for("before", 4, add_one, x=y)
    pk.parallel_for("harmless", 3, overrun, x=x)
    pk.parallel_for("culprit", 4, overrun, x=x)
    pk.parallel_for("after", 4, add_one, x=y)
    pk.parallel_for("again", 9, overrun, x=x)
    with pytest.raises(IndexError, match=r"x\[i \+ 1\] = 1") as caught:
        pk.fence()
    assert f"'overrun', labelled 'culprit', on {FIRST.title}" in caught.value.__notes__[-1]
    assert list(y) == [1] * 4


def test_a_fault_names_its_launch_among_thousands():
    x = pk.View([2])
    with pytest.raises(IndexError, match="labelled 'step 4500'"):
        for step in range(5000):
            pk.parallel_for(f"step {step}", 1 + (step == 4500), overrun, x=x)
        pk.fence()


def test_faulted_threads_still_join_a_reduction_and_a_scan():
    x, y = on_gpu(np.ones(9000)), pk.View([9000])
    with pytest.raises(IndexError):
        pk.parallel_reduce(9000, total, x=x[:4100])
    with pytest.raises(IndexError):
        pk.parallel_scan(9000, running, y=y, x=x[:4100])
    assert pk.parallel_reduce(9000, total, x=x) == pk.parallel_scan(9000, running, y=y, x=x) == 9000


def test_a_fault_that_nobody_waits_for_fails_the_program(tmp_path):
    source = """
        pk.parallel_for(4, kit.overrun, x=pk.View([4]))
        print("done")
    """
    status, output, errors = kit.outcome(tmp_path, source)
    assert (status, output) == (1, "done\n")
    assert "IndexError: index 4" in errors
    assert "launch of 'overrun'" in errors


def test_a_thread_hears_that_another_threads_fault_may_have_cost_it_work():
    x, y = pk.View([4]), pk.View([4])
    with ThreadPoolExecutor(1) as other:
        pk.parallel_for(4, overrun, x=x)
        other.submit(pk.parallel_for, 4, add_one, x=y).result()
        with pytest.raises(IndexError):
            pk.fence()
        with pytest.raises(RuntimeError, match="may have skipped this thread's launches"):
            other.submit(pk.fence).result()
        assert other.submit(pk.parallel_reduce, 4, total, x=y).result() == 0


def test_a_thread_hears_its_own_fault_though_another_waited_first():
    x = pk.View([4])
    with ThreadPoolExecutor(1) as other:
        other.submit(pk.parallel_for, 4, overrun, x=x).result()
        for wait in pk.fence, lambda: other.submit(pk.fence).result():
            with pytest.raises(IndexError, match="index 4"):
                wait()
        other.submit(pk.fence).result()


def test_the_fault_of_a_thread_that_has_ended_is_not_lost():
    with ThreadPoolExecutor(1) as other:
        other.submit(pk.parallel_for, 4, overrun, x=pk.View([4])).result()
    with pytest.raises(IndexError):
        pk.fence()


def test_threads_reduce_at_once_and_each_gets_its_own_result():
    def sums(value):
        x = on_gpu(np.full(3000, float(value)))
        return {pk.parallel_reduce(3000, total, x=x) for _ in range(10)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(sums, range(4))) == [{3000 * value} for value in range(4)]


def test_a_wait_ends_though_another_thread_keeps_the_gpu_busy():
    x, y, stop = pk.View([50_000]), on_gpu(np.ones(4)), threading.Event()

    def keep_busy():
        while not stop.wait(0.005):
            pk.parallel_for(50_000, add_one, x=x)

    with ThreadPoolExecutor(2) as pool:
        busy = pool.submit(keep_busy)
        try:
            sums = [pool.submit(pk.parallel_reduce, 4, total, x=y).result(60) for _ in range(3)]
        finally:
            stop.set()
        busy.result()
    assert sums == [4] * 3


@pk.workunit
def say(i, number):
    print("item", i, number)


def test_prints_appear_at_the_wait_in_the_order_of_their_launches(capsys):
    pk.parallel_for(300, say, number=0.5)
    pk.parallel_for(1, say, number=1.5)
    pk.parallel_for(4, overrun, x=pk.View([4]))
    with pytest.raises(IndexError):
        pk.fence()
    *first, last = capsys.readouterr().out.splitlines()
    assert (sorted(first), last) == (sorted(f"item {i} 0.5" for i in range(300)), "item 0 1.5")
    pk.fence()
    assert capsys.readouterr().out == ""


def test_prints_appear_at_the_end_of_the_program(tmp_path):
    source = """
        @pk.workunit
        def greet(i):
            print("hello", i)

        pk.parallel_for(1, greet)
    """
    assert kit.run(tmp_path, source) == "hello 0\n"


def test_too_much_printing_is_reported_and_spoils_no_result(capsys):
    @pk.workunit
    def chatter(i, x):
        print(i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i, i)
        x[i] = 1

    x = pk.View([40_000])
    pk.parallel_for(40_000, chatter, x=x)
    with pytest.raises(RuntimeError, match="more than 8 MiB"):
        pk.fence()
    assert 30_000 < capsys.readouterr().out.count("\n") < 40_000
    assert x.data.all()
    pk.parallel_for(1, say, number=0.5)
    pk.fence()
    assert capsys.readouterr().out == "item 0 0.5\n"


def test_ctrl_c_stops_an_endless_kernel_at_each_kind_of_wait(tmp_path):
    source = """
        import signal

        @pk.workunit
        def endless(i, x):
            while x[i] >= 0:
                x[i] += 1

        x = pk.View([64])
        pk.parallel_reduce(64, kit.total, x=x)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for wait in pk.fence, x.to_numpy, lambda: pk.parallel_reduce(64, kit.total, x=x):
            pk.parallel_for(64, endless, x=x)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
            try:
                pk.fence()
            except RuntimeError as error:  # the kernel was slow to stop
                assert "Ctrl-C stopped the launch of 'endless'" in str(error)
            x.fill(1)
            print(pk.parallel_reduce(64, kit.total, x=x))
    """
    assert kit.run(tmp_path, source) == "interrupted\n64.0\n" * 3
