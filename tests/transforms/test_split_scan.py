"""A scan runs in two parallel passes where its terms allow, and in order where they do not."""

import numpy as np
import pytest
from support import assert_same

import pkport as pk

COUNT = 40_000


def scan(kernel, **arguments):
    """Returns the total, and whether it ran in two passes."""
    policy = pk.RangePolicy(pk.OpenMP, 0, COUNT)
    launch = pk.prepare(pk.parallel_scan, policy, kernel, **arguments)
    return launch(), "# each tile's total" in launch.loop_tree()


def test_a_scan_in_place_is_split():
    @pk.workunit
    def prefix(i, acc, final, x):
        acc += x[i]
        if final:
            x[i] = acc

    x = np.arange(COUNT)
    assert scan(prefix, x=x) == (np.arange(COUNT).sum(), True)
    assert_same(x, np.arange(COUNT).cumsum())


def test_a_scan_that_stores_at_its_running_total_is_split():
    @pk.workunit
    def compact(i, acc, final, kept):
        if i % 3 == 0:
            if final:
                kept[acc] = i
            acc += 1

    expected = np.arange(0, COUNT, 3)
    kept = np.zeros_like(expected)
    assert scan(compact, kept=kept) == (len(kept), True)
    assert_same(kept, expected)


def test_a_scan_whose_terms_depend_on_the_total_runs_in_order():
    @pk.workunit
    def capped(i, acc, final, limit):
        if acc < limit:
            acc += 3

    assert scan(capped, limit=100) == (102, False)


def test_a_scan_whose_terms_depend_on_its_own_stores_runs_in_order():
    @pk.workunit
    def doubled(i, acc, final, x):
        x[i] *= 2
        acc += x[i]

    x = np.ones(COUNT, int)
    assert scan(doubled, x=x) == (2 * COUNT, False)
    assert_same(x, np.full(COUNT, 2))


def test_a_scan_whose_terms_come_from_an_atomic_makes_it_once():
    @pk.workunit
    def tickets(i, acc, final, counter):
        acc += pk.atomic_fetch_add(counter, [0], 1)

    counter = np.zeros(1, int)
    assert scan(tickets, counter=counter) == (np.arange(COUNT).sum(), False)
    assert counter[0] == COUNT


@pytest.mark.parametrize("checked", [True, False])
def test_the_first_pass_makes_the_checks_that_come_before_a_term(checked):
    @pk.workunit(checked=checked)
    def gather(i, acc, final, x, picks):
        if picks[i] >= len(x):
            raise ValueError("no such element")
        acc += x[picks[i]]

    picks = np.zeros(COUNT, int)
    picks[COUNT // 2] = 2**50
    pk.set_num_threads(2)
    with pytest.raises(ValueError, match="no such element"):
        scan(gather, x=np.ones(3), picks=picks)
