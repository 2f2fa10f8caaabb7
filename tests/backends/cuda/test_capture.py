"""Launches in a stream that another library is capturing into a graph."""

import contextlib
import ctypes
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends.cuda import kit
from backends.cuda.kit import InterfaceArray, add_one, double, on, on_gpu, overrun, running, total
from support import assert_same

import pkport as pk
from pkport.parallel.replay import Replay

pytestmark = pytest.mark.cuda

BLOCKING, NON_BLOCKING = 0, 1
GLOBAL, RELAXED = 0, 2


class Capturer(kit.Library):
    """Captures its own stream, and replays on another that nothing orders by itself."""

    def __init__(self, flags, mode):
        super().__init__()
        self.captured, self.mode = self.inside(kit.get, "cuStreamCreate", flags), mode
        self.instance = pk.ExecutionSpaceInstance(pk.Cuda, self.captured)
        self.executable = None

    @contextlib.contextmanager
    def capture(self, is_spoilt=False):
        pk.fence()
        self.inside(kit.call, "cuStreamBeginCapture_v2", self.captured, self.mode)
        try:
            yield
        finally:
            graph = ctypes.c_uint64()
            with (
                pytest.raises(AssertionError, match="901")
                if is_spoilt
                else contextlib.nullcontext()
            ):
                self.inside(kit.call, "cuStreamEndCapture", self.captured, ctypes.byref(graph))
        if not is_spoilt:
            self.executable = self.inside(kit.get, "cuGraphInstantiateWithFlags", graph, 0)
            kit.call("cuGraphDestroy", graph)

    def replay(self, times=1):
        for _ in range(times):
            self.inside(kit.call, "cuGraphLaunch", self.executable, self.stream)

    def destroy_graph(self):
        if self.executable:
            kit.call("cuGraphExecDestroy", self.executable)
        self.executable = None

    def close(self):
        self.destroy_graph()
        self.inside(kit.call, "cuStreamDestroy_v2", self.captured)
        super().close()


# The streams and modes that the two libraries use by default.
@pytest.fixture(params=[(NON_BLOCKING, GLOBAL), (BLOCKING, RELAXED)], ids=["torch", "cupy"])
def library(request):
    found = Capturer(*request.param)
    yield found
    found.close()
    pk.fence()


def test_a_captured_launch_runs_at_each_replay_and_not_before(library):
    x, y = pk.View([300]), pk.View([300])
    with library.capture():
        instance = pk.ExecutionSpaceInstance(pk.Cuda, library.captured)
        pk.parallel_for(on(instance, 300), add_one, x=x)
        pk.parallel_for(on(instance, 300), double, y=y, x=x)
    assert not x.data.any()
    library.replay(3)
    assert (set(x.data), set(y.data)) == ({3}, {6})


def test_reductions_and_scans_follow_the_data_of_each_replay(library):
    size = 9001
    x, sums, whole, last = pk.View([size]), pk.View([size]), pk.zeros(()), pk.zeros(())
    with library.capture():
        pk.parallel_reduce(on(library.instance, size), total, whole, x=x)
        pk.parallel_scan(on(library.instance, size), running, last, y=sums, x=x)
    for step in range(3):
        x.from_numpy(values := np.arange(size) % (7.0 + step))
        library.replay(2)
        # An eager reduction meanwhile has a workspace of its own.
        assert pk.parallel_reduce(size, total, x=x) == values.sum()
        assert (float(whole), float(last)) == (values.sum(), values.sum())
        assert_same(sums, values.cumsum())


@pk.workunit
def rotate_rows(team, x):
    near = pk.ScratchView1D[float](team.team_scratch(0), 8)
    far = pk.ScratchView1D[float](team.team_scratch(1), 8)
    row, k = team.league_rank(), team.team_rank()
    near[k] = far[k] = x[row, k]
    team.team_barrier()
    x[row, k] = (near[(k + 1) % 8] + far[(k + 1) % 8]) / 2


def test_teams_keep_their_scratch(library):
    x = on_gpu(values := np.arange(24.0).reshape(3, 8))
    policy = pk.TeamPolicy(library.instance, 3, 8)
    policy = policy.set_scratch_size(0, pk.PerTeam(64)).set_scratch_size(1, pk.PerTeam(64))
    with library.capture():
        pk.parallel_for(policy, rotate_rows, x=x)
    pk.fence()
    library.replay(3)
    assert_same(x, np.roll(values, -3, axis=1))


def test_the_librarys_own_work_and_arrays_are_in_order_with_the_launch(library):
    x = InterfaceArray(library, 64, 0, stream=library.captured)
    y = InterfaceArray(library, 64, 0)  # of a stream outside the capture
    with library.capture():
        library.inside(kit.call, "cuMemsetD8Async", x.address, 5, 64, library.captured)
        pk.parallel_for(on(library.instance, 64), add_one, x=x)
        pk.parallel_for(on(library.instance, 64), double, y=y, x=x)
    library.replay(2)
    assert set(library.read(y.address, 64)) == {12}


def test_an_array_of_a_stream_that_has_joined_the_capture_is_ordered_both_ways(library):
    x, side = InterfaceArray(library, 64, 0), library.stream
    event = library.inside(kit.get, "cuEventCreate", 2)
    with library.capture():
        library.inside(kit.call, "cuEventRecord", event, library.captured)
        library.inside(kit.call, "cuStreamWaitEvent", side, event, 0)
        library.set_bytes(x.address, 5, 64)
        pk.parallel_for(on(library.instance, 64), add_one, x=x)
        library.set_bytes(x.address, 9, 32)
        library.precede(library.captured)
    library.replay()
    assert list(library.read(x.address, 64)) == [9] * 32 + [6] * 32
    kit.call("cuEventDestroy_v2", event)


def test_arguments_live_until_the_graph_is_destroyed_and_done(library):
    x, y, ones = InterfaceArray(library, 64, 5), pk.View([64]), pk.ones(64)
    watch, address = weakref.ref(x), x.address
    with library.capture():
        pk.parallel_for(on(library.instance, 64), add_one, x=x)
        pk.parallel_for(on(library.instance, 64), double, y=y, x=ones)
    del x, ones
    gc.collect()
    pk.fence()
    assert watch() is not None
    library.replay()
    library.destroy_graph()
    assert (set(y.data), set(library.read(address, 64))) == ({2}, {6})
    if kit.is_simulated():  # a real driver tells of a graph's end at some later time
        pk.fence()
        assert watch() is None


@pytest.mark.simulated
def test_a_destroyed_graph_leaks_nothing(library):
    def census():
        x, whole = pk.ones(100), pk.zeros(())
        with library.capture():
            pk.parallel_reduce(on(library.instance, 100), total, whole, x=x)
        library.replay()
        assert float(whole) == 100
        library.destroy_graph()
        del x, whole
        return [kit.settled_count(f"live_{kind}") for kind in ("allocations", "graphs", "events")]

    census()
    assert census() == census()


def test_views_may_be_collected_during_a_capture(library):
    x, plain, exported = pk.View([4]), pk.ones(4), pk.ones(4)
    exported.__dlpack__()
    elsewhere = [pk.ones(4)]
    with library.capture(), ThreadPoolExecutor(1) as other:
        del plain, exported
        other.submit(elsewhere.clear).result()
        pk.parallel_for(on(library.instance, 4), add_one, x=x)
    library.replay()
    assert list(x) == [1] * 4


def test_a_fault_in_a_replay_is_raised_at_the_next_wait_with_its_label(library):
    x, y = pk.View([4]), pk.View([4])
    with library.capture():
        pk.parallel_for("before", on(library.instance, 4), add_one, x=y)
        pk.parallel_for("culprit", on(library.instance, 4), overrun, x=x)
        pk.parallel_for("after", on(library.instance, 4), add_one, x=y)
    for count, wait in enumerate([pk.fence, y.__dlpack__, y.to_numpy], 1):
        pk.fence()
        library.replay(2)
        if count == 3:
            library.destroy_graph()
            library.inside(kit.call, "cuStreamSynchronize", library.stream)
        with pytest.raises(IndexError, match="'overrun', labelled 'culprit', on GPU 0"):
            wait()
        assert list(y) == [count] * 4


def test_a_process_may_first_meet_pkport_inside_a_capture(tmp_path):
    """So the GPU starts, and the kernel compiles and gets room for its prints, in there."""
    source = """
        @pk.workunit
        def greet(i):
            print("hello", i)

        library = kit.Library()
        library.inside(kit.call, "cuStreamBeginCapture_v2", library.stream, 0)
        pk.parallel_for(kit.on(pk.ExecutionSpaceInstance(pk.Cuda, library.stream), 1), greet)
        graph = kit.ctypes.c_uint64()
        library.inside(kit.call, "cuStreamEndCapture", library.stream, kit.ctypes.byref(graph))
        executable = library.inside(kit.get, "cuGraphInstantiateWithFlags", graph, 0)
        for _ in range(2):
            library.inside(kit.call, "cuGraphLaunch", executable, library.stream)
    """
    assert kit.run(tmp_path, source) == "hello 0\n" * 2


def test_ctrl_c_stops_a_replay_that_pkport_waits_for(tmp_path):
    source = """
        import signal
        from backends.cuda.test_capture import Capturer

        @pk.workunit
        def endless(i, x):
            while x[i] >= 0:
                x[i] += 1

        library, x = Capturer(1, 0), pk.View([64])
        with library.capture():
            pk.parallel_for(kit.on(library.instance, 64), endless, x=x)
        library.replay()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            pk.fence()
        except KeyboardInterrupt:
            print("interrupted")
        x.fill(1)
        print(pk.parallel_reduce(64, kit.total, x=x))
    """
    assert kit.run(tmp_path, source) == "interrupted\n64.0\n"


def test_an_open_profile_does_not_wait_for_a_captured_launch(library):
    x = pk.View([4])
    with pk.profile() as profile, library.capture():
        pk.parallel_for(on(library.instance, 4), add_one, x=x)
    library.replay()
    assert (list(x), profile.launches) == ([1] * 4, 0)


def test_a_view_that_is_exported_into_a_capture_lives_as_long_as_the_graph(library):
    view = pk.View([64], pk.uint8)
    with library.capture():
        capsule = view.__dlpack__(stream=library.captured)
        address = kit.opened(capsule, kit.Plain).tensor.data
        library.inside(kit.call, "cuMemsetD8Async", address, 5, 64, library.captured)
    del view, capsule
    pk.fence()
    library.replay()
    assert set(library.read(address, 64)) == {5}


@pk.workunit
def draw(i, x, pool):
    x[i] = pool.rand(pk.float64)


def test_what_cannot_be_captured_is_refused_and_leaves_the_capture_whole(library):
    x, here = pk.View([4]), on(library.instance, 4)
    foreign = InterfaceArray(library, 4, 0, stream=library.captured)
    replay = Replay([pk.prepare(pk.parallel_for, 4, add_one, x=foreign)])
    refusals = [
        (lambda: pk.parallel_reduce(here, total, x=x), "returns a number.*Pass a View"),
        (lambda: pk.parallel_scan(here, running, y=x[:], x=x), "returns a number.*Pass a View"),
        (lambda: pk.parallel_for(here, add_one, x=np.zeros(4)), "not on its GPU.*to_device"),
        (lambda: pk.parallel_for(here, draw, x=x, pool=pk.RandomPool(1)), "same random numbers"),
        (lambda: pk.parallel_for(4, add_one, x=foreign), "other stream.*ExecutionSpaceInstance"),
        (lambda: pk.asarray(foreign), "made into Views.*pass the arrays themselves"),
        (replay.run, "a replay cannot run"),
        (library.instance.fence, "cannot be waited for"),
    ]
    with library.capture():
        for attempt, message in refusals:
            with pytest.raises(pk.CudaError, match=message):
                attempt()
        pk.parallel_for(here, add_one, x=x)
    library.replay()
    assert list(x) == [1] * 4


@pytest.mark.simulated
def test_a_read_that_spoils_the_capture_says_why(library):
    x = pk.View([4])
    with library.capture(is_spoilt=True):
        pk.parallel_for(on(library.instance, 4), add_one, x=x)
        for attempt in x.to_numpy, lambda: pk.parallel_for(on(library.instance, 4), add_one, x=x):
            with pytest.raises(pk.CudaError, match=r"being captured.*before the capture or after"):
                attempt()
    assert list(x + 2) == [2] * 4
