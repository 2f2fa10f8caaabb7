"""Draws depend on the seed, the launch and the item, and on nothing else."""

import numpy as np
import pytest

import pkport as pk


@pk.workunit
def draw(i, out, pool):
    for k in range(out.shape[1]):
        out[i, k] = pool.rand(out.dtype)


def drawn(pool, n=40, dtype=float, space=pk.ExecutionSpace.Default):
    out = np.zeros((n, 4), dtype)
    pk.parallel_for(pk.RangePolicy(space, 0, n), draw, out=out, pool=pool)
    return out


@pytest.mark.parametrize("threads", [1, 3])
def test_draws_do_not_depend_on_the_space_or_the_threads(space, threads):
    expected = drawn(pk.RandomPool(5), 700, space=pk.Serial)
    pk.set_num_threads(threads)
    np.testing.assert_array_equal(drawn(pk.RandomPool(5), 700), expected)


@pk.functor
class Walk:
    def __init__(self, seed):
        self.pool: pk.Random_XorShift64_Pool = pk.Random_XorShift64_Pool(seed, 8)

    @pk.workunit
    def step(self, i: int, acc: pk.Acc[float]):
        acc += pk.rand(pk.double) - pk.rand(pk.float)


def test_each_launch_draws_anew_and_a_seed_repeats_them_all(space):
    cold, warm, other = (
        [pk.parallel_reduce(9, walk.step) for _ in range(3)] for walk in map(Walk, (1, 1, 2))
    )
    assert cold == warm
    assert len({*cold, *other}) == 6


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, np.uint64])
def test_draws_are_uniform_and_uncorrelated(space, dtype):
    pool, n = pk.RandomPool(0), 1000
    end = 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max + 1.0
    found = np.hstack([drawn(pool, n, dtype), drawn(pool, n, dtype)]) / end
    assert 0 <= found.min() < found.max() < 1
    counts = np.bincount((found * 16).astype(int).ravel(), minlength=16)
    assert ((counts - 500) ** 2 / 500).sum() < 45
    correlations = np.corrcoef(np.hstack([found, np.roll(found, 1, axis=0)]).T) - np.eye(16)
    assert abs(correlations).max() < 4.5 / n**0.5


@pk.workunit
def draw_in_teams(team, out, pool):
    own = out[team.league_rank()]
    for turn in range(2):

        def row(j):
            own[turn, j, 0] = pk.rand(float)

            def cell(k):
                own[turn, j, k] = pk.rand(float)

            pk.parallel_for(pk.ThreadVectorRange(team, 1, 11), cell)
            own[turn, j, 11] = pk.rand(float)

        pk.parallel_for(pk.TeamThreadRange(team, 5), row)
        team.team_barrier()


def test_draws_in_nested_ranges_do_not_depend_on_the_teams_size(space):
    found = np.zeros((4, 2, 2, 5, 12))
    shapes = (pk.Serial, 2, 1), (2, 3, 4), (2, 33, 8), (2, pk.AUTO)
    for out, shape in zip(found, shapes, strict=True):
        pk.parallel_for(pk.TeamPolicy(*shape), draw_in_teams, out=out, pool=pk.RandomPool(3))
    assert (found == found[0]).all()
    assert len(np.unique(found)) == found[0].size


@pk.workunit
def draw_and_add(i, acc, final, out, pool):
    x = pool.rand(pk.int16)
    acc += x
    if final:
        out[0, i], out[1, i] = x, acc


def test_both_passes_of_a_scan_draw_the_same(space):
    out = np.zeros((2, 5000), int)
    pk.parallel_scan(5000, draw_and_add, out=out, pool=pk.RandomPool(1))
    np.testing.assert_array_equal(out[0].cumsum(), out[1])


def test_a_draw_needs_a_pool(space):
    with pytest.raises(pk.TranslationError, match="one pool"):
        pk.parallel_reduce(1, lambda i, acc: acc + pk.rand(float))
