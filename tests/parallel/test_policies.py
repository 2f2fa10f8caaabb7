import numpy as np
import pytest
from support import assert_same

import pkport as pk


@pk.workunit
def visit(i, counts, shift):
    counts[i + shift] += 1


@pk.workunit
def visit_2d(i, j, counts):
    counts[i + 2, j + 2] += 1


@pytest.mark.parametrize("count", [0, -3, 1, 17, np.int32(5), np.uint64(5), 3_007], ids=repr)
def test_a_count_runs_each_item_below_it_once(space, count):
    counts = np.zeros(3_010, int)
    assert pk.parallel_for(count, visit, counts=counts, shift=0) is None
    assert_same(counts, (np.arange(3_010) < count).astype(int))


@pytest.mark.parametrize(
    ("begin", "end", "shift"),
    [(3, 70, 0), (5, 5, 0), (9, 2, 0), (-20, 13, 20), (2**63 - 40, 2**63 - 1, 40 - 2**63)],
)
def test_a_range_is_half_open_and_reusable(space, begin, end, shift):
    counts, expected = np.zeros(80, int), np.zeros(80, int)
    expected[begin + shift : end + shift] = 2
    policy = pk.RangePolicy(begin, end)
    for _ in range(2):
        pk.parallel_for(policy, visit, counts=counts, shift=shift)
    assert_same(counts, expected)
    assert (policy.begin, policy.end, policy.space) == (begin, end, space)


@pytest.mark.parametrize(
    ("begin", "end"),
    [([0, 0], [67, 131]), ([-2, 5], [3, 6]), ([1, 4], [9, 4]), ([9, 9], [2, 2])],
    ids=str,
)
@pytest.mark.parametrize("order", "CF")
def test_a_box_runs_each_of_its_points_once(space, begin, end, order):
    counts, expected = np.zeros((70, 140), int, order), np.zeros((70, 140), int)
    expected[begin[0] + 2 : end[0] + 2, begin[1] + 2 : end[1] + 2] = 1
    pk.parallel_for(pk.MDRangePolicy(begin, end), visit_2d, counts=counts)
    assert_same(counts, expected)


@pytest.mark.parametrize(
    "hints",
    [
        {"tiling": [2, 100]},
        {"iter_outer": pk.Iterate.Left, "iter_inner": pk.Iterate.Right},
        {"rank": pk.Rank(2, pk.Iterate.Left, pk.Iterate.Left)},
    ],
)
def test_tiling_and_order_do_not_change_the_items(space, hints):
    counts = np.zeros((5, 7), int)
    pk.parallel_for(pk.MDRangePolicy([-2, -2], [3, 5], **hints), visit_2d, counts=counts)
    assert_same(counts, np.ones((5, 7), int))


def test_a_box_can_be_reduced(space):
    @pk.workunit
    def add(i, j, k, acc, x):
        acc += x[i, j, k]

    x = np.arange(5 * 6 * 70).reshape(5, 6, 70)
    policy = pk.MDRangePolicy([1, 0, 3], [4, 6, 69])
    assert pk.parallel_reduce(policy, add, x=x) == x[1:4, :, 3:69].sum()


@pytest.mark.parametrize("label", ["step 1", "", None, '"; */ α\n%s'])
def test_a_label_does_not_change_the_result(space, label):
    @pk.workunit
    def add(i, acc):
        acc += i

    @pk.workunit
    def running(i, acc, final):
        acc += i

    counts = np.zeros(3, int)
    pk.parallel_for(label, 3, visit, counts=counts, shift=0)
    assert_same(counts, [1, 1, 1])
    assert pk.parallel_reduce(label, 4, add) == pk.parallel_scan(label, 4, running) == 6


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: pk.RangePolicy(5), TypeError, "begin, end"),
        (lambda: pk.RangePolicy(0, 5, 1), TypeError, "begin, end"),
        (lambda: pk.RangePolicy(0, 2.5), TypeError, "2.5"),
        (lambda: pk.RangePolicy(0, 2**63), OverflowError, "64 bits"),
        (lambda: pk.MDRangePolicy(0, 5), TypeError, "begin"),
        (lambda: pk.MDRangePolicy([0], [2, 2]), ValueError, "axes"),
        (lambda: pk.MDRangePolicy([0], [2], [1, 1]), ValueError, "tiling"),
        (lambda: pk.MDRangePolicy([0], [2], rank=pk.Rank(2)), ValueError, "rank"),
        (lambda: pk.MDRangePolicy([0], [2], rank=1), TypeError, "Rank"),
        (lambda: pk.MDRangePolicy([], []), ValueError, "1 to 32"),
        (lambda: pk.MDRangePolicy([0] * 33, [1] * 33), ValueError, "1 to 32"),
    ],
)
def test_a_bad_policy_is_refused(make, error, text):
    with pytest.raises(error, match=text):
        make()
