"""Each rule of the stand-in fires, with the right code and one line that names the cause."""

import contextlib
import ctypes
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from standin import harness
from standin.harness import DriverError, Gpu, compile_cubin

pytestmark = pytest.mark.simulated
gpu = harness.gpu

STORE = "KERNEL(k) { ARG(int, 0)[I] = 1; }"
PARTIAL = """asm volatile(
    "{ .reg .pred p; setp.eq.u32 p, 0, 0; barrier.red.or.pred p, 1, 32, p; }" ::: "memory");"""


@pytest.fixture
def fails(capfd):
    @contextlib.contextmanager
    def check(code, cause):
        with pytest.raises(DriverError, match=f"^CUDA_ERROR_{code}$"):
            yield
        (line,) = capfd.readouterr().err.splitlines()
        assert re.search(cause, line), line

    return check


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ("p[T + 1] = 1;", "ILLEGAL_ADDRESS", "outside an allocation of 256 bytes"),
        ("p[0] = p[-1];", "ILLEGAL_ADDRESS", "outside every allocation"),
        ("*ARG(int, 3) = 1;", "ILLEGAL_ADDRESS", "null pointer"),
        ("*(int4*)(p + 1) = {1, 2, 3, 4};", "MISALIGNED_ADDRESS", "misaligned"),
        ("int a[9]; a[*p] = 1; *p = a[p[1] + 999];", "ILLEGAL_ADDRESS", "outside local"),
        ("s[T + 1] = 1; __syncthreads(); p[T] = s[T];", "ILLEGAL_ADDRESS", "outside its shared"),
        ("if (T == 5) return; __syncthreads(); *p = 1;", "LAUNCH_FAILED", "1 threads miss"),
        (
            "if (T < 32) *p = __syncthreads_or(T); else __syncthreads();",
            "LAUNCH_FAILED",
            "miss this barrier",
        ),
        ("if (T != 5) *p = __shfl_sync(~0u, T, 0);", "LAUNCH_FAILED", "miss this warp operation"),
        ("*p = __shfl_sync(1, T, 0);", "ILLEGAL_INSTRUCTION", "leaves out the lane"),
        ("s[T] = 1; __syncthreads(); s[T] = T; p[T] = s[T ^ 1];", "LAUNCH_FAILED", "race"),
        ("s[T] = 1; __syncthreads(); int v = s[0]; s[T] = 2; p[T] = v;", "LAUNCH_FAILED", "race"),
        (
            "s[T] = 1; __syncthreads(); s[T] = T; __syncwarp(); p[T] = s[T ^ 32];",
            "LAUNCH_FAILED",
            "race",
        ),
        ("if (T) s[T] = 1; __syncthreads(); p[T] = s[T ^ 1];", "LAUNCH_FAILED", "nobody wrote"),
        (f"if (T % 2) {PARTIAL}", "LAUNCH_FAILED", "only a part of a warp"),
        (
            f"s[T] = 1; __syncthreads(); s[T] = T; if (T < 32) {{ {PARTIAL} p[T] = s[T + 32]; }}",
            "LAUNCH_FAILED",
            "race",
        ),
        ("cudaGraphSetConditional(16, 0);", "LAUNCH_FAILED", "not that of a loop"),
        ("__trap();", "LAUNCH_FAILED", "trap"),
    ],
)
def test_a_faulty_kernel_poisons_its_context_alone(gpu, fails, body, code, cause):
    source = f"KERNEL(k) {{ __shared__ int s[64]; int* p = ARG(int, 0); {body} }}"
    with fails(code, rf"kernel k, PTX line \d+, block \(0,0,0\), thread \(\d+,0,0\): .*{cause}"):
        gpu.run(source, np.zeros(64, np.int32), block=64)
    with pytest.raises(DriverError, match=code):
        gpu.get("cuMemAlloc_v2", 8)
    gpu.use(1)
    assert gpu.run(STORE, np.zeros(1, np.int32))[0] == 1


def test_a_cooperative_grid_must_be_resident(gpu, fails):
    kernel, words = gpu.kernel(STORE), np.full(6, gpu.upload(np.zeros(9, np.int32)), np.uint64)
    rest = 1, 1, 1, 1, 1, 0, 0, np.array([words.ctypes.data], np.uint64)
    gpu.call("cuLaunchCooperativeKernel", kernel, 8, *rest)
    with fails("COOPERATIVE_LAUNCH_TOO_LARGE", "resident"):
        gpu.call("cuLaunchCooperativeKernel", kernel, 9, *rest)


def test_a_graph_keeps_only_the_order_that_it_was_given(gpu, fails):
    graph, address = gpu.get("cuGraphCreate", 0), gpu.upload(np.zeros(1, np.int32))

    def add_memset(value, *after):
        node = np.array([address, 4, 4 << 32 | value, 1, 1], np.uint64)
        earlier = np.array(after, np.uint64), len(after)
        return gpu.get("cuGraphAddMemsetNode", graph, *earlier, node, gpu.contexts[0])

    def result():
        gpu.call("cuGraphLaunch", gpu.get("cuGraphInstantiateWithFlags", graph, 0), 0)
        return gpu.download(address, np.zeros(1, np.int32))[0]

    nodes = add_memset(1), add_memset(2)
    assert result() == 1
    add_memset(3, *nodes)
    assert result() == 3
    loop = np.array([13, *[0] * 30, 1], np.uint64)
    with fails("INVALID_VALUE", "unused bytes"):
        gpu.get("cuGraphAddNode_v2", graph, 0, 0, 0, loop)
    graph = gpu.get("cuGraphCreate", 0)
    gpu.get("cuGraphConditionalHandleCreate", graph, gpu.contexts[0], 1, 1)
    with fails("INVALID_VALUE", "has no node"):
        result()


@pytest.mark.parametrize("text", ["pmevent 1;", "bar.sync 1, 64;"])
def test_an_unknown_instruction_fails_the_load(gpu, fails, text):
    with fails("INVALID_PTX", r"kernel k, PTX line \d+: unknown instruction"):
        gpu.kernel(f'KERNEL(k) {{ asm volatile("{text}"); }}')


def test_only_a_cubin_of_the_right_architecture_with_ptx_loads(tmp_path, fails):
    gpu = Gpu(tmp_path, STANDIN_ARCHS="90,80")
    with fails("INVALID_IMAGE", "-lineinfo"):
        gpu.get("cuModuleLoadData", compile_cubin(STORE, lineinfo=False))
    with fails("INVALID_IMAGE", "not a cubin"):
        gpu.get("cuModuleLoadData", b".version 9.0")
    gpu.use(1)
    with fails("NO_BINARY_FOR_GPU", "sm_90 does not run on sm_80"):
        gpu.kernel(STORE)


def test_a_kernel_cannot_use_a_host_pointer(gpu, fails):
    host = np.zeros(1, np.int32)
    gpu.launch(gpu.kernel(STORE), host.ctypes.data)
    with fails("ILLEGAL_ADDRESS", "host pointer"):
        gpu.wait()


def test_nothing_of_one_device_works_on_another(gpu, fails):
    kernel, address = gpu.kernel(STORE), gpu.get("cuMemAlloc_v2", 4)
    stream, event = gpu.get("cuStreamCreate", 0), gpu.get("cuEventCreate", 0)
    gpu.use(1)
    with fails("INVALID_HANDLE", "module was loaded in another context"):
        gpu.launch(kernel, address)
    with fails("INVALID_HANDLE", "stream belongs to another context"):
        gpu.launch(gpu.kernel(STORE), address, stream=stream)
    with fails("INVALID_HANDLE", "different contexts"):
        gpu.call("cuEventRecord", event, 0)
    with fails("INVALID_VALUE", "another device"):
        gpu.call("cuMemsetD8Async", address, 0, 4, 0)
    gpu.launch(gpu.kernel(STORE), address)
    with fails("ILLEGAL_ADDRESS", "another device"):
        gpu.wait()


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"size": 40}, "takes 48 bytes of parameters, and got 40"),
        ({"size": 56}, "got 56"),
        ({"grid": 0}, "grid is empty"),
        ({"block": 1025}, "block is empty or too large"),
        ({"shared": 49153}, "48 KB"),
    ],
)
def test_a_bad_launch_is_refused(gpu, fails, shape, cause):
    with fails("INVALID_VALUE", cause):
        gpu.launch(gpu.kernel(STORE), **shape)
    gpu.wait()


def test_bad_sizes_and_stale_handles_are_refused(gpu, fails):
    address, stream = gpu.get("cuMemAlloc_v2", 4), gpu.get("cuStreamCreate", 0)
    with fails("INVALID_VALUE", "size is 0"):
        gpu.get("cuMemAlloc_v2", 0)
    with fails("INVALID_VALUE", "outside its allocation"):
        gpu.download(address, np.zeros(2, np.int32))
    gpu.call("cuMemFree_v2", address)
    with fails("INVALID_VALUE", "not a live allocation"):
        gpu.call("cuMemFree_v2", address)
    gpu.call("cuStreamDestroy_v2", stream)
    with fails("INVALID_HANDLE", "destroyed"):
        gpu.call("cuStreamSynchronize", stream)
    gpu.launch(gpu.kernel(STORE), address)
    with fails("ILLEGAL_ADDRESS", "freed"):
        gpu.wait()


def test_device_memory_starts_as_garbage_and_crashes_a_host_that_reads_it(gpu):
    address = gpu.get("cuMemAlloc_v2", 8)
    assert gpu.download(address, np.zeros(1))[0] > 1e200
    script = "import ctypes, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    script += f"ctypes.c_int.from_address({address}).value"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGSEGV


def test_pooled_memory_cannot_be_used_before_its_allocation(gpu, fails):
    address = gpu.get("cuMemAllocFromPoolAsync", 4, gpu.pool(), gpu.get("cuStreamCreate", 1))
    gpu.launch(gpu.kernel(STORE), address)
    with fails("ILLEGAL_ADDRESS", "not ordered after the allocation"):
        gpu.call("cuCtxSynchronize")


@pytest.mark.parametrize("use_runs_first", [False, True])
def test_pooled_memory_cannot_be_freed_out_of_order(gpu, fails, use_runs_first):
    address, other = (
        gpu.get("cuMemAllocFromPoolAsync", 4, gpu.pool(), 0),
        gpu.get("cuStreamCreate", 1),
    )
    gpu.wait()
    gpu.launch(gpu.kernel(STORE), address, stream=other)
    gpu.call("cuMemFreeAsync", address, 0)
    with fails("ILLEGAL_ADDRESS", "not ordered before the free" if use_runs_first else "freed"):
        gpu.wait(other if use_runs_first else 0)
        gpu.wait(other)


def test_a_call_needs_a_current_context(gpu, fails):
    gpu.call("cuCtxPopCurrent_v2", ctypes.c_void_p())
    with fails("INVALID_CONTEXT", "no current context"):
        gpu.get("cuMemAlloc_v2", 4)
