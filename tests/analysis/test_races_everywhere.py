"""Races in later launches, large launches, reductions, teams, graphs and fused functions."""

import threading
import warnings

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk

pytestmark = pytest.mark.filterwarnings("error::pkport.DataRaceWarning")
on_a_cpu = pytest.mark.skipif(not pk.get_default_space().is_host, reason="only a CPU watches")
WORKUNITS = """
@pk.workunit
def follow(i, a, link):
    a[i] = a[link[i]] + 1

@pk.workunit
def follow_and_sum(i, acc, a, link):
    a[i] = a[link[i]] + 1
    acc += a[i]

@pk.workunit
def shift(i, a, by):
    a[i] = a[i + by]

@pk.workunit
def scatter(i, a, place, x):
    a[place[i]] += x[i]

@pk.workunit
def flattened(i, a, stride, length):
    for k in range(length):
        a[i * stride + k] += 1

@pk.workunit
def scale_rows(i, values, starts, stops):
    for k in range(starts[i], stops[i]):
        values[k] += i + 1
"""


@pytest.fixture
def work(tmp_path):
    """Workunits that have never been launched."""
    return load_module(tmp_path, WORKUNITS)


def chain(n):
    return np.maximum(np.arange(n) - 1, 0)


def test_each_launch_is_judged_by_its_own_arguments(parallel_space, work):
    a = np.arange(2000.0)
    for by in [500, 1000, 0, 500]:
        pk.parallel_for(500, work.shift, a=a, by=by)
        with pytest.raises(pk.DataRaceError, match=r"item \d+ writes a\[\d+\] at"):
            pk.parallel_for(500, work.shift, a=a, by=499)
    assert_same(a[:500], a[500:1000])


def test_rows_of_a_flattened_array_are_atomic_only_where_they_overlap(parallel_space, work):
    for stride, length in [(8, 8), (3, 8), (8, 3), (0, 4), (9, 9)]:
        a, expected = np.zeros((2, 10_000))
        launch = pk.prepare(
            pk.parallel_for, 1000, work.flattened, a=a, stride=stride, length=length
        )
        launch()
        np.add.at(expected, np.add.outer(np.arange(1000) * stride, np.arange(length)), 1)
        assert_same(a, expected)
        assert ("atomic" in launch.loop_tree()) == (stride < length)


def test_more_launches_than_are_reviewed_stay_right(parallel_space, work):
    a, expected = np.zeros((2, 700))
    for n in range(2, 300):
        pk.parallel_for(n, work.flattened, a=a, stride=1, length=2)
        expected[: n + 1] += [1, *[2] * (n - 1), 1]
    assert_same(a, expected)


def test_negative_items_that_meet_others_lose_no_update(parallel_space):
    @pk.workunit
    def count(i, a):
        a[i] += 1

    a = np.zeros(50_000)
    pk.parallel_for(pk.RangePolicy(-len(a), len(a)), count, a=a)
    assert (a == 2).all()


@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize("bins", [1, 1000, 300_000])
def test_a_scatter_loses_nothing_with_any_threads_and_bins(parallel_space, work, threads, bins):
    pk.set_num_threads(threads)
    place = np.random.default_rng(0).integers(0, bins, 300_000)
    a = np.zeros(bins)
    pk.parallel_for(len(place), work.scatter, a=a, place=place, x=np.ones(len(place)))
    assert_same(a, np.bincount(place, minlength=bins).astype(float))


def test_a_scatter_to_distinct_elements_gives_pythons_bits(parallel_space, work):
    random = np.random.default_rng(0)
    a, x, place = random.random(5000, np.float32), random.random(5000), random.permutation(5000)
    expected = a.copy()
    expected[place] = expected[place] + x
    pk.parallel_for(len(a), work.scatter, a=a, place=place, x=x)
    assert_same(a, expected)


@pytest.mark.parametrize("rows", [2, 100, 200_000])
def test_rows_are_tested_on_every_launch(parallel_space, work, rows):
    starts, values = 2 * np.arange(rows), np.zeros(2 * rows + 2)
    expected = values.copy()
    for length in 2, 4, 1:
        pk.parallel_for(rows, work.scale_rows, values=values, starts=starts, stops=starts + length)
        for k in range(length):
            expected[starts + k] += np.arange(rows) + 1
        assert_same(values, expected)


@on_a_cpu
def test_a_reduction_whose_items_depend_on_each_other_gives_pythons_total(work):
    a = np.zeros(5000, int)
    with pytest.warns(pk.DataRaceWarning):
        total = pk.parallel_reduce(len(a), work.follow_and_sum, a=a, link=chain(len(a)))
    assert total == 5000 * 5001 // 2


@on_a_cpu
def test_a_race_through_a_scans_total_is_seen():
    @pk.workunit
    def runs(i, acc, final, starts_run, a):
        acc += starts_run[i]
        if final:
            a[acc] = a[acc] * 0.5 + 1

    a = np.zeros(1001)
    with pytest.warns(pk.DataRaceWarning):
        pk.parallel_scan(2000, runs, starts_run=1 - np.arange(2000) % 2, a=a)
    assert (a[1:] == 1.5).all()


@on_a_cpu
def test_a_launch_much_larger_than_the_first_is_watched_too(work):
    pk.parallel_for(2, work.follow, a=np.zeros(2), link=np.arange(2))
    a = np.zeros(5000)
    with pytest.warns(pk.DataRaceWarning):
        pk.parallel_for(len(a), work.follow, a=a, link=chain(len(a)))
    assert_same(a, np.arange(1.0, 5001))


@on_a_cpu
def test_watching_repeats_no_effect(capsys):
    @pk.workunit
    def noisy(i, a, link, calls):
        a[i] = a[link[i]] + 1
        pk.atomic_add(calls, [0], 1)
        if i == 3:
            print("three")

    a, calls = np.zeros(9), np.zeros(1, int)
    pk.parallel_for(9, noisy, a=a, link=np.arange(9), calls=calls)
    assert (a.sum(), calls[0], capsys.readouterr().out) == (9, 9, "three\n")


@on_a_cpu
def test_a_fault_in_a_watched_launch_is_raised(work):
    with pytest.raises(IndexError, match="index 7"):
        pk.parallel_for(3, work.follow, a=np.zeros(3), link=np.array([0, 1, 7]))


@on_a_cpu
def test_a_warning_that_is_an_error_stops_the_launch_before_it_writes(work):
    a = np.zeros(50)
    with pytest.raises(pk.DataRaceWarning):
        pk.parallel_for(50, work.follow, a=a, link=chain(50))
    assert not a.any()
    pk.parallel_for(50, work.follow, a=a, link=chain(50))
    assert a[-1] == 50


@on_a_cpu
def test_first_launches_on_several_threads_are_all_watched(work):
    arrays = np.zeros((4, 3000))
    launches = [
        pk.prepare(pk.parallel_for, 3000, work.follow, a=a, link=chain(3000)) for a in arrays
    ]
    with warnings.catch_warnings(record=True, action="ignore"):
        threads = [threading.Thread(target=launch) for launch in launches]
        for action in threading.Thread.start, threading.Thread.join:
            for thread in threads:
                action(thread)
    assert (arrays[:, -1] == 3000).all()


def test_a_lock_protects_a_plain_update(parallel_space):
    @pk.workunit
    def locked(i, lock, a):
        done = False
        while not done:
            if pk.atomic_compare_exchange(lock, [0], 0, 1) == 0:
                a[0] = (a[0] * 3 + 1) % 1000
                pk.atomic_exchange(lock, [0], 0)
                done = True

    a, expected = np.zeros(1, int), 0
    pk.parallel_for(64, locked, lock=np.zeros(1, np.int32), a=a)
    for _ in range(64):
        expected = (expected * 3 + 1) % 1000
    assert a[0] == expected


@on_a_cpu
def test_a_graph_watches_the_data_that_its_own_steps_write(work):
    a, link, graph = pk.zeros(3000), pk.zeros(3000, dtype=pk.int64), pk.Graph()
    with graph:
        link[...] = pk.maximum(pk.arange(3000) - 1, 0)
        pk.parallel_for(3000, work.follow, a=a, link=link)
    with graph.launch() as runtime, pytest.warns(pk.DataRaceWarning):
        runtime.run(iter=2)
    assert_same(a.to_numpy(), np.arange(2.0, 3002))


def test_a_graph_tests_rows_in_each_iteration(parallel_space, work):
    values, starts, graph = pk.zeros(2010), 2 * pk.arange(1000), pk.Graph()
    stops = starts + 0
    with graph:
        stops += 2
        pk.parallel_for(1000, work.scale_rows, values=values, starts=starts, stops=stops)
    with graph.launch() as runtime:
        runtime.run(iter=3)
    assert float(pk.sum(values)) == (2 + 4 + 6) * 1000 * 1001 / 2


def test_a_fused_launch_keeps_its_remedies(parallel_space, work):
    @pk.fuse
    def counts(place, x):
        a = pk.zeros(4)
        pk.parallel_for(len(x), work.scatter, a=a, place=place, x=x)
        return a, x * 2

    a, _ = counts(pk.arange(40_000) % 4, pk.ones(40_000))
    assert a.tolist() == [10_000] * 4


def team_kernel(folder, body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    start = "    row, rank = team.league_rank(), team.team_rank()\n"
    return load_module(folder, f"@pk.workunit\ndef kernel(team, a, link):\n{start}{lines}").kernel


NESTED = "def step(j):\n    {}\npk.parallel_for(pk.TeamThreadRange(team, 1, 64), step)"


@pytest.mark.parametrize(
    ("body", "size", "remedy"),
    [
        (NESTED.format("a[row, j] = a[row, j - 1] + 1"), pk.AUTO, "nested"),
        (NESTED.format("a[row, j] = a[row - 1, j] + 1"), pk.AUTO, "Serial"),
        ("a[row, rank] = a[row, rank + 1]", 4, "team_barrier"),
        ("a[row, 0] += 1", 4, "pk.single"),
    ],
)
def test_a_certain_race_in_a_team_is_refused(parallel_space, tmp_path, body, size, remedy):
    with pytest.raises(pk.DataRaceError, match=remedy):
        kernel = team_kernel(tmp_path, body)
        pk.parallel_for(pk.TeamPolicy(3, size), kernel, a=np.zeros((3, 64)), link=None)


@pytest.mark.parametrize("size", [pk.AUTO, 4])
@pytest.mark.parametrize("element", ["a[row, link[j]]", "a[row, j // 8]", "a[0, link[j]]"])
def test_updates_in_a_nested_launch_lose_nothing(parallel_space, tmp_path, element, size):
    a, kernel = (
        np.zeros((3, 64)),
        team_kernel(tmp_path, NESTED.format(f"{element} += pk.exp(0.0 * j)")),
    )
    pk.parallel_for(pk.TeamPolicy(3, size), kernel, a=a, link=np.arange(64) % 2)
    assert a.sum() == 3 * 63


def test_updates_of_scratch_by_a_teams_threads_lose_nothing(parallel_space):
    @pk.workunit
    def histogram(team, out, link):
        bins = pk.ScratchView1D[int](team.team_scratch(0), 2)
        rank = team.team_rank()
        if rank < 2:
            bins[rank] = 0
        team.team_barrier()
        bins[link[rank]] += 1
        team.team_barrier()
        if rank < 2:
            out[team.league_rank(), rank] = bins[rank]

    out = np.zeros((3, 2), int)
    policy = pk.TeamPolicy(3, 64).set_scratch_size(0, pk.PerTeam(16))
    pk.parallel_for(policy, histogram, out=out, link=np.arange(64) % 2)
    assert (out == 32).all()


@on_a_cpu
def test_a_nested_launch_whose_passes_may_depend_on_each_other_keeps_their_order(tmp_path):
    kernel = team_kernel(tmp_path, NESTED.format("a[row, j] = pk.sqrt(a[row, link[j]] ** 2) + 1"))
    a = np.zeros((3, 64))
    pk.parallel_for(pk.TeamPolicy(3, pk.AUTO), kernel, a=a, link=chain(64))
    assert (a == np.arange(64)).all()


@on_a_cpu
def test_teams_that_depend_on_each_other_run_in_order(tmp_path):
    kernel, a = (
        team_kernel(tmp_path, NESTED.format("a[row, j] = a[link[row], j] + 1")),
        np.zeros((50, 64)),
    )
    with pytest.warns(pk.DataRaceWarning):
        pk.parallel_for(pk.TeamPolicy(50, 2), kernel, a=a, link=chain(50))
    assert (a[-1, 1:] == 50).all()


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32])
def test_a_scatters_indexes_are_tested_on_every_launch(parallel_space, dtype):
    @pk.workunit
    def scatter_rows(i, a, place):
        for k in range(a.shape[1]):
            a[place[i], k] += pk.exp(0.0 * i)

    n, random = 20_000, np.random.default_rng(0)
    wrapped = np.r_[np.arange(n // 2), np.arange(n // 2) - (n if dtype != np.uint32 else 0)]
    for place in np.arange(n), random.permutation(n), np.arange(n) % 2, wrapped:
        a = np.zeros((n, 9))
        pk.parallel_for(n, scatter_rows, a=a, place=place.astype(dtype))
        assert (a.T == np.bincount(place % n, minlength=n)).all()


@pytest.mark.parametrize("threads", [1, 2])
def test_arrays_that_are_read_and_updated_at_distinct_indexes_give_pythons_bits(
    compiled_space, threads
):
    @pk.workunit
    def push(k, v, x, moving):
        i = moving[k]
        v[i] += pk.sqrt(x[i]) * 0.25
        x[i] -= v[i] * 0.125

    pk.set_num_threads(threads)
    v, x, moving = np.ones(50_000), np.full(50_000, 4.0), np.arange(50_000)[::-1]
    pk.parallel_for(len(v), push, v=v, x=x, moving=moving)
    assert (v == 1.5).all() and (x == 4 - 1.5 / 8).all()


def test_a_float_argument_can_switch_a_race_on(parallel_space):
    @pk.workunit
    def smooth(i, u, weight):
        if weight > 0:
            u[i] = weight * u[i - 1] + 1

    pk.parallel_for(pk.RangePolicy(1, 99), smooth, u=np.zeros(99), weight=0.0)
    with pytest.raises(pk.DataRaceError):
        pk.parallel_for(pk.RangePolicy(1, 99), smooth, u=np.zeros(99), weight=1.0)


@on_a_cpu
def test_a_new_pivot_needs_no_new_analysis(monkeypatch):
    @pk.workunit
    def through(i, j, d, k):
        d[i, j] = min(d[i, j], d[i, k] + d[k, j])

    monkeypatch.delattr("pkport.analysis.races.RaceAnalysis.review")
    d = expected = np.random.default_rng(0).random((30, 30))
    d = d.copy()
    for k in range(30):
        pk.parallel_for(pk.MDRangePolicy([0, 0], d.shape), through, d=d, k=k)
        expected = np.minimum(expected, expected[:, [k]] + expected[[k]])
    assert_same(d, expected)
