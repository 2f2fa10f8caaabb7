"""Launches inside a team's workunit."""

import functools

import numpy as np
import pytest
from support import load_module

import pkport as pk

SHAPES = [(1, 1), (3, 4), (16, 32), (33, 8), (256, 2), (1024, 32), (pk.AUTO, 8)]
shapes = pytest.mark.parametrize("shape", SHAPES, ids=str)
few_shapes = pytest.mark.parametrize("shape", [(3, 4), (33, 8), (pk.AUTO, 8)], ids=str)


def numbers(*shape):
    return np.random.default_rng(1).integers(-50, 50, shape)


@pk.workunit
def y_a_x(team: pk.TeamMember, acc: pk.Acc[float], y: pk.View2D[float], a, x):
    e: int = team.league_rank()

    def row(j: int, team_acc: pk.Acc[float]):
        def column(i: int, vector_acc: pk.Acc[float]):
            vector_acc += a[e][j][i] * x[e][i]

        product: float = pk.parallel_reduce(pk.ThreadVectorRange(team, a.extent(2)), column)
        team_acc += y[e][j] * product

    total: float = pk.parallel_reduce(pk.TeamThreadRange(team, a.extent(1)), row)

    def once():
        nonlocal acc
        acc += total

    pk.single(pk.PerTeam(team), once)


@shapes
def test_three_levels_of_reduction(space, shape):
    y, a, x = (numbers(2, *each).astype(float) for each in ([5], [5, 37], [37]))
    found = pk.parallel_reduce(pk.TeamPolicy(2, *shape), y_a_x, y=y, a=a, x=x)
    assert found == np.einsum("ej,eji,ei", y, a, x)


@pk.workunit
def visit(team, hits, box, begin, end):
    for turn in range(2):

        def row(j):
            if j % 3 == 0:
                return

            def cell(k):
                if k == 4:
                    return
                hits[j, k] += 1 + turn

            pk.parallel_for(pk.ThreadVectorRange(team, 1, 19), cell)
            pk.single(pk.PerThread(team), lambda: pk.atomic_add(hits, [j, 0], 10))

        pk.parallel_for(pk.TeamThreadRange(team, begin, end), row)
        team.team_barrier()

    def corner(a, b, c):
        box[a, b, c] += 100 * a + 10 * b + c

    pk.parallel_for("box", pk.TeamThreadMDRange(team, 2, end - begin, 3), corner)


@shapes
@pytest.mark.parametrize(("begin", "end"), [(2, 9), (5, 2)])
def test_each_index_is_visited_once(space, shape, begin, end):
    hits, box = np.zeros((9, 20), int), np.zeros((2, 7, 3), int)
    pk.parallel_for(pk.TeamPolicy(1, *shape), visit, hits=hits, box=box, begin=begin, end=end)
    expected = np.zeros_like(hits)
    expected[[j for j in range(begin, end) if j % 3]] = [20, 3, 3, 3, 0, *[3] * 14, 0]
    np.testing.assert_array_equal(hits, expected)
    a, b, c = np.indices(box.shape)
    np.testing.assert_array_equal(box, (100 * a + 10 * b + c) * (end > begin))


@pk.workunit
def outer_updates(team, count, highest, x):
    def row(j):
        count += 1000  # noqa: F823

        def cell(k):
            nonlocal highest
            highest = max(highest, x[j, k])

        def other_cell(k):
            count += x[j, k]  # noqa: F823

        pk.parallel_for(pk.ThreadVectorRange(team, x.shape[1]), cell)
        pk.parallel_for(pk.ThreadVectorRange(team, x.shape[1]), other_cell)

    pk.parallel_for(pk.TeamThreadRange(team, x.shape[0]), row)


@shapes
def test_nested_functions_update_the_outer_accumulators(space, shape):
    x = numbers(5, 21)
    found = pk.parallel_reduce(pk.TeamPolicy(2, *shape), outer_updates, x=x)
    assert found == (2 * (5000 + x.sum()), x.max())


@pk.workunit
def carried(team, x, out):
    def row(j):
        total, last, bins = 0, -1, [0, 0]

        def cell(k):
            nonlocal last
            total += x[j, k]  # noqa: F823
            bins[k % 2] += 1
            if x[j, k] > 0:
                last = k

        pk.parallel_for(pk.ThreadVectorRange(team, x.shape[1]), cell)
        out[j, 0], out[j, 1], out[j, 2] = total, last, bins[0]

    pk.parallel_for(pk.TeamThreadRange(team, len(x)), row)


@few_shapes
def test_a_vector_range_hands_locals_on_in_order(space, shape):
    x, out = numbers(4, 21), np.zeros((4, 3), int)
    pk.parallel_for(pk.TeamPolicy(1, *shape), carried, x=x, out=out)
    assert out.tolist() == [[row.sum(), np.flatnonzero(row > 0)[-1], 11] for row in x]


@pk.workunit
def local_total(team, x, out):
    total = 0

    def add(j):
        nonlocal total
        total += x[j]

    pk.parallel_for(pk.TeamThreadRange(team, len(x)), add)
    if team.team_rank() == 0:
        out[0] = total


@pk.workunit
def counted(team, x, out):
    count = 0

    def step(j):
        nonlocal count
        count += 1
        if j == len(x) - 1:
            out[0] = count

    pk.parallel_for(pk.TeamThreadRange(team, len(x)), step)


@pk.workunit
def told_once(team, x, out):
    total = 0

    def choose():
        nonlocal total
        total = x.shape[0]

    pk.single(pk.PerTeam(team), choose)
    out[0] = pk.parallel_reduce(pk.TeamThreadRange(team, len(x)), lambda j, s: s + total) // len(x)


@pk.workunit
def guarded(team, x, out):
    if team.team_rank() == 0:
        out[0] = pk.parallel_reduce(pk.TeamThreadRange(team, len(x)), lambda j, s: s + x[j])


@pytest.mark.parametrize("work", [local_total, counted, told_once, guarded])
def test_auto_is_one_thread_where_more_would_change_the_answer(space, work):
    out = np.zeros(1, int)
    pk.parallel_for(pk.TeamPolicy(1, pk.AUTO), work, x=np.ones(300, int), out=out)
    assert out[0] == 300


@pk.function
def compose(f, g):
    return f[0] * g[0] % 1009, (f[1] * g[0] + g[1]) % 1009


COMPOSE = pk.Reducer(compose, (1, 0))


@pk.workunit
def reducers(team, x, out, along: pk.Const[int]):
    n = len(x)
    span = pk.ThreadVectorRange(team, n) if along else pk.TeamThreadRange(team, n)

    def lowest(j, best):
        if x[j] < best.val:
            best.val, best.loc = x[j], j

    def both(j, low, high):
        low = min(low, x[j])
        high = max(high, x[j])

    own = out[team.team_rank()]
    own[0] = pk.parallel_reduce(span, lambda j, s: s + x[j], 0.5)
    own[1] = pk.parallel_reduce(span, lambda j, s: max(s, x[j]), pk.Max())
    own[2] = pk.parallel_reduce(span, lambda j, s: min(s, x[j]), initial_value=-99)
    own[3] = pk.parallel_reduce(span, lowest, pk.MinLoc()).loc
    own[4], own[5] = pk.parallel_reduce(span, both)
    own[6] = pk.parallel_reduce(span, lambda j, f: compose(f, (j + 2, j)), COMPOSE)[1]


@pytest.mark.parametrize("along", [0, 1])
@pytest.mark.parametrize("shape", [(1, 8), (3, 4), (33, 8)], ids=str)
def test_every_thread_gets_the_result_of_any_reducer(space, shape, along):
    x, out = np.tile(numbers(25), 3), np.zeros((shape[0], 7))
    pk.parallel_for(pk.TeamPolicy(1, *shape), reducers, x=x, out=out, along=along)
    composed = functools.reduce(compose, [(j + 2, j) for j in range(len(x))])
    expected = [x.sum() + 0.5, x.max(), -99, x.argmin(), x.min(), x.max(), composed[1]]
    assert out.tolist() == [expected] * shape[0]


@pk.workunit
def box_sum(team, out, x):
    span = pk.TeamThreadMDRange(team, *x.shape)
    out[team.team_rank()] = pk.parallel_reduce(span, lambda a, b, c, s: s + x[a, b, c], 0.25)


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("dtype", [int, float])
def test_a_reduction_over_a_box_counts_each_term_once(space, size, dtype):
    x, out = numbers(2, 3, 11).astype(dtype), np.zeros(size)
    pk.parallel_for(pk.TeamPolicy(1, size), box_sum, out=out, x=x)
    assert out.tolist() == [x.sum() + 0.25] * size


@pk.workunit
def compose_outer(team, acc):
    def step(j):
        nonlocal acc
        acc = compose(acc, (j + 2, j))

    pk.parallel_for(pk.TeamThreadRange(team, 50), step)


@few_shapes
def test_a_thread_range_keeps_the_order_of_an_outer_combiner(space, shape):
    expected = functools.reduce(compose, [(j + 2, j) for j in range(50)] * 2)
    assert pk.parallel_reduce(pk.TeamPolicy(2, *shape), compose_outer, COMPOSE) == expected


@pk.workunit
def scans(team, acc, x, within, before):
    def row(j, rows_sum, final):
        def cell(k, s, is_final):
            s += x[j, k]
            if is_final:
                within[j, k] = s

        if final:
            before[j] = rows_sum
        rows_sum += pk.parallel_scan(pk.ThreadVectorRange(team, x.shape[1]), cell)

    total = pk.parallel_scan(pk.TeamThreadRange(team, len(x)), row)
    if team.team_rank() == team.team_size() - 1:
        acc += total + pk.parallel_reduce(pk.ThreadVectorRange(team, 3), lambda k, s: s + k)


@few_shapes
def test_nested_scans(space, shape):
    x = numbers(6, 11)
    within, before = np.zeros_like(x), np.zeros(6, int)
    total = pk.parallel_reduce(pk.TeamPolicy(1, *shape), scans, x=x, within=within, before=before)
    assert total == x.sum() + 3
    np.testing.assert_array_equal(within, x.cumsum(1))
    np.testing.assert_array_equal(before, x.sum(1).cumsum() - x.sum(1))


@pk.workunit
def tickets(team, counter, out):
    def row(j):
        ticket = pk.atomic_fetch_add(counter, [0], 1)

        def cell(k):
            out[ticket, k] += j

        pk.parallel_for(pk.ThreadVectorRange(team, out.shape[1]), cell)

    pk.parallel_for(pk.TeamThreadRange(team, len(out)), row)


@few_shapes
def test_a_threads_lanes_share_one_atomic(space, shape):
    counter, out = np.zeros(1, int), np.zeros((7, 19), int)
    pk.parallel_for(pk.TeamPolicy(1, *shape), tickets, counter=counter, out=out)
    assert sorted(out.tolist()) == [[j] * 19 for j in range(7)]


@pk.workunit
def shifted(team, x):
    def cell(k):
        x[k] = x[k] * 2 + 1

    pk.parallel_for(pk.ThreadVectorRange(team, len(x)), cell)


@pytest.mark.parametrize("length", [0, 7, 8, 67])
def test_a_vector_range_updates_in_place(space, length):
    x = np.arange(length, dtype=np.float32)
    pk.parallel_for(pk.TeamPolicy(1, 1, 8), shifted, x=x)
    np.testing.assert_array_equal(x, 2 * np.arange(length) + 1)


def test_a_vector_range_becomes_simd_on_a_cpu():
    policy, x = pk.TeamPolicy(pk.OpenMP, 1, pk.AUTO), np.zeros(67, np.float32)
    assert " lanes:" in pk.prepare(pk.parallel_for, policy, shifted, x=x).loop_tree()


@pytest.mark.parametrize(
    ("outer", "inner", "message"),
    [
        ("TeamThreadRange", "team.team_barrier()", "barrier"),
        ("TeamThreadRange", "pk.single(pk.PerTeam(team), lambda: 0)", "single"),
        ("ThreadVectorRange", "pk.parallel_for(pk.TeamThreadRange(team, 2), abs)", "nested"),
        ("TeamThreadRange", "pk.ScratchView1D(team.team_scratch(0), 1)", "scratch"),
        ("TeamThreadRange", "pk.parallel_for(pk.ThreadVectorRange(team, 2), abs)", "cannot run"),
        ("TeamThreadRange", "return j", "cannot return"),
    ],
)
def test_what_cannot_be_nested_is_refused(compiled_space, tmp_path, outer, inner, message):
    source = f"""
        @pk.workunit
        def work(team):
            def inner(j):
                {inner}
            pk.parallel_for(pk.{outer}(team, 3), inner)
    """
    with pytest.raises(pk.TranslationError, match=message):
        pk.parallel_for(pk.TeamPolicy(1, 2), load_module(tmp_path, source).work)
