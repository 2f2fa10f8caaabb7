"""Items that share a vector behave as if each ran alone."""

import re

import numpy as np
import pytest
from support import assert_same, load_module

import pkport as pk
from pkport.backends.cpu.vectorize import vectorize_and_jam

COUNT = 67


@pytest.fixture(autouse=True)
def force_lanes(monkeypatch):
    monkeypatch.setattr(vectorize_and_jam, "vectorizing_pays", lambda *_: True)


def run_in_lanes(kernel, **arguments):
    policy = pk.RangePolicy(pk.OpenMP, 0, COUNT)
    launch = pk.prepare(pk.parallel_for, policy, kernel, **arguments)
    assert re.search(r"\d lanes", launch.loop_tree())
    launch()


def test_items_leave_a_loop_at_different_passes():
    def collatz(i, steps):
        value = i + 1
        for count in range(30):
            if value == 1:
                break
            if value % 2 == 0:
                value //= 2
                continue
            value = 3 * value + 1
        else:
            count = -1
        steps[i] = count

    steps, expected = np.zeros(COUNT, int), np.zeros(COUNT, int)
    run_in_lanes(pk.workunit(collatz), steps=steps)
    for i in range(COUNT):
        collatz(i, expected)
    assert_same(steps, expected)


def halves_until_small(i, out):
    value, other = i * i + 1.0, 0
    while value > 2 and other < 9:
        value, other = value / 2, other + 1
        if value == 25:
            break
        value -= other
    out[i] = 100 * value + other


def goes_on_where_the_inner_loop_ended(i, out):
    value = i
    for outer in range(3):
        if i % 4 != outer:
            while value % 7:
                value += 1
                if value == 40:
                    out[i] = -value
                    return
        value += outer
    out[i] = value


def leaves_both_loops_by_what_the_outer_one_counts(i, out):
    count = 0
    while count < i % 9:
        count += 1
        for k in range(count):
            if k * count > i % 23:
                break
            out[i] += count
        else:
            continue
        break
    out[i] += 1000 * count


@pytest.mark.parametrize(
    "function",
    [
        halves_until_small,
        goes_on_where_the_inner_loop_ended,
        leaves_both_loops_by_what_the_outer_one_counts,
    ],
)
def test_what_decides_an_exit_keeps_the_value_that_its_item_left_with(function):
    out, expected = np.zeros(COUNT), np.zeros(COUNT)
    run_in_lanes(pk.workunit(function), out=out)
    for i in range(COUNT):
        function(i, expected)
    assert_same(out, expected)


def test_a_lane_that_is_off_never_faults():
    @pk.workunit
    def careful(i, y, x, picks, ratios):
        k = picks[i]
        if i % 3 == 0:
            assert k < 5
            y[i] = x[k] + 12 // k + int(ratios[i]) + 2**k

    is_on = np.arange(COUNT) % 3 == 0
    picks = np.where(is_on, 2, np.resize([0, -(2**62), 2**62, -1], COUNT))
    y = np.zeros(COUNT, int)
    run_in_lanes(careful, y=y, x=np.arange(5), picks=picks, ratios=np.where(is_on, 1.5, np.nan))
    assert_same(y, np.where(is_on, 2 + 6 + 1 + 4, 0))


def test_a_branch_that_no_lane_takes_neither_faults_nor_stores():
    @pk.workunit
    def never(i, y, x, far):
        if x[i] < 0:
            y[0] = 1 // (far - far)
            y[i] = x[far + int(x[0])]

    y = np.zeros(COUNT)
    run_in_lanes(never, y=y, x=np.ones(COUNT), far=2**50)
    assert not y.any()


def test_a_fault_reports_the_value_of_the_lane_that_faulted():
    @pk.workunit
    def gather(i, y, x, picks):
        if i != 16:
            y[i] = x[picks[i]]

    picks = np.zeros(COUNT, np.int32)
    picks[16:18] = 500, -77
    with pytest.raises(IndexError, match="index -77 is out of bounds"):
        run_in_lanes(gather, y=np.zeros(COUNT), x=np.zeros(5), picks=picks)


def test_a_variable_that_only_some_lanes_set_is_unbound_in_the_others():
    @pk.workunit
    def partly(i, y, skipped):
        if i != skipped:
            value = i
        y[i] = value

    y = np.zeros(COUNT, int)
    run_in_lanes(partly, y=y, skipped=-1)
    assert_same(y, np.arange(COUNT))
    with pytest.raises(UnboundLocalError):
        run_in_lanes(partly, y=y, skipped=5)


def test_bit_operations_on_bools_that_all_items_share_make_whole_masks():
    @pk.workunit
    def choose(i, y, x, p, q):
        y[i, 0] = 1 if ((p > 0) ^ (q > 0)) & (x[i] > 0) else 2
        y[i, 1] = 1 if ((p > 0) | (q > 0)) & (x[i] > 0) else 2
        y[i, 2] = 1 if ((p > 0) & (q < 1)) & (x[i] > 0) else 2

    y = np.zeros((COUNT, 3))
    run_in_lanes(choose, y=y, x=np.ones(COUNT), p=1, q=0)
    assert_same(y, np.ones((COUNT, 3)))


def test_the_loop_tree_says_why_a_kernel_has_no_lanes():
    @pk.workunit
    def count(i, total, out):
        out[i] = pk.atomic_fetch_add(total, [0], 1)

    launch = pk.prepare(pk.parallel_for, COUNT, count, total=np.zeros(1), out=np.zeros(COUNT))
    assert "no lanes: it uses an atomic" in launch.loop_tree(pk.OpenMP)


def test_the_serial_space_lets_an_item_read_what_the_last_one_wrote():
    @pk.workunit
    def chain(i, y):
        y[i + 1] = y[i] + 1

    y = np.zeros(COUNT + 1)
    pk.parallel_for(pk.RangePolicy(pk.Serial, 0, COUNT), chain, y=y)
    assert_same(y, np.arange(COUNT + 1.0))


def test_hundreds_of_early_returns_give_up_lanes_and_still_run(tmp_path):
    cases = "".join(f"    if i == {k}:\n        y[i] = {k}\n        return\n" for k in range(250))
    module, y = load_module(tmp_path, f"@pk.workunit\ndef table(i, y):\n{cases}"), np.zeros(COUNT)
    pk.parallel_for(pk.RangePolicy(pk.OpenMP, 0, COUNT), module.table, y=y)
    assert_same(y, np.arange(float(COUNT)))


def test_a_sum_rounds_alike_in_lanes_and_in_checked_code():
    @pk.workunit
    def total(i, acc, x, shift):
        if x[i - shift] > -1:
            acc += x[i - shift]

    x = np.random.default_rng(0).normal(size=5003)
    policy = pk.RangePolicy(pk.OpenMP, 0, len(x))
    in_lanes, checked = (pk.parallel_reduce(policy, total, x=x, shift=k) for k in (0, len(x)))
    assert in_lanes == checked == pytest.approx(x[x > -1].sum())


def test_each_item_indexes_a_subview_of_its_own_length():
    def last_of_prefix(i, x, out):
        out[i] = x[: i + 1][-1] + x[i:][0]

    x, out = np.arange(COUNT) * 1.0, np.zeros(COUNT)
    run_in_lanes(pk.workunit(last_of_prefix), x=x, out=out)
    assert_same(out, 2 * x)


def test_items_walk_rows_of_different_lengths_and_scatter_some_elements():
    def compact(i, lengths, rows, x, kept):
        count = 0
        for k in range(lengths[i]):
            value = x[rows[i, k]]
            if value > 0.5:
                value -= 1
            elif value < -0.5:
                value += 1
            if value > 0:
                kept[i, count] = value
                count += 1

    rng = np.random.default_rng(0)
    given = {
        "lengths": rng.integers(0, 10, COUNT, np.int32),
        "rows": rng.integers(-20, 20, (COUNT, 9), np.int32),
        "x": rng.uniform(-1, 1, 20),
    }
    kept, expected = np.zeros((COUNT, 9), np.float32), np.zeros((COUNT, 9), np.float32)
    run_in_lanes(pk.workunit(compact), **given, kept=kept)
    for i in range(COUNT):
        compact(i, **given, kept=expected)
    assert_same(kept, expected)

    given["rows"][np.argmax(given["lengths"]), 0] = -21
    with pytest.raises(IndexError, match="-21"):
        run_in_lanes(pk.workunit(compact), **given, kept=kept)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64, np.int32])
def test_a_quotient_that_the_compiler_knows_to_be_one_is_one(dtype):
    def ones(i, x, out):
        value = dtype(x[i])
        out[i] = value // value if value != 0 else value

    x, out = np.arange(COUNT), np.zeros(2 * COUNT, dtype)[::2]
    run_in_lanes(pk.workunit(ones), x=x, out=out)
    assert_same(out, np.minimum(x, 1).astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float_made_an_integer_and_back_has_no_negative_zero(compiled_space, dtype):
    @pk.workunit
    def whole(i, checked, stored, through, x):
        checked[i] = int(x[i])
        through[i] = x[i]
        stored[i] = through[i]

    x, (checked, stored) = np.full(COUNT, -0.5, dtype), np.ones((2, COUNT), dtype)
    through = np.ones(COUNT, np.int32)
    pk.parallel_for(COUNT, whole, checked=checked, stored=stored, through=through, x=x)
    assert_same(checked, np.zeros_like(x))
    assert_same(stored, np.zeros_like(x))
