"""Stream capture: what it records, and each thing that spoils it."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
from standin import harness
from standin.harness import DriverError

pytestmark = pytest.mark.simulated
gpu = harness.gpu

ADD = "KERNEL(k) { ARG(int, 0)[I] += args.w[1]; }"
LEGACY, BLOCKING, NON_BLOCKING = 1, 0, 1
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


def begin(gpu, flags=NON_BLOCKING, mode=RELAXED):
    stream = gpu.get("cuStreamCreate", flags)
    gpu.call("cuStreamBeginCapture_v2", stream, mode)
    return stream


def end(gpu, stream):
    gpu.call("cuStreamEndCapture", stream, ctypes.byref(graph := ctypes.c_uint64()))
    return graph.value


def recorded(gpu, stream):
    gpu.call("cuEventRecord", event := gpu.get("cuEventCreate", 2), stream)
    return event


def test_captured_work_runs_only_when_its_graph_does(gpu):
    (cells, address), add = gpu.pinned(1), gpu.kernel(ADD)
    stream = begin(gpu)
    gpu.call("cuMemsetD8Async", address, 0, 4, stream)
    gpu.launch(add, address, 5, stream=stream)
    executable = gpu.get("cuGraphInstantiateWithFlags", end(gpu, stream), 0)
    cells[0] = 1
    gpu.call("cuCtxSynchronize")
    assert cells[0] == 1
    gpu.call("cuGraphLaunch", executable, 0)
    gpu.wait()
    assert cells[0] == 5


SPOILERS = {
    "query": (lambda gpu, s: gpu.call("cuStreamQuery", s), "UNSUPPORTED"),
    "wait": (lambda gpu, s: gpu.call("cuStreamSynchronize", s), "UNSUPPORTED"),
    "context": (lambda gpu, s: gpu.call("cuCtxSynchronize"), "UNSUPPORTED"),
    "event": (lambda gpu, s: gpu.call("cuEventQuery", recorded(gpu, s)), "CAPTURED_EVENT"),
    "outside work": (
        lambda gpu, s: gpu.call("cuStreamWaitEvent", s, recorded(gpu, LEGACY), 0),
        "ISOLATION",
    ),
    "legacy joins": (
        lambda gpu, s: gpu.call("cuStreamWaitEvent", LEGACY, recorded(gpu, s), 0),
        "IMPLICIT",
    ),
    "merge": (
        lambda gpu, s: gpu.call("cuStreamWaitEvent", begin(gpu), recorded(gpu, s), 0),
        "MERGE",
    ),
}


@pytest.mark.parametrize("name", SPOILERS)
def test_a_forbidden_call_fails_and_spoils_the_capture(gpu, name):
    stream, (spoil, error) = begin(gpu), SPOILERS[name]
    with pytest.raises(DriverError, match=error):
        spoil(gpu, stream)
    with pytest.raises(DriverError, match="INVALIDATED"):
        end(gpu, stream)
    gpu.call("cuStreamSynchronize", stream)


def test_the_legacy_stream_is_unusable_only_behind_a_blocking_stream(gpu):
    stream = begin(gpu)
    gpu.call("cuStreamSynchronize", LEGACY)
    end(gpu, stream)
    stream, status = begin(gpu, BLOCKING), ctypes.c_int()
    assert gpu.status("cuStreamIsCapturing", LEGACY, ctypes.byref(status)) == 906
    gpu.call("cuStreamIsCapturing", stream, ctypes.byref(status))
    assert status.value == 1
    with pytest.raises(DriverError, match="IMPLICIT"):
        recorded(gpu, LEGACY)
    with pytest.raises(DriverError, match="INVALIDATED"):
        end(gpu, stream)


@pytest.mark.parametrize(
    ("mode", "refused"),
    [(GLOBAL, [True, True]), (THREAD_LOCAL, [True, False]), (RELAXED, [False, False])],
)
def test_the_modes_decide_which_threads_may_allocate(gpu, mode, refused):
    def is_refused(own_mode):
        gpu.use(0)
        gpu.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(ctypes.c_int(own_mode)))
        return gpu.status("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), 8) == 900

    begin(gpu, mode=mode)
    with ThreadPoolExecutor(1) as other:
        assert [is_refused(RELAXED), other.submit(is_refused, RELAXED).result()] == [False] * 2
        assert [is_refused(GLOBAL), other.submit(is_refused, GLOBAL).result()] == refused


def test_a_stream_that_joins_a_capture_must_be_joined_back(gpu):
    (_, address), side = gpu.pinned(1), gpu.get("cuStreamCreate", 1)
    stream = begin(gpu)
    gpu.call("cuStreamWaitEvent", side, recorded(gpu, stream), 0)
    gpu.call("cuMemsetD8Async", address, 0, 4, side)
    with pytest.raises(DriverError, match="UNJOINED"):
        end(gpu, stream)


def test_a_user_object_lasts_until_its_graphs_last_launch_is_done(gpu):
    destroyed = []
    destructor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destroyed.append)
    graph, watcher = gpu.get("cuGraphCreate", 0), gpu.get("cuUserObjectCreate", 8, destructor, 1, 1)
    gpu.call("cuGraphRetainUserObject", graph, watcher, 1, 0)
    gpu.call("cuUserObjectRelease", watcher, 1)
    executable = gpu.get("cuGraphInstantiateWithFlags", graph, 0)
    gpu.call("cuGraphLaunch", executable, 0)
    gpu.call("cuGraphDestroy", graph)
    gpu.call("cuGraphExecDestroy", executable)
    assert destroyed == []
    gpu.wait()
    assert destroyed == [8]
