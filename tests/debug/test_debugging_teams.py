"""On Debug, a team's threads take turns, and what no barrier orders is a race."""

import signal
import sys
import threading

import numpy as np
import pytest
from support import run_script

import pkport as pk


@pytest.fixture(autouse=True)
def debug_space():
    pk.set_default_space(pk.Debug)


def with_scratch(league, size):
    return pk.TeamPolicy(league, size).set_scratch_size(0, pk.PerTeam(8 * size), pk.PerThread(16))


@pk.workunit
def rotate(team, out, waits):
    rank, size = team.team_rank(), team.team_size()
    shared = pk.ScratchView1D[float](team.team_scratch(0), size)
    shared[rank] = rank
    if waits:
        team.team_barrier()
    out[team.league_rank(), rank] = shared[rank - 1]


def test_the_largest_team_passes_a_barrier_and_leaves_no_thread():
    before, out = threading.active_count(), np.zeros((1, 1024))
    pk.parallel_for(with_scratch(1, 1024), rotate, out=out, waits=True)
    assert out[0].tolist() == [1023, *range(1023)]
    assert threading.active_count() == before


def test_threads_take_turns_between_barriers(monkeypatch):
    stops = []

    def record():
        names = sys._getframe(1).f_locals
        stops.append((names["step"], names["team"].team_rank()))

    @pk.workunit
    def steps(team):
        for step in range(2):
            breakpoint()
            team.team_barrier()

    monkeypatch.setattr(sys, "breakpointhook", record)
    pk.parallel_for(pk.TeamPolicy(1, 3), steps)
    assert stops == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]


def test_pdb_stops_in_an_inner_function_of_a_later_thread(tmp_path):
    script = """
        import io, sys

        @pk.workunit
        def total(team, acc):
            team.team_barrier()
            def add(j, s):
                s += j
                if j == 3:
                    breakpoint()
                s += 0
            acc += pk.parallel_reduce(pk.TeamThreadRange(team, 4), add)

        sys.stdin = io.StringIO("p ('seen', j, s)\\ncontinue\\n")
        print(pk.parallel_reduce(pk.TeamPolicy(1, 2), total))
    """
    output = run_script(tmp_path, script, PKPORT_SPACE="Debug", PYTHONBREAKPOINT=None)
    assert "('seen', 3, 6)" in output
    assert output.endswith("12\n")


def test_a_fault_in_one_thread_ends_those_that_wait():
    @pk.workunit
    def divide(team, x):
        team.team_barrier()
        x[team.team_rank()] = 1 // (team.team_rank() - 2)
        team.team_barrier()

    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        pk.parallel_for(pk.TeamPolicy(1, 4), divide, x=np.zeros(4))
    assert threading.active_count() == before


def test_ctrl_c_ends_a_later_threads_endless_loop(request):
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, outer))
    interrupt, main = signal.pthread_kill, threading.main_thread().ident
    spinners = {}

    @pk.workunit
    def spin(team):
        team.team_barrier()
        if team.team_rank():
            spinners[0] = threading.current_thread()
            interrupt(main, signal.SIGINT)
            while True:
                pass

    with pytest.raises(KeyboardInterrupt):
        pk.parallel_for(pk.TeamPolicy(1, 2), spin)
    spinners[0].join(30)
    assert not spinners[0].is_alive()


def test_one_barrier_reached_through_different_calls_is_two():
    @pk.function
    def wait(team):
        team.team_barrier()

    @pk.workunit
    def split(team):
        if team.team_rank():
            wait(team)
        else:
            wait(team)

    with pytest.raises(RuntimeError, match="only some of the team's threads"):
        pk.parallel_for(pk.TeamPolicy(1, 2), split)


def test_reading_scratch_that_nothing_wrote_is_reported():
    with pytest.raises(pk.DataRaceError, match=r"thread 0 of team 0 reads the scratch .*\[3\]"):
        pk.parallel_for(with_scratch(1, 4), rotate, out=np.zeros((1, 4)), waits=False)


def test_what_an_earlier_team_wrote_to_scratch_does_not_count():
    @pk.workunit
    def stale(team, acc):
        own = pk.ScratchView1D[float](team.thread_scratch(0), 2)
        if team.league_rank() == 0:
            own[0] = 0
        pk.atomic_add(own, [0], 1)

    with pytest.raises(pk.DataRaceError, match="team 1 reads the scratch"):
        pk.parallel_reduce(with_scratch(2, 1), stale)


def test_a_missing_second_barrier_is_a_race_on_scratch():
    @pk.workunit
    def reuse(team, acc):
        rank = team.team_rank()
        shared = pk.ScratchView1D[float](team.team_scratch(0), 2)
        for step in range(2):
            shared[rank] = step
            team.team_barrier()
            acc += shared[1 - rank]

    message = r"(?s)shared\[0\]: thread 0 of team 0 writes.*thread 1 of team 0 reads.*team_barrier"
    with pytest.raises(pk.DataRaceError, match=message):
        pk.parallel_reduce(with_scratch(1, 2), reuse)


def test_a_read_before_a_barrier_does_not_hide_one_after_it():
    @pk.workunit
    def late(team, acc, x):
        acc += x[0]
        team.team_barrier()
        if team.team_rank() == 0:
            acc += x[0]
        else:
            x[0] = 1

    with pytest.raises(pk.DataRaceError, match="thread 0 of team 0 reads"):
        pk.parallel_reduce(pk.TeamPolicy(1, 2), late, x=np.zeros(1))


def test_a_barrier_does_not_order_two_teams():
    @pk.workunit
    def late(team, x):
        if team.league_rank():
            team.team_barrier()
        x[0] = 1

    with pytest.raises(pk.DataRaceError, match=r"(?s)team 0 writes.*team 1 writes"):
        pk.parallel_for(pk.TeamPolicy(2, 1), late, x=np.zeros(1))


@pytest.mark.parametrize("spread", [pk.TeamThreadRange, pk.ThreadVectorRange])
def test_the_indexes_of_a_nested_launch_race_even_on_one_thread(spread):
    @pk.workunit
    def pile(team, x):
        def add(j):
            x[0] += j

        pk.parallel_for(spread(team, 2), add)

    with pytest.raises(pk.DataRaceError, match=r"(?s)index 0 of thread 0.*index 1 of thread 0"):
        pk.parallel_for(pk.TeamPolicy(1, pk.AUTO), pile, x=np.zeros(1))


def test_one_threads_nested_launches_are_in_order():
    @pk.workunit
    def twice(team, acc, x):
        def fill(j):
            x[j] = j

        x[0] = 5
        pk.parallel_for(pk.TeamThreadRange(team, 3), fill)
        acc += pk.parallel_reduce(pk.TeamThreadRange(team, 3), lambda j, s: s + x[2 - j])

    assert pk.parallel_reduce(pk.TeamPolicy(1, pk.AUTO), twice, x=np.zeros(3)) == 3


def test_subviews_of_an_atomic_view_are_exempt():
    @pk.workunit
    def pile(team, x):
        row = x[0, :]
        row[0] += 1
        row[1] = 7

    x = pk.View([1, 2], trait=pk.Atomic)
    pk.parallel_for(pk.TeamPolicy(2, 3), pile, x=x)
    assert x.data.tolist() == [[6, 7]]
