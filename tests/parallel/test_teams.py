"""Teams: their threads, barriers and scratch."""

import numpy as np
import pytest

import pkport as pk

SIZES = 1, 3, 16, 33, 256, 1024


@pk.workunit
def identify(team: pk.TeamMember, acc: pk.Acc[int], seen):
    seen[team.league_rank(), team.team_rank()] += team.team_size() * team.league_size()
    acc += 1


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("lanes", [1, 8, 32])
def test_every_thread_runs_once_and_adds_to_the_accumulator(space, size, lanes):
    seen = np.zeros((2, size), int)
    assert pk.parallel_reduce(pk.TeamPolicy(2, size, lanes), identify, seen=seen) == 2 * size
    assert (seen == 2 * size).all()


def test_an_empty_league_gives_the_identity(space):
    assert pk.parallel_reduce(pk.TeamPolicy(0, 3), identify, seen=np.zeros((2, 3), int)) == 0


@pk.workunit
def rotate(team, out, turns):
    rank, size = team.team_rank(), team.team_size()
    ring = pk.ScratchView1D[pk.int64](team.team_scratch(0), size)
    own, history, done = rank, [0, 0], 0
    while True:
        if done == turns + team.league_rank():
            break
        ring[rank] = own
        team.team_barrier()
        if done % 2:
            own = ring[(rank + 1) % size]
            team.team_barrier()
        else:
            own = ring[(rank + 2) % size]
            team.team_barrier()
        history[done % 2] += own
        done += 1
    out[team.league_rank(), rank] = own + 10_000 * history[0] - history[1]


@pytest.mark.parametrize("size", SIZES)
def test_locals_and_lists_outlive_barriers_in_loops_and_branches(space, size):
    out = np.zeros((2, size), int)
    policy = pk.TeamPolicy(2, size).set_scratch_size(0, pk.PerTeam(8 * size))
    pk.parallel_for(policy, rotate, out=out, turns=2)
    after = [(np.arange(size) + shift) % size for shift in (2, 3, 5)]
    np.testing.assert_array_equal(out[0], 10_000 * after[0])
    np.testing.assert_array_equal(out[1], after[2] + 10_000 * (after[0] + after[2]) - after[1])


@pk.function
def team_sum(team, buffer, value):
    buffer[team.team_rank()] = value
    team.team_barrier()
    total = 0
    for each in buffer:
        total += each
    team.team_barrier()
    return total


@pk.workunit
def sum_twice(team, out):
    buffer: pk.ScratchView1D[int] = pk.ScratchView1D(team.team_scratch(1), team.team_size())
    rank, previous = team.team_rank(), 0
    for k in range(3):
        if k:
            previous += late
        late = rank * k + team_sum(team, buffer, rank) * team_sum(team, buffer, 1)
    out[rank] = previous


def test_a_helper_may_wait_in_the_middle_of_an_expression(space):
    out = np.zeros(5, int)
    pk.parallel_for(pk.TeamPolicy(1, 5).set_scratch_size(1, pk.PerTeam(20)), sum_twice, out=out)
    np.testing.assert_array_equal(out, np.arange(5) + 100)


@pk.workunit
def mixed_scratch(team, out, level: pk.Const[int]):
    e, rank, size = team.league_rank(), team.team_rank(), team.team_size()
    small: pk.ScratchView1D[pk.int8] = pk.ScratchView1D(team.team_scratch(level), size)
    wide: pk.ScratchView2D[pk.double] = pk.ScratchView2D(team.team_scratch(level), size, 2)
    own = pk.ScratchView1D[pk.int16](team.thread_scratch(level), 3)
    also_own = pk.ScratchView1D[pk.float32](team.thread_scratch(level), 1)
    other = pk.ScratchView1D[pk.complex128](team.team_scratch(1 - level), size)
    small[rank], wide[rank][0], wide[rank, 1], other[rank] = rank, e, 0.5, rank * 1j
    own[0], own[-1], also_own[0] = rank, e, 0.25
    team.team_barrier()
    k = size - 1 - rank
    out[e, rank] = small[k] + wide[k, 0] + wide[k][1] + other[k] + own[0] + own[2] + also_own[0]


@pytest.mark.parametrize("level", [0, 1])
def test_scratch_views_of_any_dtype_keep_apart(space, level):
    league, size = 9, 33
    shared = pk.ScratchView1D[pk.int8].shmem_size(size)
    shared += pk.ScratchView2D[float].shmem_size(size, 2)
    policy = pk.TeamPolicy(league, size).set_scratch_size(1 - level, pk.PerTeam(16 * size))
    policy.set_scratch_size(level, pk.PerTeam(shared), pk.PerThread(12))
    out = np.zeros((league, size), complex)
    pk.parallel_for(policy, mixed_scratch, out=out, level=level)
    e, rank = np.indices(out.shape)
    np.testing.assert_array_equal(out, size - 0.25 + 2 * e + (size - 1 - rank) * 1j)


@pk.workunit
def unsized(team, acc):
    unused: pk.ScratchView1D[float] = pk.ScratchView1D(team.team_scratch(0))
    acc += team.team_size()


def test_a_scratch_view_with_no_extent_needs_no_scratch(space):
    assert pk.parallel_reduce(pk.TeamPolicy(3, "auto"), unsized) == 3


@pk.workunit
def take(team, count, at):
    buffer = pk.ScratchView1D[float](team.team_scratch(0), count)
    if team.team_rank() == 0:
        buffer[at] = 1
    team.team_barrier()


@pytest.mark.parametrize(
    ("count", "at", "error", "message"),
    [
        (5, 0, MemoryError, "40 bytes"),
        (2**61, 0, MemoryError, "set_scratch_size"),
        (-1, 0, ValueError, "negative"),
        (3, 3, IndexError, "index 3"),
    ],
)
def test_going_beyond_the_scratch_raises(space, count, at, error, message):
    policy = pk.TeamPolicy(2, 3).set_scratch_size(0, pk.PerTeam(32))
    with pytest.raises(error, match=message):
        pk.parallel_for(policy, take, count=count, at=at)
        pk.fence()


@pk.workunit
def stray(team, how, who):
    is_stray = team.team_rank() == who
    if how == 0:
        if is_stray:
            return
        team.team_barrier()
    elif how == 1:
        for _ in range(1 + is_stray):
            team.team_barrier()
    elif how == 2:
        if is_stray:
            team.team_barrier()
        else:
            team.team_barrier()
    elif is_stray:
        pk.parallel_reduce(pk.TeamThreadRange(team, 4), lambda j, s: s + j)


@pytest.mark.parametrize("how", range(4))
@pytest.mark.parametrize(("size", "who"), [(3, 0), (3, 2), (70, 33)])
def test_a_barrier_that_only_some_threads_reach_raises(space, how, size, who):
    with pytest.raises(RuntimeError, match="barrier"):
        pk.parallel_for(pk.TeamPolicy(3, size), stray, how=how, who=who)
        pk.fence()
    pk.parallel_for(pk.TeamPolicy(3, size), stray, how=how, who=-1)


@pytest.mark.parametrize("size", [0, -1, 1025, 2**40])
def test_a_team_that_no_device_has_raises(size):
    with pytest.raises(ValueError, match="1 to 1024 threads"):
        pk.TeamPolicy(1, size)


@pk.workunit
def gather(team, acc, x, places):
    def row(j, s):
        s += pk.parallel_reduce(pk.ThreadVectorRange(team, 9), lambda k, t: t + x[places[j, k]])

    total = pk.parallel_reduce(pk.TeamThreadRange(team, len(places)), row)
    team.team_barrier()
    if team.team_rank() == 0:
        acc += total


@pytest.mark.parametrize(("size", "lanes"), [(1, 1), (3, 4), (33, 8), (pk.AUTO, 32)])
def test_a_fault_in_a_nested_range_is_raised_though_others_wait(space, size, lanes):
    policy, x, places = pk.TeamPolicy(3, size, lanes), np.ones(2), np.zeros((5, 9), int)
    places[2, 5] = 7
    with pytest.raises(IndexError, match="index 7"):
        pk.parallel_reduce(policy, gather, x=x, places=places)
    assert pk.parallel_reduce(policy, gather, x=x, places=places % 2) == 135


@pytest.mark.parametrize("size", [3, pk.AUTO])
def test_a_team_reduction_has_the_same_bits_for_any_thread_count(compiled_space, size):
    generator = np.random.default_rng(0)
    x, places = generator.normal(size=50), generator.integers(50, size=(7, 9))
    found = set()
    for threads in 1, 2, 5:
        pk.set_num_threads(threads)
        found.add(pk.parallel_reduce(pk.TeamPolicy(70, size, 4), gather, x=x, places=places))
    assert list(found) == [pytest.approx(70 * x[places].sum())]
