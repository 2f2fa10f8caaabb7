import numpy as np
import pytest
from support import assert_same

import pkport as pk


@pytest.fixture(autouse=True)
def several_threads():
    pk.set_num_threads(3)


@pk.workunit
def prefix_sums(i, acc, final, before, after, x):
    if final:
        before[i] = acc
    acc += x[i]
    if final:
        after[i] = acc


def numbers(n):
    return np.random.default_rng(0).integers(-100, 100, n)


@pytest.mark.parametrize("n", [0, 1, 17, 5_001])
@pytest.mark.parametrize(("dtype", "wide"), [(np.int8, int), (np.float32, float)])
def test_the_accumulator_enters_with_the_sum_of_earlier_items(space, n, dtype, wide):
    x, before, after = numbers(n).astype(dtype), np.zeros(n, wide), np.zeros(n, wide)
    total = pk.parallel_scan(n, prefix_sums, before=before, after=after, x=x)
    assert (total, type(total)) == (x.sum(dtype=wide), wide)
    assert_same(after, x.cumsum(dtype=wide))
    assert_same(before, after - x)


def test_the_final_pass_runs_once_for_each_item(space):
    @pk.workunit
    def count(i, acc, final, passes):
        acc += 1
        if final:
            passes[i] += 1

    passes = np.zeros(5_001, int)
    assert pk.parallel_scan(len(passes), count, passes=passes) == len(passes)
    assert_same(passes, np.ones_like(passes))


def test_an_item_may_overwrite_what_it_read(space):
    @pk.workunit
    def in_place(i, acc, final, x):
        acc += x[i]
        if final:
            x[i] = acc

    x = numbers(5_001)
    pk.parallel_scan(len(x), in_place, x=x)
    assert_same(x, numbers(5_001).cumsum())


def test_the_accumulator_can_index_a_compaction(space):
    @pk.workunit
    def keep_positive(i, acc, final, kept, x):
        if x[i] > 0:
            if final:
                kept[acc] = x[i]
            acc += 1

    x = numbers(5_001)
    kept = np.zeros(np.count_nonzero(x > 0), int)
    assert pk.parallel_scan(len(x), keep_positive, kept=kept, x=x) == len(kept)
    assert_same(kept, x[x > 0])


def test_a_scan_infers_its_operator(space):
    @pk.workunit
    def record(i, acc, final, out, x):
        acc = max(acc, x[i])
        if final:
            out[i] = acc

    x, out = numbers(5_001).cumsum() - 10**6, np.zeros(5_001, int)
    assert pk.parallel_scan(len(x), record, out=out, x=x) == x.max()
    assert_same(out, np.maximum.accumulate(x))


def test_terms_that_depend_on_the_running_total_run_in_order(space):
    @pk.workunit
    def capped(i, acc, final, out):
        if acc < 3_000:
            acc += 1
        if final:
            out[i] = acc

    out = np.zeros(5_001, int)
    assert pk.parallel_scan(len(out), capped, out=out) == 3_000
    assert_same(out, np.minimum(np.arange(1, 5_002), 3_000))


@pytest.mark.parametrize(("begin", "end"), [(-2_000, 3_001), (7, 3)])
def test_a_scan_starts_from_its_initial_value_at_the_begin_of_its_range(space, begin, end):
    @pk.workunit
    def add_indexes(i, acc, final, out, begin):
        acc += i
        if final:
            out[i - begin] = acc

    indexes = np.arange(begin, end)
    out = np.zeros_like(indexes)
    total = pk.parallel_scan(pk.RangePolicy(begin, end), add_indexes, 100, out=out, begin=begin)
    assert total == 100 + indexes.sum()
    assert_same(out, 100 + indexes.cumsum())


@pytest.mark.parametrize("short", ["x", "after"])
def test_a_fault_in_either_pass_is_raised(space, short):
    arrays = {name: np.zeros(5_001) for name in ("before", "after", "x")}
    with pytest.raises(IndexError, match=f"'{short}' with size 900"):
        pk.parallel_scan(5_001, prefix_sums, **arrays | {short: np.zeros(900)})
