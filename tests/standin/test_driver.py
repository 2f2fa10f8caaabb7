"""Devices, streams, events, pools and copies."""

import ctypes
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from standin import harness
from standin.build import build
from standin.harness import NOT_READY, DriverError, Gpu

pytestmark = pytest.mark.simulated
gpu = harness.gpu

ADD = "KERNEL(k) { ARG(int, 0)[I] += args.w[1]; }"
SPIN = "KERNEL(k) { while (!*ARG(volatile int, 0)); ARG(int, 0)[1] = 7; }"
LEGACY, PER_THREAD = 1, 2


def test_a_program_finds_it_through_the_library_path():
    script = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); print(cuda.cuCtxSynchronize(), "
    script += "cuda.cuInit(0), hasattr(cuda, 'standin_count'), hasattr(cuda, 'cuMemAlloc'))"
    settings = os.environ | {"LD_LIBRARY_PATH": str(build()), "STANDIN_DEVICES": "0"}
    output = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert output == "3 100 True False\n"


def test_the_environment_describes_the_devices(tmp_path):
    gpu = Gpu(tmp_path, STANDIN_DEVICES="3", STANDIN_ARCHS="90,86", STANDIN_MEMORY_MB="8")
    assert [gpu.get("cuDeviceGetAttribute", 76, device) for device in range(3)] == [0, 6, 6]
    name = ctypes.create_string_buffer(32)
    gpu.call("cuDeviceGetName", name, 32, 2)
    assert name.value == b"Simulated GPU"
    with pytest.raises(DriverError, match="INVALID_DEVICE"):
        gpu.get("cuDeviceGet", 3)
    address = gpu.get("cuMemAlloc_v2", 6 << 20)
    with pytest.raises(DriverError, match="OUT_OF_MEMORY"):
        gpu.get("cuMemAllocFromPoolAsync", 6 << 20, gpu.pool(), 0)
    gpu.call("cuMemFree_v2", address)
    gpu.get("cuMemAllocFromPoolAsync", 6 << 20, gpu.pool(), 0)


def test_each_thread_has_its_own_context_stack(gpu):
    gpu.call("cuCtxPushCurrent_v2", gpu.contexts[1])
    assert gpu.get("cuCtxGetDevice") == 1
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(gpu.get, "cuCtxGetCurrent").result() == 0
    assert gpu.get("cuCtxPopCurrent_v2") == gpu.contexts[1]
    assert gpu.get("cuCtxGetDevice") == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_cannot_use_the_driver(gpu):
    if (child := os.fork()) == 0:
        os._exit(gpu.status("cuInit", 0) * 10 + gpu.status("cuCtxSynchronize"))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 33


def test_a_wait_runs_only_what_it_depends_on(gpu):
    cells, address = gpu.pinned(4)
    blocking, free = gpu.get("cuStreamCreate", 0), gpu.get("cuStreamCreate", 1)
    for index, stream in enumerate([LEGACY, blocking, PER_THREAD, free]):
        gpu.launch(gpu.kernel(ADD), address + 4 * index, 1, stream=stream)
    assert cells.tolist() == [0, 0, 0, 0]
    gpu.call("cuStreamSynchronize", blocking)
    assert cells.tolist() == [1, 1, 0, 0]
    gpu.wait(LEGACY)
    assert cells.tolist() == [1, 1, 1, 0]
    gpu.call("cuCtxSynchronize")
    assert cells.tolist() == [1, 1, 1, 1]


def test_an_event_orders_a_copy_between_devices(gpu):
    source = gpu.get("cuMemAllocFromPoolAsync", 4, gpu.pool(), 0)
    start, ready = gpu.get("cuEventCreate", 0), gpu.get("cuEventCreate", 0)
    gpu.call("cuEventRecord", start, 0)
    gpu.call("cuMemsetD8Async", source, 0, 4, 0)
    gpu.launch(gpu.kernel(ADD), source, 5)
    gpu.call("cuEventRecord", ready, 0)
    elapsed = np.zeros(1, np.float32)
    assert gpu.status("cuEventElapsedTime_v2", elapsed, start, ready) == NOT_READY
    gpu.use(1)
    target = gpu.get("cuMemAlloc_v2", 4)
    gpu.call("cuStreamWaitEvent", 0, ready, 0)
    gpu.call("cuMemcpyPeerAsync", target, gpu.contexts[1], source, gpu.contexts[0], 4, 0)
    assert gpu.download(target, np.zeros(1, np.int32))[0] == 5
    gpu.call("cuEventElapsedTime_v2", elapsed, start, ready)
    assert elapsed[0] > 0
    assert [gpu.get("cuPointerGetAttribute", key, target) for key in (2, 8, 9)] == [2, 0, 1]
    assert gpu.count("bytes_between_devices") == gpu.count("bytes_to_host") == 4
    assert gpu.count("cuLaunchKernel") == 1


def test_pageable_memory_is_read_at_once_and_pinned_memory_later(gpu):
    pageable, (pinned, _) = np.zeros(1, np.int32), gpu.pinned(1)
    early, late = gpu.upload(pageable), gpu.upload(pinned)
    pageable[0] = pinned[0] = 9
    assert gpu.download(early, pageable)[0] == 0
    assert gpu.download(late, pageable)[0] == 9
    assert gpu.download(early, pinned)[0] == 9
    gpu.wait()
    assert pinned[0] == 0


def test_a_pool_keeps_freed_memory_until_trimmed(gpu):
    pool, size = gpu.pool(), np.zeros(1, np.uint64)
    gpu.call("cuMemPoolSetAttribute", pool, 4, np.array([2**64 - 1], np.uint64))
    address = gpu.get("cuMemAllocFromPoolAsync", 4 << 20, pool, 0)
    assert gpu.count("live_allocations") == 1
    gpu.launch(gpu.kernel(ADD), address, 1)
    gpu.call("cuMemFreeAsync", address, 0)
    gpu.call("cuCtxSynchronize")
    gpu.call("cuMemPoolGetAttribute", pool, 5, size)
    assert (size[0], gpu.count("live_allocations")) == (4 << 20, 0)
    gpu.call("cuMemPoolTrimTo", pool, 0)
    assert gpu.get("cuMemGetInfo_v2", size) == size[0] == 2 << 30


def test_a_query_returns_while_a_kernel_spins_on_mapped_memory(gpu):
    cells, address = gpu.pinned(2)
    gpu.launch(gpu.kernel(SPIN), address, grid=20, block=256)
    assert [gpu.status("cuStreamQuery", 0) for _ in range(3)] == [NOT_READY] * 3
    cells[0] = 1
    gpu.wait()
    assert cells[1] == 7


def test_other_threads_can_work_during_a_wait(gpu):
    cells, address = gpu.pinned(2)
    stream = gpu.get("cuStreamCreate", 1)
    gpu.launch(gpu.kernel(SPIN), address, stream=stream)
    waiter = threading.Thread(target=gpu.call, args=("cuStreamSynchronize", stream), daemon=True)
    waiter.start()
    gpu.launch(gpu.kernel(ADD), address, 1)
    gpu.wait()
    waiter.join(30)
    assert cells[1] == 7
