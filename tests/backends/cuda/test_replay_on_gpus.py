"""What is particular to a replay on the Cuda space: CUDA graphs and persistent kernels."""

import re

import numpy as np
import pytest
from backends.cuda import kit
from backends.cuda.kit import InterfaceArray, add_one, double, on, running, total
from support import assert_same

import pkport as pk
from pkport.errors import DeviceError
from pkport.parallel.replay import Replay
from pkport.runtime import loading

pytestmark = pytest.mark.cuda
KINDS = pytest.mark.parametrize("persistent", [False, True], ids=["graph", "persistent"])


def counter(x, where=pk.Cuda):
    return pk.prepare(pk.parallel_for, on(where, 64), add_one, x=x)


@KINDS
def test_a_run_is_ordered_with_the_launches_around_it(persistent, caplog):
    x, y = pk.zeros((64,)), pk.zeros((64,))
    elsewhere = pk.ExecutionSpaceInstance(pk.Cuda, "new")
    replay = Replay([counter(x, elsewhere)], persistent)
    counter(x, elsewhere)()
    replay.run(iter=30, non_blocking=True)
    pk.parallel_for(on(elsewhere, 64), double, y=y, x=x)
    replay.run(non_blocking=True)
    del replay
    assert (set(y.to_numpy()), set(x.to_numpy())) == ({62}, {32})
    assert not caplog.text


@KINDS
def test_a_run_is_ordered_with_the_stream_of_another_librarys_array(persistent):
    library = kit.Library()
    x = InterfaceArray(library, 64, 1)
    replay = Replay([counter(x)], persistent)
    library.set_bytes(x.address, 5, 64)
    replay.run(iter=3, non_blocking=True)
    assert set(library.read(x.address, 64)) == {8}
    replay.stop()
    library.close()


@pk.workunit
def pass_round(team, x, fails):
    ring = pk.ScratchView1D[float](team.team_scratch(0), team.team_size())
    ring[team.team_rank()] = x[team.league_rank(), team.team_rank()]
    assert team.team_rank() != fails[()], "this one"
    team.team_barrier()
    x[team.league_rank(), team.team_rank()] = ring[team.team_rank() - 1]


@pytest.mark.parametrize("size", [7, 64, 70])
def test_a_fault_before_a_teams_barrier_ends_a_persistent_kernel(size):
    x, fails = pk.zeros((20, size)), pk.full((), 5)
    policy = pk.TeamPolicy(20, size).set_scratch_size(0, pk.PerTeam(47 * 1024))
    launches = [
        pk.prepare(pk.parallel_reduce, 3000, total, x=pk.ones((3000,))),
        pk.prepare(pk.parallel_scan, 9, running, y=pk.zeros((9,)), x=pk.ones((9,))),
        pk.prepare(pk.parallel_for, policy, pass_round, x=x, fails=fails),
    ]
    replay = Replay(launches, persistent=True)
    with pytest.raises(AssertionError, match="this one"):
        replay.run(iter=2**62)
    x.from_numpy(start := np.tile(np.arange(float(size)), (20, 1)))
    fails.fill(-1)
    replay.run(iter=2)
    assert_same(x.to_numpy(), np.roll(start, 2, axis=1))


def test_a_persistent_kernel_never_loads_through_the_read_only_cache(monkeypatch):
    cubins, binary = [], loading.binary
    monkeypatch.setattr(
        loading, "binary", lambda *given: cubins.append(binary(*given)) or cubins[-1]
    )
    x, y = pk.View([999], pk.int16), pk.View([999], pk.int16)
    launches = [
        pk.prepare(pk.parallel_for, 999, double, y=y, x=x),
        pk.prepare(pk.parallel_scan, 999, running, y=x, x=y),
        pk.prepare(pk.parallel_reduce, 999, total, x=x),
    ]
    Replay(launches, persistent=True)
    assert b"pk_replay" in cubins[-1].content and re.search(rb"ld\.global\.", cubins[-1].content)
    assert not re.search(rb"ldu?\.global\.nc|ldu\.", cubins[-1].content)


@pytest.mark.simulated
@KINDS
def test_a_run_is_one_launch_and_stop_frees_everything(persistent):
    x = pk.zeros((64,))
    launches = [counter(x), pk.prepare(pk.parallel_scan, 64, running, y=pk.zeros((64,)), x=x)]
    live = "live_allocations", "live_graphs"
    before = [kit.settled_count(name) for name in live]
    replay = Replay(launches, persistent)
    launch = "cuLaunchCooperativeKernel" if persistent else "cuGraphLaunch"
    calls = launch, "cuLaunchKernel", "cuMemAllocFromPoolAsync", "cuMemHostAlloc", "cuStreamQuery"
    counts = np.array([kit.count(name) for name in calls])
    replay.run(iter=50, non_blocking=True)
    assert ([kit.count(name) for name in calls] - counts).tolist() == [1, 1, 0, 0, 0]
    replay.stop()
    assert [kit.count(name) for name in live] == before


@pk.workunit
def draw_below(i, x, pool, limit):
    x[i] += pool.rand(pk.float64)
    assert x[i] < limit


@pytest.mark.simulated
def test_a_driver_with_no_loops_in_graphs_gets_a_launch_for_each_iteration(monkeypatch, caplog):
    monkeypatch.setenv("STANDIN_MISSING", "conditional")
    x, y = pk.zeros((4,)), pk.zeros((4,))
    mine, theirs = (
        pk.prepare(pk.parallel_for, 4, draw_below, x=each, pool=pk.RandomPool(3), limit=99)
        for each in (x, y)
    )
    replay = Replay([mine])
    assert "launched once for each iteration" in caplog.text
    replay.run(iter=70)
    for _ in range(70):
        theirs()
    assert_same(x.to_numpy(), y.to_numpy())
    with pytest.raises(AssertionError):
        replay.run(iter=2**62)


@pytest.mark.simulated
def test_what_cannot_be_one_kernel_is_refused(monkeypatch):
    policy = pk.TeamPolicy(1, 4).set_scratch_size(0, pk.PerTeam(47 * 1024))
    launches = [
        pk.prepare(pk.parallel_for, policy, pass_round, x=pk.ones((1, 4)), fails=pk.ones(()))
    ]
    for dtype in "i4", "i8", "u4", "u8", "f4", "f8", "c8", "c16":  # a few hundred bytes each
        x = pk.View([600], dtype)
        launches.append(pk.prepare(pk.parallel_scan, 9, running, y=x, x=pk.View([9], dtype)))
        launches.append(pk.prepare(pk.parallel_reduce, 600, total, pk.View([], dtype), x=x))
    with pytest.raises(DeviceError, match=r"need \d+ bytes of shared memory, and a block may"):
        Replay(launches, persistent=True)
    monkeypatch.setenv("STANDIN_MISSING", "cooperative")
    with pytest.raises(DeviceError, match="no cooperative launches"):
        Replay([counter(pk.zeros((64,)))], persistent=True)
