"""How the driver is used: the GIL, the pool's threshold and peer access."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends.cuda import kit
from backends.cuda.kit import add_one, double, on, on_gpu, overrun, running

import pkport as pk
from pkport.parallel.replay import Replay

pytestmark = pytest.mark.simulated


def test_calls_that_can_block_are_made_without_the_gil():
    names = (
        *("cuLaunchKernel", "cuLaunchCooperativeKernel", "cuGraphLaunch", "cuMemsetD8Async"),
        *("cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyPeerAsync"),
        *("cuEventRecord", "cuStreamWaitEvent", "cuMemFreeAsync", "cuMemFree_v2"),
        *("cuStreamSynchronize", "cuCtxSynchronize"),
    )

    def exercise():
        x, instance = pk.ones(100), pk.ExecutionSpaceInstance(pk.Cuda, "new")
        pk.parallel_for(on(instance, 100), double, y=np.zeros(100), x=np.ones(100))
        pk.parallel_scan(on(instance, 100), running, y=pk.View([100], space=pk.CudaUVMSpace), x=x)
        for persistent in False, True:
            Replay([pk.prepare(pk.parallel_for, 100, add_one, x=x)], persistent).run(iter=2)
        x.to_device(1).__dlpack__()
        pk.fence()
        return np.array([[kit.count(name + end) for name in names] for end in ("", "_with_gil")])

    before = exercise()
    calls, with_gil = exercise() - before
    assert calls.all()
    assert dict(zip(names, with_gil, strict=True)) == dict.fromkeys(names, 0)


def test_python_runs_while_a_launch_waits_for_room_in_the_queue(tmp_path):
    source = """
        import threading
        import time

        @pk.workunit
        def spin(i, flag):
            while pk.atomic_fetch_add(flag, [0], 0) == 0:
                pass

        flag, x = pk.View([1], pk.int32, space=pk.CudaUVMSpace), pk.View([4])
        on_host = flag.data

        def open_the_gate():
            while kit.count("cuLaunchKernel") <= 4:
                time.sleep(0.01)
            on_host[0] = 1

        threading.Thread(target=open_the_gate).start()
        pk.parallel_for(1, spin, flag=flag)
        for _ in range(10):
            pk.parallel_for(4, kit.add_one, x=x)
        print(x[0])
    """
    assert kit.run(tmp_path, source, STANDIN_QUEUE_DEPTH=4) == "10.0\n"


def test_a_fault_keeps_its_label_while_other_threads_launch_and_wait(monkeypatch):
    """A short queue keeps the launching threads inside the driver, with the GIL released."""
    monkeypatch.setenv("STANDIN_QUEUE_DEPTH", "2")
    faults = []

    def attempt(action, *arguments, **keywords):
        try:
            action(*arguments, **keywords)
        except IndexError as error:
            faults.append(error.__notes__[-1])
        except RuntimeError as error:
            assert "may have skipped this thread's launches" in str(error)

    def work(x, number):
        where = on(pk.ExecutionSpaceInstance(pk.Cuda, "new" if number % 2 else None), 4)
        for step in range(150):
            attempt(pk.parallel_for, f"harmless {number} {step}", where, add_one, x=x)
            if number == 0:
                attempt(pk.parallel_for, "culprit", where, overrun, x=x)
            if number == 0 or step % 10 == 0:
                attempt(pk.fence)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [pk.View([4]) for _ in range(4)], range(4)))
    attempt(pk.fence)
    assert 150 <= len(faults) <= 300  # the first thread to wait hears it, and so does its launcher
    assert all("'overrun', labelled 'culprit'" in note for note in faults)


def test_the_pool_keeps_freed_memory_however_much_is_in_use(tmp_path):
    source = """
        library, live = kit.Library(), pk.View([32 << 20], pk.uint8)

        def show_taken():
            pk.fence()
            print(64 - round(library.free_memory() / 2**20))

        for megabytes in 8, 24:
            pk.View([megabytes << 20], pk.uint8)
            show_taken()
        del live
        show_taken()
    """
    assert kit.run(tmp_path, source, STANDIN_MEMORY_MB=64).split() == ["40", "48", "16"]


@pytest.mark.parametrize(
    ("missing", "setup", "through_host"),
    [
        ("", "", 0),
        ("", "here.inside(kit.call, 'cuCtxEnablePeerAccess', kit.Library(1).context, 0)", 0),
        ("peers", "", 3 * 64),
    ],
    ids=["connected", "enabled by another library", "not connected"],
)
def test_copies_between_gpus_are_direct_where_they_can_be(tmp_path, missing, setup, through_host):
    source = f"""
        here = kit.Library()
        {setup}
        there = pk.full(64, 3, dtype=pk.uint8).to_device(1)
        foreign = pk.asarray(kit.InterfaceArray(here, 64, 5)).to_device(1)
        print(there.to_device(0)[-1], foreign[-1], kit.count("bytes_through_host"))
    """
    assert kit.run(tmp_path, source, STANDIN_MISSING=missing) == f"3 5 {through_host}\n"


def test_a_kernel_still_may_not_reach_a_peers_view():
    there = on_gpu([1.0]).to_device(1)
    with pytest.raises(pk.DeviceError, match="'x' is on GPU 1"):
        pk.parallel_for(1, add_one, x=there)
