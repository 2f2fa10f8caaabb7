"""What Debug cannot learn by running a workunit, and must still do as the compiled spaces do."""

import numpy as np
import pytest

import pkport as pk


@pytest.fixture(autouse=True)
def debug_space():
    pk.set_default_space(pk.Debug)


@pytest.mark.parametrize("count", [0, 1])
def test_a_returned_value_is_refused_even_if_no_item_gets_there(count):
    @pk.workunit
    def double(i):
        if i > 5:
            return 2 * i

    with pytest.raises(pk.TranslationError, match="a workunit cannot return a value"):
        pk.parallel_for(count, double)


def test_a_helpers_result_may_be_returned_only_if_it_is_none():
    @pk.function
    def same(x):
        return x

    @pk.workunit
    def pass_on(i, x):
        return same(x)

    pk.parallel_for(1, pass_on, x=None)
    with pytest.raises(pk.TranslationError, match="a workunit cannot return a value"):
        pk.parallel_for(1, pass_on, x=1)


def test_a_pool_moves_on_once_even_if_no_item_draws():
    pool = pk.RandomPool(1)

    @pk.workunit
    def seldom(i, acc):
        if i > 1:
            acc += pool.rand(pk.float64)

    for launches, count in enumerate([0, 1, 5], 1):
        pk.parallel_reduce(count, seldom)
        assert pool.launches == launches


def test_nested_launches_draw_the_compiled_numbers():
    @pk.workunit
    def draw(team, out, pool):
        own = out[team.league_rank(), :, :]

        def row(j):
            def cell(k):
                own[j, k] = pk.rand(pk.uint32)

            pk.parallel_for(pk.ThreadVectorRange(team, 2), cell)
            own[j, 2] = pk.rand(pk.float32)

        own[3, team.team_rank()] = pk.rand(pk.float64)
        pk.parallel_for(pk.TeamThreadRange(team, 3), row)
        own[4, team.team_rank()] = pk.rand(pk.int8)

    found = {space: np.zeros((2, 5, 3)) for space in (pk.Debug, pk.Serial)}
    for space, out in found.items():
        pk.parallel_for(pk.TeamPolicy(space, 2, 2), draw, out=out, pool=pk.RandomPool(-3))
    assert found[pk.Debug].tolist() == found[pk.Serial].tolist()


def test_an_empty_nested_reduction_gives_the_identity_of_its_terms():
    @pk.workunit
    def lowest(team, x, out):
        out[0] = pk.parallel_reduce(pk.TeamThreadRange(team, len(x)), lambda j, m: min(m, x[j]))

    out = np.zeros(1)
    pk.parallel_for(pk.TeamPolicy(1, 1), lowest, x=np.zeros(0), out=out)
    assert out[0] == np.inf
