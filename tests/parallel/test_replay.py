"""A replay gives what a Python loop of its launches gives, and refuses what it cannot run."""

import gc
import weakref

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport import _core
from pkport.parallel.replay import Replay
from pkport.runtime.steps import ForStep, step_list

ON_GPU = not pk.get_default_space().is_host
# Enough for several tiles or blocks, and on a CPU for several threads.
N = 5_003 if ON_GPU else 60_003
SCALE = 2.0


@pytest.fixture(
    params=[False, True] if ON_GPU else [False], ids=["plain", "persistent"].__getitem__
)
def replay_of(request, compiled_space):
    return lambda launches: Replay(launches, persistent=request.param)


def values(*shape):
    return pk.to_device(np.random.default_rng(3).random(shape), pk.get_default_space())


def assert_like_a_loop(replay_of, build, threads=(1, 3)):
    """`build` returns new launches, and the Views that they write."""
    launches, expected = build()
    for _ in range(3):
        for launch in launches:
            launch()
    for count in threads[:1] if ON_GPU else threads:
        pk.set_num_threads(count)
        launches, actual = build()
        replay = replay_of(launches)
        replay.run(iter=2)
        replay.run()
        for mine, theirs in zip(actual, expected, strict=True):
            assert_same(mine.to_numpy(), theirs.to_numpy())


@pk.workunit
def dot(i, acc, x, y):
    acc += x[i] * y[i]


@pk.workunit
def laplace(i, out, x):
    out[i] = 3 * x[i] - x[i - 1] - x[(i + 1) % len(x)]


@pk.workunit
def descend(i, x, r, p, q, rr, pq):
    x[i] += rr[()] / pq[()] * p[i]
    r[i] -= rr[()] / pq[()] * q[i]


@pk.workunit
def turn(i, p, r, rr, old):
    p[i] = r[i] + rr[()] / old[()] * p[i]


@pk.workunit
def copy_number(i, to, source):
    to[()] = source[()]


def conjugate_gradients(n):
    x, q, r, p = pk.zeros((n,)), pk.zeros((n,)), values(n), values(n)
    rr, old, pq = (pk.zeros(()) for _ in range(3))
    pk.parallel_reduce(n, dot, rr, x=r, y=r)
    launches = [
        pk.prepare(pk.parallel_for, n, laplace, out=q, x=p),
        pk.prepare(pk.parallel_reduce, n, dot, pq, x=p, y=q),
        pk.prepare(pk.parallel_for, n, descend, x=x, r=r, p=p, q=q, rr=rr, pq=pq),
        pk.prepare(pk.parallel_for, 1, copy_number, to=old, source=rr),
        pk.prepare(pk.parallel_reduce, n, dot, rr, x=r, y=r),
        pk.prepare(pk.parallel_for, n, turn, p=p, r=r, rr=rr, old=old),
    ]
    return launches, [x, r, rr]


@pytest.mark.parametrize("n", [50, N])
def test_later_steps_read_what_reductions_stored(replay_of, n):
    assert_like_a_loop(replay_of, lambda: conjugate_gradients(n))


def test_conjugate_gradients_converge(replay_of):
    launches, (x, _, _) = conjugate_gradients(50)
    replay_of(launches).run(iter=30)
    x = x.to_numpy()
    np.testing.assert_allclose(3 * x - np.roll(x, 1) - np.roll(x, -1), values(50).to_numpy())


@pk.workunit
def running(i, acc, final, out, x):
    acc += x[i]
    if final:
        out[i] = acc / (i + 1)


@pk.workunit
def fold(i, j, out, x):
    out[i, j] += x[i * out.shape[1] + j]


@pk.workunit
def highest(i, j, acc, x):
    acc = max(acc, x[i, j])


@pk.workunit
def tally(i, bins, x):
    pk.atomic_add(bins, [int(x[i] * 1000) % 7], 1)


def test_scans_boxes_bins_and_empty_ranges(replay_of):
    def build():
        x, y, grid = values(N), pk.zeros((N,)), pk.zeros((41, N // 41))
        total, top, none, bins = pk.zeros(()), pk.zeros(()), pk.ones(()), pk.View([7], pk.int64)
        box = pk.MDRangePolicy([0, 0], grid.shape)
        launches = [
            pk.prepare(pk.parallel_scan, N, running, out=y, x=x),
            pk.prepare(pk.parallel_for, box, fold, out=grid, x=y),
            pk.prepare(pk.parallel_reduce, box, highest, top, x=grid),
            pk.prepare(pk.parallel_reduce, N, dot, x=x, y=y),
            pk.prepare(pk.parallel_for, 0, tally, bins=bins, x=x),
            pk.prepare(pk.parallel_reduce, 0, dot, none, x=x, y=y),
            pk.prepare(pk.parallel_for, N, tally, bins=bins, x=x),
            pk.prepare(pk.parallel_scan, N - 9, running, total, out=x, x=y),
        ]
        return launches, [x, grid, total, top, none, bins]

    assert_like_a_loop(replay_of, build)


@pk.workunit
def rotate(team, acc, x):
    row, rank, size = team.league_rank(), team.team_rank(), team.team_size()
    near = pk.ScratchView1D[float](team.team_scratch(0), size)
    far = pk.ScratchView1D[float](team.team_scratch(1), size)
    near[rank], far[rank] = x[row, rank], rank
    team.team_barrier()
    x[row, rank] = near[(rank + 1) % size] + 0.1 * far[size - 1 - rank]
    acc += x[row, rank]


@pk.workunit
def row_sums(team, out, x):
    row = team.league_rank()

    def add(k, acc):
        acc += x[row, k]

    total = pk.parallel_reduce(pk.TeamThreadRange(team, x.shape[1]), add)
    if team.team_rank() == 0:
        out[row] += total


def test_teams_of_many_sizes(replay_of):
    def build():
        x, out, launches = values(11, 70), pk.zeros((11,)), []
        totals = [pk.zeros(()) for _ in range(4)]
        for size, total in zip((1, 5, 64, 70), totals, strict=True):
            policy = pk.TeamPolicy(11, size)
            for level in 0, 1:
                policy = policy.set_scratch_size(level, pk.PerTeam(8 * size))
            launches.append(pk.prepare(pk.parallel_reduce, policy, rotate, total, x=x))
        for size in pk.AUTO, 33:
            policy = pk.TeamPolicy(11, size)
            launches.append(pk.prepare(pk.parallel_for, policy, row_sums, out=out, x=x))
        return launches, [x, out, *totals]

    assert_like_a_loop(replay_of, build)


def test_the_kernels_of_array_functions(replay_of, monkeypatch):
    def build():
        x, launches = values(40, N // 30), []

        def keep(*positional, **arguments):
            launches.append(pk.prepare(pk.parallel_for, *positional, **arguments))

        with monkeypatch.context() as patch:
            patch.setattr(_core, "parallel_for", keep)
            results = [pk.sum(x, axis=0), pk.max(x, axis=1), pk.sum(x), pk.add(x, x)]
        assert len(launches) >= len(results)
        return launches, results

    assert_like_a_loop(replay_of, build)


@pk.workunit
def draw(i, out, first, second):
    out[i] = 0.5 * out[i] + first.rand(pk.float64) + second.rand(pk.float64)


@pk.workunit
def throw(i, bins, pool):
    pk.atomic_add(bins, [pool.rand(pk.int32) % 5], 1)


def test_pools_give_new_numbers_in_each_iteration(replay_of):
    pools = []

    def build():
        x, bins, a, b = pk.zeros((99,)), pk.View([5], pk.int64), pk.RandomPool(1), pk.RandomPool(2)
        pools.append((a, b))
        launches = [
            pk.prepare(pk.parallel_for, 99, draw, out=x, first=a, second=b),
            pk.prepare(pk.parallel_for, 99, draw, out=x, first=a, second=a),
            pk.prepare(pk.parallel_for, N, throw, bins=bins, pool=a),
        ]
        return launches, [x, bins]

    assert_like_a_loop(replay_of, build)
    assert {(a.launches, b.launches) for a, b in pools} == {(9, 3)}


def test_a_plain_list_runs_a_frozen_launch_with_the_pools_count_from_its_frame(parallel_space):
    def launch(out, pool):
        return pk.prepare(pk.parallel_for, 99, draw, out=out, first=pool, second=pool)

    expected, out, pool = pk.zeros((99,)), pk.zeros((99,)), pk.RandomPool(1)
    for _ in range(3):
        launch(expected, pool)()
    prepared = launch(out, pk.RandomPool(1))
    frozen, attributes = _core.freeze(prepared.func, *prepared.args, **prepared.keywords)
    for _, name, word, _ in attributes:
        if name == "launches":
            frozen.add_counter(word, 0, 0, 1)
    step_list([ForStep(0, 0, 3, 1, [frozen])]).run([None])
    assert out.tolist() == expected.tolist()


@pk.workunit
def log_draws(i, out, pool):
    out[pool.launches, i] = 1 + pool.rand(pk.float64)


def test_an_index_that_moves_with_a_pool_stays_checked(replay_of):
    out = pk.zeros((3, 40))
    launch = pk.prepare(pk.parallel_for, 40, log_draws, out=out, pool=pk.RandomPool(1))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        replay_of([launch]).run(iter=4)


@pk.workunit
def add_scaled(i, out, x, step):
    out[i] += SCALE * step * x[i]


def counting(out):
    return pk.prepare(
        pk.parallel_for, len(out), add_scaled, out=out, x=pk.ones(out.shape), step=0.5
    )


def test_numbers_are_frozen_and_contents_are_not(replay_of, monkeypatch):
    out, x = pk.zeros((3,)), pk.ones((3,))
    replay = replay_of([pk.prepare(pk.parallel_for, 3, add_scaled, out=out, x=x, step=1.0)])
    monkeypatch.setitem(globals(), "SCALE", 100.0)
    replay.run()
    x.fill(5)
    replay.run(iter=0)
    replay.run(iter=np.int8(2))
    assert out.to_numpy().tolist() == [22] * 3


def test_runs_that_do_not_block_follow_each_other(replay_of):
    out = pk.zeros((70,))
    replay = replay_of([counting(out)])
    replay.run(iter=20, non_blocking=True)
    replay.run(iter=10, non_blocking=True)
    replay.run(iter=3)
    replay.run(iter=7, non_blocking=True)
    replay.wait()
    assert out.to_numpy()[-1] == 40
    replay.run(iter=20, non_blocking=True)
    del replay
    gc.collect()
    pk.fence()
    assert out.to_numpy()[-1] == 60


@pk.workunit
def climb(i, x, limit):
    assert x[i] < limit[()], "too high"


@pytest.mark.parametrize("way", ["run", "wait", "fence", "stop"])
def test_a_fault_names_its_launch_and_stops_the_run(replay_of, way):
    before, after, limit = pk.zeros((N,)), pk.zeros((3,)), pk.full((), 3.0)
    check = pk.prepare(pk.parallel_for, "ceiling", N, climb, x=before, limit=limit)
    replay = replay_of([counting(before), check, counting(after)])
    with pytest.raises(AssertionError, match="too high") as raised:
        replay.run(iter=2**62, non_blocking=way != "run")
        pk.fence() if way == "fence" else getattr(replay, way)()
    note = raised.value.__notes__[-1]
    assert "step 1 of the replay (the launch of 'climb', labelled 'ceiling')" in note
    assert (before.to_numpy()[0], after.to_numpy()[0]) == (3, 2)
    if way != "stop":
        limit.fill(99)
        replay.run(iter=2)
        assert (before.to_numpy()[0], after.to_numpy()[0]) == (5, 4)


@pk.workunit
def say(i, x):
    print("at", x[i])


def test_prints_come_out_in_order(replay_of, capsys):
    x = pk.zeros((1,))
    replay = replay_of([counting(x), pk.prepare(pk.parallel_for, 1, say, x=x)])
    replay.run(iter=2)
    replay.run(non_blocking=True)
    replay.wait()
    assert capsys.readouterr().out == "at 1.0\nat 2.0\nat 3.0\n"


def test_a_profile_counts_every_launch(replay_of):
    replay = replay_of([counting(pk.zeros((3,))), counting(pk.zeros((5,)))])
    with pk.profile() as profile:
        replay.run(iter=4)
        replay.run(non_blocking=True)
        replay.wait()
    assert (profile.launches, profile.compiles) == (10, 0)
    assert profile.by_label["add_scaled"].calls == 10
    assert profile.by_label["add_scaled"].bytes == 5 * 2 * 8 * 8


def test_a_stopped_replay_refuses_all_but_stop(replay_of):
    for replay in replay_of([]), replay_of([counting(pk.zeros((3,)))]):
        replay.run(iter=3, non_blocking=True)
        replay.stop()
        replay.stop()
        for use in replay.run, replay.wait:
            with pytest.raises(RuntimeError, match="has been stopped"):
                use()


@pk.functor
class Holder:
    def __init__(self):
        self.x = np.zeros(3)
        policy = pk.RangePolicy(pk.OpenMP, 0, 3)
        self.replay = Replay([pk.prepare(pk.parallel_for, policy, self.count)])

    @pk.workunit
    def count(self, i):
        self.x[i] += 1


@pytest.mark.parametrize("end", ["stop", "drop"])
def test_arrays_live_as_long_as_the_replay(end):
    holder = Holder()
    array = weakref.ref(holder.x)
    holder.x = None
    holder.replay.run(iter=2)
    assert array().tolist() == [2, 2, 2]
    holder.replay.stop() if end == "stop" else (holder := None)
    gc.collect()
    assert array() is None


def test_the_host_spaces_mix_and_persistent_changes_nothing_there():
    x, y = np.ones(N), np.zeros(N)
    launches = [
        pk.prepare(pk.parallel_scan, pk.RangePolicy(pk.Serial, 0, N), running, out=y, x=x),
        pk.prepare(
            pk.parallel_for, pk.RangePolicy(pk.OpenMP, 0, N), add_scaled, out=x, x=y, step=1
        ),
    ]
    replay = Replay(launches, persistent=True)
    for threads in 4, 1, 2:
        pk.set_num_threads(threads)
        replay.run()
    assert (x == 27).all()


def test_bad_input_is_refused():
    with pytest.raises(TypeError, match=r"from pk\.prepare, and step 0 is <built-in"):
        Replay([print])
    with pytest.raises(ValueError, match="step 0 is on the Debug space"):
        Replay([pk.prepare(pk.parallel_for, pk.RangePolicy(pk.Debug, 0, 1), say, x=np.ones(1))])
    with pytest.raises(TypeError, match="prepare each one by itself"):
        Replay([pk.prepare(pk.parallel_for, pk.RangePolicy(pk.Serial, 0, 1), [say])])
    for count, error in (-1, ValueError), (2**63, ValueError), (1.0, TypeError), (True, TypeError):
        with pytest.raises(error, match="iter"):
            Replay([]).run(iter=count)
